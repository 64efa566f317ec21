"""Fitting a mixture to samples."""

import pickle

import numpy as np
import pandas as pd
import pytest
from distributions import DISTRIBUTIONS, squared_error
from numpy.testing import assert_allclose, assert_array_equal
from reference import MIXTURE
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from mcscore import GaussianMixture, ReliabilityWarning, ScoreEstimator
from mcscore._models import sample_model
from mcscore._models.mixture.em import Fit, Fitter

NORMALS, BANANAS, LOG_GAMMA = DISTRIBUTIONS.values()
X = MIXTURE.draw(2000, rng=0)


def error(distribution, model, sigma=0.1):
    return squared_error(distribution, model.score, sigma, np.random.default_rng(1), 200) ** 0.5


@pytest.mark.parametrize("d", [1, 4, 11, 12, 30])
def test_a_round_against_numpy(d, rng):
    x, weights = rng.standard_normal((700, d)), rng.random(700)
    roots = np.eye(d) + np.tril(rng.normal(0, 0.1, (3, d, d)))
    start, fitter = (
        Fit(np.array([0.2, 0.3, 0.5]), rng.normal(0, 0.3, (3, d)), roots),
        Fitter(x, weights),
    )
    logs = np.array(
        [
            np.log(w) + multivariate_normal(m, r @ r.T).logpdf(x)
            for w, m, r in zip(*start, strict=True)
        ]
    )
    assert_allclose(
        fitter.log_densities(start, 2) - d * np.log(2 * np.pi) / 2,
        logsumexp(logs, axis=0),
        atol=1e-6,
    )
    shares, found = softmax(logs, axis=0) * weights, fitter.improve(start, 2)
    counts = shares.sum(axis=1)
    own = np.array([np.atleast_2d(np.cov(x.T, aweights=r, bias=True)) for r in shares])
    pooled = np.average(own, axis=0, weights=counts)
    assert_allclose(found.means, shares @ x / counts[:, None], atol=1e-6)
    for n, covariance, root in zip(counts, own, found.roots, strict=True):
        size = (n * np.trace(np.linalg.solve(pooled, covariance)) / d + 2) / (n + 2)
        assert_allclose(
            root @ root.T, (n * covariance + (d + 2) * size * pooled) / (n + d + 2), atol=1e-6
        )


@pytest.mark.parametrize(("distribution", "gain"), [(NORMALS, 150), (BANANAS, 20), (LOG_GAMMA, 90)])
def test_far_less_error_at_low_noise(distribution, gain, rng):
    plain = ScoreEstimator(distribution.draw(4000, rng))
    assert error(distribution, plain) > gain * error(distribution, plain.smooth())


def test_error_falls_with_more_samples(rng):
    errors = [
        error(LOG_GAMMA, ScoreEstimator(LOG_GAMMA.draw(n, rng)).smooth()) for n in (250, 1000, 8000)
    ]
    assert errors == sorted(errors, reverse=True)


def test_repeats_threads_and_units_change_nothing(rng):
    expected = ScoreEstimator(X, threads=1).smooth()
    assert_array_equal(ScoreEstimator(X, threads=3).smooth().means, expected.means)
    for copies in (X.repeat(10, axis=0), np.tile(X, (10, 1))):
        assert_allclose(
            ScoreEstimator(copies).smooth().score(X, 0.1), expected.score(X, 0.1), atol=1e-5
        )
    # As ill-conditioned as a regression on calendar years.
    years = X @ [[-3982.5 * 0.0075, 0.0075], [0.145, 0]] + [-60, 0.0175]
    made = ScoreEstimator(years).smooth().draw(20_000, rng=0)
    assert (made @ [1, 3982.5]).std() == pytest.approx(0.145 * X[:, 1].std(), rel=0.03)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: np.where(np.arange(len(x)) == 350, 30, x),  # among the rows that are held out
        lambda x: np.where(np.arange(len(x)) % 5 == 1, 3, x),
        lambda x: x.round(),
        lambda x: (2 * x).round() / 2,
    ],
)
def test_outliers_atoms_and_rounding_leave_two_modes(spoil, rng):
    x = spoil(rng.normal(rng.choice([-3, 3], 4000), 0.5))
    assert np.mean(np.abs(ScoreEstimator(x).smooth().draw(5000, rng=0)) < 1.5) < 0.02


@pytest.mark.parametrize("components", [1, 2])
def test_very_unequal_units(components, rng):
    x = rng.normal(size=(2000, 4)).cumsum(axis=1) * [1e-9, 1, 1e9, 1e3]
    for model in (ScoreEstimator(x).smooth(components), GaussianMixture([x[0]], [np.cov(x.T)])):
        assert_allclose(model.draw(50_000, rng=0).std(axis=0), x.std(axis=0), rtol=0.02)
        assert np.isfinite(model.score(x[:3], 0)).all()


def test_one_component_is_the_tilted_samples_gaussian(rng):
    frame, weights = pd.DataFrame(X, columns=["a", "b"]), rng.random(len(X))
    model = ScoreEstimator(frame, weights=weights).tilt({"a": 0.2}).smooth(1)
    weights = weights * np.exp(0.2 * X[:, 0])
    assert isinstance(model, GaussianMixture) and model.names == ("a", "b") and not model.v.any()
    assert_allclose(model.means[0], np.average(X, axis=0, weights=weights))
    assert_allclose(model.covariances[0], np.cov(X.T, aweights=weights, bias=True))


def test_a_given_size_finds_the_components():
    model = ScoreEstimator(X.reshape(-1, 1, 2)).smooth(2)
    order = model.means[:, 0, 0].argsort()
    assert_allclose(model.means[order, 0], MIXTURE.means, atol=0.06)
    assert_allclose(model.covariances[order], MIXTURE.covariances, atol=0.05)
    assert_allclose(model.weights[order], MIXTURE.weights, atol=0.03)


def test_too_many_samples_are_thinned_fairly(monkeypatch):
    monkeypatch.setattr(sample_model, "_MOST_FITTED", 1000)
    tilted = ScoreEstimator(MIXTURE.draw(20_000, rng=1)).tilt([0.3, 0]).smooth(2)
    assert_allclose(np.sort(tilted.weights), np.sort(MIXTURE.tilt([0.3, 0]).weights), atol=0.04)


@pytest.mark.filterwarnings("ignore::mcscore.ReliabilityWarning")
@pytest.mark.parametrize("components", [None, 1, 3, 50])
@pytest.mark.parametrize(
    ("x", "weights"),
    [
        (np.column_stack([X[:400], np.full(400, 0.1), X[:400].sum(axis=1)]), None),
        (X[:5].repeat(100, axis=0), None),
        (X[:40].reshape(4, 20), None),
        (X[:1], None),
        (np.ones(9), None),
        (X[:400].round(), None),
        (X[:400], np.exp(-9.0 * np.arange(400))),
        (np.vstack([X[:400], [1e12, 0]]), None),
    ],
)
def test_awkward_samples_give_a_finite_model(x, weights, components):
    model = ScoreEstimator(x, weights=weights).smooth(components)
    found = model.evaluate(x[:9], 0.1, variance=True)
    made = (
        model.sample(5, steps=5, rng=0),
        model.draw(5, rng=0),
        model.summary(quantiles=0.1).quantiles,
    )
    assert all(
        np.isfinite(a).all() for a in (found.score, found.log_density, found.variance, *made)
    )
    assert_allclose(model.summary().mean[0], np.average(x, axis=0, weights=weights), 1e-6, 1e-6)
    constant = np.ptp(x, axis=0) == 0
    assert_allclose(made[1][:, constant], x[[0] * 5][:, constant], rtol=1e-14)


def test_diagnostics_stay_those_of_the_samples():
    plain = ScoreEstimator(X, chains=np.arange(len(X)) % 4).tilt(0.1)
    smooth, v = pickle.loads(pickle.dumps(plain.smooth())), [[0, 0], [0, 1], [0, 20]]
    for change in (lambda m: m, lambda m: m.tilt(s=0.1).observe([3, 0], 2)):
        with pytest.warns(ReliabilityWarning):
            found, expected = (change(m).summary(v=v, quantiles=0.5) for m in (smooth, plain))
        for name in ("ess", "pareto_k", "reliable", "trusted"):
            assert_array_equal(getattr(found, name), getattr(expected, name))
        for name, error in (("mean", "stderr"), ("quantiles", "quantile_stderr")):
            bias = getattr(found, name) - getattr(expected, name)
            assert_allclose(getattr(found, error), np.hypot(getattr(expected, error), bias))
        assert found.mean[2, 1] > 2 * X[:, 1].max() and found.reliable.tolist() == [1, 1, 0]
    for call in (
        lambda m: m.draw(1),
        lambda m: m.sample(1, steps=2),
        lambda m: m.sweep(X[:1], 0.5),
    ):
        with pytest.warns(ReliabilityWarning):
            call(smooth.tilt(v[2]))


def test_bad_sizes():
    with pytest.raises(ValueError, match="components must be an integer"):
        ScoreEstimator(X).smooth(0)
    with pytest.raises(ValueError, match="components × d²"):
        ScoreEstimator(np.zeros((2, 20_000))).smooth()


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_one_gaussian_of_images(rng, capsys, dtype):
    pixels = rng.integers(0, 128, (3000, 100)) + rng.integers(0, 128, (3000, 1))
    pixels[:, 7], pixels[:, 8] = 3, pixels[:, 9]  # a constant, and an exact relation
    x, weights = pixels / 127.5 - 1, rng.random(3000) * (np.arange(3000) % 5 > 0)
    images = pixels.astype(dtype).reshape(-1, 10, 10)
    model = ScoreEstimator(images, weights=weights, scale=1 / 127.5, shift=-1)
    fit, weights = model.tilt(0.01).smooth(1, progress=True), weights * np.exp(x.sum(axis=1) / 100)
    assert "100%" in capsys.readouterr().err
    assert_allclose(fit.means.ravel(), np.average(x, 0, weights), atol=1e-12)
    assert_allclose(fit.covariances[0], np.cov(x.T, aweights=weights, ddof=0), atol=1e-12)
    new = fit.draw(20, rng=0).reshape(20, 100)
    assert np.ptp(new[:, 7]) == 0 and np.abs(new[:, 8] - new[:, 9]).max() < 1e-12


@pytest.mark.parametrize("digits", [3, 12])
def test_one_gaussian_of_many_columns_in_unlike_units(rng, digits):
    units = rng.permutation(np.logspace(0, -digits, 80))
    z = rng.standard_normal((500, 80)) + rng.standard_normal((500, 1))
    found = ScoreEstimator(z * units).smooth(1).covariances[0] / np.outer(units, units)
    assert_allclose(found, np.cov(z.T, ddof=0), atol=1e-7)


@pytest.mark.parametrize(("d", "size"), [(13, 2), (26, 2), (100, 2), (13, None)])
@pytest.mark.parametrize("oblique", [False, True])
def test_clusters_are_found_among_many_dimensions(d, size, oblique, rng):
    center = 20 * (np.ones(d) if oblique else np.eye(d)[0])
    x = rng.choice([-1, 1], (600, 1)) * center + rng.standard_normal((600, d))
    along = ScoreEstimator(x).smooth(size).draw(2000, rng=0) @ center / np.linalg.norm(center)
    assert np.mean(along > 0) == pytest.approx(0.5, abs=0.08)
    assert abs(along).std() == pytest.approx(1, abs=0.2)


def test_errors_allow_for_the_bias_of_a_fit(rng):
    fit = ScoreEstimator(rng.exponential(size=4000)).smooth(1)
    with pytest.warns(ReliabilityWarning, match="disagrees"):
        assert not fit.summary(v=-0.5).trusted
    rates = np.array([1, 1.1, 1.3])
    found = fit.summary(v=1 - rates, quantiles=[0.5])
    assert (abs(found.mean - 1 / rates) < 3 * found.stderr).all() and found.stderr[0] < 0.02
    assert (abs(found.quantiles[:, 0] - np.log(2) / rates) < 3 * found.quantile_stderr[:, 0]).all()
