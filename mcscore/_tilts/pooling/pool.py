"""The multistate Bennett estimator (Shirts and Chodera, 2008).

Together the sets are a sample of p with weights w ∝ 1/Σ n_k·exp(ℓ_k)/Z_k, where Z_k = Σ w·exp(ℓ_k).
Those log Z minimise the convex function Σ_samples log Σ_k n_k·exp(ℓ_k)/Z_k + Σ n_k·log Z_k.
"""

from functools import partial

import numpy as np

from ..._runtime.types import Array
from ..._sums.bulk import far_off
from ..._sums.store import SampleStore, Shard
from ..._validation.checks import listing
from ..newton import Local, minimize
from .sets import Sets

_MOST_STEPS = 500
# In draws for each draw of an average set: where the search stops, and what it accepts.
_CONVERGED, _ACCEPTED = 1e-12, 1e-6
# Two sets overlap if the difference of their log Z has a variance under this.
_LARGEST_VARIANCE = 1.0
# A first guess takes this many samples of each batch, and no two sets that are further apart.
_GUESSED_FROM, _NO_LINK = 64, 1e12
# A sample whose log weight is this far from its set's would round the others' away.
_LARGEST_LOG = 1e10


class Pool:
    """Sets whose normalisers are solved for.

    Parameters
    ----------
    earlier : Pool, optional
        The pool from which the first set has its weights.
    """

    def __init__(self, store: SampleStore, sets: Sets, earlier: "Pool | None" = None) -> None:
        self.sets, self.earlier = sets, earlier
        measure, start = partial(_measure, store, sets), _first_guess(store, sets)
        self._log_z, (_, gradient, hessian) = minimize(measure, start, _CONVERGED, _MOST_STEPS)
        # The free constant has a Hessian of 0. Any other value for it leaves differences alone.
        values, axes = np.linalg.eigh(hessian + 1 / len(hessian))
        self._root = axes / np.sqrt(np.maximum(values, 1e-13) * sets.sizes.mean())
        self._inverse = self._root @ self._root.T
        fault = _gaps(self._inverse, sets.sizes)
        if not fault and np.abs(gradient).max() > _ACCEPTED:
            fault = "the search for the sets' normalisers did not converge"
        if fault:
            raise ValueError(fault + _strays(store, sets))

    def log_weights(self, store: SampleStore) -> Array:
        """Give the weights under which all the samples follow p."""
        logs = np.log(self.sets.draws)
        for part, chance, log_total in self.sets.chances(store, self._log_z):
            logs[part] -= log_total
            own = int(self.sets.bounds.searchsorted(part.start, "right")) - 1
            impossible = (chance[own] == 0) | (np.abs(log_total) > _LARGEST_LOG)
            if (impossible := impossible & (self.sets.draws[part] >= 1)).any():
                at = part.start + int(impossible.argmax())
                raise ValueError(
                    f"row {at - self.sets.bounds[own]} of set {own}, whose "
                    f"{max(store.points(np.s_[at : at + 1])[0], key=abs):g} is far from what that "
                    "set's tilt can draw, may hold a fill value; remove it, or check the tilts"
                )
        return logs

    def set_sizes(self) -> Array:
        """Give the number of samples in the set that each was drawn with, (N,)."""
        counts = np.diff(self.sets.bounds)
        sizes = counts.repeat(counts)
        if self.earlier is not None:
            sizes[: counts[0]] = self.earlier.set_sizes()
        return sizes

    def row_bounds(self, shard: Shard) -> Array:
        """Give the row at which each set starts, those of earlier pools too, and the end."""
        first = [0] if self.earlier is None else self.earlier.row_bounds(shard)[:-1]
        store = shard.store
        return np.array([*first, *store.rows_at(self.sets.bounds[1:-1]), store.given_count])

    def further_terms(self, store: SampleStore, terms: Array) -> Array:
        """Give terms (m, K) for the normalisers, to set beside those (m, N) of independent draws.

        All their squares add up to the asymptotic variance, zᵀz + zᵀP·H⁻¹·Pᵀz.
        """
        chances = self.sets.chances(store, self._log_z)
        return np.sum([terms[:, part] @ chance.T for part, chance, _ in chances], 0) @ self._root

    def add_influence(self, store: SampleStore, terms: Array) -> None:
        """Turn the terms z (m, N) of weighted means into those of their whole errors, in place.

        A sample moves a mean through the normalisers too, by P·H⁻¹·Pᵀz for the Hessian H. And the
        size of each set is fixed, so only differences within a set are chance.
        """
        sets = self.sets
        moves = self.further_terms(store, terms) @ self._root.T
        for part, chance, _ in sets.chances(store, self._log_z):
            terms[:, part] += moves @ chance * sets.draws[part]
        for span, size in zip(sets.spans, sets.sizes, strict=True):
            own, count = terms[:, span], span.stop - span.start
            own -= own.sum(axis=1, keepdims=True) / size * sets.draws[span]
            own *= (count / max(count - 1, 1)) ** 0.5
        if self.earlier is not None:
            self.earlier.add_influence(store, terms[:, sets.spans[0]])


def _measure(store: SampleStore, sets: Sets, log_z: Array) -> Local:
    sizes = sets.sizes
    value, expected, shared = sizes @ log_z, np.zeros(len(sizes)), np.zeros((len(sizes),) * 2)
    for part, chance, log_total in sets.chances(store, log_z):
        draws = sets.draws[part]
        value += log_total @ draws
        expected += chance @ draws
        chance *= np.sqrt(draws)
        shared += chance @ chance.T
    return (
        value / sizes.mean(),
        (sizes - expected) / sizes.mean(),
        _laplacian(shared) / sizes.mean(),
    )


def _first_guess(store: SampleStore, sets: Sets) -> Array:
    """Fit log Z to the trapezoid rule between each two sets, trusting the nearest most."""
    count = len(sets.s)
    middles = np.zeros((count, count))  # of ℓ_k over set j, by medians, which no far value moves
    for j, part, logs in sets.logs(store, np.zeros(count)):
        size = part.stop - part.start
        middles[j] += np.median(logs[:, : size : -(-size // _GUESSED_FROM)], axis=1) * size
    middles /= np.diff(sets.bounds)[:, None]
    own = middles.diagonal().copy()
    finite = np.abs(middles + middles.T - own - own[:, None]) < _NO_LINK
    gaps = np.where(finite, middles - own, 0)
    trust = finite / (1 + np.abs(gaps + gaps.T)) ** 3
    pulls = (trust * (gaps - gaps.T)).sum(axis=0) / 2
    return own + np.linalg.pinv(_laplacian(trust), 1e-12, hermitian=True) @ pulls


def _laplacian(links: Array) -> Array:
    links = links - np.diag(links.diagonal())  # first, since the diagonal would round the rest away
    return np.diag(links.sum(axis=1)) - links


def _gaps(inverse: Array, sizes: Array) -> str | None:
    """Say which sets do not overlap, if any."""
    from scipy.sparse.csgraph import connected_components

    own = inverse.diagonal() - 1 / sizes
    variances = own[:, None] + own - 2 * inverse
    count, labels = connected_components(variances < _LARGEST_VARIANCE, directed=False)
    if count == 1:
        return None
    groups = [listing(list(map(str, np.flatnonzero(labels == k)))) for k in range(count)]
    return (
        f"these groups of sets do not overlap each other: {listing([f'[{g}]' for g in groups])}"
        "; add sets drawn under tilts between theirs"
    )


def _strays(store: SampleStore, sets: Sets) -> str:
    """Name a sample that its own tilt is unlikely to have drawn, since one can spoil the search."""
    for number, span in enumerate(sets.spans):
        x = store.points(span)
        if (far := far_off(x)).any():
            row, value = far.any(axis=1).argmax(), x[far][0]
            return (
                f". But first check row {row} of set {number}, whose {value:g} is far from the rest"
            )
    return ""
