"""Whether chains agree: the split, rank-normalised and folded R-hat of Vehtari et al. (2021)."""

import numpy as np

from .._runtime.threads import even_slices
from .._runtime.types import Array
from .._sums.gather import gather
from .._sums.protocol import Sums
from .chains import Chains

# The usual 1.01 would fail most sound runs at an autocorrelation of 0.9.
LARGEST_R_HAT = 1.05
# Longer runs are thinned to about this many draws, and this many numbers are ranked at once.
_MOST_DRAWS, _RANKED_NUMBERS = 2**16, 2**20
# Halves shorter than this say nothing of their chain.
_SHORTEST_HALF = 4


def r_hat(sums: Sums, chains: Chains, columns: range) -> Array:
    """Compare the halves of the unweighted chains, trimmed to the shortest, in some values."""
    stride = -(-int(chains.bounds[-1]) // _MOST_DRAWS)
    places = [
        np.arange(*ends, stride) for ends in zip(chains.bounds, chains.bounds[1:], strict=False)
    ]
    rows = chains.rows_at(np.concatenate(places))
    owners, out = np.arange(len(places)).repeat(list(map(len, places))), np.ones(len(columns))
    for part in even_slices(len(columns), _RANKED_NUMBERS // len(rows)):
        values, logs = gather(sums, rows, slice(columns[part].start, columns[part].stop))
        lengths = np.bincount(owners[present := logs > -np.inf])
        if not (long := lengths >= 2 * _SHORTEST_HALF).any():
            break
        starts, shortest = (np.cumsum(lengths) - lengths)[long], lengths[long].min()
        starts = np.append(starts, starts + shortest - shortest // 2)
        halves = values[:, np.flatnonzero(present)[starts[:, None] + np.arange(shortest // 2)]]
        folded = np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True))
        out[part] = np.maximum(_of_ranks(halves), _of_ranks(folded))
    return out


def _of_ranks(halves: Array) -> Array:
    """Take values (k, halves, draws). A constant has 1."""
    from scipy.special import ndtri

    flat, length = halves.reshape(len(halves), -1), halves.shape[2]
    scores = ndtri((np.arange(2, 2 * flat.shape[1] + 1) / 2 - 3 / 8) / (flat.shape[1] + 1 / 4))
    z: Array = np.empty(flat.shape)
    for values, order, own in zip(flat, flat.argsort(axis=1), z, strict=True):
        edges = np.flatnonzero(np.diff(values[order], prepend=-np.inf, append=np.inf))
        own[order] = scores[edges[1:] + edges[:-1] - 1].repeat(np.diff(edges))  # ties share a rank
    z = z.reshape(halves.shape)
    within, between = z.var(axis=2, ddof=1).mean(axis=1), z.mean(axis=2).var(axis=1, ddof=1)
    ratios = np.sqrt((length - 1) / length + between / np.maximum(within, 1e-20))
    return np.where(within + between > 1e-20, ratios, 1)
