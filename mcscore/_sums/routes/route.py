"""The interface that every route meets."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from ..._kernels.score.records import Averages, Exponents
from ..._runtime.types import Array
from ..averages import empty_averages
from ..protocol import MEANS, AtOnce, Request, Settings, Total
from ..store import Shard

NOTHING = np.empty(0, np.int64)


class Call(NamedTuple):
    """A sum to do. Its request has no labels: the shard is that of their class.

    While only its cost is asked, ``queries`` may be a few that stand for all, or None.
    """

    shard: Shard
    settings: Settings
    size: int  # the number of queries
    queries: Exponents | None = None
    request: Request = MEANS
    tilts: Exponents | None = None  # in a sweep, where the request has a log ratio for each tilt


class Route(ABC):
    """One way to do one call. It must choose from the call alone, so that results repeat.

    Whatever it builds goes in the memos of the store or the weights, for later calls.
    """

    name: ClassVar[str]
    sweeps: ClassVar[bool] = False  # whether it is for calls with tilts, or for those without

    def __init__(self, call: Call) -> None:
        self.call, self.request, self.settings = call, call.request, call.settings
        self.store, self.weights, self.threads, _ = call.shard

    @property
    def queries(self) -> Exponents:
        assert self.call.queries is not None
        return self.call.queries

    def refusal(self) -> str | None:
        """Say why the route cannot take the call, if so."""
        return None

    @abstractmethod
    def cost(self) -> float:
        """Estimate the nanoseconds on one AVX2 core. ``bench/test_costs.py`` times each formula."""

    def run(self) -> tuple[Averages, Array]:
        """Give the averages, and the numbers of those that are handed back undone.

        A sweep's go tilt by tilt. The top weights may be in any order.
        """
        count = self.call.size * (1 if self.call.tilts is None else len(self.call.tilts.curvature))
        return empty_averages(count, self.store.k, self.request.top), np.arange(count)

    def prepare(self) -> None:  # noqa: B027
        """Build now what every call with these weights would need."""

    def at_once(self, total: Total) -> AtOnce | None:
        """Give a way to answer points under a tilt with no exponents made, if there is one."""
        return None
