"""Turns what users pass into float64 arrays, or says what is wrong with it."""

import math
import operator
from collections.abc import Collection
from typing import Any

import numpy as np

from .._runtime.types import Array

# Products of three such numbers still fit in a float64.
LARGEST_VALUE = 1e100
LARGEST_RESULT_BYTES = 8 * 2**30
MOST_TILTS = 100_000
# The side of a matrix to solve or diagonalise, which takes 3 GB for each of several copies.
LARGEST_SIDE = 20_000
_MOST_LISTED = 40


def as_real(name: str, value: Any) -> Array:
    """Give an array of real numbers, of any type, without copying if possible."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value
    if hasattr(value, "detach"):  # a tensor; NumPy has no bfloat16
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
    if isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(float), np.nan)
    try:
        array = np.asarray(value)
        array = array.astype(float) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, but has type {array.dtype}")
    return array


def listing(names: list[str]) -> str:
    """Join names for a message."""
    rest = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {rest:,} more" if rest > 0 else "")


def first_offender(array: Array, bad: Array, first_row: int = 0, axis: int = 0) -> str:
    """Describe the first element where ``bad`` holds. ``first_row`` is the offset of ``axis``."""
    if array.ndim == 0:
        return f"found {array}"
    index = [int(i) for i in np.unravel_index(np.argmax(bad), array.shape)]
    value = array[tuple(index)]
    index[axis] += first_row
    return f"found {value} at index {index[0] if len(index) == 1 else tuple(index)}"


def check_finite(name: str, array: Array, first_row: int = 0) -> Array:
    """Refuse NaN, infinity, and numbers whose squares would overflow."""
    if (
        array.size
        and not -LARGEST_VALUE <= float(array.min()) <= float(array.max()) <= LARGEST_VALUE
    ):
        bad = ~np.isfinite(array)
        if bad.any():
            raise ValueError(f"{name} must be finite; {first_offender(array, bad, first_row)}")
        found = first_offender(array, np.abs(array) > LARGEST_VALUE, first_row)
        raise ValueError(f"{name} must be at most {LARGEST_VALUE:g} in size; {found}")
    return array


def finite_array(name: str, value: Any, first_row: int = 0) -> Array:
    """Give a finite float64 array."""
    return check_finite(name, as_real(name, value), first_row).astype(np.float64, copy=False)


def nonnegative_array(name: str, value: Any, first_row: int = 0) -> Array:
    """Give a finite float64 array with no negative number."""
    array = finite_array(name, value, first_row)
    if array.size and array.min() < 0:
        found = first_offender(array, array < 0, first_row)
        raise ValueError(f"{name} must not be negative; {found}")
    return array


def positive_number(name: str, value: Any) -> float:
    """Give one finite number above zero."""
    array = finite_array(name, value)
    if array.ndim or array <= 0:
        raise ValueError(f"{name} must be one positive number; found {value!r}")
    return float(array)


def whole_number(name: str, value: Any, least: int) -> int:
    """Give an integer of at least ``least``."""
    if (
        np.ndim(value)
        or isinstance(value, bool)
        or not hasattr(value, "__index__")
        or value < least
    ):
        raise ValueError(f"{name} must be an integer of at least {least}; found {value!r}")
    return operator.index(value)


def one_number(name: str, value: Any) -> float:
    """Give one finite number."""
    if (array := finite_array(name, value)).ndim:
        raise ValueError(f"{name} must be one number; found shape {array.shape}")
    return float(array)


def row_numbers(name: str, value: Any, count: int) -> Array:
    """Give integers that each name one of ``count`` rows, or with −1 none."""
    array = as_real(name, value)
    if array.size and array.dtype.kind not in "iu":
        raise ValueError(f"{name} must hold row numbers, as integers, but has type {array.dtype}")
    if (bad := (array < -1) | (array >= count)).any():
        found = first_offender(array, bad)
        raise ValueError(f"{name} must be from 0 to {count - 1}, or -1 for none; {found}")
    return array.astype(np.int64)


def quantile_levels(quantiles: Any) -> Array:
    """Give probabilities (Q,), of which there are none for None."""
    if quantiles is None:
        return np.empty(0)
    levels = np.atleast_1d(finite_array("quantiles", quantiles))
    if levels.ndim > 1 or not levels.size or levels.min() < 0 or levels.max() > 1:
        raise ValueError(f"quantiles must be a list of numbers from 0 to 1; found {quantiles!r}")
    return levels


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    """Refuse anything but one of ``choices``."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; found {value!r}")
    return value


def check_result_size(shape: tuple[int, ...], numbers_each: int, itemsize: int = 8) -> None:
    """Refuse a result that is almost surely a mistake, before any work is done on it."""
    size = math.prod(shape) * numbers_each * itemsize
    if size > LARGEST_RESULT_BYTES:
        points = " × ".join(f"{n:,}" for n in shape or [1]) + " points"
        raise ValueError(
            f"a result of {numbers_each:,} numbers for each of {points} would take "
            f"{size / 2**30:,.1f} GiB, and the limit is {LARGEST_RESULT_BYTES // 2**30} GiB; "
            "ask for it in parts"
        )


def check_square(name: str, side: int, unit: str) -> None:
    """Refuse work on a square matrix that would not fit, before any is done."""
    if side > LARGEST_SIDE:
        raise ValueError(
            f"{name} needs a {side:,} × {side:,} matrix, and the limit is {LARGEST_SIDE:,} {unit}"
        )


def check_one_each(name: str, shape: tuple[int, ...], count: int) -> None:
    """Refuse a shape that is not one number for each of ``count`` samples."""
    if shape != (count,):
        raise ValueError(f"{name} must have shape ({count},), one for each; found {shape}")


def check_weights(weights: Array, first_row: int = 0) -> None:
    """Refuse a weight that is negative or not finite."""
    if (bad := ~((weights >= 0) & (weights < np.inf))).any():
        found = first_offender(weights, bad, first_row)
        raise ValueError(f"weights must be finite and not negative; {found}")


def as_log_weights(weights: Any, log_weights: Any, count: int, first_row: int = 0) -> Array:
    """Give log weights, from either form. They may all be −inf."""
    if weights is not None and log_weights is not None:
        raise ValueError("give weights or log_weights, not both")
    if weights is None and log_weights is None:
        return np.zeros(count)
    name = "weights" if log_weights is None else "log_weights"
    array = as_real(name, weights if log_weights is None else log_weights).astype(np.float64)
    check_one_each(name, array.shape, count)
    if log_weights is None:
        check_weights(array, first_row)
        with np.errstate(divide="ignore"):
            return np.log(array)
    return check_logs(name, array, first_row)


def check_logs(name: str, array: Array, first_row: int = 0, axis: int = 0) -> Array:
    """Refuse NaN and +inf among float64 logarithms."""
    if not array.max(initial=0) <= LARGEST_VALUE:
        found = first_offender(array, ~(array <= LARGEST_VALUE), first_row, axis)
        raise ValueError(f"{name} must be finite or -inf; {found}")
    if array.min(initial=0, where=array > -np.inf) < -LARGEST_VALUE:  # as some libraries write 0
        return np.where(array < -LARGEST_VALUE, -np.inf, array)
    return array


def check_some_weight(largest_log_weight: float) -> float:
    """Refuse weights that are all zero."""
    if largest_log_weight == -np.inf:
        raise ValueError("weights are all zero (or log_weights all -inf); some must be positive")
    return largest_log_weight


def check_quantities(quantities: Any, count: int, first_row: int = 0) -> Array:
    """Give ``of`` as an array (count, k)."""
    array = finite_array("of", quantities, first_row)
    check_quantities_shape(array.shape, count)
    return array.reshape(count, -1)


def check_quantities_shape(shape: tuple[int, ...], count: int) -> None:
    """Refuse an ``of`` that is not a row for each sample."""
    if len(shape) not in (1, 2) or shape[0] != count or 0 in shape:
        raise ValueError(f"of must have shape ({count}, k), a row for each sample; found {shape}")
