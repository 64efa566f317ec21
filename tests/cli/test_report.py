"""`sensitivity`, `summary --long`, and priors on arrays."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import cauchy, norm

from mcscore import ScoreEstimator, sensitivity

X = np.random.default_rng(0).normal([1, -1, 0], 0.5, (1000, 3))
BETA, NAMES = X[:, :2], ["beta.1", "beta.2", "=z"]
PRIOR, LIKELIHOOD = norm.logpdf(BETA).sum(axis=1), norm.logpdf(BETA, [1.3, -1.3], 0.6)


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(X, columns=NAMES).to_csv("x.csv", index=False)
    stan = pd.DataFrame(np.c_[X, PRIOR, LIKELIHOOD])
    header = [*NAMES, "LPrior", "log_lik.1", "log_lik.2"]
    Path("stan.csv").write_text(
        "# stan_version_major = 2\n" + stan.to_csv(header=header, index=False)
    )


def test_a_long_table_starts_with_the_old_prior(cli):
    priors = (
        "--prior beta=normal(0,1) --new-prior beta=normal(0,0.8:2:2) --new-prior beta=cauchy(0,1)"
    )
    run = cli("summary", "x.csv", *priors.split(), "--long", "--standardize", "--out", "s.csv")
    table = pd.read_csv("s.csv")
    families = ["normal(0, 1) (old)", "normal(0, 0.8)", "normal(0, 2)", "cauchy(0, 1)"]
    assert table.tilt[::3].tolist() == [f"beta ~ {family}" for family in families]
    assert table.quantity[:3].tolist() == ["beta.1", "beta.2", "'=z"]
    logs = [norm.logpdf(BETA, 0, sigma) for sigma in (1, 0.8, 2)] + [cauchy.logpdf(BETA)]
    expected = ScoreEstimator(X).summary(log_ratio=np.sum(logs, axis=2) - PRIOR, baseline=0)
    for name in ("mean", "change", "change_stderr"):
        assert_allclose(table[name], getattr(expected, name).ravel(), atol=1e-12)
    assert run.out.split("\n")[0].split() == list(table)


def test_alternatives_in_a_wide_table(cli, monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    options = "--prior beta=normal(0,1) --new-prior beta[2]=normal(0,2) --new-prior beta[2]=flat"
    options += " --columns beta.2 --v beta.2=0,0.1 --baseline 1"
    cli("summary", "x.csv", *options.split(), "--out", "s.csv", "--plot", "s.png")
    table, y = pd.read_csv("s.csv"), BETA[:, 1]
    assert_array_equal(table["prior_beta.2_sigma"], [2, np.nan] * 2)
    assert table["prior_beta.2_alternative"].tolist() == [0, 1] * 2
    assert table.prior[1] == "beta.2 ~ flat"
    means = softmax(np.outer([3 / 8, 1 / 2], y**2) + [0.1 * y, 0 * y], axis=1) @ y
    assert_allclose(table["change_beta.2"][2], means[0] - means[1])
    assert figures[0].axes[0].get_xticklabels()[3].get_text() == "beta.2 ~ flat, v_beta.2 = 0.1"


def test_elements_with_old_priors_of_their_own(cli):
    options = "--prior beta.2=flat --prior beta[1]=normal(0,1) --new-prior beta=normal(0,2) --long"
    cli("summary", "x.csv", *options.split(), "--out", "s.npz")
    saved = np.load("s.npz")
    assert saved["tilt"][0] == "beta[1] ~ normal(0, 1), beta.2 ~ flat (old)"
    assert_allclose(saved["mean"][1], softmax(BETA**2 @ [3 / 8, -1 / 8]) @ X)


@pytest.mark.parametrize(
    ("old", "new", "trusted"),
    [
        ("p=uniform(0,1)", "p=uniform(0,2)", False),
        ("p=uniform(0,1)", "p=uniform(-1,1)", False),
        ("p=uniform(0,1)", "p=normal(0,1)", True),
        ("p=uniform(0,1)", "p=flat", True),
        ("p=uniform(-1,1)", "p=flat", False),
        ("p=uniform(-1,2)", "p=flat", True),
        ("b=uniform(-5,5)", "b=uniform(-5,6)", False),
        ("b=uniform(-5,5)", "b=uniform(-6,5)", True),
    ],
)
def test_any_new_prior_that_passes_a_bound_on_any_element(cli, old, new, trusted, rng):
    frame = pd.DataFrame(rng.normal(0, 0.5, (400, 60))).add_prefix("b.")
    frame["p"], frame["b.59"] = rng.random(400), 5 - np.abs(rng.standard_normal(400))
    frame.to_csv("y.csv", index=False)
    cli(*f"summary y.csv --columns p --prior {old} --new-prior {new} --long --out s.csv".split())
    why = pd.read_csv("s.csv", keep_default_na=False).why.tolist()
    assert why == ["", "" if trusted else "the new prior passes the old one's bound"]


def test_close_priors_have_labels_of_their_own(cli):
    options = "--prior beta=flat --new-prior beta=normal(1000000:1000002:3,1e6) --long --out s.csv"
    cli("summary", "x.csv", *options.split())
    assert pd.read_csv("s.csv").tilt.nunique() == 4


def test_a_prior_that_leaves_no_draw_is_named(cli):
    run = cli("summary", "x.csv", "--prior", "beta=flat", "--new-prior", "beta=uniform(-9:8:2,9)")
    assert run.code == 2 and "beta ~ uniform(8, 9) rules out every draw" in run.err


def test_gaps_cost_only_their_own_column(cli):
    frame = pd.DataFrame({"a": X[:, 0], "b": np.where(X[:, 0] > 1.5, np.nan, X[:, 1]), "lp": PRIOR})
    frame.to_csv("y.csv", index=False)
    cli("sensitivity", "y.csv", "--log-prior", "lp", "--out", "s.npz", "--plot", "s.png")
    kept = frame.dropna()
    expected = [
        sensitivity(f[name], f.lp).prior_slope[name] for f, name in [(frame, "a"), (kept, "b")]
    ]
    assert_allclose(np.load("s.npz")["prior_slope"], expected)
    cli("summary", "y.csv", "--v", "a=0,0.2", "--baseline", "0", "--long", "--out", "s.csv")
    own = ScoreEstimator(kept.a).summary(v=[0, 0.2], of=kept.b, baseline=0)
    assert_allclose(pd.read_csv("s.csv").change_stderr[4], own.change_stderr[1])


def test_sensitivity_from_stans_columns_or_from_named_priors(cli, monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    expected = sensitivity(X, PRIOR, LIKELIHOOD, chains=np.zeros(1000))
    run = cli("sensitivity", "stan.csv", "--out", "s.csv", "--plot", "s.png")
    table = pd.read_csv("s.csv")
    assert list(table) == ["quantity", *expected] == run.out.split("\n")[0].split()
    assert_allclose(table.select_dtypes(float).dropna(axis=1), expected.select_dtypes(float))
    curve = figures[0].axes[0].lines[0].get_xydata()
    assert_allclose(curve[-1], [2, softmax(PRIOR) @ X[:, 0]])
    assert cli("sensitivity", "stan.csv", "--prior", "beta=normal(0,1)").out == run.out
    alone = cli("sensitivity", "x.csv", "--prior", "beta=normal(0,1)")
    assert "likelihood" not in alone.out and "no log likelihood" in alone.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("x.csv", "lprior and log_lik"),
        ("x.csv --log-likelihood ll", "no column 'll'"),
        ("stan.csv --prior beta=flat --log-prior lprior", "not both"),
        ("x.csv --prior beta=exponential(1)", "check the family"),
    ],
)
def test_mistakes(cli, options, message):
    run = cli("sensitivity", *options.split())
    assert (run.code, run.out) == (2, "") and message in run.err
