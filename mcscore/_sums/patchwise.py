"""Runs the patch-wise kernel over the samples, wherever they are.

One pass finds each window's total weight, and the weighted mean at its centre. To average over
windows, a second pass spreads each one's normalised weights over its pixels.
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .._kernels.score.patches.block import Source
from .._kernels.score.patches.sums import TERMS, Images, Windows, window_sums
from .._kernels.score.patches.weighing import Totals
from .._kernels.score.records import Exponents
from .._runtime.convert import KINDS
from .._runtime.exp import LN_2, LOG2_E
from .._runtime.memory import read_only
from .._runtime.stacks import STACK
from .._runtime.threads import LONGEST_TASK_NS, even_slices, run, usable_cores
from .._runtime.types import Array
from .allowed import Allowed
from .exponents import select
from .protocol import Settings, Sums
from .routes.scan import tolerable_cutoff
from .store import SampleStore, Shard
from .windows import Layout, Patches, layout_for

_SINGLE: np.dtype = np.dtype(np.float32)
_DOUBLE: np.dtype = np.dtype(np.float64)
# Queries that share the laying out of an image have this much state, which fits the second cache.
_GROUP_BYTES = 2**18
# A segment's peaks take about this many terms to settle, and until then little is skipped.
_SEGMENT_TERMS = 4 * TERMS
# Segments keep the cores busy when queries are few. About this many results are held at most.
_MOST_RESULTS = 64
# A trial on one sample in so many, up to a number, bounds the size of the exponents that count.
_TRIAL_STRIDE, _TRIAL_SAMPLES = 48, 256
# One number of an image against one query, in float32: timed on CIFAR-10 at size 11.
_NUMBER_NS = 0.4
# Where pixels differ from each other this much more than any varies, float32 cannot hold them.
_WIDEST_RANGE = 16


class _Pass(NamedTuple):
    """One pass of M queries over the samples."""

    patches: Patches
    settings: Settings
    dtype: np.dtype
    queries: Exponents
    allowed: Allowed
    trial: bool = False
    found: "_Found | None" = None  # by the first pass, if this is the second

    @property
    def rows(self) -> int:
        """Count the sums at each place. Only the last pass needs the pixels' own."""
        last = not self.trial and (self.found is not None or not self.patches.average)
        return 1 + self.patches.channels * last

    def select(self, some: Array | slice) -> "_Pass":
        found = self.found and _Found(self.found.peaks[some], self.found.sums[some])
        queries, allowed = select(self.queries, some), self.allowed.select(some)
        return self._replace(queries=queries, allowed=allowed, found=found)


class _Found(NamedTuple):
    """Sums at each pixel, with weights that are relative to 2^peaks."""

    peaks: Array  # (M, H, 1, W)
    sums: Array  # (M, H, rows, W): of the weights, then of them times each channel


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
                out[some] = patches.flattened(found.sums[:, :, 1:] / found.sums[:, :, :1])
    return out


def _fits_float32(sums: Sums, whole: _Pass) -> Array:
    """Mark the queries whose exponents it would round by less than the tolerance."""
    queries, extent = whole.queries, np.ptp(sums.box)
    if sums.settings.dtype != _SINGLE or extent > _WIDEST_RANGE * np.ptp(sums.bulk, axis=0).max():
        return np.zeros(len(queries.curvature), bool)
    depth = np.abs(_over(sums, whole._replace(trial=True)).peaks).max(axis=(1, 2, 3)) * LN_2
    # The sum is rounded to its own size, and each pixel to the samples' extent.
    slopes = np.sqrt(depth) * np.sqrt(queries.curvature) / 2 + np.abs(queries.slope).max(axis=1)
    return (depth + extent * slopes / 2) * 2.0**-24 < sums.settings.rtol


def _over(sums: Sums, job: _Pass) -> _Found:
    return sums.reduce(partial(_on_shard, job), _merge)


def _merge(parts: list[_Found]) -> _Found:
    return parts[0] if len(parts) == 1 else _total(*map(np.array, zip(*parts, strict=True)))


def _total(peaks: Array, sums: Array) -> _Found:
    """Add sums along a first axis."""
    highest = peaks.max(axis=0)
    return _Found(highest, np.einsum("i...,i...->...", sums, np.exp2(peaks - highest)))


def _nothing(job: _Pass) -> _Found:
    count, (height, width, *_) = len(job.queries.curvature), job.patches
    lowest = np.full((count, height, 1, width), np.finfo(job.dtype).min, float)
    return _Found(lowest, np.zeros((count, height, job.rows, width)))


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
    if job.trial:
        positions = positions[:: max(_TRIAL_STRIDE, len(positions) // _TRIAL_SAMPLES)].copy()
    source, center = _source(store, layout)
    limits, unit = job.allowed.by_position(store), store.unit[0]
    images = Images(
        source,
        positions,
        shard.weights.derived(Images, lambda logs: logs * LOG2_E),
        limits.groups,
        min(tolerable_cutoff(store, job.settings) + math.log2(layout.moves), 100.0),
    )
    windows = _windows(job, layout, limits.exclude, center, unit)
    peaks, sums = _run(job, layout, images, windows, shard.threads)
    sums = layout.gathered(sums)
    sums[:, :, 1:] = unit * sums[:, :, 1:] + center * sums[:, :, :1]
    return _Found(layout.at_centers(peaks), sums)


def _source(store: SampleStore, layout: Layout) -> tuple[Source, float]:
    """Say how to read the samples, and give the one centre that all their pixels then have."""
    samples, middle = store.samples, store.center[: store.d].argsort()[store.d // 2]
    direct = KINDS[samples.kind] == layout.dtype
    floats = samples.raw.view(layout.dtype) if direct else read_only(np.empty((0, 0), layout.dtype))
    offsets = np.full(store.d, samples.offsets[middle])
    singles = np.full(store.d, samples.single_offsets[middle])
    source = Source(samples, floats, offsets, singles, layout.patches.width, layout.patches.strides)
    return source, store.center[middle]


def _windows(job: _Pass, layout: Layout, exclude: Array, center: float, unit: float) -> Windows:
    """Lay queries out, for y = (x − center)/unit."""
    (anchor, slope, curvature), found, by_row = job.queries, job.found, job.patches.by_row
    terms = by_row((anchor - center) / unit), by_row(slope * (-unit * LOG2_E))
    totals = found.sums[:, :, :1] if found else np.empty((0, 1, 1, 1))
    return Windows(
        terms=layout.interleaved(np.concatenate(terms, axis=2)),
        bend=layout.interleaved(curvature.reshape(-1, 1, 1, 1) * unit * unit * (-0.5 * LOG2_E)),
        exclude=exclude.copy(),
        shares=layout.interleaved(1 / np.maximum(totals, 1e-30)),
    )


def _run(
    job: _Pass, layout: Layout, images: Images, windows: Windows, threads: int | None
) -> _Found:
    """Share groups of queries and segments of the terms among threads."""
    count, numbers = len(windows.exclude), windows.terms[0].size
    terms = math.ceil(len(images.positions) / STACK) * layout.moves
    term_ns = _NUMBER_NS * STACK * numbers / 2 * job.dtype.itemsize / 4
    together = max(_GROUP_BYTES // (2 * windows.terms[0].nbytes), 1)
    # Only sizes decide the segments, and calls end on whole `TERMS`, so threads change nothing.
    # A power of two of them divides among most numbers of cores.
    most = min(terms / _SEGMENT_TERMS, _MOST_RESULTS / count)
    segments = _in_whole_terms(terms, 2 ** max(round(math.log2(most)), 0))
    sharing = math.ceil(count * len(segments) / (threads or usable_cores()))
    groups = even_slices(count, min(together, sharing))
    lowest = layout.interleaved((job.found or _nothing(job)).peaks)
    peaks = np.repeat(lowest[None].astype(float), len(segments), axis=0)
    sums = np.zeros((*peaks.shape[:4], job.rows, layout.lanes))

    def arguments(some: slice, segment: int) -> tuple[Any, ...]:
        own = Windows(*(field[some] for field in windows))
        return layout.grid, images, own, Totals(peaks[segment, some], sums[segment, some])

    def task(start: int, stop: int) -> Iterator[None]:
        work = layout.workspace(math.ceil(count / len(groups)), job.rows)
        if not stop:
            window_sums(*arguments(np.s_[:0], 0), work, 0, 0)
        for group, segment in (divmod(task, len(segments)) for task in range(start, stop)):
            own, span = arguments(groups[group], segment), segments[segment]
            calls = math.ceil(len(span) * together * term_ns / LONGEST_TASK_NS)
            for part in _in_whole_terms(len(span), calls):
                yield window_sums(*own, work, span[part[0]], span[part[-1]] + 1)

    tasks = len(groups) * len(segments)
    run(task, tasks, count * terms * term_ns / tasks, threads)
    return _total(peaks, sums)


def _in_whole_terms(count: int, parts: int) -> list[range]:
    """Cut ``range(count)`` into at most so many parts, at multiples of `TERMS`."""
    ends = sorted({math.ceil(i * count / parts / TERMS) * TERMS for i in range(parts)} | {count})
    return [range(*pair) for pair in pairwise(ends) if pair[1] <= count]
