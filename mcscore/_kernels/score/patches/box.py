"""Sums each window of a stream of rows: down the columns, and then along the row.

No term is ever subtracted, as a running sum would, so a window is rounded only to its own size.
Rows come in pieces as tall as a window, so a column's sum is the tail of one and the head of the
next (van Herk, 1992). Along a row, each stage adds three or five shifted copies of earlier ones.
"""

from typing import NamedTuple

from ...._runtime.jit import step
from ...._runtime.stacks import get, load_stack, put, store_stack
from ...._runtime.types import Array
from ...._runtime.vector import Vector, register_lanes

# From one image's lines to the next one's. A constant saves a tenth of the time, and little of the
# room is touched. The odd part keeps the images in different sets of the cache.
PITCH = 2**16 + 256

Taps = tuple[int, int, int, int, int]  # where each starts in the lines, or −1 for the last two


class Stages(NamedTuple):
    """The plan for the sums along a row. Each stage but the last fills a line of its own."""

    length: int  # of a line
    margin: int  # where place 0 is in the first line
    taps: Array  # (stages − 1, 5)
    extra: Array  # (stages − 1,): how far past the last place the later stages read
    last: Taps


class Filter(NamedTuple):
    """One filter's working memory, which starts as zeros."""

    ring: Array  # (a window's rows + 2, places × STACK): a piece, a row of zeros, and the heads
    lines: Array  # (STACK × PITCH,): the columns' sums, each stage's, and a line of zeros
    stages: Stages


@step
def five(row: Array) -> tuple[int, int, int, int, int]:
    """Unpack a row of five, without the check of its length that Numba would add."""
    return row[0], row[1], row[2], row[3], row[4]


@step
def restart(box: Filter) -> None:
    """Get ready for rows of another length."""
    for place in range(0, box.stages.length, register_lanes(box.lines)):
        store_stack(box.lines, place, PITCH, 0.0)


@step
def sum_down(box: Filter, at: int, row: int, blank: bool, start: int, stop: int) -> int:
    """Sum the columns of the windows that end with a row, and give the next one's ``at``.

    Rows count from 0. Each has been put in ``ring[at]``, unless it is ``blank`` and so zeros.
    """
    ring, size, lanes = box.ring, len(box.ring) - 2, register_lanes(box.ring)
    terms, heads = ring[at], ring[size + 1]
    before, tails = ring[size + 1 if at else size], ring[at + 1 if row >= size else size]
    for place in range(start, stop if blank else start, lanes):
        put(terms, place, 0.0)
    for place in range(start, stop, lanes):
        head = get(before, place) + get(terms, place)
        put(heads, place, head)
        store_stack(box.lines, box.stages.margin + place, PITCH, head + get(tails, place))
    if at < size - 1:
        return at + 1
    for earlier in range(size - 2, 0, -1):
        terms, tails = ring[earlier], ring[earlier + 1]
        for place in range(start, stop, lanes):
            put(terms, place, get(terms, place) + get(tails, place))
    return 0


@step
def sum_across(box: Filter, start: int, stop: int) -> None:
    """Do all the stages but the last, which `window_sum` does."""
    lines, stages = box.lines, box.stages
    for stage in range(len(stages.taps)):
        taps, out = five(stages.taps[stage]), (stage + 1) * stages.length
        for place in range(start, stop + stages.extra[stage], register_lanes(lines)):
            store_stack(lines, out + place, PITCH, _add_taps(lines, taps, place))


@step
def window_sum(box: Filter, place: int) -> Vector:
    """Give the images' sums over the windows from a place on."""
    return _add_taps(box.lines, box.stages.last, place)


@step
def _add_taps(lines: Array, taps: Taps, place: int) -> Vector:
    i, j, k, m, n = taps
    total = load_stack(lines, i + place, PITCH) + load_stack(lines, j + place, PITCH)
    total += load_stack(lines, k + place, PITCH)
    if m >= 0:
        total += load_stack(lines, m + place, PITCH) + load_stack(lines, n + place, PITCH)
    return total
