"""What tilts do, whether to trust them, and the tilt with a given mean."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import COVARIANCES, MEANS, MIXTURE, WEIGHTS, tilted_components
from scipy.special import log_softmax, logsumexp

from mcscore import GaussianMixture, ScoreEstimator

pytestmark = pytest.mark.filterwarnings("ignore::mcscore.ReliabilityWarning")


@pytest.fixture(scope="module")
def draws(root):
    return np.loadtxt(root / "data/eight_schools.csv", delimiter=",", skiprows=1)


@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize("other", [False, True])
def test_against_numpy(gradients, other, draws, rng):
    x, weights = draws[:, :2], rng.random(len(draws)) * (rng.random(len(draws)) > 0.1)
    v, s = rng.normal(0, 0.2, (6, 2)), np.array([0, 0, 0, 0.01, 0.1, 1])
    model = ScoreEstimator(x, weights=weights, grad_log_p=-x if gradients else None)
    found = model.tilt([0.1, -0.1], 0.02).summary(v=v, s=s, of=draws[:, 2:5] if other else None)

    values, squares = draws[:, 2:5] if other else x, (x**2).sum(axis=1)
    base = weights * np.exp(x @ [0.1, -0.1] - 0.01 * squares)
    for t in range(6):
        change = x @ v[t] - s[t] * squares / 2
        log_normalizer = logsumexp(change, b=base / base.sum())
        r = base / base.sum() * np.exp(change - log_normalizer)
        gaps = values - r @ values
        expected = {
            "log_normalizer": log_normalizer,
            "kl": r @ change - log_normalizer,
            "ess": 1 / (r @ r),
            "mean": r @ values,
            "std": np.sqrt(r @ gaps**2),
            "stderr": np.sqrt(r**2 @ gaps**2) if r @ r <= 0.5 else np.inf,
        }
        for name, value in expected.items():
            assert_allclose(getattr(found, name)[t], value, rtol=1e-9, err_msg=name)
    assert_array_equal(found.reliable, (found.pareto_k <= 0.7) & (found.ess >= 100))


@pytest.mark.filterwarnings("ignore")
def test_pareto_k_against_arviz(draws):
    arviz = pytest.importorskip("arviz")
    v = np.kron(np.eye(10)[:3], np.outer([-1, 1], [0.01, 0.1, 0.5, 3, 30]).reshape(-1, 1))
    # A weight that is 0 in float64 is absent, as one that was given as 0 is.
    shares = log_softmax(v @ draws.T, axis=1)
    expected = [arviz.psislw(logs[logs > -745], reff=1)[1] for logs in shares]
    assert_allclose(ScoreEstimator(draws).summary(v=v).pareto_k, expected, atol=1e-6)


@pytest.mark.parametrize("k", [0.2, 0.5, 0.9])
def test_pareto_k_of_an_exact_pareto_tail(k):
    # exp(k·X) has a Pareto tail of shape k when X is exponential.
    x = -np.log1p(-(np.arange(200_000) + 0.5) / 200_000)
    found = ScoreEstimator(x).summary(v=k)
    assert found.pareto_k == pytest.approx([k], abs=0.02)
    assert found.reliable == [k < 0.7]


def test_flat_short_and_underflowing_tails(draws):
    assert ScoreEstimator(draws).summary().pareto_k == [-np.inf]
    assert ScoreEstimator(draws[:9]).summary().reliable == [True]
    assert ScoreEstimator(draws[:9]).summary(v=0.01).pareto_k == [np.inf]
    assert ScoreEstimator(draws).summary(v=1e6).pareto_k == [np.inf]


def test_mixture_is_exact():
    v, s = np.array([0.3, -0.2]), 0.5
    means, covariances, masses = tilted_components(MEANS, COVARIANCES, WEIGHTS, v, s)
    found, shares = MIXTURE.summary(v=v, s=s), masses / masses.sum()
    second = shares @ (means**2 + np.einsum("kii->ki", covariances))
    assert_allclose(found.log_normalizer, np.log(masses.sum()))
    assert_allclose(found.mean[0], shares @ means)
    assert_allclose(found.std[0] ** 2, second - (shares @ means) ** 2)
    assert_allclose(found.kl, v @ (shares @ means) - s * second.sum() / 2 - np.log(masses.sum()))
    assert (found.ess, found.pareto_k, found.reliable) == ([np.inf], [-np.inf], [True])


def test_table(draws):
    found = ScoreEstimator(draws[:, :2]).summary(v=[[0, 0], [0, 5]])
    frame = found.to_frame(["mu", "tau"])
    assert frame["v_tau"].tolist() == [0, 5] and frame["reliable"].tolist() == [True, False]
    assert_array_equal(frame["mean_mu"], found.mean[:, 0])
    assert str(found).split()[:4] == ["mean_0", "stderr_0", "mean_1", "stderr_1"]
    assert len(str(found).splitlines()) == len(found) + 1


@pytest.mark.parametrize(("shift", "unit"), [(0, 1), (1e6, 1), (0, 1e-6), (0, 1e6)])
@pytest.mark.parametrize("target", [[5, 3, 7], [np.nan, 0.05, np.nan], [12, 15, np.nan]])
def test_tilt_to_mean(shift, unit, target, draws):
    x, target = shift + unit * draws[:, :3], shift + unit * np.array(target)
    tilted, fixed = ScoreEstimator(x).tilt_to_mean(target), ~np.isnan(target)
    mean = np.exp(tilted.log_weights) @ (x - shift)
    assert_allclose(mean[fixed], (target - shift)[fixed], atol=1e-7 * unit, rtol=0)
    assert not tilted.v[~fixed].any()


def test_tilt_to_mean_adds_to_a_tilt_and_works_on_mixtures():
    tilted = MIXTURE.tilt(0.1, 0.2).tilt_to_mean([20, np.nan], s=0.3)
    assert (tilted.s, tilted.v[1]) == (0.5, 0.1)
    assert tilted.summary().mean[0, 0] == pytest.approx(20, abs=1e-9)


def test_tilt_to_mean_with_dependent_columns(draws):
    x = np.column_stack([draws[:, 0], 2 * draws[:, 0], np.ones(len(draws))])
    assert_allclose(ScoreEstimator(x).tilt_to_mean([6, 12, 1]).summary().mean[0], [6, 12, 1])
    with pytest.raises(ValueError, match="convex hull"):
        ScoreEstimator(x).tilt_to_mean([6, 11, 1])


def test_unreachable_means():
    model = ScoreEstimator([[0, 0], [1, 0], [0, 1]])
    with pytest.raises(ValueError, match="range, 0 to 1"):
        model.tilt_to_mean([2, np.nan])
    with pytest.raises(ValueError, match="convex hull"):
        model.tilt_to_mean([0.6, 0.6])


def test_tilt_to_mean_between_needle_sharp_modes():
    model = GaussianMixture([[0, 0], [5, 0]], [1e-6 * np.eye(2), np.diag([1e-6, 2e-6])])
    assert_allclose(model.tilt_to_mean([1, 1]).summary().mean[0], 1, atol=1e-6)
