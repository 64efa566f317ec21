"""What ``sweep`` says and saves of the score's error, against mixtures whose score is known."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from scipy.special import softmax

from mcscore import GaussianMixture, ScoreEstimator, naive
from mcscore._cli.comparison import two_modes


@pytest.fixture
def sweep(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(table, options):
        frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table).add_prefix("x")
        frame.to_csv("x.csv", index=False)
        result = cli("sweep", "x.csv", "--grid", "3", *options.split())
        assert result.code == 0, result.err
        return result.err

    return run


def noted(text, sigma):
    """Give the size, or None if it is hidden, and the error."""
    size, error = re.search(
        rf"sigma = {sigma}\b.*?: (?:size (\S+), )?error ([\d.,e+-]+)", text
    ).groups()
    return size and float(size), float(error.replace(",", ""))


def actual(truth, x, sigma, **tilt):
    """Give the typical size and error of the plain estimator's score, at fresh points."""
    u = np.sqrt(1 - sigma**2) * truth.draw(300, rng=1)
    u += sigma * np.random.default_rng(2).standard_normal(u.shape)
    exact = truth.score(u, sigma)
    miss = naive.score(x, u, sigma, **tilt) - exact
    return [np.median(np.sqrt(np.mean(each**2, axis=1))) for each in (exact, miss)]


@pytest.mark.parametrize(("d", "sigmas"), [(2, [0.002, 0.02, 0.3]), (10, [0.02, 0.2, 0.5])])
def test_the_figures_are_those_of_the_true_score(sweep, d, sigmas):
    truth = two_modes(d)
    x = truth.draw(3000, rng=0)
    text = sweep(x, f"--v x1=0.5 --sigma {','.join(map(str, sigmas))}")
    for sigma in sigmas:
        size, error = noted(text, sigma)
        true_size, true_error = actual(truth.tilt(v := 0.5 * np.eye(d)[1]), x, sigma, v=v)
        assert 1 / 1.6 < error / true_error < 1.6
        assert size is None if true_error > true_size else size == pytest.approx(true_size, 0.2)
    [warning] = re.findall("warning: .*", text)
    assert f"at sigma = {sigmas[0]}, {sigmas[1]} the" in warning and "--smooth" in warning
    assert "trusted is about the means" in text


def test_weights_priors_and_units(sweep, rng):
    x = rng.normal(0, [2, 1, 1], (4000, 3))
    # The weights and the new prior each add 3/8 to the first column's precision, making it 1.
    table = pd.DataFrame(10 * x, columns=list("abc")).assign(w=-3 / 16 * x[:, 0] ** 2)
    prior = f"--prior a=flat --new-prior a=normal(0,{10 * (8 / 3) ** 0.5})"
    text = sweep(table, f"--log-weights w {prior} --standardize --sigma 0.3")
    scale = np.array([1.6**0.5, 1, 1])
    truth = GaussianMixture([[0, 0, 0]], variances=[scale**-2])
    expected = actual(truth, x / scale, 0.3, weights=np.exp(2 * table["w"].to_numpy()))
    assert_allclose(noted(text, 0.3), expected, rtol=0.3)
    assert "warning" not in text


def test_chains_raise_the_error(sweep, rng):
    x = lfilter([(1 - 0.95**2) ** 0.5], [1, -0.95], rng.standard_normal((8000, 2)), axis=0)
    table = pd.DataFrame(x, columns=["a", "b"]).assign(chain=np.arange(8000) // 2000)
    errors = [
        noted(sweep(table, f"--sigma 0.95 {more}"), 0.95)[1] for more in ("", "--independent")
    ]
    assert errors[0] / errors[1] == pytest.approx((1.95 / 0.05) ** 0.5, rel=0.3)


def test_the_worst_tilt_is_named_and_a_hopeless_one_counted(sweep, rng):
    text = sweep(rng.standard_normal((3000, 2)), "--v x0=0,1.5,0.2,50 --sigma 0.6")
    assert "sigma = 0.6 (v_x0 = 1.5): size" in text
    assert "cannot be measured for 1 tilt" in text


@pytest.mark.parametrize("rows", [np.ones((1, 2)), np.ones((50, 2)), np.eye(2).repeat(25, axis=0)])
def test_degenerate_samples_get_no_nonsense(sweep, rows):
    text = sweep(rows, "--independent --sigma 1e-9,0.5,1")
    assert "about the means" in text and not re.search(
        "(size|error|has) (nan|inf)|encountered", text
    )


def test_a_fit_gets_no_figures(sweep, rng):
    text = sweep(rng.standard_normal((200, 1)), "--smooth --sigma 0.02")
    assert "not measured" in text and "sigma =" not in text and "warning" not in text


def test_saved_errors_come_last(sweep, rng):
    x = rng.standard_normal((500, 2))
    options = "--independent --v x0=0,0.3 --prior x1=flat --new-prior x1=normal(0,2) --stderr"
    sweep(x, f"{options} --out r.npz"), sweep(x, f"{options} --out r.csv")
    saved, rows = np.load("r.npz"), pd.read_csv("r.csv")
    assert list(saved)[-3:] == ["prior_values", "stderr", "score_stderr"]
    assert list(rows)[-4:] == ["stderr_x0", "stderr_x1", "score_stderr_x0", "score_stderr_x1"]
    both = np.concatenate([saved["stderr"], saved["score_stderr"]], axis=-1)
    assert_allclose(rows.iloc[:, -4:], both.reshape(-1, 4))
    alpha, u = np.sqrt(0.75), saved["points"][4]
    r = softmax(0.3 * x[:, 0] - x[:, 1] ** 2 / 8 - 2 * ((u - alpha * x) ** 2).sum(axis=1))
    error = np.linalg.norm(r[:, None] * (x - r @ x), axis=0)
    assert_allclose(both[1, 0, 4], [*error, *(error * alpha / 0.25)], rtol=1e-6)


def test_all_the_tilts_go_to_one_sweep(sweep, rng, monkeypatch):
    counts, original = [], ScoreEstimator.sweep

    def counting(model, *arguments, **options):
        counts.append(len(options["s"]))
        return original(model, *arguments, **options)

    monkeypatch.setattr(ScoreEstimator, "sweep", counting)
    sweep(rng.standard_normal((300, 2)), "--v x0=-0.3:0.3:100 --s 0,0.1")
    assert counts == [200]
