"""Whether chains agree: the split, rank-normalised and folded R-hat of Vehtari et al. (2021)."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .._runtime.threads import even_slices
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
# Longer runs are thinned to about this many draws, but no further than this many a chain.
_MOST_DRAWS, _FEWEST_KEPT = 2**14, 32
# This many numbers are ranked at once.
_RANKED_NUMBERS = 2**20
# Halves shorter than this say nothing of their chain.
_SHORTEST_HALF = 4


class Agreement(NamedTuple):
    """For each of k values."""

    r_hat: Array
    agreed: Array  # whether that is small enough, for chains of this number and length


def r_hat(sums: Sums, chains: Chains, columns: range) -> Agreement:
    """Compare the halves of the unweighted chains in some values. Each counts by its length."""
    most = max(_MOST_DRAWS, _FEWEST_KEPT * (len(chains.bounds) - 1))
    stride = -(-int(chains.bounds[-1]) // most)
    places = [np.arange(*ends, stride) for ends in pairwise(chains.bounds)]
    rows = chains.rows_at(np.concatenate(places))
    owners = np.arange(len(places)).repeat(list(map(len, places)))
    out = Agreement(np.ones(len(columns)), np.ones(len(columns), bool))
    for part in even_slices(len(columns), _RANKED_NUMBERS // len(rows)):
        values, logs = gather(sums, rows, slice(columns[part].start, columns[part].stop))
        lengths = np.bincount(owners[present := logs > -np.inf])
        if not (long := lengths >= 2 * _SHORTEST_HALF).any():
            break
        ends, half = np.cumsum(lengths)[long], lengths[long] // 2
        starts, sizes = np.c_[ends - lengths[long], ends - half].ravel(), half.repeat(2)
        kept = np.arange(sizes.sum()) + (starts - np.cumsum(sizes) + sizes).repeat(sizes)
        values = values.take(np.flatnonzero(present)[kept], axis=1)
        folded = np.abs(values - np.median(values, axis=1, keepdims=True))
        bulk, tails = (_compare(_normal_scores(each), sizes) for each in (values, folded))
        out.r_hat[part] = np.maximum(bulk.r_hat, tails.r_hat)
        out.agreed[part] = bulk.agreed & tails.agreed
    return out


def _normal_scores(rows: Array) -> Array:
    """Replace the values in each row by the normal quantiles of their ranks."""
    from scipy.special import ndtri

    count, z = rows.shape[1], np.empty(rows.shape)
    scores = ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4))
    for values, order, own in zip(rows, rows.argsort(axis=1), z, strict=True):
        edges = np.flatnonzero(np.diff(values[order], prepend=-np.inf, append=np.inf))
        own[order] = scores[edges[1:] + edges[:-1] - 1].repeat(np.diff(edges))  # ties share a rank
    return z


def _compare(z: Array, sizes: Array) -> Agreement:
    """Take (k, draws), in which each chain's two halves follow each other. A constant has 1."""
    total, shares = sizes.sum(), sizes / sizes.sum()
    means = np.add.reduceat(z, np.cumsum(sizes) - sizes, axis=1) / sizes
    within = (np.einsum("ij,ij->i", z, z) - means**2 @ sizes) / (total - len(sizes))
    between, within = _variance(means, shares), np.maximum(within, 1e-12)
    squared = 1 - len(sizes) / total + between / within
    squared[within + between < 2e-12] = 1
    limit, halves = _LARGEST_R_HAT**2, 1 / (shares @ shares)
    if halves > _USUAL_HALVES:
        # A half's noise shows in how it differs from its chain's other one. Neither a chain that
        # is stuck nor a drift that all share adds to that.
        noise = _variance(means[:, ::2] - means[:, 1::2], 2 * shares[::2]) / 2 / within
        limit += noise * (1 - _USUAL_HALVES / halves) * (1 + _CLEARLY * np.sqrt(2 / halves))
    return Agreement(np.sqrt(squared), squared <= limit)


def _variance(rows: Array, shares: Array) -> Array:
    return np.square(rows - (rows @ shares)[:, None]) @ shares / (1 - shares @ shares)
