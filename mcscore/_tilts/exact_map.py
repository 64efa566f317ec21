"""The exact map from a tilted model's query to its base model's.

With D = α² + sσ², the tilted model at (u, σ) asks the base one at the level (α′, σ′) whose
ratio σ′/α′ is σ/√D, and at u′ = α′(σ²v + αu)/D. That is a move of |v|σ/√D noise deviations.
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._runtime.types import Tensor
from .._sampling.conventions import Convention, convention_named
from .._validation.checks import finite_array, nonnegative_array, positive_number
from .._validation.tensors import (
    epsilon,
    floating,
    is_compiling,
    is_constant,
    is_tensor,
    like,
    lined_up,
    on_host,
    widen,
)


class Tilt(NamedTuple):
    """A tilt, and how to apply it to a function."""

    v: Any
    s: Any
    convention: Convention
    reach: float | None
    observed: Any = 0  # y/noise², a further part of v that is never out of reach

    @classmethod
    def checked(cls, v: Any, s: Any, convention: str, reach: float | None = None) -> "Tilt":
        """Make one from a user's arguments."""
        if on_host(v):
            finite_array("v", v)
        if on_host(s):
            nonnegative_array("s", s)
        if np.ndim(s):
            raise ValueError(f"s must be one number; found shape {tuple(np.shape(s))}")
        if reach is not None and on_host(reach):
            reach = positive_number("reach", reach)
        return cls(v, s, convention_named(convention), reach)

    @property
    def has_v(self) -> bool:
        """Whether v is more than a plain 0."""
        return not _is_zero(self.v)

    @property
    def is_zero(self) -> bool:
        """Whether it is plainly no tilt."""
        return all(_is_zero(part) for part in (self.v, self.s, self.observed))


def _is_zero(part: Any) -> bool:
    """Say so only of a number, which has no values to fetch and no derivative to keep."""
    return isinstance(part, (int, float)) and part == 0


class Moved(NamedTuple):
    """A moved query, and the terms of score* = drift + gain·score(u′, σ′)."""

    u: Tensor
    sigma: Any
    drift: Callable[[], Tensor]
    gain: Callable[[], Tensor]


def check_query(u: Tensor, sigma: Any, tilt: Tilt) -> None:
    """Refuse a query that is not finite, or that its level or the tilt does not fit."""
    shape, levels, slopes = tuple(u.shape), tuple(np.shape(sigma)), tuple(widen("v", tilt.v).shape)
    if on_host(u):
        finite_array("u", u)
    if on_host(sigma):
        tilt.convention.checked_alpha(sigma)
    if not broadcasts(levels, shape):
        raise ValueError(f"sigma {levels} must line up with the leading axes of u {shape}")
    if not broadcasts(slopes[::-1], shape[::-1]):
        raise ValueError(f"v {slopes} must line up with the trailing axes of u {shape}")


def broadcasts(part: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    """Say whether a shape fits the start of another."""
    return len(part) <= len(whole) and all(n in (1, whole[k]) for k, n in enumerate(part))


def moved(u: Tensor, sigma: Any, tilt: Tilt) -> Moved:
    """Map a query."""
    if is_compiling() and not is_tensor(sigma):  # σ′ is then a number too, which no graph can give
        return sys.modules["torch"].compiler.disable(moved)(u, sigma, tilt)
    convention, u = tilt.convention, floating("u", u)
    check_query(u, sigma, tilt)
    if tilt.is_zero:  # which needs no care at α = 0
        return Moved(u * 1, sigma, lambda: 0, lambda: 1)
    level, wide = widen("sigma", sigma, beside=tilt.s), widen("u", u)
    v = like(widen("v", tilt.v), wide) + like(tilt.observed, wide)
    alpha, typed = convention.alpha(level), floating("sigma", sigma)
    s = like(widen("s", tilt.s), level)

    # D must not be 0, where u′ is infinite, nor so small that rounding σ′ loses it. With s = 0
    # there is no rounding, since σ′ = σ.
    d = alpha**2 + s * level**2
    least = like(d == 0, d) * max(epsilon(u), epsilon(typed)) ** 0.5
    least = least + like(s > 0, d) * epsilon(typed) ** 0.5
    s = s + (least - d).clip(0, None) / level.clip(0.5, None) ** 2
    d = alpha**2 + s * level**2
    norm = convention.norm(d**0.5, level)
    alpha_prime = d**0.5 / norm

    def factor(each: Tensor) -> Tensor:
        return lined_up(each, wide)

    return Moved(
        like(factor(alpha_prime / d) * (factor(level**2) * v + factor(alpha) * wide), u),
        as_given(level / norm, sigma),
        lambda: like(factor(alpha / d) * v - factor(s / d) * wide, u),
        lambda: like(factor(alpha * alpha_prime / d), u),
    )


def as_given(level: Tensor, sigma: Any) -> Any:
    """Give a new level in the form of the caller's ``sigma``, unless that loses a derivative."""
    if is_tensor(sigma) or (isinstance(sigma, (np.ndarray, np.generic)) and is_constant(level)):
        return like(level, floating("sigma", sigma))[()]
    return float(level) if is_constant(level) and not level.ndim else level


def levels_like(u: Tensor, sigma: Any, convention: Convention) -> tuple[Tensor, Tensor]:
    """Give σ and α, lined up with ``u``."""
    level = widen("sigma", sigma)
    return lined_up(level, u), lined_up(convention.alpha(level), u)
