"""Steering networks: exact ones, and a trained one."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import MIXTURE

import mcscore

torch = pytest.importorskip("torch")
from mcscore.torch import Denoiser, Network  # noqa: E402

torch.set_num_threads(1)  # which is faster for networks this small
U = torch.from_numpy(np.random.default_rng(0).standard_normal((6, 2)))
ALPHAS = {"vp": lambda s: (1 - s**2) ** 0.5, "ve": lambda s: 1, "flow": lambda s: 1 - s}


def exact_network(predicts, convention, **options):
    f = Denoiser(MIXTURE, convention)

    def function(u, sigma):
        x, alpha = f(u, sigma), ALPHAS[convention](sigma)
        if predicts == "denoised":
            return x
        noise = (u - alpha * x) / sigma
        velocity = {"vp": alpha * noise - sigma * x, "ve": noise, "flow": noise - x}[convention]
        return noise if predicts == "noise" else velocity

    return Network(function, (2,), predicts, convention, **options)


@pytest.mark.parametrize("convention", ALPHAS)
@pytest.mark.parametrize("predicts", ["noise", "denoised", "velocity"])
def test_every_kind_of_network(predicts, convention):
    net = exact_network(predicts, convention, reach=None).tilt([0.5, 0], 0.2).tilt([0, -0.4], 0.1)
    wanted, alpha = MIXTURE.tilt([0.5, -0.4], 0.3), ALPHAS[convention](0.6)
    assert_allclose(net.denoise(U, 0.6), wanted.denoise(U, 0.6, alpha=alpha))
    assert_allclose(net.score(U, 0.6), wanted.score(U, 0.6, alpha=alpha))
    points = net.sample(3000, steps=30, rng=0)
    assert points.dtype == torch.float32 and not points.requires_grad
    assert_allclose(points.mean(0), wanted.summary().mean[0], atol=0.08)


def test_a_trained_network_on_a_ring(example):
    ring = example("steer_denoiser")
    torch.manual_seed(0)
    net = ring.train(2500)
    for method in ("ode", "sde"):
        for size in (0.1, 1, 2):
            points = net.tilt([size, 0]).sample(2000, method=method, steps=100, rng=0)
            assert ring.total_variation(points, ring.RING.tilt([size, 0])) < 0.08


def test_conditions_clipping_and_gradients():
    def function(u, sigma, *, center):
        return center + (1 - sigma**2) ** 0.5 * (u - (1 - sigma**2) ** 0.5 * center)

    net = Network(function, 2, "denoised", clip=(-1, 9))
    points = net.tilt(s=1).sample(2000, center=6.0, steps=20, rng=0)
    assert points.mean() == pytest.approx(3, abs=0.05)
    assert net.denoise(U, 0.5, center=-99.0).unique().tolist() == [-1]
    v = torch.tensor([0.5, 0.0], requires_grad=True)
    net.tilt(v).sample(100, center=3.0, steps=20, rng=0).mean(0)[0].backward()
    assert_allclose(v.grad, [1, 0], atol=0.05)  # the covariance
    for wrap in (mcscore.tilt_denoiser, mcscore.tilt_score):
        assert_allclose(wrap(function)(U, 0.5, center=1.0), function(U, 0.5, center=1.0))


def test_a_tilt_keeps_its_derivatives_and_pickles():
    net, s = Network(torch.mul, (2,)), torch.tensor(0.5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda s: net.tilt(1, 0.1).tilt(2 * s, s).denoise(U, 0.5), s)
    copy = pickle.loads(pickle.dumps(net.tilt(1, 2)))
    assert torch.equal(copy.denoise(U, 0.5), net.tilt(1, 2).denoise(U, 0.5))


def test_sampling_keeps_to_the_trained_range():
    asked = []
    net = Network(lambda u, s: asked.append(s) or s * u, 2, sigma_min=0.05, sigma_max=0.99)
    net.tilt([3, 0], 50).sample(4, steps=9)
    assert len(asked) == 10 and min(asked) == pytest.approx(0.05) and max(asked) <= 0.99
    with pytest.raises(ValueError, match="needs noise below sigma_min"):
        net.tilt(s=500).sample(4)
    with pytest.raises(ValueError, match="outside the range"):
        net.denoise(U, 0.01)


def test_bad_input():
    net = Network(lambda u, sigma: u, 2)
    for call, message in [
        (lambda: net.denoise(U, 1.0), "says nothing of the denoised point"),
        (lambda: net.denoise(U.T, 0.5), r"u must have shape \(B,\) \+ \(2,\)"),
        (lambda: net.score(U, 0), "sigma must be positive"),
        (lambda: net.tilt([1, 2, 3]), "v must broadcast"),
        (lambda: net.tilt(s=-1), "s must"),
        (lambda: net.tilt(s=[1, 2]), "s must be one number"),
        (lambda: net.observe([1, 2, 3], 1), "y must have shape"),
        (lambda: net.observe([1, np.nan], 1), "y must be finite"),
        (lambda: net.observe([1, 2], [1, 1]), "noise must be one number"),
        (lambda: net.observe([1, 2], 0), "noise must be"),
        (lambda: net.sample(2, sigmas=[0.5, 0.1], steps=3), "takes the place"),
        (lambda: net.sample(2, sigmas=[0.1, 0.5]), "descending"),
        (lambda: Network(lambda u, sigma: u[:1], 2).sample(3), "shaped like u"),
        (lambda: Network(abs, 2, "epsilon"), "predicts"),
        (lambda: Network(abs, 2, reach=0), "reach"),
        (lambda: Network(abs, 2, clip=1), "clip"),
        (lambda: Network(abs, 2, sigma_max=80), "at most 1 in this convention"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
