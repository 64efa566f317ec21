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
