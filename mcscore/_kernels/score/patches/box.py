"""Sums each window of a canvas: down its columns, and then along its rows.

No term is ever subtracted, as a running sum would, so a window is rounded only to its own size.
"""

from typing import NamedTuple

from ...._runtime.jit import step
from ...._runtime.types import Array
from ...._runtime.vector import Vector, full, load, register_lanes, store

# The kind of stage that sums long columns. Any other kind is the number of taps that it adds.
COLUMNS = 0


class Filter(NamedTuple):
    """Stages that go from an image's working row, through rows of their own, and back to it."""

    stages: Array  # (n, 2): the kind, and what later stages read to either side of a place
    taps: Array  # (images, n, 6): where place 0 is in the row that each fills, then in its taps
    pitch: int  # from a pixel to the one below


@step
def box_filter(box: Filter, rows: Array, tails: Array, start: int, stop: int) -> None:
    """Replace each image's row by its sums over the windows from ``start`` to ``stop``."""
    flat, lanes = rows[0], 3 * register_lanes(rows)  # whose indices run on into the other rows
    for taps in box.taps:
        for stage in range(len(taps)):
            kind, more, places = box.stages[stage, 0], box.stages[stage, 1], taps[stage]
            out, i, j, k, m, n = places[0], places[1], places[2], places[3], places[4], places[5]
            first, last = start - more, stop + more
            if kind == COLUMNS:
                count = (last - first + box.pitch - 1) // box.pitch
                for at in range(first, first + box.pitch, lanes):
                    _sum_columns(flat, i + at, out + at, box.pitch, count, tails)
            elif kind == 1:
                for at in range(first, last, lanes):
                    store(flat, out + at, load(flat, i + at))
            elif kind == 3:
                for at in range(first, last, lanes):
                    store(flat, out + at, _three(flat, i + at, j + at, k + at))
            else:
                for at in range(first, last, lanes):
                    pair = load(flat, m + at) + load(flat, n + at)
                    store(flat, out + at, _three(flat, i + at, j + at, k + at) + pair)


@step
def _three(flat: Array, i: int, j: int, k: int) -> Vector:
    return load(flat, i) + load(flat, j) + load(flat, k)


@step
def _sum_columns(flat: Array, top: int, out: int, pitch: int, count: int, tails: Array) -> None:
    """Give ``count`` sums, each as long as ``tails``, of which the first starts at ``top``.

    A column is cut into pieces that long, so a sum is the tail of one and the head of the next.
    """
    size = len(tails)
    for base in range(0, count, size):
        tail = full(flat, 0)
        for i in range(size - 1, -1, -1):
            tail += load(flat, top + (base + i) * pitch)
            store(tails, (i, 0), tail)
        store(flat, out + base * pitch, tail)
        head = full(flat, 0)
        for i in range(1, min(size, count - base)):
            head += load(flat, top + (base + size - 1 + i) * pitch)
            store(flat, out + (base + i) * pitch, load(tails, (i, 0)) + head)
