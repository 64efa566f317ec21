"""The dense kernel beside PyTorch's fused attention and NumPy's matrix products."""

from functools import partial

import numpy as np
import pytest
from common import against_faster, denoisers, duration, noised, normal_samples, repeated

from mcscore import ScoreEstimator

SIZES = [
    (2, 100_000, 1024, 0.5),
    (10, 50_000, 1024, 0.7),
    (64, 20_000, 1024, 0.9),
    (784, 10_000, 512, 0.99),
    (784, 10_000, 512, 0.1),
    (2, 100_000, 1024, 0.05),
]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(("d", "count", "queries", "sigma"), SIZES)
def test_dense(race, report, d, count, queries, sigma, dtype):
    x = normal_samples(count, d, dtype)
    u = noised(x, queries, sigma)
    model = ScoreEstimator(x, method="dense", dtype=dtype)
    peers = {name: partial(denoise, u, sigma, None, 0) for name, denoise in denoisers(x).items()}
    seconds, results = race(lambda: model.denoise(u, sigma), peers, rounds=9)
    for peer in peers:
        tolerance = 1e-9 if dtype == "float64" else 1e-3
        np.testing.assert_allclose(results["ours"], results[peer], rtol=0, atol=tolerance)
    row = {"d": d, "samples": f"{count:,}", "queries": f"{queries:,}", "σ": sigma, "type": dtype}
    row["time for each query and sample"] = duration(seconds["ours"] / (count * queries))
    report("Dense kernel", row | against_faster(seconds, peers))


@pytest.mark.parametrize("count", [100, 100_000])
def test_one_query(race, report, count):
    x = normal_samples(count, 10)
    u = noised(x, 1, 0.7)
    model, ways = ScoreEstimator(x), denoisers(x)
    peers = {name: repeated(partial(way, u, 0.7, None, 0), 200) for name, way in ways.items()}
    seconds, results = race(repeated(lambda: model.denoise(u, 0.7), 200), peers)
    for peer in peers:
        np.testing.assert_allclose(results["ours"], results[peer], rtol=0, atol=1e-9)
    row = {"samples (d = 10)": f"{count:,}", "time for a call": duration(seconds["ours"] / 200)}
    report("One query", row | against_faster(seconds, peers))
