"""The interface that every method meets."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from ..._kernels.score.records import Averages, Exponents
from ..protocol import Request
from ..store import SampleStore, Weights


class Problem(NamedTuple):
    """What is known of the samples before anything is built."""

    size: int  # the number of samples
    d: int
    gradients: bool
    dtype: np.dtype
    rtol: float


class Method(ABC):
    """A layout of the samples that serves every exponent and every set of weights.

    To add one, subclass this in a file of its own, and list it in `choice`.
    """

    name: str  # what an estimator's ``method`` reports

    def __init__(self, store: SampleStore, problem: Problem) -> None:
        self.store, self.problem = store, problem

    @staticmethod
    def refusal(problem: Problem) -> str | None:
        """Say why the method cannot serve, in words that follow its name."""
        return None

    @staticmethod
    def suits(problem: Problem) -> bool:
        """Say whether ``"auto"`` should take this method, if it has not taken an earlier one."""
        return False

    @abstractmethod
    def prepare(self, weights: Weights, threads: int | None) -> None:
        """Build now what every call with these weights would need."""

    @abstractmethod
    def query_ns(self, weights: Weights, queries: Exponents, threads: int | None) -> float:
        """Estimate the cost of one of these queries with its ESS, in nanoseconds on one core."""

    @abstractmethod
    def average(
        self, weights: Weights, queries: Exponents, request: Request, threads: int | None
    ) -> Averages:
        """As `Sums.average`, but with positions for rows, and the top weights in any order."""
