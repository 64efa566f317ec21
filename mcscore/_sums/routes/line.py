"""Runs a sweep whose tilts lie on a line."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..._kernels.score.factored.sums import CUTOFFS
from ..._kernels.score.line import sums
from ..._kernels.score.records import Averages, Exponents
from ..._runtime.exp import LOG2_E
from ..._runtime.threads import LONGEST_TASK_NS, even_slices, run, usable_cores
from ..._runtime.types import Array
from ..._runtime.vector import LANES, lanes_for
from ..averages import merge, stack
from ..exponents import slope_at, value_at
from ..store import BATCH_NUMBERS
from .bins import half_widths, polynomials, sort_into_bins
from .route import NOTHING
from .scan import rounding_cutoff, spreads_across, tolerable_cutoff
from .sweep import PRODUCT_NS, Sweep
from .tasks import count_segments, run_segments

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
# For one sample at one point, besides its products.
_WEIGHING_NS = 1.2
# The square of a longer distance could overflow.
_FARTHEST = 1e100

Kept = TypeVar("Kept")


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
        if self.request.line is None:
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

    def _kept(self, name: str, make: Callable[[], Kept]) -> Kept:
        """Share something with the sweep's other calls, until they turn to other tilts."""
        memo, ratios = self.request.line, self.request.ratios
        assert memo is not None
        tilts = [a.tobytes() for a in (*self.tilts, NOTHING if ratios is None else ratios)]
        key = name, self.store.first_row, self.request.power
        if key not in memo or memo[key][0] != tilts:
            memo[key] = tilts, make()
        return memo[key][1]

    @cached_property
    def _fit(self) -> _Fit | None:
        return self._kept("fit", self._find_fit)

    @np.errstate(all="ignore")  # whatever overflows is on no line
    def _find_fit(self) -> _Fit | None:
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
        longest = LONGEST_TASK_NS / (LANES * self._sample_ns(sums.POWERS))
        return even_slices(self.store.count, min(_SLAB, max(int(longest), sums.TILE)))

    def _bins(self, slab: int) -> sums.Bins:
        """Sort a slab. Only the first is kept, which bounds the memory."""

        def sort() -> sums.Bins:
            rows, store = self._slabs[slab], self.store
            cutoff = (rounding_cutoff if self.request.exact else tolerable_cutoff)(
                store, self.settings
            )
            cutoff += 2 * self._widths[-1] * LOG2_E  # which a tilt can add across a bin
            if self.dtype.itemsize == 4:
                cutoff = min(cutoff, CUTOFFS[4])  # or squares would be subnormal
            return sort_into_bins(store, rows.start, self._terms(rows), self._widths, cutoff)

        return sort() if slab else self._kept("bins", sort)

    @property
    def _widths(self) -> Array:
        return half_widths(self._error, ess=not self.request.exact)

    def _sample_ns(self, powers: Any) -> Any:
        """Estimate one sample at one point. It is timed under 64 tilts, at d = 4 to 64."""
        products = powers * (self.width + 3) * self.dtype.itemsize / 8
        return _WEIGHING_NS + PRODUCT_NS * (self.store.d + products)

    def _point_ns(self, bins: sums.Bins) -> float:
        """Estimate one point in a slab."""
        product_ns = 1.5 * PRODUCT_NS * sums.POWERS * (self.width + 2)
        tiles = np.diff(bins.starts) @ self._sample_ns(bins.powers)
        tiles += product_ns * (bins.powers + 1).sum()
        return tiles + (1 + np.count_nonzero(np.diff(bins.middles))) * self.count * (2 + product_ns)

    def setup_ns(self) -> float:
        """Estimate what a line costs once, however many calls use it."""
        checking = 0 if self.request.ratios is None else _CHECKING_NS * self.count
        return _BEGINNING_NS + self.store.count * (_SORTING_NS + self.store.d + checking)

    def cost(self) -> float:
        sorting = (self.store.count - self._slabs[0].stop) * (_SORTING_NS + self.store.d)
        return sorting + len(self._slabs) * self._point_ns(self._bins(0)) * self.call.size

    def averages(self) -> tuple[Averages, Array]:
        line, points = self._kept("line", self._line), self._points()
        found = self._sweep_slab(self._bins(0), line, points)
        for slab in range(1, len(self._slabs)):
            found = merge(stack([found, self._sweep_slab(self._bins(slab), line, points)]))
        return found, np.zeros(len(found.ess), bool)

    def _sweep_slab(self, bins: sums.Bins, line: sums.Line, points: sums.Points) -> Averages:
        store, size, lanes = self.store, self.call.size, lanes_for(self.dtype.itemsize)
        block_ns = lanes * self._point_ns(bins)
        blocks, numbers = math.ceil(size / lanes), _THRIFT * self.count * size * (self.width + 3)
        segments = count_segments(2 * blocks, block_ns / 4, len(bins.middles), numbers)

        # Each task reads its samples anew, so there are few, and as many for each thread.
        tasks, threads = segments * blocks, self.threads or usable_cores()
        most = min(
            sums.blocks_held(self.width, line, lanes), LONGEST_TASK_NS * segments / (block_ns + 1)
        )
        groups = min(math.ceil(tasks / max(most, 1) / threads) * threads, tasks)

        def task(out: Averages, start: int, stop: int) -> None:
            together = math.ceil(tasks / groups) if stop else 0
            work = sums.workspace(store.d, store.k, self.width, line, self.dtype, together)
            span = start * tasks // groups, stop * tasks // groups
            sums.line_sums(bins, line, points, work, out, segments, *span)

        shape = segments, self.count * size, self.width, 0
        return run_segments(task, shape, groups, blocks * block_ns, self.threads)

    def _line(self) -> sums.Line:
        assert self._fit is not None
        return polynomials(self._fit.steps, self._fit.levels, self._widths[-1])

    @np.errstate(all="ignore")  # whatever overflows has no limit above 0
    def _points(self) -> sums.Points:
        points, center = self.points, self.store.center[: self.store.d]
        columns = slope_at(points, center), -points.curvature / 2, value_at(points, center)
        # No term of either sign is over this within the distance from the anchor that follows.
        largest = self._error / (np.finfo(float).eps * 4 * math.sqrt(self.store.d + 2))
        distance = np.minimum(
            largest / np.linalg.norm(points.slope, axis=1), np.sqrt(2 * largest / points.curvature)
        )
        room = np.minimum(distance, _FARTHEST) - np.linalg.norm(points.anchor - center, axis=1)
        limits = np.where(room > 0, room**2, -1)
        return sums.Points(points, np.column_stack(columns) * LOG2_E, limits)
