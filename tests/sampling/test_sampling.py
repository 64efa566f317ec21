"""Reverse diffusion."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import COVARIANCES, MEANS, MIXTURE, WEIGHTS, tilted_components

from mcscore import GaussianMixture, ScoreEstimator, reverse_diffusion, tilt_denoiser

V, N = np.array([0.15, 0.4]), 20_000
ALPHAS = {"vp": lambda s: None, "ve": lambda s: 1, "flow": lambda s: 1 - s}


def bare(model, convention):
    return lambda u, sigma: model.denoise(u, sigma, alpha=ALPHAS[convention](sigma))


def assert_matches_tilt(points, s):
    """Allow four standard errors in each mode's weight, mean and covariance."""
    means, covariances, masses = tilted_components(MEANS, COVARIANCES, WEIGHTS, V, s)
    for k, share in enumerate(masses / masses.sum()):
        mode, variances = points[(points[:, 0] > 0) == k], covariances[k].diagonal()
        assert abs(len(mode) / N - share) < 4 * np.sqrt(share * (1 - share) / N)
        assert (np.abs(mode.mean(axis=0) - means[k]) < 4 * np.sqrt(variances / len(mode))).all()
        noise = np.sqrt((np.outer(variances, variances) + covariances[k] ** 2) / len(mode))
        assert (np.abs(np.cov(mode.T) - covariances[k]) < 4 * noise).all()


@pytest.mark.parametrize("method", ["ode", "sde"])
def test_model_samples(method):
    assert_matches_tilt(MIXTURE.tilt(V, 0.3).sample(N, method=method, rng=0), 0.3)


@pytest.mark.parametrize("method", ["ode", "sde"])
@pytest.mark.parametrize("convention", ALPHAS)
@pytest.mark.parametrize("s", [0, 0.3])
def test_steering_a_bare_denoiser(method, convention, s):
    denoiser = tilt_denoiser(bare(MIXTURE, convention), V, s, convention=convention)
    points = reverse_diffusion(denoiser, (N, 2), convention=convention, method=method, rng=1)
    assert_matches_tilt(points, s)


@pytest.mark.parametrize("convention", ["vp", "flow"])
def test_second_order(convention):
    # For N(2, 0.7²), noise z flows to 2 + 0.7z, which the last denoising shrinks.
    noise, sigma_min = np.linspace(-2, 2, 9)[:, None], 0.01
    ratio = sigma_min / (np.sqrt(1 - sigma_min**2) if convention == "vp" else 1 - sigma_min)
    exact = 2 + 0.49 / np.hypot(0.7, ratio) * noise
    denoiser, steps = bare(GaussianMixture([[2]], [[[0.49]]]), convention), [80, 160, 320, 640]
    options = {"convention": convention, "noise": noise, "sigma_min": sigma_min}
    errors = [
        np.abs(reverse_diffusion(denoiser, (9, 1), steps=n, **options) - exact).max() for n in steps
    ]
    assert -np.polyfit(np.log(steps), np.log(errors), 1)[0] == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("method", ["ode", "sde"])
@pytest.mark.parametrize(("mean", "spread"), [(1000, 50), (0, 0.001), (-1e12, 1e9)])
def test_any_units(method, mean, spread):
    model = GaussianMixture([[mean, 0]], [np.diag([spread**2, spread**2 / 1e4])])
    z = (model.sample(5000, method=method, rng=0) - [mean, 0]) / [spread, spread / 100]
    assert_allclose(z.mean(axis=0), 0, atol=0.05)
    assert_allclose(z.std(axis=0), 1, atol=0.04)


def test_center_and_scale_set_the_schedule():
    model = GaussianMixture([[1000]], [[[2500]]])
    for convention in ALPHAS:
        points = reverse_diffusion(
            bare(model, convention), (5000, 1), convention=convention, center=1000, scale=50, rng=0
        )
        assert (points.mean(), points.std()) == pytest.approx((1000, 50), abs=2.5)


def test_estimator_gives_back_its_samples_unless_stopped_early():
    x = np.array([1000.0, 1050.0, 1100.0])
    points = ScoreEstimator(x).tilt(0.01).sample(4000, rng=0)
    shares = [np.mean(np.isclose(points, value)) for value in x]
    assert_allclose(shares, np.exp(0.01 * x) / np.exp(0.01 * x).sum(), atol=0.025)
    assert len(np.unique(ScoreEstimator(x / 50).sample(100, sigma_min=0.5, rng=0))) == 100
    assert_array_equal(ScoreEstimator([[3.0, 4.0]]).sample(2), [[3, 4]] * 2)


@pytest.mark.parametrize("method", ["ode", "sde"])
def test_same_noise_pairs_the_samples(method, rng):
    model, noise = GaussianMixture([[0]], [[[1]]]), rng.standard_normal((50, 1))
    a, b = (model.tilt(v).sample(50, method=method, noise=noise, rng=3) for v in (0, 0.5))
    assert_allclose(b - a, 0.5, atol=1e-9)


def test_draw_resamples_by_weight():
    points = ScoreEstimator([0, 1, 2], weights=[1, 0, 1]).tilt(np.log(3) / 2).draw(10_000, rng=0)
    assert set(points) == {0, 2} and np.mean(points == 2) == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "euler"}, "method must be"),
        ({"steps": 0}, "steps must be"),
        ({"steps": np.ones(3)}, "steps must be an integer"),
        ({"sigma_min": 0.5, "sigma_max": 0.4}, "below sigma_max"),
        ({"sigma_max": 2}, "at most 1"),
        ({"noise": np.zeros(3)}, r"noise must have shape \(4, 2\)"),
        ({"scale": 0}, "scale must be positive"),
        ({"scale": 1e12, "denoiser": lambda u, sigma: u}, "too close to 1"),
        ({"denoiser": lambda u, sigma: u[0]}, "shape of u"),
        ({"denoiser": lambda u, sigma: u * np.nan}, "denoiser's result .* finite"),
    ],
)
def test_bad_sampler_input(options, message):
    with pytest.raises(ValueError, match=message):
        reverse_diffusion(**{"denoiser": MIXTURE.denoise, "shape": (4, 2)} | options)


@pytest.mark.parametrize("convention", ["vp", "flow"])
def test_float32_steering_of_large_data(convention, rng):
    model, noise = GaussianMixture([[1000]], [[[2500]]]), rng.standard_normal((4000, 1), "float32")
    denoiser = tilt_denoiser(bare(model, convention), 0.01, convention=convention)
    options = {"center": 1000, "scale": 50, "noise": noise, "convention": convention}
    assert_allclose(
        reverse_diffusion(denoiser, noise.shape, **options), 1025 + 50 * noise, atol=0.5
    )


def test_detail_far_below_the_spread(rng):
    bulk = rng.standard_normal(2000)
    points = ScoreEstimator(np.append(bulk, 1e5)).sample(4000, rng=0)
    assert_allclose(np.percentile(points, [16, 84]), np.percentile(bulk, [16, 84]), atol=0.08)
    points = GaussianMixture([[0], [1000]], [[[0.01]]] * 2).sample(4000, rng=0)
    assert points[points < 500].std() == pytest.approx(0.1, rel=0.05)


@pytest.mark.parametrize("convention", ["vp", "ve", "flow"])
@pytest.mark.parametrize(("center", "spread"), [(4200, 800), (0, 300), (50, 0.5), (0, 1e-4)])
@pytest.mark.parametrize("hidden", [False, True])
def test_data_of_any_size_need_no_scale(convention, center, spread, hidden):
    model = GaussianMixture([center], variances=[spread**2])
    alpha = {"vp": lambda s: (1 - s * s) ** 0.5, "ve": lambda s: 1, "flow": lambda s: 1 - s}[
        convention
    ]
    f = (lambda u, sigma: model.denoise(u, sigma, alpha=alpha(sigma))) if hidden else model.denoise
    noise = np.array([-1.0, 0, 1, -2, 2])
    points = reverse_diffusion(f, 5, convention=convention, noise=noise)
    assert_allclose((points - center) / spread, noise, atol=0.03)
