"""Finds directions in which samples fall into clusters.

Whitening makes the gap between two clusters no wider than the noise in any other direction. Among
a dozen such directions, k-means no longer finds it.
"""

import math

import numpy as np

from ..._runtime.types import Array

_MOST_ROWS = 4096
# An entropy comes from the widths of at most this many bins, of at least this many rows each.
_MOST_BINS, _ROWS_IN_A_BIN = 64, 16
# A direction may have clusters if it is under this share as wide as a normal of its variance.
_NARROW = 0.8


def cluster_metric(white: Array, root: Array) -> Array | None:
    """Give a matrix (r, r) for squared distances that stretches such directions, if there are any.

    The directions tried are the principal axes, along which ``white`` (n, r) is given, and the
    samples' own coordinates, which are the rows of ``root`` (d, r). Neither depends on the units.
    """
    some, r = white[:: math.ceil(len(white) / _MOST_ROWS)], white.shape[1]
    bins = min(_MOST_BINS, len(some) // _ROWS_IN_A_BIN)
    if r == 1 or bins < 2:
        return None
    lengths = np.linalg.norm(root, axis=1, keepdims=True)
    directions = np.vstack([np.eye(r), root / np.where(lengths > 0, lengths, np.inf)])
    ranks = np.arange(bins + 1) * (len(some) - 1) // bins
    gaps = np.diff(np.sort(directions @ some.T)[:, ranks])
    # A column of a few values has no entropy, and would take every component for itself.
    continuous = gaps.min(axis=1) > 1e-9
    entropies = np.log(bins * gaps[continuous]).mean(axis=1)
    widths = np.exp(entropies) / math.sqrt(2 * math.pi * math.e)
    if not (narrow := widths < _NARROW).any():
        return None
    # Each must outweigh the noise of all r. The limit keeps the matrix well conditioned.
    stretched = directions[continuous][narrow] / np.maximum(widths[narrow, None], 0.01)
    return np.eye(r) + r * stretched.T @ stretched
