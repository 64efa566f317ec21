"""Lays images and their windows out for the patch-wise kernel."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._kernels.score.patches.box import COLUMNS, Filter
from .._kernels.score.patches.sums import BLOCK, Canvas
from .._runtime.memory import odd_lines
from .._runtime.types import Array
from .._runtime.vector import lanes_for

# What one more stage of the box filter costs, in taps: its store, and its room in the first cache.
_STAGE_TAPS = 2
# What a stage adds: from which result, where 0 is the filter's input, and at what distance.
Stage = list[tuple[int, int]]


class Patches(NamedTuple):
    """The windows of a patch-wise denoiser."""

    height: int
    width: int
    channels: int
    channels_last: bool
    average: bool
    equivariant: bool
    wrap: bool
    size: int = 1

    @property
    def whole(self) -> bool:
        """Whether every window is the whole image."""
        return not self.wrap and self.size // 2 + 1 >= max(self.height, self.width)

    def by_channel(self, points: Array) -> Array:
        """Turn flattened images (M, d) into (M, channels, pixels)."""
        if self.channels_last:
            return points.reshape(len(points), -1, self.channels).swapaxes(1, 2)
        return points.reshape(len(points), self.channels, -1)

    def flattened(self, planes: Array) -> Array:
        """Undo `by_channel`."""
        return (planes.swapaxes(1, 2) if self.channels_last else planes).reshape(len(planes), -1)


class Layout(NamedTuple):
    """A canvas, and the way on to it and back."""

    canvas: Canvas
    pixels: Array  # (length,): the pixel at each place, or −1
    centers: Array  # (pixels,): the place of each pixel's window
    dtype: np.dtype
    tall: int  # a window's rows

    def spread_out(self, planes: Array) -> Array:
        """Put values for each pixel at all its places, and 0 at the rest."""
        return np.where(self.pixels < 0, 0, planes[..., self.pixels])

    def gathered(self, values: Array) -> Array:
        """Add up the values at each pixel's places."""
        out, copies = values[..., self.centers], self.pixels >= 0
        copies[self.centers] = False
        np.add.at(out.T, self.pixels[copies], values.T[copies])
        return out


@lru_cache(64)
def layout_for(patches: Patches, dtype: np.dtype) -> Layout:
    """Lay windows out. Cut ones find zeros between the rows, and wrapped ones the far side."""
    height, width, lanes = patches.height, patches.width, lanes_for(dtype.itemsize)
    down, across = (min(patches.size // 2, n - 1) for n in (height, width))
    numbers = np.arange(height * width).reshape(height, width)
    if patches.wrap:
        pads, edges = [(down, down), (across, across)], (0, 0)
        grid = np.pad(numbers, pads, "wrap")
    else:
        pads, edges = [(0, 0), (0, across)], (down, across)
        grid = np.pad(numbers, pads, constant_values=-1)
    pitch, length = grid.shape[1], _whole(grid.size, lanes)
    reach = _whole(down * pitch + across, lanes)
    ways = _cuts(height, edges[0])[:, None] * width + _cuts(width, edges[1])
    cuts = np.pad(ways, pads, constant_values=-1).ravel()
    centers = np.flatnonzero(cuts >= 0)
    # There is room for a move along a row, and for each stage of the filter to round its range.
    kinds, stages = _filter_stages(down, across, pitch)
    reaches = _whole(np.array([max(abs(far) for _, far in taps) for taps in stages]), lanes)
    margin = int(reaches.sum()) + _whole(pitch, lanes) + 2 * lanes
    row = odd_lines(length + 2 * margin, dtype)
    pixels = np.pad(grid.ravel(), (0, length - grid.size), constant_values=-1)
    cuts = np.pad(cuts, (margin, row - grid.size - margin), constant_values=-1).astype(dtype)
    moves = _moves(centers.reshape(height, width), pitch, edges, patches.equivariant)
    moves[:, 1:] = np.column_stack([moves[:, 1] // lanes * lanes, _whole(moves[:, 2], lanes)])
    strides = (1, patches.channels) if patches.channels_last else (height * width, 1)
    taps = np.array([_taps(stages, b, row) for b in range(BLOCK)]) + margin
    box = Filter(np.column_stack([kinds, reaches.sum() - reaches.cumsum()]), taps, pitch)
    canvas = Canvas(length, margin, reach, _runs(pixels), strides, cuts, moves, box)
    return Layout(canvas, pixels, centers, dtype, 2 * down + 1)


def _whole(count: Any, lanes: int) -> Any:
    return -(-count // lanes) * lanes


def _cuts(count: int, radius: int) -> Array:
    """Number the ways in which windows are cut along one axis."""
    places = np.arange(count)
    return np.where((radius <= places) & (places < count - radius), radius, places)


def _runs(pixels: Array) -> Array:
    """Find the runs of pixels that follow on."""
    follows = pixels[1:] == np.where(pixels[:-1] < 0, -1, pixels[:-1] + 1)
    starts = np.flatnonzero(np.append(True, ~follows))
    runs = np.column_stack([starts, pixels[starts], np.diff(starts, append=len(pixels))])
    return runs[pixels[starts] >= 0]


def _moves(centers: Array, pitch: int, edges: tuple[int, int], equivariant: bool) -> Array:
    """List each distance between windows that are cut alike, with a range that has all of them.

    The windows within ``edges`` of the border can move only along it.
    """
    rows, columns = (
        max(n - 2 * edge, 1) if equivariant else 1
        for n, edge in zip(centers.shape, edges, strict=True)
    )
    shifts = np.unique(np.arange(1 - rows, rows)[:, None] * pitch + np.arange(1 - columns, columns))
    edge = np.where(np.abs(shifts) < columns, 0, edges[0] * pitch)
    start, stop = centers[0, 0] + edge, centers[-1, -1] + 1 - edge
    return np.column_stack([shifts, start + np.maximum(-shifts, 0), stop - np.maximum(shifts, 0)])


def _filter_stages(down: int, across: int, pitch: int) -> tuple[list[int], list[Stage]]:
    """Give the kinds and the taps of the stages that sum over two radii. There are at least two."""
    stages = [[(0, k * pitch) for k in (range(-down, down + 1) if down < 2 else [-down])]]
    for lengths in _sums_for(2 * across + 1) or [[1]]:
        middles = np.cumsum(lengths) - np.array(lengths) // 2 - 1 - sum(lengths) // 2
        sources = [len(stages) if length > 1 else 1 for length in lengths]
        stages.append(list(zip(sources, middles.tolist(), strict=True)))
    return [len(stages[0]) if down < 2 else COLUMNS, *map(len, stages[1:])], stages


@cache
def _sums_for(size: int) -> list[list[int]]:
    """Build up a sum of ``size`` numbers. Each step adds three or five: the last sum, or single."""
    if size == 1:
        return []
    ways = []
    for taps in (3, 5):
        for copies in range(2, taps + 1):
            length, left = divmod(size - (taps - copies), copies)
            if length > 0 and length % 2 and not left:
                ways.append([*_sums_for(length), [length] * copies + [1] * (taps - copies)])
    return min(ways, key=lambda way: sum(len(lengths) + _STAGE_TAPS for lengths in way))


def _taps(stages: list[Stage], b: int, row: int) -> Array:
    """Place each stage's result and taps in the working rows. Image b's has the first and last."""
    rows = [b, *range(BLOCK, BLOCK + len(stages) - 1), b]
    table = np.zeros((len(stages), 6), np.int64)
    for stage, taps in enumerate(stages):
        places = [rows[source] * row + distance for source, distance in [(stage + 1, 0), *taps]]
        table[stage, : len(places)] = places
    return table
