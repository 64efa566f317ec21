"""Scaling and overhead on local clusters of one-thread worker processes."""

import pickle
from contextlib import contextmanager

import dask.array as da
import numpy as np
from common import duration, normal_samples, ratio, repeated
from distributed import Client, LocalCluster

from mcscore._kernels.score.records import Exponents
from mcscore._sums.averages import empty_averages
from mcscore.distributed import ShardedEstimator

POINTS, TILTS = normal_samples(256, 10), 0.1 * normal_samples(32, 10)


@contextmanager
def sharded(workers, count):
    samples = da.random.default_rng(0).standard_normal((count, 10), chunks=(count // 8, 10))
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=workers, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
        ShardedEstimator(samples, client=client) as model,
    ):
        yield model, client


def sweep(model):
    return lambda: model.sweep(POINTS, 0.7, v=TILTS).score


def traffic(client):
    """Count the bytes that workers have sent each other, and the shards that they have built."""

    def counts(dask_worker):
        built = [event for event in dask_worker.state.log if "put-in-memory" in event]
        return dask_worker.transfer_outgoing_bytes_total, sum("mcscore" in str(e[0]) for e in built)

    return np.sum(list(client.run(counts).values()), axis=0)


def test_two_workers(race, report):
    with sharded(1, 800_000) as (one, _), sharded(2, 800_000) as (two, client):
        seconds, results = race(sweep(two), {"one": sweep(one)}, rounds=4)
        before = traffic(client)
        sweep(two)()
        moved, built = traffic(client) - before
    np.testing.assert_allclose(results["ours"], results["one"], rtol=0, atol=1e-9)
    assert before[1] == 8
    row = {"one worker": duration(seconds["one"]), "two": duration(seconds["ours"])}
    row |= {"two are": ratio(seconds["one"] / seconds["ours"]), "shards rebuilt": built}
    row["bytes between workers"] = f"{moved:,}"
    report("Dask: a sweep of 32 tilts and 256 points over 800,000 samples, d = 10", row)


def test_overhead(race, report):
    with sharded(2, 800) as (model, _):
        seconds, _ = race(repeated(lambda: model.score(POINTS, 0.7), 20), {})
    column = POINTS[:, 0].copy()
    sent = Exponents(POINTS, POINTS.copy(), column), empty_averages(*POINTS.shape)
    row = {"a call": duration(seconds["ours"] / 20)}
    for name, message in zip(["bytes to each worker", "bytes from each"], sent, strict=True):
        row[name] = f"{len(pickle.dumps(message)):,}"
    report("Dask: 256 queries with almost no samples, d = 10, two workers", row)
