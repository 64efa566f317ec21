"""The tree beside PyTorch and NumPy, its growth, and the choice that "auto" makes."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from common import denoisers, duration, noised, normal_samples, ratio

from mcscore import ScoreEstimator
from mcscore._cli.comparison import times

SIGMAS = [0.9, 0.5, 0.2, 0.1, 0.05, 0.01]
QUERIES = 10_000
# A peer's time for a query does not fall beyond this many.
PEER_QUERIES = 512
# By dimension: the points on each axis of a binned estimate.
GRID_SIDES = {1: 2**14, 2: 1024, 3: 128}


def scores(model, queries):
    return {
        f"{sigma}": lambda u=u, sigma=sigma: model.score(u, sigma) for sigma, u in queries.items()
    }


@pytest.mark.parametrize("d", [1, 2, 3])
def test_tree(race, report, d):
    x = normal_samples(10**6, d)
    queries = {sigma: noised(x, QUERIES, sigma) for sigma in SIGMAS}
    model, ways = ScoreEstimator(x, method="tree"), denoisers(x)
    peers = scores(model, queries)
    for name, way in ways.items():
        peers[name] = partial(way, queries[0.5][:PEER_QUERIES], 0.5, None, 0)
    seconds, results = race(lambda: ScoreEstimator(x, method="tree"), peers, rounds=5)

    error = 0
    for sigma, u in queries.items():
        denoised = (results[f"{sigma}"] * sigma**2 + u)[:64] / np.sqrt(1 - sigma**2)
        error = max(error, np.abs(denoised - ways["PyTorch"](u[:64], sigma, None, 0)).max())
    assert error < 1e-9
    np.testing.assert_allclose(results["NumPy"], results["PyTorch"], rtol=0, atol=1e-9)
    faster = min(ways, key=seconds.get)
    peer_query = seconds[faster] / PEER_QUERIES
    row = {"d": d, "faster peer": faster, "build": duration(seconds["ours"])}
    row["queries that the peer answers in that time"] = f"{seconds['ours'] / peer_query:.0f}"
    row |= {f"σ = {s}": ratio(peer_query * QUERIES / seconds[f"{s}"]) for s in SIGMAS}
    slowest = max(seconds[f"{s}"] for s in SIGMAS)
    row["worst, with the build"] = ratio(peer_query * QUERIES / (slowest + seconds["ours"]))
    report(
        "Tree, a million samples, against the faster peer", row | {"largest error": f"{error:.0e}"}
    )


def binned_log_density(x, u, sigma):
    from KDEpy import FFTKDE
    from scipy.interpolate import interpn

    d, side = x.shape[1], GRID_SIDES[x.shape[1]]
    grid, density = FFTKDE(bw=sigma).fit(x).evaluate(side if d == 1 else (side,) * d)
    axes = [np.unique(column) for column in grid.reshape(-1, d).T]
    return np.log(
        interpn(axes, density.reshape((side,) * d), u, bounds_error=False, fill_value=1e-300)
    )


@pytest.mark.parametrize("sigma", [0.2, 0.05])
@pytest.mark.parametrize("d", [1, 2, 3])
def test_density_estimators(race, report, d, sigma):
    """They give the density alone, and on one thread, so ours has one too. Builds are counted."""
    from sklearn.neighbors import KernelDensity

    x = normal_samples(10**6, d)
    u, few, built = noised(x, QUERIES, sigma), 40, {}

    def build():
        built["tree"] = KernelDensity(bandwidth=sigma, rtol=1e-9).fit(x)

    peers = {"build": build, "queries": lambda: built["tree"].score_samples(u[:few])}
    peers["binned"] = lambda: binned_log_density(x, u, sigma)
    seconds, results = race(
        lambda: ScoreEstimator(x, threads=1).log_density(u, sigma, alpha=1), peers, 3
    )
    np.testing.assert_allclose(results["queries"], results["ours"][:few], rtol=0, atol=1e-6)
    by_sklearn = seconds["build"] + seconds["queries"] * QUERIES / few
    row = {"d": d, "σ": sigma, "time": duration(seconds["ours"])}
    row["against scikit-learn"] = ratio(by_sklearn / seconds["ours"])
    row["against KDEpy's FFT"] = ratio(seconds["binned"] / seconds["ours"])
    errors = np.quantile(np.abs(results["binned"] - results["ours"]), [0.5, 0.99])
    report(
        "Log density, a million samples",
        row | {"its error: median, 99%": "{:.0e}, {:.0e}".format(*errors)},
    )


@pytest.mark.parametrize("d", [1, 2, 3])
def test_growth(race, report, d):
    samples = {count: normal_samples(count, d) for count in (10**6, 10**7)}
    queries = {sigma: noised(samples[10**6], QUERIES, sigma) for sigma in SIGMAS}
    peers, held = {}, {}
    for count, x in samples.items():
        ScoreEstimator(x[:1000], method="tree").score(x[:9], 0.5)
        tracemalloc.start()
        model = ScoreEstimator(x, method="tree")
        held[count] = tracemalloc.get_traced_memory()[0] / count
        tracemalloc.stop()
        peers |= {(count, sigma): call for sigma, call in scores(model, queries).items()}
    peers = {f"{count} {sigma}": call for (count, sigma), call in peers.items()}
    peers["small"] = lambda: ScoreEstimator(samples[10**6], method="tree").method
    seconds, results = race(lambda: ScoreEstimator(samples[10**7], method="tree").method, peers, 3)

    np.testing.assert_allclose(results["10000000 0.9"], results["1000000 0.9"], atol=0.05)
    small, large = ([seconds[f"{count} {sigma}"] for sigma in SIGMAS] for count in samples)
    row = {"d": d, "bytes for each sample": " → ".join(f"{size:.0f}" for size in held.values())}
    row["build"] = times(seconds["ours"] / seconds["small"])
    row["slowest query"] = times(max(large) / max(small))
    row |= {f"σ = {s}": times(b / a) for s, a, b in zip(SIGMAS, small, large, strict=True)}
    report("From one million samples to ten: how much longer", row)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("d", [1, 2, 3])
def test_auto(race, report, d, dtype):
    counts = [100, 300, 1000, 3000, 10_000, 30_000, 100_000, 1_000_000]
    peers, chosen = {}, {}
    for count in counts:
        x = normal_samples(count, d)
        chosen[count] = ScoreEstimator(x, dtype=dtype).method
        # Dense time is linear in the queries, so at the largest sizes a tenth is timed.
        for method, share in [("tree", 1), ("dense", 10 if count >= 100_000 else 1)]:
            for sigma in (0.5, 0.05):
                u = noised(x, QUERIES, sigma)[: QUERIES // share]

                def call(x=x, u=u, method=method, sigma=sigma):
                    return ScoreEstimator(x, method=method, dtype=dtype).denoise(u, sigma)

                peers[f"{count} {method} {sigma}"] = call
    seconds, results = race(lambda: None, peers, rounds=3)

    row = {"d": d, "type": dtype}
    for count in counts:
        losses = []
        for sigma in (0.5, 0.05):
            tree, dense = (f"{count} {method} {sigma}" for method in ("tree", "dense"))
            tolerance = 1e-9 if dtype == "float64" else 1e-4
            np.testing.assert_allclose(results[tree][:1000], results[dense][:1000], atol=tolerance)
            took = {"tree": seconds[tree], "dense": seconds[dense] * QUERIES / len(results[dense])}
            losses.append(took[chosen[count]] / min(took.values()))
        row[f"{count:,}"] = f"{chosen[count]} {max(losses):.2f}×"
    report("What auto chooses, and its time over the better method's", row)
