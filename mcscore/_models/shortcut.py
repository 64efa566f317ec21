"""Answers an ordinary call of a few queries on a few samples, at little fixed cost."""

import math
from typing import Any

import numpy as np

from .._kernels.score.records import Exponents
from .._kernels.score.small.estimates import Small, small_estimates
from .._runtime.types import Array
from .._runtime.vector import LANES
from .._sums.local import LocalSums
from .backend import ESTIMATE_FIELDS, Fields, Wanted

# Past this many numbers in the samples, the general way's fixed cost hardly shows.
MOST_NUMBERS = 2**15
_FIELDS = {*ESTIMATE_FIELDS, "sigma"}
_LEAST, _MOST = 1e-20, 1e20


class Shortcut:
    """Declines whatever is unusual or wrong, so that the general way sees to it."""

    def __init__(
        self,
        sums: LocalSums,
        tilt: Exponents,
        log_total: float,
        event: tuple[int, ...],
        dtype: np.dtype,
    ) -> None:
        store, self._event, self._dtype = sums.store, event, dtype
        columns = np.pad(store.columns(range(store.d)), [(0, 1), (0, -store.count % LANES)], "edge")
        columns[-1], columns[-1, : store.count] = -np.inf, sums.weights.logs
        facts = np.array([*store.box, store.center, tilt.anchor[0], tilt.slope[0]])
        self._model = Small(columns, facts, float(tilt.curvature[0]), log_total)

    def answer(self, u: Array, sigma: Any, alpha: Any, fields: Wanted) -> Fields | None:
        """Give the fields, or None."""
        event, (d, length) = self._event, self._model.columns.shape
        split, d = u.ndim - len(event), d - 1
        if not (
            isinstance(sigma, float | int)
            and _LEAST < sigma <= (1 if alpha is None else _MOST)
            and (alpha is None or (isinstance(alpha, float | int) and 0 <= alpha < _MOST))
            and split >= 0
            and u.shape[split:] == event
            and u.size
            and fields.keys() <= _FIELDS
        ):
            return None
        alpha = math.sqrt((1 - sigma) * (1 + sigma)) if alpha is None else float(alpha)
        points = np.array(u, float, order="C").reshape(-1, d)
        out = np.empty((len(points), 2 * d + 3))
        if not small_estimates(self._model, points, float(sigma), alpha, np.empty(length), out):
            return None
        out[:, -1], batch = sigma, u.shape[:split]
        places: dict[str, slice | int] = {
            "denoised": slice(d),
            "score": slice(d, 2 * d),
            "log_density": -3,
            "ess": -2,
            "sigma": -1,
        }
        if self._dtype.itemsize == 4:
            with np.errstate(over="ignore"):  # a float32 score may be infinite
                out = out.astype(self._dtype)
        return {
            name: out[:, places[name]].copy().reshape(batch + tail)[()]
            for name, tail in fields.items()
        }
