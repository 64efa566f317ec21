"""How each convention ties α to σ."""

from collections.abc import Callable
from typing import NamedTuple

from .._runtime.types import Tensor
from .._validation.checks import check_choice


class Convention(NamedTuple):
    """A curve of pairs (α, σ) with one pair for each ratio σ/α."""

    alpha: Callable[[Tensor], Tensor]
    # Dividing any (α, σ) by this puts it on the curve.
    norm: Callable[[Tensor, Tensor], Tensor]
    largest_sigma: float


_CONVENTIONS = {
    "vp": Convention(
        lambda sigma: ((1 - sigma) * (1 + sigma)) ** 0.5,
        lambda alpha, sigma: (alpha**2 + sigma**2) ** 0.5,
        1.0,
    ),
    "ve": Convention(lambda sigma: 0 * sigma + 1, lambda alpha, sigma: alpha, float("inf")),
    "flow": Convention(lambda sigma: 1 - sigma, lambda alpha, sigma: alpha + sigma, 1.0),
}


def convention_named(name: str) -> Convention:
    """Look up ``"vp"``, ``"ve"`` or ``"flow"``."""
    return _CONVENTIONS[check_choice("convention", name, _CONVENTIONS)]
