"""Describes a distribution under each of many tilts, and says whether to trust that."""

import math
import warnings
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from .._runtime.threads import even_slices
from .._runtime.types import Array
from .._validation.checks import check_result_size
from .._validation.reliability import ReliabilityWarning

ENOUGH_ESS = 100
LARGEST_K = 0.7
_MOST_TILTS_AT_ONCE = 256


class TiltMoments(NamedTuple):
    """What T further tilts do to a distribution."""

    log_normalizer: Array  # (T,)
    kl: Array  # (T,)
    ess: Array  # (T,)
    mean: Array  # (T, k): of the point, and then of any other values
    spread: Array  # variances (T, k), or covariances (T, k, k)


class Tiltable(ABC):
    """What a summary needs from a distribution."""

    event_shape: tuple[int, ...]
    d: int
    batch_numbers: int

    @abstractmethod
    def tilt_moments(self, v: Array, s: Array, covariance: bool = False) -> TiltMoments:
        """Describe the tilts. A covariance is that of the point alone."""

    @abstractmethod
    def tilt_errors(self, v: Array, s: Array, moments: TiltMoments) -> tuple[Array, Array]:
        """Give the tilts' Pareto k, and the standard errors of their means."""

    @abstractmethod
    def with_quantities(self, of: Any) -> "Tiltable":
        """Give a distribution whose `TiltMoments` end with the columns of ``of``."""

    @abstractmethod
    def untilted_ess(self) -> float:
        """Give the ESS of the weights alone."""

    def own_moments(self) -> TiltMoments:
        """Describe the distribution as it stands."""
        return self.tilt_moments(np.zeros((1, self.d)), np.zeros(1))


def summarize(source: Tiltable, v: Array, s: Array, of: Any) -> dict[str, Array]:
    """Give the fields of a `TiltSummary`."""
    measured, described = source, source.event_shape
    if of is not None:
        measured, described = source.with_quantities(of), (math.prod(np.shape(of)[1:]),)
    count, k = len(s), math.prod(described)
    check_result_size((count,), source.d + 3 * k)
    rows = {name: np.empty(count) for name in ("log_normalizer", "kl", "ess", "pareto_k")}
    columns = {name: np.empty((count, k)) for name in ("mean", "std", "stderr")}
    together = min(source.batch_numbers // (source.d + k), _MOST_TILTS_AT_ONCE)
    for part in even_slices(count, together):
        found = measured.tilt_moments(v[part], s[part])
        rows["pareto_k"][part], stderr = measured.tilt_errors(v[part], s[part], found)
        for name in ("log_normalizer", "kl", "ess"):
            rows[name][part] = getattr(found, name)
        for array, values in zip(
            columns.values(), [found.mean, np.sqrt(found.spread), stderr], strict=True
        ):
            array[part] = values[:, :k] if of is None else values[:, -k:]
    reliable = (rows["pareto_k"] <= LARGEST_K) & enough_ess(source, rows["ess"])
    rows |= {name: array.reshape(count, *described) for name, array in columns.items()}
    return rows | {"v": v.reshape(count, *source.event_shape), "s": s, "reliable": reliable}


def enough_ess(source: Tiltable, ess: Array) -> Array:
    """Say which tilts keep an ESS of 100, or else half of the untilted one."""
    enough = ess >= ENOUGH_ESS
    return enough if enough.all() else enough | (ess >= source.untilted_ess() / 2)


def warn_of_tilts(reliable: Array, ess: Array) -> None:
    """Give the caller of a public method one warning for all the unreliable tilts, if any."""
    if (bad := ~reliable).any():
        which = f"{bad.sum()} of {len(ess)} tilts put" if len(ess) > 1 else "the tilt puts"
        warnings.warn(
            f"{which} the weight on too few samples to trust (ESS down to "
            f"{ess[bad].min():.3g}); use a milder tilt, more samples, or samples drawn "
            "nearer the tilted distribution",
            ReliabilityWarning,
            stacklevel=3,
        )
