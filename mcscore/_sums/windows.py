"""Plans the patch-wise kernel's work: which windows meet, and how each is summed."""

from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from .._kernels.score.patches.block import Block
from .._kernels.score.patches.box import PITCH, Filter, Stages
from .._kernels.score.patches.sums import Grid, Work
from .._kernels.score.patches.weighing import Totals
from .._runtime.memory import aligned, aligned_zeros
from .._runtime.stacks import STACK
from .._runtime.types import Array
from .._runtime.vector_type import REGISTER_BYTES

# What one more stage of the box filter costs, in taps.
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

    @property
    def strides(self) -> tuple[int, int]:
        """The distances between a flattened image's channels, and between its pixels."""
        return (1, self.channels) if self.channels_last else (self.height * self.width, 1)

    def by_row(self, points: Array) -> Array:
        """Turn flattened images (M, d) into (M, H, C, W)."""
        if self.channels_last:
            return points.reshape(-1, self.height, self.width, self.channels).swapaxes(2, 3)
        return points.reshape(-1, self.channels, self.height, self.width).swapaxes(1, 2)

    def flattened(self, rows: Array) -> Array:
        """Undo `by_row`."""
        return rows.swapaxes(2, 3 if self.channels_last else 1).reshape(len(rows), -1)


class Layout(NamedTuple):
    """The places along a row, which fill whole vectors."""

    patches: Patches
    dtype: np.dtype
    grid: Grid
    stages: Stages
    pad: int  # the place of the first window, since wrapped ones need columns before it

    @property
    def lanes(self) -> int:
        """The places in a vector."""
        return REGISTER_BYTES // self.dtype.itemsize

    @property
    def places(self) -> int:
        """The length of a row."""
        return self.grid.fences.shape[1]

    @property
    def moves(self) -> int:
        """Count the distances between a query's window and an image's."""
        return len(self.grid.down) * len(self.grid.across)

    def interleaved(self, values: Array) -> Array:
        """Turn (M, H, k, W) into (M, H, vectors, k, lanes), with 0 past the last column."""
        (count, height, k, _), width = values.shape, self.patches.width
        rows = np.zeros((count, height, k, self.places))
        rows[..., :width] = values
        rows[..., width : width + 2 * self.pad] = rows[..., : 2 * self.pad]
        out = aligned_zeros((count, height, self.places // self.lanes, k, self.lanes), self.dtype)
        with np.errstate(over="ignore"):  # which a trial then shows
            out[:] = rows.reshape(out.swapaxes(2, 3).shape).swapaxes(2, 3)
        return out

    def gathered(self, values: Array) -> Array:
        """Undo `interleaved`, by adding up the values at each column's places."""
        rows, width = self._rows(values), self.patches.width
        rows[..., : 2 * self.pad] += rows[..., width : width + 2 * self.pad]
        return rows[..., :width]

    def at_centers(self, values: Array) -> Array:
        """Undo `interleaved`, by taking the value at each column's window."""
        centers = self._rows(values)[..., self.pad : self.pad + self.patches.width]
        return np.roll(centers, self.pad, axis=-1)

    def _rows(self, values: Array) -> Array:
        return values.swapaxes(2, 3).reshape(*values.shape[:2], -1, self.places)

    def workspace(self, queries: int, sums: int) -> Work:
        """Make one thread's working memory."""
        (height, width, channels, *_), lanes = self.patches, self.lanes
        zeros, vectors = partial(aligned_zeros, dtype=self.dtype), self.places // lanes
        block = Block(
            y=zeros((height, vectors, channels, STACK, lanes)),
            pixels=np.zeros((height, self.places), np.int64),
            converted=zeros((STACK, height * width * channels)),
        )
        recent = Totals(*(zeros((queries, height, vectors, k, lanes)) for k in (1, sums)))
        return Work(block, zeros((STACK, lanes)), recent, self._filter(), self._filter())

    def _filter(self) -> Filter:
        ring = aligned_zeros((2 * self.grid.radius + 3, self.places * STACK), self.dtype)
        lines = aligned(np.empty, (STACK, PITCH), self.dtype)
        lines[:, : self.stages.length * (len(self.stages.taps) + 2)] = 0
        return Filter(ring, lines.ravel(), self.stages)


@lru_cache(64)
def layout_for(patches: Patches, dtype: np.dtype) -> Layout:
    """Plan the moves down an image and across it."""
    (height, width, *_), lanes = patches, REGISTER_BYTES // dtype.itemsize
    tall, wide = (min(patches.size // 2, count - 1) for count in (height, width))
    down, across = _moves(patches, height, tall), _moves(patches, width, wide)
    shifts, start, stop, first, last = np.split(across, 5, axis=1)
    places = np.arange(_whole(last.max(), lanes))
    fences = np.where((start <= places) & (places < stop), 0, np.inf).astype(dtype)
    columns = (shifts + places) % width if patches.wrap else shifts + places
    across = np.hstack([shifts, *_vectors(start, stop, lanes), *_vectors(first, last, lanes)])
    rows = np.arange(3 * height) % height * len(places)
    grid = Grid(tall, rows, down, across, columns, fences)
    return Layout(patches, dtype, grid, _stages(wide, len(places), lanes), wide * patches.wrap)


def _whole(count: Any, lanes: int) -> Any:
    return -(-count // lanes) * lanes


def _vectors(start: Array, stop: Array, lanes: int) -> tuple[Array, Array]:
    """Widen ranges of places to whole vectors."""
    return start - start % lanes, _whole(stop, lanes)


def _moves(patches: Patches, count: int, radius: int) -> Array:
    """List the distances between windows along one axis. A cut one meets only its own place."""
    if patches.wrap:
        shifts = range(count if patches.equivariant else 1)
        return np.array([(far, radius, count + radius, 0, count + 2 * radius) for far in shifts])
    moves = [(0, 0, count, 0, count)]
    for far in range(1, count - 2 * radius if patches.equivariant else 0):
        moves.append((far, radius, count - far - radius, 0, count - far))
        moves.append((-far, far + radius, count - radius, far, count))
    return np.array(moves)


def _stages(radius: int, places: int, lanes: int) -> Stages:
    """Plan the sums along a row. One of a single column adds the line of zeros twice."""
    size, margin = 2 * radius + 1, _whole(radius, lanes)
    stages, length = _sums_for(size) or [[1]], margin + places + _whole(size, lanes) + lanes
    if (len(stages) + 1) * length > PITCH:
        raise ValueError(f"the images are too wide for windows of size {size}; cut them in strips")
    taps: list[Any] = []
    zeros, unused = [length, length] * (size == 1), [-1, -1]
    for stage, sums in enumerate(map(np.array, stages)):
        # A longer sum is in the stage before's line, and a single column in the first.
        starts = np.where(sums > 1, stage * length, margin - radius) + sums.cumsum() - sums
        taps.append([*starts.tolist(), *zeros, *unused][:5])
    extra = size - np.array([*map(sum, stages)])
    return Stages(length, margin, np.array(taps)[:-1], extra[:-1], tuple(taps[-1]))


@cache
def _sums_for(size: int) -> list[list[int]]:
    """Build up a sum of ``size`` numbers. Each step adds three or five: the last sum, or single."""
    if size == 1:
        return []
    ways = []
    for taps in (5, 3):
        for copies in range(2, taps + 1):
            length, left = divmod(size - (taps - copies), copies)
            if length > 0 and length % 2 and not left:
                ways.append([*_sums_for(length), [length] * copies + [1] * (taps - copies)])
    return min(ways, key=lambda way: sum(len(lengths) + _STAGE_TAPS for lengths in way))
