"""A far-off value that has no weight changes no answer of any public call."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import exact_sums

from mcscore import GaussianMixture, ScoreEstimator, reverse_diffusion

SIGMAS = np.array([1, 1 - 1e-12, 0.999, 0.9, 0.5, 0.1, 0.01])
FILLS = st.sampled_from([1e8, -1e12, 1e20, -1e20, 9.97e36])


def answers(model, x, of, logs):
    """Ask everything. ``of`` and ``logs`` have the model's rows."""
    u, v = x[:7], 0.3 * x[7:27] * np.abs(model.v) / np.abs(x[7:27]).max()
    found = model.evaluate(u, SIGMAS, covariance=True, stderr=True, entropy=True, top=2, of=of)
    swept, few = (model.sweep(points, [1, 0.6], v=v, s=0) for points in (x[:30], u[:2]))
    summary = model.summary(v=v[:2], quantiles=[0.2, 0.5], log_ratio=logs)
    names = "denoised log_density ess covariance stderr entropy top_log_weights expected"
    yield from (getattr(found, name) for name in names.split())
    yield from (getattr(each, n) for each in (swept, few) for n in ("denoised", "log_density"))
    names = "mean std stderr kl log_normalizer ess quantiles quantile_stderr trusted"
    yield from (getattr(summary, name) for name in names.split())
    yield from (model.log_density(u[0], 1.0), model.score(u[0], 1.0), model.score(u, 1.0))
    yield model.denoise(u, 0)
    yield model.reweight(logs).observe(u[0], 2).summary().mean
    yield model.tilt_to_mean(0.1).summary().mean
    yield model.smooth(1).covariances
    yield model.sample(5, steps=8, rng=0)
    yield reverse_diffusion(model.denoise, (5, x.shape[1]), steps=8, rng=0)


@pytest.mark.filterwarnings("ignore::mcscore.ReliabilityWarning")
@settings(max_examples=20)
@given(
    seed=st.integers(0, 2**32),
    fill=FILLS,
    route=st.sampled_from([("tree", 2), ("dense", 2), ("pruned", 5), ("dense", 70)]),
    removed_by=st.sampled_from(["v", "s", "weights", "reweight", "observe"]),
    columns=st.sampled_from([np.s_[:], np.s_[:1]]),
)
def test_a_fill_with_no_weight_changes_nothing(seed, fill, route, removed_by, columns):
    rng, (method, d) = np.random.default_rng(seed), route
    x, (of, logs) = rng.standard_normal((600, d)), 0.3 * rng.standard_normal((2, 601))
    row = rng.choice([0, 5, 600])
    filled, kept = np.insert(x, row, x[0], axis=0), np.arange(601) != row
    filled[row, columns] = fill
    # The tilt on the first coordinate always points away from the fill, or else a little to it.
    v = np.sign(fill) * np.append(-1, np.full(d - 1, 0.5 / d)) * (1 if removed_by == "v" else -0.2)
    models = []
    for samples, own in [(filled, np.where(kept, 0, -1e60)), (x, np.zeros(600))]:
        weights = np.exp(own) if removed_by == "weights" else None
        model = ScoreEstimator(samples, weights=weights, method=method, chains=False)
        model = model.reweight(own) if removed_by == "reweight" else model
        model = model.observe(np.ones(d), d) if removed_by == "observe" else model
        models.append(model.tilt(v, 0.1 * (removed_by == "s")))
    pairs = zip(
        answers(models[0], x, of, logs), answers(models[1], x, of[kept], logs[kept]), strict=True
    )
    for number, (found, expected) in enumerate(pairs):
        assert_allclose(found, expected, rtol=1e-6, atol=1e-7, err_msg=f"answer {number}")
    assert_allclose(models[0].draw(4000, rng=0).mean(axis=0), models[1].summary().mean[0], atol=0.1)


@settings(max_examples=15)
@given(
    seed=st.integers(0, 2**32),
    fill=FILLS,
    v=st.sampled_from([0, 0.1]),
    queries=st.sampled_from([1, 7]),
)
def test_a_fill_that_is_left_out_changes_nothing(seed, fill, v, queries):
    x, v = np.random.default_rng(seed).standard_normal((500, 2)), v * np.sign(fill)
    filled, u, sigma = np.insert(x, 5, fill, axis=0), x[:queries], SIGMAS[:queries]
    found = ScoreEstimator(filled).tilt(v).evaluate(u, sigma, exclude=5)
    exact = exact_sums(x, u, sigma, v=v)
    assert_allclose(found.denoised, exact.denoised, atol=1e-8)
    assert_allclose(found.log_density, exact.log_density, atol=1e-8)
    found = ScoreEstimator(filled, grad_log_p=-filled).tilt(v).score(u, sigma, exclude=5)
    assert_allclose(found, ScoreEstimator(x, grad_log_p=-x).tilt(v).score(u, sigma), atol=1e-6)


@pytest.mark.parametrize("far", [1e10, 1e20, -1e36])
def test_a_mean_is_reached_beside_a_fill(far, rng):
    x = np.append(far, rng.standard_normal(2000))
    assert ScoreEstimator(x).tilt_to_mean(-0.5).summary().mean == pytest.approx(-0.5, abs=1e-9)


@pytest.mark.parametrize("weight", [0, 1e-3])
def test_a_far_component_does_not_blur_quantiles(weight):
    mixture = GaussianMixture([0, 1e30], variances=[1, 1], weights=[1 - weight, weight])
    levels = np.array([0.5, 0.8413447460685429]) * (1 - weight)
    assert_allclose(mixture.summary(quantiles=levels).quantiles, [[0, 1]], atol=1e-12)


@pytest.mark.parametrize("matrix", [None, np.eye(2)])
@pytest.mark.parametrize(("y", "noise"), [(1, 1e-9), (1e12, 1)])
def test_a_reading_that_nothing_fits_does_not_erase_the_others(y, noise, matrix, rng):
    z, seen = rng.standard_normal(3000), ([1, y], [0.5, noise])
    weights = np.exp(z / 9 - 2 * (z - 1) ** 2)
    found = ScoreEstimator(np.c_[z, 0 * z], log_weights=z / 9).observe(*seen, matrix=matrix)
    assert found.summary().mean[0, 0] == pytest.approx(np.average(z, weights=weights))
    mixture = GaussianMixture([[-1, 0], [1, 0]], weights=[1, 2], variances=[[1, 0]] * 2)
    shares = np.array([np.exp(-1.6), 2]) / (2 + np.exp(-1.6))
    assert mixture.observe(*seen, matrix=matrix).summary().mean[0, 0] == pytest.approx(
        shares @ [0.6, 1]
    )


@pytest.mark.parametrize("place", [(0, 0), (0, 9), (1, 9)])
def test_a_fill_that_its_set_cannot_have_drawn_is_refused(place, rng):
    sets = [rng.normal(v, 1, 3000) for v in range(3)]
    sets[place[0]][place[1]] = 1e20
    with pytest.raises(ValueError, match=f"row {place[1]} of set {place[0]}"):
        ScoreEstimator.from_tilts(sets, v=[0, 1, 2])


def test_a_fill_that_a_set_can_have_drawn_leaves_the_others_alone(rng):
    sets = [rng.normal(v, 1, 3000) for v in range(3)]
    sets[0][0] = -1e20
    found = ScoreEstimator.from_tilts(sets, v=[0, 1, 2]).summary(v=[1, 2])
    assert_allclose(found.log_normalizer, [0.5, 2], atol=0.06)
