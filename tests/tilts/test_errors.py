"""Error bars, with and without chains, and the verdicts on them."""

import numpy as np
import pytest
from calibration import chains, coverage, repeat, settings
from numpy.testing import assert_allclose, assert_array_equal
from reference import COVARIANCES, MEANS, MIXTURE, WEIGHTS, tilted_components
from scipy.stats import norm

from mcscore import ReliabilityWarning, ScoreEstimator

X = np.random.default_rng(0).standard_normal(4000)
quietly = pytest.mark.filterwarnings("ignore::mcscore.ReliabilityWarning")


@pytest.mark.parametrize(("correlation", "v"), [(0, 1), (0.5, 0.5), (0.9, 0), (0.9, 0.5)])
def test_intervals_cover(correlation, v):
    trusted, covered = coverage(v, correlation, 150)
    assert trusted >= 0.5 and 0.88 <= covered.min() <= covered.max() <= 0.99


@pytest.mark.parametrize("correlation", [0, 0.9])
@pytest.mark.parametrize(
    "name", ["v = 1.75", "variance × 3, x²", "exponential, v = 0.5", "x > 3, v = 1"]
)
def test_few_wrong_runs_are_trusted(name, correlation):
    found = repeat(settings()[name], correlation, 100)
    assert (
        np.mean(found.trusted & (np.abs(found.mean - settings()[name][2]) > 3 * found.stderr))
        <= 0.09
    )


def test_weights_are_judged_as_the_same_tilt_would_be():
    logs = np.where(X > 3, 0, -np.inf)
    assert not ScoreEstimator(X, log_weights=logs).summary().trusted
    with pytest.warns(ReliabilityWarning):
        found = ScoreEstimator(X).reweight(logs).summary()
    assert not found.trusted and not found.reliable
    assert ScoreEstimator(X).summary().trusted and ScoreEstimator(X[:80]).summary().trusted


@pytest.mark.parametrize("counts", [[10_000, 3], [10_000, 30, 3], [10_000, 4, 1, 1, 1]])
def test_a_few_slightly_larger_weights_are_reliable(counts):
    model = ScoreEstimator(np.repeat(np.arange(len(counts)) ** 2, counts))
    assert model.summary(v=0.01).reliable
    with pytest.warns(ReliabilityWarning):
        assert not model.summary(v=9).reliable


def test_an_event_that_was_never_seen_is_named():
    pd = pytest.importorskip("pandas")
    of = pd.DataFrame({"rare": X > 3.5, "common": X > 0.5, "constant": 0.1}).astype(float)
    with pytest.warns(ReliabilityWarning, match="of rare, constant, where") as caught:
        found = ScoreEstimator(X).summary(v=[0, 0.5, 9], of=of)
    assert len(caught) == 1 and "1 of 3 tilts" in str(caught[0].message)
    assert_array_equal(found.trusted, [[0, 1, 0], [0, 1, 0], [0, 0, 0]])
    with pytest.warns(ReliabilityWarning):
        assert not ScoreEstimator(X).summary(v=1.5, of=X > 3.5).trusted


@quietly
def test_a_constant_within_a_class_is_not_trusted():
    found = ScoreEstimator(X).summary(log_ratio=np.where(X > 0, 0, -np.inf), of=0.3 * (X < 0))
    assert found.mean == pytest.approx(0, abs=1e-15) and not found.trusted


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["centered_eight", "non_centered_eight"])
def test_against_arviz(name):
    arviz = pytest.importorskip("arviz")
    data = arviz.load_arviz_data(name)
    found, expected = ScoreEstimator(data).summary(), arviz.mcse(data)
    assert_allclose(
        found.stderr[0], np.hstack([expected[key] for key in data.posterior]), rtol=0.25
    )


@quietly
@pytest.mark.parametrize(("count", "length"), [(4, 1000), (3, 40_000), (5000, 20)])
def test_chains_in_any_order(count, length, rng):
    x, labels = chains(rng, 0.8, count, length)
    found, plain = (
        ScoreEstimator(x, chains=labels).summary(),
        ScoreEstimator(x, chains=False).summary(),
    )
    time = 9 - 40 * (1 - 0.8**length) / length  # of a whole chain's sum
    assert found.stderr == pytest.approx(np.sqrt(time) * plain.stderr, rel=0.2)
    assert found.ess == pytest.approx(len(x) / time, rel=0.3) and found.mean == plain.mean
    by_draw = np.arange(len(x)).reshape(count, length).T.ravel()
    mixed = ScoreEstimator(x[by_draw], chains=labels[by_draw].astype(str)).summary()
    assert mixed.stderr == pytest.approx(found.stderr, rel=1e-9)


def test_chains_that_disagree():
    labels = np.arange(4).repeat(1000)
    with pytest.warns(ReliabilityWarning):
        found = ScoreEstimator(X + (labels == 0), chains=labels).summary()
    assert found.stderr > 0.15 and not found.trusted and not found.reliable


@quietly
@pytest.mark.parametrize("d", [3, 70])
@pytest.mark.parametrize("chained", [False, True])
def test_quantiles_are_numpys(d, chained, rng):
    x, weights = rng.normal(size=(2000, d)).round(2), rng.integers(3, size=2000)
    levels, v = [0, 0.05, 0.5, 0.95, 1], np.outer([0, 0.7], np.eye(d)[0])
    model = ScoreEstimator(x, weights=weights, chains=np.arange(2000) % 2 if chained else None)
    found, other = (model.summary(v=v, quantiles=levels, of=of) for of in (None, -x[:, :2]))
    for t in range(2):
        r = weights * np.exp(x @ v[t])
        # The least value at which the weight reaches a level, as in NumPy 2's "inverted_cdf".
        for summary, values in [(found, x), (other, -x[:, :2])]:
            order = values[r > 0].argsort(axis=0)
            totals = r[r > 0][order].cumsum(axis=0)
            places = [(totals / totals[-1] >= level).argmax(axis=0) for level in levels]
            expected = np.take_along_axis(np.sort(values[r > 0], axis=0), np.array(places), 0)
            assert_array_equal(summary.quantiles[t], expected)
    assert found.quantile_stderr.shape == (2, 5, d)
    assert model.summary().quantiles is None


@quietly
def test_a_quantile_past_the_samples_has_no_error_bar():
    found = ScoreEstimator(X).summary(v=[0.5, 1], quantiles=[0, 0.5, 0.999, 1])
    assert_array_equal(np.isinf(found.quantile_stderr), [[1, 0, 1, 1]] * 2)
    assert not ScoreEstimator(X > 0).summary(quantiles=[0.05, 0.95]).quantile_stderr.any()


def test_a_mixtures_quantiles_are_exact():
    v, levels = np.array([0.3, -0.2]), np.array([1e-12, 0.3, 0.999])
    means, covariances, masses = tilted_components(MEANS, COVARIANCES, WEIGHTS, v, 0.5)
    found = MIXTURE.summary(v=v, s=0.5, quantiles=levels)
    below = norm.cdf(found.quantiles[0, :, None], means, np.einsum("kii->ki", covariances) ** 0.5)
    assert_allclose(masses @ below / masses.sum(), np.outer(levels, [1, 1]), rtol=1e-9)
    assert found.trusted.all() and not found.quantile_stderr.any()
    assert_array_equal(MIXTURE.summary(quantiles=[0, 1]).quantiles[0, :, 0], [-np.inf, np.inf])
