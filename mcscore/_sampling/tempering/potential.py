"""Calls the user's potential, and checks what it gives."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._runtime.types import Array
from ..._validation.checks import as_real

Function = Callable[[Array], Any]


class Potential(NamedTuple):
    """V, and perhaps ∇V, as functions of points with shape (m,) + event."""

    function: Function
    grad_function: Function | None
    event_shape: tuple[int, ...]

    def value(self, x: Array) -> Array:
        """Give V at flattened points, (m,)."""
        return self._call("potential", self.function, x, ())

    def gradient(self, x: Array) -> Array:
        """Give ∇V at flattened points inside the support, (m, d)."""
        assert self.grad_function is not None
        return self._call("grad_potential", self.grad_function, x, self.event_shape).reshape(
            x.shape
        )

    def _call(self, name: str, function: Function, x: Array, each: tuple[int, ...]) -> Array:
        points, shape = x.reshape(len(x), *self.event_shape).copy(), (len(x), *each)
        with np.errstate(over="ignore", divide="ignore"):  # far out, +inf is a fair answer
            found = as_real(f"the result of {name}", function(points)).astype(np.float64)
        if found.shape != shape:
            raise ValueError(
                f"{name} must give shape {shape} for {points.shape}; found {found.shape}"
            )
        bad = ~(found > -np.inf) if name == "potential" else np.isnan(found)
        if bad.any():
            row = np.argwhere(bad)[0, 0]
            what = "NaN" if np.isnan(found[row]).any() else "-inf"
            raise ValueError(
                f"{name} gave {what} at x = {np.array2string(x[row], precision=4)}; "
                "a potential must be finite, or +inf outside the support: it is minus the log "
                "density"
            )
        return found
