"""The ROLL loss and gradient beside bisection in NumPy and in PyTorch."""

import math

import numpy as np
import pytest
import torch
from common import against_faster, duration, repeated
from KDEpy.bw_selection import improved_sheather_jones

from mcscore import roll

ALPHA = 0.05


def numpy_sigmoid(z):
    # Faster than scipy.special.expit, since NumPy's exp is vectorised.
    return 1 / (1 + np.exp(-z))


def by_bisection(scores, labels, bandwidth, sigmoid):
    """Give the loss and gradient, for arrays or tensors."""
    negatives, positives = scores[~labels], scores[labels]
    if bandwidth == "isj":
        scale = np.asarray(scores).std(ddof=1)
        classes = (np.asarray(x)[:, None] / scale for x in (negatives, positives))
        h0, h1 = (scale * improved_sheather_jones(x) for x in classes)
    else:
        h0 = h1 = bandwidth
    shift = h0 * math.log((1 - ALPHA) / ALPHA)
    low, high = float(negatives.min()) + shift, float(negatives.max()) + shift
    scaled = negatives / h0
    while high - low > 1e-10:
        t = (low + high) / 2
        low, high = (t, high) if sigmoid(t / h0 - scaled).mean() < 1 - ALPHA else (low, t)
    below0, below1 = sigmoid(t / h0 - scaled), sigmoid((t - positives) / h1)
    slopes0, slopes1 = below0 * (1 - below0), below1 * (1 - below1) / (h1 * len(positives))
    grad = scores * 0
    grad[labels], grad[~labels] = -slopes1, slopes0 * (slopes1.sum() / slopes0.sum())
    return float(below1.mean()), grad


@pytest.mark.parametrize(
    ("count", "bandwidth"), [(256, 0.2), (4096, 0.2), (10**6, 0.2), (4096, "isj")]
)
def test_roll(race, report, count, bandwidth):
    rng = np.random.default_rng(0)
    labels = rng.random(count) < 0.1
    scores = rng.standard_normal(count) + 1.5 * labels
    tensors = torch.from_numpy(scores), torch.from_numpy(labels)
    calls = 1 if count > 4096 else 20 if bandwidth == "isj" else 200
    seconds, results = race(
        repeated(lambda: roll.loss(scores, labels, ALPHA, bandwidth=bandwidth), calls),
        {
            "NumPy": repeated(
                lambda: by_bisection(scores, labels, bandwidth, numpy_sigmoid), calls
            ),
            "PyTorch": repeated(lambda: by_bisection(*tensors, bandwidth, torch.sigmoid), calls),
        },
    )
    row = {
        "scores": f"{count:,}",
        "bandwidth": bandwidth,
        "time for a call": duration(seconds["ours"] / calls),
    }
    for peer in ("NumPy", "PyTorch"):
        assert results["ours"].value == pytest.approx(results[peer][0], abs=1e-8)
        np.testing.assert_allclose(results["ours"].grad, results[peer][1], rtol=0, atol=1e-8)
    report(
        "ROLL loss and gradient, 10% positives", row | against_faster(seconds, ["NumPy", "PyTorch"])
    )
