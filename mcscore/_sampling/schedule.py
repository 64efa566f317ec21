"""The noise levels that reverse diffusion passes through.

Time is t = asinh(knee·κ), where κ = α/σ. It is 0 for pure noise, where the denoiser is smooth
in κ, and grows like log κ once the data show. Steps are even in t.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .._runtime.types import Array
from .._validation.checks import check_choice, finite_array, positive_number, whole_number
from .conventions import Convention, convention_named

# Enough that the bias is below the Monte-Carlo error of 20,000 samples.
_DEFAULT_STEPS = {"ode": 100, "sde": 200}
# Far past any gain, and the levels still fit in memory.
MOST_STEPS = 10**7
# Data with detail at many scales take longer than this, and get more steps in proportion.
_USUAL_TIME = 12.0
# Values of σ/α, in units of the data's spread.
_KNEE = 4.0  # above 1, so that a spread given too small does little harm
_LOWEST = 1e-3
_HIGHEST = 1e3  # where the run cannot start at α = 0


class Level(NamedTuple):
    """One noise level."""

    sigma: float
    alpha: float


class Plan(NamedTuple):
    """What the caller asks of a run."""

    method: str
    steps: int | None
    sigma_min: float | None
    center: Array  # event
    scale: Array  # event
    least_knee: float = 0.0
    detail: float = math.inf  # the size of anything in the data that is finer than their scale

    @property
    def finest(self) -> float:
        """The smallest size that a run must resolve."""
        return min(float(self.scale.min()), self.detail)

    @property
    def knee(self) -> float:
        """The σ/α above which no direction of the data shows, even if all vary together."""
        return max(_KNEE * float(np.linalg.norm(self.scale.ravel())), self.least_knee)


def function_levels(
    plan: Plan,
    curve: Convention,
    sigma_max: float | None,
    epsilon: float,
    given_alpha: bool = False,
) -> list[Level]:
    """Give levels on a convention's curve, for states with the given machine epsilon.

    A denoiser that is ``given_alpha`` can tell levels apart even where σ rounds to 1.
    """
    widest, sigma_min = plan.scale.max(), plan.sigma_min
    # At α = 0 a tilted denoiser adds s = √ε, which moves the mean by this many spreads.
    shift = math.sqrt(epsilon) * widest * (np.abs(plan.center).max() + widest)
    first = 1 / (_HIGHEST * widest) if math.isinf(curve.largest_sigma) or shift > 0.05 else 0.0
    first = first if sigma_max is None else _signal("sigma_max", sigma_max, curve)
    last = 1 / (_LOWEST * plan.finest)
    last = last if sigma_min is None else _signal("sigma_min", sigma_min, curve)
    signals = _signals(plan, first, last)
    sigmas = [curve.sigma_at(kappa) for kappa in signals]
    sigmas[0], sigmas[-1] = float(sigma_max or sigmas[0]), float(sigma_min or sigmas[-1])
    if len(set(sigmas)) < len(sigmas):
        if given_alpha:
            return [Level(s, s * kappa) for s, kappa in zip(sigmas, signals, strict=True)]
        raise ValueError(
            f"at a scale of {widest:g} the noise levels are too close to 1 to tell apart; "
            "rescale the data, or use convention='ve'"
        )
    # α comes from the rounded σ, as it will inside the denoiser.
    return [Level(sigma, curve.alpha(sigma)) for sigma in sigmas]


def given_levels(plan: Plan, curve: Convention, sigmas: Any) -> list[Level]:
    """Give the caller's own levels, of which the last may be 0."""
    check_choice("method", plan.method, _DEFAULT_STEPS)
    sigmas = finite_array("sigmas", sigmas)
    if sigmas.ndim != 1 or not sigmas[:1].any() or (np.diff(sigmas) >= 0).any():
        found = np.array2string(sigmas, threshold=8)
        raise ValueError(f"sigmas must be a list of descending levels; found {found}")
    return list(map(Level, sigmas.tolist(), curve.checked_alpha(sigmas).tolist()))


def model_levels(plan: Plan) -> list[Level]:
    """Give levels for a model that takes α itself, and so has no limit on the data's scale."""
    last = 1 / (_LOWEST * plan.finest)
    if plan.sigma_min is not None:
        last = _signal("sigma_min", plan.sigma_min, convention_named("vp"))
    return [Level(1 / math.hypot(1, k), k / math.hypot(1, k)) for k in _signals(plan, 0.0, last)]


def with_detail(plan: Plan, draws: Array) -> Plan:
    """Look in exact draws (n, d) for detail far below the scale."""
    finest = min(_narrowest_mode(draws), _thinnest_direction(draws))
    return plan._replace(detail=finest) if finest < plan.finest / 8 else plan


def _narrowest_mode(draws: Array) -> float:
    """Give the width of narrow modes in any coordinate, or of the bulk beside an outlier."""
    ordered, run = np.sort(draws, axis=0), len(draws) // 20
    # The densest twentieth of a normal distribution is an eighth of its spread wide.
    widths = 8 * (ordered[run:] - ordered[:-run])
    densest = widths[widths > 1e-12 * np.abs(ordered[run:])].min(initial=math.inf)
    # Many modes show only in the gaps, of which a normal's shortest tenth are under 0.33 / n.
    gaps = np.diff(ordered, axis=0)
    gaps[gaps <= 1e-12 * np.abs(ordered[1:])] = math.inf
    return float(min(densest, 3 * len(draws) * np.sort(gaps, axis=0)[2 * run].min()))


def _thinnest_direction(draws: Array) -> float:
    """Give the least spread in any direction that has one, if the draws are enough to show it."""
    if 2 * draws.shape[1] > len(draws):
        return math.inf
    spreads = np.linalg.svd(draws - draws.mean(axis=0), compute_uv=False) / math.sqrt(len(draws))
    return float(spreads[spreads > 1e-12 * np.abs(draws).max()].min(initial=math.inf))


def _signal(name: str, sigma: float, curve: Convention) -> float:
    if positive_number(name, sigma) > curve.largest_sigma:
        raise ValueError(f"{name} must be at most 1 in this convention; found {sigma}")
    return curve.alpha(float(sigma)) / float(sigma)


def _signals(plan: Plan, first: float, last: float) -> list[float]:
    """Give κ at each level, from ``first`` to ``last``."""
    if last <= first:
        raise ValueError("sigma_min must be below sigma_max, the level where the run starts")
    start, stop = math.asinh(plan.knee * first), math.asinh(plan.knee * last)
    steps = _DEFAULT_STEPS[check_choice("method", plan.method, _DEFAULT_STEPS)]
    steps = round(steps * max(1, (stop - start) / _USUAL_TIME))
    steps = steps if plan.steps is None else whole_number("steps", plan.steps, least=1)
    if steps > MOST_STEPS:
        raise ValueError(f"asked for {steps:,} steps, and the limit is {MOST_STEPS:,}")
    return (np.sinh(np.linspace(start, stop, steps + 1)) / plan.knee).tolist()
