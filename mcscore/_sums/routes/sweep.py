"""What the routes share that sum many tilts at once."""

from abc import abstractmethod

import numpy as np

from ..._kernels.score.records import Averages, Exponents
from ..._runtime.types import Array
from .dense import product_type
from .route import Call, Route
from .tasks import FEWEST_IN_LANES

# A squared distance this far under the terms that it came from has lost half its digits.
_CANCELLED = 1e-8
# One multiply-add in float64, in a block of registers.
PRODUCT_NS = 0.05


def factor_ns(d: int) -> float:
    """Estimate one exponent and its exponential."""
    return 1.0 + 0.14 * d


class Sweep(Route):
    """A route with points in its lanes. Its exponents and logs are times the request's power."""

    sweeps = True

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        assert call.tilts is not None
        self.tilts, self.count = self._raised(call.tilts), len(call.tilts.curvature)
        self.width = self.store.k * (1 if self.request.centers is None else 2)
        self.dtype = (
            np.dtype(float) if self.request.exact else product_type(self.store, self.settings)
        )

    @property
    def points(self) -> Exponents:
        return self._raised(self.queries)

    def _raised(self, exponents: Exponents) -> Exponents:
        power, (anchor, slope, curvature) = self.request.power, exponents
        return Exponents(anchor, power * slope, power * curvature)

    def logs(self, rows: slice) -> Array:
        """Give the log weights at some positions."""
        return self.request.power * self.weights.logs[rows]

    def ratio(self, tilt: int, rows: slice | Array) -> Array:
        """Give a tilt's log ratio at some positions. The request must have them."""
        assert self.request.ratios is not None
        return self.request.power * self.call.shard.ratios[self.request.ratios[tilt], rows]

    def refusal(self) -> str | None:
        return "has points in its lanes" if self.call.size < FEWEST_IN_LANES else None

    @abstractmethod
    def averages(self) -> tuple[Averages, Array]:
        """Give ``width`` means for each entry, and say which entries are unsound."""

    def run(self) -> tuple[Averages, Array]:
        found, unsound = self.averages()
        if (centers := self.request.centers) is not None:
            store, (means, squares) = self.store, np.hsplit(found.mean, 2)
            gaps = (centers - store.center) / store.unit
            distances = squares + gaps * (gaps - 2 * means)
            unsound |= (distances < _CANCELLED * squares).any(axis=1)
            found = found._replace(mean=distances * store.unit**2)
        return found, np.flatnonzero(unsound)
