"""Starting a process, compiling, and reading a large file."""

import os
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
import pytest
from common import duration, normal_samples, ratio

from mcscore._cli.comparison import timed
from mcscore._cli.selection import Selection, local_samples
from mcscore.io._files import read_table
from mcscore.io._table import Dialect

SCORE = "x = np.random.rand(50_000, {}); mcscore.ScoreEstimator(x).score(x[:64], 0.5)"
JOBS = {
    "import alone": "",
    "dense kernel": SCORE.format(10),
    "dense kernel and a sweep": "x = np.random.randn(9000, 10); m = mcscore.ScoreEstimator(x); "
    "m.denoise(x[:256], 0.5); m.sweep(x[:256], 0.5, s=np.linspace(0, 1, 32))",
    "tree": SCORE.format(2),
    "ROLL": "from mcscore import roll; x = np.random.rand(999); roll.loss(x, x > 0.8)",
}


@pytest.mark.parametrize("job", JOBS)
def test_first_result(race, report, job, tmp_path):
    def process(cache):
        command = [sys.executable, "-c", f"import mcscore, numpy as np; {JOBS[job]}"]
        subprocess.run(command, env=os.environ | {"NUMBA_CACHE_DIR": str(cache)}, check=True)

    cold = {"cold": lambda: process(tempfile.mkdtemp(dir=tmp_path))}
    seconds, _ = race(lambda: process(tmp_path), cold, rounds=3)
    row = {"job": job, "first ever": duration(seconds["cold"]), "later": duration(seconds["ours"])}
    report("A new process, from start to exit", row)


def test_compiling_everything(report, tmp_path):
    command = [sys.executable, "-m", "mcscore", "compile"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    seconds, _ = timed(lambda: subprocess.run(command, env=environment, check=True))
    report("mcscore compile, with an empty cache", {"one run": duration(seconds)})


def test_million_rows(race, report, tmp_path):
    x, path = normal_samples(10**6, 4), tmp_path / "large.csv"
    pd.DataFrame(x, columns=list("abcd")).to_csv(path, index=False)
    everything = Selection([], None, None, False, [])
    seconds, results = race(
        lambda: local_samples(read_table(path, Dialect()), everything).x,
        {"pandas": lambda: pd.read_csv(path)},
        rounds=3,
    )
    np.testing.assert_array_equal(results["ours"], x)
    row = {"read and checked": duration(seconds["ours"])}
    report(
        "A CSV of a million rows and four columns",
        row | {"against bare pandas": ratio(seconds["pandas"] / seconds["ours"])},
    )
