"""The top weights, entropy, variance and other means of each query, and leaving a row out."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import MIXTURE, exact_sums
from scipy.special import entr, log_softmax

from mcscore import ScoreEstimator

ROUTES = [("tree", 2), ("dense", 3), ("dense", 100), ("pruned", 3), ("pruned", 40), ("pruned", 100)]
each_route = pytest.mark.parametrize(("method", "d"), ROUTES)


@each_route
@pytest.mark.parametrize("queries", [2, 30])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-8), ("float32", 2e-4)])
def test_against_numpy(method, d, queries, dtype, tolerance, rng):
    x = rng.standard_normal((1500, d)) / np.arange(1, d + 1)
    logs, of = (
        np.where(rng.random(1500) < 0.2, -np.inf, rng.normal(size=1500)),
        rng.random((1500, 3)),
    )
    sigma, left = np.resize([0.01, 0.3, 0.05, 2], queries), np.arange(queries) - 1
    u, v = x[left] + sigma[:, None] * rng.standard_normal((queries, d)), rng.normal(size=d)
    model = ScoreEstimator(x, log_weights=logs, method=method, dtype=dtype).tilt(v, 0.5)
    asked = {"entropy": True, "variance": True, "covariance": True, "stderr": True}
    found = model.evaluate(u, sigma, alpha=1, top=5, of=of, exclude=left, **asked)
    assert found.top_rows.dtype == np.int64 and found.entropy.dtype == dtype
    for m in range(queries):
        own = np.where(np.arange(1500) == left[m], -np.inf, logs)
        exact = exact_sums(x, u[[m]], sigma[m], 1, v, 0.5, own)
        r, gaps = exact.weights[0], x - exact.denoised[0]
        own += x @ v - 0.25 * (x**2).sum(axis=1) - ((u[m] - x) ** 2).sum(axis=1) / 2 / sigma[m] ** 2
        order = np.argsort(-own)[:5]
        assert_array_equal(found.top_rows[m], order)
        expected = {
            "denoised": exact.denoised[0],
            "log_density": exact.log_density[0],
            "top_log_weights": log_softmax(own)[order],
            "entropy": entr(r).sum(),
            "variance": r @ gaps**2,
            "covariance": gaps.T * r @ gaps,
            "expected": r @ of,
            "stderr": np.sqrt(r**2 @ gaps**2) if r @ r <= 0.5 else np.inf,
        }
        for name, value in expected.items():
            assert_allclose(getattr(found, name)[m], value, tolerance, tolerance, err_msg=name)


@each_route
@pytest.mark.parametrize("queries", [1, 9])
def test_ties_underflow_and_too_few_samples(method, d, queries):
    x = np.outer([3, 0, 1, 1, 2], np.eye(d)[0])
    model = ScoreEstimator(x, weights=[1, 1, 1, 1, 0], method=method)
    found = model.evaluate(np.zeros((queries, d)), 1e-3, alpha=1, top=6)
    assert_array_equal(found.top_rows, [[1, 2, 3, 0, -1, -1]] * queries)
    assert_allclose(found.top_log_weights, [[0, -5e5, -5e5, -45e5, -np.inf, -np.inf]] * queries)


@pytest.mark.parametrize("method", ["dense", "pruned"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(("count", "d"), [(500, 64), (5000, 20), (900, 300)])
def test_distinct_rows_at_equal_distances_go_in_order(count, d, dtype, method, rng):
    x = rng.integers(0, 2, (count, d))
    model, u = ScoreEstimator(x * 0.7, method=method, dtype=dtype), rng.integers(0, 2, (40, d))
    wanted = (u[:, None] != x).sum(axis=2).argsort(axis=1, kind="stable")[:, :5]
    assert_array_equal(model.evaluate(u * 0.7, 0.3, alpha=1, top=5).top_rows, wanted)
    assert_array_equal([model.evaluate(y, 0.3, alpha=1, top=5).top_rows for y in u * 0.7], wanted)
    assert_array_equal(model.denoise(u * 0.7, 0).round(2), x[wanted[:, 0]] * np.array(0.7, dtype))


@each_route
def test_leaving_out_the_heaviest_row_and_at_no_noise(method, d, rng):
    x, logs = rng.standard_normal((300, d)), np.where(np.arange(300) == 4, 500.0, 0)
    model, without = ScoreEstimator(x, log_weights=logs, method=method), np.delete(x, 4, axis=0)
    for ask in ("denoise", "score", "log_density"):
        expected = getattr(ScoreEstimator(without, method="dense"), ask)(x[:9], 0.5)
        assert_allclose(getattr(model, ask)(x[:9], 0.5, exclude=4), expected, atol=1e-8)
    second = ((x[:9, None] - x) ** 2).sum(axis=2).argsort(axis=1)[:, 1]
    assert_array_equal(model.denoise(x[:9], 0, exclude=np.arange(9)), x[second])


@each_route
@pytest.mark.parametrize("gap", [1e4, 1e8])
def test_float32_without_a_far_heavier_row(method, d, gap, rng):
    x, logs = rng.standard_normal((300, d)) / d**0.5, np.where(np.arange(300) == 4, gap, 0)
    found = ScoreEstimator(x, log_weights=logs, method=method, dtype="float32").evaluate(
        x[:9], 0.5, exclude=4
    )
    exact = exact_sums(np.delete(x, 4, axis=0), x[:9], 0.5)
    assert_allclose(found.denoised, exact.denoised, atol=1e-5)
    assert_allclose(found.log_density, exact.log_density, rtol=1e-5, atol=1e-5)


def test_shapes_and_absent_fields(rng):
    model, u = ScoreEstimator(rng.random((50, 2, 3))), rng.random((4, 1, 2, 3))
    found = model.evaluate(
        u, 0.5, top=2, entropy=True, variance=True, of=np.arange(50), exclude=[0, 1, 2]
    )
    assert found.top_rows.shape == found.top_log_weights.shape == (4, 3, 2)
    assert (found.entropy.shape, found.expected.shape) == ((4, 3), (4, 3, 1))
    assert found.variance.shape == (4, 3, 2, 3)
    plain = model.evaluate(u, 0.5)
    assert plain.top_rows is plain.entropy is plain.variance is plain.expected is None
    assert_array_equal(dataclasses.asdict(found)["top_rows"], found.top_rows)


def test_quantities_beside_gradients(rng):
    x = rng.standard_normal((500, 2))
    model = ScoreEstimator(x, grad_log_p=-x)
    found = model.evaluate(x[:9], 0.3, of=x**2)
    assert_allclose(found.denoised, model.denoise(x[:9], 0.3))
    assert_allclose(found.expected, exact_sums(x, x[:9], 0.3).weights @ x**2)


def test_a_mixture_has_a_variance_but_no_rows(rng):
    found = MIXTURE.tilt(0.3).evaluate(rng.normal(size=(9, 2)), 0.9, variance=True, covariance=True)
    assert_allclose(found.variance, np.einsum("mii->mi", found.covariance))
    for name, value in {"top": 1, "entropy": True, "of": [1], "exclude": 0}.items():
        with pytest.raises(ValueError, match=f"{name} .* has none"):
            MIXTURE.evaluate([0, 0], 0.5, **{name: value})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exclude": 1}, "row 1, the only one with weight"),
        ({"exclude": 3}, "exclude must be from 0 to 2.*3"),
        ({"exclude": -2}, "exclude must be from 0"),
        ({"exclude": [True, False]}, "exclude must hold row numbers"),
        ({"exclude": 0.5}, "exclude must hold row numbers"),
        ({"exclude": [0, 0, 0]}, r"do not broadcast.*exclude \(3,\)"),
        ({"top": 0}, "top must be an integer"),
        ({"top": 10**10}, "GiB"),
        ({"of": [1, 2]}, r"of must have shape \(3, k\)"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        ScoreEstimator([0, 1, 2], weights=[0, 1, 0]).evaluate([0, 1], 0.5, **options)
