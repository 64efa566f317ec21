"""Each call takes the route that it should, and is right by that route."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import exact_sums
from scipy.special import logsumexp, softmax

from mcscore import ScoreEstimator
from mcscore._sums.averages import empty_averages
from mcscore._sums.exponents import select, value_at
from mcscore._sums.routes import planner
from mcscore._sums.routes.route import NOTHING, Route


@pytest.mark.parametrize(
    ("shape", "method", "queries", "sigma", "asked", "route"),
    [
        ((1000, 5), "auto", 1, 0.5, {}, "small"),
        ((1000, 2), "tree", 4, 0.5, {}, "small"),
        ((1000, 5), "auto", 1, 0.5, {"top": 1}, "scan"),
        ((9000, 5), "auto", 4, 0.5, {}, "scan"),
        ((300, 200), "auto", 2, 0.5, {}, "scan"),
        ((1000, 5), "auto", 9, 0.5, {}, "dense"),
        ((300, 200), "auto", 9, 0.5, {}, "dense"),
        ((1000, 2), "auto", 50, 0.5, {}, "dense"),
        ((2000, 2), "auto", 50, 0.5, {}, "tree"),
        ((2000, 2), "dense", 50, 0.5, {}, "dense"),
        ((2000, 2), "tree", 50, 0.5, {"entropy": True}, "dense"),
        ((9000, 5), "auto", 50, 0.01, {}, "dense"),
        ((9000, 5), "pruned", 50, 0.01, {}, "pruned"),
        ((9000, 5), "pruned", 50, 0.9, {}, "dense"),
        ((200_000, 4), "auto", 200, 0.01, {}, "pruned"),
        ((200_000, 2), "auto", 200, 0.01, {"top": 1}, "pruned"),
    ],
)
def test_a_query_takes_its_route(shape, method, queries, sigma, asked, route, routes, rng):
    x = rng.standard_normal(shape)
    u = x[:queries] + sigma * rng.standard_normal((queries, shape[1]))
    found = ScoreEstimator(x, method=method).evaluate(u, sigma, **asked)
    assert routes == [(route, queries)]
    assert_allclose(found.denoised[:2], exact_sums(x, u[:2], sigma).denoised, atol=1e-9)


def test_a_far_point_is_handed_back_by_the_small_route(routes):
    assert ScoreEstimator([0.0, 1.0]).denoise(1e60, 0.5) == 1
    assert routes == [("small", 0), ("scan", 1)]


@pytest.mark.parametrize(
    ("shape", "points", "tilts", "expected"),
    [
        ((2000, 10), 48, 20, [("factored", 960)]),
        ((2000, 10), 48, 1, [("pairs", 0), ("dense", 48)]),
        ((2000, 10), 2, 20, [("pairs", 0), ("dense", 40)]),
        ((50_000, 1), 48, 20, [("pairs", 0), ("tree", 960)]),
    ],
)
def test_a_sweep_takes_its_route(shape, points, tilts, expected, routes, rng):
    x, v = rng.standard_normal(shape), rng.normal(0, 0.1, (tilts, shape[1]))
    found = ScoreEstimator(x).sweep(x[:points], 0.5, v=v)
    assert routes == expected
    assert_allclose(found.denoised[-1, 0], exact_sums(x, x[:points], 0.5, v=v[-1]).denoised)


@pytest.mark.filterwarnings("ignore::mcscore.ReliabilityWarning")
def test_products_that_underflow_are_handed_back(routes, rng):
    x, v = rng.standard_normal((2000, 4)), np.outer(np.linspace(0, 100, 20), [1, 0, 0, 0])
    found = ScoreEstimator(x).sweep(x[:48], 0.1, v=v)
    (first, done), (second, redone) = routes
    assert (first, second, done + redone) == ("factored", "dense", 960) and done and redone
    assert_allclose(found.denoised[-1, 0], exact_sums(x, x[:48], 0.1, v=v[-1]).denoised)


class Plain(Route):
    name = "plain"

    def refusal(self):
        return "is an example" if self.request.exact or self.call.queries is None else None

    def cost(self):
        return 0.0

    def run(self):
        x = self.store.values(np.s_[:])
        logs = self.weights.logs + value_at(select(self.queries, np.s_[:, None]), x)
        shares, out = softmax(logs, axis=1), empty_averages(len(logs), x.shape[1])
        out.log_total[:], out.ess[:] = logsumexp(logs, axis=1), 1 / (shares**2).sum(axis=1)
        return out._replace(mean=shares @ x), NOTHING


def test_a_new_route_is_one_class_and_one_entry(monkeypatch, request, rng):
    monkeypatch.setitem(planner.METHODS, "auto", [*planner.METHODS["auto"], Plain])
    x, routes = rng.standard_normal((500, 2)), request.getfixturevalue("routes")
    model, exact = ScoreEstimator(x), exact_sums(x, x[:9], 0.5, v=0.2)
    assert_allclose(model.tilt(0.2).log_density(x[:9], 0.5), exact.log_density)
    assert_allclose(model.sweep(x[:9], 0.5, v=0.2).denoised[0, 0], exact.denoised)
    assert routes == [("plain", 9), ("pairs", 0), ("plain", 9)]
