"""Patch-wise denoisers on CIFAR-10: their speed beside band matrices, and their errors.

Set MCSCORE_IMAGES as for test_images.py. MCSCORE_FEWER keeps only that many training images.
"""

import os
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from common import duration, ratio

from mcscore import ScoreEstimator

SIDE, BLOCK = 32, 100  # images in a peer's block: from 50 to 250 it takes about as long
# The window that does best at each σ.
BEST_SIZES = {0.1: 3, 0.2: 3, 0.5: 5, 1: 11, 2: 15, 4: 33}
HELD_OUT = 100


@pytest.fixture(scope="module")
def cifar():
    paths = [Path(os.getenv("MCSCORE_IMAGES", ""), f"cifar10-{p}.npy") for p in ("train", "test")]
    if not all(path.exists() for path in paths):
        pytest.skip("needs cifar10-train.npy and cifar10-test.npy in MCSCORE_IMAGES")
    train, test = map(np.load, paths)
    return train[: int(os.getenv("MCSCORE_FEWER", len(train)))], test / 127.5 - 1


def estimator(pixels):
    return ScoreEstimator(pixels, scale=1 / 127.5, shift=-1, dtype="float32", copy=False)


def noised(clean, sigma):
    return (clean + sigma * np.random.default_rng(0).standard_normal(clean.shape)).astype("f4")


def planes(images):
    return np.ascontiguousarray(np.moveaxis(images, -1, -3))


def by_bands(xp, x, u, sigma, size, combine):
    """Denoise one image (C, H, W) in NumPy or PyTorch, with the box filter as two band matrices."""
    places = np.arange(SIDE)
    band = xp.asarray((np.abs(places[:, None] - places) <= size // 2).astype("f4"))
    u, scaled = xp.asarray(u), band * (-0.5 / sigma**2)
    blocks = [x[start : start + BLOCK] for start in range(0, len(x), BLOCK)]

    def exponents(block):
        gaps = block - u
        gaps *= gaps
        return scaled @ (gaps.sum(1) @ band)

    def weights_of(logs, peak):
        logs -= peak
        # Without the floor, subnormal numbers would slow it several times over.
        return xp.exp(xp.clip(logs, -30, None, out=logs), out=logs)

    peak, total, sums, kept = xp.full_like(band, -np.inf), 0, 0, []
    for block in blocks:
        logs = exponents(block)
        before, peak = peak, xp.maximum(peak, xp.amax(logs, 0))
        decay, weights = xp.exp(before - peak), weights_of(logs, peak)
        total = total * decay + weights.sum(0)
        if combine == "center":
            sums = sums * decay + (weights[:, None] * block).sum(0)
        else:
            kept.append((weights, peak))
    if combine == "center":
        return np.asarray(sums / total)
    for block, (weights, own_peak) in zip(blocks, kept, strict=True):
        weights *= weights_of(own_peak + 0, peak) / total
        sums = sums + ((band @ (weights @ band))[:, None] * block).sum(0)
    return np.asarray(sums / (band.sum(0)[:, None] * band.sum(0)))


@pytest.mark.parametrize("queries", [1, 8])
@pytest.mark.parametrize("size", [3, 11])
@pytest.mark.parametrize("combine", ["center", "average"])
def test_patch_speed(race, report, cifar, combine, size, queries):
    (train, test), sigma = cifar, {3: 0.2, 11: 1}[size]
    u, x = noised(test[:queries], sigma), planes(train).astype("f4") / 127.5 - 1
    f = estimator(train).local(size, combine=combine, channel_axis=-1)
    # A peer takes one query at a time.
    ways = {"PyTorch": (torch, torch.from_numpy(x)), "NumPy": (np, x)}
    query = planes(u[0]), sigma, size, combine
    peers = {name: partial(by_bands, *way, *query) for name, way in ways.items()}
    seconds, results = race(lambda: f.denoise(u, sigma, alpha=1), peers, 7)
    for name in peers:
        np.testing.assert_allclose(planes(results["ours"][0]), results[name], rtol=0, atol=1e-4)
    each = seconds["ours"] / queries
    row = {"combine": combine, "size": size, "σ": sigma, "queries": queries, "each": duration(each)}
    row |= {f"against {name}": ratio(seconds[name] / each) for name in peers}
    report("Patch-wise denoisers", row)


@pytest.mark.parametrize("wrap", [False, True])
@pytest.mark.parametrize("size", [3, 11])
@pytest.mark.parametrize("combine", ["center", "average"])
def test_equivariant(report, cifar, combine, size, wrap):
    (train, test), sigma, count = cifar, {3: 0.2, 11: 1}[size], 200
    options = {"combine": combine, "wrap": wrap, "channel_axis": -1}
    seconds = []
    for pixels, equivariant in [(train[:count], True), (train, False)]:
        f = estimator(pixels).local(size, equivariant=equivariant, **options)
        query = partial(f.denoise, noised(test[:2], sigma), sigma, alpha=1)
        seconds.append(min(timeit.repeat(query, number=1, repeat=2)) / 2 / len(pixels))
    row = {"combine": combine, "size": size, "wrap": wrap, "for an image": duration(seconds[0])}
    report("Equivariant", row | {"times the plain form": round(seconds[0] / seconds[1])})


@pytest.mark.parametrize("sigma", BEST_SIZES)
def test_held_out(report, cifar, sigma):
    (train, test), size = cifar, BEST_SIZES[sigma]
    p, clean = estimator(train), test[:HELD_OUT]
    row = {"σ": sigma, "size": size}
    for name, f in {
        "average": p.local(size, combine="average", channel_axis=-1),
        "ideal": p,
    }.items():
        errors = 1000 * ((f.denoise(noised(clean, sigma), sigma, alpha=1) - clean) ** 2).mean(
            (1, 2, 3)
        )
        row[name] = f"{errors.mean():.3g} ± {errors.std() / np.sqrt(HELD_OUT):.2g}"
    report("Squared error × 1,000 on held-out images", row)
