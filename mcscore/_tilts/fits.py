"""What fitting a tilt to the samples adds to the terms behind an error.

A fit makes the mean of some coordinates g exact, under its shares q. So a sample moves v by
−Cov_q(g)⁻¹·q·(g − ḡ). A figure with terms z moves with v at the rate Σ z·g.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._runtime.threads import even_slices
from .._runtime.types import Array
from .._sums.store import BATCH_NUMBERS, SampleStore

# A direction with less of the standardised variance than this only repeats other coordinates.
_DEPENDENT = 1e-13


class Fit(NamedTuple):
    """One call of ``tilt_to_mean``, under its own result."""

    known: Array  # the coordinates that earlier fits fixed, and then any more that this one did
    own: Array  # the places of its own among those
    mean: Array  # (known,)
    covariance: Array  # (known, known)

    def solve(self, rates: Array) -> Array:
        """Multiply rows by the inverse of the covariance of its own coordinates."""
        covariance = self.covariance[np.ix_(self.own, self.own)]
        unit = np.sqrt(covariance.diagonal()) + 1e-150
        scaled = np.linalg.lstsq(covariance / np.outer(unit, unit), (rates / unit).T, _DEPENDENT)
        return scaled[0].T / unit


def places(earlier: tuple[Fit, ...], fixed: Array) -> tuple[Array, Array]:
    """Give a new fit's ``known`` and ``own``."""
    before = earlier[-1].known if earlier else fixed[:0]
    known = np.append(before, np.setdiff1d(fixed, before))
    return known, np.flatnonzero(np.isin(known, fixed))


def rates(fits: tuple[Fit, ...], store: SampleStore, terms: Array) -> Array:
    """Give one shard's part of how fast the figures with ``terms`` (m, N) move with v."""
    return np.sum([terms[:, part] @ gaps for part, gaps in _gaps(fits[-1], store)], axis=0)


def coefficients(fits: tuple[Fit, ...], rates: Array) -> list[Array]:
    """Give each fit's β, (m, known). A later fit undoes part of what an earlier one moves."""
    found = []
    for fit in reversed(fits):
        rates, beta = rates[:, : len(fit.known)], np.zeros((len(rates), len(fit.known)))
        beta[:, fit.own] = fit.solve(rates[:, fit.own])
        rates = rates - beta @ fit.covariance
        found.append(beta)
    return found[::-1]


def allow_for(fits: tuple[Fit, ...], betas: list[Array], store: SampleStore, terms: Array) -> None:
    """Take β·q·(g − ḡ) from ``terms``, in place. The store's last values are the fits' shares."""
    each = store.columns(range(store.k)[-len(fits) :])
    for fit, beta, shares in zip(fits, betas, each, strict=True):
        for part, gaps in _gaps(fit, store):
            terms[:, part] -= beta @ (gaps.T * shares[part])


def _gaps(fit: Fit, store: SampleStore) -> Iterator[tuple[slice, Array]]:
    for part in even_slices(store.count, BATCH_NUMBERS // store.d):
        yield part, store.points(part)[:, fit.known] - fit.mean
