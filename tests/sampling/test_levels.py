"""Chosen levels, paths and conventions."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import MIXTURE
from scipy.special import ndtri

from mcscore import (
    GaussianMixture,
    ScoreEstimator,
    reverse_diffusion,
    tilt_denoiser,
    tilt_score,
)

NORMAL = GaussianMixture([0.0], variances=[0.25])
NOISE = np.random.default_rng(0).standard_normal((50, 2))


@pytest.mark.parametrize("method", ["ode", "sde"])
def test_a_runs_own_levels_repeat_it(method):
    run = partial(
        reverse_diffusion, MIXTURE.denoise, NOISE.shape, method=method, noise=NOISE, rng=0
    )
    points, sigmas, path = run(steps=12, return_path=True)
    assert sigmas.shape == (13,) and path.shape == (13, 50, 2)
    assert_array_equal(path[0], NOISE)
    assert_array_equal(points, MIXTURE.denoise(path[-1], sigmas[-1]))
    assert_array_equal(points, run(sigmas=sigmas))


def test_the_path_follows_the_closed_form():
    sigmas = np.append(np.geomspace(80, 0.002, 200), 0)
    options = {"convention": "ve", "scale": 0.5, "noise": NOISE[:, 0], "return_path": True}
    points, found, path = reverse_diffusion(NORMAL.denoise, 50, sigmas=sigmas, **options)
    assert_array_equal(found, sigmas)
    assert_array_equal(path[-1], points)
    assert_allclose(path, np.outer(np.hypot(0.5, sigmas), NOISE[:, 0]), rtol=2e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sigmas": [0.1, 0.9]}, "descending"),
        ({"sigmas": []}, "descending"),
        ({"sigmas": [0]}, "descending"),
        ({"sigmas": [2, 1]}, r"in \[0, 1\]"),
        ({"sigmas": [1, -1]}, "negative|at least 0"),
        ({"sigmas": [1, 0.1], "steps": 4}, "takes the place of"),
        ({"sigmas": [1, 0.1], "method": "euler"}, "method"),
        ({"steps": 10**9}, "limit is 10,000,000"),
    ],
)
def test_bad_levels(options, message):
    with pytest.raises(ValueError, match=message):
        reverse_diffusion(NORMAL.denoise, 3, **options)


@pytest.mark.parametrize(("convention", "alpha"), [("flow", 0.4), ("ve", 1)])
def test_a_models_own_method_gets_the_conventions_alpha(convention, alpha):
    wanted = MIXTURE.tilt([1, 0], 0.5).evaluate(NOISE, 0.6, alpha=alpha)
    tilt = {"v": [1, 0], "s": 0.5, "convention": convention}
    assert_allclose(tilt_denoiser(MIXTURE.denoise, **tilt)(NOISE, 0.6), wanted.denoised)
    assert_allclose(tilt_score(partial(MIXTURE.score), **tilt)(NOISE, 0.6), wanted.score)
    points = reverse_diffusion(NORMAL.denoise, 50, convention=convention, noise=NOISE[:, 0])
    assert_allclose(points, 0.5 * NOISE[:, 0], atol=5e-3)


@pytest.mark.parametrize("convention", ["vp", "ve", "flow"])
@pytest.mark.parametrize("fill", [1e6, 1e20])
def test_a_models_run_resolves_the_bulk_beside_a_fill(convention, fill, rng):
    bulk, levels = rng.standard_normal(500), np.array([0.1, 0.5, 0.9])
    denoise = ScoreEstimator(np.append(bulk, fill)).denoise
    points = reverse_diffusion(denoise, 3, convention=convention, noise=ndtri(levels))
    assert_allclose(points, np.quantile(bulk, levels), atol=0.05)


@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.parametrize("modes", [2, 60])
def test_narrow_modes_keep_their_width(modes, hidden):
    model = GaussianMixture(60.0 * np.arange(modes) - 30, variances=[1e-3] * modes)
    f = (lambda u, sigma: model.denoise(u, sigma, alpha=1)) if hidden else model.denoise
    points = reverse_diffusion(f, 2000, convention="ve", rng=0)
    assert (points % 60).std() == pytest.approx(1e-3**0.5, rel=0.06)


def test_a_thin_oblique_direction_keeps_its_width():
    model = GaussianMixture([[0, 0]], [1e4 + 1e-3 * np.eye(2)])
    for points in model.sample(2000, rng=0), reverse_diffusion(model.denoise, (2000, 2), rng=0):
        assert np.diff(points).std() == pytest.approx(2e-3**0.5, rel=0.06)
