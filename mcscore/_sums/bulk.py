"""Finds the centre and spread of the bulk of each column, whatever fill values it holds."""

import numpy as np

from .._runtime.types import Array

# Values are far off from a step of this factor in size, which no smooth distribution shows.
_JUMP = 64
# One in this many at each end is left out as well.
_TRIMMED = 50
# A value this many of the bulk's spreads away swamps its variance.
FAR = 200
# Rows that stand for the rest. Steps of the golden ratio keep in time with no pattern in them.
_SURVEYED = np.sort(np.arange(512) * (5**0.5 - 1) / 2 % 1)
# The few smallest of anything are far apart in ratio. Fill values are no more than a few.
_FEW = 4


def surveyed(count: int) -> Array:
    """Choose a few hundred of ``count`` rows, in order."""
    if count <= len(_SURVEYED):
        return np.arange(count)
    return np.unique((_SURVEYED * count).astype(np.intp))


def center_and_spread(table: Array, lone_values: bool = False) -> Array:
    """Give both, (2, k), for a table of a few hundred rows.

    Where there are two far clusters, the one nearer 0 is taken, however few it holds. Measuring
    the other from there costs no more than its own rounding. With ``lone_values``, even one is a
    cluster, when all beyond it could be fill values.
    """
    rows = np.sort(table.T.astype(float), axis=1)
    kept = _before_a_jump(np.abs(rows), np.ones(rows.shape, bool), lone_values)
    middle = kept.argmax(axis=1, keepdims=True) + kept.sum(axis=1, keepdims=True) // 2
    kept = _before_a_jump(np.abs(rows - np.take_along_axis(rows, middle, 1)), kept)
    ranks, count = kept.cumsum(axis=1), kept.sum(axis=1, keepdims=True)
    kept &= (ranks > count // _TRIMMED) & (ranks <= count - count // _TRIMMED)
    return np.array([rows.mean(axis=1, where=kept), rows.std(axis=1, where=kept)])


def bulk_box(box: Array, center: Array, spread: float) -> Array:
    """Cut a bounding box down to what is not far off."""
    return np.clip(center + [[-FAR * spread], [FAR * spread]], *box)


def far_off(x: Array) -> Array:
    """Mark the values of a table that lie far outside the bulk of their column."""
    center, spread = center_and_spread(x[surveyed(len(x))])
    scale = np.where(spread > 1e-15 * np.abs(center), spread, np.abs(center))
    return (np.abs(x - center) > FAR * scale) & (scale > 0)


def _before_a_jump(sizes: Array, kept: Array, lone_values: bool = False) -> Array:
    ordered = np.sort(sizes, axis=1)
    below, above = ordered[:, :-1], ordered[:, 1:]
    jumps = (above > _JUMP * below) & ((below > 0).cumsum(axis=1) > _FEW)
    if lone_values:
        kinds_above = (above > below)[:, ::-1].cumsum(axis=1)[:, ::-1]
        # From 0 every step is infinite, but one to a label or a pixel loses nothing.
        jumps |= (above > _JUMP * np.where(below > 0, below, _JUMP)) & (kinds_above <= _FEW)
    return kept & (sizes <= below.min(axis=1, where=jumps, initial=np.inf, keepdims=True))
