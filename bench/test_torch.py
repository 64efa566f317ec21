"""What a derivative costs, and what `reach` gives up."""

import runpy
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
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


@pytest.mark.parametrize("reach", [2, 4, None])
def test_reach_on_a_normal(report, reach):
    noise = torch.special.ndtri((torch.arange(999, dtype=torch.float64) + 0.5) / 999)
    net, rows = Network(lambda u, sigma: sigma * u, (), reach=reach), defaultdict(dict)
    for v in (1, 2, 4, 8):
        plain = tilt_denoiser(lambda u, sigma: (1 - sigma**2) ** 0.5 * u, v, reach=reach)
        runs = net.tilt(v).sample(999, noise=noise), reverse_diffusion(plain, 999, noise=noise)
        for name, points in zip(("sample", "tilt_denoiser"), runs, strict=True):
            rows[name][f"v = {v}"] = f"{points.mean():.2f} ± {points.std():.2f}"
    for name, row in rows.items():
        report("Mean and deviation on N(0, 1)", {"reach": reach, "by": name} | row)


@pytest.mark.parametrize("reach", [2, None])
def test_reach_on_a_trained_network(report, reach):
    ring = runpy.run_path(str(Path(__file__).parent.parent / "examples/steer_denoiser.py"))
    torch.manual_seed(0)
    net = ring["train"](6000, reach)
    for method in ("ode", "sde"):
        row = {"reach": reach, "method": method}
        for size in (0, 0.1, 0.5, 1, 2):
            points, exact = net.tilt([size, 0]).sample(4000, method=method, rng=0), np.r_[size, 0]
            row[f"v = {size}"] = f"{ring['total_variation'](points, ring['RING'].tilt(exact)):.3f}"
        report("Total variation on a ring of six modes", row)
