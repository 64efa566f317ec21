"""Lays images and their windows out for the patch-wise kernel."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._kernels.score.patches.sums import RUN, Canvas
from .._runtime.types import Array
from .._runtime.vector import lanes_for

# What one more stage of the box filter costs beside its taps: timed at sizes 7 to 33.
_STAGE_TAPS = 2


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

    def spread_out(self, planes: Array) -> Array:
        """Put values for each pixel at all its places, and 0 at the rest."""
        return np.where(self.pixels < 0, 0, planes[..., self.pixels])

    def gathered(self, values: Array) -> Array:
        """Add up the values at each pixel's places."""
        out, copies = values[..., self.centers], self.pixels >= 0
        copies[self.centers] = False
        np.add.at(out, (..., self.pixels[copies]), values[..., copies])
        return out


@lru_cache(64)
def layout_for(patches: Patches, dtype: np.dtype) -> Layout:
    """Lay windows out. Cut ones find zeros between the rows, and wrapped ones the far side."""
    height, width, lanes = patches.height, patches.width, lanes_for(dtype.itemsize)
    down, across = (min(patches.size // 2, n - 1) for n in (height, width))
    numbers = np.arange(height * width).reshape(height, width)
    if patches.wrap:
        pads, cuts = [(down, down), (across, across)], np.zeros_like(numbers)
        grid = np.pad(numbers, pads, "wrap")
    else:
        pads, cuts = (
            [(0, 0), (0, across)],
            _cuts(height, down)[:, None] * width + _cuts(width, across),
        )
        grid = np.pad(numbers, pads, constant_values=-1)
    pitch, length = grid.shape[1], _whole(grid.size, lanes)
    cuts, reach = (
        np.pad(cuts, pads, constant_values=-1).ravel(),
        _whole(down * pitch + across, lanes),
    )
    centers = np.flatnonzero(cuts >= 0)
    # There is room for a move along a row, and for each stage to round its range.
    margin = _whole(reach + pitch + RUN, lanes) + 6 * lanes
    pixels = np.pad(grid.ravel(), (0, length - grid.size), constant_values=-1)
    cuts = np.pad(cuts, (margin, length - grid.size + margin), constant_values=-1).astype(dtype)
    inner = (0, 0) if patches.wrap else (down, across)
    moves = _moves(centers.reshape(height, width), pitch, inner, patches.equivariant)
    moves[:, 1:] = np.column_stack([moves[:, 1] // lanes * lanes, _whole(moves[:, 2], lanes)])
    strides = (1, patches.channels) if patches.channels_last else (height * width, 1)
    box = _box_filter([(across, 1), (down, pitch)], length, len(cuts), lanes)
    canvas = Canvas(length, lanes, margin, reach, _runs(pixels), strides, cuts, moves, *box)
    return Layout(canvas, pixels, centers, dtype)


def _whole(count: Any, lanes: int) -> Any:
    return -(-count // lanes) * lanes


def _cuts(count: int, radius: int) -> Array:
    """Number the ways in which windows are cut along one axis."""
    places = np.arange(count)
    return np.where((radius <= places) & (places < count - radius), radius, places)


def _runs(pixels: Array) -> Array:
    """Find the runs of pixels that follow on, and of zeros, with some of those at the end."""
    pixels = np.append(pixels, [-1] * RUN)
    follows = pixels[1:] == np.where(pixels[:-1] < 0, -1, pixels[:-1] + 1)
    starts = np.flatnonzero(np.append(True, ~follows))
    return np.column_stack([starts, pixels[starts], np.diff(starts, append=len(pixels))])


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


def _box_filter(
    axes: list[tuple[int, int]], length: int, row: int, lanes: int
) -> tuple[Array, Array]:
    """Give the stages and taps that sum over a radius, at a stride, along each axis."""
    stages: list[list[tuple[int, int]]] = []  # the row and the distance of each tap
    for radius, stride in axes:
        size, source = 2 * radius + 1, len(stages)
        # A long sum is of short ones, and of what they leave over. All have an odd number of taps.
        part = min(
            range(1, math.isqrt(size) + 3, 2),
            key=lambda n: size // n + size % n + (n > 1) * (n + _STAGE_TAPS),
        )
        if part > 1:
            stages.append([(source, (k - part // 2) * stride) for k in range(part)])
        covered = size - size % part
        taps = [(len(stages), k + part // 2) for k in range(0, covered, part)]
        taps += [(source, k) for k in range(covered, size)]
        stages.append([(where, (k - radius) * stride) for where, k in taps])
    # Going forward gives the places that can be other than 0, and going back those that are read.
    reaches = np.array([max(abs(distance) for _, distance in taps) for taps in stages])
    reaches = _whole(reaches, lanes)
    filled, needed = reaches.cumsum(), reaches.sum() - reaches.cumsum()
    table = np.column_stack(
        [np.cumsum([*map(len, stages)]), needed, needed, -filled, length + filled]
    )
    return table, np.array([where * row + distance for taps in stages for where, distance in taps])
