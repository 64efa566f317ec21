"""New priors, quantiles and chains on the command line."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from calibration import chains
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import gammaln, softmax
from scipy.stats import norm

from mcscore import ScoreEstimator, naive
from mcscore._cli import priors
from mcscore._cli.grid import make_grid, tilt_options
from mcscore._cli.selection import Selection, local_samples
from mcscore.io._table import frame_table

MU, LABELS = chains(np.random.default_rng(0), 0.8)
P = np.random.default_rng(1).beta(5, 8, len(MU))
NEW = ["--prior", "mu=normal(0,5)", "--new-prior", "MU = Normal(1, 2:10:3)"]


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"chain": LABELS, "mu": 3 * MU, "p": P}).to_csv("x.csv", index=False)


def ratio(sigma):
    return norm.logpdf(3 * MU, 1, sigma) - norm.logpdf(3 * MU, 0, 5)


def test_table(cli):
    options = ["--v", "p=0,0.1", "--s", "0,0.01", "--standardize", "--quantiles", "0.05,0.95"]
    run = cli("summary", "x.csv", *NEW, *options, "--out", "s.csv")
    table, x = pd.read_csv("s.csv"), np.column_stack([3 * MU, P])
    added = "reliable stderr_mu stderr_p prior_mu_mu prior_mu_sigma "
    added += "q0.05_mu q0.05_p q0.95_mu q0.95_p trusted log_normalizer_stderr"
    assert (
        list(table)[-11:] == added.split()
        and run.out.split("\n")[0].split()[-10:] == added.split()[1:]
    )
    assert table["prior_mu_sigma"].tolist() == [2, 2, 6, 6, 10, 10] * 2
    model = ScoreEstimator((x - x.mean(axis=0)) / x.std(axis=0), chains=LABELS)
    expected = model.summary(v=[0, 0.1], s=0.01, log_ratio=ratio(6), of=x, quantiles=0.95)
    row = table.iloc[9]
    assert_allclose(
        row[["mean_mu", "stderr_mu", "q0.95_p"]].astype(float),
        [expected.mean[0, 0], expected.stderr[0, 0], expected.quantiles[0, 0, 1]],
    )
    cli("summary", "x.csv", *NEW, *options, "--out", "s.npz")
    saved = dict(np.load("s.npz"))
    assert list(saved)[-10:] == [
        "reliable",
        "trusted",
        "quantile_levels",
        "quantiles",
        "quantile_stderr",
        "prior_names",
        "prior_values",
        "log_normalizer_stderr",
        "r_hat",
        "tilt",
    ]
    assert_allclose(saved["quantiles"][:, 1, 1], table["q0.95_p"])


@pytest.mark.parametrize(
    ("prior", "logs"),
    [
        (
            "student_t(3,1,2)",
            -2 * np.log1p((P - 1) ** 2 / 12) - gammaln(1.5) - np.log(12 * np.pi) / 2,
        ),
        ("cauchy(1,2)", np.log(2 / np.pi / (4 + (P - 1) ** 2))),
        ("lognormal(-1,2)", norm.logpdf(np.log(P), -1, 2) - np.log(P)),
        ("exponential(3)", np.log(3) - 3 * P),
        ("gamma(2,3)", np.log(9 * P) - 3 * P),
        ("beta(2,3)", np.log(12 * P * (1 - P) ** 2)),
        ("flat()", 0 * P),
        ("halfnormal(2)", np.log(2) + norm.logpdf(P, 0, 2)),
        ("halfcauchy(2)", np.log(4 / np.pi / (4 + P**2))),
        ("uniform(-1,0.4)", np.where(P < 0.4, -np.log(1.4), -np.inf)),
    ],
)
def test_families_have_stans_parameters(cli, prior, logs):
    cli(
        "summary",
        "x.csv",
        "--columns",
        "mu",
        "--prior",
        "p=flat",
        "--new-prior",
        f"p={prior}",
        "--out",
        "s.npz",
    )
    assert_allclose(np.load("s.npz")["log_normalizer"], np.log(np.exp(logs).mean()), atol=1e-12)


def test_chains(cli):
    def stderr(*options):
        assert cli("summary", "x.csv", "--columns", "mu", *options, "--out", "s.npz").code == 0
        return np.load("s.npz")["stderr"].item()

    assert stderr("--independent") == pytest.approx(3 * MU.std() / np.sqrt(4000))
    by_default = stderr()
    assert by_default == pytest.approx(3 * stderr("--independent"), rel=0.2)
    pd.read_csv("x.csv").rename(columns={"chain": "run"}).to_csv("x.csv", index=False)
    assert stderr("--chain", "run") == pytest.approx(by_default)
    assert stderr() == pytest.approx(by_default, rel=0.3)  # from the order of the rows


@pytest.mark.parametrize("labels", [["chain", "iteration"], [".draw"]])
def test_shuffled_draws_are_put_in_order(cli, labels):
    frame = pd.read_csv("x.csv").assign(iteration=np.arange(4000) % 1000, **{".draw": range(4000)})
    frame[[*labels, "mu"]].to_csv("y.csv", index=False)
    frame[[*labels, "mu"]].sample(frac=1, random_state=0).to_csv("z.csv", index=False)
    assert cli("summary", "z.csv").out == cli("summary", "y.csv").out
    assert "order of their draws" in cli("summary", "z.csv").err


def test_a_priors_column_counts_toward_the_ess(cli):
    cli("summary", "x.csv", *NEW, "--out", "both.npz")
    cli("summary", "x.csv", *NEW, "--columns", "p", "--s", "0,2", "--out", "one.npz")
    both, one = np.load("both.npz"), np.load("one.npz")
    assert_allclose(one["ess"][::2], both["ess"])
    assert one["ess"].max() < 700 and one["v"].shape == one["mean"].shape == (6, 1)
    assert_allclose(one["mean"][1], softmax(ratio(2) - P**2) @ P)


@pytest.mark.parametrize(
    ("old", "new", "factor"),
    [
        ("tau=halfcauchy(5)", "tau=exponential(0.2)", 0.204),
        ("tau=cauchy(0,5)", "tau=exponential(0.2)", np.nan),
        ("tau=cauchy(0,5)", "tau=normal(3,5)", np.nan),
        ("tau=halfcauchy(5)", "tau=cauchy(0,5)", np.nan),
        ("tau=cauchy(0,5)", "tau=cauchy(0,5)", 0),
        ("mu=normal(0,5)", "mu=halfnormal(5)", np.log(2 * 0.91)),
    ],
)
def test_a_bayes_factor_that_depends_on_a_bound_is_left_empty(cli, root, old, new, factor):
    options = ["--columns", "tau", "--prior", old, "--new-prior", new, "--out", "s.csv"]
    run = cli("summary", root / "data/eight_schools.csv", *options)
    assert_allclose(pd.read_csv("s.csv")["log_normalizer"], factor, atol=0.005)
    assert ("left empty" in run.err) == np.isnan(factor)


def test_draws_cannot_speak_for_what_a_uniform_prior_cut_off(cli):
    pd.DataFrame({"mu": MU[abs(MU) < 1]}).to_csv("y.csv", index=False)
    changes = ["--prior", "mu=uniform(-1,1)", "--new-prior", "mu=uniform(-1,0.5:1.5:3)"]
    run = cli("summary", "y.csv", *changes, "--independent", "--out", "s.npz")
    assert np.load("s.npz")["trusted"].ravel().tolist() == [True, True, False]
    assert "warning: the draws of mu stop at 1" in run.err


def test_a_draw_that_was_rounded_to_a_bound(cli, rng):
    p = np.append(1, rng.beta(8, 2, 999))
    changes = ["--prior", "p=beta(2,2)", "--new-prior", "p=beta(3,3)"]
    pd.DataFrame({"p": p}).to_csv("y.csv", index=False)
    assert (
        "1 draw of p at exactly 1 as rounded"
        in cli("summary", "y.csv", *changes, "--out", "s.npz").err
    )
    assert_allclose(np.load("s.npz")["mean"], np.average(p, weights=p * (1 - p)), atol=1e-5)
    pd.DataFrame({"p": p.round()}).to_csv("y.csv", index=False)
    assert "check the family" in cli("summary", "y.csv", *changes).err


def test_priors_on_names_that_differ_in_case(cli):
    pd.DataFrame({"r": MU, "R": P}).to_csv("y.csv", index=False)
    changes = "--prior R=flat --prior r=flat --new-prior r=normal(0,2) --new-prior R=exponential(1)"
    cli("summary", "y.csv", *changes.split(), "--out", "s.npz")
    assert_allclose(np.load("s.npz")["mean"][0], softmax(-(MU**2) / 8 - P) @ np.c_[MU, P])


def test_log_ratios_take_little_more_than_their_size(monkeypatch):
    monkeypatch.setattr(priors, "_BATCH_NUMBERS", 2**15)
    options = tilt_options([], "0", ["mu=normal(0,5)"], ["mu=normal(1,2:10:500)"])
    selection = options.needs(Selection([], None, None, False, []), joint=True)
    samples = local_samples(frame_table("x", pd.DataFrame({"mu": 3 * MU})), selection)
    tracemalloc.start()
    logs = make_grid(samples, options).log_ratio
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * logs.nbytes
    assert_allclose(logs[-1], ratio(10))


def test_sample_tilts_before_the_fit(cli, root):
    draws = pd.read_csv(path := root / "data/eight_schools.csv")[["mu", "tau"]]
    options = "--columns mu,tau --v tau=-1 --smooth -n 1500 --steps 30 --seed 0 --out p.npy"
    cli("sample", path, *options.split())
    assert_allclose(np.load("p.npy").mean(axis=0), softmax(-draws.tau) @ draws, rtol=0.06)


def test_sweep_and_sample(cli):
    assert (
        cli("sweep", "x.csv", "--columns", "mu", *NEW, "--out", "r.npz", "--plot", "r.png").code
        == 0
    )
    saved = np.load("r.npz")
    expected = naive.score(3 * MU[:, None], saved["points"], 0.5, weights=np.exp(ratio(10)))
    assert_allclose(saved["score"][2, 0], expected, atol=1e-8)
    assert_array_equal(saved["prior_values"], [[1, 2], [1, 6], [1, 10]])
    new = ["--prior", "p=flat", "--new-prior", "p=beta(30,10)"]
    cli("sample", "x.csv", "--columns", "p", *new, "-n", "500", "--seed", "0", "--out", "p.npy")
    assert np.load("p.npy").mean() == pytest.approx(34 / 51, abs=0.02)


def test_smoothing(cli):
    arguments = ["x.csv", "--columns", "mu", "--prior", "mu=flat", "--new-prior", "mu=normal(0,3)"]
    plain = cli("sweep", *arguments, "--sigma", "0.01")
    run = cli(
        "sweep", *arguments, "--sigma", "0.01", "--smooth", "--out", "r.npz", "--plot", "r.png"
    )
    saved, variance = np.load("r.npz"), 1 / (1 / (3 * MU).var() + 1 / 9)
    assert run.out == plain.out
    assert_allclose(saved["score"][0, 0, 35:65], -saved["points"][35:65] / variance, atol=0.12)
    for smooth in ([], ["--smooth"]):
        run = cli("sample", *arguments, "-n", "300", "--seed", "0", "--out", "p.npy", *smooth)
        gaps = np.abs(np.load("p.npy") - 3 * MU).min(axis=1)
        assert ("own rows; for new ones, pass --smooth" in run.err) == (not smooth)
        assert np.load("p.npy").var() == pytest.approx(variance, rel=0.2)
        assert np.median(gaps) > 3e-4 or not smooth
    assert "one value" in cli("sweep", "x.csv", *NEW, "--smooth").err


@pytest.mark.parametrize(
    ("names", "described"),
    [
        (["t[1]", "t[2]", "tau"], ["t[1]", "t[2]"]),
        (["T.1.1", "t.2.1", "t.x"], ["T.1.1", "t.2.1"]),
        (["t[Choate]", "t[St. Paul's]", "t2"], ["t[Choate]", "t[St. Paul's]"]),
        (["t.1", "t", "t.2"], ["t"]),
        (["t.1", "T.1", "T.2"], ["t.1"]),
        (["t.1", "T.1.1", "T"], ["t.1"]),
    ],
)
def test_an_arrays_name_stands_for_its_elements(cli, rng, names, described):
    pd.DataFrame(rng.normal(size=(200, 4)), columns=["mu", *names]).to_csv("y.csv", index=False)
    cli("summary", "y.csv", "--columns", "mu", "--report", "t", "--out", "r.npz")
    assert list(np.load("r.npz")["described"]) == ["mu", *described]
    cli("summary", "y.csv", "--columns", "t", "--out", "r.npz")
    assert list(np.load("r.npz")["columns"]) == described


def test_picture_is_in_the_priors_units(cli, monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    run = cli("summary", "x.csv", "--columns", "mu", "--standardize", *NEW, "--plot", "s.png")
    means, density = figures[0].axes
    assert means.get_xlabel() == "sigma of the prior on mu" and "q0.05" not in run.out
    expected = [[sigma, softmax(ratio(sigma)) @ MU * 3] for sigma in (2, 6, 10)]
    assert_allclose(means.lines[0].get_xydata(), expected)
    band = means.collections[1].get_paths()[0].vertices
    model = ScoreEstimator(3 * MU, chains=LABELS)
    low, high = model.summary(log_ratio=ratio(2), quantiles=[0.05, 0.95]).quantiles[0]
    assert_allclose(np.unique(band[band[:, 0] == 2, 1]), [low, high])
    assert [line.get_label() for line in density.lines] == [
        "before",
        "after: 2",
        "after: 6",
        "after: 10",
    ]
    for line, spread in zip(density.lines, [3, (1 / 9 - 1 / 25 + 1 / 4) ** -0.5], strict=False):
        assert line.get_ydata().max() == pytest.approx(norm.pdf(0, 0, spread), rel=0.15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--prior mu=norml(0,5)", "normal(mu,sigma), student_t(nu,mu,sigma)"),
        ("--prior normal(0,5)", "NAME=FAMILY"),
        ("--prior mu=normal(0)", "the form mu=normal(mu,sigma)"),
        ("--prior mu=normal(0,sd)", "the form mu=normal(mu,sigma), where each is a number"),
        ("--prior mu=normal(0,-1)", "sigma is positive"),
        ("--prior mu=uniform(2,1)", "low is under high"),
        ("--new-prior mu=flat", "mu needs a --prior too"),
        ("--prior mu=flat", "mu needs a --new-prior too"),
        ("--prior mu=normal(0,1:2:2) --new-prior mu=flat", "one value"),
        ("--prior mu=flat --prior MU=flat", "twice"),
        ("--prior nu=flat --new-prior nu=flat", "no column 'nu'"),
        ("--prior mu=exponential(1) --new-prior mu=flat", "mu has a draw of -"),
        ("--prior mu=flat --new-prior mu=normal(0:1:999,1:2:999)", "998,001 combinations"),
        ("--prior mu=flat --new-prior mu=normal(0,1:9:100001)", "100,001 values, and the limit"),
        ("--prior mu=flat --new-prior mu=normal(0,1:9:999) --v p=0:1:999", "998,001 tilts"),
        ("--v mu=-1e308:1e308:3", "--v has -1e+308, and the limit is 1e+100"),
        ("--prior mu=flat --new-prior mu=flat --new-prior MU=flat", "write the same name"),
        ("--v mu=0,1 --baseline 2", "from 0 to 1; found 2"),
        ("--quantiles 5,95", "from 0 to 1"),
        ("--chain chain --independent", "not both"),
    ],
)
def test_mistakes(cli, options, message):
    run = cli("summary", "x.csv", *options.split())
    assert (run.code, run.out, run.err.count("\n")) == (2, "", 1) and message in run.err
