"""The one place where samples are kept, and their weights apart from them."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from .._kernels.score.samples import Samples
from .._runtime.convert import KINDS, fits_float32
from .._runtime.memo import Memo
from .._runtime.memory import read_only
from .._runtime.threads import even_slices
from .._runtime.types import Array
from .bulk import bulk_box, center_and_spread, surveyed

Derived = TypeVar("Derived")

# With more values than this, samples are never copied whole, but read as they are needed.
_WIDE = 64
# Numbers converted at once, which bounds the temporary arrays.
BATCH_NUMBERS = 2**17
# A row of this many numbers repays the start of one of NumPy's loops.
_LONG_ROW = 256


class _Frame(NamedTuple):
    """What is known of the samples alone, whatever other values they have."""

    middle: Array  # (d,): the centre of the raw values' bulk
    gain: float  # a power of two that brings them within 1 of that
    box: Array
    spreads: Array  # (d,)
    layouts: Memo


class Tags(NamedTuple):
    """What the caller said of each row, if anything."""

    labels: Array | None = None  # (rows,): its class
    groups: Array | None = None  # (rows,): the first row of its group, in the caller's array


NO_TAGS = Tags()


class SampleStore:
    """Samples x = scale·raw + shift, kept in their own type, and any other values at them.

    Methods see only the rows that are present, by their positions from 0 to ``count``.

    Parameters
    ----------
    raw : ndarray, shape (rows, d)
        Contiguous, and of a type in `KINDS`.
    others : ndarray, shape (rows, k − d)
    rows : ndarray, shape (count,), optional
        The rows that are present, in ascending order.
    first_row : int
        The number of the first row in the caller's array.
    tags : Tags

    Attributes
    ----------
    box, bulk : ndarray, shape (2, d)
        The least and greatest coordinates, with and without far-off values.
    center, unit : ndarray, shape (k,)
        As in `Samples`.
    spreads : ndarray, shape (k,)
        Each value's standard deviation, roughly, and without outliers.
    spread : float
        The largest of any coordinate.
    relative_spread : ndarray, shape (k,)
        Each value's spread over its unit, which an outlier makes tiny. No spread counts as 1.
    layouts, point_layouts : Memo
        What methods have packed from the values, and from the samples alone.
    """

    def __init__(
        self,
        raw: Array,
        others: Array,
        scale: float,
        shift: float,
        rows: Array | None,
        first_row: int = 0,
        tags: Tags = NO_TAGS,
        frame: _Frame | None = None,
    ) -> None:
        self._raw, self._scale, self._shift = raw, scale, shift
        self._rows, self.first_row, self.others, self.tags = rows, first_row, others, tags
        (self.given_count, self.d), self.count = raw.shape, len(raw if rows is None else rows)
        self._frame = frame or self._find_frame()
        middle, gain, self.box, self.spreads, self.point_layouts = self._frame
        self.k, self.layouts = self.d + others.shape[1], Memo()
        self.wide = self.k > _WIDE
        self.center, self.unit = middle * scale + shift, np.full(self.d, scale / gain)
        self.spread = float(self.spreads.max())
        self.bulk = bulk_box(self.box, self.center, self.spread)
        spreads = np.full(self.d, self.spread)
        if others.size:
            bounds, middle, more = self._survey(others)
            self.center = np.append(self.center, middle)
            reach = np.abs(bounds - middle).max(axis=0)
            self.unit = np.append(self.unit, np.ldexp(1.0, np.frexp(reach)[1]))
            spreads, self.spreads = np.append(spreads, more), np.append(self.spreads, more)
        self.relative_spread = np.clip(np.where(spreads > 0, spreads, 1) / self.unit, 1e-200, 1)

    def _find_frame(self) -> _Frame:
        bounds, middle, spreads = self._survey(self._raw)
        spread, short = float(spreads.max()), fits_float32(self._raw.dtype)
        with np.errstate(over="ignore"):
            rounded = middle.astype(np.float32).astype(float)
        # Short types are centred in float32. Where it is harmless, all types share that centre.
        if short or np.abs(rounded - middle).max() <= spread / 100:
            middle = rounded
        limit = 126 if short else 1000
        gain = 2.0 ** -np.clip(np.frexp(np.abs(bounds - middle).max())[1], -limit, limit)
        box = bounds * self._scale + self._shift
        return _Frame(middle, float(gain), box, spreads * self._scale, Memo())

    def _survey(self, array: Array) -> tuple[Array, Array, Array]:
        """Give the present rows' bounds, and the centre and spread of their bulk."""
        parts = even_slices(self.count, 8 * BATCH_NUMBERS // array.shape[1])
        bounds = _bounds(np.concatenate([_bounds(array[self._row(part)]) for part in parts]))
        some = array[self._row(surveyed(self.count))]
        if len(some) < self.count:  # the rows that it missed may be the only real ones
            some = np.vstack([some, bounds, np.clip(np.zeros_like(some[0]), *bounds)])
        columns = even_slices(array.shape[1], BATCH_NUMBERS // len(some))
        middle, spreads = np.hstack(
            [center_and_spread(some[:, k], lone_values=True) for k in columns]
        )
        return bounds.astype(float), np.clip(middle, *bounds), spreads

    def _row(self, positions: Array | slice) -> Array | slice:
        return positions if self._rows is None else self._rows[positions]

    def with_quantities(self, quantities: Array) -> "SampleStore":
        """Give the same samples with more values, (given_count, j)."""
        others = np.ascontiguousarray(np.hstack([self.others, quantities]))
        return self._with(self._raw, others, self._rows, self._frame)

    def with_coordinates(self, kept: Array) -> "SampleStore":
        """Give the same rows and other values, with only some of the coordinates."""
        return self._with(np.ascontiguousarray(self._raw[:, kept]), self.others, self._rows)

    @property
    def labels(self) -> Array:
        """The class at each position."""
        assert self.tags.labels is not None
        return self.point_layouts.once("labels", partial(self.present, self.tags.labels))

    def members(self, label: int) -> Array:
        """Give the positions of one class's samples."""

        def sort() -> tuple[Array, Array]:
            return np.sort(self.labels), np.argsort(self.labels, kind="stable")

        labels, positions = self.point_layouts.once(Tags, sort)
        return positions[labels.searchsorted(label) : labels.searchsorted(label, "right")]

    def of_class(self, label: int) -> "SampleStore":
        """Give the same arrays with only the rows of one class present. It must have some."""

        def points() -> SampleStore:
            rows = np.asarray(self._row(self.members(label)))
            return self._with(self._raw, np.empty((self.given_count, 0)), rows)

        own = self.point_layouts.once((Tags, label), points)
        if self.k == self.d:
            return own
        make = partial(self._with, self._raw, self.others, own._rows, own._frame)
        return self.layouts.once((Tags, label), make)

    def _with(
        self, raw: Array, others: Array, rows: Array | None, frame: _Frame | None = None
    ) -> "SampleStore":
        units = self._scale, self._shift
        return SampleStore(raw, others, *units, rows, self.first_row, self.tags, frame)

    @property
    def nbytes(self) -> int:
        """The size of the samples and the other values."""
        return self._raw.nbytes + self.others.nbytes

    def present(self, by_row: Array) -> Array:
        """Keep the present samples' entries, out of one for each row."""
        return by_row if self._rows is None else by_row[self._rows]

    def rows_at(self, positions: Array) -> Array:
        """Give the samples' row numbers in the caller's array. −1 stays."""
        return np.where(positions < 0, -1, self.first_row + np.asarray(self._row(positions)))

    def positions_of(self, rows: Array) -> Array:
        """Give the positions of rows of the caller's array, or −1 for any that are not here."""
        rows = rows - self.first_row
        found = rows if self._rows is None else np.searchsorted(self._rows, rows)
        found = np.clip(found, 0, self.count - 1)
        return np.where(self._row(found) == rows, found, -1)

    def given_points(self, columns: list[int] | slice = np.s_[:]) -> Array:
        """Give some coordinates of every row, absent ones too, in float64."""
        return self._scaled(self._raw[:, columns])

    def columns(self, some: range) -> Array:
        """Give some of the values, as a row for each with a column for each sample."""
        return np.ascontiguousarray(self.values(np.s_[:], slice(some.start, some.stop)).T)

    def points(self, positions: Array | slice) -> Array:
        """Give some of the samples in float64."""
        return self._scaled(self._raw[self._row(positions)])

    def values(self, positions: Array | slice, columns: slice = np.s_[:]) -> Array:
        """Give some of the samples in float64, with the other values beside them."""
        (start, stop, _), rows = columns.indices(self.k), self._row(positions)
        points = self._scaled(self._raw[rows, start:stop])
        if stop <= self.d:
            return points
        return np.hstack([points, self.others[rows, max(start - self.d, 0) : stop - self.d]])

    def _scaled(self, raw: Array) -> Array:
        if self._scale == 1 and self._shift == 0:
            return raw.astype(np.float64, copy=False)
        points = np.multiply(raw, self._scale, dtype=np.float64)
        points += self._shift
        return points

    @property
    def samples(self) -> Samples:
        """The store as kernels read it."""
        return self.layouts.once(Samples, self._record)

    def _record(self) -> Samples:
        raw, offsets = self._raw, -self._frame.middle * self._frame.gain
        at_hand = raw.dtype == np.float64 and self._rows is None and self.k == self.d
        at_hand &= self._scale == 1 and self._shift == 0
        table = self.values(np.s_[:]) if at_hand or not self.wide else np.empty((0, self.k))
        with np.errstate(over="ignore"):
            single_offsets = offsets.astype(np.float32)
        # Read-only views have one type in Numba's eyes, whatever the caller's array was.
        return Samples(
            raw=read_only(raw.view(np.uint8)),
            kind=KINDS.index(raw.dtype),
            others=read_only(self.others),
            rows=read_only(np.empty(0, np.int64) if self._rows is None else self._rows),
            table=read_only(table),
            scale=self._scale,
            shifts=np.full(self.d, self._shift),
            center=self.center.copy(),
            unit=self.unit.copy(),
            gain=self._frame.gain,
            offsets=offsets,
            single_offsets=single_offsets,
        )


class Weights:
    """The log weights at a store's positions, with whatever methods have derived from them.

    Nothing that is packed from the samples holds weights, so new ones share all of that.
    """

    def __init__(self, logs: Array) -> None:
        self.logs, self._memo = logs, Memo()

    @property
    def heaviest(self) -> float:
        """The largest log weight."""
        return self.derived("heaviest", np.max)

    def derived(self, key: Hashable, make: Callable[[Array], Derived]) -> Derived:
        """Give ``make(logs)``, which is called once for each key."""
        return self._memo.once(key, lambda: make(self.logs))


class Shard(NamedTuple):
    """The samples that are in one place, with their weights."""

    store: SampleStore
    weights: Weights
    threads: int | None
    ratios: Array = np.empty((0, 0))  # (R, count): log ratios for queries to add

    def weights_under(self, ratio: int | None) -> Weights:
        """Give the weights, with any one of the log ratios added."""
        return self.weights if ratio is None else Weights(self.weights.logs + self.ratios[ratio])

    def of_class(self, label: int) -> "Shard | None":
        """Give the samples of one class, or all for −1, or None if there are none here."""
        if label < 0:
            return self
        if not len(members := self.store.members(label)):
            return None
        weights = self.weights.derived((Tags, label), lambda logs: Weights(logs[members]))
        return Shard(self.store.of_class(label), weights, self.threads)


def _bounds(table: Array) -> Array:
    # NumPy reduces a narrow table along its rows ten times more slowly, so join rows first.
    (count, d), joined = table.shape, max(_LONG_ROW // table.shape[1], 1)
    if joined > 1 and (whole := count - count % joined):
        rows = table[:whole].reshape(-1, joined * d)
        ends = rows.min(axis=0), rows.max(axis=0), table[whole:].ravel()
        table = np.concatenate(ends).reshape(-1, d)
    return np.array([table.min(axis=0), table.max(axis=0)])
