"""Builds the index for pruning: principal axes, a k-d tree's order, features and boxes."""

import math
from collections.abc import Callable

import numpy as np

from ..._kernels.score.pruned.bounds import TILE, WIDTH, Index, WeightBounds
from ..._kernels.score.pruned.projection import SLAB_UNIT, Axes, find_features, project
from ..._kernels.score.samples import centered_rows
from ..._runtime.memory import aligned_zeros, odd_lines
from ..._runtime.threads import run
from ..._runtime.types import Array
from ..store import SampleStore
from .scan import by_tile

# Slabs grow as fewer samples reach them. More axes would cost more to build than they save.
_SLAB_ENDS = np.array([1, 2, 4, 8, 12, 16, 22, 28]) * SLAB_UNIT
# The axes are at most this share of d, past which the whole product is as quick; and this
# share of the samples, so that projecting a query costs little beside a dense sum.
_SHARE_OF_D, _SHARE_OF_COUNT = 0.66, 1 / 16
# Samples that the axes are fitted to, for each axis.
_FITTED = 4
# Working memory that is no burden, however few the samples.
_SMALL_BYTES = 2**27
# Coordinates multiplied before adding up: few enough for the first cache, and for rounding.
_CHUNK = 128
# The tree splits on these leading axes.
_SPLIT_AXES = 16
# Coordinates projected at once, so that they stay in the second cache.
_BATCH_NUMBERS = 2**16
_GROUP = WIDTH * TILE


def slab_ends(count: int, d: int) -> Array:
    """Choose how many axes to keep, and where to cut them."""
    most = min(_SHARE_OF_D * d, _SHARE_OF_COUNT * count)
    return np.array([min(d, SLAB_UNIT), *_SLAB_ENDS[1:][_SLAB_ENDS[1:] <= most]])


def fits_in_memory(store: SampleStore) -> bool:
    """Say whether finding the axes takes little room beside the samples."""
    axes = slab_ends(store.count, store.d)[-1]
    room = store.d * (4 * _fitted(store.count, axes) + 24 * axes)
    return bool(room <= max(store.nbytes / 2, _SMALL_BYTES))


def _fitted(count: int, axes: int) -> int:
    return min(count, max(_FITTED * axes, 1024))


def build_index(store: SampleStore, threads: int | None) -> Index:
    """Index a store's samples."""
    ends = slab_ends(store.count, store.d)
    basis = _principal_axes(store, ends[-1])
    order = _tree_order(_leading(store, basis[:, :_SPLIT_AXES], threads))
    positions = np.pad(order, (0, -len(order) % TILE), "edge")  # copies, which get no weight
    axes, slots, leading = _pack_axes(basis, ends), len(positions), ends[0]
    del basis, order
    features = aligned_zeros((slots // WIDTH, leading + len(ends) + 1, WIDTH), np.float32)
    lengths = np.empty((len(ends) + 1, slots), np.float32)
    slabs = aligned_zeros((slots * (ends[-1] - leading),), np.int16)

    def fill(part: slice, points: Array, coordinates: Array) -> None:
        found = np.empty((len(points), features.shape[1]), np.float32)
        directions = np.empty((len(points), ends[-1]), np.int16)
        find_features(axes, points, coordinates, found, directions)
        by_lane = found.reshape(-1, WIDTH, found.shape[1]).swapaxes(1, 2)
        features[part.start // WIDTH : part.stop // WIDTH] = by_lane
        lengths[:, part] = found[:, leading:].T
        for first, last in zip(ends, ends[1:], strict=False):
            slab = slabs[slots * (first - leading) : slots * (last - leading)]
            slab.reshape(slots, -1)[part] = directions[:, first:last]

    _project_all(store, axes, positions, fill, threads)
    by_tile = features[:, :-1].reshape(slots // TILE, TILE // WIDTH, -1, WIDTH)
    tile_boxes = _in_lanes(np.stack([by_tile.min(axis=(1, 3)), by_tile.max(axis=(1, 3))], axis=-1))
    group_boxes = np.stack([tile_boxes[:, :, 0].min(axis=2), tile_boxes[:, :, 1].max(axis=2)], -1)
    usual = features[:, leading:-1].mean(axis=(0, 2))
    return Index(
        axes, positions, features, lengths, usual, slabs, tile_boxes, _in_lanes(group_boxes)
    )


def bound_weights(index: Index, logs: Array) -> WeightBounds:
    """Lay log weights out for the index."""
    top = logs.max()
    slots = logs[index.positions] - top
    slots[len(logs) :] = -np.inf
    # Raising a bound is always safe, and this keeps its terms within float32's range.
    slots = np.where(slots > -np.inf, np.maximum(slots, -1e8) * (1 - index.axes.slack), -np.inf)
    levels = [slots.astype(np.float32)]
    for size in (TILE, WIDTH):
        levels.append(by_tile(levels[-1].reshape(-1, size).max(axis=1), WIDTH))
    return WeightBounds(levels[0], levels[1], levels[2], float(top))


def room_to_project(axes: Axes, count: int) -> tuple[Array, Array]:
    """Make arrays for ``count`` points and for their coordinates, padded as `project` needs."""
    chunks, panels, chunk, _ = axes.panels.shape
    widths = (
        n if n <= SLAB_UNIT else odd_lines(n + -n % SLAB_UNIT, np.float32)
        for n in (chunks * chunk, panels * WIDTH)
    )
    points, coordinates = (aligned_zeros((count + -count % 4, n), np.float32) for n in widths)
    return points, coordinates


def _principal_axes(store: SampleStore, count: int) -> Array:
    """Estimate axes (d, count) by a step of subspace iteration. Any orthonormal ones are safe."""
    fitted = _fitted(store.count, count)
    y = np.empty((fitted, store.d), np.float32)
    centered_rows(store.samples, np.linspace(0, store.count - 1, fitted).astype(np.int64), y)
    y /= max(y.max(), -y.min(), 1e-30)
    start = y[np.linspace(0, fitted - 1, count).astype(np.int64)]
    basis = np.linalg.qr((y.T @ (y @ start.T)).astype(float))[0]
    within = y @ basis.astype(np.float32)
    return basis @ np.linalg.eigh((within.T @ within).astype(float))[1][:, ::-1]


def _pack_axes(directions: Array, ends: Array) -> Axes:
    d, count = directions.shape
    chunks = math.ceil(d / _CHUNK)
    chunk, panels = math.ceil(d / chunks), math.ceil(count / WIDTH)
    padded = np.pad(directions.astype(np.float32), [(0, chunks * chunk - d), (0, -count % WIDTH)])
    packed = aligned_zeros((chunks, panels, chunk, WIDTH), np.float32)
    packed[:] = padded.reshape(chunks, chunk, panels, WIDTH).swapaxes(1, 2)
    # At worst, each coordinate is off by an ulp of |y| for each addition in a row, and a bound
    # by an ulp of its terms for each of its own. That error ε enters a bound four times.
    additions = math.sqrt(count) * (chunk + chunks + 4) + 2 * (
        d / SLAB_UNIT + ends[0] + 4 * len(ends) + 16
    )
    return Axes(packed, ends, 4.1 * additions * 2.0**-24)


def _project_all(
    store: SampleStore,
    axes: Axes,
    positions: Array,
    use: Callable[[slice, Array, Array], None],
    threads: int | None,
) -> None:
    """Call ``use(part, y, coordinates)`` on batches of ``positions``, each of whole tiles."""
    width = axes.panels.shape[1] * WIDTH
    size = max(min(_BATCH_NUMBERS // width, 4 * _BATCH_NUMBERS // store.d) // TILE, 1) * TILE

    def task(start: int, stop: int) -> None:
        points, coordinates = room_to_project(axes, size)
        for first in range(start * size, stop * size, size):
            some = positions[first : first + size]
            centered_rows(store.samples, some, points)
            project(axes, points[: len(some) + -len(some) % 4], coordinates)
            use(slice(first, first + len(some)), points[: len(some)], coordinates[: len(some)])

    run(task, math.ceil(len(positions) / size), size * (50 + 0.025 * store.d * width), threads)


def _leading(store: SampleStore, directions: Array, threads: int | None) -> Array:
    """Give the samples' coordinates on a few axes, (count, axes)."""
    out = np.empty((store.count, directions.shape[1]), np.float32)

    def keep(part: slice, points: Array, coordinates: Array) -> None:
        out[part] = coordinates[:, : out.shape[1]]

    axes = _pack_axes(directions, np.array(out.shape[1:]))
    _project_all(store, axes, np.arange(store.count), keep, threads)
    return out


def _tree_order(points: Array) -> Array:
    """Order points by halving each set along its widest axis, keeping groups and tiles whole."""
    order, spans = np.arange(len(points)), [(0, len(points))]
    while spans:
        start, stop = spans.pop()
        if stop - start > TILE:
            whole = next(n for n in (WIDTH * _GROUP, _GROUP, TILE) if stop - start > n)
            cut = math.ceil((stop - start) / whole) // 2 * whole
            members = order[start:stop]
            some = points[members[:: max(1, len(members) // 256)]].astype(float)
            some -= some.mean(axis=0)
            along = points[members, np.einsum("ij,ij->j", some, some).argmax()]
            members[:] = members[along.argpartition(cut)]
            spans += [(start, start + cut), (start + cut, stop)]
    return order


def _in_lanes(boxes: Array) -> Array:
    """Turn boxes (n, F, 2) into (n / WIDTH, F, 2, WIDTH), filled up with copies of the last."""
    padded = np.pad(boxes, [(0, -len(boxes) % WIDTH), (0, 0), (0, 0)], "edge")
    out = aligned_zeros((len(padded) // WIDTH, *boxes.shape[1:], WIDTH), np.float32)
    out[:] = np.moveaxis(padded.reshape(-1, WIDTH, *boxes.shape[1:]), 1, -1)
    return out
