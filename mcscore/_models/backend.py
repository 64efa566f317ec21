"""A model's state, and the maths that each kind of model adds to it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from .._runtime.memo import Memo
from .._runtime.types import Array, Tensor
from .._sampling.tempering.evidence import Evidence
from .._sums.allowed import Allowed
from .._tilts.observation import Observation
from .._tilts.summary import Distribution
from .._tilts.tilts import Tilts
from .._validation.alignment import Labels

D = TypeVar("D", bound=Distribution, covariant=True)
Self = TypeVar("Self", bound="Backend")

Fields = dict[str, Array]
# The fields that a call asks for, each with its shape for one query.
Wanted = dict[str, tuple[int, ...]]

ESTIMATE_FIELDS = ("denoised", "score", "log_density", "ess")
ERROR_FIELDS = ("stderr", "score_stderr")


class Queries(NamedTuple):
    """M noised points."""

    u: Array  # (M, d)
    sigma: Array  # (M,)
    alpha: Array  # (M,)
    allowed: Allowed | None = None

    def select(self, part: Array) -> "Queries":
        """Give some of them."""
        allowed = self.allowed and self.allowed.select(part)
        return Queries(self.u[part], self.sigma[part], self.alpha[part], allowed)


# Takes a range of a sweep's tilts, and their fields with batch (T, M). Threads may call it at once.
Writer = Callable[[slice, Fields], None]
Sweeper = Callable[[Queries, Wanted, Writer], None]


class HasRows(Protocol):
    """What a backend offers besides, if it has samples. Arrays are in the samples' order."""

    def as_array(self, name: str, value: Any) -> Any:
        """Give an argument as the kind of array that the rest take."""

    def with_quantities(self, of: Any) -> "Backend":
        """Give a backend whose values end with the columns of ``of``."""

    def with_ratios(self, log_ratio: Any, scores: bool) -> "Backend":
        """Give a backend with log ratios (T, N) for tilts to add, perhaps for ``scores``."""

    def reweighted(self, log_ratio: Any) -> "Backend":
        """Give a backend with more log weight, (N,)."""


@dataclass(frozen=True, eq=False)
class Backend(ABC, Generic[D]):
    """All that a model is. Its maths is for flattened points and checked input."""

    distribution: D
    labels: Labels
    count: int | None = None  # of the caller's rows, if it has them
    dtype: np.dtype = np.dtype(np.float64)
    rescaled: bool = False  # whether the samples are in other units than they came in
    evidence: Evidence | None = None
    memo: Memo = field(default_factory=Memo, init=False)  # so each change starts a new one

    @property
    def d(self) -> int:
        return len(self.distribution.v)

    def tilted(self: Self, v: Array, s: float) -> Self:
        return replace(self, distribution=self.distribution.tilted(v, s))

    def observed(self: Self, observation: Observation) -> Self:
        return replace(self, distribution=self.distribution.observed(observation))

    def rows(self, argument: str) -> HasRows:
        """Give the second interface, for an argument that needs it."""
        raise ValueError(f"{argument} is about the rows of samples, and this model has none")

    def calling(self) -> AbstractContextManager[Any]:
        """Give a context for all the batches of one call, which may warn as it ends."""
        return nullcontext()

    def at_once(self, u: Array, sigma: Any, alpha: Any, fields: Wanted) -> Fields | None:
        """Answer a whole call from its unchecked arguments, if its route can."""
        return None

    def lines(
        self, tilts: Tilts, size: int, noise: float, together: int, memo: Memo
    ) -> list[Array]:
        """Give the numbers of tilts that cost less as lines than in groups of ``together``.

        There are ``size`` queries, and their largest σ/α is ``noise``. ``memo`` is the sweep's own.
        """
        return []

    def uncorrected(self) -> "Backend":
        """Give the backend whose score is the gradient of this one's log density."""
        return self

    @abstractmethod
    def width(self, sigma: Array, fields: Collection[str]) -> int:
        """Count the numbers that a query needs. Refuse levels at which the fields do not exist."""

    @abstractmethod
    def estimate(self, queries: Queries, fields: Wanted) -> Fields:
        """Give at least the named fields of an `Estimate`."""

    @abstractmethod
    def derivative(
        self, queries: Queries, denoised: Array, vectors: Array, transposed: bool
    ) -> Fields:
        """Multiply a vector for each query by the Jacobians of ``"denoised"`` and ``"score"``."""

    @abstractmethod
    def prepare_sweep(self, tilts: Tilts, line: Memo | None) -> tuple[Array, Sweeper]:
        """Give the tilts' ESS, and a way to answer queries under them.

        ``line`` is the memo of `lines`, if the tilts are from one of those.
        """


def tweedie(u: Tensor, sigma: Tensor, alpha: Tensor, denoised: Tensor) -> Tensor:
    """Give the score (αF − u)/σ², for levels that are lined up with u."""
    score = denoised * alpha
    score -= u
    score /= sigma  # twice, since σ² may underflow
    score /= sigma
    return score
