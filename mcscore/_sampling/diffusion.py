"""Reverse diffusion, for a function or for a model."""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .._runtime.types import Array, Seed, Tensor
from .._validation.checks import check_result_size, finite_array, whole_number
from .._validation.tensors import epsilon, floating, is_tensor, on_host
from .conventions import convention_named, in_convention
from .sampler import Denoiser, Sampler
from .schedule import Plan, function_levels, given_levels, model_levels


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
        By default the run stops where σ/α is a thousandth of ``scale``. It starts at α = 0; or
        at a thousand times ``scale``, for ``"ve"`` and for data too large for the type.
    center, scale : array_like, scalar or shape event
        The data's rough mean and spread.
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
    curve, denoiser = convention_named(convention), in_convention(denoiser, convention)
    shape = array_shape("shape", shape)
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
    noise = starting_noise(noise, shape, rng)
    if sigmas is None:
        levels = function_levels(plan, curve, sigma_max, epsilon(noise))
    elif any(value is not None for value in (steps, sigma_min, sigma_max)):
        raise ValueError(
            "sigmas takes the place of steps, sigma_min and sigma_max; leave those out"
        )
    else:
        levels = given_levels(plan, curve, sigmas)
    check_result_size((len(levels) * return_path, *shape[:1]), math.prod(shape[1:]), noise.itemsize)
    points, states = Sampler(plan, levels).run(
        lambda u, level, _: denoiser(u, level.sigma), noise, rng, progress, return_path
    )
    if not return_path:
        return points
    states += [points] * (len(levels) - len(states))
    path: Tensor = sys.modules["torch"].stack(states) if is_tensor(points) else np.array(states)
    if is_tensor(points) and not points.requires_grad:
        path = path.detach()  # its graph would leave the denoiser out
    return points, np.array([level.sigma for level in levels]), path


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
    # A constant coordinate sets no scale, and nor does a tilt that leaves one sample.
    varying = plan.scale[plan.scale > 1e-14 * np.abs(plan.center) + 1e-100]
    plan = plan._replace(scale=np.maximum(plan.scale, varying.min() if varying.size else 1.0))
    levels, rng = model_levels(plan, draws), np.random.default_rng(rng)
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
