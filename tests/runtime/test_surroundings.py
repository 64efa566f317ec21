"""Forks, faulty kernel caches, flushed subnormals and limits on processor time."""

import errno
import multiprocessing
import os
import tempfile
import threading

import numba
import numpy as np
import pytest
from numba.core.caching import IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock

from mcscore import ScoreEstimator
from mcscore._cli import compile as compile_command
from mcscore._runtime import cache, threads
from mcscore._runtime.jit import kernel
from mcscore._runtime.quota import cpu_quota
from mcscore._sums.store import SampleStore

X = np.random.default_rng(0).standard_normal((100, 2))

forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def compiles(half=21):
    """Run a kernel as a new process would, and say whether it had to be compiled."""

    def double(x):
        return 2 * x

    doubled = kernel(double)
    assert repr(doubled(half)) == repr(2 * half)
    return not doubled.stats.cache_hits


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Give the cache's folder, and put back the record of those in use afterwards."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "reload_config", lambda: None)
    used = set(cache.folders_used)
    yield tmp_path
    cache.folders_used.intersection_update(used)


def failing(number):
    def fail(*arguments, **options):
        raise OSError(number, os.strerror(number))

    return fail


def test_a_read_only_cache_is_used(folder, monkeypatch):
    assert compiles()
    # Permissions do not bind root, so Numba's trial write is made to fail.
    monkeypatch.setattr(tempfile, "TemporaryFile", failing(errno.EROFS))
    assert not compiles()


def test_what_a_read_only_cache_lacks_is_kept_elsewhere(folder, monkeypatch, tmp_path_factory):
    def only_at_home(dir):
        return open(os.devnull) if dir.startswith(home) else failing(errno.EROFS)()

    assert compiles()
    for path in folder.rglob("*.nbc"):
        path.unlink()
    home = str(tmp_path_factory.mktemp("home"))
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, home)
    monkeypatch.setattr(tempfile, "TemporaryFile", only_at_home)
    assert [compiles(), compiles()] == [True, False]
    assert not list(folder.rglob("*.nbc"))


def test_a_full_disk_stops_only_the_compile_command(folder, monkeypatch, cli):
    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", failing(errno.ENOSPC))
    assert compiles()
    monkeypatch.setattr(compile_command, "_run_kernels", compiles)
    run = cli("compile")
    assert run.code == 2 and "NUMBA_CACHE_DIR" in run.err


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_truncated_file_is_replaced(folder, pattern, kept):
    assert compiles()
    [path] = folder.rglob(pattern)
    os.truncate(path, int(kept * path.stat().st_size))
    assert [compiles(), compiles()] == [True, False]


def test_an_index_that_names_another_kernels_file_is_not_believed(folder, monkeypatch):
    assert compiles(21) and compiles(0.25)
    [index] = folder.rglob("*.nbi")
    os.truncate(index, 0)
    with monkeypatch.context() as full_disk:  # with room for the index, but not for the code
        full_disk.setattr(IndexDataCacheFile, "_save_data", failing(errno.ENOSPC))
        assert compiles(0.25)
    assert [compiles(0.25), compiles(0.25), compiles(21), compiles(21)] == [True, False] * 2


def succeeds_in_a_fork(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(30)
    child.kill()
    return child.exitcode == 0


@forks
@pytest.mark.parametrize(("owner", "name"), [(SampleStore, "_survey"), (np, "ones_like")])
def test_a_fork_or_a_thread_builds_while_another_thread_does(monkeypatch, owner, name):
    """The other thread is held up as it lays out samples, or as it works out the noise."""
    entered, leave, usual = threading.Event(), threading.Event(), getattr(owner, name)

    def held_up(*arguments):
        if threading.current_thread() is builder:
            entered.set()
            leave.wait(60)
        return usual(*arguments)

    def build():
        found = ScoreEstimator(X, method="dense").evaluate(X, 0.5)
        np.testing.assert_array_equal(found.noise, -0.5 * found.score)

    build()  # so that no wait below includes compiling
    monkeypatch.setattr(owner, name, held_up)
    builder = threading.Thread(target=build)
    builder.start()
    assert entered.wait(30)
    build()
    forked, overlapped = succeeds_in_a_fork(build), builder.is_alive()
    leave.set()
    builder.join()
    assert forked and overlapped


@forks
def test_a_fork_while_another_thread_compiles(folder):
    locked, forking = threading.Event(), threading.Event()

    def hold_the_lock():
        with global_compiler_lock:
            locked.set()
            forking.wait()
            compiles()

    os.register_at_fork(before=forking.set)  # runs before the hooks that were registered earlier
    compiler = threading.Thread(target=hold_the_lock)
    compiler.start()
    locked.wait()
    assert succeeds_in_a_fork(compiles)
    compiler.join()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_float16_where_subnormals_are_flushed(dtype):
    torch = pytest.importorskip("torch")
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    every = every[np.isfinite(every)].reshape(-1, 128)
    exact, tiny = every.astype(float), np.full((20, 100), 3e-5, np.float16)
    tiny[0], mean = 0, 0.95 * float(tiny[1, 0])
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor cannot flush")
    try:
        read = ScoreEstimator(every, dtype=dtype, threads=1).denoise(exact, 1e-12, alpha=1)
        found = ScoreEstimator(tiny, dtype=dtype, threads=1).denoise(np.zeros((8, 100)), 1, alpha=1)
    finally:
        torch.set_flush_denormal(False)
    np.testing.assert_allclose(read, exact, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(found, mean, rtol=1e-4)


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "5000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "800000 100000"}, 3),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/1f\n0::/", version_1("cpu,cpuacct", 400_000), 4),
        ("3:cpuacct,cpu:/", version_1("cpu,cpuacct", 200_000), 2),
        ("3:cpu,cpuacct:/a", version_1("cpuacct,cpu/a", 200_000), 2),
        ("3:cpuacct,cpu:/", version_1("cpu", 200_000), 2),
        ("1:cpu:/a", version_1("cpu", -1) | version_1("cpu/a", 150_000), 2),
        ("1:cpu:/", version_1("cpu", -1), 64),
        (None, {}, 64),
    ],
)
def test_a_cpu_quota_is_honoured(tmp_path, monkeypatch, groups, files, cores):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups} if groups else {}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.setattr(threads, "cpu_quota", lambda: cpu_quota(tmp_path))
    assert threads.usable_cores() == cores
