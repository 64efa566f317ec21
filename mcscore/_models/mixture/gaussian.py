"""Fits one Gaussian to all the samples: their mean, one symmetric product, and its axes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from ..._runtime.progress import progress_bar
from ..._runtime.threads import even_slices
from ..._runtime.types import Array
from ..._sums.store import Shard
from ..._tilts.errors import Weighing, all_shares
from ..._tilts.tilts import linear
from ..._tilts.weighted import WeightedSamples
from .rotations import principal_axes
from .smoothing import Mixture

# Samples in one product: enough for BLAS's full speed, whether they are wide or narrow.
_FEWEST_ROWS, _BLOCK_NUMBERS = 512, 2**18
# Finding the axes takes about as long as the product does for this many samples a dimension.
_AXES_COST = 8


def fit_gaussian(samples: WeightedSamples, progress: bool) -> Mixture:
    """Give the Gaussian with the samples' mean and covariance."""
    sums, d = samples.sums, samples.d
    total = sums.count + _AXES_COST * d
    with progress_bar(progress, "Fitting", total) as advance:
        weighing = samples.weigh(linear(d))
        mean = weighing.found.mean[:, :d]
        covariance = sums.reduce(
            partial(_scatter, weighing, _AtHome(advance)), partial(reduce, np.add)
        )
        spread = np.sqrt(covariance.diagonal())
        spread[spread <= 1e-15 * np.abs(mean[0])] = 0  # a constant, but for rounding in its mean
        rotations, variances = principal_axes(covariance, spread)
        advance(total)
    return Mixture(np.ones(1), mean, rotations, variances)


@dataclass(frozen=True)
class _AtHome:
    """Advances a bar. A copy that is sent to a cluster's worker does nothing."""

    advance: Callable[[float], None] = lambda amount: None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _AtHome, ()


def _scatter(weighing: Weighing, bar: _AtHome, shard: Shard) -> Array:
    """Give Σ share·(x − mean)(x − mean)ᵀ over a shard."""
    from scipy.linalg.blas import dsyrk

    store, roots = shard.store, np.sqrt(all_shares(shard, weighing, 0))
    mean, upper = weighing.found.mean[0, : store.d], np.zeros((store.d, store.d), order="F")
    for part in even_slices(store.count, max(_BLOCK_NUMBERS // store.d, _FEWEST_ROWS)):
        gaps = store.points(part) - mean
        gaps *= roots[part, None]
        # Unlike NumPy's product, this adds in place and leaves the other triangle alone.
        upper = dsyrk(1.0, gaps.T, beta=1.0, c=upper, overwrite_c=True)
        bar.advance(len(gaps))
    return upper + np.triu(upper, 1).T
