"""Weighs every window of every image against a query's, with neighbouring pixels in the lanes.

An image is laid on a *canvas*: one long row for each channel, with room between the image's own
rows. Then a step across or down is a fixed distance, and so is the move to another window.
A window's exponent is the sum of its pixels' terms, in base 2. No term is ever subtracted, as a
running sum would, so a window is rounded only to its own size.
"""

from typing import NamedTuple

import numpy as np

from ...._runtime.convert import convert
from ...._runtime.exp import exp2_above
from ...._runtime.jit import kernel, step
from ...._runtime.types import Array
from ...._runtime.vector import (
    Vector,
    fma,
    full,
    lanes_above,
    load,
    load_lanes,
    load_thirds,
    maximum,
    store,
    where_positive,
)
from ..samples import Samples, prefetch_sample, row_of

# Terms that add up in the working type before they go into float64.
TERMS = 256
# Pixels copied at once. A copy may run over by all but one of them.
RUN = 8
# Rescaling the sums waits until a weight is this many binary orders above 1.
_HEADROOM = 5
# The columns of `Canvas.stages`: where its taps end, what later stages read before and after a
# place, and the places outside which it is 0.
TAPS, BEFORE, AFTER, FIRST, LAST = range(5)


class Canvas(NamedTuple):
    """Where pixels and windows are. Arrays with margins have place 0 at ``margin``."""

    length: int  # a multiple of `lanes`
    lanes: int
    margin: int
    reach: int  # from a window's centre to its corner
    runs: Array  # (n, 3): a place, the pixel that goes there or −1 for zeros, and how many follow
    strides: tuple[int, int]  # between a stored image's channels, and between its pixels
    cuts: Array  # with margins: the same number at windows that are cut in the same way
    moves: Array  # (n, 3): how far on the image's windows are, and the query's that may match
    stages: Array  # (n, 5): those of the box filter. Each fills the next row of a scratch array
    taps: Array  # the places in that array which they add, from place 0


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
    image: Array  # (channels, length and margins)
    terms: Array  # (1 + stages, length and margins): each pixel's term, then the filter's stages
    weights: Array  # the same for the windows' weights


@kernel
def window_sums(
    canvas: Canvas, images: Images, windows: Windows, work: Work, start: int, stop: int
) -> None:
    """Add the terms from ``start`` to ``stop``, of which there is one for each image and move."""
    moves, positions = len(canvas.moves), images.positions
    for i in range(start // moves, (stop + moves - 1) // moves):
        position = positions[i]
        _lay_out(canvas, images, position, work)
        prefetch_sample(images.samples, positions[min(i + 1, len(positions) - 1)])
        bias = images.bias[position]
        for query in range(len(windows.bend)):
            wanted = bias > -np.inf and images.groups[position] != windows.exclude[query]
            for term in range(max(i * moves, start), min((i + 1) * moves, stop)):
                if wanted:
                    _add_move(canvas, term - i * moves, bias, images.cutoff, windows, query, work)
                if (term + 1) % TERMS == 0 or term + 1 == stop:
                    _settle(windows, query)


@step
def _lay_out(canvas: Canvas, images: Images, position: int, work: Work) -> None:
    """Put an image on the canvas. Each run mends what the one before ran over."""
    samples, pixels, runs, apart = images.samples, work.pixels, canvas.runs, canvas.strides[1]
    raw, y = samples.raw[row_of(samples, position)], pixels[: len(images.offsets)]
    convert(raw, samples.kind, 0, samples.gain, images.offsets, images.single_offsets, y)
    zeros = full(load_lanes(pixels, 0, RUN), 0)
    for channel in range(len(work.image)):
        out = work.image[channel]
        for run in range(len(runs)):
            place, count = canvas.margin + runs[run, 0], runs[run, 2]
            first = channel * canvas.strides[0] + runs[run, 1] * apart
            if runs[run, 1] < 0:
                for j in range(0, count, RUN):
                    store(out, place + j, zeros)
            elif apart == 1:
                for j in range(0, count, RUN):
                    store(out, place + j, load_lanes(pixels, first + j, RUN))
            elif apart == 3:
                for j in range(0, count, RUN):
                    store(out, place + j, load_thirds(pixels, first + 3 * j, RUN))
            else:
                for j in range(count):
                    out[place + j] = pixels[first + j * apart]


@step
def _add_move(
    canvas: Canvas, move: int, bias: float, cutoff: float, windows: Windows, query: int, work: Work
) -> None:
    """Weigh the image's windows that are one distance on from the query's."""
    shift, start, stop = canvas.moves[move, 0], canvas.moves[move, 1], canvas.moves[move, 2]
    margin, lanes, spreading = canvas.margin, canvas.lanes, len(windows.shares) > 0
    first, last = _around(canvas, start, stop)
    _pixel_terms(canvas, windows, query, work, shift, first, last)
    _box_filter(canvas, work.terms, start, stop)
    exponents, peaks = work.terms[len(canvas.stages)], windows.peaks[query]
    recent, weights, image = windows.recent[query], work.weights[0], work.image
    low, high = stop, start
    for place in range(start, stop, lanes):
        at = margin + place
        exponent = load(exponents, at) + bias
        if shift:
            unlike = abs(load(canvas.cuts, at) - load(canvas.cuts, at + shift))
            exponent = where_positive(unlike, -np.inf, exponent)
        log = exponent - load(peaks, place)
        if lanes_above(log, -cutoff) == 0:
            continue
        if spreading:
            store(weights, at, exp2_above(log, -cutoff) * load(windows.shares, (query, place)))
            low, high = min(low, place), place + lanes
            continue
        if lanes_above(log, _HEADROOM):
            log = exponent - _raise_peaks(peaks, recent, place, exponent, cutoff)
        _add_weighted(recent, place, exp2_above(log, -cutoff), image, at + shift)
    if low < high:
        first, last = _around(canvas, low, high)
        _box_filter(canvas, work.weights, first, last)
        spread = work.weights[len(canvas.stages)]
        for place in range(first, last, lanes):
            at = margin + place
            _add_weighted(recent, place, load(spread, at), image, at + shift)
            store(weights, at, full(weights, 0))


@step
def _around(canvas: Canvas, start: int, stop: int) -> tuple[int, int]:
    """Give the places that are in the windows from ``start`` to ``stop``."""
    return max(start - canvas.reach, 0), min(stop + canvas.reach, canvas.length)


@step
def _pixel_terms(
    canvas: Canvas, windows: Windows, query: int, work: Work, shift: int, start: int, stop: int
) -> None:
    anchor, slope, image, out = windows.anchor[query], windows.slope[query], work.image, work.terms
    bend, margin = full(out, windows.bend[query]), canvas.margin
    for place in range(start, stop, canvas.lanes):
        total = full(out, 0)
        for channel in range(len(anchor)):
            gap = load(image, (channel, margin + place + shift)) - load(anchor, (channel, place))
            total = fma(gap, fma(gap, bend, load(slope, (channel, place))), total)
        store(out, (0, margin + place), total)


@step
def _box_filter(canvas: Canvas, rows: Array, start: int, stop: int) -> None:
    """Sum the first row over the windows from ``start`` to ``stop``, into the last."""
    stages, taps, margin, tap = canvas.stages, canvas.taps, canvas.margin, 0
    for stage in range(len(stages)):
        first = max(start - stages[stage, BEFORE], stages[stage, FIRST])
        last = min(stop + stages[stage, AFTER], stages[stage, LAST])
        end, out = stages[stage, TAPS], rows[stage + 1]
        for at in range(margin + first, margin + last, canvas.lanes):
            total = load(rows, (0, at + taps[tap]))
            for k in range(tap + 1, end, 2):
                total += load(rows, (0, at + taps[k])) + load(rows, (0, at + taps[k + 1]))
            store(out, at, total)
        tap = end


@step
def _raise_peaks(
    peaks: Array, recent: Array, place: int, exponent: Vector, cutoff: float
) -> Vector:
    old = load(peaks, place)
    new = maximum(exponent, old)
    decay = exp2_above(old - new, -cutoff)
    for k in range(len(recent)):
        store(recent, (k, place), load(recent, (k, place)) * decay)
    store(peaks, place, new)
    return new


@step
def _add_weighted(recent: Array, place: int, weight: Vector, image: Array, at: int) -> None:
    store(recent, (0, place), load(recent, (0, place)) + weight)
    for k in range(1, len(recent)):
        store(recent, (k, place), fma(load(image, (k - 1, at)), weight, load(recent, (k, place))))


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
