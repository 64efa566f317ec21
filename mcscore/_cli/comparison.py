"""The other ways to get a score under each of many tilts, to set beside a sweep.

Everything here uses α = √(1 − σ²), and points of shape (M, d).
"""

import importlib
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._models.estimator import ScoreEstimator
from .._models.mixture.model import GaussianMixture
from .._runtime.threads import even_slices
from .._runtime.types import Array

# Exponents held at once by the NumPy form. It is fastest with about this many.
_NUMPY_PAIRS = 2**21
# Samples in a block of the factored product. Its time is flat from 512 to 2,048, and it takes
# fewer only to keep each factor within this many numbers.
_FEWEST_ROWS, _MOST_ROWS, _FACTOR_NUMBERS = 256, 1024, 2**23
_POINTS_FOR_A_TREE = 1000
# Long enough for another library's idle threads to stop spinning.
PAUSE_SECONDS = 0.2

SWEEP, FRESH = "mcscore sweep", "fresh samples of each tilt"

Denoiser = Callable[..., Array]


def numpy_denoiser(samples: Array) -> Denoiser:
    """Give ``denoise(u, sigma, v, s, logs)``, by two matrix products and a softmax."""
    half_squares = 0.5 * np.einsum("ij,ij->i", samples, samples)
    rows = max(_NUMPY_PAIRS // len(samples), samples.shape[1])

    def denoise(u: Array, sigma: float, v: Array | None, s: float, logs: Any = None) -> Array:
        alpha = math.sqrt(1 - sigma**2)
        bias = -(alpha**2 / sigma**2 + s) * half_squares
        bias = bias if v is None else bias + samples @ v
        bias = bias if logs is None else bias + logs
        out = np.empty_like(u)
        for start in range(0, len(u), rows):
            weights = (u[start : start + rows] * (alpha / sigma**2)) @ samples.T
            weights += bias
            weights -= weights.max(axis=1, keepdims=True)
            np.exp(weights, out=weights)
            out[start : start + rows] = weights @ samples / weights.sum(axis=1, keepdims=True)
        return out

    return denoise


def torch_denoiser(samples: Array) -> Denoiser:
    """Give ``denoise(u, sigma, v, s, logs)``, by PyTorch's fused attention kernel."""
    import torch

    x = torch.tensor(samples)[None, None]
    half_squares = 0.5 * (x * x).sum(-1)

    def denoise(u: Array, sigma: float, v: Array | None, s: float, logs: Any = None) -> Array:
        alpha = math.sqrt(1 - sigma**2)
        bias = -(alpha**2 / sigma**2 + s) * half_squares
        bias = bias if v is None else bias + x @ torch.tensor(v)
        bias = bias if logs is None else bias + torch.tensor(logs)
        attended = torch.nn.functional.scaled_dot_product_attention(
            torch.from_numpy(u)[None, None], x, x, attn_mask=bias[None], scale=alpha / sigma**2
        )
        return attended[0, 0].numpy()

    return denoise


class Problem(NamedTuple):
    """Scores wanted under T tilts, at S noise levels and M points, in the samples' type."""

    samples: Array  # (N, d)
    points: Array  # (M, d)
    sigmas: Array  # (S,)
    v: Array  # (T, d)
    s: Array  # (T,)
    truth: GaussianMixture | None = None  # what the samples were drawn from
    log_weights: Array | None = None  # (N,)
    log_ratio: Array | None = None  # (T, N), or (1, N) for all

    def select(self, tilts: Array) -> "Problem":
        """Keep some of the tilts."""
        ratio = self.log_ratio
        ratio = ratio if ratio is None or len(ratio) == 1 else ratio[tilts]
        return self._replace(v=self.v[tilts], s=self.s[tilts], log_ratio=ratio)

    def logs(self, tilt: int) -> Array | None:
        """Give the log weights that a tilt has besides its v and s."""
        if self.log_ratio is None:
            return self.log_weights
        ratio = self.log_ratio[tilt % len(self.log_ratio)]
        return ratio if self.log_weights is None else ratio + self.log_weights

    def scores(self, denoised: Array) -> Array:
        """Turn denoised points (T, S, M, d) into scores."""
        sigma = self.sigmas[:, None, None].astype(denoised.dtype)
        return (np.sqrt(1 - sigma**2) * denoised - self.points) / sigma**2

    def estimator(self, method: str = "auto") -> ScoreEstimator:
        """Build a model of the samples."""
        x = self.samples
        return ScoreEstimator(x, log_weights=self.log_weights, method=method, dtype=x.dtype)


def by_sweep(problem: Problem, method: str = "auto", stderr: bool = False) -> Array:
    """Give the scores from one call."""
    _, u, sigmas, v, s, _, _, log_ratio = problem
    model = problem.estimator(method)
    return model.sweep(u, sigmas, v=v, s=s, log_ratio=log_ratio, stderr=stderr).score


def factored(library: str, problem: Problem) -> Array:
    """Give the scores by one matrix product for all the tilts, in "numpy" or "torch".

    A sample's weight is a point's factor times a tilt's, so it needs only M + T exponentials.
    """
    xp: Any = importlib.import_module(library)
    x, u, sigmas, v, s, _, log_weights, log_ratio = problem
    (count, d), sigma = x.shape, sigmas[:, None, None]
    # Both exponents are linear in (x, −|x|²/2), and the values to be summed are (1, x).
    features = np.empty((d + 2, count), x.dtype)
    features[0], features[1:-1], features[-1] = 1, x.T, -0.5 * np.einsum("ij,ij->i", x, x)
    gain = np.sqrt(1 - sigma**2) / sigma
    queries = np.dstack([u * gain / sigma, np.ones((len(u), 1)) * gain**2]).reshape(-1, d + 1)
    f, points, tilts = (
        xp.asarray(a.astype(x.dtype, copy=False)) for a in (features, queries, np.c_[v, s])
    )
    extras = [xp.asarray(logs) for logs in (log_weights, log_ratio) if logs is not None]

    def by_tilt(part: slice) -> Any:
        return sum((logs[..., part] for logs in extras), tilts @ f[1:, part])

    sums = xp.zeros((len(points), (d + 1) * len(tilts)), dtype=f.dtype)
    rows = min(max(_FACTOR_NUMBERS // max(sums.shape), _FEWEST_ROWS), _MOST_ROWS)
    parts, top = even_slices(count, rows), xp.full((len(points), 1), -math.inf, dtype=f.dtype)
    peaks = xp.amax(xp.stack([xp.amax(by_tilt(part), 1) for part in parts]), 0)[:, None]
    for part in parts:
        left = points @ f[1:, part]
        before, top = top, xp.maximum(top, xp.amax(left, 1)[:, None])
        left -= top
        xp.exp(left, out=left)
        right = (f[:-1, None, part] * xp.exp(by_tilt(part) - peaks)).reshape(sums.shape[1], -1).T
        sums *= xp.exp(before - top)
        if xp is np:
            sums += left @ right
        else:
            sums.addmm_(left, right)
    sums = np.asarray(sums).reshape(len(sigmas), len(u), d + 1, -1).transpose(3, 0, 1, 2)
    return problem.scores(sums[..., 1:] / sums[..., :1])


def tilt_by_tilt(prepare: Callable[[Array], Denoiser], problem: Problem) -> Array:
    """Give the scores by weighting the samples afresh for each tilt and σ."""
    denoise, sigmas = prepare(problem.samples), problem.sigmas.tolist()
    tilts = enumerate(zip(problem.v, problem.s.tolist(), strict=True))
    denoised = [
        [denoise(problem.points, sigma, v, s, problem.logs(t)) for sigma in sigmas]
        for t, (v, s) in tilts
    ]
    return problem.scores(np.array(denoised))


def _dense(problem: Problem) -> Array:
    model, scores, ratio = problem.estimator("dense"), [], problem.log_ratio
    for t, tilt in enumerate(zip(problem.v, problem.s, strict=True)):
        tilted = (model if ratio is None else model.reweight(ratio[t % len(ratio)])).tilt(*tilt)
        scores.append([tilted.score(problem.points, sigma) for sigma in problem.sigmas])
    return np.array(scores)


def _fresh(truth: GaussianMixture, problem: Problem) -> Array:
    rng, (x, u, sigmas, v, s, *_) = np.random.default_rng(1), problem
    draws = (truth.tilt(*tilt).draw(len(x), rng=rng) for tilt in zip(v, s, strict=True))
    # A tree for each tilt would not repay its build on a few points.
    method = "dense" if len(u) < _POINTS_FOR_A_TREE else "auto"
    models = (ScoreEstimator(each, method=method) for each in draws)
    return np.array([[model.score(u, sigma) for sigma in sigmas] for model in models])


def contenders(problem: Problem) -> dict[str, Callable[[], Array]]:
    """Give each way of finding the scores (T, S, M, d). Each builds whatever it needs."""
    ways: dict[str, Callable[[Problem], Array]] = {
        SWEEP: by_sweep,
        "NumPy, tilt by tilt": partial(tilt_by_tilt, numpy_denoiser),
        "PyTorch, tilt by tilt": partial(tilt_by_tilt, torch_denoiser),
        "mcscore, tilt by tilt": _dense,
        "NumPy, factored": partial(factored, "numpy"),
        "PyTorch, factored": partial(factored, "torch"),
    }
    if problem.truth is not None:
        ways[FRESH] = partial(_fresh, problem.truth)
    return {name: partial(way, problem) for name, way in ways.items()}


def two_modes(d: int) -> GaussianMixture:
    """Give an even mixture of N(−1.5e₁, I/4) and N(1.5e₁, I/2)."""
    offset = 1.5 * np.eye(d)[0]
    return GaussianMixture([-offset, offset], [0.25 * np.eye(d), 0.5 * np.eye(d)])


def make_problem(
    samples: Array, points: int, sigmas: ArrayLike, v: ArrayLike, s: ArrayLike = 0, **rest: Any
) -> Problem:
    """Choose seeded noised samples as the points, at each σ in turn. ``v`` is (T, d)."""
    rng, levels = np.random.default_rng(0), np.array(sigmas, float, ndmin=1)
    sigma, clean = np.resize(levels, points)[:, None], rng.choice(samples, points)
    u = np.sqrt(1 - sigma**2) * clean + sigma * rng.standard_normal(clean.shape)
    v = np.array(v, samples.dtype)
    return Problem(samples, u.astype(samples.dtype), levels, v, np.full(len(v), s, float), **rest)


def timed(function: Callable[[], Array]) -> tuple[float, Array]:
    """Give the seconds that a call takes, and its result."""
    time.sleep(PAUSE_SECONDS)
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def times(value: float) -> str:
    """Write a factor, with the digits that a timing deserves."""
    return f"{value:,.0f}×" if value >= 20 else f"{value:.{1 if value >= 2 else 2}f}×"


def faster_or_slower(speedup: float) -> str:
    """Put a peer's time over ours into words."""
    return f"{times(speedup)} faster" if speedup >= 1 else f"{times(1 / speedup)} slower"
