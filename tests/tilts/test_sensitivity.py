"""Power-scaling sensitivity."""

import numpy as np
import pandas as pd
import pytest
from calibration import chains
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.special import rel_entr, softmax

from mcscore import GaussianMixture, ReliabilityWarning, ScoreEstimator, sensitivity

RNG = np.random.default_rng(0)
(A, LABELS), (B, _), (C, _) = (chains(RNG, 0.5, 4, 500) for _ in range(3))
# Prior and data disagree about a, only the prior knows b, and only the data know c.
DRAWS = pd.DataFrame({"a": A, "b": B, "c": C})
PRIOR = np.c_[-((A + 2) ** 2) / 4, -(B**2) / 2]
LIKELIHOOD = np.c_[-((A - 2) ** 2) / 4, -(C**2) / 2]
FOUND = sensitivity(DRAWS, PRIOR, LIKELIHOOD, chains=LABELS)


def by_definition(x, logs, shares):
    def distance(x, scaled):
        order = x.argsort()
        p, q = (each[order].cumsum()[:-1] for each in (shares, scaled))
        gaps = np.diff(x[order])
        bits = (rel_entr(p, (p + q) / 2) + rel_entr(q, (p + q) / 2)) @ gaps / np.log(2)
        return np.sqrt(bits / ((p + q) @ gaps))

    scaled = {a: softmax(np.log(shares) + (a - 1) * logs) for a in (0.99, 1.01)}
    return np.mean(
        [max(distance(x, r), distance(-x, r)) / abs(np.log2(a)) for a, r in scaled.items()]
    )


def test_diagnoses_and_slopes():
    assert FOUND.diagnosis.to_dict() == {"a": "conflict", "b": "weak likelihood", "c": ""}
    assert FOUND.trusted.all() and not FOUND.why.any()
    expected = [by_definition(x, PRIOR.sum(axis=1), np.full(2000, 1 / 2000)) for x in (A, B, C)]
    assert_allclose(FOUND.prior, expected, atol=0.003)  # the ratios are smoothed
    ratios = np.outer([0, 1e-4], LIKELIHOOD.sum(axis=1))
    step = ScoreEstimator(DRAWS, chains=LABELS).summary(log_ratio=ratios, baseline=0)
    assert_allclose(FOUND.likelihood_slope, step.change[1] * 1e4, atol=1e-3)
    assert_allclose(FOUND.likelihood_slope_stderr, step.change_stderr[1] * 1e4, rtol=1e-2)


@pytest.mark.parametrize(("strength", "absent"), [(1, -np.inf), (20, np.nan)])
def test_weights_and_absent_rows(strength, absent, rng):
    logs, prior = 0.3 * rng.standard_normal(2000), strength * PRIOR.sum(axis=1) + 1e6
    x = DRAWS.to_numpy("float32", copy=True)
    logs[0], prior[0], x[0] = -np.inf, absent, 1e20
    found = sensitivity(ScoreEstimator(x, log_weights=logs, chains=LABELS), prior)
    x, shares, prior = x[1:].astype(float), softmax(logs[1:]), prior[1:] - 1e6
    assert_allclose(found.prior, [by_definition(own, prior, shares) for own in x.T], rtol=1e-6)
    assert_allclose(found.prior_slope, np.cov(prior, x.T, aweights=shares, ddof=0)[0, 1:])
    assert found.filter(like="likelihood").isna().all(axis=None) and not found.diagnosis.any()


def test_stans_columns_are_not_parameters():
    stan = DRAWS.assign(lprior=PRIOR.sum(axis=1), chain=LABELS, draw=np.arange(2000) % 500)
    stan[["log_lik.1", "log_lik.2"]] = LIKELIHOOD
    assert_frame_equal(sensitivity(stan), FOUND)
    shuffled = stan.sample(frac=1, random_state=0)
    assert_frame_equal(sensitivity(shuffled, stan.lprior), FOUND)
    named = sensitivity(stan, of={"b": stan.b, "both": np.c_[A, C]})
    assert named.index.tolist() == ["b", "both[0]", "both[1]"]
    assert_allclose(named.prior_slope_stderr, FOUND.prior_slope_stderr.iloc[[1, 0, 2]])


def test_arviz_groups_in_python_and_in_a_file(cli, tmp_path):
    import xarray as xr

    def group(**variables):
        dims, labels = ("chain", "draw", "n"), {"chain": range(4), "draw": range(500)}
        shaped = {k: np.reshape(v, (4, 500, *np.shape(v)[1:])) for k, v in variables.items()}
        return xr.Dataset({k: (dims[: v.ndim], v) for k, v in shaped.items()}, labels)

    groups = {"posterior": group(a=A, b=B, c=C), "log_prior": group(a=PRIOR[:, 0], b=PRIOR[:, 1])}
    groups["log_likelihood"] = group(y=LIKELIHOOD).sel(chain=[3, 2, 1, 0])
    tree = xr.DataTree.from_dict(groups)
    assert_frame_equal(sensitivity(tree), FOUND)
    tree.to_netcdf(tmp_path / "p.nc", engine="h5netcdf")
    assert "conflict" in cli("sensitivity", tmp_path / "p.nc", "--out", tmp_path / "s.csv").out
    assert_allclose(pd.read_csv(tmp_path / "s.csv").likelihood, FOUND.likelihood)


def test_constants_and_stuck_chains_say_why():
    with pytest.warns(ReliabilityWarning, match="disagree about stuck"):
        found = sensitivity(
            DRAWS.assign(one=0.1, stuck=A + LABELS), PRIOR, 0 * A - 7, chains=LABELS
        )
    assert found.why["one"] == "constant in the draws" and "r_hat" in found.why["stuck"]
    assert found.prior["one"] == 0 and not found.filter(like="likelihood").any(axis=None)


def test_a_fill_value_in_a_density_is_not_trusted():
    with pytest.warns(ReliabilityWarning, match="log_prior varies so much"):
        found = sensitivity(DRAWS, np.append(-1e30, A[1:]), chains=LABELS)
    assert not found.trusted.any() and np.isfinite(found.prior).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([DRAWS], "lprior and log_lik"),
        ([DRAWS, A.reshape(4, 500)], r"\.reshape\(2000, -1\)"),
        ([DRAWS, None, np.append(A[1:], -np.inf)], "log_likelihood must be finite.*index 1999"),
        ([DRAWS, np.append(np.nan, A[1:])], "log_prior must be finite"),
        ([pd.DataFrame({"lprior": A})], "no parameters"),
        ([GaussianMixture([0.0], variances=[1.0]), A], "GaussianMixture has none"),
        (["draws.csv"], "mcscore.io.read"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(ValueError, match=message):
        sensitivity(*arguments)
