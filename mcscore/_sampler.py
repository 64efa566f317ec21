"""Reverse diffusion.

Time is t = asinh(knee·κ), where κ = α/σ. It is 0 for pure noise, where the denoiser is smooth
in κ, and grows like log κ once the data show. Even steps in t, with the denoiser extrapolated
from the step before, are second order over the whole range.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ._checks import check_choice, check_result_size, finite_array, positive_number, whole_number
from ._conventions import convention_named
from ._progress import progress_bar
from ._tensors import floating, is_tensor, like, on_host
from ._types import Array, Seed, Tensor

# Enough that the bias is below the Monte-Carlo error of 20,000 samples.
_DEFAULT_STEPS = {"ode": 100, "sde": 200}
# Values of σ/α, in units of the data's spread.
_KNEE = 4.0  # above 1, so that a spread given too small does little harm
_LOWEST = 1e-3
_HIGHEST = 1e3  # where α cannot be 0


class _Level(NamedTuple):
    sigma: float
    alpha: float


def reverse_diffusion(
    denoiser: Callable[[Tensor, float], Tensor],
    shape: int | tuple[int, ...],
    *,
    convention: str = "vp",
    method: str = "ode",
    steps: int | None = None,
    sigma_min: float | None = None,
    sigma_max: float | None = None,
    center: Any = 0,
    scale: Any = 1,
    noise: Tensor | None = None,
    rng: Seed = None,
    progress: bool = False,
) -> Tensor:
    """Sample the distribution that a denoiser describes.

    Parameters
    ----------
    denoiser : callable
        ``denoiser(u, sigma)`` gives E[X | u], for ``u`` of the given shape and a float ``sigma``.
    shape : tuple of int
        (n,) + event.
    convention : {"vp", "ve", "flow"}
        α is √(1 − σ²), 1 or 1 − σ.
    method : {"ode", "sde"}
        Deterministic or stochastic. Both are second order, with one call a step.
    steps : int, optional
        100 for ``"ode"`` and 200 for ``"sde"`` by default.
    sigma_min, sigma_max : float, optional
        By default the run starts at α = 0, or at σ = 1000 × ``scale`` for ``"ve"``, and stops
        where σ/α is a thousandth of ``scale``.
    center, scale : array_like, scalar or shape event
        The data's rough mean and spread.
    noise : ndarray or tensor, shape ``shape``, optional
        The standard normal starting points. With a tensor, the whole loop has its type and device.
    rng : int or numpy.random.Generator, optional
    progress : bool
        Whether to show a bar on standard error.

    Returns
    -------
    ndarray or tensor, shape ``shape``
        The denoised points at ``sigma_min``.
    """
    curve = convention_named(convention)
    lengths: Any = shape if np.iterable(shape) else (shape,)
    shape = tuple(whole_number("each length in shape", n, least=0) for n in lengths)
    check_result_size(shape[:1], math.prod(shape[1:]))
    center, scale = finite_array("center", center), finite_array("scale", scale)
    for name, array in [("center", center), ("scale", scale)]:
        if array.shape not in ((), shape[1:]):
            raise ValueError(
                f"{name} must be a scalar or have shape {shape[1:]}; found {array.shape}"
            )
    if scale.min() <= 0:
        raise ValueError(f"scale must be positive; found {scale.min()}")

    def signal(name: str, sigma: float) -> float:
        if positive_number(name, sigma) > curve.largest_sigma:
            raise ValueError(f"{name} must be at most 1 in this convention; found {sigma}")
        return curve.alpha(float(sigma)) / float(sigma)

    first = 1 / (_HIGHEST * scale.max()) if math.isinf(curve.largest_sigma) else 0.0
    first = first if sigma_max is None else signal("sigma_max", sigma_max)
    last = 1 / (_LOWEST * scale.min()) if sigma_min is None else signal("sigma_min", sigma_min)
    knee = _knee(scale, shape)
    sigmas = [1 / curve.norm(kappa, 1) for kappa in _schedule(first, last, knee, method, steps)]
    sigmas[0], sigmas[-1] = float(sigma_max or sigmas[0]), float(sigma_min or sigmas[-1])
    # α comes from the rounded σ, as it will inside the denoiser.
    levels = [_Level(sigma, curve.alpha(sigma)) for sigma in sigmas]
    if len(set(sigmas)) < len(sigmas):
        raise ValueError(
            f"at a scale of {scale.max():g} the noise levels are too close to 1 to tell apart; "
            "rescale the data, or use convention='ve'"
        )
    rng = np.random.default_rng(rng)
    u = _start(levels[0], shape, center, scale, noise, rng)
    return _solve(lambda u, sigma, _: denoiser(u, sigma), u, levels, knee, method, rng, progress)


def sample_model(
    denoiser: Callable[[Tensor, float, float], Tensor],
    shape: tuple[int, ...],
    *,
    center: Array,
    scale: Array,
    method: str,
    steps: int | None,
    sigma_min: float | None,
    noise: Tensor | None,
    rng: Seed,
    progress: bool,
) -> Tensor:
    """Sample a denoiser that takes α itself, and so has no limit on the data's scale."""
    # A constant coordinate sets no scale, and nor does a tilt that leaves one sample.
    varying = scale[scale > 1e-14 * np.abs(center) + 1e-100]
    scale = np.maximum(scale, varying.min() if varying.size else 1.0)
    last = 1 / (_LOWEST * scale.min())
    if sigma_min is not None:
        if positive_number("sigma_min", sigma_min) >= 1:
            raise ValueError(f"sigma_min must be below 1; found {sigma_min}")
        last = convention_named("vp").alpha(float(sigma_min)) / float(sigma_min)
    knee = _knee(scale, shape)
    signals = _schedule(0.0, last, knee, method, steps)
    levels = [_Level(1 / math.hypot(1, k), k / math.hypot(1, k)) for k in signals]
    rng = np.random.default_rng(rng)
    noise = noise if noise is None or is_tensor(noise) else finite_array("noise", noise)
    u = _start(levels[0], shape, center, scale, noise, rng)
    return _solve(denoiser, u, levels, knee, method, rng, progress)


def _knee(scale: Array, shape: tuple[int, ...]) -> float:
    """Give the σ/α above which no direction of the data shows, even if all vary together."""
    return _KNEE * float(np.linalg.norm(np.broadcast_to(scale, shape[1:]).ravel()))


def _schedule(
    first: float, last: float, knee: float, method: str, steps: int | None
) -> list[float]:
    """Give κ at each level, from ``first`` to ``last``."""
    default = _DEFAULT_STEPS[check_choice("method", method, _DEFAULT_STEPS)]
    steps = default if steps is None else whole_number("steps", steps, least=1)
    if last <= first:
        raise ValueError("sigma_min must be below sigma_max, the level where the run starts")
    times = np.linspace(math.asinh(knee * first), math.asinh(knee * last), steps + 1)
    return (np.sinh(times) / knee).tolist()


def _start(
    level: _Level,
    shape: tuple[int, ...],
    center: Array,
    scale: Array,
    noise: Tensor | None,
    rng: np.random.Generator,
) -> Tensor:
    """Draw the first state as if the data were Gaussian, which is exact at α = 0."""
    noise = rng.standard_normal(shape) if noise is None else floating("noise", noise)
    if tuple(noise.shape) != shape:
        raise ValueError(f"noise must have shape {shape}; found {tuple(noise.shape)}")
    if on_host(noise):
        finite_array("noise", noise)
    spread = np.hypot(level.alpha * scale, level.sigma)
    return like(level.alpha * center, noise) + like(spread, noise) * noise


def _solve(
    denoiser: Callable[[Tensor, float, float], Tensor],
    u: Tensor,
    levels: list[_Level],
    knee: float,
    method: str,
    rng: np.random.Generator,
    progress: bool,
) -> Tensor:
    def denoise(u: Tensor, level: _Level) -> Tensor:
        denoised = like(denoiser(u, *level), u)
        if denoised.shape != u.shape:
            raise ValueError(
                f"the denoiser must return the shape of u, {tuple(u.shape)}; "
                f"found {tuple(denoised.shape)}"
            )
        if on_host(denoised):
            finite_array(f"the denoiser's result at sigma = {level.sigma:g}", denoised)
        return denoised

    before = None
    with progress_bar(progress, "Sampling", len(levels) - 1) as advance:
        for now, then in pairwise(levels):
            kappa, next_kappa = now.alpha / now.sigma, then.alpha / then.sigma
            time, denoised = math.asinh(knee * kappa), denoise(u, now)
            target = denoised
            if before is not None:
                # The exact step averages the denoiser over κ, or over κ² when it is stochastic.
                ahead = _mean_time(knee * kappa, knee * next_kappa, method) - time
                target = denoised + (denoised - before[1]) * (ahead / (time - before[0]))
            before = time, denoised
            # At α = 0 the state is itself the fresh noise that a stochastic step needs.
            kept = kappa / next_kappa if method == "sde" and kappa else 1.0
            u = then.alpha * target + (kept * then.sigma / now.sigma) * (u - now.alpha * target)
            if kept < 1:
                fresh = like(rng.standard_normal(tuple(u.shape)), u)
                u = u + (then.sigma * math.sqrt(1 - kept**2)) * fresh
            advance(1)
    return denoise(u, levels[-1])


def _mean_time(low: float, high: float, method: str) -> float:
    """Give the time at the middle of a step in knee·κ, or in its square."""
    return math.asinh((low + high) / 2 if method == "ode" else math.hypot(low, high) / math.sqrt(2))
