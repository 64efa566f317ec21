"""The maths that each kind of model provides, for flattened points and checked input."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._runtime.memo import Memo
from .._runtime.types import Array
from .._tilts.summary import Tiltable

Fields = dict[str, Array]
# The fields that a call asks for, each with its shape for one query.
Wanted = dict[str, tuple[int, ...]]
Self = TypeVar("Self", bound="Backend")

ESTIMATE_FIELDS = ("denoised", "score", "log_density", "ess")


class Queries(NamedTuple):
    """M noised points."""

    u: Array  # (M, d)
    sigma: Array  # (M,)
    alpha: Array  # (M,)
    exclude: Array | None = None  # (M,): a row that each leaves out, or −1

    def select(self, part: Array) -> "Queries":
        """Give some of them."""
        return Queries._make(None if field is None else field[part] for field in self)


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

    def row_count(self, argument: str) -> int:
        """Give the number of samples, for an argument that needs there to be some."""
        if self.count is None:
            raise ValueError(
                f"{argument} is about the rows of samples, and a GaussianMixture has none"
            )
        return self.count

    @abstractmethod
    def with_quantities(self, of: Any) -> "Backend":
        """Give a backend whose values end with the columns of ``of``."""

    @abstractmethod
    def estimate(self, queries: Queries, fields: Wanted) -> Fields:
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
