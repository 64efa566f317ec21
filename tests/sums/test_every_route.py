"""Every route on ragged sizes, against the plain formula. ``make test-widths`` repeats it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import exact_sums, noised
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from mcscore import GaussianMixture, ScoreEstimator

TYPES = [("float64", 1e-8), ("float32", 5e-4)]
NARROW, WIDE = (3, 15), (70, 220)


def check(found, exact, tolerance, at=...):
    for name in ("denoised", "log_density", "ess"):
        values, allowed = getattr(found, name)[at], tolerance * (10 if name == "ess" else 1)
        assert_allclose(values, getattr(exact, name), allowed, allowed, err_msg=name)


@pytest.mark.parametrize(("dtype", "tolerance"), TYPES)
@pytest.mark.parametrize(
    ("route", "method", "counts", "dimensions", "queries", "sigma", "top"),
    [
        ("small", "auto", (1, 300), NARROW, (1, 5), 0.5, 0),
        ("scan", "dense", (9, 300), NARROW, (1, 5), 0.5, 3),
        ("scan", "dense", (9, 300), WIDE, (1, 5), 0.9, 3),
        ("dense", "dense", (9, 600), NARROW, (30, 70), 0.5, 0),
        ("dense", "dense", (9, 600), (9, 60), (30, 70), 0.02, 3),
        ("dense", "dense", (9, 400), WIDE, (30, 70), 0.99, 0),
        ("dense", "dense", (9, 400), WIDE, (30, 70), 0.9, 3),
        ("pruned", "pruned", (4000, 5000), (3, 6), (9, 30), 0.01, 0),
        ("pruned", "pruned", (3000, 4000), WIDE, (9, 30), 0.02, 3),
        ("tree", "tree", (2000, 4000), (1, 4), (9, 30), 0.5, 0),
    ],
)
def test_queries(
    route, method, counts, dimensions, queries, sigma, top, dtype, tolerance, routes, rng
):
    for _ in range(5):
        n, d, m = (rng.integers(*span) for span in (counts, dimensions, queries))
        x, logs = rng.standard_normal((n, d)), rng.standard_normal(n)
        if route == "pruned" and d > 64:  # its bounds need a few leading axes
            x[:, 4:] *= 0.05
        u, asked = noised(x, m, sigma, rng), {"top": top, "variance": True} if top else {}
        model = ScoreEstimator(x, log_weights=logs, method=method, dtype=dtype)
        routes.clear()
        found = model.evaluate(u, sigma, **asked)
        exact = exact_sums(x, u, sigma, log_weights=logs, dtype=float)
        assert routes[0] == (route, m)
        check(found, exact, tolerance)
        if top:
            assert (found.top_rows[:, 0] == exact.weights.argmax(axis=1)).all()
            variance = exact.weights @ x**2 - exact.denoised**2
            assert_allclose(found.variance, variance, tolerance, tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), TYPES)
@pytest.mark.parametrize("dimensions", [NARROW, WIDE])
def test_factored_sweeps(dimensions, dtype, tolerance, routes, rng):
    for tilts in (9, 20, 27):
        n, d, m = (rng.integers(*span) for span in ((200, 600), dimensions, (20, 60)))
        x, v = rng.standard_normal((n, d)), rng.normal(0, 0.3 / d**0.5, (tilts, d))
        u = noised(x, m, 0.9, rng)
        routes.clear()
        found = ScoreEstimator(x, method="dense", dtype=dtype).sweep(u, 0.9, v=v)
        assert sum(done for route, done in routes if route == "factored") == tilts * m
        for t in range(tilts):
            check(found, exact_sums(x, u, 0.9, v=v[t], dtype=float), tolerance, (t, 0))


@pytest.mark.parametrize(("dtype", "tolerance"), TYPES)
@pytest.mark.parametrize("dimensions", [NARROW, WIDE])
def test_line_sweeps(dimensions, dtype, tolerance, routes, short_lines, rng):
    for tilts in (33, 38, 47):
        n, d, m = (rng.integers(*span) for span in ((900, 1200), dimensions, (20, 60)))
        x, v = rng.standard_normal((n, d)), np.outer(rng.normal(0, 0.1, tilts), np.eye(d)[0])
        u = noised(x, m, 0.9, rng)
        routes.clear()
        found = ScoreEstimator(x, dtype=dtype).sweep(u, 0.9, v=v)
        assert routes == [("line", tilts * m)]
        for t in (*range(9), *range(tilts - 9, tilts)):
            check(found, exact_sums(x, u, 0.9, v=v[t], dtype=float), tolerance, (t, 0))


@pytest.mark.parametrize("d", [1, 2, 7, 13, 70])
def test_mixtures(d, rng):
    means, roots = rng.standard_normal((3, d)), rng.standard_normal((3, d, d)) / d**0.5
    covariances, weights = roots @ roots.swapaxes(1, 2) + 0.1 * np.eye(d), [0.2, 0.3, 0.5]
    u, noisy = rng.standard_normal((29, d)), covariances + 0.25 * np.eye(d)
    logs = [multivariate_normal(*pair).logpdf(u) for pair in zip(means, noisy, strict=True)]
    logs = np.log(weights) + np.transpose(logs)
    pulls = np.einsum("kij,mkj->mki", np.linalg.inv(noisy), means - u[:, None])
    model = GaussianMixture(means, covariances, weights)
    assert_allclose(model.log_density(u, 0.5, alpha=1), logsumexp(logs, axis=1))
    wanted = np.einsum("mk,mki->mi", softmax(logs, axis=1), pulls)
    assert_allclose(model.score(u, 0.5, alpha=1), wanted, atol=1e-10)


@pytest.mark.parametrize("d", [2, 7])
def test_a_fit_finds_the_moments_of_distant_clusters(d, rng):
    clusters = [centre + rng.standard_normal((500, d)) for centre in (-20, 20)]
    fit = ScoreEstimator(rng.permutation(np.vstack(clusters))).smooth(2)
    for k, cluster in zip(fit.means[:, 0].argsort(), clusters, strict=True):
        assert_allclose(fit.means[k], cluster.mean(axis=0), atol=1e-6)
        assert_allclose(fit.covariances[k], np.cov(cluster.T), atol=0.2)
