"""Labelled arguments mean the same in any order."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from labelled import EXPECTED, POSTERIOR, X, assert_same_summary, in_any_order
from numpy.testing import assert_allclose, assert_array_equal

from mcscore import ReliabilityWarning, ScoreEstimator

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
    with pytest.warns(ReliabilityWarning, match="diverged at 9 of"):
        ScoreEstimator(frame.with_columns(divergent__=x[:, 0] < np.sort(x[:, 0])[9])).summary()


def renumbered(table):
    return table.reset_index(drop=True)


COLUMNS = POSTERIOR.to_dataframe().reset_index()
TABLE = COLUMNS[["mu", "tau"]]
SHUFFLED, SORTED = TABLE.sample(frac=1, random_state=0), TABLE.sort_values("mu")
TIME, TWICE = pd.Series(np.linspace(0, 1, 1200)), TABLE.set_axis(np.arange(1200) % 600)
MATRIX = pd.DataFrame({"tau": [1, 0], "mu": [1, 2]}, index=["p", "q"])
MEAN = np.average(X, axis=0, weights=np.exp(-(X[:, 0] ** 2)))


@pytest.mark.parametrize("samples", [COLUMNS.sample(frac=1, random_state=0), SHUFFLED, SORTED])
def test_a_shuffled_table_is_matched_with_its_source(samples):
    logs = -(COLUMNS.mu**2)
    assert_allclose(ScoreEstimator(samples, log_weights=logs, chains=False).summary().mean[0], MEAN)
    found = ScoreEstimator(TABLE, chains=False).summary(log_ratio=logs[samples.index])
    assert_allclose(found.mean[0], MEAN)


def test_events_and_text_go_by_label():
    event = TABLE.mu > 1
    assert_allclose(ScoreEstimator(SHUFFLED, weights=event).summary().mean[0], X[event].mean(0))
    table = POSTERIOR.to_dataframe()
    runs = pd.Series(list("abc" * 400), table.index).sample(frac=1, random_state=0)
    found, expected = (ScoreEstimator(table, chains=c) for c in (runs, np.arange(1200) % 3))
    assert_array_equal(found.summary().stderr, expected.summary().stderr)


def test_a_new_table_goes_by_position():
    x, u = SHUFFLED.to_numpy(), [1, 1]
    found = ScoreEstimator(SHUFFLED, log_weights=pd.Series(-(x[:, 0] ** 2))).summary()
    assert_allclose(found.mean[0], MEAN)
    found = ScoreEstimator(renumbered(SHUFFLED)).summary(of=SHUFFLED.mu, log_ratio=-(x[:, 0] ** 2))
    assert_allclose(found.mean[0], MEAN[0])
    expected = ScoreEstimator(x, grad_log_p=-x).score(u, 0.3)
    for gradients in (pd.DataFrame(-x, columns=["mu", "tau"]), -TABLE):
        assert_allclose(ScoreEstimator(SHUFFLED, grad_log_p=gradients).score(u, 0.3), expected)


def test_a_dimension_with_no_coordinate_goes_by_position():
    kept = POSTERIOR.sel(draw=slice(100, None), chain=[2, 0, 1])
    model, bare = ScoreEstimator(kept), xr.DataArray(kept.mu.values, dims=("chain", "draw"))
    for logs in (bare, bare.T, kept.mu.drop_vars("draw").sortby("chain")):
        assert_allclose(model.reweight(logs).log_weights, model.tilt([1, 0]).log_weights)
    model = ScoreEstimator(POSTERIOR.to_dataframe().sample(frac=1, random_state=0))
    logs = POSTERIOR.mu.drop_vars(["chain", "draw"])
    assert_allclose(model.reweight(logs).log_weights, model.tilt([1, 0]).log_weights)


def test_a_plain_data_array_goes_by_its_coordinates():
    x = xr.DataArray(X, {"n": np.arange(1200), "k": ["a", "b"]})
    model, backward = ScoreEstimator(x, chains=False), x[::-1, ::-1]
    assert_allclose(model.summary(log_ratio=-(backward[:, 1] ** 2)).mean[0], MEAN)
    assert_allclose(model.summary(log_ratio=-(backward.T**2)).mean[1], MEAN)
    assert_array_equal(model.tilt(backward[0]).v, X[-1])
    found, expected = (ScoreEstimator(x, grad_log_p=-g) for g in (backward, X))
    assert_array_equal(found.score([1, 1], 0.3), expected.score([1, 1], 0.3))


def test_given_names_match_columns():
    swapped, names = TABLE[["tau", "mu"]], ["mu", "tau"]
    for sets, chosen in [([X, swapped], names), ([X, TABLE, swapped], None)]:
        pooled = ScoreEstimator.from_tilts(sets, v=np.zeros((len(sets), 2)), names=chosen)
        assert_array_equal(pooled.samples[-1200:], X)
    expected = ScoreEstimator(X, grad_log_p=-X).score([1, 1], 0.3)
    for samples, chosen in [(X, names), (TABLE, ["a", "b"]), (TABLE.add_prefix("old"), names)]:
        model = ScoreEstimator(samples, names=chosen, grad_log_p=-swapped)
        assert_array_equal(model.score([1, 1], 0.3), expected)


@pytest.mark.parametrize("kind", [int, float, str, "Int64", "category"])
def test_columns_of_any_type_label_the_rows(kind):
    table = COLUMNS.astype({"chain": kind, "draw": kind}).sample(frac=1, random_state=0)
    model = ScoreEstimator(table, names=["c", "d", "a", "b"])
    assert model.names == ("a", "b")
    assert_allclose(model.summary().stderr, MODEL.summary().stderr)


def test_numbers_called_chain_are_data_without_draws(rng):
    table = pd.DataFrame({"chain": rng.integers(5, 50, 300), "t": rng.random(300)})
    assert_array_equal(ScoreEstimator(table).samples, table)


def test_readings_go_by_the_rows_of_their_matrix():
    y, noise = pd.Series({"q": 2, "p": 1}), pd.Series({"q": 3, "p": 4})
    expected = MODEL.observe([1, 2], [4, 3], matrix=[[1, 1], [2, 0]])
    assert_allclose(MODEL.observe(y, noise, matrix=MATRIX).log_weights, expected.log_weights)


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
        (lambda: ScoreEstimator(SHUFFLED[["mu"]]).reweight(TABLE.tau), "either order"),
        (lambda: ScoreEstimator(TABLE[["mu"]]).reweight(SHUFFLED.tau), "either order"),
        (lambda: ScoreEstimator(SORTED).reweight(TIME), "either order"),
        (lambda: ScoreEstimator(renumbered(SORTED)).reweight(TIME[SORTED.index]), "either order"),
        (lambda: ScoreEstimator(TWICE).reweight(TWICE.mu.sort_index()), "labels repeat"),
        (
            lambda: ScoreEstimator(COLUMNS.convert_dtypes().replace({"chain": {1: pd.NA}})),
            "row 400 .* no chain",
        ),
        (lambda: ScoreEstimator(COLUMNS.replace({"draw": {5: np.nan}})), "row 5 .* no draw"),
        (lambda: MODEL.observe(pd.Series({"p": 1, "r": 2}), 1, matrix=MATRIX), "row 'r'"),
    ],
)
def test_labels_that_do_not_match_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
