"""The same estimator on a Dask cluster, for samples that outgrow one machine."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import dask.array as da
import numpy as np
from distributed import Client
from numpy.typing import DTypeLike

from ._models.arguments import (
    check_sample_shape,
    check_units,
    origin_of,
    resolve_settings,
    tags_of,
    weighted_store,
)
from ._models.estimator import ScoreEstimator
from ._models.model import backend_of
from ._models.sample_model import SampleModel
from ._runtime.types import Array
from ._sums.dask.map_reduce import gather_in_order
from ._sums.dask.recipe import Recipe, cut_like, map_blocks, with_known_sizes
from ._sums.dask.sharded import ShardedSums, current_client
from ._sums.local import LocalSums
from ._sums.protocol import Settings
from ._sums.store import Shard, Tags
from ._tilts.weighted import WeightedSamples
from ._validation.alignment import Labels, align
from ._validation.checks import (
    as_log_weights,
    as_real,
    check_finite,
    check_one_each,
    check_some_weight,
)
from ._validation.labels import own_log_weights, unlabel

__all__ = ["ShardedEstimator"]


class ShardedEstimator(SampleModel):
    """A `ScoreEstimator` whose samples stay on the workers of a Dask cluster.

    Each block of rows is prepared once, on a worker. A call sends queries out and brings partial
    sums back. A lost block is rebuilt from its source. Use `close`, or ``with``, to free them.

    Parameters
    ----------
    samples : dask.array.Array, shape (N,) + event
    weights, log_weights : dask.array.Array, shape (N,), optional
    client : distributed.Client, optional
        The current one by default.
    grad_log_p : dask.array.Array, shape (N,) + event, optional
    method, rtol, dtype, scale, shift, names, chains, labels, groups
        As for `ScoreEstimator`. ``"auto"`` goes by the size of the largest block. A Dask DataFrame
        gives names too. The client holds a copy of ``chains``, ``labels`` and ``groups``.

    See Also
    --------
    mcscore.ScoreModel : the methods.

    Examples
    --------
    With a Dask client running:

    >>> import dask.array as da
    >>> from mcscore.distributed import ShardedEstimator
    >>> with ShardedEstimator(da.from_array([-1.0, 1.0], chunks=1)) as p:
    ...     p.denoise([0.25, 2.0], 1.0, alpha=1).round(3)  # tanh(u)
    array([0.245, 0.964])
    """

    def __init__(
        self,
        samples: Any,
        *,
        weights: Any = None,
        log_weights: Any = None,
        client: Client | None = None,
        grad_log_p: Any = None,
        method: str = "auto",
        rtol: float | None = None,
        dtype: DTypeLike = "float64",
        scale: float = 1,
        shift: float = 0,
        names: Sequence[str] | None = None,
        chains: Any = None,
        labels: Any = None,
        groups: Any = None,
    ) -> None:
        client, units = client or current_client(), check_units(scale, shift)
        with client.as_current():
            given, found = samples, unlabel("samples", samples)
            samples = with_known_sizes(found.values, client)
            check_sample_shape(samples.shape, None)
            known = Labels.of(given, found._replace(values=samples), names)
            origin = origin_of(given, chains, known, len(samples))
            tags = tags_of(labels, groups, known, len(samples))
        if weights is None and log_weights is None:
            log_weights = own_log_weights(given)
        sizes, gradients = samples.chunks[0], grad_log_p is not None

        def beside(name: str, value: Any, columns: bool = False) -> da.Array | None:
            if value is None:
                return None
            with client.as_current():
                value = align(name, value, known, rows=0, columns=columns).values
            array = with_known_sizes(value, client)
            if columns:
                check_sample_shape(samples.shape, array.shape)
            else:
                check_one_each(name, array.shape, len(samples))
            return cut_like(array, sizes)

        arrays = [cut_like(samples, sizes), beside("weights", weights)]
        arrays += [beside("log_weights", log_weights), beside("grad_log_p", grad_log_p, True)]
        arrays += [beside(name, tag) for name, tag in tags._asdict().items()]
        settings = resolve_settings(
            max(sizes), math.prod(known.event), gradients, method, rtol, dtype
        )
        top = 0.0
        if weights is not None or log_weights is not None:
            tops = map_blocks(client, sizes, _largest_log_weight, *arrays[1:3])
            top = check_some_weight(max(gather_in_order(client, tops)))
        recipe = Recipe(partial(_build, settings, units, top), settings, units, arrays)
        self._start(ShardedSums(recipe, client), len(samples), known, origin, gradients, units)
        self._backend = replace(self._backend, tags=tags)

    @property
    def _sharded(self) -> ShardedSums:
        return cast(ShardedSums, self._backend.distribution.original.sums)

    @property
    def samples(self) -> da.Array:
        """The samples, as a Dask array; shape (N,) + event."""
        raw, (scale, shift) = self._sharded.recipe.arrays[0], self._sharded.recipe.units
        return raw.astype(float) * scale + shift if self._backend.rescaled else raw

    @property
    def log_weights(self) -> da.Array:
        """The normalised log weights with the tilt included, as a Dask array; shape (N,)."""
        return self._log_weights()

    def close(self) -> None:
        """Free the workers' memory. This closes every tilt of the estimator too.

        Examples
        --------
        >>> import dask.array as da
        >>> from mcscore.distributed import ShardedEstimator
        >>> p = ShardedEstimator(da.arange(100.0, chunks=50))
        >>> p.close()
        """
        self._sharded.close()

    def __enter__(self) -> "ShardedEstimator":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _at_hand(self, subset: Callable[[], tuple[Array, ...]]) -> WeightedSamples:
        """Bring the samples here, or as many as a fit takes, since the cluster may be closed."""
        x, shares, rows = subset()
        here = ScoreEstimator(x.reshape(-1, *self.event_shape), weights=shares, method="dense")
        samples, ess = backend_of(here).distribution, self._backend.distribution.untilted_ess()
        origin = self._backend.distribution.origin
        origin = origin._replace(chains=origin.chains and origin.chains.among(rows))
        return replace(samples, origin=origin, original=samples.original._replace(ess=ess))

    def _marginal(self, columns: list[int]) -> "ShardedEstimator":
        some = self.samples.reshape(-1, self._backend.d)[:, columns]
        return ShardedEstimator(some, log_weights=self.log_weights, client=self._sharded.client)


def _largest_log_weight(first_row: int, weights: Any, log_weights: Any) -> float:
    count = len(log_weights if weights is None else weights)
    return as_log_weights(weights, log_weights, count, first_row).max(initial=-np.inf)


def _build(
    settings: Settings,
    units: tuple[float, float],
    top: float,
    first_row: int,
    samples: Any,
    weights: Any,
    logs: Any,
    grads: Any,
    *tags: Any,
) -> LocalSums | None:
    gradients = None if grads is None else as_real("grad_log_p", grads)
    samples = as_real("samples", samples)
    logs = as_log_weights(weights, logs, len(samples), first_row) - top
    if not (logs > -np.inf).any():
        check_finite("samples", samples, first_row)
        check_finite("grad_log_p", np.empty(0) if gradients is None else gradients, first_row)
        return None
    stored = weighted_store(samples, gradients, logs, units, True, first_row, Tags(*tags))
    # Blocks are built side by side, so each takes one of the worker's threads.
    return LocalSums(Shard(*stored, threads=1), settings)
