"""Files from samplers and simulations, which are known by their own marks."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from mcscore import ReliabilityWarning, ScoreEstimator
from mcscore.io import read

X = np.random.default_rng(0).standard_normal((400, 2))
FRAME = pd.DataFrame(X, columns=["a", "b"])
DRAWS = xr.Dataset({name: (("chain", "draw"), FRAME[name].values.reshape(4, -1)) for name in "ab"})


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(text):
    Path("t.csv").write_text(text)
    return "t.csv"


def stan(frame, *settings):
    head = "".join(f"# {line}\n" for line in ["stan_version_major=2", *settings])
    return head + frame.to_csv(index=False, lineterminator="\n")


def summary(cli, *arguments):
    run = cli("summary", *arguments, "--out", "r.npz")
    assert run.code == 0, run.err
    return dict(np.load("r.npz"), err=run.err)


def test_rstans_settings():
    with pytest.raises(ValueError, match="only 75 warm-up draws"):
        read(write(stan(FRAME[:75], "warmup=100", "save_warmup=1")))
    assert_array_equal(read(write(stan(FRAME, "warmup=100", "save_warmup=1", "thin=2"))), X[50:])


def test_no_step_size_means_no_warmup():
    settings = "algorithm = hmc", "num_warmup = 40", "save_warmup = 1"
    frame = FRAME.assign(lp__=0, accept_stat__=0)
    assert_array_equal(read(write(stan(frame, *settings))), X)
    assert_array_equal(read(write(stan(frame.assign(stepsize__=1), *settings))), X[40:])


def test_pathfinders_copies_are_not_new_draws(cli, rng):
    write(stan(FRAME.iloc[rng.integers(5, size=1000)], "method = pathfinder"))
    found = summary(cli, "t.csv")
    assert found["ess"] < 20 and not found["trusted"].any() and "copies of 5 draws" in found["err"]
    with pytest.warns(ReliabilityWarning):
        assert not ScoreEstimator(read("t.csv")).summary().trusted.any()
    assert summary(cli, write(stan(FRAME, "method = pathfinder")))["trusted"].all()


@pytest.mark.parametrize(
    "head", ["# stan_version_major = 2\na b\n", "#! FIELDS a b\n", "@TYPE xy\n"]
)
@pytest.mark.parametrize("end", ["1.5e+00 3.1", "1.5"])
def test_a_row_that_is_still_being_written(caplog, head, end):
    rows = "1.5e+00 3.1e-05\n" * 30
    assert_array_equal(read(write(head + rows + end)), [[1.5, 3.1e-5]] * 30)
    assert "skipped 1 unfinished last row" in caplog.text
    assert len(read(write(head + rows.strip()))) == 30 - ("stan" in head)


@pytest.mark.parametrize("gap", [np.nan, np.inf])
def test_a_gap_costs_its_column_and_not_the_draw(cli, caplog, gap):
    write(stan(FRAME.assign(y=FRAME.b.where(FRAME.a < 1, gap))))
    assert_array_equal(read("t.csv"), X)
    assert "left out 1 column: y" in caplog.text
    for tilts in ([], ["--s", "0,0.1"]):
        assert_allclose(summary(cli, "t.csv", *tilts)["mean"][0, :2], X.mean(axis=0))


def test_columns_are_chosen_as_on_the_command_line(cli, rng):
    names = ["sigma", "Sigma.1.1", "Sigma.2.1", "z.1.real", "z.1.imag", "t:1", "t:2.1", "lp__", "y"]
    frame = pd.DataFrame(rng.normal(size=(50, 9)), columns=names)
    frame.loc[3, "y"] = np.nan
    write(stan(frame))
    cases = {
        "Sigma": names[1:3],
        "sigma": names[:1],
        "t,Z": names[5:7] + names[3:5],
        "lp__": ["lp__"],
    }
    for asked, expected in cases.items():
        assert list(summary(cli, "t.csv", "--columns", asked)["columns"]) == expected
        assert_array_equal(read("t.csv", columns=asked), frame[expected])
    assert_array_equal(read("t.csv", columns=["y", "sigma"]), frame[["y", "sigma"]].dropna())
    for columns, cause in [([], "columns is empty"), (["w"], "no column 'w'")]:
        with pytest.raises(ValueError, match=cause):
            read("t.csv", columns=columns)


def test_divergent_draws_are_counted(cli):
    marks = np.arange(400) < 19
    stats = xr.Dataset({"diverging": (("chain", "draw"), marks.reshape(4, -1))})
    xr.DataTree.from_dict({"posterior": DRAWS, "sample_stats": stats}).to_netcdf("t.nc")
    for path in (write(stan(FRAME.assign(divergent__=1 * marks))), "t.nc"):
        with pytest.warns(ReliabilityWarning, match="38 of 800 draws are divergent"):
            assert_array_equal(read([path, path]), [*X, *X])
        assert "warning: 19 of 400 draws are divergent" in summary(cli, path)["err"]
    assert "warning" not in summary(cli, write(stan(FRAME.assign(divergent__=0))))["err"]


def test_netcdf_and_hdf5_are_known_by_their_signatures():
    DRAWS.to_netcdf("p.h5", group="posterior", engine="h5netcdf")
    DRAWS.to_netcdf("q.nc", engine="scipy")
    for path in ("p.h5", "q.nc"):
        assert_array_equal(read(path), X)
    with h5py.File("emcee.dat", "w") as file:
        file["mcmc/chain"] = X.reshape(50, 8, 2)
    with pytest.raises(ValueError, match="an HDF5 file with no posterior group.*it has mcmc"):
        read("emcee.dat")


def test_parquet_parts_are_in_the_order_of_their_numbers():
    Path("d.parquet").mkdir()
    for k in range(20):
        FRAME[20 * k :][:20].to_parquet(f"d.parquet/part.{k}.parquet", index=False)
    assert_array_equal(read("d.parquet"), X)


def test_nested_arrow_types(caplog):
    cells = {"list": [1.0], "record": {"k": 1}}
    arrays = {name: pa.array([cell] * 400) for name, cell in cells.items()}
    arrays["text"] = pa.array(["x"] * 400).dictionary_encode()
    nested = {name: pd.arrays.ArrowExtensionArray(array) for name, array in arrays.items()}
    FRAME.astype("double[pyarrow]").assign(**nested).to_parquet("t.parquet")
    assert_array_equal(read("t.parquet"), X)
    assert all(f"1 {kind} column" in caplog.text for kind in arrays)


def test_a_header_that_comes_again():
    first = "# step d phi\n0 1.5 60.5\n1 1.5 60.5\n"
    assert len(read(write(first + "# run was restarted\n" + first))) == 4
    with pytest.raises(ValueError, match="row 4: the columns change"):
        read(write(first + "# step phi d\n2 60.5 1.5\n3 60.5 1.5\n"))


@pytest.mark.parametrize(
    "kind", ["TimeStep Number-of-rows", "Timestep Number-of-chunks Total-count"]
)
def test_lammps_blocks_are_refused(kind):
    with pytest.raises(ValueError, match="row 1: LAMMPS has written blocks"):
        read(write(f"# {kind}\n# Row c_1\n100 2\n1 10.5\n2 11.5\n200 2\n1 10.5\n2 11.5\n"))


def test_gromacs():
    head, rows = '# made by gmx\n@    title "Energy"\n@TYPE xy\n', "0.5 -10.5\n1.5 -11.5\n"
    assert read(write(head + rows)).to_dict("list") == {"x0": [0.5, 1.5], "x1": [-10.5, -11.5]}
    head += '@ xaxis label "Time (ps)"\n@ yaxis label "(kJ/mol)"\n@ s0 legend "Potential"\n'
    assert read(write(head + rows + "&\n")).to_dict("list") == {"Potential": [-10.5, -11.5]}
    assert list(read("t.csv", columns="time (ps)")) == ["Time (ps)"]


def test_openmm():
    path = write('#"Step","Temperature (K)"\n100,299.5\n200,300.5\n')
    assert list(read(path, columns="Step,Temperature (K)")) == ["Step", "Temperature (K)"]
