"""Reverse diffusion.

A step is exact for a constant denoiser. Extrapolating the denoiser from the step before, in the
schedule's time, makes it second order.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from .._runtime.progress import progress_bar
from .._runtime.types import Array, Seed, Tensor
from .._validation.checks import check_result_size, finite_array, whole_number
from .._validation.tensors import epsilon, floating, is_tensor, like, on_host
from .conventions import convention_named
from .schedule import Level, Plan, function_levels, model_levels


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
        By default 100 for ``"ode"`` and 200 for ``"sde"``, or more over a wide range of σ.
    sigma_min, sigma_max : float, optional
        By default the run stops where σ/α is a thousandth of ``scale``. It starts at α = 0; or
        at a thousand times ``scale``, for ``"ve"`` and for data too large for the type.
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
    center, scale = np.broadcast_to(center, shape[1:]), np.broadcast_to(scale, shape[1:])
    plan, rng = Plan(method, steps, sigma_min, center, scale), np.random.default_rng(rng)
    noise = _starting_noise(noise, shape, rng)
    levels = function_levels(plan, curve, sigma_max, epsilon(noise))
    return _solve(lambda u, sigma, _: denoiser(u, sigma), noise, levels, plan, rng, progress)


def sample_model(
    denoiser: Callable[[Tensor, float, float], Tensor],
    shape: tuple[int, ...],
    plan: Plan,
    draws: Array,
    noise: Tensor | None,
    rng: Seed,
    progress: bool,
) -> Tensor:
    """Sample ``denoiser(u, sigma, alpha)``, given some exact draws from it."""
    # A constant coordinate sets no scale, and nor does a tilt that leaves one sample.
    varying = plan.scale[plan.scale > 1e-14 * np.abs(plan.center) + 1e-100]
    plan = plan._replace(scale=np.maximum(plan.scale, varying.min() if varying.size else 1.0))
    levels, rng = model_levels(plan, draws), np.random.default_rng(rng)
    noise = noise if noise is None or is_tensor(noise) else finite_array("noise", noise)
    return _solve(denoiser, _starting_noise(noise, shape, rng), levels, plan, rng, progress)


def _starting_noise(
    noise: Tensor | None, shape: tuple[int, ...], rng: np.random.Generator
) -> Tensor:
    noise = rng.standard_normal(shape) if noise is None else floating("noise", noise)
    if tuple(noise.shape) != shape:
        raise ValueError(f"noise must have shape {shape}; found {tuple(noise.shape)}")
    if on_host(noise):
        finite_array("noise", noise)
    return noise


def _solve(
    denoiser: Callable[[Tensor, float, float], Tensor],
    noise: Tensor,
    levels: list[Level],
    plan: Plan,
    rng: np.random.Generator,
    progress: bool,
) -> Tensor:
    def denoise(u: Tensor, level: Level) -> Tensor:
        denoised = like(denoiser(u, *level), u)
        if denoised.shape != u.shape:
            raise ValueError(
                f"the denoiser must return the shape of u, {tuple(u.shape)}; "
                f"found {tuple(denoised.shape)}"
            )
        if on_host(denoised):
            finite_array(f"the denoiser's result at sigma = {level.sigma:g}", denoised)
        return denoised

    # The first state is drawn as if the data were Gaussian, which is exact at α = 0.
    (sigma, alpha), knee, method, before = levels[0], plan.knee, plan.method, None
    u = like(alpha * plan.center, noise) + like(np.hypot(alpha * plan.scale, sigma), noise) * noise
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
