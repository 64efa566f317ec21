"""The steps of reverse diffusion, over an explicit state.

A step is exact for a constant denoiser. Extrapolating the denoiser from the step before, in the
schedule's time, makes it second order.
"""

import math
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._runtime.progress import progress_bar
from .._runtime.types import Array, Tensor
from .._validation.checks import check_result_size, finite_array
from .._validation.tensors import at_least_single, is_tensor, like, on_host
from .schedule import Level, Plan


class State(NamedTuple):
    """Points at one of the levels."""

    u: Tensor
    level: int = 0
    denoised: Tensor | None = None  # at the level before. Without it, a step is first order


# From the points in the noise's own type, their level, and their state.
Denoiser = Callable[[Tensor, Level, State], Tensor]
# Acts between steps: from a state and its denoised points, those to go on with.
Carry = Callable[[State, Tensor], tuple[State, Tensor]]


class Sampler(NamedTuple):
    """Takes points down the levels, of which a last at σ = 0 needs no step."""

    plan: Plan
    levels: list[Level]

    def init(self, noise: Tensor) -> State:
        """Draw the first state as if the data were Gaussian, which is exact at α = 0."""
        # In half precision a step can be smaller than the state's rounding.
        noise, (sigma, alpha) = at_least_single(noise), self.levels[0]
        spread = np.hypot(alpha * self.plan.scale, sigma)
        return State(like(alpha * self.plan.center, noise) + like(spread, noise) * noise)

    def step(self, state: State, denoised: Tensor, rng: np.random.Generator) -> State:
        """Go to the next level, given the state's denoised points."""
        (now, then), stochastic = (
            self.levels[state.level : state.level + 2],
            self.plan.method == "sde",
        )
        low, high, target = self._signal(now), self._signal(then), denoised
        if state.denoised is not None:
            # The exact step averages the denoiser over κ, or over κ² when it is stochastic.
            middle = math.hypot(low, high) / math.sqrt(2) if stochastic else (low + high) / 2
            time, before = math.asinh(low), math.asinh(self._signal(self.levels[state.level - 1]))
            ahead = (math.asinh(middle) - time) / (time - before)
            target = denoised + (denoised - state.denoised) * ahead
        # At α = 0 the state is itself the fresh noise that a stochastic step needs.
        kept = low / high if stochastic and low else 1.0
        u = then.alpha * target + (kept * then.sigma / now.sigma) * (state.u - now.alpha * target)
        if kept < 1:
            fresh = like(rng.standard_normal(tuple(u.shape)), u)
            u = u + (then.sigma * math.sqrt(1 - kept**2)) * fresh
        return State(u, state.level + 1, denoised)

    def _signal(self, level: Level) -> float:
        return self.plan.knee * (level.alpha / level.sigma)

    def run(
        self,
        denoiser: Denoiser,
        noise: Tensor,
        rng: np.random.Generator,
        progress: bool,
        record: bool = False,
        carry: Carry | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        """Give the denoised points at the last level, and if ``record`` the points at each."""
        size = math.prod(noise.shape[1:])
        check_result_size((len(self.levels) * record, *noise.shape[:1]), size, noise.itemsize)
        state, path, last = self.init(noise), [], len(self.levels) - 1 - (not self.levels[-1].sigma)
        with progress_bar(progress, "Sampling", last) as advance:
            while True:
                u, level = like(state.u, noise), self.levels[state.level]
                denoised = _checked(like(denoiser(u, level, state), state.u), u, level)
                if carry is not None:
                    state, denoised = carry(state, denoised)
                path += [like(state.u, noise)] * record
                if state.level == last:
                    return like(denoised, noise), path
                state = self.step(state, denoised, rng)
                advance(1)

    def with_path(self, points: Tensor, states: list[Tensor]) -> tuple[Tensor, Array, Tensor]:
        """Give a recorded run's points, its levels, and its states as one array."""
        states = states + [points] * (len(self.levels) - len(states))
        path: Tensor = sys.modules["torch"].stack(states) if is_tensor(points) else np.array(states)
        if is_tensor(points) and not points.requires_grad:
            path = path.detach()  # its graph would leave the denoiser out
        return points, np.array([level.sigma for level in self.levels]), path


def _checked(denoised: Tensor, u: Tensor, level: Level) -> Tensor:
    if denoised.shape != u.shape:
        raise ValueError(
            f"the denoiser must return the shape of u, {tuple(u.shape)}; "
            f"found {tuple(denoised.shape)}"
        )
    if on_host(denoised):
        finite_array(f"the denoiser's result at sigma = {level.sigma:g}", denoised)
    return denoised
