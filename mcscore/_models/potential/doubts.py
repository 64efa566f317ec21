"""Gathers what a call has to warn of, however many batches, tilts or steps it has."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from ..._runtime.types import Array
from ..._tilts.summary import warn
from ..._validation.reliability import depth_of_user

# Under this ESS, a query's errors are themselves too noisy to believe.
_FEWEST_DRAWS = 30
UNMIXED = (
    "the particles that were tempered to the distribution have not mixed, so its moments, draws "
    "and evidence may be far off; check that exp(-potential) has a finite integral under the tilt, "
    "or write the potential in variables that depend less on each other"
)


@dataclass
class Doubts:
    """Those of one call."""

    queries: int = 0
    scarce: int = 0
    least: float = math.inf
    missed: float = 0
    unmixed: bool = False

    def count(self, ess: Array, missed: Array) -> None:
        """Take some queries' ESS, and the share of the mass that their draws are likely to miss."""
        self.queries += len(ess)
        self.scarce += int(((ess < _FEWEST_DRAWS) | (missed > 0)).sum())
        self.least = min(self.least, ess.min(initial=math.inf))
        self.missed = max(self.missed, missed.max(initial=0))

    def causes(self) -> list[str]:
        which = f"{self.scarce:,} of {self.queries:,} queries put"
        signs = [f"ESS down to {self.least:.0f}"] * bool(self.least < _FEWEST_DRAWS)
        if self.missed:
            signs.append(f"the draws miss {self.missed:.0%} of the mass or more")
        cause = (
            f"{which if self.queries > 1 else 'the query puts'} the weight on too few draws to "
            f"trust the result or its error ({'; '.join(signs)}); give with_potential more draws "
            "or more samples, or write the potential in variables that are nearer to Gaussian"
        )
        return [cause] * bool(self.scarce) + [UNMIXED] * self.unmixed


_OPEN: ContextVar[Doubts | None] = ContextVar("doubts", default=None)


@contextmanager
def gathering() -> Iterator[Doubts]:
    """Give the call's record. The outermost of these gives one warning as it ends."""
    if (doubts := _OPEN.get()) is not None:
        yield doubts
        return
    token = _OPEN.set(doubts := Doubts())
    try:
        yield doubts
    finally:
        _OPEN.reset(token)
    if causes := doubts.causes():
        warn(causes, depth=depth_of_user() + 1)
