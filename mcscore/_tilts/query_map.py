"""Tilts a denoiser or score that the user already has, by moving its query.

With D = α² + sσ², the tilted model at (u, σ) asks the base one at the level (α′, σ′) whose
ratio σ′/α′ is σ/√D, and at u′ = α′(σ²v + αu)/D. That is a move of |v|σ/√D noise deviations.
"""

import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._runtime.types import Tensor
from .._sampling.conventions import Convention, convention_named, in_convention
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

Function = Callable[..., Tensor]

_NO_GRAPH = (
    "the score that was tilted returns an array, so it has no derivative. "
    "Tilt the score of mcscore.torch.Denoiser(model) instead"
)


class Tilt(NamedTuple):
    """A tilt, and how to apply it to a function."""

    v: Any
    s: Any
    convention: Convention
    reach: float | None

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


class Moved(NamedTuple):
    """A moved query, and the terms of score* = drift + gain·score(u′, σ′)."""

    u: Tensor
    sigma: Any
    drift: Callable[[], Tensor]
    gain: Callable[[], Tensor]


def map_query(
    u: Tensor,
    sigma: Any,
    v: Any = 0,
    s: Any = 0,
    *,
    convention: str = "vp",
    reach: float | None = None,
) -> tuple[Tensor, Any]:
    """Give the (u′, σ′) at which a denoiser of p equals that of its tilt at (u, σ).

    The tilt is p(x)·exp(v·x − s|x|²/2). Tensors keep their device and their autograd graph.

    Parameters
    ----------
    u : ndarray or tensor, shape batch + event
    sigma : float, ndarray or tensor
        A scalar, or lined up with the leading axes of ``u``, as (B,) and (B, 1, 1) are.
    v : array_like, scalar or shape event
    s : float
        At least 0. Where α = 0 and s = 0 would make u′ infinite, s is raised until α² + sσ² is
        the square root of the machine epsilon of ``u``, or of ``sigma`` if that is larger.
    convention : {"vp", "ve", "flow"}
        α is √(1 − σ²), 1 or 1 − σ.
    reach : float, optional
        The most noise deviations to move a query by, for a network, which never saw points far
        out. Where the exact map would move it further, s is raised until α²/σ² + s is
        |v|²/reach². Axis 0 of ``u`` is then the batch, and |v| is over one query.

    Returns
    -------
    u_prime : like ``u``
    sigma_prime : like ``sigma``

    Examples
    --------
    >>> mcscore.map_query(np.zeros(2), 2.0, v=[1, 0], convention="ve")
    (array([4., 0.]), 2.0)
    """
    return moved(u, sigma, Tilt.checked(v, s, convention, reach))[:2]


def tilt_denoiser(
    f: Function, v: Any = 0, s: Any = 0, *, convention: str = "vp", reach: float | None = None
) -> Function:
    """Turn a denoiser of p into the denoiser of p(x)·exp(v·x − s|x|²/2).

    Parameters
    ----------
    f : callable
        ``f(u, sigma)`` gives E[X | u], shaped like ``u``. A model's own `denoise` is given the
        convention's α.
    v, s, convention, reach
        As for `map_query`.

    Returns
    -------
    callable
        ``g(u, sigma, **conditions)``, which calls ``f`` once, with those keywords.

    Examples
    --------
    >>> g = mcscore.tilt_denoiser(lambda u, sigma: u / (1 + sigma**2), v=2, convention="ve")
    >>> g(np.array([0.0]), 1.0)  # N(0, 1) has become N(2, 1)
    array([1.])
    """
    tilt, f = Tilt.checked(v, s, convention, reach), in_convention(f, convention)

    def tilted(u: Tensor, sigma: Any, **conditions: Any) -> Tensor:
        return f(*moved(u, sigma, tilt)[:2], **conditions)

    return tilted


def tilt_score(f: Function, v: Any = 0, s: Any = 0, *, convention: str = "vp") -> Function:
    """Turn the score of noised p into that of noised p(x)·exp(v·x − s|x|²/2).

    Parameters
    ----------
    f : callable
        ``f(u, sigma)`` gives ∇log q(u), shaped like ``u``. A model's own `score` is given the
        convention's α.
    v, s, convention
        As for `map_query`.

    Returns
    -------
    callable
        ``g(u, sigma, **conditions)``, which calls ``f`` once, with those keywords. It holds at
        σ = 0 if ``f`` does.

    Examples
    --------
    >>> g = mcscore.tilt_score(lambda u, sigma: -u, v=2)
    >>> g(np.array([0.5]), 0.0)  # N(0, 1) has become N(2, 1)
    array([1.5])
    """
    tilt, f = Tilt.checked(v, s, convention), in_convention(f, convention)

    def tilted(u: Tensor, sigma: Any, **conditions: Any) -> Tensor:
        query = moved(u, sigma, tilt)
        found = f(query.u, query.sigma, **conditions)
        score = query.drift() + query.gain() * like(found, query.u)
        if is_tensor(found) or is_constant(query.u):
            return score
        from .._validation.autograd import without_derivative  # which imports PyTorch

        return without_derivative(score, _NO_GRAPH)

    return tilted


def check_query(u: Tensor, sigma: Any, convention: Convention) -> None:
    """Refuse a query that is not finite, or whose level does not fit it."""
    shape, levels = tuple(u.shape), tuple(np.shape(sigma))
    if on_host(u):
        finite_array("u", u)
    if on_host(sigma):
        convention.checked_alpha(sigma)
    if not broadcasts(levels, shape):
        raise ValueError(f"sigma {levels} must line up with the leading axes of u {shape}")


def broadcasts(part: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    """Say whether a shape fits the start of another."""
    return len(part) <= len(whole) and all(n in (1, whole[k]) for k, n in enumerate(part))


def squared_norms(v: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Give |v|² over one query of a batch with this shape: one number, or one for each."""
    each = len(shape) > 0 and v.ndim == len(shape) and v.shape[0] != 1
    size = math.prod(v.shape[1:] if each else v.shape)
    squares = (v * v).reshape(len(v), size).sum(1) if each else (v * v).sum()
    return squares * (math.prod(shape[1:]) / max(size, 1))


def moved(u: Tensor, sigma: Any, tilt: Tilt, toward: Tensor | None = None) -> Moved:
    """Map a query. What ``reach`` adds to s pulls toward 0, or else toward the given points."""
    if is_compiling() and not is_tensor(sigma):  # σ′ is then a number too, which no graph can give
        return sys.modules["torch"].compiler.disable(moved)(u, sigma, tilt, toward)
    convention, u, v = tilt.convention, floating("u", u), widen("v", tilt.v)
    check_query(u, sigma, convention)
    if not broadcasts(tuple(v.shape)[::-1], tuple(u.shape)[::-1]):
        raise ValueError(
            f"v {tuple(v.shape)} must line up with the trailing axes of u {tuple(u.shape)}"
        )
    level, wide = widen("sigma", sigma, beside=tilt.s), widen("u", u)
    s, v = widen("s", tilt.s), like(v, wide)
    if tilt.reach is not None:
        level, pull = _pull(level, s, tilt, tuple(u.shape))
        s = like(s, level) + pull
        v = v if toward is None else v + lined_up(pull, wide) * like(toward, wide)
    alpha, typed, s = convention.alpha(level), floating("sigma", sigma), like(s, level)

    # D must not be 0, where u′ is infinite, nor so small that rounding σ′ loses it. With s = 0
    # there is no rounding, since σ′ = σ.
    d = alpha**2 + s * level**2
    least = like(d == 0, d) * max(epsilon(u), epsilon(typed)) ** 0.5
    least = least + like(s > 0, d) * epsilon(typed) ** 0.5
    s = s + (least - d).clip(0, None) / level.clip(0.5, None) ** 2
    d = alpha**2 + s * level**2
    norm = convention.norm(d**0.5, level)
    alpha_prime, sigma_prime = d**0.5 / norm, level / norm
    if is_tensor(sigma) or (
        isinstance(sigma, (np.ndarray, np.generic)) and is_constant(sigma_prime)
    ):
        sigma_prime = like(sigma_prime, typed)[()]
    elif not is_tensor(level) and level.ndim == 0:
        sigma_prime = float(sigma_prime)
    elif is_tensor(u) and level.ndim > np.ndim(sigma):  # each query has its own reach
        sigma_prime = like(sigma_prime, u)

    def factor(each: Tensor) -> Tensor:
        return lined_up(each, wide)

    return Moved(
        like(factor(alpha_prime / d) * (factor(level**2) * v + factor(alpha) * wide), u),
        sigma_prime,
        lambda: like(factor(alpha / d) * v - factor(s / d) * wide, u),
        lambda: like(factor(alpha * alpha_prime / d), u),
    )


def _pull(level: Tensor, s: Tensor, tilt: Tilt, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Give the levels, as tensors if v's derivative needs that, and what ``reach`` adds to s."""
    assert tilt.reach is not None
    v = widen("v", tilt.v)
    needed = squared_norms(v, shape) / tilt.reach**2
    if is_tensor(v) and is_constant(v):
        needed = np.array(needed.tolist())
    level = widen("sigma", level, beside=needed)
    level = level.reshape(1) if needed.ndim > level.ndim else level
    short = (lined_up(needed, level) - like(s, level)) * level**2 - tilt.convention.alpha(
        level
    ) ** 2
    return level, short.clip(0, None) / (level**2).clip(1e-100, None)
