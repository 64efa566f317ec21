"""Allows for the autocorrelation of draws that come in chains."""

import math

import numpy as np

from .._kernels.summary.errors import long_run_variances
from .._runtime.types import Array

# Draws are summed in runs, if need be, so that a series has about this many terms at most.
_MOST_BLOCKS = 4096


class Chains:
    """Cuts each chain into short blocks of draws.

    Attributes
    ----------
    codes : ndarray, shape (rows,)
        Each row's chain, numbered from 0.
    blocks : ndarray, shape (count,)
        The block of each sample that is present.
    sizes : ndarray, shape (blocks,)
        The number of those in each block.
    """

    def __init__(self, codes: Array, present: Array) -> None:
        """``present`` lists the rows with weight."""
        self.codes = codes
        lengths, order = np.bincount(codes), np.argsort(codes, kind="stable")
        self._length = math.ceil(len(codes) / _MOST_BLOCKS)
        self._starts = np.append(0, np.cumsum(-(-lengths // self._length)))
        draws = np.empty(len(codes), np.int64)
        draws[order] = np.arange(len(codes)) - (np.cumsum(lengths) - lengths).repeat(lengths)
        self.blocks = (self._starts[codes] + draws // self._length)[present]
        self.sizes = np.bincount(self.blocks, minlength=self._starts[-1])
        # Antithetic chains can beat independent draws, but an estimate far under 1 is noise.
        self._least_time = 1 / math.log10(max(len(codes), 10))

    def by_block(self, terms: Array, positions: Array | slice = np.s_[:]) -> Array:
        """Sum the terms of some of the samples over each block."""
        return np.bincount(self.blocks[positions], terms[positions], len(self.sizes))

    def times(self, series: Array, squares: Array) -> Array:
        """Give the autocorrelation times of terms, from their sums by block and their Σz².

        ``series`` is (k, blocks), and each row sums to 0.
        """
        variances = np.empty(len(series))
        long_run_variances(np.ascontiguousarray(series), self._starts, variances)
        times = np.divide(variances, squares, out=np.ones(len(series)), where=squares > 0)
        return np.maximum(times, self._least_time)

    def terms(self, series: Array, times: Array) -> Array:
        """Count the independent terms behind each error, over runs as long as its time."""
        counts = np.zeros(len(series))
        for j, (row, time) in enumerate(zip(series, times, strict=True)):
            starts = np.arange(0, len(row), max(round(time / self._length), 1))
            counts[j] = effective_terms(np.add.reduceat(row, starts))
        return counts


def effective_terms(terms: Array) -> float:
    """Count the terms that a sum of squares rests on: (Σz²)²/Σz⁴."""
    if not (largest := np.abs(terms).max()):
        return 0
    squares = np.square(terms / largest)
    return squares.sum() ** 2 / np.square(squares).sum()
