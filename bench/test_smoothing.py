"""The error of `smooth`, and its kernels beside scikit-learn, NumPy and PyTorch."""

import os
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from common import against_faster, duration, normal_samples, ratio
from distributions import DISTRIBUTIONS, squared_error
from fits import by_bic
from scipy.special import softmax
from sklearn.mixture import GaussianMixture as FittedMixture

from mcscore import GaussianMixture, ScoreEstimator
from mcscore._cli.comparison import times
from mcscore._models.mixture.em import Fitter

SIGMAS = [0.1, 0.2, 0.3, 0.5, 0.7, 0.9]
LIBRARIES = {"NumPy": np, "PyTorch": torch}
LOG_GAMMA = DISTRIBUTIONS["log-gamma, d = 10"]


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_error(report, name):
    truth, squares = DISTRIBUTIONS[name], np.zeros((3, len(SIGMAS)))
    for seed in range(5):
        rng = np.random.default_rng(seed)
        plain = ScoreEstimator(x := truth.draw(4000, rng))
        models = plain, by_bic(x, seed), plain.smooth(rng=seed)
        for level, sigma in enumerate(SIGMAS):
            exact = truth.score(u := truth.noised(400, sigma, rng), sigma)
            squares[:, level] += [np.mean((m.score(u, sigma) - exact) ** 2) for m in models]
    plain, fitted, smooth = np.sqrt(squares / 5)
    worst = smooth / np.minimum(plain, fitted)
    row = {
        "samples": name,
        "error at σ = 0.1": f"{smooth[0]:.2g}",
        "the plain estimator's error is larger by": times(plain[0] / smooth[0]),
    }
    row["worst error, as a multiple of the better peer's"] = (
        f"{times(worst.max())} (σ = {SIGMAS[worst.argmax()]})"
    )
    report("Smoothing 4,000 samples, pooled over 5 seeds", row)


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_more_samples(report, name):
    truth, row = DISTRIBUTIONS[name], {"samples": name}
    for count in (250, 1000, 4000, 16_000, 64_000):
        model = ScoreEstimator(truth.draw(count, np.random.default_rng(0))).smooth()
        error = squared_error(truth, model.score, 0.1, np.random.default_rng(1)) ** 0.5
        row[f"{count:,}"] = f"{error:.2g}"
    report("Smoothing: error at σ = 0.1", row)


def test_a_round_of_em(race, report):
    x, rounds = LOG_GAMMA.draw(20_000, np.random.default_rng(0)), 10
    fitter = Fitter(x, np.ones(len(x)))
    *_, start = fitter.fitting(32, np.random.default_rng(0), None)
    precisions = np.linalg.inv(start.roots @ start.roots.swapaxes(1, 2))
    given = {
        "weights_init": start.weights,
        "means_init": start.means,
        "precisions_init": precisions,
    }
    peer = FittedMixture(32, tol=0, max_iter=rounds, init_params="random_from_data", **given)

    def ours(fit=start):
        for _ in range(rounds):
            fit = fitter.improve(fit, None)
        return fit

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        seconds, results = race(ours, {"sklearn": lambda: peer.fit(x)}, 5)
    likelihood = fitter.log_densities(results["ours"], None).mean() - 5 * np.log(2 * np.pi)
    assert likelihood == pytest.approx(peer.score(x), abs=0.01)
    # Its fit ends with one more E step, which is about half a round.
    faster = seconds["sklearn"] / (rounds + 0.5) / (seconds["ours"] / rounds)
    row = {
        "job": "a round of EM, 20,000 samples, 32 components",
        "time": duration(seconds["ours"] / rounds),
    }
    report("Mixtures, d = 10", row | {"peer": "scikit-learn", "mcscore is": ratio(faster)})


def test_the_whole_fit(race, report):
    x = LOG_GAMMA.draw(4000, np.random.default_rng(0))
    seconds, _ = race(lambda: ScoreEstimator(x).smooth(), {"sklearn": lambda: by_bic(x)}, 5)
    row = {
        "job": "smooth, 4,000 samples",
        "time": duration(seconds["ours"]),
        "peer": "scikit-learn, 1, 2, 4, … 32 components",
    }
    report("Mixtures, d = 10", row | {"mcscore is": ratio(seconds["sklearn"] / seconds["ours"])})


def test_score(race, report):
    roots, means, sigma = (
        normal_samples(256, 200).reshape(256, 10, 20) / 6,
        normal_samples(256, 10),
        0.5,
    )
    covariances, alpha = roots @ roots.swapaxes(1, 2), np.sqrt(1 - sigma**2)
    model = GaussianMixture(means, covariances)
    u = alpha * model.draw(8192, rng=0) + sigma * normal_samples(8192, 10)

    def by(xp, batch):
        noised = xp.asarray(alpha**2 * covariances + sigma**2 * np.eye(10))
        precisions, heights = xp.linalg.inv(noised), -0.5 * xp.linalg.slogdet(noised)[1]
        centers, out = alpha * xp.asarray(means)[:, None], []
        for start in range(0, len(u), batch):
            gaps = xp.asarray(u[start : start + batch]) - centers
            pulls = gaps @ precisions
            logs = heights[:, None] - 0.5 * xp.einsum("kmi,kmi->km", gaps, pulls)
            shares = softmax(logs, 0) if xp is np else torch.softmax(logs, 0)
            out.append(-xp.einsum("km,kmi->mi", shares, pulls))
        return np.concatenate(out)

    peers = {
        f"{name}, in batches of {batch}": partial(by, xp, batch)
        for name, xp in LIBRARIES.items()
        for batch in (32, 128, 512)
    }
    seconds, results = race(lambda: model.score(u, sigma), peers)
    for name in peers:
        np.testing.assert_allclose(results["ours"], results[name], rtol=0, atol=1e-9)
    row = {"job": "score, 8,192 queries, 256 components", "time": duration(seconds["ours"])}
    peer, verdict = against_faster(seconds, peers).values()
    report("Mixtures, d = 10", row | {"peer": peer, "mcscore is": verdict})


def gaussian_by(xp, x, scale, shift):
    """Give the mean and the axes' variances, by one product and one decomposition in float64."""
    gaps = xp.asarray(x, dtype=xp.float64, copy=True)
    gaps -= (mean := gaps.mean(0))
    variances = xp.linalg.eigh(gaps.T @ gaps * (scale**2 / len(x)))[0]
    return np.asarray(scale * mean + shift), np.asarray(variances)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_gaussian_of_images(race, report, dtype):
    """The time hardly depends on the pixels, so random ones serve if CIFAR-10 is not at hand."""
    path = Path(os.getenv("MCSCORE_IMAGES", ""), "cifar10-train.npy")
    rng, units = np.random.default_rng(0), {"scale": 1 / 127.5, "shift": -1}
    x = np.load(path) if path.exists() else rng.integers(0, 256, (50_000, 3072), np.uint8)
    x = x.reshape(len(x), -1).astype(dtype, copy=False)
    peers = {name: partial(gaussian_by, xp, x, **units) for name, xp in LIBRARIES.items()}
    seconds, results = race(
        lambda: ScoreEstimator(x, dtype="float32", copy=False, **units).smooth(1), peers, 2
    )
    variances = np.linalg.eigvalsh(results["ours"].covariances[0])
    for name in peers:
        np.testing.assert_allclose(results["ours"].means[0], results[name][0], rtol=0, atol=1e-9)
        np.testing.assert_allclose(variances, results[name][1], rtol=0, atol=1e-9)
    row = {"images": "CIFAR-10" if path.exists() else "random", "stored as": dtype}
    row |= {"time": duration(seconds["ours"])} | against_faster(seconds, peers)
    report("One Gaussian, fitted to 50,000 images of 3,072 numbers", row)
