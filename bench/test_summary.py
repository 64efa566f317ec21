"""`summary` beside a NumPy loop with ArviZ's Pareto k."""

import arviz
import numpy as np
from common import duration, normal_samples, ratio, repeated

from mcscore import ScoreEstimator


def numpy_summary(x, tilts):
    squares, rows = x * x, []
    for v in tilts:
        logs = x @ v
        weights = np.exp(logs - logs.max())
        log_normalizer = logs.max() + np.log(weights.mean())
        weights /= weights.sum()
        mean = weights @ x
        std = np.sqrt(weights @ squares - mean**2)
        k = arviz.psislw(logs, reff=1)[1]
        rows.append(
            [log_normalizer, mean @ v - log_normalizer, 1 / (weights @ weights), k, *mean, *std]
        )
    return np.array(rows)


def test_summary(race, report):
    x, tilts = normal_samples(100_000, 10), np.random.default_rng(1).normal(0, 0.2, (1000, 10))
    seconds, results = race(
        lambda: ScoreEstimator(x).summary(v=tilts), {"numpy": lambda: numpy_summary(x, tilts)}, 3
    )
    fields = ["log_normalizer", "kl", "ess", "pareto_k", "mean", "std"]
    ours = np.column_stack([getattr(results["ours"], name) for name in fields])
    np.testing.assert_allclose(ours, results["numpy"], rtol=1e-9, atol=1e-9)
    row = {"summary": duration(seconds["ours"])}
    row["against NumPy with ArviZ"] = ratio(seconds["numpy"] / seconds["ours"])
    report("Summary: 1,000 tilts, 100,000 samples, d = 10", row)


def test_chains_and_quantiles(race, report):
    x, tilts = normal_samples(100_000, 10), np.random.default_rng(1).normal(0, 0.2, (1000, 10))
    chains, levels = np.arange(4).repeat(25_000), [0.05, 0.5, 0.95]
    peers = {
        "with chains": lambda: ScoreEstimator(x, chains=chains).summary(v=tilts),
        "with three quantiles": lambda: ScoreEstimator(x).summary(v=tilts, quantiles=levels),
    }
    seconds, results = race(lambda: ScoreEstimator(x).summary(v=tilts), peers, 5)
    np.testing.assert_allclose(results["with chains"].stderr, results["ours"].stderr, rtol=0.25)
    report("Summary, over the plain one", {n: ratio(seconds[n] / seconds["ours"]) for n in peers})


def test_reweighting(race, report):
    logs, images = normal_samples(50_000, 1)[:, 0], np.zeros((50_000, 3072), np.uint8)
    wide, narrow = ScoreEstimator(images, copy=False), ScoreEstimator(images[:, :4])
    peer = {"narrow": repeated(lambda: narrow.reweight(logs), 20)}
    seconds, _ = race(repeated(lambda: wide.reweight(logs), 20), peer)
    row = {"d = 3,072": duration(seconds["ours"] / 20), "d = 4": duration(seconds["narrow"] / 20)}
    report("Reweighting 50,000 samples", row)
