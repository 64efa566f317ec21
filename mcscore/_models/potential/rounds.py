"""One round of draws for some queries: the potential at them, their weights, and a regression."""

import math
from typing import NamedTuple

import numpy as np

from ..._kernels.potential.draws import Draws, Mixtures, draw, workspace
from ..._kernels.potential.moments import STRANDS, Moments, weigh
from ..._kernels.score.records import Exponents
from ..._runtime.memory import aligned_zeros
from ..._runtime.threads import run
from ..._runtime.types import Array
from .normals import BLOCKS
from .target import Target

# A correction of this many of the plain mean's errors shows that E[h] is not 0, as at a jump in V.
_BROKEN = 8.0
# From this share of the draws, the weights are even enough for their errors to be believed.
_EVEN = 0.5
# Keeps the regression solvable where h has a direction with no spread.
_RIDGE = 1e-14
# Opposite signs for every other block, whose squares add up to 1.
_ALTERNATE = np.resize([1, 1, -1, -1], STRANDS) / (2 * math.sqrt(BLOCKS))


class Round(NamedTuple):
    """n draws for each of M queries. Arrays are as `weigh` reads them."""

    exponents: Exponents
    offsets: Array
    logs: Array
    gradients: Array  # with no draws if there are none
    walled: Array  # (M,): whether V is infinite near the draws

    @property
    def smooth(self) -> Array:
        """Say for which queries h has mean 0."""
        return ~self.walled & bool(self.gradients.shape[1])

    def select(self, rows: Array) -> "Round":
        exponents = Exponents(*(field[rows] for field in self.exponents))
        return Round(exponents, *(field[rows] for field in self[1:]))

    def moments(self, threads: int | None) -> Moments:
        """Give those of x, and with gradients of h too."""
        (count, n, d), size = self.gradients.shape, self.logs.shape[1]
        k = 2 * d if n else d
        out = Moments(*(np.zeros((count, *each)) for each in ((), (), (k,), (k, k), (k, STRANDS))))

        def task(start: int, stop: int) -> None:
            table = aligned_zeros((k + 4, size))
            weigh(self.offsets, self.logs, self.gradients, self.exponents, table, out, start, stop)

        run(task, count, size * k * (1 + 0.05 * k), threads)
        return out

    def unweighted(self, draws: int, threads: int | None) -> Array:
        """Give the covariances of x, as if the weights were even."""
        logs = np.full(self.logs.shape, -np.inf)
        logs[:, :draws] = 0
        plain = self._replace(logs=logs, gradients=self.gradients[:, :0].copy())
        return plain.moments(threads).covariance


class Posteriors(NamedTuple):
    """What is known of X given each of M queries, measured from its anchor."""

    log_total: Array  # (M,): of exp(exponent − V), over all x
    ess: Array  # (M,)
    mean: Array  # (M, d)
    stderr: Array  # (M, d)
    covariance: Array  # (M, d, d)


def draw_round(
    target: Target, mixtures: Mixtures, normals: Array, exponents: Exponents, threads: int | None
) -> Round:
    """Draw, and call the potential and any gradient once each."""
    (count, components), (d, size) = mixtures.counts.shape, normals.shape
    n = int(mixtures.counts[0].sum())
    offsets = np.empty((count, mixtures.roots.shape[1], size))
    offsets[..., n:] = 0
    out = Draws(offsets, np.empty((count, n, d)), np.full((count, size), -np.inf))

    def task(start: int, stop: int) -> None:
        draw(mixtures, normals, exponents, workspace(d, components), out, start, stop)

    run(task, count, n * (10 + 0.1 * components * d * d), threads)
    x = out.points.reshape(-1, d)
    values = target.untilted_value(x).reshape(count, n)
    out.logs[:, :n] -= values
    inside, gradients = values < np.inf, np.empty((count, 0, d))
    # The widest component comes last, and a wall that only it reaches is too far to matter.
    near = np.arange(n) < n - mixtures.counts[:, -1:]
    walled = (near & ~inside).any(axis=1) | ((mixtures.counts[:, -1] > n / 2) & ~inside.all(axis=1))
    if target.regressed and inside.all():
        gradients = np.ascontiguousarray(target.untilted_gradient(x)).reshape(count, n, d)
    elif target.regressed:
        gradients = np.zeros((count, n, d))
        if (wanted := inside & ~walled[:, None]).any():
            gradients[wanted] = target.untilted_gradient(out.points[wanted])
    return Round(exponents, offsets, out.logs, gradients, walled)


def regress(found: Moments, smooth: Array, d: int, draws: int) -> Posteriors:
    """Give the weighted means, less what their regression on h says is sampling error.

    h has mean 0, and its covariance with x is −I. For a Gaussian the result is exact.
    """
    mean, covariance = found.mean[:, :d].copy(), found.covariance[:, :d, :d].copy()
    blocks = found.strands[..., ::2] + found.strands[..., 1::2]
    stderr = _spread(blocks[:, :d])
    if len(rows := np.flatnonzero(has_slopes(found, smooth) & (found.ess >= 2 * (d + 1)))):
        ess, both = found.ess[rows, None], found.covariance[rows]
        scale = np.einsum("mii->mi", both)[:, d:, None] ** -0.5
        scaled = scale * both[:, d:, d:] * scale.swapaxes(1, 2) + _RIDGE * np.eye(d)
        slopes = (scale * np.linalg.solve(scaled, scale * both[:, d:, :d])).swapaxes(1, 2)
        change = (slopes @ found.mean[rows, d:, None])[..., 0]
        holds = (ess[:, 0] < _EVEN * draws) | (np.abs(change) <= _BROKEN * stderr[rows]).all(axis=1)
        # A fit's residuals are smaller than its errors, by the share of the draws that it uses up.
        errors = _spread(blocks[rows, :d] - slopes @ blocks[rows, d:]) * ess / (ess - d - 1)
        spread = covariance[rows] - slopes @ both[:, d:, :d] - slopes
        spread = (spread + spread.swapaxes(1, 2)) / 2
        mean[rows[holds]] -= change[holds]
        stderr[rows[holds]] = errors[holds]
        holds &= (np.einsum("mii->mi", spread) > 0).all(axis=1)
        covariance[rows[holds]] = spread[holds]
    stderr[found.ess < 2] = np.inf
    return Posteriors(found.log_total, found.ess, mean, stderr, covariance)


def has_slopes(found: Moments, smooth: Array) -> Array:
    """Say for which queries h can be used."""
    variances = np.einsum("mii->mi", found.covariance)
    return smooth & ((variances > 1e-280) & (variances < 1e280)).all(axis=1)


def pooled(old: Moments, new: Moments) -> tuple[Moments, Array]:
    """Join two rounds, each counted by its ESS and by the weight that it found.

    Also give the new one's share.
    """
    sizes = np.array([old.ess, new.ess]) + 1e-300
    logs = np.maximum([old.log_total, new.log_total], -1e300)
    totals = np.exp(logs - logs.max(axis=0))
    a, b = shares = sizes * totals / (sizes * totals).sum(axis=0)
    log_total = np.maximum(old.log_total, new.log_total) + np.log((shares * totals).sum(axis=0))
    ess = np.where(log_total > -np.inf, 1 / (shares * shares / sizes).sum(axis=0), 0)
    both = []
    for share, one in zip(shares, (old, new), strict=True):
        # What a round of no share found may be infinite.
        both.append([np.where(share > 1e-30, field.T, 0).T for field in one[2:]])
    (mean, covariance, strands), (other_mean, other_covariance, other_strands) = both
    gap, a, b = other_mean - mean, a[:, None, None], b[:, None, None]
    covariance = a * covariance + b * other_covariance + a * b * gap[..., None] * gap[:, None]
    # Each round's mean is one more term of the error, which the blocks share with opposite signs.
    apart = a * b * gap[..., None] * _ALTERNATE
    strands = a * strands + b * other_strands + apart
    return Moments(log_total, ess, mean + b[..., 0] * gap, covariance, strands), shares[1]


def _spread(blocks: Array) -> Array:
    return np.sqrt(np.einsum("...i,...i->...", blocks, blocks) * BLOCKS / (BLOCKS - 1))
