"""What a derivative costs, and how well steering keeps to a tilt."""

import runpy
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from diffusers import DDPMPipeline
from test_images import ImageSet

from mcscore import reverse_diffusion, tilt_denoiser
from mcscore._cli.comparison import times
from mcscore.torch import Denoiser, Network


@pytest.fixture(scope="module")
def fashion():
    return ImageSet("fashion")


@pytest.mark.parametrize("sigma", [0.05, 0.2, 0.5, 1, 2, 5, 20, 80])
def test_backward(race, report, fashion, sigma):
    f = Denoiser(fashion.model, "ve")
    u = torch.from_numpy(fashion.queries(fashion.test, sigma)).requires_grad_()
    denoised, vector = f(u, sigma), torch.randn(u.shape)
    peer = {"backward": lambda: torch.autograd.grad(denoised, u, vector, retain_graph=True)}
    seconds, _ = race(lambda: f(u, sigma), peer, 5)
    row = {
        "σ": sigma,
        "time, as a multiple of a forward pass": times(seconds["backward"] / seconds["ours"]),
    }
    report("A backward pass, Fashion-MNIST", row)


class Counted:
    """A function that counts its calls."""

    def __init__(self, function):
        self.function, self.calls = function, 0

    def __call__(self, *arguments):
        self.calls += 1
        return self.function(*arguments)


def test_steering_a_gaussian(report):
    variances, axes = torch.from_numpy(np.geomspace(50, 0.05, 48)), torch.eye(48).double()
    # Noise with a mean of exactly 0 and a covariance of exactly 1 leaves no Monte-Carlo error.
    noise = (48**0.5 * torch.cat([axes, -axes])).float()

    def denoise(u, sigma):
        signal = (1 - sigma**2) * variances
        return (1 - sigma**2) ** 0.5 * variances / (signal + sigma**2) * u

    for name, (v, s) in {
        "3 deviations along the widest axis": (3 * axes[0] / variances**0.5, 0),
        "3 deviations along the thinnest": (3 * axes[-1] / variances**0.5, 0),
        "1 deviation along every axis": (variances**-0.5, 0),
        "a posterior, with noise 2": (variances**0.5 / 4, 1 / 4),
    }.items():
        f, tilted = Counted(denoise), 1 / (1 / variances + s)
        points = Network(f, 48, "denoised").tilt(v, s).sample(96, steps=40, noise=noise)
        means = (points.mean(0) - tilted * v) / tilted**0.5
        deviations = points.std(0, correction=0) / tilted**0.5 - 1
        row = {
            "tilt": name,
            "worst mean, in deviations": f"{means.abs().max():.3f}",
            "worst deviation": f"{deviations.abs().max():.1%}",
            "calls added": f.calls - 41,
        }
        report("Steering a Gaussian with 48 variances, in 40 steps", row)


def test_steering_in_a_plain_loop(report):
    noise = torch.special.ndtri((torch.arange(999, dtype=torch.float64) + 0.5) / 999)
    levels = np.append(np.geomspace(80, 0.01, 100), 0).tolist()
    for v in (1, 2, 4, 8):
        f, u = Counted(lambda u, sigma: u / (1 + sigma**2)), levels[0] * noise
        steered = tilt_denoiser(f, v, convention="ve", reach=2)
        for sigma, lower in pairwise(levels):
            u = torch.lerp(steered(u, sigma), u, lower / sigma)
        row = {"v": v, "found": f"{u.mean():.2f} ± {u.std():.3f}", "calls": f.calls}
        report("N(0, 1) by tilt_denoiser, in 100 first-order steps", row)


def test_steering_a_trained_network(report):
    ring = runpy.run_path(str(Path(__file__).parent.parent / "examples/steer_denoiser.py"))
    torch.manual_seed(0)
    predictor, noise = ring["fit"](6000), torch.randn(4000, 2)
    for by, reach in [("ode", 2), ("sde", 2), ("denoise", 2), ("ode", None)]:
        f, row, most = Counted(predictor), {"by": by, "reach": reach}, 0
        for size in (0, 0.1, 0.5, 1, 1.5, 2, 3):
            net, f.calls = ring["network"](f, reach).tilt([size, 0]), 0
            with torch.no_grad():
                if by == "denoise":
                    levels, f.calls = net.sample(0, return_path=True)[1], 0
                    points = reverse_diffusion(net.denoise, (4000, 2), sigmas=levels, noise=noise)
                else:
                    points = net.sample(4000, method=by, rng=0)
            error = ring["total_variation"](points, ring["RING"].tilt([size, 0]))
            row[f"v = {size}"], most = f"{error:.3f}", max(most, f.calls)
        report("Total variation on a ring of six modes", row | {"most calls": most})


def test_steering_keeps_variety(report):
    """A checkerboard is a direction in which images hardly vary, so it should change nothing."""
    pipeline = DDPMPipeline.from_pretrained("google/ddpm-cifar10-32")
    net, calls = Network.from_diffusers(pipeline.unet, pipeline.scheduler), []
    pipeline.unet.register_forward_hook(lambda *_: calls.append(None))
    board = (-1.0) ** np.indices((32, 32)).sum(axis=0) / 3072**0.5
    for name, v in {"none": 0, "a checkerboard of length 1": board}.items():
        calls.clear()
        variance = net.tilt(v).sample(12, steps=15, rng=0).var(0).sum()
        row = {"tilt": name, "variance": f"{variance:.1f}", "calls": len(calls)}
        report("12 paired samples of google/ddpm-cifar10-32, in 15 steps", row)
