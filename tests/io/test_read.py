"""The reader that programs call, and the chains that it finds."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import mcscore

X = np.random.default_rng(0).standard_normal((6, 2))
FRAME = pd.DataFrame(X, columns=["a", "b"])


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def chains(frame):
    return frame.index.get_level_values("chain").tolist()


def test_notes_go_to_the_logger(caplog):
    pd.concat([FRAME, FRAME[:1].assign(a=np.nan)]).assign(c="x").to_csv("t.csv", index=False)
    pd.testing.assert_frame_equal(mcscore.io.read("t.csv"), FRAME, check_exact=True)
    assert {(r.name, r.levelname) for r in caplog.records} == {("mcscore.io", "WARNING")}
    assert "1 text column: c" in caplog.text and "dropped 1 row" in caplog.text


def test_errors_name_arguments():
    FRAME.to_csv("t.csv", index=False, sep=";", decimal=",")
    with pytest.raises(ValueError, match='row 2.*pass decimal=","'):
        mcscore.io.read("t.csv")
    assert_array_equal(mcscore.io.read(["t.csv"], decimal=","), X)
    pd.DataFrame(X).to_csv("t.csv", index=False)
    with pytest.raises(ValueError, match="pass header=True or header=False, or skip="):
        mcscore.io.read("t.csv")
    for options in ({"sep": "ab"}, {"encoding": "nope"}, {"skip": -1}):
        with pytest.raises(ValueError, match=f"^{[*options][0]}"):
            mcscore.io.read("t.csv", **options)


def test_chains_from_a_column_or_from_stan(caplog, cli):
    FRAME.assign(chain=[1, 2] * 3).to_csv("t.csv", index=False)
    found = mcscore.io.read("t.csv")
    assert found.index.tolist() == [(1, 0), (2, 0), (1, 1), (2, 1), (1, 2), (2, 2)]
    FRAME.assign(chain=1).to_csv("u.csv", index=False)
    assert chains(mcscore.io.read(["t.csv", "u.csv"])) == [0, 1] * 3 + [2] * 6
    for name in ("one.csv", "two.csv"):
        with open(name, "w") as file:
            file.write("# stan_version_major = 2\n" + FRAME.to_csv(index=False))
    assert chains(mcscore.io.read(["one.csv", "two.csv"])) == [0] * 6 + [1] * 6
    FRAME.assign(chain=X[:, 0]).to_csv("t.csv", index=False)
    assert list(mcscore.io.read("t.csv")) == ["a", "b", "chain"]
    FRAME.assign(chain=[1, 2, 1, None, 1, 2]).astype({"chain": str}).replace(
        {"1.0": "p", "2.0": "q"}
    ).to_csv("t.csv", index=False)
    with pytest.raises(ValueError, match="row 5: column 'chain' does not say"):
        mcscore.io.read("t.csv")
    assert "row 5: column 'chain' does not say" in cli("summary", "t.csv", "--chain", "chain").err


def test_shuffled_draws_are_labelled_in_the_order_drawn():
    FRAME.assign(chain=[2, 1, 1, 2, 1, 2], draw=[30, 20, 10, 10, 30, 20]).to_csv("t.csv")
    found = mcscore.io.read("t.csv")
    assert found.index.tolist() == [(2, 2), (1, 1), (1, 0), (2, 0), (1, 2), (2, 1)]
    assert_array_equal(found, X)


@pytest.mark.parametrize("group", [None, "posterior"])
def test_netcdf(group, cli, tmp_path):
    draws = xr.Dataset({"b": (("chain", "draw", "k"), X.reshape(2, 3, 2))}, {"k": ["é", "z"]})
    draws.to_netcdf("t.nc", group=group, engine="h5netcdf")
    found = mcscore.io.read("t.nc")
    assert list(found) == ["b[é]", "b[z]"] and chains(found) == [0, 0, 0, 1, 1, 1]
    assert_array_equal(found, X)
    assert "2 chains" in cli("summary", "t.nc").err
    (tmp_path / "bad.nc").write_text("a,b\n1,2\n")
    assert "bad.nc is damaged" in cli("summary", "bad.nc").err
