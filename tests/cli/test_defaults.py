"""Ordinary uses that could lose a file, or give a wrong answer with no option set."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import mcscore

FRAME = pd.DataFrame(np.random.default_rng(0).normal(10, 1, (300, 2)), columns=["a", "b"])
COMMANDS = {
    "summary": [],
    "sweep": ["--grid", "2"],
    "sample": ["-n", "5", "--steps", "3"],
    "roll": ["--scores", "a", "--labels", "y", "--bandwidth", "1"],
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(cli, *arguments):
    run = cli(*arguments, "--out", "r.npz")
    assert run.code == 0, run.err
    return dict(np.load("r.npz"))


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("names", [["chain_1", "chain_2"], ["control", "treated"]])
@pytest.mark.parametrize("suffix", [".csv", ".npz"])
def test_a_forgotten_name_loses_no_input(cli, command, names, suffix):
    first, second = (Path(name + suffix) for name in names)
    frame = FRAME.assign(y=np.arange(300) % 2)
    for path in (first, second):
        frame.to_csv(path, index=False) if suffix == ".csv" else np.savez(path, **frame)
    before = first.read_bytes()
    run = cli(command, *COMMANDS[command], "--out", first, second)
    assert run.code == 2 and "one more input" in run.err and first.read_bytes() == before
    first.unlink()
    for _ in range(2):  # a rerun replaces its own output
        assert cli(command, *COMMANDS[command], "--out", first, second).code == 0


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(("option", "name"), [("--out", "kept.csv"), ("--plot", "kept.png")])
def test_a_read_only_file_is_kept(cli, command, option, name):
    FRAME.to_csv("x.csv")
    (path := Path(name)).write_text("kept")
    path.chmod(0o444)
    run = cli(command, "x.csv", *COMMANDS[command], option, path)
    assert run.code == 2 and "read-only" in run.err and path.read_text() == "kept"


def test_a_gap_costs_rows_only_where_its_column_is_needed(cli):
    frame = FRAME.assign(c=FRAME.b.where(FRAME.a > 10), w=np.linspace(1, 2, 300))
    frame.to_csv("x.csv", index=False)
    a, whole = frame.a.to_numpy(), frame.dropna()
    for chosen in (["--columns", "a,c"], ["--columns", "a", "--report", "c"]):
        options = [*chosen, "--weights", "w", "--v", "a=0.3", "--quantiles", "0.5"]
        found = saved(cli, "summary", "x.csv", *options)
        shares = softmax(0.3 * whole.a + np.log(whole.w))
        means = [softmax(0.3 * a + np.log(frame.w)) @ a, shares @ whole.c]
        assert_allclose(found["mean"], [means])
        error = np.linalg.norm(shares * (whole.c - means[1]))
        assert_allclose(found["stderr"][0, 1], error)
        assert_allclose(found["quantiles"][0, 0, 1], whole.c.median(), atol=0.1)
    assert_allclose(saved(cli, "summary", "x.csv", "--standardize")["scale"], frame.std(ddof=0))
    for needed in (["--v", "c=0,1"], ["--s", "0,0.01"]):
        assert_allclose(saved(cli, "summary", "x.csv", *needed)["mean"][0], whole.mean())
    printed = cli("sweep", "x.csv", "--columns", "a", "--report", "c").out
    assert f"{a.mean():.6g}" in printed and f"{whole.c.mean():.6g}" in printed


@pytest.mark.parametrize("more", [[], ["--standardize"]])
def test_new_rows_have_the_files_kinds_of_value(cli, rng, more):
    rare, even = rng.random((2, 2000)) < [[0.02], [0.5]]
    columns = {"rare": 1 * rare, "even": 1 * even, "follows": 10 * even + rng.normal(size=2000)}
    columns |= {"size": rng.exponential(size=2000), "count": rng.geometric(0.05, 2000)}
    frame = pd.DataFrame(columns | {"share": rng.beta(3, 1, 2000), "one": 1})
    frame.to_csv("x.csv", index=False)
    options = ["-n", "3000", "--seed", "0", "--steps", "40", "--smooth", *more]
    new = pd.DataFrame(saved(cli, "sample", "x.csv", *options)["samples"], columns=list(frame))
    assert set(new.rare) == set(new.even) == {0, 1} and set(new.one) == {1}
    assert new.rare.mean() == pytest.approx(rare.mean(), abs=0.007)
    assert ((new.follows > 5) == new.even).mean() > 0.97
    assert new["size"].min() > 0 and new.share.between(0, 1).all()
    assert new["count"].min() == 1 and not (new["count"] % 1).any()
    assert (abs(new.mean() - frame.mean()) <= 0.08 * frame.std()).all()


@pytest.mark.parametrize(("center", "scale"), [(40, 5), (0, 100), (3, 1), (0.01, 0.001)])
def test_points_in_the_files_units_are_refused(cli, center, scale):
    frame = center + scale * (FRAME - 10)
    frame.to_csv("x.csv", index=False)
    frame[:3].to_csv("rows.csv", index=False)
    (frame[:9] + scale / 10).to_csv("near.csv", index=False)
    (FRAME[:9] - 10).to_csv("standard.csv", index=False)
    for points in ["rows.csv", "near.csv"][: 1 + (center != 3)]:
        run = cli("sweep", "x.csv", "--standardize", "--points", points)
        assert run.code == 2 and "the file's units" in run.err
        assert cli("sweep", "x.csv", "--points", points).code == 0
    assert cli("sweep", "x.csv", "--standardize", "--points", "standard.csv").code == 0


def test_a_name_like_a_formula_is_read_back(cli):
    FRAME.set_axis(["-logL", "'b"], axis=1).to_csv("x.csv", index=False)
    cli("sample", "x.csv", *COMMANDS["sample"], "--out", "new.csv")
    assert Path("new.csv").read_text().startswith("'-logL,'b")
    assert list(mcscore.io.read("new.csv")) == ["-logL", "'b"]
    assert list(saved(cli, "summary", "new.csv", "--columns=-logL")["columns"]) == ["-logL"]


def test_a_fill_value_does_not_set_the_units(cli):
    frame = FRAME.assign(rare=1.0 * (np.arange(300) % 100 == 1), five=5.0)
    filled = frame.copy()
    filled.loc[7] = 1e20
    filled.to_csv("x.csv", index=False)
    rest = frame.drop(7)
    found = saved(cli, "summary", "x.csv", "--standardize", "--v", "a=-0.5", "--independent")
    assert_allclose(found["center"], rest.mean())
    assert_allclose(found["scale"], rest.std(ddof=0).replace(0, 1))
    assert_allclose(found["mean"][0], softmax(-0.5 * rest.a / rest.a.std(ddof=0)) @ rest)
    two = ["x.csv", "--columns", "a,b", "--standardize"]
    assert abs(saved(cli, "sweep", *two, "--grid", "3")["points"]).max() < 6
    for smooth in ([], ["--smooth"]):
        new = saved(cli, "sample", *two, "-n", "200", "--seed", "0", *smooth)["samples"]
        assert_allclose(np.quantile(new, [0.16, 0.84], axis=0), [[9, 9], [11, 11]], atol=0.35)
    np.save("images.npy", filled[["a", "b"]].to_numpy().reshape(-1, 2, 2))
    found = saved(cli, "sweep", "images.npy", "--images", "--standardize", "--grid", "3")
    assert_allclose(found["scale"], rest[["a", "b"]].to_numpy().std())
