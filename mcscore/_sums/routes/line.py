"""Runs a sweep whose tilts lie on a line."""

import math
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from ..._kernels.score.factored.sums import CUTOFFS
from ..._kernels.score.line import sums
from ..._kernels.score.records import Averages, Exponents
from ..._runtime.blocks import ROWS
from ..._runtime.exp import LOG2_E
from ..._runtime.threads import LONGEST_TASK_NS, even_slices, run
from ..._runtime.types import Array
from ..._runtime.vector import LANES, lanes_for
from ..averages import merge, stack
from ..exponents import slope_at, value_at
from ..store import BATCH_NUMBERS
from .scan import rounding_cutoff, spreads_across, tolerable_cutoff
from .sweep import PRODUCT_NS, Sweep, factor_ns
from .tasks import count_segments, run_segments

_POWERS = range(3, 13)
# The samples that are sorted at once, and those at which log ratios show a tilt's place.
_SLAB, _PROBES = 2**17, 64
# A log ratio this far under the others stands for −inf, and would round them away.
_NO_WEIGHT = 1e6
# Each segment's results count this many times over, since a line's are the largest there are.
_THRIFT = 8
# A standard error needs fewer digits than the mean that it describes.
_LOOSER_FOR_ERRORS = 1e3
# To begin a call; to sort one sample; and to check one log ratio at it.
_BEGINNING_NS, _SORTING_NS, _CHECKING_NS = 1e6, 60, 2


class _Fit(NamedTuple):
    """Tilt t's log ratio is a + steps[t]·y + levels[t]."""

    ends: tuple[int, int]  # the tilts with the steps −1 and 1
    steps: Array
    levels: Array
    pair: Exponents  # what v and s give of a and of y


class Line(Sweep):
    """A few moments in each bin of samples serve every tilt, if one number sets them apart."""

    name = "line"

    def refusal(self) -> str | None:
        if not self.request.line:
            return "takes only the lines that have been found"
        return super().refusal() or (None if self._fit else "needs tilts on a line")

    def coordinates(self) -> Array:
        """Place the tilts so that those on a line are on one here too: (T, any number).

        The first d + 1, added up, bound how far two tilts' v and s set their log weights apart.
        """
        center = self.store.center[: self.store.d]
        reach = np.abs(self.store.box - center).max(axis=0)
        columns = [slope_at(self.tilts, center) * reach, self.tilts.curvature * (reach @ reach / 2)]
        if self.request.ratios is not None:
            # A change that is felt at few samples would slip between evenly spaced ones.
            change = np.nan_to_num(self.ratio(0, np.s_[:]) - self.ratio(-1, np.s_[:]), nan=0)
            even = np.linspace(0, self.store.count - 1, _PROBES).astype(int)
            probes = np.append(even, [change.argmin(), change.argmax()])
            logs = np.array([self.ratio(tilt, probes) for tilt in range(self.count)])
            logs = logs[:, (logs > logs.max(axis=1, keepdims=True) - _NO_WEIGHT).all(axis=0)]
            columns.append(logs - logs[:, :1])
        return np.column_stack(columns)

    @cached_property
    def _error(self) -> float:
        """The relative error allowed in a weight. It moves a mean by a quarter of the tolerance."""
        looser = _LOOSER_FOR_ERRORS if self.request.exact else 1
        return min(looser * self.settings.rtol, 0.01) / max(2 * spreads_across(self.store), 10)

    @cached_property
    @np.errstate(all="ignore")  # whatever overflows is on no line
    def _fit(self) -> _Fit | None:
        places, d = self.coordinates(), self.store.d
        first = int(np.square(places - places[0]).sum(axis=1).argmax())
        last = int(np.square(places - places[first]).sum(axis=1).argmax())
        offsets = places - (places[first] + places[last]) / 2
        half = offsets[last]
        steps = np.clip(offsets @ half / (half @ half or 1), -1, 1)
        bent = np.abs(offsets - np.outer(steps, half))[:, : d + 1].sum(axis=1).max()
        # Where a and y cancel, their rounding is left.
        rounding = (
            2 * np.finfo(float).eps * np.abs(places[[first, last], : d + 1]).sum(axis=1).max()
        )
        if not (bent <= self._error and rounding <= max(self._error, self.settings.rtol / 10)):
            return None
        center, mixing = self.store.center[:d], np.array([[0.5, 0.5], [-0.5, 0.5]])
        slopes, curvatures = slope_at(self.tilts, center), self.tilts.curvature
        pair = Exponents(
            np.tile(center, (2, 1)), *(mixing @ a[[first, last]] for a in (slopes, curvatures))
        )
        fit = _Fit((first, last), steps, value_at(self.tilts, center), pair)
        return fit if self.request.ratios is None else self._with_ratios(fit, self._error - bent)

    def _with_ratios(self, fit: _Fit, allowed: float) -> _Fit | None:
        """Check the log ratios at every sample, and add the constants that set them apart."""
        base, y = self._ratio_terms(fit, np.s_[:])
        dead, levels = base == -np.inf, fit.levels.copy()
        live = np.flatnonzero(~dead) if dead.any() else np.s_[:]
        base, y = base[live], y[live]
        if not len(y) or np.finfo(float).eps * np.abs(y).max() > self.settings.rtol / 10:
            return None
        for tilt, step in enumerate(fit.steps):
            left = self.ratio(tilt, live) - base
            left -= step * y
            low, high = left.min(), left.max()
            alive = len(y) < len(dead) and self.ratio(tilt, dead).max() > -np.inf
            if alive or not high - low <= 2 * allowed:
                return None
            levels[tilt] += (low + high) / 2
        return fit._replace(levels=levels)

    def _ratio_terms(self, fit: _Fit, rows: slice) -> tuple[Array, Array]:
        first, last = (self.ratio(end, rows) / 2 for end in fit.ends)
        return first + last, np.subtract(
            last, first, out=np.zeros_like(last), where=first > -np.inf
        )

    def _terms(self, rows: slice) -> Array:
        """Give a, with the log weights, and y at a slab's samples: (2, n)."""
        store, fit, logs = self.store, self._fit, self.logs(rows)
        assert fit is not None
        terms = np.array([logs, np.zeros(len(logs))])
        if self.request.ratios is not None:
            terms += self._ratio_terms(fit, rows)

        def task(start: int, stop: int) -> None:
            for part in parts[start:stop]:
                positions = slice(rows.start + part.start, rows.start + part.stop)
                gaps = store.points(positions) - fit.pair.anchor[0]
                terms[:, part] += np.einsum("jk,nk->jn", fit.pair.slope, gaps)
                if fit.pair.curvature.any():
                    terms[:, part] -= np.outer(
                        fit.pair.curvature / 2, np.einsum("nk,nk->n", gaps, gaps)
                    )

        parts = even_slices(len(logs), BATCH_NUMBERS // store.d)
        run(task, len(parts), 2 * BATCH_NUMBERS, self.threads)
        return terms

    @cached_property
    def _slabs(self) -> list[slice]:
        longest = LONGEST_TASK_NS / (LANES * self._pair_ns(max(_POWERS)))
        return even_slices(self.store.count, min(_SLAB, max(int(longest), sums.TILE)))

    @cached_property
    def _first_terms(self) -> Array:
        return self._terms(self._slabs[0])

    def _pair_ns(self, powers: int) -> float:
        """Estimate one sample at one point. It is timed under 64 tilts, at d = 4 to 64."""
        products = powers * (self.width + 3) * self.dtype.itemsize / 8
        return 1.25 * factor_ns(self.store.d) + PRODUCT_NS * products

    def _half_width(self, powers: int) -> float:
        """Give the most that y may differ from the middle of its bin."""
        for_ess = math.inf if self.request.exact else _reach(powers, 50 * self._error) / 2
        return min(_reach(powers, self._error), for_ess)

    def _cheapest(self, y: Array) -> tuple[float, int]:
        """Give the nanoseconds for a point in a slab, and the number of powers that needs."""
        gaps = np.diff(y)
        wide = gaps[gaps > self._half_width(min(_POWERS))]
        crowded = gaps.sum() - wide.sum()

        def cost(powers: int) -> float:
            width = 2 * self._half_width(powers)
            bins = 1 + (crowded + np.minimum(wide, width).sum()) / width
            closing = 2 + 1.5 * PRODUCT_NS * (powers + 3) * (self.width + 2)
            return len(y) * self._pair_ns(powers) + bins * (self.count + 8) * closing

        return min((cost(powers), powers) for powers in _POWERS)

    def cost(self) -> float:
        checking = 0 if self.request.ratios is None else _CHECKING_NS * self.count
        summing = (
            len(self._slabs) * self._cheapest(np.sort(self._first_terms[1]))[0] * self.call.size
        )
        return _BEGINNING_NS + summing + self.store.count * (_SORTING_NS + self.store.d + checking)

    def averages(self) -> tuple[Averages, Array]:
        found = self._sweep_slab(0, *self._first_terms)
        for rows in self._slabs[1:]:
            found = merge(stack([found, self._sweep_slab(rows.start, *self._terms(rows))]))
        return found, np.zeros(len(found.ess), bool)

    def _sweep_slab(self, first: int, logs: Array, y: Array) -> Averages:
        order = y.argsort()
        order = order[logs[order] > -np.inf]
        positions, logs, y = first + order, logs[order], y[order]
        store, size, points = self.store, self.call.size, self.points
        point_ns, powers = self._cheapest(y)
        half = self._half_width(powers)
        bins, line = self._bins(positions, logs, y, half), self._line(powers, half)
        lanes = lanes_for(self.dtype.itemsize)
        blocks, numbers = math.ceil(size / lanes), _THRIFT * self.count * size * (self.width + 3)
        segments = count_segments(2 * blocks, lanes * point_ns / 4, len(bins.middles), numbers)

        def task(out: Averages, start: int, stop: int) -> None:
            work = sums.workspace(store.d, store.k, self.width, line, self.dtype, stop - start)
            sums.line_sums(bins, line, points, work, out, segments, start, stop)

        shape = segments, self.count * size, self.width, 0
        return run_segments(task, shape, segments * blocks, blocks * lanes * point_ns, self.threads)

    def _bins(self, positions: Array, logs: Array, y: Array, half: float) -> sums.Bins:
        middles = np.round(y / (2 * half)) * (2 * half)
        firsts = np.flatnonzero(np.diff(middles, prepend=-np.inf))
        counts = np.diff(firsts, append=len(y))
        # A bin's tiles are all about as long.
        tiles = -(-counts // sums.TILE)
        ends = np.append(0, tiles.cumsum())
        starts = np.interp(np.arange(ends[-1] + 1), ends, np.append(firsts, len(y)))
        starts = np.floor(starts + 1e-6).astype(int)  # or rounding could lengthen a full tile
        cutoff = (rounding_cutoff if self.request.exact else tolerable_cutoff)(
            self.store, self.settings
        )
        if self.dtype.itemsize == 4:
            cutoff = min(cutoff, CUTOFFS[4])  # or squares would be subnormal
        offsets, middles = (y - middles) / half, middles[starts[:-1]] * LOG2_E
        return sums.Bins(
            self.store.samples, positions, logs * LOG2_E, offsets, starts, middles, cutoff
        )

    def _line(self, powers: int, half: float) -> sums.Line:
        assert self._fit is not None
        padded = partial(np.pad, pad_width=(0, -self.count % ROWS))
        steps, (nodes, from_nodes) = padded(self._fit.steps), _interpolation(powers)
        logs = np.multiply.outer([half, 2 * half], np.outer(nodes, steps))
        series = from_nodes @ np.expm1(logs)
        series[:, 0] += 1
        return sums.Line(steps, padded(self._fit.levels) * LOG2_E, series)


def _reach(powers: int, error: float) -> float:
    """Give a z for which some powers of ξ match exp(zξ) on [−1, 1], to a relative error."""
    # Past 1, the terms would cancel enough to matter in float32.
    z = min(2 * (error * math.factorial(powers) / 2) ** (1 / powers), 1)
    return z * math.exp(-2 * z / powers)


@cache
def _interpolation(powers: int) -> tuple[Array, Array]:
    """Give Chebyshev's nodes, and the matrix from values at them to a polynomial's coefficients."""
    nodes = np.cos(np.pi * (np.arange(powers) + 0.5) / powers)
    return nodes, np.linalg.inv(np.vander(nodes, increasing=True))
