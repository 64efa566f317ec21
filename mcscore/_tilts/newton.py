"""Newton's method for a convex function, damped as Levenberg and Marquardt do."""

from collections.abc import Callable

import numpy as np

from .._runtime.types import Array

# A value, its gradient and its Hessian, in units where the Hessian is about 1.
Local = tuple[float, Array, Array]


def minimize(
    measure: Callable[[Array], Local], x: Array, tolerance: Array | float, most_steps: int
) -> tuple[Array, Local]:
    """Go from ``x`` until the gradient is within ``tolerance``, or no step helps."""
    (value, gradient, hessian), damping = measure(x), 1e-3
    for _ in range(most_steps):
        if (np.abs(gradient) <= tolerance).all():
            break
        trial = x - np.linalg.solve(hessian + damping * np.eye(len(x)), gradient)
        found = measure(trial)
        level = found[0] <= value + 1e-9 * (1 + abs(value))  # near the end, only the gradient tells
        nearer = np.abs(found[1] / tolerance).max() < np.abs(gradient / tolerance).max()
        if found[0] < value or (level and nearer):
            x, (value, gradient, hessian), damping = trial, found, max(damping / 8, 1e-13)
        else:
            damping *= 4
            if damping > 1e30:  # rounding allows no better
                break
    return x, (value, gradient, hessian)
