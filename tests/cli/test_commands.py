"""The commands, their output files and their pictures."""

import errno
import io
import signal
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from reference import MIXTURE
from scipy.special import expit

from mcscore import ScoreEstimator, naive, plot, roll

X = np.random.default_rng(0).normal([5, -2, 0], [2, 1, 1], (400, 3))


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(X, columns=["a", "b", "c"]).to_csv("x.csv", index=False)
    return "x.csv"


def printed(run):
    assert run.code == 0, run.err
    return pd.read_csv(io.StringIO(run.out), sep=r"\s+")


def test_sweep_files(cli, data):
    arguments = ["sweep", data, "--columns", "a,b", "--standardize", "--grid", "4"]
    arguments += ["--v", "B=-0.5:0.5:3", "--s", "0,0.2", "--sigma", "0.4,0.9"]
    run = cli(*arguments, "--out", "r.npz")
    saved = np.load("r.npz")
    assert {name: array.shape for name, array in saved.items()} == {
        **dict.fromkeys(["columns", "center", "scale", "sigma"], (2,)),
        **dict.fromkeys(["denoised", "score"], (6, 2, 16, 2)),
        **dict.fromkeys(["log_density", "ess"], (6, 2, 16)),
        "v": (6, 2),
        "s": (6,),
        "points": (16, 2),
    }
    z = (X[:, :2] - X[:, :2].mean(axis=0)) / X[:, :2].std(axis=0)
    assert_allclose((X[:, :2] - saved["center"]) / saved["scale"], z)
    assert saved["v"][5].tolist() == [0, 0.5] and saved["s"].tolist() == [0, 0.2] * 3
    assert_allclose(
        saved["score"][5, 0], naive.score(z, saved["points"], 0.4, v=[0, 0.5], s=0.2), atol=1e-9
    )
    assert printed(run)["mean_a"][4] == pytest.approx(
        np.average(X[:, 0], weights=np.exp(z[:, 1] / 2)), rel=1e-5
    )
    assert "100%" in run.err

    assert cli(*arguments, "--out", "r.csv").out == run.out
    rows = pd.read_csv("r.csv")
    assert_allclose(rows[["score_a", "score_b"]], saved["score"].reshape(-1, 2))
    assert_allclose(
        rows.iloc[-1][["v_b", "s", "sigma", "u_a"]], [0.5, 0.2, 0.9, saved["points"][-1, 0]]
    )


def test_points_by_name_or_in_order(cli, data):
    pd.DataFrame(X[:5, ::-1], columns=["C", "b", "a"]).to_csv("named.csv", index=False)
    np.save("plain.npy", X[:5])
    for points in ("named.csv", "plain.npy"):
        assert cli("sweep", data, "--points", points, "--out", "r.npz").code == 0
        assert_array_equal(np.load("r.npz")["points"], X[:5])


def test_summary(cli, data):
    arguments = [data, "--v", "a=0,0.2,9", "--report", "b", "--log-weights", "c"]
    run = cli("summary", *arguments, "--out", "s.csv", "--plot", "s.png")
    assert run.err.count("warning:") == 1
    assert printed(run)["reliable"].iloc[-1] == np.False_
    expected = np.average(X[:, 1], weights=np.exp(X[:, 2] + 0.2 * X[:, 0]))
    assert pd.read_csv("s.csv")["mean_b"][1] == pytest.approx(expected, rel=1e-12)
    sweep = cli("sweep", *arguments, "--plot", "line.png")
    assert sweep.out == run.out and sweep.err.count("warning:") == 1


def test_sample(cli, data):
    arguments = [
        "sample",
        data,
        "-n",
        "1500",
        "--v",
        "a=0.5",
        "--standardize",
        "--seed",
        "1",
        "--steps",
        "30",
    ]
    points = pd.read_csv(io.StringIO(cli(*arguments).out))
    weights = np.exp(0.5 * X[:, 0] / X[:, 0].std())
    assert_allclose(points.mean(), np.average(X, 0, weights), atol=0.15)
    assert cli(*arguments, "--out", "p.npy").code == 0
    assert_allclose(np.load("p.npy"), points)


@pytest.mark.parametrize(
    ("classes", "more"), [([0, 1], []), ([False, True], []), (["ok", "Bad"], ["--positive", "bad"])]
)
def test_roll(cli, data, classes, more):
    scores, labels = X[:, 1] + X[:, 2], X[:, 2] > 1
    frame = pd.DataFrame({"s": scores, "y": np.array(classes)[labels.astype(int)]})
    pd.concat([frame[:1].assign(s=np.nan), frame]).to_csv("t.csv", index=False)
    arguments = ["--scores", "s", "--labels", "y", "--alpha", "0.05,0.2", *more]
    table = printed(cli("roll", "t.csv", *arguments, "--out", "g.csv"))
    expected = roll.loss(scores, labels, [0.05, 0.2])
    margins = scores[:, None] - expected.threshold
    assert_allclose(table["threshold"], expected.threshold, rtol=1e-5)
    assert_allclose(table["smoothed_fpr"], [0.05, 0.2])
    assert_allclose(
        table["smoothed_tpr"],
        expit(margins[labels] / expected.bandwidths[1]).mean(axis=0),
        rtol=1e-5,
    )
    assert_allclose(table["counted_fpr"], (margins[~labels] > 0).mean(axis=0), rtol=1e-5)
    assert_allclose(pd.read_csv("g.csv")["gradient"], [np.nan, *expected.grad], atol=1e-15)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("summary gone.csv", "gone.csv: No such file"),
        ("summary x.csv --v d=1", "it has a, b, c"),
        ("summary x.csv --v a", "NAME=SPEC"),
        ("summary x.csv --v a=1:2", "low:high:count"),
        ("summary x.csv --v a=1 --v A=2", "twice"),
        ("summary x.csv --v a=1 --columns b", "not among"),
        ("summary x.csv --s -1", "--s must not be negative"),
        ("summary x.csv --weights b", "negative weight"),
        ("summary x.csv --v a=0:1:99999999999", "99,999,999,999 values"),
        ("summary x.csv --v a=0:1:1000 --v b=0:1:1000", "1,000,000 tilts"),
        ("summary x.csv --out x.csv", "one of the input files"),
        ("summary x.csv --out s.txt", "must end in"),
        ("summary x.csv --plot no/s.png", "folder that does not exist"),
        ("summary x.csv --scheduler tcp://127.0.0.1:1", "Parquet and .npy"),
        ("sweep x.csv --sigma 0", "--sigma must be above 0"),
        ("sweep x.csv --columns a,b --grid 100000", "10,000,000,000 points"),
        ("sweep x.csv --columns a,b --grid 1000 --s 0:1:9999", "GiB"),
        ("sweep x.csv --columns a,b --grid 1000 --s 0:1:50 --out r.csv", "write .npz"),
        ("sweep x.csv --stderr", "needs --out"),
        ("sweep x.csv --stderr --smooth --out r.npz", "a fit's error is not known"),
        ("bench x.csv --tilts 4 --v a=1", "give --tilts, or the tilts themselves"),
        ("bench x.csv --sigma 0.5,2", "--sigma must be above 0"),
        ("bench x.csv --out x.csv", "one of the input files"),
        ("bench --prior x0=flat --new-prior x0=normal(0,1)", "needs a file"),
        ("sample x.csv -n 5 --v a=1,2", "one value"),
        ("sample x.csv -n 5 --sigma-min 2", "--sigma-min"),
        ("sample gone.csv -n 5 --smooth --steps 100000000", "the limit is 10,000,000"),
        ("summary gone.csv --v a=0:1:1000 --s 0:1:1000", "1,000,000 tilts"),
        ("summary x.csv --v a=0:1:99999 --quantiles 0:1:9999", "GiB"),
        ("sample x.csv -n 99999999999", "GiB"),
        ("roll x.csv --scores a --labels b", "labels must be"),
    ],
)
def test_mistakes_get_one_message(cli, data, arguments, message):
    run = cli(*arguments.split())
    assert (run.code, run.out) == (2, "")
    assert message in run.err and len(run.err.splitlines()) == 1


def test_missing_extra(cli, data, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "[plot] extra" in cli("summary", data, "--plot", "s.png").err


@pytest.mark.parametrize(
    ("failure", "code"), [(OSError(errno.ENOSPC, "No space"), 2), (KeyboardInterrupt(), 130)]
)
def test_failed_write_leaves_the_earlier_file(cli, data, tmp_path, monkeypatch, failure, code):
    def fail_midway(file, **arrays):
        file.write(b"half")
        raise failure

    monkeypatch.setattr(np, "savez", fail_midway)
    (tmp_path / "r.npz").write_text("earlier")
    assert cli("sweep", data, "--out", "r.npz").code == code
    assert (tmp_path / "r.npz").read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["r.npz", "x.csv"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_leaves_no_draft(cli, data, tmp_path, monkeypatch, name):
    stop = signal.Signals[name]

    def stopped_midway(file, **arrays):
        assert callable(signal.getsignal(stop))  # or it would end the tests
        signal.raise_signal(stop)

    monkeypatch.setattr(np, "savez", stopped_midway)
    before = signal.signal(stop, signal.SIG_DFL)
    code = cli("summary", data, "--out", "r.npz").code
    assert signal.signal(stop, before) is signal.SIG_DFL and code == 128 + stop
    assert [path.name for path in tmp_path.iterdir()] == ["x.csv"]


def test_names_stay_text(cli, data):
    names = ["=1+1", r"[/b] $\nope{$", "\x1b[2J"]
    pd.DataFrame(X, columns=names).to_csv("odd.csv", index=False)
    tilt = ["--v", f"{names[1]}=0.1"]
    for command, more in [
        ("sweep", []),
        ("summary", ["--v", "=1+1=0,0.1"]),
        ("sample", ["-n", "9", "--out", "o.csv"]),
    ]:
        run = cli(command, "odd.csv", *tilt, *more, "--plot", "odd.png")
        assert run.code == 0 and names[1] in run.out and "\x1b" not in run.out + run.err
    assert list(pd.read_csv("o.csv")) == ["'=1+1", *names[1:]]


def test_plots_draw_on_the_given_axes():
    ax = Figure().subplots()
    assert plot.score_field(MIXTURE.tilt(0.1), 0.5, ax=ax, names=["p", "q"], columns=[1]) is ax
    x, score = ax.lines[-1].get_data()
    weights = np.exp(0.1 * (draws := MIXTURE.draw(200_000, rng=0)).sum(axis=1))
    assert_allclose(
        score[100:140], naive.score(draws[:, 1], x[100:140], 0.5, weights=weights), atol=0.02
    )
    assert ax.get_xlabel() == "q"

    with pytest.warns(UserWarning, match="too few samples"):
        result = ScoreEstimator(X[:, 2]).summary(v=[0, 0.1, 8, 9])
    ax = plot.summary(result, ax=Figure().subplots())
    assert_array_equal(ax.lines[0].get_xydata(), np.column_stack([result.v, result.mean]))
    assert len(ax.patches) == 1
