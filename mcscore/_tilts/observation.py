"""A noisy linear observation y = AX + noise·Z, as a change of weights."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._runtime.types import Array
from .._validation.checks import as_real, finite_array, first_offender


class Observation(NamedTuple):
    """m readings, each of one coordinate or else of a row of a matrix."""

    y: Array  # (m,)
    noise: Array  # (m,)
    columns: Array | None  # (m,)
    matrix: Array | None  # (m, d)

    def read(self, x: Array) -> Array:
        """Give Ax over the noise, for points on the last axis."""
        return self._seen(x) / self.noise

    def log_likelihood(self, x: Array) -> Array:
        """Give log p(y | x), up to a constant, for points (n, d)."""
        seen = self._seen(x)
        with np.errstate(over="ignore"):
            misses = (seen - self.y) / self.noise
            return np.maximum(-0.5 * np.einsum("ij,ij->i", misses, misses), -1e200)

    def _seen(self, x: Array) -> Array:
        return x[..., self.columns] if self.matrix is None else x @ self.matrix.T


def check_observation(
    y: Any, noise: Any, mask: Any, matrix: Any, event: tuple[int, ...]
) -> Observation:
    """Line up the arguments of ``observe``."""
    if mask is not None and matrix is not None:
        raise ValueError("give mask or matrix, not both")
    y, noise, shape, d = as_real("y", y), as_real("noise", noise), event, math.prod(event)
    if matrix is not None:
        matrix = finite_array("matrix", matrix)
        if matrix.shape[1:] not in (event, (d,)) or not matrix.ndim:
            raise ValueError(f"matrix must have shape (m, {d}); found {matrix.shape}")
        shape, matrix = matrix.shape[:1], matrix.reshape(-1, d)
        y = y.reshape(1) if shape == (1,) and not y.ndim else y
    if y.shape != shape:
        raise ValueError(f"y must have shape {shape}; found {y.shape}")
    if noise.shape not in ((), shape):
        raise ValueError(f"noise must be a number or have y's shape {shape}; found {noise.shape}")
    seen = np.ones(shape, bool) if mask is None else as_real("mask", mask)
    if seen.dtype != bool or seen.shape != shape:
        raise ValueError(f"mask must be booleans of shape {shape}; found {seen.dtype} {seen.shape}")
    y = finite_array("y", np.where(seen, y, 0))
    noise = finite_array("noise", np.where(seen, noise, 1))
    if (bad := noise <= 0).any():
        raise ValueError(f"noise must be positive; {first_offender(noise, bad)}")
    return Observation(
        y[seen], noise[seen], np.flatnonzero(seen) if matrix is None else None, matrix
    )
