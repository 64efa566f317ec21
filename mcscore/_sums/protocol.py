"""What a model needs from its samples, wherever they are."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from .._kernels.score.records import Averages, Exponents
from .._runtime.memo import Memo
from .._runtime.types import Array
from .allowed import Allowed
from .store import Shard

Result = TypeVar("Result")
# Gives a tilt and its log total.
Total = Callable[[], tuple[Exponents, Array]]
# From points (M, d), one σ and one α to a row for each: the denoised point, the score, the log
# density, the ESS and σ. It gives None to hand the call back.
AtOnce = Callable[[Array, float, float], Array | None]


class Settings(NamedTuple):
    """How an estimator was asked to sum."""

    asked: str  # the argument ``method``
    method: str  # the same, unless "auto" has chosen the tree
    dtype: np.dtype
    rtol: float


class Request(NamedTuple):
    """What `Sums.average` is asked for besides the total and the means."""

    ess: bool = False
    entropy: bool = False
    top: int = 0  # how many of the largest weights to give
    allowed: Allowed | None = None
    ratios: Array | None = None  # (M,): the row of `Sums.with_ratios` that each query adds
    centers: Array | None = None  # (M, k): to average squared distances from, in place of values
    directions: Array | None = None  # (M, k): g, to average (x − centre)·g times x − centre
    exact: bool = False  # whether to work in float64 and drop almost nothing. The rest need it
    power: int = 1  # of the weights
    columns: range | tuple[int, ...] | None = None  # to multiply in pairs: the upper triangle
    line: Memo | None = None  # if a sweep's tilts seem to be on one, for its calls to share

    def select(self, queries: Any) -> "Request":
        """Give the request for some of the queries."""
        some = Request._make(p[queries] if isinstance(p, np.ndarray) else p for p in self)
        return some._replace(allowed=self.allowed and self.allowed.select(queries))


MEANS, EXACT = Request(), Request(exact=True)


class Sums(Protocol):
    """Samples x with weights w, and a row of k values at each, of which the first d are x.

    Weights are not normalised. Samples of no weight are absent. Rows are the caller's.
    """

    @property
    def settings(self) -> Settings: ...

    @property
    def count(self) -> int:
        """The number of samples that are present."""

    @property
    def box(self) -> Array:
        """Their least and greatest coordinates, (2, d)."""

    @property
    def bulk(self) -> Array:
        """The same without far-off values."""

    @property
    def shards(self) -> int:
        """The number of parts that they are in."""

    @property
    def threads(self) -> int | None:
        """The threads for work in this process."""

    @property
    def batch_numbers(self) -> int:
        """The size of a working array that suits one call."""

    def average(self, queries: Exponents, request: Request) -> Averages:
        """Average the values by the cheapest route. A field that is not asked for is arbitrary."""

    def sweep(self, points: Exponents, tilts: Exponents, request: Request) -> Averages:
        """Average under each tilt plus each point: a (T, M) batch.

        The request has any log ratio for each tilt, and any centres for each of the T·M entries.
        An entry whose centre is NaN is not wanted.
        """

    def at_once(self, size: int, total: Total) -> AtOnce | None:
        """Give a way to answer ``size`` points with no exponents made, if that is the cheapest."""

    def unweighted_average(self, queries: Exponents, request: Request) -> Averages:
        """As `average`, with w = 1 wherever it is not 0."""

    def totals_left_out(self, query: Exponents, allowed: Allowed) -> Array:
        """Give log Σ w·exp(ℓ) for one ℓ, over what each ``exclude`` takes from their one class."""

    def log_weights(self, query: Exponents) -> Any:
        """Give log w + ℓ(x) for one query at every row, normalised."""

    def nearest(self, queries: Exponents, allowed: Allowed | None) -> tuple[Array, Array]:
        """Give the largest ℓ(x) for each query, ignoring w, and the first x that has it."""

    def draw(self, query: Exponents, n: int, rng: np.random.Generator) -> Array:
        """Resample n points with weights w·exp(ℓ)."""

    def as_array(self, name: str, value: Any) -> Any:
        """Give an argument as the kind of array that the next few take."""

    def with_quantities(self, quantities: Any) -> "Sums":
        """Give the same samples with ``quantities`` after their values."""

    def with_coordinates(self, kept: Array) -> "Sums":
        """Give the same weights and other values, with only some of the coordinates."""

    def with_ratios(self, by_row: Any) -> "Sums":
        """Give the same samples with log ratios for queries to add, (N, R)."""

    def reweighted(self, change: Any) -> "Sums":
        """Give the same samples with more log weight: (N,), or a function of points (n, d)."""

    def reduce(
        self, call: Callable[[Shard], Result], combine: Callable[[list[Result]], Result]
    ) -> Result:
        """Give ``combine([call(shard), ...])``, for shards in any order and grouping."""
