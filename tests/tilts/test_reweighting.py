"""New weights, from a log ratio or an observation."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import COVARIANCES, MEANS, MIXTURE, WEIGHTS, exact_sums, tilted_components
from scipy.special import logsumexp, softmax
from scipy.stats import beta, multivariate_normal, norm

from mcscore import GaussianMixture, ReliabilityWarning, ScoreEstimator

quietly = pytest.mark.filterwarnings("ignore::mcscore.ReliabilityWarning")
ROUTES = [("tree", 2), ("dense", 2), ("dense", 80), ("pruned", 5), ("pruned", 80)]


def problem(d, rng):
    """Give sorted samples, so that -inf empties whole tiles, with weights and three log ratios."""
    x = rng.standard_normal((3000, d)) / np.arange(1, d + 1)
    x = x[x[:, 0].argsort()]
    ratios = np.array(
        [np.sin(x[:, 1]) - 1e4, np.where(x[:, 0] > 0.5, x[:, 1], -np.inf), 0 * x[:, 0]]
    )
    return x, np.where(rng.random(3000) < 0.1, -np.inf, rng.normal(size=3000)), ratios


@quietly
@pytest.mark.parametrize(("method", "d"), ROUTES)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-8), ("float32", 2e-4)])
def test_scores(method, d, dtype, tolerance, rng):
    x, logs, ratios = problem(d, rng)
    u, v = x[::150] + 0.05 * rng.standard_normal((20, d)), rng.normal(0, 0.3, (3, d))
    model = ScoreEstimator(x, log_weights=logs, method=method, dtype=dtype).tilt(s=0.2)
    swept = model.sweep(u, [0.03, 0.8], v=v, log_ratio=ratios)
    for t in range(3):
        one = pickle.loads(
            pickle.dumps(model.reweight(ratios[t] / 2).tilt(v[t]).reweight(ratios[t] / 2))
        )
        for level, sigma in enumerate([0.03, 0.8]):
            exact, found = (
                exact_sums(x, u, sigma, None, v[t], 0.2, logs + ratios[t]),
                one.evaluate(u, sigma),
            )
            for name in ("denoised", "log_density"):
                for values in (getattr(found, name), getattr(swept, name)[t, level]):
                    assert_allclose(
                        values, getattr(exact, name), tolerance, tolerance, err_msg=name
                    )
    in_class = model.reweight(ratios[1])
    assert min(in_class.denoise(u, 0)[:, 0].min(), in_class.draw(99, rng=0)[:, 0].min()) > 0.5


def test_a_sweep_over_log_ratios_stays_factored(routes, rng):
    x = rng.standard_normal((2000, 4))
    found = ScoreEstimator(x).sweep(
        x[:50], 0.7, log_ratio=np.outer(np.linspace(0, 1, 40), np.sin(x[:, 0]))
    )
    assert routes == [("factored", 2000)]
    assert_allclose(
        found.denoised[-1, 0], exact_sums(x, x[:50], 0.7, log_weights=np.sin(x[:, 0])).denoised
    )


@quietly
@pytest.mark.parametrize("d", [2, 80])
@pytest.mark.parametrize("gradients", [False, True])
def test_summary(d, gradients, rng):
    x, logs, ratios = problem(d, rng)
    model = ScoreEstimator(
        x,
        log_weights=logs,
        grad_log_p=-x * np.arange(1, d + 1) ** 2 if gradients else None,
        chains=False,
    ).tilt(0.1)
    found, base = (
        model.summary(s=[0, 0.3, 0.1], log_ratio=ratios),
        softmax(logs + 0.1 * x.sum(axis=1)),
    )
    for t, s in enumerate(found.s):
        change = ratios[t] - s * (x**2).sum(axis=1) / 2
        r = base * np.exp(change - (log_normalizer := logsumexp(change, b=base)))
        assert found.log_normalizer[t] == pytest.approx(log_normalizer, abs=1e-9)
        assert found.kl[t] == pytest.approx(r[r > 0] @ np.log(r[r > 0] / base[r > 0]), abs=1e-8)
        assert_allclose(found.mean[t], r @ x, atol=1e-10)
        assert_allclose(found.stderr[t], np.sqrt(r**2 @ (x - r @ x) ** 2))
    assert not found.v.any()
    assert_allclose(model.summary(s=[0.1, 0.3], log_ratio=ratios[1]).mean[1], found.mean[1])


def test_diagnostics_compare_with_the_original_samples(rng):
    x = rng.standard_normal(500)
    with pytest.warns(ReliabilityWarning):
        ScoreEstimator(x).reweight(9 * x).draw(1)


def test_new_priors_on_a_conjugate_model(rng):
    # 7 successes in 20, under a Beta(2, 2) prior and then under others.
    x, a, b = rng.beta(9, 15, 40_000), np.array([[1], [5], [3]]), np.array([[1], [2], [9]])
    ratios = beta.logpdf(x, a, b) - beta.logpdf(x, 2, 2)
    found, exact = (
        ScoreEstimator(x).summary(log_ratio=ratios, quantiles=[0.1, 0.9]),
        beta(a + 7, b + 13),
    )
    assert (
        found.trusted.all() and (np.abs(found.mean - exact.mean()[:, 0]) < 3 * found.stderr).all()
    )
    assert (np.abs(found.quantiles - exact.ppf([0.1, 0.9])) < 3 * found.quantile_stderr).all()
    evidence = lambda a, b: beta.logpdf(0.5, a, b) - beta.logpdf(0.5, a + 7, b + 13)  # noqa: E731
    assert_allclose(found.log_normalizer, (evidence(a, b) - evidence(2, 2))[:, 0], atol=0.02)


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_observing_a_mixture_is_exact(rows, rng):
    a, y, noise = rng.normal(size=(rows, 2)), rng.normal(size=rows), rng.uniform(0.5, 2, rows)
    v, components = np.array([0.3, -0.2]), []
    for mean, cov, mass in zip(
        *tilted_components(MEANS, COVARIANCES, WEIGHTS, v, 0.5), strict=True
    ):
        gain = cov @ a.T @ np.linalg.inv(seen := a @ cov @ a.T + np.diag(noise**2))
        fit = mass * multivariate_normal(a @ mean, seen).pdf(y)
        components.append((mean + gain @ (y - a @ mean), cov - gain @ a @ cov, fit))
    exact, u = GaussianMixture(*zip(*components, strict=True)), rng.normal(size=(9, 2))
    found = MIXTURE.tilt(v, 0.5).observe(y, noise, matrix=a)
    assert_allclose(found.log_density(u, 0.3), exact.log_density(u, 0.3), rtol=1e-10)
    assert_array_equal(found.v, v)


def test_a_sharp_observation_of_a_mixture():
    found = MIXTURE.observe([2.5, np.nan], 1e-9, mask=[True, False]).summary()
    assert_allclose(
        [found.mean[0], found.std[0]], [[2.5, -0.3125], [1e-9, 0.44375**0.5]], rtol=1e-6
    )


def test_observing_samples(rng):
    raw = rng.integers(256, size=(400, 9, 9), dtype=np.uint8)
    model, x, mask = ScoreEstimator(raw, scale=0.01), raw / 100, rng.random((9, 9)) < 0.2
    y, noise, a = (
        np.where(mask, x[0], np.nan),
        np.where(mask, 2 + x[1], 0),
        rng.normal(size=(3, 81)),
    )
    for found, logs in [
        (model.observe(y, noise, mask=mask), norm.logpdf(x[:, mask], y[mask], noise[mask])),
        (model.observe(x[0], noise=5), norm.logpdf(x, x[0], 5).reshape(400, -1)),
        (
            model.observe([1, 2, 3], 9, matrix=a),
            norm.logpdf(x.reshape(400, -1) @ a.T, [1, 2, 3], 9),
        ),
    ]:
        assert_allclose(np.exp(found.log_weights), softmax(logs.sum(axis=1)), atol=1e-15)


MODEL, GRADIENTS = (ScoreEstimator(np.eye(3, 2), grad_log_p=g) for g in (None, np.eye(3, 2)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MODEL.reweight([0, 1]), r"log_ratio must have shape \(3,\)"),
        (lambda: MODEL.reweight(np.zeros((2, 3))), r"log_ratio must have shape \(3,\)"),
        (lambda: MODEL.reweight([0, np.nan, 0]), "log_ratio must be finite or -inf.*index 1"),
        (lambda: MODEL.reweight([-np.inf] * 3), "no sample any weight"),
        (lambda: MODEL.summary(log_ratio=[[0] * 3, [-np.inf] * 3]), "row 1 of log_ratio"),
        (lambda: MODEL.summary(log_ratio=[[0] * 3, [0, 0, np.inf]]), r"inf at index \(1, 2\)"),
        (lambda: MODEL.summary(log_ratio=np.zeros((2, 3)), s=[0, 1, 2]), "do not broadcast"),
        (lambda: MODEL.summary(quantiles=[5, 95]), "quantiles must be"),
        (lambda: MODEL.observe([0, 0], 0), "noise must be positive"),
        (lambda: MODEL.observe([0, np.nan], 1), "y must be finite"),
        (lambda: MODEL.observe([0], 1), r"y must have shape \(2,\)"),
        (lambda: MODEL.observe([0, 0], 1, mask=[0, 1]), "mask must be booleans"),
        (lambda: MODEL.observe([0], 1, matrix=np.ones((1, 3))), r"matrix must have shape \(m, 2\)"),
        (lambda: MODEL.observe([0], 1, matrix=[[1, 1]], mask=[True]), "not both"),
        (lambda: GRADIENTS.reweight([0] * 3), "makes grad_log_p wrong"),
        (lambda: GRADIENTS.observe([0, 0], 1), "makes grad_log_p wrong"),
        (lambda: GRADIENTS.sweep([0, 0], 0.5, log_ratio=[0] * 3), "makes grad_log_p wrong"),
        (lambda: MIXTURE.reweight([0]), "has none"),
        (lambda: MIXTURE.summary(log_ratio=[0]), "has none"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
