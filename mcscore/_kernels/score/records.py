"""What every score kernel takes and gives."""

from typing import NamedTuple

from ..._runtime.types import Array


class Exponents(NamedTuple):
    """M functions ℓ(x) = slope·(x − anchor) − curvature·|x − anchor|²/2.

    Up to a constant this is θ·x − λ|x|²/2. The anchor is in the samples' bounding box, and
    usually where ℓ peaks there, so that none of its terms cancel.
    """

    anchor: Array  # (M, d)
    slope: Array  # (M, d)
    curvature: Array  # (M,)


class Averages(NamedTuple):
    """Sums over samples with weights w·exp(ℓ), for each of a batch of exponents."""

    log_total: Array  # batch: log Σ w·exp(ℓ)
    ess: Array  # batch
    mean: Array  # batch + (k,): the weighted mean of k values at the samples
    entropy: Array  # batch: of the normalised weights, if it was asked for
    top_logs: Array  # batch + (top,): the largest log w + ℓ, or −inf past the last sample
    top_rows: Array  # batch + (top,): the samples that have them, or −1


class Statistic(NamedTuple):
    """What to average: the values, or products of their distances from ``centers``."""

    centers: Array  # (M, k), or (1, k) for all
    pairs: Array  # (P, 2): the columns to multiply, or empty for the values themselves
    power: float  # 2 to average with squared weights
    cutoff: float  # weights under 2^−cutoff times the largest are dropped
    exclude: Array  # (M,): a group that each query leaves out, or −1; empty for none
    groups: Array  # each position's, padded to whole tiles; empty if each is its own group
    entropy: bool
    directions: Array  # (M, k): weights each distance by its product with these; or empty
