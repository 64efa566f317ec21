"""Real image sets beside PyTorch and NumPy, pruning in a few dimensions, and what "auto" can cost.

Set MCSCORE_IMAGES to a folder with fashion-train.npy, fashion-test.npy, cifar10-train.npy and
cifar10-test.npy: 8-bit images, one for each index of the first axis.
"""

import os
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from common import against_faster, denoisers, duration, noised, normal_samples, ratio

from mcscore import ScoreEstimator, reverse_diffusion

QUERIES = 240
SIGMAS = [0.05, 0.2, 0.5, 1, 2, 3, 5, 10, 20, 80]
PIXELS = {"scale": 1 / 127.5, "shift": -1}


class ImageSet:
    def __init__(self, name):
        paths = [
            Path(os.getenv("MCSCORE_IMAGES", ""), f"{name}-{p}.npy") for p in ("train", "test")
        ]
        if not all(path.exists() for path in paths):
            pytest.skip(f"needs {paths[0].name} and {paths[1].name} in MCSCORE_IMAGES")
        self.name = name
        self.train, self.test = (a.reshape(len(a), -1) for a in map(np.load, paths))
        self.model = ScoreEstimator(self.train, dtype="float32", **PIXELS)

    def queries(self, images, sigma, dtype="float32"):
        rng = np.random.default_rng(0)
        clean = rng.choice(images, QUERIES, replace=False) / 127.5 - 1
        return (clean + np.reshape(sigma, (-1, 1)) * rng.standard_normal(clean.shape)).astype(dtype)

    def peers(self, dtype="float32"):
        """Give NumPy's way and PyTorch's two. Each takes queries, and one σ or one for each."""
        x = torch.from_numpy(self.train.astype(dtype)) / 127.5 - 1
        half_squares = 0.5 * (x * x).sum(1)

        def terms(u, sigma):
            precision = torch.tensor(np.reshape(sigma, (-1, 1)) ** -2.0, dtype=x.dtype)
            return torch.from_numpy(u) * precision, -precision * half_squares

        def attention(u, sigma):
            theta, bias, keys = *terms(u, sigma), x[None, None]
            attend = torch.nn.functional.scaled_dot_product_attention
            return attend(theta[None, None], keys, keys, bias[None, None], scale=1)[0, 0].numpy()

        def softmax(u, sigma):
            theta, bias = terms(u, sigma)
            return (torch.softmax(torch.addmm(bias, theta, x.T), 1) @ x).numpy()

        def by_numpy(u, sigma):
            theta, bias = (term.numpy() for term in terms(u, sigma))
            weights = theta @ x.numpy().T
            weights += bias
            weights -= weights.max(axis=1, keepdims=True)
            np.exp(weights, out=weights)
            return weights @ x.numpy() / weights.sum(axis=1, keepdims=True)

        return {"PyTorch's attention": attention, "PyTorch's softmax": softmax, "NumPy": by_numpy}


@pytest.fixture(scope="module", params=["fashion", "cifar10"])
def images(request):
    return ImageSet(request.param)


def compare(race, ours, peers, rounds=5):
    seconds, results = race(ours, peers, rounds)
    for name in peers:
        # At low noise, a peer's float32 rounding can swap two images that nearly tie.
        gaps = np.abs(results["ours"] - results[name]).max(axis=1)
        assert np.quantile(gaps, 0.9) < (1e-3 if gaps.dtype == np.float32 else 1e-8)
    return against_faster(seconds, peers)


@pytest.mark.parametrize(
    ("queries", "dtype", "sigma"),
    [("test", "float32", sigma) for sigma in SIGMAS]
    + [("train", "float32", sigma) for sigma in SIGMAS[:5]]
    + [("test", "float64", sigma) for sigma in (*SIGMAS[:5], 10)],
)
def test_noise_levels(race, report, images, queries, dtype, sigma):
    u = images.queries(getattr(images, queries), sigma, dtype)
    model = images.model if dtype == "float32" else ScoreEstimator(images.train, **PIXELS)
    peers = {name: partial(peer, u, sigma) for name, peer in images.peers(dtype).items()}
    rounds = 5 if (queries, dtype) == ("test", "float32") else 3
    found = compare(race, lambda: model.denoise(u, sigma, alpha=1), peers, rounds)
    row = {"samples": images.name, "queries": queries, "type": dtype, "σ": sigma}
    report("Images", row | found)


def test_mixed_levels(race, report, images):
    sigma = np.exp(np.random.default_rng(1).normal(-1.2, 1.2, QUERIES))  # as EDM trains
    u = images.queries(images.train, sigma)
    peers = {name: partial(peer, u, sigma) for name, peer in images.peers().items()}
    found = compare(race, lambda: images.model.denoise(u, sigma, alpha=1), peers, 3)
    report("Images, other jobs", {"samples": images.name, "job": "mixed σ"} | found)


def test_sampling(race, report, images):
    noise = normal_samples(QUERIES, images.train.shape[1], "float32")
    options = {"convention": "ve", "steps": 18, "sigma_min": 0.002, "sigma_max": 80, "noise": noise}
    run = partial(reverse_diffusion, shape=noise.shape, scale=0.5, **options)
    peers = {name: partial(run, peer) for name, peer in images.peers().items()}
    found = compare(race, lambda: run(partial(images.model.denoise, alpha=1)), peers, 1)
    report("Images, other jobs", {"samples": images.name, "job": "18 steps"} | found)


@pytest.mark.parametrize("queries", [QUERIES, 1000])
def test_classes(race, report, images, queries):
    rng = np.random.default_rng(0)
    labels, label = rng.permutation(len(images.train)) % 10, rng.integers(10, size=queries)
    u = np.resize(images.queries(images.test, 20), (queries, images.train.shape[1]))
    model = ScoreEstimator(images.train, dtype="float32", copy=False, labels=labels, **PIXELS)
    denoise = partial(model.denoise, u, 20, alpha=1)
    tracemalloc.start()
    denoise(label=label)
    held = tracemalloc.get_traced_memory()[0] / images.train.nbytes
    tracemalloc.stop()
    seconds, results = race(partial(denoise, label=label), {"all": denoise}, 3)
    alone = ScoreEstimator(images.train[labels == 3], **PIXELS).denoise(u[label == 3], 20, alpha=1)
    np.testing.assert_allclose(results["ours"][label == 3], alone, rtol=0, atol=5e-5)
    row = {"samples": images.name, "queries": queries}
    row["share of the full sum's time"] = f"{seconds['ours'] / seconds['all']:.2f}"
    report("Ten classes", row | {"memory added, over the images'": f"{held:.3f}"})


@pytest.mark.parametrize("count", [1, 2])
def test_nearest(race, report, images, count):
    x, u = ((a.astype("f4") - 127.5) / 127.5 for a in (images.train, images.test[:1000]))
    half_squares = 0.5 * np.einsum("ij,ij->i", x, x)

    def by_torch():
        bias, keys, points = map(torch.from_numpy, (-half_squares, x, u))
        return torch.addmm(bias, points, keys.T).topk(count).indices.numpy()

    def by_numpy():
        closeness, rows = u @ x.T, []
        closeness -= half_squares
        for _ in range(count):
            rows.append(closeness.argmax(axis=1))
            closeness[np.arange(len(u)), rows[-1]] = -np.inf
        return np.column_stack(rows)

    peers = {"PyTorch": by_torch, "NumPy": by_numpy}
    seconds, results = race(lambda: images.model.nearest(u, count)[0], peers, 3)
    row = {"samples": images.name, "count": count, "time": duration(seconds["ours"])}
    row["the same rows"] = f"{(results['ours'] == results['PyTorch']).all(axis=1).sum():,}"
    for rows in map(results.get, peers):  # whose float32 rounding can swap two that nearly tie
        ours, theirs = (np.linalg.norm(x[r] - u[:, None], axis=2) for r in (results["ours"], rows))
        np.testing.assert_allclose(ours, theirs, rtol=1e-4)
    row |= {f"against {name}": ratio(seconds[name] / seconds["ours"]) for name in peers}
    report("The nearest images to 1,000", row)


def test_build(race, report, images):
    u = images.queries(images.test, 0.2)

    def build(samples=images.train):
        model = ScoreEstimator(samples, dtype="float32", **PIXELS)
        model.denoise(u[:8], 0.2, alpha=1)
        return model

    peers = {name: partial(peer, u, 0.2) for name, peer in images.peers().items()}
    seconds, _ = race(build, peers, 3)
    row = {"samples": images.name, "build": duration(seconds["ours"])}
    row["queries that a peer answers in that time"] = round(
        seconds["ours"] * QUERIES / min(map(seconds.get, peers))
    )
    for samples in (images.train, images.train.astype(np.float32)):
        tracemalloc.start()
        model = build(samples)
        model.denoise(u, 10, alpha=1), model.summary()
        held, peak = np.divide(tracemalloc.get_traced_memory(), samples.size)
        tracemalloc.stop()
        row[f"bytes for each {samples.dtype} pixel"] = f"{held:.1f}, at most {peak:.1f}"
    report("Images, building", row)


@pytest.mark.parametrize("d", [4, 10])
@pytest.mark.parametrize("sigma", [0.1, 0.05])
def test_few_dimensions(race, report, d, sigma):
    x = normal_samples(10**6, d)
    u, model = noised(x, 10_000, sigma), ScoreEstimator(x)
    # A peer's time for a query does not fall beyond this many.
    peers = {name: partial(way, u[:512], sigma, None, 0) for name, way in denoisers(x).items()}
    seconds, results = race(lambda: model.denoise(u, sigma), peers, 5)
    for name in peers:
        np.testing.assert_allclose(results["ours"][:512], results[name], rtol=0, atol=1e-9)
    found = against_faster(seconds, peers, share=512 / len(u))
    report("Pruning a million normal samples", {"d": d, "σ": sigma} | found)


@pytest.mark.parametrize("queries", [1, QUERIES])
@pytest.mark.parametrize(
    ("count", "d", "sigma"),
    [(200_000, 10, 0.3), (100_000, 30, 0.5), (50_000, 64, 0.1), (20_000, 784, 0.1)],
)
def test_auto_on_pure_noise(race, report, count, d, sigma, queries):
    x, u = np.split(normal_samples(count + queries, d, "float32"), [count])
    auto, dense = (ScoreEstimator(x, method=m, dtype="float32") for m in ("auto", "dense"))
    peer = {"dense": lambda: dense.denoise(u, sigma, alpha=1)}
    seconds, results = race(lambda: auto.denoise(u, sigma, alpha=1), peer, 11)
    np.testing.assert_allclose(results["ours"], results["dense"], rtol=0, atol=2e-4)
    row = {"samples": f"{count:,} × {d}", "σ": sigma, "queries": queries}
    report("Auto on pure noise", row | {"against dense": ratio(seconds["dense"] / seconds["ours"])})
