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

    def log_likelihood(self, x: Array, over: Array | None = None) -> Array:
        """Give log p(y | x) for points (n, d), up to a constant, or less that at one point."""
        seen = self._seen(x)
        with np.errstate(over="ignore"):
            misses = gaps = (seen - self.y) / self.noise
            if over is not None:  # a² − b² = (a − b)(a + b), which is 0 for equal readings
                gaps = self._seen(x - over) / self.noise
                misses = misses + (self._seen(over) - self.y) / self.noise
            return np.clip(np.nan_to_num(-0.5 * np.einsum("ij,ij->i", gaps, misses)), -1e200, 1e200)

    def select(self, readings: Array) -> "Observation":
        """Give some of the readings."""
        return Observation._make(None if part is None else part[readings] for part in self)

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
    if matrix is None:
        return Observation(y[seen], noise[seen], np.flatnonzero(seen), None)
    return Observation(y, noise, None, matrix) if len(y) <= d else _compressed(y, noise, matrix)


def _compressed(y: Array, noise: Array, matrix: Array) -> Observation:
    """Give d readings that say just what many do."""
    from scipy.linalg import qr

    # With the largest rows first and pivoting, readings of very unequal noise keep their digits.
    scaled = matrix / noise[:, None]
    order = np.argsort(-np.abs(scaled).max(axis=1), kind="stable")
    basis, triangle, columns = qr(scaled[order], mode="economic", pivoting=True)
    return Observation(
        (y / noise)[order] @ basis, np.ones(len(columns)), None, triangle[:, columns.argsort()]
    )
