"""Models that only denoise. Their tilts, scores and samples all follow from that."""

import warnings
from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

import numpy as np

from .._runtime.types import Tensor
from .._sampling.sampler import Sampler
from .._tilts.carrying import Steering, Unsettled
from .._tilts.exact_map import Tilt, broadcasts, levels_like, moved
from .._tilts.fixed_point import Precision
from .._validation.checks import finite_array, positive_number
from .._validation.reliability import ReliabilityWarning, depth_of_user
from .._validation.tensors import (
    at_least_single,
    epsilon,
    is_constant,
    is_readable,
    like,
    on_host,
    widen,
)
from .backend import tweedie

Source = TypeVar("Source")
Self = TypeVar("Self", bound="DenoisingModel")


class DenoisingModel(ABC, Generic[Source]):
    """A frozen record of what denoises, under a tilt that only moves the query.

    If the tilt has no ``reach``, every call is the exact map, and nothing is carried.
    """

    _source: Source
    _tilt: Tilt
    _unsettled = Unsettled()  # each tilted model has its own

    @property
    @abstractmethod
    def event_shape(self) -> tuple[int, ...]:
        """The shape of one point."""

    @abstractmethod
    def _untilted(
        self, u: Tensor, sigma: Any, typed: Tensor, conditions: dict[str, Any], precision: Precision
    ) -> Tensor:
        """Give E[X | u] with no tilt, at the convention's α, and note any short type that it uses.

        ``typed`` has the caller's type.
        """

    def _bounded(self, denoised: Tensor) -> Tensor:
        """Put shifted points back within any bounds that the untilted ones keep to."""
        return denoised

    def _add_tilt(self: Self, v: Any, s: Any) -> Self:
        old, event = self._tilt, self.event_shape
        new = Tilt.checked(v, s, old.convention.name, old.reach)
        if not broadcasts((shape := tuple(widen("v", v).shape))[::-1], event[::-1]):
            raise ValueError(f"v must broadcast to the event shape {event}; found {shape}")
        return self._under(old._replace(v=_sum("v", old.v, new.v), s=_sum("s", old.s, new.s)))

    def _add_observation(self: Self, y: Any, noise: Any) -> Self:
        old, y, noise = self._tilt, widen("y", y, beside=noise), widen("noise", noise)
        if tuple(y.shape) != self.event_shape:
            raise ValueError(f"y must have shape {self.event_shape}; found {tuple(y.shape)}")
        if noise.ndim:
            raise ValueError(f"noise must be one number; found shape {tuple(noise.shape)}")
        if on_host(y):
            finite_array("y", y)
        if on_host(noise):
            positive_number("noise", noise.item())
        observed = _sum("y", old.observed, y / like(noise, y) ** 2)
        return self._under(old._replace(s=_sum("noise", old.s, noise**-2), observed=observed))

    def _under(self: Self, tilt: Tilt) -> Self:
        model = object.__new__(type(self))
        model._source, model._unsettled = self._source, Unsettled()
        model._tilt = tilt._replace(s=float(tilt.s)) if is_constant(tilt.s) else tilt
        return model

    def _steering(self, typed: Tensor, conditions: dict[str, Any], warn: Unsettled) -> Steering:
        precision = Precision(epsilon(typed), warn)

        def exact(u: Tensor, sigma: Any, tilt: Tilt) -> Tensor:
            u, sigma = (u, sigma) if tilt.is_zero else moved(u, sigma, tilt)[:2]
            return self._untilted(u, sigma, typed, conditions, precision)

        return Steering(exact, self._tilt, precision)

    def _denoise(self, u: Tensor, sigma: Any, conditions: dict[str, Any]) -> Tensor:
        """Give the denoised point, in at least float32."""
        steering = self._steering(u, conditions, self._unsettled)
        return self._bounded(steering.denoise(at_least_single(u), sigma))

    def _score(self, u: Tensor, sigma: Any, conditions: dict[str, Any]) -> Tensor:
        if on_host(sigma) and not widen("sigma", sigma).all():
            raise ValueError("sigma must be positive for a score; found 0")
        denoised = self._denoise(u, sigma, conditions)
        return like(tweedie(u, *levels_like(denoised, sigma, self._tilt.convention), denoised), u)

    def _sample(
        self,
        sampler: Sampler,
        noise: Tensor,
        rng: np.random.Generator,
        progress: bool,
        conditions: dict[str, Any],
        return_path: bool = False,
    ) -> Any:
        """Leave v out down to the hand-over level, carry the points across, and go on with it."""
        steering = self._steering(noise, conditions, unsettled := Unsettled())
        points, states, behind = steering.run(sampler, noise, rng, progress, return_path)
        # Points also drift apart if their conditions differ, or if their moves were not found.
        if behind and not unsettled.warned and all(map(_is_shared, conditions.values())):
            warnings.warn(
                "the tilt favours a mode that is rare and far off, and too few points may have "
                "moved to it; raise reach, if the network bears it",
                ReliabilityWarning,
                stacklevel=depth_of_user(),
            )
        points = self._bounded(points)
        return sampler.with_path(points, states) if return_path else points


def _sum(name: str, old: Any, new: Any) -> Tensor:
    """Add two parts of a tilt in float64, as a tensor if either is one."""
    new = widen(name, new, beside=old)
    return new + like(old, new)


def _is_shared(condition: Any) -> bool:
    """Say whether a condition is plainly the same for every point of a batch."""
    if not getattr(condition, "ndim", 0):
        return not isinstance(condition, list | tuple | dict)
    return is_readable(condition) and bool((condition == condition[:1]).all())
