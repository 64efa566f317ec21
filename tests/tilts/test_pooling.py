"""Samples from several tilts, and new ones where a tilt needs them."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from scipy.special import logsumexp, softmax

from mcscore import GaussianMixture, ReliabilityWarning, ScoreEstimator

GRID = np.linspace(-3, 3, 6001)
WELL = 5 * (GRID**2 - 1) ** 2 - GRID / 2
SPRING = 20.0
WINDOWS = SPRING * np.linspace(-1.5, 1.5, 6)
TWO_MODES = GaussianMixture([[-1.5, 0], [1.5, 0]], variances=[0.25, 0.5])


def well_shares(v=0, s=0):
    return softmax(v * GRID - s * GRID**2 / 2 - WELL)


def windows(rng, n=500, repeats=1):
    """Draw each window of the double well. Repeating a draw stands for a slow chain."""
    return [rng.choice(GRID, n, p=well_shares(v, SPRING)).repeat(repeats) for v in WINDOWS]


def normals(rng, shifts, n=1000):
    return [shift + rng.standard_normal(n) for shift in shifts]


def bennett(logs, sizes):
    """Give the log weights by the plain fixed-point iteration."""
    log_z = np.zeros(len(sizes))
    for _ in range(3000):
        weights = -logsumexp(logs + (np.log(sizes) - log_z)[:, None], axis=0)
        log_z, before = logsumexp(logs + weights, axis=1), log_z
        if np.ptp(log_z - before) < 1e-13:
            return weights - logsumexp(weights)
    raise AssertionError("the reference did not converge")


def normal_potential(x):
    return x**2 / 2


@pytest.mark.parametrize("d", [1, 3, 70])
def test_weights_are_the_fixed_point(d, rng):
    v, s, sizes = rng.normal(0, d**-0.5, (4, d)), rng.uniform(0, 1 / d, 4), [50, 300, 7, 120]
    sets = [
        rng.normal(a / (1 + b), (1 + b) ** -0.5, (n, d))
        for a, b, n in zip(v, s, sizes, strict=True)
    ]
    x = np.concatenate(sets)
    logs = v @ x.T - np.outer(s, (x**2).sum(axis=1)) / 2
    expected, offsets = bennett(logs, sizes), np.array([[0], [1e5], [-700], [3]])
    for tilts in [{"v": v, "s": s}, {"log_ratio": logs + offsets}, {"s": s, "log_ratio": v @ x.T}]:
        model = ScoreEstimator.from_tilts(sets, **tilts)
        assert_array_equal(model.samples, x)
        assert_allclose(model.log_weights, expected, atol=1e-9)


def test_windows_with_hard_walls(rng):
    edges = [(-np.inf, 0.5), (-0.5, 2), (1.5, np.inf)]
    draws = rng.standard_normal(100_000)
    sets = [draws[(draws > low) & (draws < high)][:400] for low, high in edges]
    x = np.concatenate(sets)
    logs = np.array([np.where((x > low) & (x < high), 0, -np.inf) for low, high in edges])
    model = ScoreEstimator.from_tilts(sets, log_ratio=logs)
    assert_allclose(model.log_weights, bennett(logs, [400] * 3), atol=1e-9)


def test_free_energies_of_a_long_ladder_far_from_the_origin(rng):
    shifts = np.arange(60) * 2.0
    near = ScoreEstimator.from_tilts(sets := normals(rng, shifts), v=shifts)
    free = near.summary(v=shifts).log_normalizer
    assert_allclose(free - free[0], shifts**2 / 2, atol=1)
    far = ScoreEstimator.from_tilts(sets, v=shifts, shift=1e7)
    assert_allclose(far.log_weights, near.log_weights, atol=1e-5)


def test_errors_match_the_asymptotic_formula(rng):
    sets = windows(rng, 4000)
    model, x = ScoreEstimator.from_tilts(sets, v=WINDOWS, s=SPRING), np.concatenate(sets)
    shares = softmax(model.log_weights + np.outer(WINDOWS, x) - SPRING * x**2 / 2, axis=1)
    inverse = np.linalg.pinv(np.eye(6) / 4000 - shares @ shares.T, 1e-9)
    result = model.summary(v=[0, 1], of=np.column_stack([x, x > 0]))
    for t, v in enumerate([0, 1]):
        z = softmax(model.log_weights + v * x) * (np.array([x, x > 0]) - result.mean[t, :, None])
        b = z @ shares.T
        variances = (z**2).sum(axis=1) + (b @ inverse * b).sum(axis=1)
        assert_allclose(result.stderr[t], np.sqrt(variances), rtol=0.05)


@pytest.mark.parametrize("repeats", [1, 4])
def test_intervals_cover(repeats, rng):
    chains = None if repeats == 1 else np.zeros(6 * 500 * repeats)
    quantile = GRID[np.cumsum(well_shares()).searchsorted(0.7)]
    truth, covered = np.array([well_shares() @ GRID, quantile]), []
    for _ in range(200):
        sets = windows(rng, repeats=repeats)
        model = ScoreEstimator.from_tilts(sets, v=WINDOWS, s=SPRING, chains=chains, method="dense")
        result = model.summary(quantiles=0.7)
        errors = np.append(result.stderr, result.quantile_stderr)
        covered.append(np.abs(np.append(result.mean, result.quantiles) - truth) < 1.96 * errors)
    assert (np.mean(covered, axis=0) >= 0.9).all() and np.mean(covered) < 0.99


def test_chains_of_one_set_that_disagree_count(rng):
    sets, chains = normals(rng, [0, 1]), np.tile(np.arange(2).repeat(500), 2)
    agreeing = ScoreEstimator.from_tilts(sets, v=[0, 1], chains=chains).summary().stderr
    assert_allclose(agreeing, ScoreEstimator.from_tilts(sets, v=[0, 1]).summary().stderr, rtol=0.2)
    sets[0][:500] += 1
    with pytest.warns(ReliabilityWarning):
        result = ScoreEstimator.from_tilts(sets, v=[0, 1], chains=chains).summary()
    assert result.stderr > 5 * agreeing


def test_frames_are_matched_by_name(rng):
    sets = [rng.normal([shift, 0], 1, (300, 2)) for shift in (0, 1)]
    frames = [pd.DataFrame(x, columns=["a", "b"]) for x in sets]
    model = ScoreEstimator.from_tilts([frames[0], frames[1][["b", "a"]]], v={"a": [0, 1]})
    assert model.names == ("a", "b")
    plain = ScoreEstimator.from_tilts(sets, v=[[0, 0], [1, 0]])
    assert_array_equal(model.log_weights, plain.log_weights)


def test_a_tilt_that_no_set_reaches_is_unreliable(rng):
    model = ScoreEstimator.from_tilts(normals(rng, [8, 9]), v=[8, 9])
    with pytest.warns(ReliabilityWarning, match="extend"):
        assert list(model.summary(v=[0, 8.5]).reliable) == [False, True]


def test_memory_is_far_under_sets_times_samples(rng):
    shifts = np.linspace(0, 20, 200)
    sets = normals(rng, shifts, 200)
    ScoreEstimator.from_tilts(sets[:2], v=shifts[:2], method="dense")  # compiles
    tracemalloc.start()
    ScoreEstimator.from_tilts(sets, v=shifts, method="dense")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 200 * 40_000 / 8


@pytest.mark.parametrize(
    ("shifts", "options", "message"),
    [
        ([0, 1, 12, 13, 40], {"v": [0, 1, 12, 13, 40]}, r"overlap.*\[0, 1\], \[2, 3\], \[4\]"),
        ([0, 1], {"v": [0, 1, 2]}, "must give 2 tilts; found 3"),
        ([0, 1], {}, "must give 2 tilts; found 1"),
        ([0, 1], {"v": [0, 1], "weights": np.ones(2000)}, "finds the weights itself"),
        ([0, 1], {"log_ratio": np.zeros((2, 1000))}, r"shape \(2, 2000\)"),
        ([0, 1], {"log_ratio": np.full((2, 2000), -np.inf)}, "finite at its own samples"),
        ([0, np.nan], {"v": [0, 1]}, "set 1 must be finite"),
        ([0, np.zeros((3, 1))], {"v": [0, 1]}, r"set 1 has \(3, 1000\)"),
        ([], {}, "a set of samples for each tilt"),
    ],
)
def test_bad_sets(shifts, options, message, rng):
    with pytest.raises(ValueError, match=message):
        ScoreEstimator.from_tilts(normals(rng, shifts), **options)


def test_extend_reaches_a_far_tilt(rng):
    plain = ScoreEstimator(TWO_MODES.draw(10_000, rng=0), names=["a", "b"], rtol=1e-7)
    tilts = {"b": np.linspace(0, 12, 49)}
    model = plain.extend(lambda x: -TWO_MODES.log_density(x, 0), v=tilts, n=5000, rng=0)
    model = pickle.loads(pickle.dumps(model))
    assert model.summary(v=tilts).reliable.all() and len(model.samples) <= 10_000 + 4 * 5000
    assert_array_equal(model.samples[:10_000], plain.samples)
    far = TWO_MODES.tilt([0, 12])
    u = np.sqrt(0.75) * far.draw(256, rng=1) + 0.5 * rng.standard_normal((256, 2))
    before, after = (p.tilt([0, 12]).score(u, 0.5) - far.score(u, 0.5) for p in (plain, model))
    assert np.sqrt(np.mean(after**2)) < 0.1 and np.sqrt(np.mean(before**2)) > 5
    assert len(model.extend(None, v=tilts).samples) == len(model.samples)


def starts(rng):
    """Estimators of N(0, 1), of every kind."""
    x, sets = rng.standard_normal(2000), normals(rng, [0, 2])
    ratios = np.outer([0, 2], np.concatenate(sets))
    wide = np.append(2 * x, 50)
    return {
        "weighted": ScoreEstimator(wide, log_weights=np.append(-1.5 * x**2, -np.inf)),
        "chains": ScoreEstimator(x.repeat(3), chains=np.arange(2).repeat(3000)),
        "gradients": ScoreEstimator(x, grad_log_p=-x),
        "scaled": ScoreEstimator(2 * x - 2, scale=0.5, shift=1),
        "pooled": ScoreEstimator.from_tilts(sets, v=[0, 2]),
        "pooled by ratios": ScoreEstimator.from_tilts(sets, log_ratio=ratios),
    }


@pytest.mark.parametrize(
    "kind", ["weighted", "chains", "gradients", "scaled", "pooled", "pooled by ratios"]
)
def test_extend_any_estimator_in_two_directions(kind, rng):
    v, s = np.array([-7, 0, 8, 300]), np.array([0, 0, 0, 99])
    model = starts(rng)[kind].extend(
        normal_potential, v=v, s=s, n=2000, grad_potential=lambda x: x, rng=0
    )
    result = model.summary(v=v, s=s)
    assert (np.abs(result.mean - v / (1 + s)) < 4 * result.stderr).all()
    assert (result.stderr < 0.04).all()
    assert_allclose(result.log_normalizer, (v**2 / (1 + s) - np.log1p(s)) / 2, atol=0.4)
    assert_allclose(model.tilt(8).score(np.sqrt(0.75) * 8, 0.5), 0, atol=0.15)


def test_extending_keeps_the_doubt_about_earlier_normalisers(rng):
    x = np.concatenate(sets := windows(rng))
    model = ScoreEstimator.from_tilts(sets, log_ratio=np.outer(WINDOWS, x) - SPRING * x**2 / 2)
    wider = model.extend(lambda x: 5 * (x**2 - 1) ** 2 - x / 2, v=100, n=1000, rng=0)
    assert len(wider.samples) > len(x)
    assert wider.summary().stderr == pytest.approx(model.summary().stderr, rel=0.3)


def test_extend_refuses_or_warns(rng):
    model = ScoreEstimator(x := rng.standard_normal(1000))
    for changed in (model.tilt(1), model.reweight(x)):
        with pytest.raises(ValueError, match="untilted"):
            changed.extend(normal_potential, v=5)
    with pytest.raises(ValueError, match="needs grad_potential"):
        ScoreEstimator(x, grad_log_p=-x).extend(normal_potential, v=5)
    with pytest.raises(ValueError, match="do not follow"):
        model.extend(lambda x: np.where(x > 0, x, np.inf), v=-5)
    with pytest.raises(ValueError, match="finite integral"):
        ScoreEstimator(rng.laplace(size=1000)).extend(np.abs, v=2, n=500, rng=0)
    with pytest.warns(ReliabilityWarning, match="too few samples"):
        model.extend(normal_potential, v=3, n=20, rng=0)


@pytest.mark.parametrize(
    ("potential", "cause"),
    [
        (lambda x: x**2, "other units"),
        (lambda x: (x / 100) ** 2 / 2, "other units"),
        (lambda x: -(x**2) / 2, "log density"),
        (lambda x: x**2 / 2 - x / 2, "a tilt may be left"),
    ],
)
def test_extending_by_another_potential_is_not_trusted(potential, cause, rng):
    with pytest.warns(ReliabilityWarning, match=f"do not follow.*{cause}") as caught:
        model = ScoreEstimator(rng.standard_normal(5000)).extend(potential, v=5, rng=0)
    assert len(caught) == 1
    with pytest.warns(ReliabilityWarning, match=cause):
        result = model.summary(v=[0, 5])
    assert not result.trusted.any() and not result.reliable.any()


def slow_chain(rng, n=10_000, kept=0.97):
    return lfilter([np.sqrt(1 - kept**2)], [1, -kept], rng.standard_normal(n + 1000))[1000:]


@pytest.mark.parametrize("kind", ["wall", "chain", "slow only in its spread", "sorted"])
def test_the_right_potential_raises_no_alarm(kind, rng):
    def half_normal(x):
        return np.where(x > 0, x**2 / 2, np.inf)

    for _ in range(3):
        x, chains = slow_chain(rng), np.zeros(10_000)
        if kind == "slow only in its spread":
            x *= rng.choice([-1, 1], len(x))
        if kind in ("wall", "sorted"):
            x, chains = np.sort(rng.standard_normal(5000)), False
        x, potential = (np.abs(x), half_normal) if kind == "wall" else (x, normal_potential)
        model = ScoreEstimator(x, chains=chains).extend(potential, v=5, n=2000, rng=rng)
        result = model.summary(v=5)
        assert result.trusted.all() and abs(result.mean - 5) < 4 * result.stderr < 0.15


def test_an_undeclared_chain_keeps_its_errors_when_extended(rng):
    model = ScoreEstimator(slow_chain(rng, kept=0.95)).extend(normal_potential, v=5, rng=0)
    with pytest.warns(ReliabilityWarning, match="depend on their order"):
        assert model.summary().stderr == pytest.approx(np.sqrt(39 / 10_000), rel=0.4)


def test_a_query_counts_the_doubt_about_the_normalisers(rng):
    tilts = {"v": WINDOWS, "s": SPRING}
    models = [ScoreEstimator.from_tilts(windows(rng), **tilts) for _ in range(40)]
    found = [model.evaluate(0, 0.9, stderr=True) for model in models]
    errors = [one.stderr for one in found]
    assert np.mean(errors) == pytest.approx(np.std([one.denoised for one in found]), rel=0.3)
