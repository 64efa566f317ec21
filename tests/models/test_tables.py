"""A summary's tables, and the names that go into them."""

import numpy as np
import pandas as pd
import pytest
from calibration import chains
from numpy.testing import assert_allclose, assert_array_equal

from mcscore import GaussianMixture, ScoreEstimator

pytestmark = pytest.mark.filterwarnings("ignore::mcscore.ReliabilityWarning")
FRAME = pd.DataFrame(np.random.default_rng(0).standard_normal((1000, 2)), columns=["a", "b"])
MODEL, A = ScoreEstimator(FRAME), FRAME.a.to_numpy()


def test_a_row_for_each_tilt_and_quantity():
    ratios, of = {"old": 0, "up": (FRAME.a / 4)[::-1]}, {"a": FRAME.a[::-1], "a > 0": A > 0}
    found = MODEL.summary(log_ratio=ratios, of=of, quantiles=[0.05, 0.5], baseline="old")
    table, plain = found.table(), MODEL.summary(v={"a": [0, 0.25]}, of=np.c_[A, A > 0])
    columns = "tilt quantity mean stderr std q0.05 q0.5 change change_stderr trusted ess pareto_k"
    assert list(table) == [*columns.split(), "why"]
    assert table.tilt.tolist() == ["old", "old", "up", "up"]
    assert table.quantity.tolist() == ["a", "a > 0"] * 2
    assert_allclose(table["mean"], plain.mean.ravel())
    assert_allclose(table.ess, plain.ess.repeat(2))
    assert_array_equal(table["q0.5"], found.quantiles[:, 1].ravel())
    assert found.table([5, 2]).tilt.tolist() == [5, 5, 2, 2]
    assert plain.change is plain.r_hat is None and "change" not in plain.table()
    wide = list(found.to_frame())
    assert wide[wide.index("reliable") + 1] == "stderr_a" and wide[-2:] == ["q0.5_a > 0", "trusted"]


@pytest.mark.parametrize(
    ("tilts", "labels"),
    [
        ({}, ["untilted"]),
        ({"v": {"b": 0.5}}, ["v_b = 0.5"]),
        ({"v": {"a": 1, "b": [0, 0.5]}, "s": [1, 2]}, ["v_b = 0, s = 1", "v_b = 0.5, s = 2"]),
        ({"s": [1, 1.0000001]}, ["s = 1.0", "s = 1.0000001"]),
        ({"log_ratio": [A, -A]}, ["log_ratio[0]", "log_ratio[1]"]),
        ({"log_ratio": {0.5: A, 2: -A}, "s": 1}, [0.5, 2]),
        ({"log_ratio": {"up": A}, "s": [0, 1]}, ["up, s = 0", "up, s = 1"]),
        ({"s": []}, []),
    ],
)
def test_tilts_are_named_by_what_varies(tilts, labels):
    found = MODEL.summary(**tilts)
    assert found.table().tilt.tolist()[::2] == labels and "mean_a" in repr(found)


@pytest.mark.parametrize("key", [0.5, 0.0, ("sigma", 2)])
def test_a_baseline_may_be_any_key_but_an_integer(key):
    found = MODEL.summary(log_ratio={7: A / 4, key: 0}, baseline=key)
    assert_allclose(found.change, found.mean - FRAME.mean().to_numpy(), atol=1e-12)
    with pytest.raises(ValueError, match="from 0 to 1, or one of [^7]*; found 7"):
        MODEL.summary(log_ratio={7: A / 4, key: 0}, baseline=7)


def test_each_failed_check_is_named(rng):
    why = MODEL.summary(v={"a": [0, 3]}, of={"a": A, "rare": A > 2.8, "never": A > 9}).table().why
    assert why[:3].tolist() == ["", "a few draws make most of the error", "constant in the draws"]
    assert why[3].startswith("pareto_k too high; ess too low")
    slow = ScoreEstimator(chains(rng, 0.99, 1, 4000)[0]).summary()
    assert "ess too low after autocorrelation" in slow.table().why[0] and slow.r_hat is None


def test_means_are_printed_first_however_wide_the_samples(rng):
    wide = ScoreEstimator(rng.standard_normal((300, 40)))
    header, _, _, note = repr(wide.summary(v=np.outer([0, 0.1], np.eye(40)[30]))).splitlines()
    assert header.split()[:2] == ["mean_0", "stderr_0"] and "table()" in note
    assert [name for name in header.split() if name[0] in "vs" and "stderr" not in name] == ["v_30"]
    exact = repr(GaussianMixture([0.0], variances=[1.0]).summary())
    assert exact.split()[0] == "mean" and "stderr" not in exact


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MODEL.summary(of={}), "empty"),
        (lambda: MODEL.summary(log_ratio={}), "empty"),
        (lambda: MODEL.summary(of={"x": A[1:]}), r"of\['x'\] must have a row for each"),
        (lambda: MODEL.summary(log_ratio={"x": A[1:]}), r"log_ratio\['x'\]"),
        (lambda: MODEL.summary(log_ratio={"x": A}, s=[0, 1], baseline="x"), "of 2 rows"),
        (lambda: MODEL.summary(s=[0, 1]).table(["one"]), "2 labels"),
        (lambda: MODEL.smooth(1).summary(log_ratio={"x": A}), "rows of samples"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(ValueError, match=message):
        call()
