"""Arrays for kernels to work in."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from .types import Array

_LINE_BYTES = 64


def aligned(make: Callable[..., Array], shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Make an array that starts on a cache line. A vector across two lines is twice the cost."""
    size, itemsize = math.prod(shape), np.dtype(dtype).itemsize
    buffer = make(size + _LINE_BYTES // itemsize, dtype)
    skip = -buffer.__array_interface__["data"][0] % _LINE_BYTES // itemsize
    return buffer[skip : skip + size].reshape(shape)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> Array:
    """Make zeros that start on a cache line."""
    return aligned(np.zeros, shape, dtype)


def odd_lines(length: int, dtype: DTypeLike) -> int:
    """Pad a row to an odd number of cache lines, so that a column's do not compete for a set."""
    per_line = _LINE_BYTES // np.dtype(dtype).itemsize
    return (-(-length // per_line) | 1) * per_line


def read_only(array: Array) -> Array:
    """Give a view that cannot be written."""
    view = array.view()
    view.flags.writeable = False
    return view
