"""Runs the patch-wise kernel over the samples, wherever they are.

One pass finds each window's total weight, and the weighted mean at its centre. To average over
windows, a second pass spreads each one's normalised weights over its pixels.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from .._kernels.score.patches.sums import BLOCK, TERMS, Images, Windows, Work, window_sums
from .._kernels.score.records import Exponents
from .._runtime.exp import LN_2, LOG2_E
from .._runtime.memory import aligned_zeros
from .._runtime.threads import LONGEST_TASK_NS, even_slices, run, usable_cores
from .._runtime.types import Array
from .._runtime.vector import lanes_for
from .allowed import Allowed
from .canvas import Layout, Patches, layout_for
from .exponents import select
from .protocol import Settings, Sums
from .routes.scan import tolerable_cutoff
from .store import Shard

_SINGLE: np.dtype = np.dtype(np.float32)
_DOUBLE: np.dtype = np.dtype(np.float64)
# Queries that share the laying out of an image have this much state, which fits the second cache.
_GROUP_BYTES = 2**18
# A segment's peaks take about this many terms to settle, and until then little is skipped.
_SEGMENT_TERMS = 4 * TERMS
# Segments keep the cores busy when queries are few. This many results are held at most.
_MOST_RESULTS = 64
# A trial on one sample in this many bounds the size of the exponents that count.
_TRIAL_STRIDE = 48
# One number of a canvas against one query, in float32: timed on CIFAR-10 at size 11.
_NUMBER_NS = 0.3
# Where pixels differ from each other this much more than any varies, float32 cannot hold them.
_WIDEST_RANGE = 16


class _Pass(NamedTuple):
    """One pass of M queries over the samples."""

    patches: Patches
    settings: Settings
    dtype: np.dtype
    queries: Exponents
    allowed: Allowed
    stride: int = 1
    found: "_Found | None" = None  # by the first pass, if this is the second

    @property
    def rows(self) -> int:
        """Count the sums at each place. Only the last pass needs the pixels' own."""
        last = self.stride == 1 and (self.found is not None or not self.patches.average)
        return 1 + self.patches.channels * last

    def select(self, some: Array | slice) -> "_Pass":
        found = self.found and _Found(self.found.peaks[some], self.found.sums[some])
        queries, allowed = select(self.queries, some), self.allowed.select(some)
        return self._replace(queries=queries, allowed=allowed, found=found)


class _Found(NamedTuple):
    """Sums at each pixel, with weights that are relative to 2^peaks."""

    peaks: Array  # (M, pixels)
    sums: Array  # (M, rows, pixels): of the weights, then of them times each channel


def patchwise_means(sums: Sums, patches: Patches, queries: Exponents, allowed: Allowed) -> Array:
    """Give the denoised images (M, d), or NaN for a query that no sample has weight for."""
    whole = _Pass(patches, sums.settings, _SINGLE, queries, allowed)
    out, single = np.empty(queries.anchor.shape), _fits_float32(sums, whole)
    for dtype, some in [(_SINGLE, single), (_DOUBLE, ~single)]:
        if some.any():
            first = whole.select(some)._replace(dtype=dtype)
            found = _over(sums, first)
            if patches.average:
                found = _over(sums, first._replace(found=found))
            with np.errstate(invalid="ignore"):
                out[some] = patches.flattened(found.sums[:, 1:] / found.sums[:, :1])
    return out


def _fits_float32(sums: Sums, whole: _Pass) -> Array:
    """Mark the queries whose exponents it would round by less than the tolerance."""
    queries, extent = whole.queries, np.ptp(sums.box)
    if sums.settings.dtype != _SINGLE or extent > _WIDEST_RANGE * np.ptp(sums.bulk, axis=0).max():
        return np.zeros(len(queries.curvature), bool)
    depth = np.abs(_over(sums, whole._replace(stride=_TRIAL_STRIDE)).peaks).max(axis=1) * LN_2
    # The sum is rounded to its own size, and each pixel to the samples' extent.
    slopes = np.sqrt(depth) * np.sqrt(queries.curvature) / 2 + np.abs(queries.slope).max(axis=1)
    return (depth + extent * slopes / 2) * 2.0**-24 < sums.settings.rtol


def _over(sums: Sums, job: _Pass) -> _Found:
    return sums.reduce(partial(_on_shard, job), _merge)


def _merge(parts: list[_Found]) -> _Found:
    peaks = np.max([part.peaks for part in parts], axis=0)
    return _Found(peaks, np.sum([p.sums * np.exp2(p.peaks - peaks)[:, None] for p in parts], 0))


def _nothing(job: _Pass) -> _Found:
    count, pixels = len(job.queries.curvature), job.patches.height * job.patches.width
    lowest = np.full((count, pixels), np.finfo(job.dtype).min, float)
    return _Found(lowest, np.zeros((count, job.rows, pixels)))


def _on_shard(job: _Pass, shard: Shard) -> _Found:
    out = _nothing(job)
    for label, some in job.allowed.by_label():
        if own := shard.of_class(label):
            out.peaks[some], out.sums[some] = _on_class(job.select(some), own)
    return out


def _on_class(job: _Pass, shard: Shard) -> _Found:
    store, layout = shard.store, layout_for(job.patches, job.dtype)
    positions = shard.weights.derived(_on_class, lambda logs: np.flatnonzero(logs > -np.inf))
    if not len(positions):
        return _nothing(job)
    canvas, count, channels = layout.canvas, len(job.queries.curvature), job.patches.channels
    limits, middle = job.allowed.by_position(store), store.center[: store.d].argsort()[store.d // 2]
    images = Images(
        store.samples,
        np.full(store.d, store.samples.offsets[middle]),
        np.full(store.d, store.samples.single_offsets[middle]),
        positions[:: job.stride].copy(),
        shard.weights.derived(Images, lambda logs: logs * LOG2_E),
        limits.groups if len(limits.groups) else np.arange(store.count),
        min(tolerable_cutoff(store, job.settings) + math.log2(len(canvas.moves)), 100.0),
    )
    center, unit = store.center[middle], store.unit[0]
    terms = math.ceil(len(images.positions) / BLOCK) * len(canvas.moves)
    term_ns = _NUMBER_NS * BLOCK * canvas.length * (channels + 1) * job.dtype.itemsize / 4
    together = max(_GROUP_BYTES // (canvas.length * (3 * channels + 2) * job.dtype.itemsize), 1)
    # Only sizes decide the segments, and calls end on whole `TERMS`, so threads change nothing.
    segments = _in_whole_terms(terms, max(_SEGMENT_TERMS, terms * count / _MOST_RESULTS))
    sharing = math.ceil(count * len(segments) / (shard.threads or usable_cores()))
    groups = even_slices(count, min(together, sharing))
    parts = [_nothing(job) for _ in segments]

    def task(start: int, stop: int) -> Iterator[None]:
        work = _workspace(layout, store.d, channels)
        if not stop:
            nobody = _windows(job.select(np.s_[:1]), layout, limits.exclude[:1], center, unit)
            window_sums(canvas, images, nobody, work, 0, 0)
        for group, segment in (divmod(task, len(segments)) for task in range(start, stop)):
            some, span, out = groups[group], segments[segment], parts[segment]
            windows = _windows(job.select(some), layout, limits.exclude[some], center, unit)
            for part in _in_whole_terms(len(span), LONGEST_TASK_NS / (together * term_ns)):
                yield window_sums(canvas, images, windows, work, span[part[0]], span[part[-1]] + 1)
            found = layout.gathered(windows.sums)
            found[:, 1:] = unit * found[:, 1:] + center * found[:, :1]
            out.peaks[some], out.sums[some] = windows.peaks[:, layout.centers], found

    tasks = len(groups) * len(segments)
    run(task, tasks, count * terms * term_ns / tasks, shard.threads)
    return _merge(parts)


def _in_whole_terms(count: int, longest: float) -> list[range]:
    parts = even_slices(math.ceil(count / TERMS), math.ceil(longest / TERMS))
    return [range(part.start * TERMS, min(part.stop * TERMS, count)) for part in parts]


def _workspace(layout: Layout, d: int, channels: int) -> Work:
    row, rows = len(layout.canvas.cuts), BLOCK + len(layout.canvas.box.stages) - 1
    tails = layout.tall, lanes_for(layout.dtype.itemsize)
    shapes = (d,), (channels, BLOCK, row), (rows, row), tails, (BLOCK,)
    return Work(*(aligned_zeros(shape, layout.dtype) for shape in shapes))


def _windows(job: _Pass, layout: Layout, exclude: Array, center: float, unit: float) -> Windows:
    """Put queries on the canvas, for y = (x − center)/unit."""
    (anchor, slope, curvature), dtype, found = job.queries, job.dtype, job.found
    count, length = len(curvature), layout.canvas.length

    def typed(values: Array) -> Array:
        out = aligned_zeros(values.shape, dtype)
        with np.errstate(over="ignore"):  # which a trial then shows
            out[:] = values
        return out

    peaks, shares = np.full((count, length), np.finfo(dtype).max), np.zeros((0, length))
    peaks[:, layout.centers] = np.finfo(dtype).min if found is None else found.peaks
    if found is not None:
        shares = np.zeros((count, length))
        shares[:, layout.centers] = 1 / np.maximum(found.sums[:, 0], 1e-30)
    return Windows(
        anchor=typed(layout.spread_out(job.patches.by_channel((anchor - center) / unit))),
        slope=typed(layout.spread_out(job.patches.by_channel(slope * (unit * LOG2_E)))),
        bend=typed(curvature * unit * unit * (-0.5 * LOG2_E)),
        exclude=exclude.copy(),
        peaks=typed(peaks),
        shares=typed(shares),
        recent=aligned_zeros((count, job.rows, length), dtype),
        sums=np.zeros((count, job.rows, length)),
        sum_peaks=peaks,
    )
