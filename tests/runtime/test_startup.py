"""Importing, and the kernel cache, each in a new process."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import mcscore
from mcscore._runtime import jit

THRESHOLD = "from mcscore import roll; print(roll.cdf([0.0], 1.0, 1.0))"


def python(code, cwd=None, **environment):
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | environment
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, check=True
    ).stdout


def copy_package(folder):
    ignored = shutil.ignore_patterns("__pycache__")
    return Path(shutil.copytree(Path(mcscore.__file__).parent, folder / "mcscore", ignore=ignored))


def test_import_is_light():
    loaded = python(
        "import sys, mcscore, mcscore.roll\n"
        "from mcscore._kernels.score.dense.narrow import dense_sums\n"
        "assert not dense_sums.signatures\n"
        "print(*sys.modules)"
    ).split()
    heavy = {"matplotlib", "pandas", "torch", "dask", "distributed", "KDEpy", "rich", "typer"}
    assert "mcscore" in loaded and not heavy & set(loaded)


def test_an_edit_to_a_callee_never_runs_stale_code(tmp_path):
    source = copy_package(tmp_path) / "_runtime/exp.py"
    before = python(THRESHOLD, tmp_path)
    assert list(tmp_path.rglob("*.nbi"))
    source.write_text(source.read_text().replace("0.6931471805599462", "0.5"))
    assert python(THRESHOLD, tmp_path) != before


def test_every_folder_of_kernels_is_hashed(tmp_path, monkeypatch):
    package = copy_package(tmp_path)
    monkeypatch.setattr(jit, "__file__", str(package / "_runtime/jit.py"))
    folders = {path.parent for path in package.glob("_kernels/**/*.py")} | {package / "_runtime"}
    digests = {jit._DIGEST}
    assert jit._source_digest() in digests
    for folder in folders:
        (folder / "added.py").write_text("# a change")
        digests.add(jit._source_digest())
    assert len(digests) == len(folders) + 1 >= 5


def test_no_writable_cache_and_no_vector_instructions(tmp_path):
    # A file in a folder's place stops even root from writing there.
    for module in list(copy_package(tmp_path).glob("_kernels/**/__init__.py")):
        module.with_name("__pycache__").touch()
    (blocked := tmp_path / "home").touch()
    code = (
        "import numpy as np, mcscore\n"
        "x = np.random.default_rng(0).normal(size=(999, 2))\n"
        "found = mcscore.ScoreEstimator(x, method='dense').denoise(x[:50], 0.3)\n"
        "print(np.abs(found - mcscore.naive.denoise(x, x[:50], 0.3)).max())"
    )
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(blocked))
    assert float(python(code, tmp_path, NUMBA_CPU_NAME="generic", **homes)) < 1e-12
    assert not list(tmp_path.rglob("*.nbi"))


def test_module_runs_the_command_line():
    run = subprocess.run(
        [sys.executable, "-m", "mcscore", "--version"], capture_output=True, text=True
    )
    assert run.stdout == f"mcscore {mcscore.__version__}\n"
