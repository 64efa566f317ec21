"""Files that a release wrote still open, and new ones only add keys and columns at the end.

`stored/` holds format 1, as these commands wrote it from `input.csv`. Never write it again.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mcscore

FOLDER = Path(__file__).parent / "stored"
TILTS = "--columns a,b --v a=0,0.2 --prior b=normal(0,5) --new-prior b=normal(0,4) --independent"
COMMANDS = {
    "summary": f"{TILTS} --quantiles 0.5",
    "sweep": f"{TILTS} --grid 2",
    "sample": "--columns a,b -n 5 --seed 0",
    "roll": "--scores a --labels label --bandwidth 0.3",
}


def contents(path):
    if path.suffix == ".csv":
        return {name: column.to_numpy() for name, column in pd.read_csv(path).items()}
    return dict(np.load(path)) if path.suffix == ".npz" else {"": np.load(path)}


@pytest.mark.parametrize("name", [p.name for c in COMMANDS for p in sorted(FOLDER.glob(f"{c}.*"))])
def test_new_files_begin_as_the_released_ones_do(name, cli, tmp_path):
    command = Path(name).stem
    run = cli(command, FOLDER / "input.csv", *COMMANDS[command].split(), "--out", tmp_path / name)
    assert run.code == 0, run.err
    old, new = contents(FOLDER / name), contents(tmp_path / name)
    assert list(new)[: len(old)] == list(old)
    for key, array in old.items():
        assert (new[key].dtype, new[key].shape) == (array.dtype, array.shape), key
        if array.dtype.kind == "f":
            assert_allclose(new[key], array, rtol=1e-6, atol=1e-9, err_msg=key)
        else:
            assert_array_equal(new[key], array, err_msg=key)


@pytest.mark.parametrize("suffix", [".csv", ".npy", ".npz"])
def test_released_samples_are_read_whole(suffix):
    assert_array_equal(mcscore.io.read(FOLDER / f"sample{suffix}"), np.load(FOLDER / "sample.npy"))
