"""Names, and input from pandas, xarray and ArviZ."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from mcscore import GaussianMixture, ScoreEstimator

X = np.random.default_rng(0).standard_normal((1200, 3))
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
MODEL, PLAIN = ScoreEstimator(FRAME), ScoreEstimator(X)
POSTERIOR = xr.Dataset(
    {
        "mu": (("chain", "draw"), X[:, 0].reshape(4, 300)),
        "theta": (("school", "draw", "chain"), X[:, 1:].reshape(4, 300, 2).T),
    },
    {"school": ["Choate", "Deerfield"]},
)
CHAINED = ScoreEstimator(X, chains=np.arange(4).repeat(300))


@pytest.mark.parametrize(
    "samples",
    [
        POSTERIOR,
        POSTERIOR.stack(sample=["chain", "draw"]),
        xr.DataTree.from_dict({"prior": POSTERIOR + 1, "posterior": POSTERIOR}),
        pd.DataFrame(
            X,
            pd.Index(np.repeat([*"wxyz"], 300), name="chain"),
            ["mu", "theta[Choate]", "theta[Deerfield]"],
        ),
    ],
)
def test_draws_are_flattened_chain_by_chain(samples):
    model = ScoreEstimator(samples)
    assert model.names == ("mu", "theta[Choate]", "theta[Deerfield]")
    assert_array_equal(model.samples, X)
    assert_array_equal(model.summary().stderr, CHAINED.summary().stderr)
    assert_allclose(CHAINED.summary(of=samples).mean, CHAINED.summary().mean)


def test_one_variable_and_other_arrays_of_draws():
    model, powers = ScoreEstimator(POSTERIOR["mu"]), xr.DataArray([0, 0.2], dims="power")
    assert (model.samples.shape, model.names) == ((1200, 1), ("mu",))
    found = model.summary(log_ratio=POSTERIOR["mu"].T * powers)
    assert_allclose(found.mean, model.summary(v={"mu": [0, 0.2]}).mean)
    weighted = ScoreEstimator(POSTERIOR, log_weights=POSTERIOR["mu"].T)
    assert_allclose(weighted.log_weights, PLAIN.tilt([1, 0, 0]).log_weights)
    assert ScoreEstimator(xr.DataArray(X.reshape(4, 300, 3))).event_shape == (300, 3)


def test_dicts_and_labels():
    assert PLAIN.names is ScoreEstimator(pd.DataFrame(X)).names is None
    assert ScoreEstimator(FRAME[["a", "a"]]).names is None
    assert ScoreEstimator(FRAME, names=[*"xyz"]).tilt(1).reweight(X[:, 0]).names == (*"xyz",)
    assert_array_equal(MODEL.tilt({"c": 2}).v, [0, 0, 2])
    assert_array_equal(
        MODEL.summary(v={"c": [0.1, 0.2], "a": 0.3}).v, [[0.3, 0, 0.1], [0.3, 0, 0.2]]
    )
    assert_array_equal(
        MODEL.tilt_to_mean({"b": 0.3}).v, PLAIN.tilt_to_mean([np.nan, 0.3, np.nan]).v
    )
    shuffled = pd.Series({"c": 0.3, "a": 0.1, "b": 0.2})
    assert_array_equal(MODEL.tilt_to_mean(shuffled).v, PLAIN.tilt_to_mean([0.1, 0.2, 0.3]).v)
    assert_array_equal(MODEL.tilt(shuffled).v, [0.1, 0.2, 0.3])
    assert_array_equal(MODEL.tilt(shuffled.set_axis([*"xyz"])).v, shuffled)
    backwards = FRAME.iloc[:9, ::-1]
    assert_array_equal(MODEL.score(backwards, 0.5), PLAIN.score(X[:9], 0.5))
    found = MODEL.sweep(backwards, 0.5, v=backwards / 9)
    assert_array_equal(found.score, PLAIN.sweep(X[:9], 0.5, v=X[:9] / 9).score)
    seen = PLAIN.observe([0, 1, 0], 2, mask=[False, True, False])
    assert_array_equal(MODEL.observe({"b": 1}, 2).log_weights, seen.log_weights)
    found = ScoreEstimator(FRAME, grad_log_p=-FRAME.iloc[:, ::-1]).score(X[:9], 0.2)
    assert_array_equal(found, ScoreEstimator(X, grad_log_p=-X).score(X[:9], 0.2))


def test_arrays_that_had_a_meaning_keep_it():
    numbered = ScoreEstimator(pd.DataFrame(X, columns=[2, 0, 1]))
    assert_array_equal(numbered.tilt(pd.Series([0.1, 0.2, 0.3])).v, [0.1, 0.2, 0.3])
    stacked = POSTERIOR.stack(sample=["chain", "draw"])
    assert ScoreEstimator(stacked["mu"]).event_shape == ()
    assert ScoreEstimator(stacked["mu"]).summary().stderr == pytest.approx(
        CHAINED.summary().stderr[:, 0]
    )
    assert_array_equal(ScoreEstimator(stacked["theta"]).samples, X[:, 1:])
    gappy = FRAME.set_index(pd.Index(np.resize([0, 1, np.nan], len(X)), name="chain"))
    assert_array_equal(ScoreEstimator(gappy).score(X[:9], 0.5), PLAIN.score(X[:9], 0.5))


def test_printing():
    wide = ScoreEstimator(np.ones((2, 99))).tilt(np.eye(99)[17] / 2)
    assert "v={17: 0.5}" in repr(wide) and "v={'b': 2}" in repr(MODEL.tilt({"b": 2}))
    found = MODEL.summary()
    assert {"v_a", "mean_c", "trusted"} <= set(str(MODEL.summary(v={"a": 0.1})).split())
    assert list(found.to_frame()) == list(PLAIN.summary().to_frame())
    assert list(found.to_frame(found.names))[:3] == ["v_a", "v_b", "v_c"]
    assert "mean_y" in str(MODEL.summary(of=FRAME.set_axis([*"xyz"], axis=1)))
    assert "mean_2" in str(MODEL.summary(of=X)) and "mean_c" not in str(MODEL.summary(of=X))
    assert "v_q" in str(GaussianMixture([[0]], [[[1]]], names=["q"]).summary(v=1))


def test_results_keep_their_names():
    found = MODEL.summary(quantiles=[0.5])
    for twin in (pickle.loads(pickle.dumps(found)), dataclasses.replace(found, s=found.s + 1)):
        assert twin.names == (*"abc",) and twin.quantiles.shape == (1, 1, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MODEL.tilt({"d": 1}), "v names 'd', but the model has a, b, c"),
        (lambda: PLAIN.tilt({"a": 1}), "only if the model has names"),
        (lambda: MODEL.summary(v={"a": [1, 2], "b": [1, 2, 3]}), "do not broadcast"),
        (lambda: MODEL.score(FRAME[["a", "b"]], 0.5), "u lacks c"),
        (lambda: ScoreEstimator(X, names=["a"]), "names must have 3"),
        (lambda: ScoreEstimator(X, names=[*"aab"]), "'a' 2 times"),
        (lambda: ScoreEstimator(X, chains=[0, 1]), r"chains must have shape \(1200,\)"),
        (lambda: ScoreEstimator([0, 1], chains=[0, np.nan]), "none missing"),
        (lambda: ScoreEstimator(POSTERIOR.isel(chain=0)), "needs chain and draw"),
        (
            lambda: ScoreEstimator(xr.DataTree.from_dict({"prior": POSTERIOR})),
            "no posterior.*prior",
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_log_ratios_by_chain_and_draw(rng):
    draws = pytest.importorskip("xarray").DataArray(
        rng.standard_normal((4, 300)), dims=["chain", "draw"]
    )
    model = ScoreEstimator(draws)
    listed = model.summary(log_ratio=[0.1 * draws, 0.2 * draws])
    np.testing.assert_allclose(listed.mean, model.summary(v=[[0.1], [0.2]]).mean)
    with pytest.raises(ValueError, match=r"Join chain and draw with .reshape\(-1, 1200\)"):
        model.summary(log_ratio=draws.values)
