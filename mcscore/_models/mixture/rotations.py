"""Each component's principal axes, found once. Noise and tilts change only what lies along them."""

import numpy as np

from ..._runtime.types import Array

# The most components × d²: 2 GiB of axes.
MOST_NUMBERS = 2**28
# A direction has no spread if, for each dimension, its variance is under this share of the largest
# among the correlations.
_FLAT = 1e-15
# Above this many dimensions, a second decomposition is a large part of a fit's time. One is enough
# if the coordinates' spreads are within this ratio, or the axes' variances within this one.
_WIDE, _ALIKE, _CONDITION = 64, 100, 1e10


def check_size(components: int, d: int) -> None:
    """Refuse full covariances that would not fit."""
    if components * d * d > MOST_NUMBERS:
        raise ValueError(
            f"{components:,} components in {d:,} dimensions have {components * d * d:,} "
            f"covariances, and the limit on components × d² is {MOST_NUMBERS:,}"
        )


def principal_root(covariance: Array, spread: Array) -> tuple[Array, Array]:
    """Give a square root (d, r) and the matrix (d, r) that whitens, whatever the units.

    They leave out the directions with no spread, and the coordinates whose ``spread`` is 0.
    """
    inverse = np.divide(1, spread, out=np.zeros(len(spread)), where=spread > 0)[:, None]
    variances, axes = np.linalg.eigh(inverse * covariance * inverse.T)
    kept = variances > _FLAT * len(spread) * variances[-1]
    deviations, axes = np.sqrt(variances[kept]), axes[:, kept]
    return spread[:, None] * axes * deviations, inverse * axes / deviations


class Rotations:
    """K orthogonal matrices with an axis in each column, or with None the coordinates' own axes."""

    def __init__(self, d: int, axes: Array | None = None) -> None:
        self._d, self.aligned = d, axes is None
        # As the kernel reads them: an axis in each row, of even length.
        self.rows = np.zeros((0 if axes is None else len(axes), d, d + d % 2))
        if axes is not None:
            self.rows[..., :d] = axes.swapaxes(1, 2)

    @classmethod
    def of_roots(cls, roots: Array) -> tuple["Rotations", Array]:
        """Give the axes and variances of the covariances with the square roots (K, d, r)."""
        # With the largest rows first, coordinates in far smaller units keep their digits.
        order = np.argsort(-np.abs(roots).max(axis=2, initial=0), axis=1)[..., None]
        axes, deviations, _ = np.linalg.svd(np.take_along_axis(roots, order, 1))
        axes = np.take_along_axis(axes, order.argsort(axis=1), 1)
        missing = roots.shape[1] - deviations.shape[1]
        return cls(roots.shape[1], axes), np.pad(deviations**2, [(0, 0), (0, missing)])

    def matrices(self, count: int, columns: list[int] | slice) -> Array:
        """Give some columns of them all, with an axis in each row: (K, d, columns)."""
        chosen = np.arange(self._d)[columns]
        if not self.aligned:
            return self.rows[..., chosen]
        check_size(count, len(chosen))
        return np.broadcast_to(np.arange(self._d)[:, None] == chosen, (count, self._d, len(chosen)))

    def to_axes(self, x: Array) -> Array:
        """Turn (..., K or 1, d) into each component's axes."""
        return x if self.aligned else (self.rows[..., : self._d] @ x[..., None])[..., 0]

    def from_axes(self, x: Array) -> Array:
        """Turn (..., K, d) back."""
        return x if self.aligned else (x[..., None, :] @ self.rows[..., : self._d])[..., 0, :]

    def diagonals(self, variances: Array) -> Array:
        """Give the coordinates' variances, from those (..., K, d) along the axes."""
        rows = self.rows[..., : self._d]
        return (
            variances if self.aligned else np.einsum("...kj,kji,kji->...ki", variances, rows, rows)
        )

    def covariance(self, variances: Array, columns: Array) -> Array:
        """Add up some coordinates' covariances, from variances (..., K, d) along the axes."""
        if self.aligned:
            return variances.sum(axis=-2)[..., columns, None] * np.eye(len(columns))
        rows = self.rows.reshape(-1, self.rows.shape[2])[:, columns]
        return (rows.T * variances.reshape(*variances.shape[:-2], 1, -1)) @ rows


def principal_axes(covariance: Array, spread: Array) -> tuple[Rotations, Array]:
    """Give one covariance's axes and its variances (1, d), flat where ``spread`` is 0."""
    d, varying = len(spread), np.flatnonzero(spread)
    if (count := len(varying)) > _WIDE:
        variances, vectors = np.linalg.eigh(covariance[np.ix_(varying, varying)])
        alike = spread.max() <= _ALIKE * spread[varying].min()
        if alike or variances[-1] <= _CONDITION * variances[0]:
            axes = np.zeros((d, d))
            axes[varying, :count], axes[spread == 0, count:] = vectors, np.eye(d - count)
            variances[variances <= _FLAT * count * variances[-1]] = 0
            return Rotations(d, axes[None]), np.pad(variances, (0, d - count))[None]
    return Rotations.of_roots(principal_root(covariance, spread)[0][None])
