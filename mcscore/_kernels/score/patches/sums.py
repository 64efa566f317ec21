"""Weighs every window of every image against a query's, with neighbouring pixels in the lanes.

An image is laid on a *canvas*: one long row for each channel, with room between the image's own
rows. Then a step across or down is a fixed distance, and so is the move to another window.
A window's exponent is the sum of its pixels' terms, in base 2.
"""

from typing import NamedTuple

import numpy as np

from ...._runtime.convert import KINDS, convert
from ...._runtime.exp import exp2_in_registers
from ...._runtime.jit import kernel, step
from ...._runtime.types import Array
from ...._runtime.vector import (
    Vector,
    fma,
    full,
    lanes_above,
    load,
    load_apart,
    load_lanes,
    load_register,
    maximum,
    register_lanes,
    store,
    where_positive,
)
from ..products import Four
from ..samples import Samples, prefetch_sample, row_of
from .box import Filter, box_filter

# Images that go together. They share the loading of a query and the storing of its sums.
# It is the length of a `Four`.
BLOCK = 4
# Blocks' sums that add up in the working type before they go into float64.
TERMS = 256
# Pixels copied at once, which the rows of even a small image can fill.
_RUN = 8
_BYTES = KINDS.index(np.dtype(np.uint8))
# Rescaling the sums waits until a weight is this many binary orders above 1.
_HEADROOM = 5

Move = tuple[int, int, int]  # a row of `Canvas.moves`


class Canvas(NamedTuple):
    """Where pixels and windows are. Arrays with margins have place 0 at ``margin``."""

    length: int  # of whole vectors, as every range of places is
    margin: int
    reach: int  # from a window's centre to its corner
    runs: Array  # (n, 3): a place, the pixel that goes there, and how many follow on
    strides: tuple[int, int]  # between a stored image's channels, and between its pixels
    cuts: Array  # with margins: the same number at windows that are cut in the same way
    moves: Array  # (n, 3): how far on the image's windows are, and the query's that may match
    box: Filter


class Images(NamedTuple):
    """The samples, as y = gain·raw + offsets, with one offset for all pixels."""

    samples: Samples
    offsets: Array
    single_offsets: Array
    positions: Array  # those to go through
    bias: Array  # (count,): log₂ w
    groups: Array  # (count,): what `Windows.exclude` is compared with
    cutoff: float


class Windows(NamedTuple):
    """A few queries, and the sums at each place so far."""

    anchor: Array  # (M, channels, length)
    slope: Array  # (M, channels, length)
    bend: Array  # (M,): −λ/2
    exclude: Array  # (M,)
    peaks: Array  # (M, length): about the largest exponent, and huge where there is no window
    shares: Array  # (M, length): 1 over each window's total, to spread weights over it; or empty
    recent: Array  # (M, 1 + channels, length): of the last few weights, and of them times y
    sums: Array  # the same for all before, in float64
    sum_peaks: Array  # (M, length): what those are relative to


class Work(NamedTuple):
    """One thread's working memory, which starts as zeros."""

    pixels: Array  # an image's y, in its own order
    images: Array  # (channels, BLOCK, length and margins)
    rows: Array  # (n, length and margins): a row for each image, then the box filter's own
    tails: Array  # (size, lanes): more room for the filter
    bias: Array  # (BLOCK,): log₂ w, or −inf for what the query may not use


@kernel
def window_sums(
    canvas: Canvas, images: Images, windows: Windows, work: Work, start: int, stop: int
) -> None:
    """Add the terms from ``start`` to ``stop``, of which there is one for each block and move."""
    moves, positions = len(canvas.moves), images.positions
    for block in range(start // moves, (stop + moves - 1) // moves):
        first = block * BLOCK
        count = min(len(positions) - first, BLOCK)
        for b in range(count):
            prefetch_sample(images.samples, positions[min(first + b + 1, len(positions) - 1)])
            _lay_out(canvas, images, positions[first + b], work, b)
        for query in range(len(windows.bend)):
            for b in range(BLOCK):
                position = positions[first + min(b, count - 1)]
                wanted = b < count and images.groups[position] != windows.exclude[query]
                work.bias[b] = images.bias[position] if wanted else -np.inf
            for term in range(max(block * moves, start), min((block + 1) * moves, stop)):
                _add_move(canvas, term - block * moves, images.cutoff, windows, query, work)
                if (term + 1) % TERMS == 0 or term + 1 == stop:
                    _settle(windows, query)


@step
def _lay_out(canvas: Canvas, images: Images, position: int, work: Work, b: int) -> None:
    """Put an image on the canvas. Bytes go straight there, and other types are converted first."""
    samples, pixels = images.samples, work.pixels
    raw = samples.raw[row_of(samples, position)]
    if samples.kind == _BYTES:
        _copy_runs(canvas, raw, samples.gain, images.offsets[0], work.images, b)
    else:
        convert(raw, samples.kind, 0, samples.gain, images.offsets, images.single_offsets, pixels)
        _copy_runs(canvas, pixels, 1.0, 0.0, work.images, b)


@step
def _copy_runs(canvas: Canvas, raw: Array, gain: float, offset: float, out: Array, b: int) -> None:
    """A run's last vector overlaps the one before, so that nothing past its end is touched."""
    (between, apart), runs = canvas.strides, canvas.runs
    gains = full(load_lanes(out, 0, _RUN), gain)
    for run in range(len(runs)):
        at, first, count = canvas.margin + runs[run, 0], runs[run, 1] * apart, runs[run, 2]
        if apart == 3 and count >= _RUN:
            red, green, blue = out[0, b], out[1, b], out[2, b]
            for start in range(0, count, _RUN):
                j = min(start, count - _RUN)
                reds, greens, blues = load_apart(raw, first + 3 * j, 3, gains)
                store(red, at + j, fma(reds, gains, offset))
                store(green, at + j, fma(greens, gains, offset))
                store(blue, at + j, fma(blues, gains, offset))
            continue
        for channel in range(len(out)):
            plane, source = out[channel, b], first + channel * between
            if apart == 1 and count >= _RUN:
                for start in range(0, count, _RUN):
                    j = min(start, count - _RUN)
                    (values,) = load_apart(raw, source + j, 1, gains)
                    store(plane, at + j, fma(values, gains, offset))
            else:
                for j in range(count):
                    plane[at + j] = raw[source + j * apart] * gain + offset


@step
def _add_move(
    canvas: Canvas, move: int, cutoff: float, windows: Windows, query: int, work: Work
) -> None:
    """Weigh the block's windows that are one distance on from the query's."""
    shift, start, stop = canvas.moves[move, 0], canvas.moves[move, 1], canvas.moves[move, 2]
    first, last = _around(canvas, start, stop)
    _pixel_terms(windows, query, work, canvas.margin, shift, first, last)
    box_filter(canvas.box, work.rows, work.tails, start, stop)
    # A constant count of sums unrolls the loop over them.
    count, span = windows.recent.shape[1], (shift, start, stop)
    if len(windows.shares):
        if _weigh(canvas, windows, query, work, span, cutoff, 0):
            _spread(canvas, windows.recent[query], work, span)
    elif count == 4:
        _weigh(canvas, windows, query, work, span, cutoff, 4)
    else:
        _weigh(canvas, windows, query, work, span, cutoff, max(count, 1))


@step
def _around(canvas: Canvas, start: int, stop: int) -> tuple[int, int]:
    """Give the places that are in the windows from ``start`` to ``stop``."""
    return max(start - canvas.reach, 0), min(stop + canvas.reach, canvas.length)


@step
def _four(rows: Array, at: int) -> Four:
    a, b = load_register(rows, (0, at)), load_register(rows, (1, at))
    return a, b, load_register(rows, (2, at)), load_register(rows, (3, at))


@step
def _pixel_terms(
    windows: Windows, query: int, work: Work, margin: int, shift: int, start: int, stop: int
) -> None:
    """Fill each image's row with its pixels' terms, summed over the channels."""
    anchors, slopes, bend = windows.anchor[query], windows.slope[query], windows.bend[query]
    rows, images, lanes = work.rows, work.images, register_lanes(work.rows)
    if len(images) == 3:
        for place in range(start, stop, 3 * lanes):
            for b in range(BLOCK):
                at, terms = margin + place, full(rows, 0)
                for k in range(3):
                    gap = load(images, (k, b, at + shift)) - load(anchors, (k, place))
                    terms = fma(gap, fma(gap, bend, load(slopes, (k, place))), terms)
                store(rows, (b, at), terms)
        return
    for k in range(len(images)):
        for place in range(start, stop, lanes):
            at, anchor = margin + place, load_register(anchors, (k, place))
            slope = load_register(slopes, (k, place))
            for b in range(BLOCK):
                gap = load_register(images, (k, b, at + shift)) - anchor
                terms = load_register(rows, (b, at)) if k else full(gap, 0)
                store(rows, (b, at), fma(gap, fma(gap, bend, slope), terms))


@step
def _store_four(rows: Array, at: int, values: Four) -> None:
    store(rows, (0, at), values[0])
    store(rows, (1, at), values[1])
    store(rows, (2, at), values[2])
    store(rows, (3, at), values[3])


@step
def _weigh(
    canvas: Canvas, windows: Windows, query: int, work: Work, span: Move, cutoff: float, count: int
) -> bool:
    """Turn exponents into weights, and add to ``count`` sums. Say whether any weight counts.

    With no sums, the weights are normalised and left in place of the exponents.
    """
    rows, peaks, recent = work.rows, windows.peaks[query], windows.recent[query]
    (shift, start, stop), images, margin, found = span, work.images, canvas.margin, False
    bias, zero = (
        (work.bias[0], work.bias[1], work.bias[2], work.bias[3]),
        full(load_register(rows, 0), 0),
    )
    for place in range(start, stop, register_lanes(rows)):
        at = margin + place
        a, b, c, d = _four(rows, at)
        a, b, c, d = a + bias[0], b + bias[1], c + bias[2], d + bias[3]
        top, peak = maximum(maximum(a, b), maximum(c, d)), load_register(peaks, place)
        if shift:
            unlike = abs(load_register(canvas.cuts, at) - load_register(canvas.cuts, at + shift))
            peak = where_positive(unlike, np.inf, peak)
        if lanes_above(top - peak, -cutoff) == 0:
            if not count:
                _store_four(rows, at, (zero, zero, zero, zero))
            continue
        if count and lanes_above(top - peak, _HEADROOM):
            _raise_peaks(peaks, recent, place, where_positive(top - peak, top, -np.inf), cutoff)
            peak = maximum(top, peak)
        a, b = exp2_in_registers(a - peak, -cutoff), exp2_in_registers(b - peak, -cutoff)
        c, d = exp2_in_registers(c - peak, -cutoff), exp2_in_registers(d - peak, -cutoff)
        found = True
        if count:
            _add_weighted(recent, count, place, (a, b, c, d), images, at + shift)
        else:
            share = load_register(windows.shares, (query, place))
            _store_four(rows, at, (a * share, b * share, c * share, d * share))
    return found


@step
def _spread(canvas: Canvas, recent: Array, work: Work, span: Move) -> None:
    """Give each pixel the weights of all the windows that hold it."""
    (shift, start, stop), rows, margin = span, work.rows, canvas.margin
    first, last = _around(canvas, start, stop)
    low, high = _around(canvas, first, last)
    for b in range(BLOCK):
        for place in range(low, start):
            rows[b, margin + place] = 0
        for place in range(stop, high):
            rows[b, margin + place] = 0
    box_filter(canvas.box, rows, work.tails, first, last)
    for place in range(first, last, register_lanes(rows)):
        at = margin + place
        if len(recent) == 4:
            _add_weighted(recent, 4, place, _four(rows, at), work.images, at + shift)
        else:
            _add_weighted(recent, len(recent), place, _four(rows, at), work.images, at + shift)


@step
def _raise_peaks(peaks: Array, recent: Array, place: int, top: Vector, cutoff: float) -> None:
    old = load_register(peaks, place)
    new = maximum(top, old)
    decay = exp2_in_registers(old - new, -cutoff)
    for k in range(len(recent)):
        store(recent, (k, place), load_register(recent, (k, place)) * decay)
    store(peaks, place, new)


@step
def _add_weighted(
    recent: Array, count: int, place: int, weights: Four, images: Array, at: int
) -> None:
    a, b, c, d = weights
    store(recent, (0, place), load_register(recent, (0, place)) + ((a + b) + (c + d)))
    for k in range(1, count):
        y, total = _four(images[k - 1], at), load_register(recent, (k, place))
        store(recent, (k, place), fma(y[1], b, fma(y[0], a, total)) + fma(y[3], d, y[2] * c))


@step
def _settle(windows: Windows, query: int) -> None:
    """Move a query's recent sums into float64."""
    peaks, before = windows.peaks[query], windows.sum_peaks[query]
    recent, sums = windows.recent[query], windows.sums[query]
    for place in range(len(peaks)):
        if peaks[place] > before[place]:
            decay = 2.0 ** max(np.float64(before[place]) - peaks[place], -1e3)
            before[place] = peaks[place]
            for k in range(len(sums)):
                sums[k, place] *= decay
    for k in range(len(sums)):
        for place in range(len(peaks)):
            sums[k, place] += recent[k, place]
            recent[k, place] = 0
