"""Tilts a denoiser or score that the user already has, by moving its query.

With D = α² + sσ², the tilted model at (u, σ) asks the base one at the level (α′, σ′) whose
ratio σ′/α′ is σ/√D, and at u′ = α′(σ²v + αu)/D.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._runtime.types import Tensor
from .._sampling.conventions import convention_named
from .._validation.checks import finite_array, first_offender, nonnegative_array
from .._validation.tensors import epsilon, floating, is_tensor, like, on_host, widen

Function = Callable[[Tensor, Any], Tensor]


class _Mapped(NamedTuple):
    """A mapped query, and the terms of score* = drift + gain·score(u′, σ′)."""

    u: Tensor
    sigma: Any
    drift: Callable[[], Tensor]
    gain: Callable[[], Tensor]


def map_query(
    u: Tensor, sigma: Any, v: Any = 0, s: Any = 0, *, convention: str = "vp"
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

    Returns
    -------
    u_prime : like ``u``
    sigma_prime : like ``sigma``
    """
    mapped = _map(u, sigma, v, s, convention)
    return mapped.u, mapped.sigma


def tilt_denoiser(f: Function, v: Any = 0, s: Any = 0, *, convention: str = "vp") -> Function:
    """Turn a denoiser of p into the denoiser of p(x)·exp(v·x − s|x|²/2).

    Parameters
    ----------
    f : callable
        ``f(u, sigma)`` gives E[X | u], shaped like ``u``.
    v, s, convention
        As for `map_query`.

    Returns
    -------
    callable
        ``g(u, sigma)``, which calls ``f`` once.
    """
    _check_tilt(v, s, convention)

    def tilted(u: Tensor, sigma: Any) -> Tensor:
        return f(*map_query(u, sigma, v, s, convention=convention))

    return tilted


def tilt_score(f: Function, v: Any = 0, s: Any = 0, *, convention: str = "vp") -> Function:
    """Turn the score of noised p into that of noised p(x)·exp(v·x − s|x|²/2).

    Parameters
    ----------
    f : callable
        ``f(u, sigma)`` gives ∇log q(u), shaped like ``u``.
    v, s, convention
        As for `map_query`.

    Returns
    -------
    callable
        ``g(u, sigma)``, which calls ``f`` once, and holds at σ = 0 if ``f`` does.
    """
    _check_tilt(v, s, convention)

    def tilted(u: Tensor, sigma: Any) -> Tensor:
        mapped = _map(u, sigma, v, s, convention)
        return mapped.drift() + mapped.gain() * like(f(mapped.u, mapped.sigma), mapped.u)

    return tilted


def _check_tilt(v: Any, s: Any, convention: str) -> None:
    convention_named(convention)
    if on_host(v):
        finite_array("v", v)
    if on_host(s):
        nonnegative_array("s", s)
    if np.ndim(s):
        raise ValueError(f"s must be one number; found shape {tuple(np.shape(s))}")


def _check_query(u: Tensor, sigma: Any, v: Tensor, largest_sigma: float) -> None:
    shape, levels = tuple(u.shape), tuple(np.shape(sigma))
    if on_host(u):
        finite_array("u", u)
    if (
        on_host(sigma)
        and (bad := (found := nonnegative_array("sigma", sigma)) > largest_sigma).any()
    ):
        raise ValueError(
            f"sigma must be in [0, 1] in this convention; {first_offender(found, bad)}"
        )
    if len(levels) > len(shape) or any(
        n not in (1, m) for n, m in zip(levels, shape, strict=False)
    ):
        raise ValueError(f"sigma {levels} must line up with the leading axes of u {shape}")
    if v.ndim > len(shape) or any(
        n not in (1, m) for n, m in zip(v.shape[::-1], shape[::-1], strict=False)
    ):
        raise ValueError(f"v {tuple(v.shape)} must line up with the trailing axes of u {shape}")


def _map(u: Tensor, sigma: Any, v: Any, s: Any, name: str) -> _Mapped:
    _check_tilt(v, s, name)
    convention, u = convention_named(name), floating("u", u)
    wide = widen("u", u)
    v = like(v, wide)
    _check_query(u, sigma, v, convention.largest_sigma)
    level, s = widen("sigma", sigma, beside=s), widen("s", s, beside=sigma)
    s = s.to(level) if is_tensor(s) else s

    alpha, typed = convention.alpha(level), floating("sigma", sigma)
    # D must not be 0, where u′ is infinite, nor so small that rounding σ′ loses it. With s = 0
    # there is no rounding, since σ′ = σ.
    d = alpha**2 + s * level**2
    least = like(d == 0, d) * max(epsilon(u), epsilon(typed)) ** 0.5
    least = least + like(s > 0, d) * epsilon(typed) ** 0.5
    s = s + (least - d).clip(0, None) / level.clip(0.5, None) ** 2
    d = alpha**2 + s * level**2
    norm = convention.norm(d**0.5, level)
    alpha_prime, sigma_prime = d**0.5 / norm, level / norm

    def factor(value: Tensor) -> Tensor:
        """Line a number for each query up with u."""
        return like(value.reshape(tuple(level.shape) + (1,) * (u.ndim - level.ndim)), wide)

    if is_tensor(sigma) or isinstance(sigma, np.ndarray | np.generic):
        sigma_prime = like(sigma_prime, typed)[()]
    elif not is_tensor(sigma_prime) and np.ndim(sigma) == 0:
        sigma_prime = float(sigma_prime)
    return _Mapped(
        like(factor(alpha_prime / d) * (factor(level**2) * v + factor(alpha) * wide), u),
        sigma_prime,
        lambda: like(factor(alpha / d) * v - factor(s / d) * wide, u),
        lambda: like(factor(alpha * alpha_prime / d), u),
    )
