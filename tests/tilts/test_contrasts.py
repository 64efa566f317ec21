"""The errors of changes, of log normalisers, and of anything after `tilt_to_mean`."""

import pickle

import numpy as np
import pytest
from calibration import chains, contrast_coverage
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from mcscore import GaussianMixture, ReliabilityWarning, ScoreEstimator
from mcscore._tilts import errors, influence, summary

X = np.random.default_rng(0).standard_normal((1500, 3)) @ [[1, 1, 0], [0, 0.3, 0.5], [0, 0, 1]]
V = np.outer([0.1, -0.2, 0, 0.3], [1, 0, 0.5])


def dense(x, **options):
    return ScoreEstimator(x, method="dense", **options)


def norms(terms):
    return np.sqrt(np.square(terms).sum(axis=1))


@pytest.mark.parametrize("d", [3, 70])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_against_the_terms(d, dtype, rng):
    x, logs = np.pad(X, [(0, 0), (0, d - 3)]), 0.3 * rng.standard_normal(len(X))
    x[0, 1], logs[:2] = 1e20, -np.inf
    ratios = np.where(rng.random((4, len(X))) < 0.1, -np.inf, 0.1 * X[:, 1])
    model = dense(x, log_weights=logs, dtype=dtype).tilt(s=0.1)
    found = model.summary(v=np.pad(V, [(0, 0), (0, d - 3)]), log_ratio=ratios, baseline=-3)
    logs -= 0.05 * (X**2).sum(axis=1)
    shares = softmax(logs + V @ X.T + ratios, axis=1)
    means = shares @ x
    z = shares[..., None] * (x - means[:, None])
    assert found.change.dtype == found.log_normalizer_stderr.dtype == dtype
    assert_allclose(found.change, means - means[1], rtol=1e-6, atol=1e-12)
    assert_allclose(found.change_stderr, norms(z - z[1]), rtol=1e-6, atol=1e-12)
    assert_allclose(found.log_normalizer_stderr, norms(shares - softmax(logs)), rtol=1e-6)
    assert_allclose(found.log_normalizer_change_stderr, norms(shares - shares[1]), rtol=1e-6)


def test_a_tiny_change_keeps_its_digits():
    model = dense(X, chains=np.arange(3).repeat(500))
    found = model.summary(v=np.outer([0, 1e-4, 1e-9], [1, 0, 0]), baseline=0)
    assert_allclose(found.change_stderr[2] * 1e5, found.change_stderr[1], rtol=1e-2)


@pytest.mark.parametrize("kind", ["chains", "pooled", "fitted"])
def test_batches_share_the_baseline(kind, monkeypatch):
    model = dense(X, chains=np.arange(3).repeat(500))
    if kind == "pooled":
        model = ScoreEstimator.from_tilts([X[:700], X[700:] + [0, 0, 0.01]], s=[0, 0.01])
    elif kind == "fitted":
        model = model.tilt_to_mean([0.1, np.nan, np.nan])
    whole = model.summary(v=V, baseline=2)
    monkeypatch.setattr(errors, "_HELD_NUMBERS", 1)
    monkeypatch.setattr(influence, "_TERM_NUMBERS", 1)
    cut = model.summary(v=V, baseline=2)
    monkeypatch.setattr(summary, "batch_numbers", lambda _: 1)
    for found in (cut, model.summary(v=V, baseline=2)):
        for name in ("change", "change_stderr", "log_normalizer_change_stderr"):
            assert_allclose(getattr(found, name), getattr(whole, name), atol=1e-12)


def test_coverage_on_chains():
    covered = contrast_coverage(0.7, 100)
    assert 0.89 <= min(covered.values()) <= max(covered.values()) <= 0.99, covered


def test_free_energies_have_mbars_errors(rng):
    v, sizes = np.array([0, 1, 2.5]), [300, 500, 400]
    sets = [rng.normal(m, 1, n) for m, n in zip(v, sizes, strict=True)]
    model = ScoreEstimator.from_tilts(sets, v=v, chains=False)
    found = model.summary(v=v, baseline=0)
    # Shirts and Chodera's equation 8, with the inverse moved to the small side.
    w = softmax(model.log_weights + np.outer(v, model.samples), axis=1)
    _, values, axes = np.linalg.svd(w.T, full_matrices=False)
    root = axes.T * values
    theta = root @ np.linalg.pinv(np.eye(3) - root.T * sizes @ root, 1e-9) @ root.T
    expected = np.sqrt(theta[0, 0] + theta.diagonal() - 2 * theta[0])
    assert_allclose(found.log_normalizer_change_stderr, expected, atol=1e-9)
    assert_allclose(found.log_normalizer_stderr, expected, atol=1e-9)


@pytest.mark.filterwarnings("ignore::mcscore.ReliabilityWarning")
def test_coverage_on_pooled_chains(rng):
    v, misses = np.array([0, 1, 2]), []
    for _ in range(100):
        sets = chains(rng, 0.7, 3, 600)[0].reshape(3, -1) + v[:, None]
        model = ScoreEstimator.from_tilts(sets, v=v, chains=np.zeros(1800), method="dense")
        r = model.summary(v=[0.5, 1.5], baseline=0)
        log_miss = (np.diff(r.log_normalizer)[0] - 1) / r.log_normalizer_change_stderr[1]
        misses.append([(r.change[1] - 1) / r.change_stderr[1], log_miss])
    assert_allclose(np.sqrt(np.mean(np.square(misses), axis=0)), 1, atol=0.2)


def test_a_mixture_is_exact_and_a_fit_answers_to_its_samples():
    exact = GaussianMixture([0.0], variances=[2.0]).summary(v=[1, 3], baseline=0)
    assert_allclose(exact.change, [0, 4])
    assert exact.r_hat is None and not exact.change_stderr.any()
    assert not exact.log_normalizer_stderr.any() and not exact.log_normalizer_change_stderr.any()
    model = dense(X)
    own, fit = (m.summary(v=V, baseline=0) for m in (model, model.smooth(1)))
    assert_allclose(fit.change_stderr, np.hypot(own.change_stderr, fit.change - own.change))
    assert (fit.log_normalizer_stderr >= own.log_normalizer_stderr).all()
    assert model.smooth(1).tilt_to_mean([0.2, np.nan, np.nan]).summary().stderr[0, 0] < 0.005


def test_one_sample_gives_no_error_of_a_change():
    with pytest.warns(ReliabilityWarning):
        found = dense(X[:, 0]).summary(v=[1e3, 2e3, 0], baseline=0)
    assert_array_equal(found.change_stderr, [0, np.inf, np.inf])
    assert_array_equal(found.log_normalizer_stderr, [np.inf, np.inf, 0])


@pytest.mark.parametrize("baseline", [4, -5, 1.0, True, "old", [0]])
def test_a_baseline_is_a_row(baseline):
    with pytest.raises(ValueError, match="baseline must be the number of a row, from 0 to 3"):
        dense(X).summary(v=V, baseline=baseline)


def test_a_change_is_trusted_only_with_its_baseline():
    model, v = dense(X), [[0, 0, 0], [30, 0, 0]]
    with pytest.warns(ReliabilityWarning, match="1 of 2 tilts"):
        sound, doubtful = (model.summary(v=v, baseline=row) for row in (0, 1))
    assert sound.trusted[0].all() and not doubtful.trusted.any()
    assert set(doubtful.table().why[:3]) == {"the baseline is not trusted"}


def test_errors_after_fits_follow_each_samples_pull():
    """A sample's term is the derivative of the whole procedure in its log weight."""
    x = X[:50]

    def fitted(logs):
        model = dense(x, log_weights=logs).tilt_to_mean([0.2, np.nan, np.nan])
        return model.reweight(0.1 * np.sin(x[:, 1])).tilt_to_mean([np.nan, np.nan, 0.1])

    def figures(model):
        r = model.summary(v=V[:2], baseline=0)
        return np.r_[r.mean[1], r.change[1], r.log_normalizer[1], model.denoise(x[0], 0.9)]

    model = fitted(np.zeros(50))
    pulls = [(figures(fitted(1e-5 * row)) - figures(model)) / 1e-5 for row in np.eye(50)]
    model = pickle.loads(pickle.dumps(model))
    r, query = model.summary(v=V[:2], baseline=0), model.evaluate(x[0], 0.9, stderr=True)
    found = np.r_[r.stderr[1], r.change_stderr[1], r.log_normalizer_stderr[1], query.stderr]
    assert_allclose(found, norms(np.transpose(pulls)), rtol=1e-3)


def test_a_fixed_mean_has_no_error_and_is_trusted(rng):
    a, z = rng.standard_normal((2, 2000))
    model = dense(np.c_[a, a + 0.3 * z, 2 * a]).tilt_to_mean([0.5, np.nan, 1])
    found = model.summary()
    assert_allclose(found.stderr[0], [0, 0.0077, 0], rtol=0.05)
    assert found.trusted.all()
    assert_allclose(model.summary(of=a + 0.3 * z).stderr, found.stderr[0, 1])


@pytest.mark.filterwarnings("ignore::mcscore.ReliabilityWarning")
@pytest.mark.parametrize("target", [1e-3, 1, 1e6])
def test_a_mean_is_met_whatever_the_tail(target, rng):
    model = dense(x := np.exp(7 * rng.standard_normal(20_000))).tilt_to_mean(target)
    assert softmax(model.v * x) @ x == pytest.approx(target, rel=1e-6)


@pytest.mark.parametrize("target", [[0.3, -0.3], [-0.3, -0.3]])
def test_means_are_met_beside_netcdfs_fill_value(target):
    x = np.vstack([X[:500, ::2], [9.97e36, 0]])
    assert_allclose(softmax(x @ dense(x).tilt_to_mean(target).v) @ x, target, atol=1e-6)


def test_a_mean_that_few_samples_reach_warns(rng):
    with pytest.warns(ReliabilityWarning, match="too few samples") as caught:
        dense(rng.standard_normal(4000)).tilt_to_mean(3.1)
    assert [warning.filename for warning in caught] == [__file__]
