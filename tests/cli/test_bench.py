"""``bench`` and its peers. No test looks at how long anything took."""

import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from mcscore import naive
from mcscore._cli import bench, comparison

X = np.random.default_rng(0).normal([5, -2, 0], [2, 1, 1], (1500, 3))


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(X[:300], columns=["a", "b", "c"]).to_csv("x.csv", index=False)


@pytest.mark.parametrize("name", list(comparison.contenders(comparison.Problem(*[X] * 5))))
def test_each_way_gives_the_scores(name, rng):
    if "PyTorch" in name:
        pytest.importorskip("torch")
    v, s, logs = rng.normal(0, 0.1, (3, 3)), [0, 0.01, 0.03], rng.normal(0, 0.2, (4, len(X)))
    logs[0, :1100] = -np.inf  # a whole block of the factored product
    problem = comparison.make_problem(X, 6, [0.4, 1], v, s, log_weights=logs[0], log_ratio=logs[1:])
    found = comparison.contenders(problem.select(np.array([2, 0])))[name]()
    for scores, t in zip(found, [2, 0], strict=True):
        tilt = {"v": v[t], "s": s[t], "weights": np.exp(logs[0] + logs[1 + t])}
        expected = [naive.score(X, problem.points, sigma, **tilt) for sigma in (0.4, 1)]
        assert_allclose(scores, expected, atol=1e-9)


def test_own_tilts_and_sigmas(cli, monkeypatch):
    problems, race = [], bench._race
    monkeypatch.setattr(bench, "_race", lambda problem: problems.append(problem) or race(problem))
    options = "--v b=-0.2:0.2:4 --s 0,0.1 --prior a=flat --new-prior a=normal(5,4:6:2)"
    options += " --log-weights c --sigma 0.4,0.8 --points 9 --out t.csv"
    run = cli("bench", "x.csv", *options.split())
    assert run.code == 0 and "warning" not in run.err and "agree" in run.err
    assert "16 tilts: 4 values of v_b from -0.2 to 0.2;" in run.err
    [problem] = problems
    assert problem.sigmas.tolist() == [0.4, 0.8] and problem.log_ratio.shape == (16, 300)
    assert_allclose(problem.log_weights, X[:300, 2])
    table = pd.read_csv("t.csv")
    assert list(table) == ["tilts", "method", "seconds", "speedup", "difference"]
    assert table["tilts"].unique().tolist() == [1, 4, 16] and table["difference"].max() < 1e-9
    own = table.groupby("tilts")["seconds"].transform("first")
    assert_allclose(table["speedup"], table["seconds"] / own)
    assert len(run.out.splitlines()) == 1 + len(table)


def test_the_default_mixture_has_a_known_error(cli, monkeypatch):
    monkeypatch.setattr(bench, "_DEFAULT_SAMPLES", 2000)
    run = cli("bench", "--tilts", "2", "--points", "20", "--sigma", "0.7", "--out", "t.npz")
    assert "2 tilts: 2 values of v_x0" in run.err and "warning" not in run.err
    saved = np.load("t.npz")
    assert saved["method"][-1] == "fresh samples of each tilt"
    assert saved["error"].min() > 1e-4 and saved["error"].max() < 0.2


def test_a_peer_that_fails_is_explained(cli, monkeypatch):
    def refuse(samples):
        raise MemoryError("no room")

    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setattr(comparison, "numpy_denoiser", refuse)
    run = cli("bench", "x.csv", "--v", "a=900", "--sigma", "0.05", "--points", "9")
    assert run.code == 0 and len(run.out.splitlines()) == 3
    assert "NumPy, tilt by tilt is left out: no room" in run.err
    assert "NumPy, factored is left out: its weights underflow" in run.err
    assert "PyTorch, factored is left out: PyTorch is not installed" in run.err


def test_a_wrong_answer_gets_a_warning(cli, monkeypatch):
    monkeypatch.setattr(comparison, "numpy_denoiser", lambda samples: lambda u, *rest: u)
    run = cli("bench", "x.csv", "--tilts", "1", "--points", "9")
    assert "warning: NumPy, tilt by tilt differs" in run.err and "agree" not in run.err


def test_ratios_are_words():
    words = list(map(comparison.faster_or_slower, [0.22, 1.5, 1234]))
    assert words == ["4.5× slower", "1.50× faster", "1,234× faster"]
