"""Checks the arguments that both estimators take."""

import math
from typing import Any

import numpy as np

from .._runtime.types import Array
from .._sums.methods.choice import Settings, choose_method
from .._sums.methods.method import Problem
from .._validation.checks import check_choice, check_finite, positive_number

_DEFAULT_RTOL = {"float64": 1e-9, "float32": 1e-4}


def check_sample_shape(shape: tuple[int, ...], gradient_shape: tuple[int, ...] | None) -> None:
    """Refuse shapes with no samples in them, and gradients that do not match."""
    if not shape or 0 in shape:
        raise ValueError(f"samples must have shape (N,) + event and not be empty; found {shape}")
    if gradient_shape not in (None, shape):
        raise ValueError(f"grad_log_p must have the samples' shape {shape}; found {gradient_shape}")


def resolve_settings(
    count: int, d: int, gradients: bool, method: str, rtol: Any, dtype: Any
) -> Settings:
    """Fill in the defaults, and choose the method if it is ``"auto"``."""
    try:
        dtype = np.dtype(dtype).name
    except TypeError:
        dtype = str(dtype)
    dtype = np.dtype(check_choice("dtype", dtype, _DEFAULT_RTOL))
    rtol = _DEFAULT_RTOL[dtype.name] if rtol is None else positive_number("rtol", rtol)
    if rtol >= 1:
        raise ValueError(f"rtol must be below 1; found {rtol}")
    return choose_method(method, Problem(count, d, gradients, dtype, rtol))


def sample_table(samples: Array, gradients: Array | None, first_row: int = 0) -> Array:
    """Copy the samples, and the gradients beside them, into one float64 table."""
    count, d = len(samples), math.prod(samples.shape[1:])
    table = np.empty((count, d if gradients is None else 2 * d))
    table[:, :d] = check_finite("samples", samples, first_row).reshape(count, d)
    if gradients is not None:
        table[:, d:] = check_finite("grad_log_p", gradients, first_row).reshape(count, d)
    return table
