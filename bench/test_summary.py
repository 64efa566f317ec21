"""`summary` beside NumPy and PyTorch, each with ArviZ's Pareto k."""

import arviz
import numpy as np
import pytest
import torch
from common import against_faster, along_a_line, duration, normal_samples, repeated

from mcscore import ScoreEstimator
from mcscore._cli.comparison import times


def summary_by(xp, x, tilts):
    """Take a few tilts at a time, so that the moments are matrix products."""
    x, tilts, rows = xp.asarray(x), xp.asarray(tilts), []
    squares = x * x
    for start in range(0, len(tilts), 8):
        v = tilts[start : start + 8]
        logs = v @ x.T
        top = xp.amax(logs, 1)
        weights = xp.exp(logs - top[:, None])
        log_normalizer = top + xp.log(weights.mean(1))
        weights /= weights.sum(1)[:, None]
        mean = weights @ x
        std = xp.sqrt(weights @ squares - mean**2)
        kl, ess = (mean * v).sum(1) - log_normalizer, 1 / xp.einsum("tn,tn->t", weights, weights)
        k = [arviz.psislw(row, reff=1)[1] for row in np.asarray(logs)]
        rows.append(np.column_stack([log_normalizer, kl, ess, k, mean, std]))
    return np.concatenate(rows)


def test_summary(race, report):
    x, tilts = normal_samples(100_000, 10), np.random.default_rng(1).normal(0, 0.2, (1000, 10))
    peers = {
        "NumPy with ArviZ": lambda: summary_by(np, x, tilts),
        "PyTorch with ArviZ": lambda: summary_by(torch, x, tilts),
    }
    seconds, results = race(lambda: ScoreEstimator(x).summary(v=tilts), peers, 3)
    fields = ["log_normalizer", "kl", "ess", "pareto_k", "mean", "std"]
    ours = np.column_stack([getattr(results["ours"], name) for name in fields])
    for name in peers:
        np.testing.assert_allclose(ours, results[name], rtol=1e-9, atol=1e-9)
    row = {"time": duration(seconds["ours"])} | against_faster(seconds, peers)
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
    report(
        "Summary: time, as a multiple of the plain one's",
        {n: times(seconds[n] / seconds["ours"]) for n in peers},
    )


@pytest.mark.parametrize(
    ("count", "d", "tilts", "chains"),
    [(100_000, 10, 200, 0), (100_000, 10, 200, 4), (4000, 10, 20, 4), (4000, 1000, 20, 4)],
)
def test_baseline(race, report, count, d, tilts, chains):
    labels = np.arange(chains).repeat(count // chains) if chains else None
    model, v = ScoreEstimator(normal_samples(count, d), chains=labels), along_a_line(d, tilts, 0.5)
    peer = {"baseline": lambda: model.summary(v=v, baseline=0)}
    seconds, results = race(lambda: model.summary(v=v), peer, 5)
    np.testing.assert_allclose(results["baseline"].stderr, results["ours"].stderr)
    row = {"samples": count, "d": d, "tilts": tilts, "chains": chains}
    slower = times(seconds["baseline"] / seconds["ours"])
    report("Summary: time with a baseline, as a multiple", row | {"time": slower})


def test_reweighting(race, report):
    logs, images = normal_samples(50_000, 1)[:, 0], np.zeros((50_000, 3072), np.uint8)
    wide, narrow = ScoreEstimator(images, copy=False), ScoreEstimator(images[:, :4])
    peer = {"narrow": repeated(lambda: narrow.reweight(logs), 20)}
    seconds, _ = race(repeated(lambda: wide.reweight(logs), 20), peer)
    row = {"d = 3,072": duration(seconds["ours"] / 20), "d = 4": duration(seconds["narrow"] / 20)}
    report("Reweighting 50,000 samples", row)
