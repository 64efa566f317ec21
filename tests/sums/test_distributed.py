"""The sharded estimator, on worker processes."""

import gc
import io
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace

import dask.array as da
import labelled
import numpy as np
import pandas as pd
import pytest
from distributed import Client, KilledWorker, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from mcscore import ReliabilityWarning, ScoreEstimator, sensitivity
from mcscore._models.model import backend_of
from mcscore._runtime.memo import Memo
from mcscore._sums.dask import map_reduce
from mcscore._sums.local import LocalSums
from mcscore._sums.store import SampleStore
from mcscore._tilts.tilts import Tilts
from mcscore.distributed import ShardedEstimator

pytestmark = pytest.mark.filterwarnings("ignore::mcscore.ReliabilityWarning")

RNG = np.random.default_rng(0)
SIZES = (2500, 0, 700, 1, 1799)
X, U = np.sort(RNG.standard_normal((5000, 2)), axis=0), RNG.standard_normal((20, 2))
RNG.shuffle(X[:, 1])
WEIGHTS = RNG.random(5000) * np.repeat([1, 1, 0, 1, 1], SIZES)
# The last puts all the weight in the last block.
V = np.array([[0, 0], [0.3, -0.2], [-0.5, 0.1], [900, 0]])
# No row, one of no weight, one alone in its block, and others.
LEFT = np.array([-1, 2600, 3200, *RNG.integers(5000, size=17)])


def blocks(array):
    return da.from_array(array, chunks=(SIZES, *[1] * (array.ndim - 1)))


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def shards_held(client):
    def held(dask_worker):
        return {
            key: shard.threads
            for key, shard in dask_worker.data.items()
            if isinstance(shard, LocalSums)
        }

    return client.run(held)


def wait_until_freed(client):
    for _ in range(200):
        if not any(shards_held(client).values()):
            return True
        time.sleep(0.05)
    return False


def assert_same(found, expected):
    for name, value in vars(expected).items():
        if name.endswith("names"):
            assert getattr(found, name) == value
        elif value is not None:
            assert_allclose(getattr(found, name), value, rtol=1e-8, atol=1e-9, err_msg=name)


def test_classes_groups_and_patches(client):
    x = np.random.default_rng(1).standard_normal((5000, 2, 3))
    u, rows = x[:20] + 0.3, np.arange(5000)
    # Classes are missing from some blocks, and groups span them.
    options = {"weights": WEIGHTS, "labels": rows // 2000, "groups": rows % 7}
    asked = {"label": np.arange(20) % 4 - 1, "exclude": LEFT}

    def answers(p):
        found = p.evaluate(u, 0.6, top=2, stderr=True, covariance=True, **asked)
        yield from (found.denoised, found.log_density, found.top_rows, found.stderr)
        yield from (found.covariance, *p.nearest(u, **asked), p.denoise(u, 0, **asked))
        yield p.local(3, combine="average", equivariant=True).denoise(u, 0.2, **asked)
        yield p.local(1).sample(2, steps=2, noise=u[:2], label=1).shape

    with ShardedEstimator(blocks(x), **options | {"labels": blocks(rows // 2000)}) as sharded:
        both = (answers(p.tilt(0.2)) for p in (sharded, ScoreEstimator(x, **options)))
        for found, wanted in zip(*both, strict=True):
            assert_allclose(found, wanted, rtol=1e-8, atol=1e-9)
        with pytest.raises(ValueError, match="label 1 leaves no sample"):
            sharded.reweight(np.where(rows < 2000, 0, -np.inf)).local(1).denoise(u, 0.5, label=1)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "dense"},
        {"method": "tree"},
        {"method": "pruned", "scale": 2, "shift": 1},
        {"grad_log_p": -X},
    ],
)
def test_whole_interface(client, options):
    local = ScoreEstimator(X, weights=WEIGHTS, **options).tilt(0.1, 0.1)
    with ShardedEstimator(blocks(X), weights=blocks(WEIGHTS), **options) as whole:
        sharded = whole.tilt(0.1, 0.1)
        for ask in [
            lambda m: m.evaluate(U, 0.4, covariance=True, stderr=True),
            lambda m: m.tilt(V[-1]).evaluate(U, 1),
            lambda m: m.evaluate(
                U, 0.05, top=9, entropy=True, variance=True, of=X**2, exclude=LEFT
            ),
            lambda m: m.sweep(U, [0.3, 1], v=V, stderr=True),
            lambda m: m.summary(v=V),
            lambda m: m.summary(v=V, of=X**2),
        ]:
            assert_same(ask(sharded), ask(local))
        assert_array_equal(sharded.denoise(U, 0), local.denoise(U, 0))
        assert_allclose(sharded.log_weights.compute(), local.log_weights, atol=1e-10)
        assert_allclose(
            sharded.tilt_to_mean([0.5, 0.2]).v, local.tilt_to_mean([0.5, 0.2]).v, atol=1e-8
        )
        assert_allclose(*(m.sample(9, steps=5, rng=0) for m in (sharded, local)), atol=1e-6)
        draws = sharded.draw(20_000, rng=0)
        assert_allclose(draws[:5000].mean(axis=0), local.summary().mean[0], atol=0.06)
        assert_array_equal(draws, sharded.draw(20_000, rng=0))


def test_changes_and_errors_after_a_fit(client):
    x, options = RNG.permutation(X), {"method": "dense", "chains": np.arange(4).repeat(1250)}
    local = ScoreEstimator(x, weights=WEIGHTS, **options)
    with ShardedEstimator(da.from_array(x, (3000, 2)), weights=WEIGHTS, **options) as sharded:
        for ask in [
            lambda m, y: m.summary(log_ratio={"a": 0, "b": y / 4}, of={"y": y**2}, baseline="a"),
            lambda m, y: m.tilt_to_mean([0.2, np.nan]).reweight(y / 9).summary(v=V[:2], baseline=1),
        ]:
            assert_same(ask(sharded, da.from_array(x[:, 1])), ask(local, x[:, 1]))
        with pytest.raises(ValueError, match="a ShardedEstimator has none"):
            sensitivity(sharded, x[:, 0])


def test_lines_of_tilts(client):
    x, u, t = RNG.standard_normal((5000, 5)), RNG.standard_normal((400, 5)), np.linspace(0, 1, 120)
    powers = np.where(x[:, 0] > -1, np.outer(t, -np.abs(x[:, 1])), -np.inf)
    powers[:, 3200:] = -np.inf  # which leaves two shards nothing
    local = ScoreEstimator(x, weights=WEIGHTS, method="dense")
    with ShardedEstimator(blocks(x), weights=blocks(WEIGHTS)) as sharded:
        for tilts in ({"s": t}, {"log_ratio": powers}):
            found, wanted = (m.sweep(u, 0.6, **tilts, stderr=True) for m in (sharded, local))
            assert_allclose(found.stderr, wanted.stderr, rtol=1e-6)
            assert_same(found, replace(wanted, stderr=None, score_stderr=None))
        assert (
            len(backend_of(sharded).lines(Tilts(np.zeros((120, 5)), t), 400, 0.7, 120, Memo())) == 1
        )


@pytest.mark.parametrize("method", ["tree", "pruned"])
def test_new_weights_names_and_quantiles(client, method):
    options = {"method": method, "names": ["a", "b"]}
    local = ScoreEstimator(X, weights=WEIGHTS, **options)
    ratios = np.array([np.where(X[:, 0] > 1, X[:, 1], -np.inf), np.sin(X[:, 0]) - 1e3])
    of, levels = np.column_stack([X[:, 1].round(), np.exp(9 * X[:, 0])]), [0, 0.05, 0.5, 1]
    with ShardedEstimator(blocks(X), weights=blocks(WEIGHTS), **options) as sharded:
        for ask in [
            lambda m: m.summary(v={"b": 0.2}, log_ratio=ratios, quantiles=levels),
            lambda m: m.summary(of=of, quantiles=0.9),
            lambda m: m.sweep(U, 0.4, log_ratio=ratios),
            lambda m: m.reweight(ratios[0]).evaluate(U, 0.1, top=2, covariance=True),
        ]:
            assert_same(ask(sharded), ask(local))
        ours = sharded.reweight(da.from_array(ratios[0], 999)).tilt(0.1).observe({"b": 1}, 2)
        expected = local.reweight(ratios[0]).tilt(0.1).observe({"b": 1}, 2)
        assert_allclose(ours.log_weights.compute(), expected.log_weights, atol=1e-10)
        assert_array_equal(ours.denoise(U, 0), expected.denoise(U, 0))
        assert ours.draw(99, rng=0)[:, 0].min() > 1
        with pickle.loads(pickle.dumps(ours)) as twin:
            assert_same(twin.summary(), expected.summary())
            assert twin.names == ("a", "b")
    assert wait_until_freed(client)
    with pytest.raises(ValueError, match="closed"):
        ours.score(U, 0.5)


def test_a_smoothed_model_outlives_its_shards(client):
    local = ScoreEstimator(X, weights=WEIGHTS).tilt(0.2)
    with ShardedEstimator(blocks(X), weights=blocks(WEIGHTS)) as sharded:
        fits = [sharded.tilt(0.2).smooth(size) for size in (1, 3)]
    for found, size in zip(fits, (1, 3), strict=True):
        assert_allclose(found.score(U, 0.1), local.smooth(size).score(U, 0.1), atol=1e-6)
        assert_allclose(found.summary(v=V[:3]).ess, local.summary(v=V[:3]).ess)


@pytest.mark.parametrize("chains", [np.zeros(4000), np.arange(4000) % 4])
def test_a_smoothed_model_keeps_the_chains(client, chains):
    x = lfilter([1], [1, -0.95], np.random.default_rng(0).standard_normal(4000))
    with ShardedEstimator(da.from_array(x, chunks=1500), chains=chains) as sharded:
        found = sharded.smooth(1).summary()
    wanted = ScoreEstimator(x, chains=chains).summary()
    assert found.ess == pytest.approx(wanted.ess) and found.ess < 1000
    assert found.stderr == pytest.approx(wanted.stderr) and found.reliable == wanted.reliable


@pytest.mark.parametrize(("shift", "kept"), [(0, True), (0.05, False)])
def test_gradients_are_checked_over_every_block(client, shift, kept):
    x = da.from_array(np.random.default_rng(0).standard_normal(60_000), chunks=7000)
    with ShardedEstimator(x, grad_log_p=shift - x, weights=da.arange(60_000) > 9000) as sharded:
        assert (sharded.evaluate(1, 0.5, stderr=True).stderr < 1e-4) == kept


def test_a_client_that_is_not_the_current_one(client):
    code = (
        "import dask.array as da, distributed, mcscore.distributed as m\n"
        f"client = distributed.Client({client.scheduler.address!r}, set_as_default=False)\n"
        "x = da.arange(9, chunks=4)\n"
        "with m.ShardedEstimator(x[x > 1], weights=x[x > 1], client=client) as p:\n"
        "    print(p.denoise(0, 1))"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert float(run.stdout) == pytest.approx(203 / 35), run.stderr


def test_unknown_sizes_float32_and_pickling(client):
    images = da.from_array(X.reshape(-1, 2, 2), chunks=900)
    with ShardedEstimator(images[images[:, 0, 1] > 0], dtype="float32", client=client) as model:
        expected = (
            ScoreEstimator(model.samples.compute()).tilt(0.2).denoise(U.reshape(-1, 2, 2), 0.6)
        )
        with pickle.loads(pickle.dumps(model.tilt(0.2))) as twin:
            found = twin.denoise(U.reshape(-1, 2, 2), 0.6)
    assert found.dtype == np.float32
    assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("bad", ["samples", "weights", "all weights"])
def test_same_errors_as_one_machine(client, bad):
    x, weights = X.copy(), WEIGHTS * (bad != "all weights")
    x[[3000, 4000], 1] = np.nan if bad == "samples" else 0
    weights[4000] = -1 if bad == "weights" else 0
    with pytest.raises(ValueError) as local:
        ScoreEstimator(x, weights=weights)
    with pytest.raises(ValueError) as sharded:
        ShardedEstimator(blocks(x), weights=blocks(weights))
    assert str(sharded.value) == str(local.value)


def test_shards_stay_put_until_closed(client):
    assert wait_until_freed(client)
    model = ShardedEstimator(da.random.default_rng(0).normal(size=(40_000, 4), chunks=(5000, 4)))
    before = shards_held(client)
    for _ in range(2):
        model.sweep(np.zeros((200, 4)), 0.5, s=np.linspace(0, 1, 30))
    assert shards_held(client) == before
    assert [threads for held in before.values() for threads in held.values()] == [1] * 8
    assert all(before.values())
    model.close()
    assert wait_until_freed(client)
    with pytest.raises(ValueError, match="closed"):
        model.tilt(1).score(np.zeros(4), 0.5)


@pytest.mark.parametrize("suffix", [".npy", ".parquet"])
@pytest.mark.parametrize("command", ["summary", "sweep"])
def test_command_line(client, cli, tmp_path, suffix, command):
    frame = pd.DataFrame(
        np.column_stack([X, X[:, 0] ** 2, WEIGHTS]), columns=["x0", "x1", "x2", "x3"]
    )
    frame.iloc[17, 1] = np.nan
    paths = [tmp_path / f"part[{k}]{suffix}" for k in range(2)]
    for path, part in zip(paths, [frame[:3000], frame[3000:]], strict=True):
        np.save(path, part) if suffix == ".npy" else part.to_parquet(path, row_group_size=700)
    arguments = [
        command,
        *paths,
        "--v",
        "x0=0,0.5",
        "--weights",
        "x3",
        "--report",
        "x2",
        "--standardize",
        *["--prior", "x2=gamma(2,1)", "--new-prior", "x2=gamma(2,1:2:2)", "--quantiles", "0.1,0.9"],
    ]
    cluster = ["--scheduler", client.scheduler.address, "--plot", tmp_path / "p.png"]
    # The rows are sorted, so without the option they are taken as a chain. The dropped row keeps
    # its place on a cluster, which moves the ends of the chain's blocks by one.
    for option, rtol in [([], 0.02), (["--independent"], 1e-5)][command == "sweep" :]:
        local, remote = (cli(*arguments, *option, *where) for where in ([], cluster))
        assert remote.code == 0 and "dropped 1 row of 5,000" in remote.err
        tables = (pd.read_csv(io.StringIO(run.out), sep=r"\s+") for run in (remote, local))
        pd.testing.assert_frame_equal(*tables, check_dtype=False, rtol=rtol, atol=1e-9)
    if command == "sweep":  # the draws behind the note differ, so its figures only nearly agree
        figures = (re.search(r"size (\S+), error (\S+)", run.err) for run in (remote, local))
        assert_allclose(*(np.array(found.groups(), float) for found in figures), rtol=0.4)


@pytest.mark.parametrize(
    ("index", "name"),
    [
        (pd.Index(X[:, 0], name="a"), "a"),
        (pd.Index(X[:, 0]), "index"),
        (pd.RangeIndex(7, 10_007, 2, name="step"), "step"),
        (pd.MultiIndex.from_arrays([X[:, 0], WEIGHTS], names=["a", None]), "index,a"),
    ],
    ids=["named", "unnamed", "range", "two levels"],
)
def test_a_parquet_index_as_a_column(client, cli, tmp_path, index, name):
    path, out = tmp_path / "t.parquet", tmp_path / "out.npz"
    pd.DataFrame(X, index).to_parquet(path, row_group_size=700)
    arguments = ["summary", path, "--columns", f"x1,{name}", "--out", out]
    assert cli(*arguments, "--scheduler", client.scheduler.address).code == 0
    expected = [X[:, 1].mean(), *index.to_frame().mean()[::-1]]
    assert_allclose(np.load(out)["mean"][0], expected)


def test_a_samplers_parquet_file(client, cli, tmp_path):
    path, out = tmp_path / "t.parquet", tmp_path / "out.npz"
    frame = pd.DataFrame({"a": X[:, 1], "gappy": np.where(X[:, 1] > 0, X[:, 0], np.nan)})
    marks = {"draw": np.arange(5000), "divergent__": 1 * (np.arange(5000) >= 4993)}
    frame.assign(**marks).to_parquet(path, row_group_size=2600)
    arguments = ["summary", path, "--out", out, "--scheduler", client.scheduler.address]
    assert "7 of 5,000 draws are divergent" in cli(*arguments).err
    assert_allclose(np.load(out)["mean"][0], frame.mean())
    frame.assign(chain=1, **marks).sample(frac=1, random_state=0).to_parquet(path)
    assert "are shuffled" in cli(*arguments).err


def test_quantities_and_ratios_of_unknown_sizes(client):
    x, kept = blocks(X), X[X[:, 1] > 0]
    x, local = x[x[:, 1] > 0], ScoreEstimator(kept)
    with ShardedEstimator(x) as model:
        assert_same(model.evaluate(U, 0.5, of=x**2), local.evaluate(U, 0.5, of=kept**2))
        assert_same(
            model.reweight(-x[:, 1]).summary(of=x[:, 0]),
            local.reweight(-kept[:, 1]).summary(of=kept[:, 0]),
        )
        with pytest.raises(ValueError, match=rf"a row for each sample; found \({len(kept) - 1},"):
            model.summary(of=x[x[:, 1] < kept[:, 1].max()])


def test_shards_that_were_spilled_are_loaded_one_at_a_time(client, monkeypatch):
    def spill_above(size, dask_worker):
        dask_worker.data.n = size

    def in_memory(shard):
        return sum(type(thing) is SampleStore for thing in gc.get_objects())

    assert wait_until_freed(client)
    client.run(gc.collect)
    monkeypatch.setattr(map_reduce, "_TASK_BYTES", 1, raising=False)
    usual = min(client.run(lambda dask_worker: dask_worker.data.n).values())
    client.run(spill_above, 1000)
    try:
        with ShardedEstimator(da.from_array(X, (1000, 2))) as model:
            assert model._sharded.reduce(in_memory, max) == 1
            assert_same(model.evaluate(U, 0.3), ScoreEstimator(X).evaluate(U, 0.3))
    finally:
        client.run(spill_above, usual)


def test_closing_leaves_the_client_working(client):
    with ShardedEstimator(blocks(X)) as model:
        # As just after a call: the scheduler knows a task on a shard, which only a merge wants.
        merge = client.submit(str, client.submit(type, model._sharded._futures[0]))
        merge.result()
    assert client.submit(len, merge).result(timeout=20) == len(str(LocalSums))
    with ShardedEstimator(blocks(X)) as model:
        assert_allclose(model.denoise(U[0], 1), X.mean(axis=0))


def test_a_new_estimator_uses_a_worker_that_joined_later(client):
    assert wait_until_freed(client)
    x = da.random.default_rng(0).normal(size=(9000, 2), chunks=(500, 2))
    with ShardedEstimator(x) as first:
        client.cluster.scale(3)
        client.wait_for_workers(3)
        expected = first.denoise(U, 0.5)
    assert wait_until_freed(client)
    with ShardedEstimator(x) as second:
        assert [bool(held) for held in shards_held(client).values()] == [True] * 3
        assert_allclose(second.denoise(U, 0.5), expected)
    client.cluster.scale(2)
    while len(client.nthreads()) > 2:
        time.sleep(0.05)


def test_worker_killed_in_mid_sweep(client):
    x = da.random.default_rng(1).normal(size=(200_000, 4), chunks=(25_000, 4))
    points, s = RNG.standard_normal((300, 4)), np.linspace(0, 1, 60)
    expected = ScoreEstimator(x.compute()).sweep(points, 0.5, s=s)
    victim, pid = next(iter(client.run(os.getpid).items()))

    def kill_when_busy():
        while not any(str(key).startswith("_call_here") for key in client.processing()[victim]):
            time.sleep(0.005)
        os.kill(pid, signal.SIGKILL)

    with ShardedEstimator(x, client=client) as model:
        killer = threading.Thread(target=kill_when_busy, daemon=True)
        killer.start()
        found = model.sweep(points, 0.5, s=s)
    assert not killer.is_alive() and victim not in client.nthreads()
    assert_same(found, expected)


def test_a_call_that_always_kills_its_worker_is_given_up(client, monkeypatch, tmp_path):
    def crash(shard):
        with open(tmp_path / "crashes", "a") as file:
            file.write("x")
        if (tmp_path / "crashes").stat().st_size < 4:  # so that retrying for ever cannot hang
            os._exit(1)

    monkeypatch.setattr(client.cluster.scheduler, "allowed_failures", 1)
    with ShardedEstimator(da.from_array(X)) as model:
        with pytest.raises(KilledWorker, match="on 2 different workers"):
            model._sharded.reduce(crash, list)
        assert (tmp_path / "crashes").read_text() == "xx"
        assert_allclose(model.denoise(U[0], 1), X.mean(axis=0))


@pytest.mark.parametrize("form", ["grid", "columns"])
def test_labels_in_any_order(client, form, rng):
    import dask.dataframe as dd

    def lazy(form):
        draws = labelled.in_any_order(form, rng)
        return draws.chunk(chain=1) if form == "grid" else dd.from_pandas(draws, npartitions=3)

    logs, ratio = lazy("grid")["mu"] / 9, -(labelled.in_any_order("table", rng)["mu"] ** 2) / 9
    with ShardedEstimator(lazy(form), log_weights=logs) as model:
        found = model.summary(v={"tau": 0.1, "mu": 0.2}, log_ratio=ratio, of=lazy("columns"))
        labelled.assert_same_summary(found, labelled.EXPECTED)


def test_frames_go_by_name(client, rng):
    import dask.dataframe as dd

    local = pd.DataFrame(rng.standard_normal((2000, 2)) * [1, 3], columns=["a", "b"])
    frame = dd.from_pandas(local, npartitions=2)
    with ShardedEstimator(frame, grad_log_p=(-frame / [1, 9])[["b", "a"]]) as model:
        assert_allclose(model.score([1, 1], 0.3), [-1, -0.121], atol=0.02)
    with ShardedEstimator(frame) as model:
        assert_same(
            model.reweight(frame.a).summary(), ScoreEstimator(local).reweight(local.a).summary()
        )
        weights = model.reweight(frame.a).log_weights
    assert_allclose(weights.compute(), ScoreEstimator(local, log_weights=local.a).log_weights)


def test_frames_go_by_their_index(client, rng):
    import dask.dataframe as dd

    local = pd.DataFrame(rng.standard_normal((2000, 2)), columns=["a", "b"])
    frame, mean = dd.from_pandas(local, 2), np.average(local, axis=0, weights=np.exp(local.a))
    with ShardedEstimator(frame, log_weights=frame.sort_values("a").a) as model:
        assert_allclose(model.summary().mean[0], mean)
    with ShardedEstimator(frame.sort_values("b"), log_weights=local.a) as model:
        assert_allclose(model.summary().mean[0], mean)
    with ShardedEstimator(frame[["a"]]) as model:
        assert_allclose(model.summary(log_ratio=local.a.iloc[::-1]).mean[0], mean[0])
        with pytest.raises(ValueError, match="either order"):
            model.reweight(local.b.iloc[::-1])


def test_rows_in_order_and_a_fill(client, rng):
    x = lfilter([0.19**0.5], [1, -0.9], rng.standard_normal((2, 6000))).T
    x[4000] = 1e20
    local = ScoreEstimator(x).tilt([0.2, -0.3])
    with ShardedEstimator(da.from_array(x, (2500, 2))) as whole, pytest.warns(ReliabilityWarning):
        for ask in [
            lambda m: m.summary(quantiles=[0.2, 0.5]),
            lambda m: m.evaluate(U[:6], [1, 0.9, 0.5] * 2, stderr=True, exclude=9),
        ]:
            assert_same(ask(whole.tilt([0.2, -0.3])), ask(local))
    with ShardedEstimator(da.from_array(x, (2500, 2)), chains=False) as whole:
        assert whole.summary(s=1e-3).stderr.max() < 0.015
