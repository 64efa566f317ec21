"""Models that only denoise. Their tilts, scores and samples all follow from that."""

from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

import numpy as np

from .._runtime.types import Tensor
from .._sampling.sampler import Sampler, State
from .._sampling.schedule import Level
from .._tilts.query_map import Tilt, broadcasts, moved
from .._validation.tensors import at_least_single, is_constant, like, lined_up, on_host, widen
from .backend import tweedie

Source = TypeVar("Source")
Self = TypeVar("Self", bound="DenoisingModel")


class DenoisingModel(ABC, Generic[Source]):
    """A frozen record of what denoises, under a tilt that only moves the query."""

    _source: Source
    _tilt: Tilt

    @property
    @abstractmethod
    def event_shape(self) -> tuple[int, ...]:
        """The shape of one point."""

    @abstractmethod
    def _untilted(self, u: Tensor, sigma: Any, typed: Tensor, conditions: dict[str, Any]) -> Tensor:
        """Give E[X | u] with no tilt, at the convention's α. ``typed`` has the caller's type."""

    @property
    def _tilted(self) -> bool:
        return not all(isinstance(part, int) and part == 0 for part in self._tilt[:2])

    def _add_tilt(self: Self, v: Any, s: Any) -> Self:
        old, event, model = self._tilt, self.event_shape, object.__new__(type(self))
        new = Tilt.checked(v, s, old.convention.name, old.reach)
        v, s = widen("v", new.v, beside=old.v), widen("s", new.s, beside=old.s)
        if not broadcasts(tuple(v.shape)[::-1], event[::-1]):
            raise ValueError(f"v must broadcast to the event shape {event}; found {tuple(v.shape)}")
        v, s = v + like(old.v, v), s + like(old.s, s)
        model._source, model._tilt = (
            self._source,
            new._replace(v=v, s=float(s) if is_constant(s) else s),
        )
        return model

    def _denoise(
        self, u: Tensor, sigma: Any, conditions: dict[str, Any], toward: Tensor | None = None
    ) -> Tensor:
        """Give the denoised point, in at least float32."""
        wide = at_least_single(u)
        if self._tilted:
            wide, sigma, *_ = moved(wide, sigma, self._tilt, toward)
        return self._untilted(wide, sigma, u, conditions)

    def _score(self, u: Tensor, sigma: Any, conditions: dict[str, Any]) -> Tensor:
        if on_host(sigma) and not widen("sigma", sigma).all():
            raise ValueError("sigma must be positive for a score; found 0")
        denoised = self._denoise(u, sigma, conditions)
        return like(tweedie(u, *self._levels(sigma, denoised), denoised), u)

    def _sample(
        self,
        sampler: Sampler,
        noise: Tensor,
        rng: np.random.Generator,
        progress: bool,
        conditions: dict[str, Any],
    ) -> Tensor:
        def denoiser(u: Tensor, level: Level, state: State) -> Tensor:
            return self._denoise(u, level.sigma, conditions, state.denoised)

        return sampler.run(denoiser, noise, rng, progress)[0]

    def _levels(self, sigma: Any, u: Tensor) -> tuple[Tensor, Tensor]:
        """Give σ and α, lined up with ``u``."""
        level = widen("sigma", sigma)
        return lined_up(level, u), lined_up(self._tilt.convention.alpha(level), u)
