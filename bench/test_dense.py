"""The dense kernel beside PyTorch's fused attention and NumPy's matrix products."""

import numpy as np
import pytest
from common import duration, noised, normal_samples, ratio, repeated

from mcscore import ScoreEstimator
from mcscore._cli.comparison import numpy_denoiser, torch_denoiser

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
    by_torch, by_numpy = torch_denoiser(x), numpy_denoiser(x)
    seconds, results = race(
        lambda: model.denoise(u, sigma),
        {
            "torch": lambda: by_torch(u, sigma, None, 0),
            "numpy": lambda: by_numpy(u, sigma, None, 0),
        },
        rounds=9,
    )
    for peer in ("torch", "numpy"):
        tolerance = 1e-9 if dtype == "float64" else 1e-3
        np.testing.assert_allclose(results["ours"], results[peer], rtol=0, atol=tolerance)
    row = {"d": d, "samples": f"{count:,}", "queries": f"{queries:,}", "σ": sigma, "type": dtype}
    row["a pair"] = duration(seconds["ours"] / (count * queries))
    row["against PyTorch"] = ratio(seconds["torch"] / seconds["ours"])
    row["against NumPy"] = ratio(seconds["numpy"] / seconds["ours"])
    report("Dense kernel", row)


@pytest.mark.parametrize("count", [100, 100_000])
def test_one_query(race, report, count):
    x = normal_samples(count, 10)
    u = noised(x, 1, 0.7)
    model, by_numpy = ScoreEstimator(x), numpy_denoiser(x)
    seconds, results = race(
        repeated(lambda: model.denoise(u, 0.7), 200),
        {"numpy": repeated(lambda: by_numpy(u, 0.7, None, 0), 200)},
    )
    np.testing.assert_allclose(results["ours"], results["numpy"], rtol=0, atol=1e-9)
    row = {"samples (d = 10)": f"{count:,}", "a call": duration(seconds["ours"] / 200)}
    report("One query", row | {"against NumPy": ratio(seconds["numpy"] / seconds["ours"])})
