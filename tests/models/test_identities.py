"""The maths: tilts, the map, the ends of the noise range and statistical behaviour."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import COVARIANCES, MEANS, MIXTURE, WEIGHTS, exact_sums, noised, tilted_components
from scipy.stats import multivariate_normal

import mcscore
from mcscore import GaussianMixture, ScoreEstimator, naive

V, S = np.array([0.3, -0.5]), 0.4
X = MIXTURE.draw(3000, rng=0)
U = np.random.default_rng(1).normal(0, 2, (30, 2))
MODELS = {
    "dense": lambda: ScoreEstimator(X, method="dense"),
    "tree": lambda: ScoreEstimator(X, method="tree"),
    "gradients": lambda: ScoreEstimator(X, grad_log_p=MIXTURE.score(X, 0)),
    "mixture": lambda: MIXTURE,
}
ALPHAS = {"vp": lambda s: np.sqrt(1 - s**2), "ve": lambda s: 1.0, "flow": lambda s: 1 - s}


@pytest.fixture(params=MODELS)
def model(request):
    return MODELS[request.param]()


@pytest.mark.parametrize("sigma", [0.1, 0.6, 1.0])
def test_tilted_denoiser_is_the_base_one_elsewhere(model, sigma):
    d, e = 1 - sigma**2 + S * sigma**2, 1 + S * sigma**2
    moved = (sigma**2 * V + np.sqrt(1 - sigma**2) * U) / np.sqrt(d * e), sigma / np.sqrt(e)
    assert_allclose(model.tilt(V, S).denoise(U, sigma), model.denoise(*moved), atol=1e-9)
    for found, expected in zip(mcscore.map_query(U, sigma, V, S), moved, strict=True):
        assert_allclose(found, expected, rtol=1e-13)


@pytest.mark.parametrize("method", ["dense", "tree"])
def test_tilt_equals_naive_reweighting(method, rng):
    weights = rng.random(len(X))
    tilted = ScoreEstimator(X, weights=weights, method=method).tilt(V, S)
    assert_allclose(
        tilted.denoise(U, 0.4), naive.denoise(X, U, 0.4, v=V, s=S, weights=weights), atol=1e-9
    )
    assert_allclose(
        tilted.score(U, 0.4), naive.score(X, U, 0.4, v=V, s=S, weights=weights), atol=1e-8
    )
    weights = weights * np.exp(X @ V - S * (X**2).sum(axis=1) / 2)
    assert_allclose(tilted.log_weights, np.log(weights / weights.sum()), atol=1e-12)


def test_both_score_identities(model):
    sigma, alpha = 0.6, 0.8
    moved, level = mcscore.map_query(U, sigma, V, S)
    base, factor = model.score(moved, level), np.sqrt(1 - level**2)
    d, e = alpha**2 + S * sigma**2, 1 + S * sigma**2
    first = (alpha * V - S * U) / d + alpha / np.sqrt(d * e) * base
    second = (alpha * moved / factor - U + level**2 * alpha / factor * base) / sigma**2
    assert_allclose(model.tilt(V, S).score(U, sigma), first, atol=1e-8)
    assert_allclose(first, second, atol=1e-12)


def test_linear_tilt(model):
    moved = U + 0.6**2 * V / 0.8
    assert_allclose(model.tilt(V).score(U, 0.6), V / 0.8 + model.score(moved, 0.6), atol=1e-8)


def test_tilts_add_and_share_their_samples():
    model = ScoreEstimator(X)
    twice = model.tilt(V, S).tilt(1, 0.1)
    assert_array_equal(twice.v, V + 1)
    assert (twice.s, model.s, model.v.tolist()) == (0.5, 0, [0, 0])
    assert np.shares_memory(twice.samples, model.samples)
    assert_array_equal(twice.score(U, 0.5), model.tilt(V + 1, 0.5).score(U, 0.5))


@pytest.mark.parametrize("method", ["dense", "tree"])
def test_pure_noise(method):
    found = ScoreEstimator(X, method=method).tilt(V).evaluate(U, 1)
    assert_allclose(found.denoised, [np.average(X, 0, np.exp(X @ V))] * len(U), atol=1e-9)
    assert_array_equal(found.score, -U)
    assert_array_equal(found.noise, U)
    assert_allclose(found.log_density, multivariate_normal([0, 0]).logpdf(U), rtol=1e-9)


def test_no_noise(rng):
    weights = rng.integers(0, 2, len(X))
    model, present = ScoreEstimator(X, weights=weights).tilt(V, S), X[weights > 0]
    nearest = present[((U[:, None] - present) ** 2).sum(axis=2).argmin(axis=1)]
    assert_array_equal(model.denoise(U, 0), nearest)
    assert_array_equal(naive.denoise(X, U, 0, weights=weights), nearest)
    mixed = model.denoise(U, np.arange(len(U)) % 2 / 2)
    assert_array_equal(mixed[::2], nearest[::2])
    assert_allclose(mixed[1::2], model.denoise(U[1::2], 0.5), atol=1e-9)
    for method in (model.score, model.log_density, model.evaluate, model.sweep):
        with pytest.raises(ValueError, match="sigma must be positive"):
            method(U, 0)
    assert_allclose(MIXTURE.denoise(U, 0), U, atol=1e-13)
    expected = V - S * U + MIXTURE.score(U, 0)
    assert_allclose(MIXTURE.tilt(V, S).score(U, 0), expected, atol=1e-11)
    assert_allclose(mcscore.tilt_score(MIXTURE.score, V, S)(U, 0), expected, atol=1e-11)


@pytest.mark.parametrize("name", ["dense", "tree", "mixture"])
def test_score_and_covariance_are_derivatives(name):
    model, steps = MODELS[name]().tilt(V, S), 1e-5 * np.eye(2)
    found = model.evaluate(U, 0.5, alpha=1.3, covariance=True)
    ahead, behind = (model.evaluate(U[:, None] + h, 0.5, alpha=1.3) for h in (steps, -steps))
    assert_allclose((ahead.log_density - behind.log_density) / 2e-5, found.score, atol=1e-6)
    jacobian = (ahead.denoised - behind.denoised) / 2e-5
    assert_allclose(jacobian, 1.3 / 0.25 * found.covariance, atol=1e-6)


def test_mixture_matches_the_textbook():
    means, covariances, masses = tilted_components(MEANS, COVARIANCES, WEIGHTS, V, S)
    noisy = [
        multivariate_normal(0.8 * m, 0.64 * c + 0.36 * np.eye(2))
        for m, c in zip(means, covariances, strict=True)
    ]
    density = masses @ [component.pdf(U) for component in noisy] / masses.sum()
    found = MIXTURE.tilt(V, S).evaluate(U, 0.6, stderr=True)
    assert_allclose(found.log_density, np.log(density), rtol=1e-12)
    assert (found.ess == np.inf).all() and not found.stderr.any()
    draws = MIXTURE.tilt(V, S).draw(100_000, rng=0)
    assert_allclose(draws.mean(axis=0), masses @ means / masses.sum(), atol=0.03)


@pytest.mark.parametrize("convention", ALPHAS)
@pytest.mark.parametrize("s", [0, S])
@pytest.mark.parametrize(
    "sigma", [0, 0.3, 1, np.linspace(0, 1, 30), np.linspace(0, 1, 30)[:, None]]
)
def test_bare_functions_in_every_convention(convention, s, sigma):
    def bare(method):
        def function(u, level):
            assert np.shape(level) == np.shape(sigma)
            return method(u, level, alpha=ALPHAS[convention](level))

        return function

    tilted = MIXTURE.tilt(V, s)
    for wrap, name in [(mcscore.tilt_denoiser, "denoise"), (mcscore.tilt_score, "score")]:
        found = wrap(bare(getattr(MIXTURE, name)), V, s, convention=convention)(U, sigma)
        # At α = 0 with s = 0, s is raised to √ε.
        assert_allclose(found, bare(getattr(tilted, name))(U, sigma), atol=1e-10 if s else 1e-6)


def test_error_falls_as_the_root_of_the_sample_count(rng):
    u, sizes = noised(X, 50, 0.7, rng), [500, 2000, 8000, 32_000]
    exact = MIXTURE.tilt(V, S).score(u, 0.7)

    def squared_error(size):
        return np.mean(
            (ScoreEstimator(MIXTURE.draw(size, rng=rng)).tilt(V, S).score(u, 0.7) - exact) ** 2
        )

    errors = [np.mean([squared_error(size) for _ in range(30)]) ** 0.5 for size in sizes]
    assert np.polyfit(np.log(sizes), np.log(errors), 1)[0] == pytest.approx(-0.5, abs=0.06)


@pytest.mark.parametrize("gradients", [False, True])
def test_standard_error_covers_the_truth(gradients, rng):
    u, covered = noised(X, 20, 0.5, rng), []
    exact = MIXTURE.tilt(V, S).denoise(u, 0.5)
    for _ in range(200):
        x = MIXTURE.draw(3000, rng=rng)
        model = ScoreEstimator(x, grad_log_p=MIXTURE.score(x, 0) if gradients else None)
        found = model.tilt(V, S).evaluate(u, 0.5, stderr=True)
        covered.extend((np.abs(found.denoised - exact) < 1.96 * found.stderr)[found.ess >= 100])
    assert len(covered) > 2000
    assert np.mean(covered) == pytest.approx(0.95, abs=0.02)


def test_standard_error_formula():
    u = np.vstack([U, [300, 300]])
    found, exact = ScoreEstimator(X).evaluate(u, 0.3, stderr=True), exact_sums(X, u, 0.3)
    squares = exact.weights[..., None] ** 2 * (X - exact.denoised[:, None]) ** 2
    expected = np.where(exact.ess[:, None] < 2, np.inf, np.sqrt(squares.sum(axis=1)))
    assert np.isinf(expected[-1]).all() and np.isfinite(expected).any()
    assert_allclose(found.stderr, expected, rtol=1e-8)


@pytest.mark.parametrize("d", [2, 10])
def test_gradients_cut_the_error(d):
    offset = 1.5 * np.eye(d)[0]
    truth = GaussianMixture([-offset, offset], [0.25 * np.eye(d), 0.5 * np.eye(d)])
    sigmas, squares = np.array([0.1, 0.3, 0.6, 0.9]), np.zeros((2, 4))
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = truth.draw(4000, rng=rng)
        u = np.array([noised(truth.draw(400, rng=rng), 400, sigma, rng) for sigma in sigmas])
        levels = np.broadcast_to(sigmas[:, None], (4, 400))
        for row, gradients in zip(squares, [None, truth.score(x, 0)], strict=True):
            found = ScoreEstimator(x, grad_log_p=gradients).score(u, levels)
            row += ((found - truth.score(u, levels)) ** 2).sum(axis=(1, 2))
    gains = np.sqrt(squares[0] / squares[1])
    assert gains[0] >= 30 and gains.min() >= 1


def test_gradients_follow_the_formula_and_change_nothing_else():
    g, exact = MIXTURE.score(X, 0), exact_sums(X, U, 0.6, v=V, s=S)
    theta, curvature = 0.8 * U / 0.36 + V, 0.64 / 0.36 + S
    residual = exact.weights @ g + theta - curvature * exact.denoised
    expected = exact.denoised + residual @ np.linalg.inv(curvature * np.eye(2) + g.T @ g / len(g))
    found, plain = (
        MODELS[n]().tilt(V, S).evaluate(U, 0.6, covariance=True) for n in ("gradients", "dense")
    )
    assert_allclose(found.denoised, expected, atol=1e-10)
    for name in ("log_density", "ess", "covariance"):
        assert_allclose(getattr(found, name), getattr(plain, name), rtol=1e-10)


def test_sweep_equals_tilt_by_tilt(model, rng):
    v, s, sigmas = rng.normal(0, 0.2, (14, 2)), rng.random(14) / 4, [0.05, 0.5, 1]
    found = model.tilt(0.1, 0.1).sweep(U, sigmas, v=v, s=s)
    assert found.score.shape == found.noise.shape == (14, 3, 30, 2)
    for t in range(14):
        each = model.tilt(v[t] + 0.1, s[t] + 0.1).evaluate(U, np.outer(sigmas, np.ones(30)))
        for name in ("denoised", "noise", "log_density", "ess"):
            assert_allclose(getattr(found, name)[t], getattr(each, name), rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("u_type", ["float64", "float32"])
@pytest.mark.parametrize("sigma", [1.0, np.ones(1), np.ones(1, "float32")])
@pytest.mark.parametrize("s", [0, 1e-12])
def test_tilt_survives_pure_noise_in_any_types(u_type, sigma, s):
    denoiser = mcscore.tilt_denoiser(GaussianMixture([[0]], [[[1]]]).denoise, 1, s)
    assert_allclose(denoiser(np.zeros((1, 1), u_type), sigma), 1, rtol=1e-3)
