"""Answers a few points on a few samples in one kernel, at little fixed cost."""

from functools import partial

import numpy as np

from ..._kernels.score.small.estimates import Small as Model
from ..._kernels.score.small.estimates import small_estimates
from ..._runtime.types import Array
from ..._runtime.vector import LANES
from ..protocol import AtOnce, Total
from .route import Route
from .scan import scan_ns
from .tasks import FEWEST_IN_LANES

# The samples are copied, and past this many numbers the other routes' fixed cost hardly shows.
_MOST_NUMBERS = 2**15
# What it saves, timed as a scan's call less its own on ten samples.
_SAVED_NS = 2e5


class Small(Route):
    """Hands back whatever is unusual, such as a point very far out."""

    name = "small"

    def refusal(self) -> str | None:
        store = self.store
        if self.call.queries is not None:
            return "makes its own exponents"
        if store.k > store.d:
            return "averages only the samples"
        large = self.call.size >= FEWEST_IN_LANES or store.count * store.d > _MOST_NUMBERS
        return "is for a few points on a few samples" if large else None

    def cost(self) -> float:
        return self.call.size * scan_ns(self.store, self.store.k) - _SAVED_NS

    def at_once(self, total: Total) -> AtOnce:
        store, (tilt, log_total) = self.store, total()
        facts = np.array([*store.box, store.center, tilt.anchor[0], tilt.slope[0]])
        columns = self.weights.derived(Small, self._columns)
        return partial(_answer, Model(columns, facts, float(tilt.curvature[0]), log_total.item()))

    def _columns(self, logs: Array) -> Array:
        store = self.store
        columns = np.pad(store.columns(range(store.d)), [(0, 1), (0, -store.count % LANES)], "edge")
        columns[-1], columns[-1, : store.count] = -np.inf, logs
        return columns


def _answer(model: Model, points: Array, sigma: float, alpha: float) -> Array | None:
    out, logs = np.empty((len(points), 2 * points.shape[1] + 3)), np.empty(model.columns.shape[1])
    out[:, -1] = sigma
    return out if small_estimates(model, points, sigma, alpha, logs, out) else None
