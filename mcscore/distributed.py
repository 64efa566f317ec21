"""The same estimator on a Dask cluster, for samples that outgrow one machine."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Client, get_client
from numpy.typing import DTypeLike

from ._kernels.score.records import Exponents
from ._models.arguments import check_sample_shape, check_units, resolve_settings, weighted_store
from ._models.control_variate import GradientControl, information_sum
from ._models.estimator import ScoreEstimator
from ._models.importance import ImportanceBackend
from ._models.inputs import observation
from ._models.model import backend_of
from ._models.sample_model import SampleModel
from ._runtime.types import Array
from ._sums.dask.map_reduce import gather_in_order
from ._sums.dask.sharded import Blocks, ShardedSums, with_known_sizes
from ._sums.exponents import value_at
from ._sums.local import LocalSums
from ._sums.routes.choice import Settings
from ._tilts.observation import Observation
from ._tilts.weighted import WeightedSamples
from ._validation.checks import (
    as_log_weights,
    as_real,
    check_finite,
    check_one_each,
    check_some_weight,
)
from ._validation.labels import by_row, check_names, column_names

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
    method, rtol, dtype, scale, shift, names
        As for `ScoreEstimator`. ``"auto"`` goes by the size of the largest block. A Dask DataFrame
        gives names too. The samples count as independent: there is no ``chains``.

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
    ) -> None:
        client = client or _current_client()
        if names is None and hasattr(samples, "columns"):
            names = column_names(samples)
        samples, weights, log_weights, gradients = (
            None if array is None else with_known_sizes(array, client)
            for array in (samples, weights, log_weights, grad_log_p)
        )
        assert samples is not None
        check_sample_shape(samples.shape, None if gradients is None else gradients.shape)
        for name, array in [("weights", weights), ("log_weights", log_weights)]:
            if array is not None:
                check_one_each(name, array.shape, len(samples))
        blocks = Blocks(client, samples.chunks[0])
        d = math.prod(samples.shape[1:])
        settings = resolve_settings(
            max(blocks.sizes), d, gradients is not None, method, rtol, dtype
        )
        self._client = client
        self._options: dict[str, Any] = {"method": method, "rtol": rtol, "dtype": dtype}
        names = check_names(names, samples.shape[1:])
        self._options |= {"scale": scale, "shift": shift, "names": names}
        self._log_ratio: da.Array | None = None  # the recipe for all later changes of weight
        self._units = check_units(scale, shift)
        self._arrays = [
            None if array is None else blocks.align(array)
            for array in (samples, weights, log_weights, gradients)
        ]

        self._top = 0.0
        if weights is not None or log_weights is not None:
            tops = gather_in_order(client, blocks.map(_largest_log_weight, *self._arrays[1:3]))
            self._top = check_some_weight(max(tops))
        build = partial(_build, settings, self._units, self._top)
        self._sharded, control = ShardedSums(blocks, blocks.map(build, *self._arrays)), None
        if gradients is not None:
            information, total = self._sharded.reduce(_information, _add_pairs)
            control = GradientControl(information / total)
        backend = ImportanceBackend(self._sharded, samples.shape, settings, control)
        backend.rescaled = self._units != (1, 0)
        super().__init__(backend, names)

    @property
    def samples(self) -> da.Array:
        """The samples, as a Dask array; shape (N,) + event."""
        scale, shift = self._units
        raw: da.Array = self._arrays[0]
        return raw if self._units == (1, 0) else raw.astype(float) * scale + shift

    @property
    def log_weights(self) -> da.Array:
        """The normalised log weights with the tilt included, as a Dask array; shape (N,)."""
        tilt, log_total = self._backend.own_total(exact=True)
        logs = self._by_block(
            partial(_tilted_logs, tilt, self._top), self.samples, *self._arrays[1:3]
        )
        if self._log_ratio is None:
            return logs - log_total[0]
        logs = logs + self._log_ratio
        logs = logs - logs.max()
        return logs - da.log(da.exp(logs).sum())

    def reweight(self, log_ratio: Any) -> "ShardedEstimator":
        """See `mcscore.ScoreModel.reweight`. ``log_ratio`` may be a Dask array.

        Examples
        --------
        >>> import dask.array as da
        >>> from mcscore.distributed import ShardedEstimator
        >>> x = da.from_array([1.0, 3.0], chunks=1)
        >>> with ShardedEstimator(x) as p:
        ...     np.exp(p.reweight(da.log(x)).log_weights.compute()).round(3)
        array([0.25, 0.75])
        """
        if isinstance(log_ratio, da.Array):
            log_ratio = with_known_sizes(log_ratio, self._client)
        model = super().reweight(log_ratio)
        return model._noting(
            da.asarray(by_row(log_ratio)).astype(float).rechunk(self.samples.chunks[:1])
        )

    def observe(
        self, y: Any, noise: Any, *, mask: Any = None, matrix: Any = None
    ) -> "ShardedEstimator":
        """See `mcscore.ScoreModel.observe`.

        Examples
        --------
        >>> import dask.array as da
        >>> from mcscore.distributed import ShardedEstimator
        >>> with ShardedEstimator(da.from_array([-1.0, 1.0], chunks=1)) as p:
        ...     np.exp(p.observe(1.0, noise=1.0).log_weights.compute()).round(2)
        array([0.12, 0.88])
        """
        model = super().observe(y, noise, mask=mask, matrix=matrix)
        seen = observation(y, noise, mask, matrix, self.names, self.event_shape)
        return model._noting(
            self._by_block(partial(_log_likelihood, seen, self._backend.d), self.samples)
        )

    def _noting(self, log_ratio: da.Array) -> "ShardedEstimator":
        self._log_ratio = log_ratio if self._log_ratio is None else self._log_ratio + log_ratio
        return self

    def _by_block(self, function: Callable[..., Array], *arrays: Any) -> da.Array:
        """Give a number for each row lazily, from each block of some arrays or Nones."""
        columns = [None if a is None else a.to_delayed().ravel() for a in arrays]
        pieces = [
            da.from_delayed(
                dask.delayed(function)(*(None if c is None else c[i] for c in columns)),
                (size,),
                float,
            )
            for i, size in enumerate(self.samples.chunks[0])
        ]
        return da.concatenate(pieces)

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

    def __copy__(self) -> "ShardedEstimator":
        twin = object.__new__(ShardedEstimator)
        twin.__dict__.update(self.__dict__)
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the recipe, to be built again on the receiver's current client."""
        return _rebuild, (self._arrays, self._options, self.v, self.s, self._log_ratio)

    def _at_hand(self, subset: Callable[[], tuple[Array, Array]]) -> WeightedSamples:
        """Bring the samples here, or as many as a fit takes, since the cluster may be closed."""
        x, shares = subset()
        here = ScoreEstimator(x.reshape(-1, *self.event_shape), weights=shares, method="dense")
        backend = backend_of(here)
        assert isinstance(backend, WeightedSamples)
        return backend.judged_against(self._backend.untilted_ess())

    def _marginal(self, columns: list[int]) -> "ShardedEstimator":
        some = self.samples.reshape(-1, self._backend.d)[:, columns]
        return ShardedEstimator(some, log_weights=self.log_weights, client=self._client)


def _current_client() -> Client:
    try:
        return get_client()
    except ValueError:
        raise ValueError(
            "there is no Dask client; start a distributed.Client, or pass client="
        ) from None


def _rebuild(
    arrays: list[Any], options: dict[str, Any], v: Array, s: float, log_ratio: Any
) -> ShardedEstimator:
    others = dict(zip(["weights", "log_weights", "grad_log_p"], arrays[1:], strict=True))
    model = ShardedEstimator(arrays[0], **others, **options).tilt(v, s)
    return model if log_ratio is None else model.reweight(log_ratio)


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
) -> LocalSums | None:
    gradients = None if grads is None else as_real("grad_log_p", grads)
    samples = as_real("samples", samples)
    logs = as_log_weights(weights, logs, len(samples), first_row) - top
    if not (logs > -np.inf).any():
        check_finite("samples", samples, first_row)
        check_finite("grad_log_p", np.empty(0) if gradients is None else gradients, first_row)
        return None
    stored = weighted_store(samples, gradients, logs, units, True, first_row)
    # Blocks are built side by side, so each takes one of the worker's threads.
    return LocalSums(*stored, settings, threads=1).prepare()


def _tilted_logs(tilt: Exponents, top: float, samples: Array, weights: Any, logs: Any) -> Array:
    points = samples.reshape(len(samples), tilt.anchor.shape[1])
    return as_log_weights(weights, logs, len(points)) - top + value_at(tilt, points)


def _log_likelihood(seen: Observation, d: int, samples: Array) -> Array:
    return seen.log_likelihood(samples.reshape(len(samples), d))


def _information(shard: LocalSums, number: int) -> tuple[Array, float]:
    return information_sum(shard.store.present(shard.store.others), shard.weights.logs)


def _add_pairs(pairs: list[tuple[Array, float]]) -> tuple[Any, float]:
    return sum(first for first, _ in pairs), sum(second for _, second in pairs)
