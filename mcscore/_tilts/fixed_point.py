"""Solves x = g(x) for each point of a batch, where g's Jacobian J is like a denoiser's.

The plain iteration adds the residual g(x) − x, and crawls where J is near 1. So each step is the
residual times an estimate of (1 − J)⁻¹, built from secants by symmetric rank-one updates. For a
linear g that ends in about as many rounds as conjugate gradients would.
"""

import math
import sys
from collections.abc import Callable
from typing import NamedTuple

from .._runtime.types import Tensor
from .._validation.tensors import has_only_graph, is_readable, lined_up, where

_MOST_ROUNDS = 40  # variances from 0.05 to 50, all tilted, take about 20
_BLIND_ROUNDS = 10  # under the compiler or `torch.func`, where no value can end the loop
_PATIENCE = 4  # rounds without progress, which mean that the function's own rounding is reached
_GROWTH = 4.0  # the longest step, over the distance so far: a network is wrong far from its data

Residual = Callable[[Tensor], Tensor]


class Precision(NamedTuple):
    """How closely to solve, and whom to tell if that fails."""

    epsilon: float  # of the type that the function is given
    warn: Callable[[], None]


def fixed_point(residual: Residual, zero: Tensor, scale: Tensor, precision: Precision) -> Tensor:
    """Give the x, like ``zero``, whose residual is 0. ``scale``·x is in noise deviations."""
    first = residual(zero)
    if not has_only_graph(first):
        return _iterate(residual, first, scale, precision)
    from .._validation.autograd import at_root  # which imports PyTorch

    def solve_linear(linear: Residual, upstream: Tensor) -> Tensor:
        length = _dot(upstream, upstream) ** 0.5
        return _iterate(linear, upstream, 1 / where(length > 0, length, 1), precision)

    # The rounds' own derivative would be wrong in the directions that they had no need to explore.
    with sys.modules["torch"].no_grad():
        root = _iterate(residual, first.detach(), scale, precision)
    return at_root(residual, root, solve_linear)


def _iterate(residual: Residual, first: Tensor, scale: Tensor, precision: Precision) -> Tensor:
    """Start from 0, whose residual is ``first``. Each point stops when it alone has settled."""

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return _dot(a * scale, b * scale)

    def newton(vector: Tensor) -> Tensor:
        return sum((axis * (gain * dot(axis, vector)) for axis, gain in secants), vector)

    # The rounding of each coordinate adds up, and a network may use half precision inside.
    spread, readable = math.sqrt(math.prod(first.shape[1:])), is_readable(first)
    wanted = max(min(precision.epsilon**0.25, 0.01), precision.epsilon * spread / 2) ** 2
    enough = max((0.1 + 0.01 * spread) ** 2, wanted)
    secants: list[tuple[Tensor, Tensor]] = []
    point, miss, step, best, least = 0 * first, first, first, first, dot(first, first)
    done, idle, furthest = least <= wanted, 0 * least, least / precision.epsilon**2
    for _ in range(_MOST_ROUNDS if readable else _BLIND_ROUNDS):
        done = done | ~(dot(point + step, point + step) <= furthest)  # it has run away
        if readable and done.all():
            break
        step = where(done, 0, step)
        point, before = point + step, miss
        miss = where(done, 0, residual(point))
        change = before - miss
        axis = step - newton(change)
        overlap = dot(axis, change)
        sound = overlap**2 > 1e-8 * dot(axis, axis) * dot(change, change)
        secants.append((axis, where(sound, 1 / where(sound, overlap, 1), 0)))

        # Between two modes J is above 1, and secants lead back to the ridge. Stride away from it.
        proposed, size = newton(miss), dot(miss, miss)
        onward = sound & (dot(miss, proposed) > 0) | (dot(miss, proposed) > size)
        secants = [(axis, where(onward, gain, 0)) for axis, gain in secants]
        step = where(onward, proposed, miss * _ratio(4 * dot(step, step), size).clip(1, None))

        # For a Gaussian this is the squared error, in deviations of the noised distribution.
        error = dot(miss, step)
        error = where(error > size, error, size)
        longest = _GROWTH**2 * (1 + dot(point, point))
        step = step / _ratio(dot(step, step), longest).clip(1, None)
        better = ~done & (error < least)
        best, least = where(better, point + step, best), where(better, error, least)
        idle = where(better, 0, idle + 1)
        done = done | (least <= wanted) | (idle >= _PATIENCE) & (least <= enough)
    if readable and (least > enough).any():
        precision.warn()
    return best


def _dot(a: Tensor, b: Tensor) -> Tensor:
    """Give each point's inner product, lined up with the points."""
    return a * b if a.ndim < 2 else lined_up((a * b).sum(tuple(range(1, a.ndim))), a)


def _ratio(top: Tensor, bottom: Tensor) -> Tensor:
    """Give the ratio of two lengths from their squares, or 1 if either is 0."""
    both = (top > 0) & (bottom > 0)
    return where(both, top, 1) ** 0.5 / where(both, bottom, 1) ** 0.5
