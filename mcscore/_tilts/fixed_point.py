"""Solves x = g(x) for each point of a batch, where g's Jacobian J is like a denoiser's.

The plain iteration adds the residual g(x) − x, and crawls where J is near 1. So each step is the
residual times an estimate of (1 − J)⁻¹, built from secants by Broyden's method with projected
updates. That needs no symmetry, which a network's J lacks, and for a linear g it is like GMRES.
"""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._runtime.types import Tensor
from .._validation.tensors import (
    epsilon,
    floating,
    has_only_graph,
    inner,
    is_readable,
    like,
    where,
)

_MOST_ROUNDS = 40  # variances from 0.05 to 50, all tilted, take about 25
_BLIND_ROUNDS = 8  # under the compiler or `torch.func`, where no value can end the loop
_PATIENCE = 4  # rounds without progress, which mean that the function's own rounding is reached
_SHARE = 0.1  # of a long move. On images, solving more closely only adds calls
_ROUNDING = 0.3  # a number's typical relative error, over the machine epsilon
_STALL = 0.5  # the share of a squared residual that may lie along the wide directions
_STRAYS = 0.1  # the share of points that may look wide only because they left a ridge
_FRESH = 0.03  # the least share of a change that counts as a new direction
_GROWTH = 4.0  # the longest step, over the distance so far: a network is wrong far from its data

Residual = Callable[[Tensor], Tensor]


@dataclass
class Precision:
    """How closely to solve, and whom to tell if that fails."""

    epsilon: float  # of the shortest type that the function is known to use
    warn: Callable[[], None]

    def allow_for(self, array: Tensor) -> Tensor:
        """Note a type that the function uses, and give the array back."""
        self.epsilon = max(self.epsilon, epsilon(floating("the result", array)))
        return array


def fixed_point(residual: Residual, query: Tensor, scale: Tensor, precision: Precision) -> Tensor:
    """Give the x whose residual is 0. It moves ``query`` by ``scale``·x, in noise deviations."""
    first = residual(like(np.zeros(query.shape), query))
    if not has_only_graph(first):
        return _iterate(residual, first, query, scale, precision)
    from .._validation.autograd import at_root  # which imports PyTorch

    def solve_linear(linear: Residual, upstream: Tensor) -> Tensor:
        length = inner(upstream, upstream) ** 0.5
        return _iterate(linear, upstream, 0, 1 / where(length > 0, length, 1), precision)

    # The rounds' own derivative would be wrong in the directions that they had no need to explore.
    with sys.modules["torch"].no_grad():
        root = _iterate(residual, first.detach(), query, scale, precision)
    return at_root(residual, root, solve_linear)


def _iterate(
    residual: Residual, first: Tensor, query: Tensor, scale: Tensor, precision: Precision
) -> Tensor:
    """Start from 0, whose residual is ``first``. Each point stops when it alone has settled."""
    wanted, rough, enough = _tolerances(math.prod(first.shape[1:]), precision.epsilon)
    inverse, readable = _Inverse(scale), is_readable(first)
    dot = inverse.dot
    point, miss, step, best, size = 0 * first, first, first, first, dot(first, first)
    # One residual says little: along a wide direction, it is a small part of the error.
    done, idle, least, furthest = size == 0, 0 * size, size + math.inf, size / precision.epsilon**2
    floor = size  # the least residual of a point that has not settled
    for _ in range(_MOST_ROUNDS if readable else _BLIND_ROUNDS):
        if readable and done.all():
            break
        step = where(done, 0, step)
        point, before = point + step, miss
        miss = where(done, 0, residual(point))
        inverse = inverse.updated(step, before - miss)

        # Between two modes J is above 1, and secants lead back to the ridge. Stride away from it.
        proposed, size = inverse.times(miss), dot(miss, miss)
        onward, stride = dot(miss, proposed) > 0, _ratio(4 * dot(step, step), size).clip(1, None)
        inverse, step = inverse.kept(onward), where(onward, proposed, miss * stride)

        # For a Gaussian this is the squared error, in deviations of the noised distribution.
        error = where(dot(miss, step) > size, dot(miss, step), size)
        step = step / _ratio(dot(step, step), _GROWTH**2 * (1 + dot(point, point))).clip(1, None)
        better = ~done & (error < least)
        best, least = where(better, point + step, best), where(better, error, least)
        idle = where(better, 0, idle + 1)
        lost = ~(dot(point + step, point + step) <= furthest)
        settled = least <= (_SHARE**2 * dot(point, point)).clip(None, rough).clip(wanted, None)
        floor = where(settled, 0, where(better, size, floor))
        done = done | lost | settled | (idle >= _PATIENCE) & (least <= enough)
    if readable:
        # What rounding hides may lie along a wide direction, where the error is that much larger.
        end, gain = query + scale * best, _ratio(dot(best, best), abs(dot(best, first))) ** 2
        hidden = gain * (_STALL * floor + (_ROUNDING * precision.epsilon) ** 2 * inner(end, end))
        spoiled = (hidden > enough).sum() > _STRAYS * math.prod(hidden.shape)
        if spoiled or ((least > enough) & (furthest != 0)).any():
            precision.warn()
    return best


def _tolerances(width: int, epsilon: float) -> tuple[float, float, float]:
    """Give squared errors: to aim for, to accept in a long move, and to pass without a warning."""
    # In few dimensions more digits cost only a round or two. In many, rounding adds up, and a
    # network may use half precision inside.
    fine, spread = 2e-7 * width**3 + math.sqrt(epsilon), math.sqrt(width)
    wanted = max(min(fine, 0.02), epsilon * spread / 2)
    return wanted**2, min(fine, 0.01 * spread) ** 2, max(0.1 + 0.01 * spread, wanted) ** 2


class _Inverse(NamedTuple):
    """Each point's estimate of (1 − J)⁻¹, as 1 plus a sum of outer products."""

    scale: Tensor
    terms: tuple[tuple[Tensor, Tensor], ...] = ()
    basis: tuple[Tensor, ...] = ()  # orthonormal or 0, and spans the changes that it still fits

    def dot(self, a: Tensor, b: Tensor) -> Tensor:
        return inner(a * self.scale, b * self.scale)

    def times(self, vector: Tensor) -> Tensor:
        return sum((column * self.dot(row, vector) for column, row in self.terms), vector)

    def updated(self, step: Tensor, change: Tensor) -> "_Inverse":
        """Fit one more secant, and the earlier ones too unless it nearly repeats them."""
        fresh = change
        for axis in self.basis:
            fresh = fresh - axis * self.dot(axis, fresh)
        new = self.dot(fresh, fresh) > _FRESH**2 * self.dot(change, change)
        fresh = where(new, fresh, change)
        squared = self.dot(fresh, fresh)
        shrink = _ratio(1 + 0 * squared, squared)
        term = (step - self.times(change)) * shrink, fresh * shrink
        basis = *(where(new, axis, 0) for axis in self.basis), term[1]
        return _Inverse(self.scale, (*self.terms, term), basis)

    def kept(self, points: Tensor) -> "_Inverse":
        """Start again from 1, but for these points."""
        terms = tuple((where(points, column, 0), row) for column, row in self.terms)
        return _Inverse(self.scale, terms, tuple(where(points, axis, 0) for axis in self.basis))


def _ratio(top: Tensor, bottom: Tensor) -> Tensor:
    """Give the ratio of two lengths from their squares, or 1 if either is 0."""
    both = (top > 0) & (bottom > 0)
    return where(both, top, 1) ** 0.5 / where(both, bottom, 1) ** 0.5
