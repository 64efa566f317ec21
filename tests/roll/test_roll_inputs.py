"""Every ROLL call with a fill value, a column for each class, and labelled arguments."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from mcscore import plot, roll

RULES = ["isj", "kdepy", "silverman"]
SEEDS, FILLS = st.integers(0, 2**32), st.sampled_from([1e20, -1e20])
FIXES, NORMALIZE = st.sampled_from(["fpr", "fnr"]), st.sampled_from(["frozen", "none", "full"])


def batch(seed):
    """Give scores, labels and weights, and one of their rows."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(n := rng.integers(200, 600)) < n // 3
    return rng.normal(1.5 * labels), labels, rng.uniform(1, 2, n), rng.integers(n)


def put(array, row, value):
    return np.where(np.arange(len(array)) == row, value, array)


def by_numpy(scores, labels, weights=None, **options):
    found = roll.loss(scores, labels, weights=weights, **options)
    return found.value, found.grad


def by_torch(scores, labels, weights=None, **options):
    torch = pytest.importorskip("torch")
    from mcscore.roll.torch import RollLoss

    scores = torch.tensor(np.asarray(scores), requires_grad=True)
    (value := RollLoss(**options)(scores, labels, weights)).backward()
    return value.item(), scores.grad.numpy()


@pytest.mark.parametrize("loss", [by_numpy, by_torch])
@given(SEEDS, FILLS, st.sampled_from([*RULES, 0.3]), FIXES, NORMALIZE)
def test_a_fill_of_no_weight_is_absent_from_a_loss(loss, seed, fill, bandwidth, fix, normalize):
    *arrays, row = scores, labels, weights, _ = batch(seed)
    options = {"bandwidth": bandwidth, "fix": fix, "normalize": normalize}
    value, grad = loss(put(scores, row, fill), labels, put(weights, row, 0), **options)
    expected = loss(*(np.delete(array, row) for array in arrays), **options)
    assert value == pytest.approx(expected[0], abs=1e-9)
    assert_allclose(grad, np.insert(expected[1], row, 0), atol=1e-9)


@pytest.mark.parametrize("loss", [by_numpy, by_torch])
@given(SEEDS, FILLS, st.sampled_from([*RULES, 0.3]), FIXES, NORMALIZE)
def test_a_fill_counts_in_a_loss_as_any_far_score(loss, seed, fill, bandwidth, fix, normalize):
    scores, labels, weights, row = batch(seed)
    options = {"bandwidth": bandwidth, "fix": fix, "normalize": normalize}
    value, grad = loss(put(scores, row, fill), labels, weights, **options)
    expected = loss(put(scores, row, fill / 1e16), labels, weights, **options)
    assert value == pytest.approx(expected[0], abs=1e-9)
    assert_allclose(grad, expected[1], atol=1e-4 if normalize == "full" else 1e-9)


@given(SEEDS, FILLS, FIXES)
def test_a_fill_does_not_stop_a_stalled_gradient_being_widened(seed, fill, fix):
    scores, labels, weights, row = batch(seed)
    scores -= 20 * labels
    found = by_torch(put(scores, row, fill), labels, weights, fix=fix)[1]
    expected = by_torch(scores, labels, weights, fix=fix)[1]
    assert found[labels].sum() == pytest.approx(expected[labels].sum(), rel=0.4)


@given(SEEDS, FILLS, st.sampled_from(RULES))
def test_a_fill_among_one_class(seed, fill, rule):
    x, _, weights, row = batch(seed)
    for call in (
        lambda x, w: roll.cdf(x, [-1, 0.5, 3], 0.2, weights=w),
        lambda x, w: roll.threshold(x, [0.02, 0.5, 0.97], 0.2, weights=w),
        lambda x, w: roll.bandwidth(x, rule, weights=w),
    ):
        absent = call(np.delete(x, row), np.delete(weights, row))
        assert_allclose(call(put(x, row, fill), put(weights, row, 0)), absent, atol=1e-10)
        far = call(put(x, row, fill / 1e16), weights)
        assert_allclose(call(put(x, row, fill), weights), far, atol=1e-10)
    usual = roll.bandwidth(x, "silverman")
    assert roll.bandwidth(put(x, row, fill), rule) == pytest.approx(usual, rel=0.25)


@given(SEEDS, FILLS)
def test_a_fill_is_only_a_rank_to_counted_rates(seed, fill):
    scores, labels, _, row = batch(seed)
    filled, far, alphas = put(scores, row, fill), put(scores, row, fill / 1e18), [0.05, 0.5]
    assert_array_equal(*(roll.tpr_at_fpr(labels, x, alphas) for x in (filled, far)))
    assert_array_equal(*(roll.safe_threshold(x, alphas) for x in (filled, far)))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("others", [[2.0, 3.0], [2.0, 2.5, 3.0], [2.0] * 30])
@pytest.mark.parametrize("fill", [1e20, -1e20])
def test_a_fill_in_a_class_of_few_values(others, fill, rule):
    scores = np.r_[np.linspace(-1, 1, 200), others, fill]
    found = roll.loss(scores, np.arange(len(scores)) >= 200, bandwidth=rule)
    assert found.value == pytest.approx((fill < 0) / (len(others) + 1), abs=0.1)


def counted(scores, labels):
    return roll.tpr_at_fpr(labels, scores), None


@pytest.mark.parametrize("call", [by_numpy, by_torch, counted])
def test_a_column_for_each_class_is_refused(call, rng):
    y = rng.random(2000) < 0.1
    z = rng.standard_normal(2000) + 1.5 * y - 2
    scores, labels = np.c_[-z, z], np.c_[~y, y]
    for arguments in [
        (scores, labels),
        (scores.T, 2 * labels.T - 1),
        [a.reshape(20, 10, 10, 2).transpose(0, 3, 1, 2) for a in (scores, labels)],
        (scores[~y], labels[~y]),
        (rng.normal(size=(500, 3)), np.eye(3)[rng.integers(3, size=500)]),
    ]:
        with pytest.raises(ValueError, match="a column for each class"):
            call(*arguments)
    for shape in [(2000, 1), (1, 2000), (1000, 2), (20, 1, 10, 10)]:
        assert call(z.reshape(shape), y.reshape(shape))[0] == call(z, y)[0]
    line = np.arange(2000) % 40 == 7
    assert call(z.reshape(50, 40), line.reshape(50, 40))[0] == call(z, line)[0]


def test_padding_does_not_hide_a_column_for_each_class():
    labels = np.array([[0, 1], [1, 0], [1, 0], [0, 0]])
    with pytest.raises(ValueError, match="a column for each class"):
        roll.loss(np.ones((4, 2)), labels, weights=[[1, 1]] * 3 + [[0, 0]])


@pytest.mark.parametrize("kind", ["series", "frame", "xarray"])
def test_the_same_index_in_another_order_is_refused(kind):
    convert = {"series": pd.Series, "frame": pd.DataFrame}.get(kind)
    convert = convert or pytest.importorskip("xarray").DataArray
    series = [pd.Series(array) for array in batch(0)[:3]]
    (x, y, w), (_, other_y, other_w) = map(convert, series), (convert(s[::-1]) for s in series)
    for call in (
        lambda: roll.loss(x, other_y),
        lambda: roll.loss(x, y, weights=other_w),
        lambda: roll.loss(x.to_numpy(), y, weights=other_w),
        lambda: roll.tpr_at_fpr(other_y, x),
        lambda: roll.cdf(x, 0, 1, weights=other_w),
        lambda: roll.threshold(x, 0.1, 1, weights=other_w),
        lambda: roll.bandwidth(x, weights=other_w),
        lambda: plot.roll(x, other_y, roll.loss(x, y)),
    ):
        with pytest.raises(ValueError, match="same index in different orders"):
            call()
    expected = roll.loss(x.to_numpy(), y.to_numpy(), weights=w.to_numpy()).value
    assert roll.loss(x, other_y.reindex_like(x), weights=w).value == expected
    # The labels of a test split share no index with fresh scores, and pair by position.
    split = series[1].set_axis(series[1].index[::-1] * 3)
    assert roll.loss(x, convert(split), weights=w).value == expected
