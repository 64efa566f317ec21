"""Reverse diffusion, for a function or for a model."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._runtime.types import Array, Seed, Tensor
from .._validation.checks import as_real, check_result_size, finite_array, whole_number
from .._validation.tensors import epsilon, floating, is_tensor, on_host
from .conventions import convention_named, in_convention, size_of, wants_alpha
from .sampler import Denoiser, Sampler, State
from .schedule import Level, Plan, function_levels, given_levels, model_levels, with_detail

# Beyond these shares of the scale, points are more than a percent or two too close together.
_TOO_WIDE, _TOO_NARROW = 20.0, 0.01
_MOST_RUNS = 6


def reverse_diffusion(
    denoiser: Callable[[Tensor, float], Tensor],
    shape: int | tuple[int, ...],
    *,
    convention: str = "vp",
    method: str = "ode",
    steps: int | None = None,
    sigma_min: float | None = None,
    sigma_max: float | None = None,
    center: Any = None,
    scale: Any = None,
    noise: Tensor | None = None,
    rng: Seed = None,
    progress: bool = False,
    sigmas: Any = None,
    return_path: bool = False,
) -> Tensor:
    """Sample the distribution that a denoiser describes.

    Parameters
    ----------
    denoiser : callable
        ``denoiser(u, sigma)`` gives E[X | u], for ``u`` of the given shape and a float ``sigma``.
        A model's own `denoise` is given the convention's α.
    shape : tuple of int
        (n,) + event.
    convention : {"vp", "ve", "flow"}
        α is √(1 − σ²), 1 or 1 − σ.
    method : {"ode", "sde"}
        Deterministic or stochastic. Both are second order, with one call a step.
    steps : int, optional
        By default 100 for ``"ode"`` and 200 for ``"sde"``, or more over a wide range of σ.
    sigma_min, sigma_max : float, optional
        By default the run stops where σ/α is a thousandth of ``scale``, or without that of a
        model's finest detail. It starts at α = 0; or at a thousand times ``scale``, for ``"ve"``
        and for data too large for the type.
    center, scale : array_like, scalar or shape event
        The data's rough mean and spread. A model's own `denoise` knows them. For any other function
        they start as 0 and 1, and the run is made again if its points are far from that size.
    noise : ndarray or tensor, shape ``shape``, optional
        The standard normal starting points. With a tensor, the whole loop is on its device. The
        denoiser and the result get its type, though the state is kept in at least float32.
    rng : int or numpy.random.Generator, optional
    progress : bool
        Whether to show a bar on standard error.
    sigmas : array_like, shape (L,), optional
        Descending levels, in place of ``steps``, ``sigma_min`` and ``sigma_max``. The last may be
        0, where the denoiser is not called.
    return_path : bool
        Whether to give the levels and the states too.

    Returns
    -------
    points : ndarray or tensor, shape ``shape``
        The denoised points at the last level.
    sigmas : ndarray, shape (L,)
        Only with ``return_path``.
    path : like ``points``, shape (L,) + ``shape``
        The state at each level. Only with ``return_path``.

    Examples
    --------
    >>> p = mcscore.GaussianMixture([3.0], variances=[0.25])
    >>> points = mcscore.reverse_diffusion(p.denoise, 4000, convention="flow", rng=0)
    >>> print(points.mean().round(1), points.std().round(1))
    3.0 0.5
    """
    curve, shape = convention_named(convention), array_shape("shape", shape)
    check_result_size(shape[:1], math.prod(shape[1:]))
    if sigmas is not None and any(value is not None for value in (steps, sigma_min, sigma_max)):
        raise ValueError(
            "sigmas takes the place of steps, sigma_min and sigma_max; leave those out"
        )
    known, rng = size_of(denoiser), np.random.default_rng(rng)
    if known is None or known[0].shape != shape[1:]:
        known = None
    usual = (0, 1) if known is None else (known[0], _without_zeros(*known[:2]))
    sizes = (
        _per_coordinate("center", center, usual[0], shape),
        _per_coordinate("scale", scale, usual[1], shape),
    )
    if sizes[1].size and sizes[1].min() <= 0:
        raise ValueError(f"scale must be positive; found {sizes[1].min()}")
    plan, f = Plan(method, steps, sigma_min, *sizes), in_convention(denoiser, convention)
    if known is not None and scale is None:
        plan = with_detail(plan, known[2])
    noise, given_alpha = (
        starting_noise(noise, shape, rng),
        known is not None and wants_alpha(denoiser),
    )

    def denoise(u: Tensor, level: Level, _: State) -> Tensor:
        return f(u, level.sigma, alpha=level.alpha) if given_alpha else f(u, level.sigma)

    # With the caller's own scale or levels, a run is as the caller asked.
    free = known is None and all(value is None for value in (scale, sigmas, sigma_max))
    for _ in range(_MOST_RUNS if free else 1):
        if sigmas is None:
            levels = function_levels(plan, curve, sigma_max, epsilon(noise), given_alpha)
        else:
            levels = given_levels(plan, curve, sigmas)
        sampler = Sampler(plan, levels)
        points, states = sampler.run(denoise, noise, rng, progress, return_path)
        if not free or (better := _resized(plan, points)) is None:
            break
        plan = better
    return sampler.with_path(points, states) if return_path else points


def _per_coordinate(name: str, value: Any, usual: Any, shape: tuple[int, ...]) -> Array:
    array = finite_array(name, usual if value is None else value)
    if array.shape not in ((), shape[1:]):
        raise ValueError(f"{name} must be a scalar or have shape {shape[1:]}; found {array.shape}")
    return np.broadcast_to(array, shape[1:])


def _without_zeros(center: Array, scale: Array) -> Array:
    """A constant coordinate sets no scale, and nor does a tilt that leaves one sample."""
    varying = scale[scale > 1e-14 * np.abs(center) + 1e-100]
    return np.maximum(scale, varying.min() if varying.size else 1.0)


def _resized(plan: Plan, points: Tensor) -> Plan | None:
    """Give a plan that suits the points, if the one that made them did not."""
    if not on_host(points) or not math.prod(points.shape):
        return None
    x = as_real("the points", points).astype(float)
    mean, spread = x.mean(axis=0), x.std(axis=0)
    # Too small a scale shrinks the points, so a new one errs on the large side.
    reach = np.hypot(mean - plan.center, spread)
    if (reach > _TOO_WIDE * plan.scale).any():
        # Wide data may still have fine detail, so the run ends where it did.
        return plan._replace(center=mean, scale=np.maximum(plan.scale, reach), detail=plan.finest)
    varies = spread > 100 * epsilon(points) * np.abs(mean)
    if plan.sigma_min is None and varies.any() and (spread < _TOO_NARROW * plan.scale).all():
        return plan._replace(center=mean, scale=plan.scale * _TOO_NARROW)
    return None


def array_shape(name: str, shape: Any) -> tuple[int, ...]:
    """Give a shape, which as in NumPy may be one number."""
    lengths = shape if np.iterable(shape) else (shape,)
    return tuple(whole_number(f"each length in {name}", n, least=0) for n in lengths)


def sample_model(
    denoiser: Denoiser,
    shape: tuple[int, ...],
    plan: Plan,
    draws: Array,
    noise: Tensor | None,
    rng: Seed,
    progress: bool,
) -> Tensor:
    """Sample a model, given some exact draws from it."""
    plan = plan._replace(scale=_without_zeros(plan.center, plan.scale))
    levels, rng = model_levels(with_detail(plan, draws)), np.random.default_rng(rng)
    noise = noise if noise is None or is_tensor(noise) else finite_array("noise", noise)
    return Sampler(plan, levels).run(denoiser, starting_noise(noise, shape, rng), rng, progress)[0]


def starting_noise(
    noise: Tensor | None, shape: tuple[int, ...], rng: np.random.Generator
) -> Tensor:
    """Check the caller's noise, or draw some."""
    noise = rng.standard_normal(shape) if noise is None else floating("noise", noise)
    if tuple(noise.shape) != shape:
        raise ValueError(f"noise must have shape {shape}; found {tuple(noise.shape)}")
    if on_host(noise):
        finite_array("noise", noise)
    return noise
