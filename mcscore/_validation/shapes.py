"""Lines up queries, noise levels and tilts with a model's event shape."""

import math
from typing import Any

import numpy as np

from .._runtime.types import Array
from .checks import (
    LARGEST_VALUE,
    MOST_TILTS,
    as_real,
    check_finite,
    first_offender,
    nonnegative_array,
)

Shape = tuple[int, ...]


def batch_shape(name: str, shape: Shape, event: Shape, count: int | None) -> Shape:
    """Take the event shape off the end of ``shape``. ``count`` is the number of samples."""
    split = len(shape) - len(event)
    if split >= 0 and shape[split:] == event:
        return shape[:split]
    message = f"{name} has shape {shape}, which must end with the event shape {event}"
    if count is not None:
        message += f" of samples with shape {(count, *event)}"
        if len(event) == 1 and shape[-1:] == (count,):
            message += "; axis 0 must count the samples, so transpose them (samples.T)"
        elif len(event) > 1 and shape[1 - len(event) :] == event[1:]:
            merged = ", ".join(map(str, (-1, *event[1:])))
            message += f"; merge the chain and draw axes with samples.reshape({merged})"
    raise ValueError(message)


def broadcast_shapes(**shapes: Shape) -> Shape:
    """Broadcast named shapes together."""
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        found = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(f"these shapes do not broadcast together: {found}") from None


def level_shape(name: str, shape: Shape, u: Shape, event_axes: int) -> Shape:
    """Give a noise level's shape without the axes that only line it up with the event's."""
    if not (event_axes and shape):
        return shape
    if set(shape[-event_axes:]) == {1}:
        return shape[:-event_axes] if len(shape) == len(u) else shape
    like_u = all(n in (1, m) for n, m in zip(shape[::-1], u[::-1], strict=False))
    if like_u and max(len(u) - event_axes, 1) < len(shape) <= len(u):
        raise ValueError(
            f"{name} is one number for each query, not for each coordinate; found shape {shape} "
            f"for u of shape {u}"
        )
    return shape


def noise_levels(sigma: Any, alpha: Any, u: Shape = (), event_axes: int = 0) -> tuple[Array, Array]:
    """Give σ and α as arrays that broadcast, without axes that only line up with the event's."""

    def level(name: str, value: Any) -> Array:
        array = nonnegative_array(name, value)
        return array.reshape(level_shape(name, array.shape, u, event_axes))

    sigma = level("sigma", sigma)
    if alpha is None:
        if sigma.size and sigma.max() > 1:
            raise ValueError(
                f"sigma must be in [0, 1] when alpha is None; {first_offender(sigma, sigma > 1)}. "
                "Pass alpha=1 for the variance-exploding form"
            )
        return sigma, np.sqrt((1 - sigma) * (1 + sigma))
    alpha = level("alpha", alpha)
    if sigma.shape != alpha.shape:
        broadcast_shapes(sigma=sigma.shape, alpha=alpha.shape)
    if (sigma + alpha < 1 / LARGEST_VALUE).any():
        raise ValueError(f"sigma and alpha must not both be 0, or under {1 / LARGEST_VALUE:g}")
    return sigma, alpha


def tilts(v: Any, s: Any, event: Shape, ratios: Shape = ()) -> tuple[Array, Array]:
    """Give v and s with the tilts' shape, in which v has d more. Log ratios broadcast with them."""
    v, s = as_real("v", v), as_real("s", s)
    axes = max(v.ndim - len(event), 0)
    if v.ndim and v.shape[axes:] != event:
        raise ValueError(
            f"v must be a scalar, have the event shape {event}, or have more axes in front "
            f"for the tilts; found shape {v.shape}"
        )
    named = {"v's tilts": v.shape[:axes] or (1,), "s": s.shape}
    shape = broadcast_shapes(**named, **({"log_ratio's tilts": ratios} if ratios else {}))
    if (count := math.prod(shape)) > MOST_TILTS:
        raise ValueError(f"asked for {count:,} tilts, and the limit is {MOST_TILTS:,}")
    v = np.broadcast_to(check_finite("v", v).astype(np.float64), shape + event)
    return v.reshape(*shape, math.prod(event)), np.broadcast_to(nonnegative_array("s", s), shape)


def one_tilt(v: Any, s: Any, event: Shape) -> tuple[Array, float]:
    """Give one tilt, as an array (d,) and a number."""
    v, s = as_real("v", v), as_real("s", s)
    if v.shape not in ((), event):
        raise ValueError(f"v must be a scalar or have the event shape {event}; found {v.shape}")
    if s.ndim:
        raise ValueError(f"s must be one number; found shape {s.shape}. For several, use sweep")
    v, s = tilts(v, s, event)
    return v[0], float(s[0])
