"""Errors allow for rows that depend on their order, and for chains that disagree."""

import contextlib
import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from mcscore import ReliabilityWarning, ScoreEstimator
from mcscore._models.model import backend_of

ORDER = "depend on their order.*chains=.*chains=False"
R_HAT = "the chains.*disagree about"


def chain(rng, *shape, rho=0.95):
    steps = rng.standard_normal(shape)
    steps[..., 1:] *= np.sqrt(1 - rho**2)
    return lfilter([1], [1, -rho], steps)


def dense(x, **options):
    return ScoreEstimator(x, method="dense", **options)


def repeats(ask, runs=200):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", f".*({ORDER}|{R_HAT})")
        return [ask(np.random.default_rng(seed)) for seed in range(runs)]


def test_a_chain_that_is_not_declared_is_covered():
    found = repeats(lambda rng: dense(chain(rng, 10_000)).summary(quantiles=0.5))
    assert 0.88 <= np.mean([abs(each.mean) < 1.96 * each.stderr for each in found]) <= 0.99
    assert np.mean([abs(each.quantiles) < 1.96 * each.quantile_stderr for each in found]) >= 0.88


def test_ess_and_reliable_still_describe_the_weights(rng):
    x = chain(rng, 3000, rho=0.98)
    with pytest.warns(ReliabilityWarning, match=ORDER):
        found = dense(x).summary(v=[0, 0.3])
    plain = dense(x, chains=False).summary(v=[0, 0.3])
    for name in ("mean", "ess", "pareto_k", "reliable"):
        assert_array_equal(getattr(found, name), getattr(plain, name))
    assert_allclose(plain.stderr[0], x.std() / 3000**0.5)
    with pytest.warns(ReliabilityWarning, match="too few samples"):
        declared = dense(x, chains=np.zeros(3000)).summary(v=[0, 0.3])
    assert_array_equal(found.stderr, declared.stderr)
    assert plain.trusted.all() and not found.trusted.any()


@pytest.mark.parametrize("chains", [None, np.zeros(32_000)])
def test_interleaved_walkers_are_covered(chains):
    found = repeats(lambda rng: dense(chain(rng, 32, 1000).T.ravel(), chains=chains).summary(), 100)
    assert np.mean([abs(each.mean) < 1.96 * each.stderr for each in found]) >= 0.85


@pytest.mark.parametrize("options", [{}, {"chains": np.zeros(10_000)}])
def test_a_querys_error_is_covered(options):
    def ask(rng):
        return dense(chain(rng, 10_000), **options).evaluate(0.5, 0.9, stderr=True)

    misses = [(each.denoised - 0.5 * 0.19**0.5) / each.stderr for each in repeats(ask)]
    assert 0.88 <= np.mean(np.abs(misses) < 1.96) <= 0.99


def test_a_querys_error_with_gradients_and_a_row_left_out(rng):
    x, u = np.repeat(rng.gamma(5, size=2000), 8), np.array([3.0, 5.0])  # each draw eight times
    copies, once = (
        dense(y, grad_log_p=4 / y - 1, chains=labels).evaluate(
            u, 1, alpha=1, stderr=True, exclude=0
        )
        for y, labels in [(x, np.zeros(len(x))), (x[::8], False)]
    )
    assert_allclose(copies.stderr, once.stderr, rtol=0.15)


def test_pooled_chains_are_covered_and_independent_sets_pass(rng):
    def ask(rng):
        sets = [chain(rng, 4000, rho=0.9) + v for v in (0, 1)]
        return ScoreEstimator.from_tilts(sets, v=[0, 1], method="dense").summary()

    assert np.mean([abs(each.mean) < 1.96 * each.stderr for each in repeats(ask, 100)]) >= 0.88
    sets = [rng.normal(v, 1, n) for v, n in enumerate([3000, 500, 2000])]
    found, plain = (ScoreEstimator.from_tilts(sets, v=[0, 1, 2], chains=c) for c in (None, False))
    assert_array_equal(found.summary().stderr, plain.summary().stderr)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.standard_normal((1000, 10)),
        lambda rng: rng.standard_cauchy((300, 2)),
        lambda rng: rng.random((100, 3)) < 0.04,
        lambda rng: rng.exponential(size=(40, 3)),
    ],
)
def test_independent_rows_raise_no_alarm(draw):
    seen = repeats(lambda rng: backend_of(dense(draw(rng))).distribution.origin_for().inferred)
    assert np.mean(seen) <= 0.01


@pytest.mark.parametrize("slow", ["a sorted column", "only the size", "only a quantity", "a fill"])
def test_other_kinds_of_order_are_seen(slow, rng):
    x, of = rng.standard_normal((4000, 2)), None
    if slow == "a sorted column":
        x[:, 1].sort()
    elif slow == "only the size":
        x[:, 1] = chain(rng, 4000) * rng.choice([-1, 1], 4000)
    elif slow == "only a quantity":
        of = chain(rng, 4000, rho=0.8)
    else:
        x[:, 1], x[7] = chain(rng, 4000), 1e20
    with pytest.warns(ReliabilityWarning, match=ORDER):
        dense(x).summary(of=of, s=1e-3)


@pytest.mark.parametrize(("factor", "expected"), [(0.1, 1.34), (0, 1.52), (1, 1.0)])
def test_a_chain_with_another_spread_is_not_trusted(factor, expected, rng):
    x = rng.standard_normal((4, 1000))
    x[0] *= factor
    model = dense(x.ravel(), chains=np.arange(4).repeat(1000))
    with contextlib.nullcontext() if factor == 1 else pytest.warns(ReliabilityWarning, match=R_HAT):
        summary = model.summary()
    assert summary.trusted == (factor == 1)
    assert ("r_hat too high" in summary.table().why[0]) == (factor != 1)
    found = summary.r_hat
    assert found == pytest.approx(expected, abs=0.01)
    with contextlib.suppress(ImportError):
        import arviz

        assert found == pytest.approx(arviz.rhat(x), rel=1e-9)


@pytest.mark.parametrize(("steps", "rho", "walkers"), [(100, 0.95, 100), (40, 0.95, 500)])
def test_many_walkers_are_taken_as_that_many_chains(steps, rho, walkers, rng):
    def draw(rng):
        return chain(rng, walkers, steps, rho=rho).T.ravel()

    found = repeats(lambda rng: dense(draw(rng)).summary(), 100)
    assert np.mean([abs(each.mean) < 1.96 * each.stderr for each in found]) >= 0.88
    x, labels = draw(rng), np.tile(np.arange(walkers), steps)
    with pytest.warns(ReliabilityWarning, match=f"{walkers} interleaved walkers"):
        inferred = dense(x).summary().stderr
    for chains in (labels, 0 * labels):
        assert repeats(lambda _, c=chains: dense(x, chains=c).summary().stderr, 1) == [inferred]


def test_a_season_in_one_slow_chain_is_not_taken_for_walkers(rng):
    x = chain(rng, 6000, rho=0.99) + 2 * np.tile(rng.standard_normal(50), 120)
    assert backend_of(dense(x)).distribution.origin_for().walkers == 1


@pytest.mark.parametrize("noise", [0.3, 1, 3])
def test_a_noisy_slow_chain_is_not_taken_for_walkers(noise):
    def ask(rng):
        x = chain(rng, 4000, rho=0.999) + noise * rng.standard_normal(4000)
        return backend_of(dense(x)).distribution.origin_for().walkers

    assert set(repeats(ask, 60)) == {1}


def test_a_short_chain_is_seldom_trusted():
    found = repeats(lambda rng: dense(chain(rng, 40, rho=0.9)).summary())
    assert np.mean([each.trusted for each in found]) <= 0.1


def test_a_reweighting_leaves_the_verdict_on_its_source_alone(rng):
    x, labels = rng.standard_normal(4000), np.arange(4).repeat(1000)
    model = dense(np.where(labels == 0, 0.1 * x, x), chains=labels)
    for _ in range(2):
        assert model.reweight(np.where(labels == 0, -np.inf, 0)).summary().trusted
        with pytest.warns(ReliabilityWarning, match=R_HAT + " coordinate 0 .R-hat up to 1.3"):
            assert not model.summary().trusted


@pytest.mark.parametrize(
    "lengths", [[10_000] * 4, [701, 333, 1000], [9000, 9001, 5], [6, 6], [50, 3, 61]]
)
def test_r_hat_is_arvizs_for_long_and_unequal_chains(lengths, rng):
    arviz = pytest.importorskip("arviz")
    labels = np.arange(len(lengths)).repeat(lengths)
    x = chain(rng, len(labels)) * (1 + labels / 4)
    x = np.c_[x, x.round(1), np.arange(len(x)) % 2, np.abs(x) + labels]
    with pytest.warns(ReliabilityWarning):
        [found] = dense(x, chains=labels).summary().r_hat
    long = [k for k, length in enumerate(lengths) if length >= 4]
    trimmed = np.array([x[labels == k][: min(lengths[k] for k in long)] for k in long])
    with np.errstate(invalid="ignore"):
        assert_allclose(found, [arviz.rhat(trimmed[..., k]) for k in range(4)], rtol=1e-9)


def test_a_very_long_run_is_thinned_for_r_hat(rng):
    arviz = pytest.importorskip("arviz")
    x = chain(rng, 4, 35_000, rho=0.98)
    found = dense(x.ravel(), chains=np.arange(4).repeat(35_000)).summary().r_hat
    assert found == pytest.approx(arviz.rhat(x[:, ::2]), rel=1e-9)


def test_chains_that_are_too_short_have_no_r_hat(rng):
    assert dense(rng.standard_normal(900), chains=np.arange(900) // 3).summary().r_hat is None


def test_trust_goes_by_whole_chains(rng):
    x = rng.standard_normal(9200)
    x[6200:9000] *= 0.1
    with pytest.warns(ReliabilityWarning, match=R_HAT + ".*R-hat up to 1.[1-9]"):
        assert not dense(x, chains=np.arange(9200) // 3000).summary().trusted
    labels = np.arange(9010) // 3000
    found = repeats(lambda rng: dense(rng.standard_normal(9010), chains=labels).summary(), 20)
    assert all(each.trusted for each in found)


@pytest.mark.parametrize("fault", [None, "stuck apart", "warm-up"])
def test_many_short_chains_are_trusted_if_sound(fault):
    def ask(rng):
        x = chain(rng, 200, 100, rho=0.8)
        x[:60] += 2 * (fault == "stuck apart")
        x += 5 * 0.95 ** np.arange(100) * (fault == "warm-up")
        return dense(x.ravel(), chains=np.arange(200).repeat(100)).summary().trusted.item()

    assert repeats(ask, 10) == [fault is None] * 10


def test_divergences_are_counted(rng):
    posterior = xr.Dataset({"tau": (("chain", "draw"), rng.standard_normal((2, 500)))})
    stats = xr.Dataset({"diverging": posterior.tau > 2})
    count = int(stats.diverging.sum())
    tree = xr.DataTree.from_dict({"posterior": posterior, "sample_stats": stats})
    table = pd.DataFrame(
        {"tau": posterior.tau.values.flat, "divergent__": stats.diverging.values.flat}
    )
    for draws in (tree, table):
        with pytest.warns(ReliabilityWarning, match=f"diverged at {count} of the draws"):
            ScoreEstimator(draws).tilt(0.1).summary()


def test_coordinates_that_no_tilt_uses_change_nothing(rng):
    x, chains = chain(rng, 20, 2000, rho=0.5).T, np.arange(2000) // 500
    asked = {"v": 0.1 * np.eye(20)[3], "log_ratio": np.outer([0, 0.2], x[:, 5]), "quantiles": 0.3}
    model = dense(x, chains=chains).tilt(0.1 * np.eye(20)[9])
    some, whole = model.summary(of=x[:, 5], **asked), model.summary(**asked)
    for name in ("log_normalizer", "kl", "ess", "pareto_k", "v"):
        assert_allclose(getattr(some, name), getattr(whole, name), atol=1e-12)
    for name in ("mean", "stderr", "trusted", "quantile_stderr"):
        assert_allclose(getattr(some, name)[..., 0], getattr(whole, name)[..., 5])
