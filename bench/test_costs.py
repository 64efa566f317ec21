"""How each route's time on one thread compares with the planner's estimate of it."""

import time

import numpy as np
import pytest
from common import duration, noised, normal_samples

from mcscore import ScoreEstimator
from mcscore._cli.comparison import times
from mcscore._models.model import backend_of
from mcscore._runtime.memo import Memo
from mcscore._sums.exponents import noise_exponents, tilt_exponents
from mcscore._sums.protocol import Request
from mcscore._sums.routes import planner
from mcscore._sums.routes.route import Call

ROUTES = {kind.name: kind for kinds in planner.METHODS.values() for kind in kinds}
# The route, samples, d, queries, σ and tilts.
CASES = [
    *(("scan", n, d, 4, 0.9, 0) for n, d in [(10**6, 2), (200_000, 10), (10_000, 784)]),
    *(("dense", 50_000, d, m, 0.99, 0) for d in (2, 10, 64) for m in (8, 240)),
    *(("dense", 10_000, 784, m, 0.99, 0) for m in (8, 240)),
    *(("pruned", 200_000, d, 240, 0.05, 0) for d in (4, 10, 50)),
    *(("tree", 10**6, d, 1000, 0.3, 0) for d in (1, 2, 3)),
    *(("factored", 10_000, d, 240, 0.9, 32) for d in (4, 10, 64)),
    *(("line", 20_000, d, 240, 0.9, tilts) for d in (4, 10, 64) for tilts in (64, 256)),
]


def seconds(work, repeats=5):
    work()
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        seconds.append(time.process_time() - start)
    return np.median(seconds)


@pytest.mark.parametrize(("name", "count", "d", "size", "sigma", "tilts"), CASES)
def test_route(report, name, count, d, size, sigma, tilts):
    x = normal_samples(count, d)
    model = ScoreEstimator(x, method=name if name in planner.METHODS else "dense", threads=1)
    sums, levels = backend_of(model).sums, np.full(size, sigma)
    queries = noise_exponents(noised(x, size, sigma), levels, np.sqrt(1 - levels**2), sums.box)
    v = np.outer(np.linspace(-1, 1, tilts), np.eye(d)[0])
    swept = tilt_exponents(v, np.zeros(tilts), sums.box) if tilts else None
    call = Call(sums.shard, sums.settings, size, queries, Request(line=Memo()), swept)

    def work():
        route = ROUTES[name](call)
        assert route.cost() < np.inf
        route.run()

    took = seconds(work)
    row = {"route": name, "samples": f"{count:,}", "d": d, "queries": size, "time": duration(took)}
    report(
        "Costs",
        row
        | {"time, as a multiple of the estimate": times(took * 1e9 / ROUTES[name](call).cost())},
    )


def test_fixed_costs(report):
    few, many = (ScoreEstimator(normal_samples(n, 2), threads=1) for n in (10, 10**6))
    u, logs = np.zeros((1, 2)), normal_samples(10**6, 1)[:, 0]
    small, scan = (
        seconds(lambda sigma=sigma: [few.denoise(u, sigma) for _ in range(1000)]) / 1000
        for sigma in (0.5, np.array([0.5]))
    )
    reweighing = seconds(lambda: many.reweight(logs).denoise(u, 0.5)) / len(logs)
    row = {"saved by the small route": duration(scan - small)}
    report("Fixed costs", row | {"new weights on a tree, a sample": duration(reweighing)})
