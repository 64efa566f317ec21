"""Tilts a network, which cannot be asked about the far points that v leads to at high noise.

Write G_v for the denoiser under the whole tilt, by the exact map, and G_0 for that without v.
The exact map takes over at the hand-over level, where σ′/α′ = max(reach/|v|, 1). There a point u is
carried to u + αΔ, by the Δ that keeps its predicted noise:

    Δ = G_v(u + αΔ) − G_0(u)

Above that level, G_v(u) is taken to be G_0(u − αΔ) + Δ. Its Δ is the one that would carry a point
to where u is heading, so the two forms meet at the hand-over. For a Gaussian, Δ is Cov·v and all
this is exact.

Δ cannot move a point between modes that are many noise deviations apart. So where the data are wide
along v, a sampler carries in stages, while the noise still joins the modes. Each stage adds as much
of v as is then within reach, and G_0 has what the earlier ones added. One call with that much of v
shows whether stages must begin.
"""

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._runtime.types import Tensor
from .._sampling.sampler import Sampler, State
from .._sampling.schedule import Level
from .._validation.reliability import ReliabilityWarning, depth_of_user
from .._validation.tensors import (
    at_least_single,
    inner,
    is_compiling,
    is_constant,
    is_readable,
    is_tensor,
    like,
    lined_up,
    where,
    whole_or_eager,
    widen,
)
from .exact_map import Tilt, as_given, levels_like
from .fixed_point import Precision, fixed_point

# The α′/σ′ of the lowest hand-over. With less noise, points have already chosen their modes.
_LAST_SIGNAL = 1.0
# The least ratio of α/σ between two levels that give a slope. Closer ones would magnify rounding.
_PROBE = 1.08
# Points begin to choose their modes when the part of v that is within reach would move a denoised
# point by this many noise deviations. Fewer than `_MANY` may all miss the ridge, so less counts.
_CHOOSING, _MANY = 0.5, 25
_LEAST_PULL = 1e-5  # so that a probe comes at least each time α′/σ′ grows 18-fold
_STAGE = 2.0  # the ratio of (α′/σ′)² between early moves. At 4, weights are up to twice as far out
_LAST_START = 0.5  # as α′/σ′. Data that choose later are narrow enough for the hand-over alone
# Δ takes too few points over a gap of this many noise deviations. Say so if this share is left.
_GAP, _LEFT_BEHIND = 2.5, 0.1

# A denoiser or score at (u, σ), under a tilt by the exact map.
Exact = Callable[[Tensor, Any, Tilt], Tensor]


class Unsettled:
    """Warns that Δ was not found: once, however many steps a sampler takes."""

    warned = False

    def __call__(self) -> None:
        if not self.warned:
            self.warned = True
            warnings.warn(
                "the move to the tilted distribution did not settle for some points, so they may "
                "not follow it. The tilt may lead beyond what the network has learned, or need "
                "more than half precision; make v smaller, or use float32",
                ReliabilityWarning,
                stacklevel=depth_of_user(),
            )


class Steering(NamedTuple):
    """A denoiser, and a tilt to apply within its reach."""

    exact: Exact
    tilt: Tilt
    precision: Precision
    applied: Any = 0  # the part of v that G_0 has

    def run(
        self,
        sampler: Sampler,
        noise: Tensor,
        rng: np.random.Generator,
        progress: bool,
        record: bool,
    ) -> tuple[Tensor, list[Tensor], bool]:
        """Run a sampler, and carry its points at the hand-over and any earlier stages.

        Also say whether a move left many points behind a gap that some crossed.
        """
        levels, shape, whole = sampler.levels, tuple(noise.shape), self.tilt
        crossing, ahead = carrying_level(levels, shape, whole)
        tilt, due, behind = whole if crossing < 0 else without_v(whole), 0.0, False

        def denoiser(_: Tensor, level: Level, state: State) -> Tensor:
            # Not the rounded points, whose G_0 would differ by an error that Δ magnifies.
            return self.exact(state.u, level.sigma, tilt)

        def carry(state: State, denoised: Tensor) -> tuple[State, Tensor]:
            nonlocal tilt, due, behind
            if state.level > crossing:
                return state, denoised
            applied, level = tilt.v, levels[state.level]
            signal, staged = _signal(level, whole), tilt.has_v
            if state.level == crossing:
                tilt = whole
            elif due < signal < _last_stage(levels[crossing], whole, staged):
                part = _within_reach(shape, level, whole)
                pull = 1.0  # data that have needed one stage need the rest
                if not staged:
                    pull = _pull(self.exact(state.u, level.sigma, part) - denoised, level, whole)
                # A Gaussian's pull grows as the signal, and a far mode's faster. So go half way.
                due = max(_STAGE, pull**-0.5) * signal
                if pull < 1:
                    return state, denoised
                tilt = part
            else:
                return state, denoised
            stage = self._replace(tilt=tilt, applied=applied)
            state, after = stage.carry(
                state, denoised, levels[state.level :], ahead and tilt is whole
            )
            behind = behind or _leaves_many_behind(denoised, after, level, whole)
            return state, after

        points, states = sampler.run(denoiser, noise, rng, progress, record, carry)
        return points, states, behind

    def carry(
        self, state: State, denoised: Tensor, levels: list[Level], ahead: bool
    ) -> tuple[State, Tensor]:
        """Give a sampler's state and G_0 as they are under the tilt, at the first of ``levels``."""
        (sigma, alpha), u = levels[0], state.u
        if ahead:
            point, lower = self._heading(u, sigma, denoised)
            change = self._shift_from(point, lower, self.exact(point, lower, self._before))
            u = u + alpha * change
        else:
            shift = self._shift_from(u, sigma, denoised)
            u = u + alpha * (shift + self._lag(u, denoised, shift, levels))
            change = self.exact(u, sigma, self.tilt) - denoised
        before = None if state.denoised is None else state.denoised + change
        return State(u, state.level, before), denoised + change

    def untilt(self, u: Tensor, sigma: Any) -> tuple[Tensor, Tilt, Tensor | None]:
        """Give u − αΔ, the tilt that is left for the exact map, and Δ if any point has one."""
        if self.tilt.reach is None or not self.tilt.has_v:
            return u, self.tilt, None
        if is_compiling():
            return whole_or_eager(Steering._untilt, self, u, sigma)
        return self._untilt(u, sigma)

    def denoise(self, u: Tensor, sigma: Any) -> Tensor:
        """Give G_v(u), at any level."""
        u, rest, shift = self.untilt(u, sigma)
        denoised = self.exact(u, sigma, rest)
        return denoised if shift is None else denoised + shift

    def _untilt(self, u: Tensor, sigma: Any) -> tuple[Tensor, Tilt, Tensor | None]:
        above, rest = _hand_over(u, sigma, self.tilt)[0], without_v(self.tilt)
        if is_readable(above) and not above.any():
            return u, self.tilt, None
        u = at_least_single(u)
        shift = self._shift_to(*self._heading(u, sigma, self.exact(u, sigma, rest)), above)
        if not (is_readable(above) and above.all()):
            wide = widen("u", u)
            rest = rest._replace(v=like(widen("v", self.tilt.v), wide) * lined_up(~above, wide))
        return u - levels_like(u, sigma, self.tilt.convention)[1] * shift, rest, shift

    @property
    def _before(self) -> Tilt:
        return self.tilt._replace(v=self.applied)

    def _heading(self, u: Tensor, sigma: Any, denoised: Tensor) -> tuple[Tensor, Any]:
        """Give the query that a first-order step would reach at the hand-over, if that is lower."""
        curve, lower = self.tilt.convention, _hand_over(u, sigma, self.tilt)[1]
        (level, alpha), (end, signal) = levels_like(u, sigma, curve), levels_like(u, lower, curve)
        return signal * denoised + end / where(level > 0, level, 1) * (u - alpha * denoised), lower

    def _shift_from(self, u: Tensor, sigma: Any, denoised: Tensor) -> Tensor:
        """Give the Δ that carries ``u``, from G_0(u)."""
        return self._solve(lambda move: self.exact(u + move, sigma, self.tilt) - denoised, u, sigma)

    def _shift_to(self, u: Tensor, sigma: Any, wanted: Tensor) -> Tensor:
        """Give the Δ that carries a point to ``u``, or 0 where none is ``wanted``."""
        tilted, rest = self.exact(u, sigma, self.tilt), self._before
        share = lined_up(wanted, u)
        return self._solve(
            lambda move: share * (tilted - self.exact(u - move, sigma, rest)), u, sigma
        )

    def _solve(self, difference: Callable[[Tensor], Tensor], u: Tensor, sigma: Any) -> Tensor:
        """Give the Δ that equals ``difference``(αΔ)."""
        level, alpha = levels_like(u, sigma, self.tilt.convention)
        level = where(level > 0, level, 1)

        def residual(shift: Tensor) -> Tensor:
            return difference(alpha * shift) - shift

        return fixed_point(residual, u / level, alpha / level, self.precision)

    def _lag(self, u: Tensor, denoised: Tensor, shift: Tensor, levels: list[Level]) -> Tensor:
        """Give what Δ misses where the tilt changes the distribution's shape.

        Two runs from the same noise are apart by the mean of G_v − G_0 over κ = α/σ so far, and Δ
        is only its last value. So find it again at a later level, and extrapolate back in arctan κ,
        which levels off as a denoised point does. For a Gaussian it is constant.
        """
        sigma, alpha = levels[0]
        probes = (level for level in levels if level.alpha * sigma > _PROBE * alpha * level.sigma)
        if (later := next(probes, None)) is None or not (alpha and later.sigma):
            return 0
        last = self.exact(u + alpha * shift, sigma, self.tilt) - denoised  # Δ, and its residual
        u = later.alpha * denoised + later.sigma / sigma * (u - alpha * denoised)
        tilted = self.exact(u + later.alpha * shift, later.sigma, self.tilt)
        growth = tilted - self.exact(u, later.sigma, self._before) - last
        signal = alpha / sigma
        behind = math.log1p(signal**2) / (2 * signal)  # arctan κ, less its mean so far
        return -growth * (behind / (math.atan(later.alpha / later.sigma) - math.atan(signal)))


def without_v(tilt: Tilt) -> Tilt:
    """Give the part of a tilt that the exact map applies at every level."""
    return tilt._replace(v=0)


def carrying_level(levels: list[Level], shape: tuple[int, ...], tilt: Tilt) -> tuple[int, bool]:
    """Give the level at which a sampler carries its points, and whether it must look ahead there.

    It is −1 if the exact map serves from the start.
    """
    if tilt.reach is None:
        return -1, False
    needed = _hand_over_signal(shape, tilt).item()
    signals = [_signal(level, tilt) for level in levels if level.sigma]
    first = sum(signal < needed for signal in signals)
    if not first:
        return -1, False
    # The levels may end above the hand-over, or jump to where it is too late to change modes.
    missed = first == len(signals) or signals[first] > (2 * _LAST_SIGNAL) ** 2
    return first - missed, missed


def _signal(level: Level, tilt: Tilt) -> float:
    """Give (α′/σ′)²."""
    return (level.alpha / level.sigma) ** 2 + widen("s", tilt.s).item()


def _last_stage(crossing: Level, tilt: Tilt, staged: bool) -> float:
    """Give the (α′/σ′)² from which it is too late for another move, or a first."""
    return min(_signal(crossing, tilt) / _STAGE**0.5, math.inf if staged else _LAST_START**2)


def _along(points: Tensor, level: Level, tilt: Tilt) -> Tensor:
    """Give each point's coordinate along v, in noise deviations."""
    v = like(widen("v", tilt.v), points) + 0 * points
    products, squares = inner(v, points).reshape(len(v)), inner(v, v).reshape(len(v))
    return products * (_signal(level, tilt) / where(squares > 0, squares, 1)) ** 0.5


def _pull(change: Tensor, level: Level, tilt: Tilt) -> float:
    """Give the most that a denoised point changed, over what calls for a stage. Unseen, it is 1."""
    if not is_readable(change):
        return 1.0
    enough = _CHOOSING * min(len(change) / _MANY, 1) ** 0.5
    return max([_LEAST_PULL, *(_along(change, level, tilt) / enough).tolist()])


def _leaves_many_behind(before: Tensor, after: Tensor, level: Level, tilt: Tilt) -> bool:
    """Say whether a move took some denoised points over a wide gap, and many are still behind."""
    if not (len(after) and is_readable(after)):
        return False
    moves, ends = _along(after - before, level, tilt), _along(after, level, tilt)
    landed = ends[moves > moves.min() + _GAP]
    return bool(len(landed) and (ends < landed.mean() - _GAP).sum() > _LEFT_BEHIND * len(ends))


def _within_reach(shape: tuple[int, ...], level: Level, tilt: Tilt) -> Tilt:
    """Give the tilt with as much of v as the exact map may apply, above the hand-over."""
    whole = widen("v", _whole_signal(shape, tilt), beside=tilt.s)
    signal = (level.alpha / level.sigma) ** 2 + like(tilt.s, whole)
    return tilt._replace(v=like(tilt.v, whole) * (signal / whole) ** 0.5)


def _hand_over_signal(shape: tuple[int, ...], tilt: Tilt) -> Tensor:
    """Give (α′/σ′)² at the hand-over, for a batch of this shape: one number, or one for each."""
    return _whole_signal(shape, tilt).clip(None, _LAST_SIGNAL**2)


def _whole_signal(shape: tuple[int, ...], tilt: Tilt) -> Tensor:
    """Give the (α′/σ′)² at which all of v is within reach."""
    assert tilt.reach is not None
    v = widen("v", tilt.v)
    each = len(shape) > 0 and v.ndim == len(shape) and v.shape[0] != 1
    size = math.prod(v.shape[1:] if each else v.shape)
    squares = inner(v, v).reshape(len(v)) if each else (v * v).sum()
    squares = squares * (math.prod(shape[1:]) / max(size, 1))
    return squares / tilt.reach**2


def _hand_over(u: Tensor, sigma: Any, tilt: Tilt) -> tuple[Tensor, Any]:
    """Say which queries are above the hand-over level, and give the lower of the two levels."""
    signal, s = _hand_over_signal(tuple(u.shape), tilt), widen("s", tilt.s)
    signal = widen("v", signal, beside=s)
    signal = signal - (like(s, signal) if is_tensor(signal) else s)  # (α/σ)² is (α′/σ′)² − s
    if is_tensor(signal) and is_constant(signal):  # so that a plain σ stays plain
        signal = np.array(signal.tolist())
    level = widen("sigma", sigma, beside=signal)
    level = level.reshape(1) if signal.ndim > level.ndim else level
    signal = lined_up(signal, level)
    above = tilt.convention.alpha(level) ** 2 < signal * level**2
    lower = where(above, tilt.convention.sigma_at(where(above, signal, 1) ** 0.5), level)
    if is_tensor(u) and not is_tensor(sigma) and lower.ndim > np.ndim(sigma):  # each has its own v
        return above, like(lower, u)
    return above, as_given(lower, sigma)
