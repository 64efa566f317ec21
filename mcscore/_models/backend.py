"""The maths that each kind of model provides, for flattened points and checked input."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Collection
from typing import NamedTuple, TypeVar

import numpy as np

from .._runtime.memo import Memo
from .._runtime.types import Array
from .._tilts.summary import Tiltable

Fields = dict[str, Array]
Self = TypeVar("Self", bound="Backend")

ESTIMATE_FIELDS = ("denoised", "score", "log_density", "ess")


class Queries(NamedTuple):
    """M noised points."""

    u: Array  # (M, d)
    sigma: Array  # (M,)
    alpha: Array  # (M,)


class Backend(Tiltable):
    """A distribution under one tilt (v, s). Tilts in the arguments add to that."""

    # Calls work through their queries in batches of about this many numbers, to bound memory.
    batch_numbers = 2**15
    count: int | None = None  # of the caller's rows, if there are samples

    def __init__(self, event_shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.event_shape, self.d, self.dtype = event_shape, math.prod(event_shape), dtype
        self.v, self.s = np.zeros(self.d), 0.0
        self._memo = Memo()  # what is worked out once for this tilt

    def tilted(self: Self, v: Array, s: float) -> Self:
        """Add a tilt, sharing all that has been built."""
        tilted = copy.copy(self)
        tilted.v, tilted.s, tilted._memo = self.v + v, self.s + s, Memo()
        return tilted

    @abstractmethod
    def estimate(self, queries: Queries, fields: Collection[str]) -> Fields:
        """Give at least the named fields of an `Estimate`."""

    @abstractmethod
    def prepare_sweep(self, v: Array, s: Array) -> tuple[Array, Callable[[Queries], Fields]]:
        """Give the tilts' ESS, and a function from queries to fields with batch (T, M)."""

    @abstractmethod
    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """Give n exact draws."""

    @abstractmethod
    def support(self) -> Array:
        """Give the least and greatest coordinates, (2, d)."""

    @abstractmethod
    def width(self, fields: Collection[str]) -> int:
        """Count the numbers that one query needs while it is worked on."""

    @abstractmethod
    def check_levels(self, sigma: Array, fields: Collection[str]) -> None:
        """Refuse noise levels at which the fields do not exist."""

    @abstractmethod
    def describe(self) -> list[str]:
        """Give the parts of the model's ``repr``."""
