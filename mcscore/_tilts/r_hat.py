"""Whether chains agree: the split, rank-normalised and folded R-hat of Vehtari et al. (2021)."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .._runtime.threads import even_slices, run
from .._runtime.types import Array
from .._sums.gather import gather
from .._sums.protocol import Sums
from .chains import Chains

# The usual 1.01 would fail most sound runs at an autocorrelation of 0.9.
_LARGEST_R_HAT = 1.05
# That limit suits this many halves. More can share the same ESS, and then each is noisier.
_USUAL_HALVES = 8
# What that noise adds is allowed for, with this many of its errors.
_CLEARLY = 4
# Longer runs are thinned to about this many draws, or sorting would be most of a summary's time.
# No chain is thinned further than the second number.
_MOST_DRAWS, _FEWEST_KEPT = 2**17, 32
# This many numbers are fetched at once, and the rough cost of ranking each.
_RANKED_NUMBERS, _VALUE_NS = 2**20, 60
# Shorter chains have no R-hat, and then chains shorter than the second say nothing by theirs.
_SHORTEST, _SHORTEST_JUDGED = 4, 8


class Agreement(NamedTuple):
    """For each of k values."""

    r_hat: Array  # ArviZ's, with chains trimmed to the shortest. NaN if there is none
    # That of the whole chains where it is too large for their number and length, and otherwise 0.
    # Trimming would hide a fault late in a long chain, and let a stub fail a sound run.
    failing: Array

    @classmethod
    def unknown(cls, k: int) -> "Agreement":
        """Give that of no chains."""
        return cls(np.full(k, np.nan), np.zeros(k))


class _Halves(NamedTuple):
    """The two ends of each chain, or of its start."""

    labels: Array  # (draws,): the half that each is in, or −1
    sizes: Array
    scores: Array  # the normal quantiles of the ranks 1, 1.5, 2 and so on

    @classmethod
    def of(cls, owners: Array, lengths: Array) -> "_Halves":
        """Take each draw's chain, or −1, and how many draws of each chain to use."""
        from scipy.special import ndtri

        present, sizes = np.flatnonzero(owners >= 0), (lengths[lengths > 0] // 2).repeat(2)
        firsts = owners[present].searchsorted(np.flatnonzero(lengths))
        starts = np.c_[firsts, firsts + lengths[lengths > 0] - sizes[::2]].ravel()
        count, labels = sizes.sum(), np.full(len(owners), -1)
        places = np.arange(count) + (starts - np.cumsum(sizes) + sizes).repeat(sizes)
        labels[present[places]] = np.arange(len(sizes)).repeat(sizes)
        low = ndtri((np.arange(2, count + 2) / 2 - 3 / 8) / (count + 1 / 4))
        return cls(labels, sizes, np.append(low, -low[-2::-1]))

    def totals(self, ascending: Array, order: Array) -> list[Array]:
        """Give `_sums` for the values, and for their distances from the median."""
        labels, middle = self.labels[order], self.sizes.sum() // 2
        if 2 * middle < len(order):
            ascending, labels = ascending[labels >= 0], labels[labels >= 0]
        bulk = self._sums(ascending, labels)
        folded = np.abs(ascending - (ascending[middle - 1] + ascending[middle]) / 2)
        # As two ascending runs, these need only a merge.
        folded, labels = (np.append(a[:middle][::-1], a[middle:]) for a in (folded, labels))
        merged = folded.argsort(kind="stable")
        return [bulk, self._sums(folded[merged], labels[merged])]

    def _sums(self, ascending: Array, labels: Array) -> Array:
        """Give each half's sum of scores, and then the sum of all their squares."""
        z, tied = self.scores[::2].copy(), np.flatnonzero(ascending[1:] == ascending[:-1])
        if len(tied):  # ties share a rank
            ends = np.flatnonzero(tied[1:] > tied[:-1] + 1)
            first, last = tied[np.append(0, ends + 1)], tied[np.append(ends, -1)] + 1
            z[last] = shared = self.scores[first + last]
            z[tied] = shared.repeat(last - first)
        return np.append(np.bincount(labels, z), np.einsum("i,i", z, z))


def r_hat(sums: Sums, chains: Chains, columns: range) -> Agreement:
    """Compare the halves of the unweighted chains in some values."""
    most = max(_MOST_DRAWS, _FEWEST_KEPT * (len(chains.bounds) - 1))
    stride = -(-int(chains.bounds[-1]) // most)
    places = [np.arange(*ends, stride) for ends in pairwise(chains.bounds)]
    rows = chains.rows_at(np.concatenate(places))
    out, cuts = Agreement.unknown(len(columns)), list[_Halves]()
    for part in even_slices(len(columns), _RANKED_NUMBERS // len(rows)):
        values, logs = gather(sums, rows, slice(columns[part].start, columns[part].stop))
        if not cuts:
            owners = np.arange(len(places)).repeat(list(map(len, places)))
            if not (cuts := _cuts(np.where(logs > -np.inf, owners, -1))):
                break
        found = _measure(values, cuts, sums.threads)
        out.r_hat[part], (whole, agreed) = found[0][0], found[-1]
        if 2 * cuts[-1].sizes.min() >= _SHORTEST_JUDGED:
            out.failing[part] = np.where(agreed, 0, whole)
    return out


def _cuts(owners: Array) -> list[_Halves]:
    """Halve the trimmed chains, and then the whole ones if they differ."""
    lengths = np.bincount(owners + 1)[1:]
    if not (long := lengths >= _SHORTEST).any():
        return []
    trimmed, whole = long * lengths[long].min(), lengths * (lengths >= _SHORTEST_JUDGED)
    differ = whole.any() and (whole != trimmed).any()
    return [_Halves.of(owners, each) for each in [trimmed, whole][: 1 + differ]]


def _measure(values: Array, cuts: list[_Halves], threads: int | None) -> list[tuple[Array, Array]]:
    """Give each cut's R-hat for the rows of ``values``, and whether that is small enough."""
    totals = [np.empty((2, len(values), len(cut.sizes) + 1)) for cut in cuts]

    def task(start: int, stop: int) -> None:
        for k in range(start, stop):
            order = values[k].argsort()
            for cut, own in zip(cuts, totals, strict=True):
                own[:, k] = cut.totals(values[k][order], order)

    run(task, len(values), _VALUE_NS * values.shape[1], threads)
    return [_compare(own, cut.sizes) for cut, own in zip(cuts, totals, strict=True)]


def _compare(totals: Array, sizes: Array) -> tuple[Array, Array]:
    """Take the bulk's sums and the folded ones. Halves count by their sizes. A constant has 1."""
    total, shares, means = sizes.sum(), sizes / sizes.sum(), totals[..., :-1] / sizes
    within = (totals[..., -1] - means**2 @ sizes) / (total - len(sizes))
    between, within = _variance(means, shares), np.maximum(within, 1e-12)
    squared = 1 - len(sizes) / total + between / within
    constant = within + between < 2e-12
    squared[constant] = 0
    limit, halves = _LARGEST_R_HAT**2, 1 / (shares @ shares)
    if halves > _USUAL_HALVES:
        # A half's noise shows in how it differs from its chain's other one. Neither a chain that
        # is stuck nor a drift that all share adds to that.
        noise = _variance(means[..., ::2] - means[..., 1::2], 2 * shares[::2]) / 2 / within
        limit += noise * (1 - _USUAL_HALVES / halves) * (1 + _CLEARLY * np.sqrt(2 / halves))
    return np.where(constant[0], 1, np.sqrt(squared.max(axis=0))), (squared <= limit).all(axis=0)


def _variance(rows: Array, shares: Array) -> Array:
    return np.square(rows - (rows @ shares)[..., None]) @ shares / (1 - shares @ shares)
