"""Turns SPECs into numbers, tilts and grids, refusing absurd sizes before making them."""

import math

import numpy as np

from .._runtime.types import Array
from .._sums.bulk import far_off
from .._validation.checks import LARGEST_VALUE, MOST_TILTS
from .selection import Samples

MOST_POINTS = 4_000_000
_GRID = {1: 101, 2: 25}
_SCATTERED_POINTS = 256


def parse_spec(option: str, text: str, usage: str = "") -> Array:
    """Read a number, a list ``a,b,c``, or ``low:high:count``. ``usage`` is for anything else."""
    parts = text.split(":")
    try:
        numbers = [float(part) for part in (parts[:2] if len(parts) == 3 else text.split(","))]
        count = int(parts[2]) if len(parts) == 3 else len(numbers)
        if count < 1 or not np.isfinite(numbers).all():
            raise ValueError
    except ValueError:
        raise ValueError(
            usage
            or f"{option} takes a finite number, a list a,b,c or low:high:count; found {text!r}"
        ) from None
    if abs(largest := max(numbers, key=abs)) > LARGEST_VALUE:
        raise ValueError(f"{option} has {largest:g}, and the limit is {LARGEST_VALUE:g} in size")
    if count > MOST_TILTS:
        raise ValueError(f"{option} asks for {count:,} values, and the limit is {MOST_TILTS:,}")
    return np.linspace(numbers[0], numbers[1], count) if len(parts) == 3 else np.array(numbers)


def parse_levels(text: str | None) -> Array:
    """Read ``--quantiles``, which may be absent."""
    levels = np.empty(0) if text is None else parse_spec("--quantiles", text)
    if ((levels < 0) | (levels > 1)).any():
        raise ValueError(
            f"--quantiles takes numbers from 0 to 1, such as 0.05,0.95; found {text!r}"
        )
    return levels


def parse_sigmas(text: str) -> Array:
    """Read ``--sigma``."""
    sigmas = parse_spec("--sigma", text)
    if (bad := (sigmas <= 0) | (sigmas > 1)).any():
        raise ValueError(f"--sigma must be above 0 and at most 1; found {sigmas[bad][0]:g}")
    return sigmas


def parse_slopes(v_specs: list[str]) -> list[tuple[str, Array]]:
    """Read each ``--v`` as a name and its values."""
    slopes = []
    for text in v_specs:
        name, equals, spec = text.rpartition("=")
        if not equals:
            raise ValueError(f"--v takes NAME=SPEC, such as tau=-1:1:5; found {text!r}")
        slopes.append((name, parse_spec("--v", spec)))
    return slopes


def combine_tilts(
    samples: Samples, slopes: list[tuple[str, Array]], s: Array
) -> tuple[Array, Array, list[int]]:
    """Give every combination as v (T, d) and s (T,), and the coordinates that were named."""
    ranges: dict[int, Array] = {}
    for name, values in slopes:
        if (k := samples.position(name)) in ranges:
            raise ValueError(f"--v names {name.strip()!r} twice; give it one list of values")
        ranges[k] = values
    count = len(s) * math.prod(map(len, ranges.values()))
    d = len(samples.names)
    v, repeats = np.zeros((count, d)), count
    for k, values in ranges.items():
        repeats //= len(values)
        v[:, [k] if k < d else np.s_[:]] += np.resize(values.repeat(repeats), count)[:, None]
    # Any pixel that has no tilt of its own shows the one that they all have.
    other = next((k for k in range(d) if k not in ranges), 0)
    return v, np.resize(s, count), list(dict.fromkeys(k if k < d else other for k in ranges))


def count_points(d: int, grid: int | None) -> int:
    """Count the default points."""
    count = (grid or _GRID[d]) ** d if d <= 2 else grid or _SCATTERED_POINTS
    if count > MOST_POINTS:
        raise ValueError(f"--grid asks for {count:,} points, and the limit is {MOST_POINTS:,}")
    return count


def noised_limits(draws: Array, sigmas: Array) -> list[tuple[float, float]]:
    """Give a range on each axis that holds nearly all the samples, at every noise level."""
    low, high = np.nanquantile(np.where(far_off(draws), np.nan, draws), [0.002, 0.998], axis=0)
    sigma, alpha = sigmas[:, None], np.sqrt(1 - sigmas**2)[:, None]
    ends = (alpha * low - 2.5 * sigma).min(axis=0), (alpha * high + 2.5 * sigma).max(axis=0)
    return list(zip(*ends, strict=True))


def default_points(draws: Array, sigmas: Array, grid: int | None) -> Array:
    """Give a grid for one or two columns, and otherwise noised draws."""
    d = draws.shape[1]
    count = count_points(d, grid)
    if d <= 2:
        axes = [np.linspace(*ends, grid or _GRID[d]) for ends in noised_limits(draws, sigmas)]
        return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(count, d)
    rng, sigma = np.random.default_rng(0), np.resize(sigmas, count)[:, None]
    return np.sqrt(1 - sigma**2) * rng.choice(draws, count) + sigma * rng.standard_normal(
        (count, d)
    )
