"""Repeated experiments with known answers, for the tests and the benchmarks to share."""

import functools
import warnings
from types import SimpleNamespace

import numpy as np
from scipy import integrate, signal, stats

from mcscore import ReliabilityWarning, ScoreEstimator, sensitivity

LEVELS = np.array([0.05, 0.5, 0.95])


def chains(rng, correlation, count=4, length=1000):
    """Give stationary autoregressive standard normal draws, and their chains."""
    steps = rng.standard_normal((count, length))
    steps[:, 1:] *= np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], steps).ravel(), np.arange(count).repeat(length)


def _exponential(z):
    return -stats.norm.logsf(z)


def _student(z, freedom):
    return np.sign(z) * stats.t.isf(stats.norm.sf(np.abs(z)), freedom)


def _mean(function, v):
    """Integrate over N(v, 1)."""
    return integrate.quad(lambda z: function(z) * stats.norm.pdf(z - v), -30, 30, points=[v])[0]


@functools.cache
def settings():
    """Give each experiment's log ratio and quantity, as functions of the draws, and its answer."""
    found = {}
    for v in (0, 0.5, 1, 1.25, 1.5, 1.75, 2, 2.25):
        found[f"v = {v}"] = lambda z, v=v: v * z, lambda z: z, v
    for variance in (1.5, 2, 3, 5):
        widen = 0.5 * (1 - 1 / variance)
        found[f"variance × {variance}, x"] = lambda z, c=widen: c * z**2, lambda z: z, 0
        found[f"variance × {variance}, x²"] = lambda z, c=widen: c * z**2, np.square, variance
    for v in (0.2, 0.35, 0.5, 0.7):
        found[f"exponential, v = {v}"] = (
            lambda z, v=v: v * _exponential(z),
            _exponential,
            1 / (1 - v),
        )
    for v, cut in [(0, 2), (0, 2.5), (0, 3), (0, 3.5), (0.5, 3), (1, 3), (1.5, 3.5)]:
        answer = stats.norm.sf(cut - v)
        found[f"x > {cut}, v = {v}"] = lambda z, v=v: v * z, lambda z, c=cut: z > c, answer
    heavy = {"|t₃|": lambda z: np.abs(_student(z, 3)), "exp(1.5x)": lambda z: np.exp(1.5 * z)}
    for name, function in heavy.items():
        for v in (0, 0.5):
            found[f"{name}, v = {v}"] = lambda z, v=v: v * z, function, _mean(function, v)
    return found


def repeat(setting, correlation, runs, quantiles=None):
    """Give the estimates, errors and verdicts of seeded runs, each as (runs,) or (runs, Q)."""
    (log_ratio, quantity, _), rng, rows = setting, np.random.default_rng(0), []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ReliabilityWarning)
        for _ in range(runs):
            z, labels = chains(rng, correlation)
            model = ScoreEstimator(z, chains=labels, method="dense")
            rows.append(model.summary(log_ratio=log_ratio(z), of=quantity(z), quantiles=quantiles))
    names = ["mean", "stderr", "trusted"] + ["quantiles", "quantile_stderr"] * (
        quantiles is not None
    )
    return SimpleNamespace(**{n: np.array([getattr(r, n) for r in rows]).squeeze() for n in names})


def coverage(v, correlation, runs):
    """Give the share that is trusted, and the coverage of the mean and then of each of `LEVELS`."""
    found = repeat(settings()[f"v = {v}"], correlation, runs, LEVELS)
    means = np.abs(found.mean - v) <= 1.96 * found.stderr
    quantiles = np.abs(found.quantiles - v - stats.norm.ppf(LEVELS)) <= 1.96 * found.quantile_stderr
    return found.trusted.mean(), np.append(means.mean(), quantiles.mean(axis=0))


def contrast_coverage(correlation, runs, declared=True):
    """Give the coverage of the errors that go beyond a plain mean, by their names.

    The draws are of N(0, 1) in a, and of b = a + 0.3·z.
    """
    rng, hits = np.random.default_rng(0), []
    for _ in range(runs):
        (a, labels), (z, _) = chains(rng, correlation), chains(rng, correlation)
        x = np.c_[a, a + 0.3 * z]
        model = ScoreEstimator(x, chains=labels if declared else None, method="dense")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ReliabilityWarning)
            r = model.summary(v=[[0.2, 0], [0.5, 0]], baseline=0)
            slopes = sensitivity(model, -((a - 1) ** 2) / 2).iloc[0]
            fit = model.tilt_to_mean([0.5, np.nan])
            f = fit.summary(v=[[0, 0], [0.2, 0]], quantiles=0.5)
        found = {
            "change": (r.change[1, 0] - 0.3, r.change_stderr[1, 0]),
            "slope": (slopes.prior_slope - 1, slopes.prior_slope_stderr),
            "log normaliser": (r.log_normalizer[1] - 0.125, r.log_normalizer_stderr[1]),
            "its change": (np.diff(r.log_normalizer)[0] - 0.105, r.log_normalizer_change_stderr[1]),
            "mean after a fit": (f.mean[0, 1] - 0.5, f.stderr[0, 1]),
            "median after a fit": (f.quantiles[0, 0, 1] - 0.5, f.quantile_stderr[0, 0, 1]),
            "log normaliser after a fit": (f.log_normalizer[1] - 0.12, f.log_normalizer_stderr[1]),
        }
        hits.append([abs(miss) <= 1.96 * error for miss, error in found.values()])
    return dict(zip(found, np.mean(hits, axis=0), strict=True))
