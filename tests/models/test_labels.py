"""Labelled arguments mean the same in any order."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from labelled import EXPECTED, POSTERIOR, assert_same_summary, in_any_order
from numpy.testing import assert_allclose, assert_array_equal

from mcscore import ScoreEstimator

MODEL, FORMS = ScoreEstimator(POSTERIOR), st.sampled_from(["grid", "stacked", "table", "columns"])


@settings(max_examples=25)
@given(seed=st.integers(0, 2**32), form=FORMS, other=FORMS)
def test_any_order_gives_the_same_summary(seed, form, other):
    rng = np.random.default_rng(seed)
    samples, (logs, ratio, of) = in_any_order(form, rng), (in_any_order(other, rng) for _ in "abc")
    if other == "columns":
        logs, ratio = (each.set_index(["draw", "chain"]) for each in (logs, ratio))
    model = ScoreEstimator(samples, log_weights=logs["mu"] / 9)
    v = pd.Series({"tau": 0.1, "mu": 0.2})
    assert_same_summary(model.summary(v=v, log_ratio=-(ratio["mu"] ** 2) / 9, of=of), EXPECTED)
    assert_same_summary(model.reweight(-(ratio["mu"] ** 2) / 9).tilt(v).summary(of=of), EXPECTED)


def test_gradients_chains_and_lists_go_by_label(rng):
    shuffled, u = in_any_order("table", rng), np.zeros((2, 2))
    found, expected = (ScoreEstimator(POSTERIOR, grad_log_p=-g) for g in (shuffled, POSTERIOR))
    assert_array_equal(found.score(u, 0.3), expected.score(u, 0.3))
    listed = MODEL.summary(log_ratio=[0.1 * shuffled.mu, 0.1 * POSTERIOR.tau.sel(chain=[1, 0, 2])])
    assert_allclose(listed.mean, MODEL.summary(v=0.1 * np.eye(2)).mean)
    merged = pd.Series(shuffled.index.get_level_values("chain"), shuffled.index)
    assert_array_equal(
        ScoreEstimator(POSTERIOR, chains=merged).summary().stderr, MODEL.summary().stderr
    )


def test_one_chain_is_a_chain_however_it_was_selected():
    expected = ScoreEstimator(POSTERIOR.sel(chain=[1])).summary()
    assert_array_equal(ScoreEstimator(POSTERIOR.sel(chain=1)).summary().stderr, expected.stderr)
    assert ScoreEstimator(POSTERIOR.tau.sel(chain=1)).summary().stderr == pytest.approx(
        expected.stderr[0, 1]
    )


def test_coordinates_name_a_tilt(rng):
    theta = xr.DataArray(
        rng.standard_normal((2, 50, 3, 2)),
        {"school": ["a", "b", "c"], "year": [1990, 1991]},
        ["chain", "draw", "school", "year"],
        name="theta",
    )
    model, v = ScoreEstimator(theta), theta[0, 0]
    assert_array_equal(model.tilt(v.sortby("school", ascending=False).T).v, v.values.ravel())
    assert_array_equal(model.tilt(v.sel(school=["c"])).v, [0, 0, 0, 0, *v.values[2]])
    u = theta[0, :9].isel(year=[1, 0])
    assert_array_equal(model.score(u, 0.5), model.score(theta.values[0, :9].reshape(9, 6), 0.5))
    with pytest.raises(ValueError, match=r"names 'theta\[z,1990\]'"):
        model.tilt(v.assign_coords(school=["a", "b", "z"]))


def test_a_mask_and_a_matrix_go_by_name():
    seen = MODEL.observe([0, 1], 2, mask=[False, True]).log_weights
    assert_array_equal(
        MODEL.observe([0, 1], 2, mask=pd.Series({"tau": True, "mu": False})).log_weights, seen
    )
    assert_allclose(MODEL.observe([1], 2, matrix=pd.DataFrame({"tau": [1]})).log_weights, seen)


@pytest.mark.filterwarnings("ignore:Duplicate dimension")
def test_a_matrix_with_one_dimension_twice(rng):
    x = rng.standard_normal((4, 100, 2, 2))
    model = ScoreEstimator(xr.DataArray(x, dims=("chain", "draw", "g", "g"), name="C"))
    assert model.names == ("C[0,0]", "C[0,1]", "C[1,0]", "C[1,1]")
    assert_array_equal(model.samples, x.reshape(400, 4))


def test_polars(rng):
    polars, x = pytest.importorskip("polars"), rng.standard_normal((500, 2))
    model = ScoreEstimator(frame := polars.DataFrame({"a": x[:, 0], "b": x[:, 1]}))
    assert_allclose(model.reweight(frame["a"]).log_weights, model.tilt({"a": 1}).log_weights)
    assert_array_equal(model.score(frame[:9, ["b", "a"]], 0.5), model.score(x[:9], 0.5))


TABLE = POSTERIOR.to_dataframe().reset_index(drop=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MODEL.tilt(pd.Series({"tau": -0.3, "Mu": 0})), "v names 'Mu'"),
        (lambda: MODEL.tilt(pd.Series({"Tau": -0.3, "Mu": 0})), "v names 'Tau'"),
        (lambda: MODEL.score(pd.DataFrame({"tau": [1], "nu": [0]}), 0.5), "u names 'nu'"),
        (lambda: MODEL.tilt_to_mean({"tau": 99}), "a mean of 99 in tau"),
        (lambda: ScoreEstimator(TABLE, grad_log_p=TABLE.set_axis(["tau", "nu"], axis=1)), "'nu'"),
        (
            lambda: MODEL.reweight(POSTERIOR.mu.assign_coords(chain=[1, 2, 3])),
            "other chains or draws",
        ),
        (lambda: ScoreEstimator(TABLE).reweight(TABLE.mu.sort_values()), "another order"),
    ],
)
def test_labels_that_do_not_match_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
