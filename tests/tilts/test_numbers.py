"""Small numbers keep their digits, and very small ones count as 0."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

from mcscore import GaussianMixture, ReliabilityWarning, ScoreEstimator


@pytest.mark.parametrize("depth", [45, 100, 300])
@pytest.mark.filterwarnings("ignore::mcscore.ReliabilityWarning")
def test_a_rare_events_chance_keeps_its_digits(depth):
    model = ScoreEstimator(
        np.arange(2000.0), log_weights=np.repeat([0, -depth], 1000), chains=False
    )
    found = model.summary(of=np.arange(2000) >= 1000)
    assert found.mean == pytest.approx(np.exp(-depth), rel=1e-9, abs=0)
    assert found.stderr == pytest.approx(np.exp(-depth) * 500**-0.5, rel=1e-6, abs=0)


@pytest.mark.parametrize("way", ["log_ratio", "log_weights"])
def test_no_weight_is_no_weight_however_it_is_written(way):
    x, shapes = np.random.default_rng(1).standard_normal(100_000), []
    for nothing in (-np.inf, -1e30, -1e4):
        logs = np.where(np.arange(100_000) < 600, 0.42 * x * x, nothing)
        model = ScoreEstimator(x, log_weights=logs if way == "log_weights" else None)
        with pytest.warns(ReliabilityWarning, match="a heavy tail"):
            shapes.append(model.summary(log_ratio=logs if way == "log_ratio" else None).pareto_k)
    assert_allclose(shapes, 0.73, atol=0.005)


@pytest.mark.parametrize("nothing", [-np.inf, -1e30])
def test_pooling_takes_either(nothing, rng):
    sets = [rng.normal(v, 1, 1000) for v in (0, 1)]
    ratios = np.outer([0, 1], np.concatenate(sets))
    ratios[1, 0] = nothing
    found = ScoreEstimator.from_tilts(sets, log_ratio=ratios).summary(log_ratio=ratios)
    assert np.diff(found.log_normalizer) == pytest.approx(0.46795, abs=1e-5)


def test_a_small_set_makes_its_own_tilt_reliable(rng):
    model = ScoreEstimator.from_tilts([rng.normal(0, 1, 20_000), rng.normal(5, 1, 150)], v=[0, 5])
    found = model.summary(v=[0, 5])
    assert found.reliable.all() and found.ess[1] == pytest.approx(160, abs=1)
    with pytest.warns(ReliabilityWarning):
        assert not model.summary(v=8).reliable


def test_an_empty_set_is_named(rng):
    with pytest.raises(ValueError, match=r"set 1 has \(0,\)"):
        ScoreEstimator.from_tilts([rng.normal(size=100), np.empty(0)], v=[0, 1])


def test_a_fit_answers_to_its_samples_under_each_tilt(rng):
    x = rng.gamma(1.5, size=(8000, 1))
    fit = ScoreEstimator(x).smooth(1)
    assert fit.summary(v=[[0], [-0.1]]).trusted.all()
    with pytest.warns(ReliabilityWarning, match="1 of 2 tilts the fitted mixture disagrees"):
        found = fit.summary(v=[[0], [-2]])
    assert found.reliable.tolist() == found.trusted[:, 0].tolist() == [True, False]
    tilted = fit.tilt(-2)
    for ask in (
        lambda: tilted.draw(1),
        lambda: tilted.sample(1),
        lambda: fit.sweep([1], 0.5, v=-2),
    ):
        with pytest.warns(ReliabilityWarning, match="tilt the estimator first"):
            ask()


@pytest.mark.filterwarnings("ignore::mcscore.ReliabilityWarning")
def test_many_readings_take_little_memory(rng):
    matrix, x = rng.standard_normal((20_000, 2)), rng.standard_normal((5000, 2))
    noise = rng.uniform(100, 300, 20_000)
    y, mixture = (
        matrix @ [1, -1] + noise * rng.standard_normal(20_000),
        GaussianMixture(x[:10], variances=[1] * 10),
    )
    precision, pull = matrix.T / noise**2 @ matrix, matrix.T @ (y / noise**2)
    (model := ScoreEstimator(x)).observe(y[:3], noise[:3], matrix=matrix[:3])  # which compiles
    tracemalloc.start()
    exact, weighed = (each.observe(y, noise, matrix=matrix) for each in (mixture, model))
    assert tracemalloc.get_traced_memory()[1] < 2e7
    tracemalloc.stop()
    assert_allclose(exact.means, np.linalg.solve(np.eye(2) + precision, (x[:10] + pull).T).T)
    logs = x @ pull - 0.5 * (x @ precision * x).sum(axis=1)
    assert_allclose(weighed.log_weights, model.reweight(logs).log_weights)


@pytest.mark.parametrize("batch", [(), (1,), (8,)])
@pytest.mark.parametrize("levels", [(1, 8, 8), (8, 8), (1, 1, 8)])
def test_a_noise_level_for_each_pixel_is_refused(batch, levels, rng):
    model = ScoreEstimator(rng.standard_normal((50, 1, 8, 8)))
    with pytest.raises(ValueError, match="sigma is one number for each query"):
        model.denoise(np.zeros((*batch, 1, 8, 8)), np.full(levels, 0.5))


def test_an_absurd_top_names_its_limit():
    with pytest.raises(ValueError, match="top is 1,000,000,000, and the limit"):
        ScoreEstimator([0.0, 1.0]).evaluate(0, 0.5, top=10**9)
