"""exp(−V) under a tilt and without noise: its guide, its integral, and weighted draws from it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..._runtime.memo import Memo, Result
from ..._runtime.threads import even_slices
from ..._runtime.types import Array
from ..._sampling.tempering.evidence import Evidence, along_path, bridged, by_bridge
from ..._sums.local import LocalSums
from ..._sums.store import Shard
from ..._tilts.observation import Observation
from ..._tilts.origin import Origin
from ..._tilts.summary import weights_suffice
from ..._tilts.tilts import TiltMoments, Tilts, linear
from ..._tilts.verdicts import LARGEST_K
from ..._tilts.weighted import WeightedSamples
from ..arguments import resolve_settings, weighted_store
from ..mixture.distribution import normalize
from .guide import Guide
from .target import Support, Target
from .tempering import refitted, temper
from .witnesses import Witnesses

# Draws that judge a guide.
_TRIAL = 4096
# A tilted guide serves if its divergence from the target is larger by at most this share, and this.
_WORSE, _SLACK = 0.2, 0.15
# A batch of weighted draws: how many, in at most how many numbers.
_FRESH, _FRESH_NUMBERS = 2**16, 2**22
# Batches are drawn until they have this ESS. If they cannot reach the least, tempering pays.
_WANTED_ESS, _LEAST_ESS, _MOST_BATCHES = 10_000, 2000, 16
# Tempering also takes over if a batch misses this share of exp(−V).
_MOST_MISSED = 0.015
# A wall matters if this share of the guide lies beyond it.
_OUTSIDE = 0.005
# The points of the support that are kept, and the most guides, integrals and sets of those.
_INSIDE, _REMEMBERED = 512, 400


class Weighted(NamedTuple):
    """Draws from a target, and its integral."""

    samples: WeightedSamples
    evidence: Evidence


@dataclass(frozen=True, eq=False)
class TiltedPotential:
    """A `Distribution`. All that it works out depends on its target and seed alone."""

    target: Target
    witnesses: Witnesses  # of exp(−V) itself, with its guide
    seed: int
    by_tilt: Memo = field(default_factory=Memo)  # which all tilts share
    memo: Memo = field(default_factory=Memo, init=False)

    @property
    def v(self) -> Array:
        return self.target.v

    @property
    def s(self) -> float:
        return self.target.s

    @property
    def box(self) -> Array:
        return self.weighted.samples.box

    @property
    def samples(self) -> None:
        """Each tilt has draws of its own."""
        return None

    @property
    def guide(self) -> Guide:
        return self.witnesses.guide if self._is_plain else self._once("guide", self._tilted_guide)

    @property
    def weighted(self) -> Weighted:
        return self.memo.once(Weighted, self._weighted)

    @property
    def integral(self) -> tuple[Evidence, bool]:
        """The target's, and whether any particles behind it mixed. It keeps no draws."""

        def find() -> tuple[Evidence, bool]:
            samples, evidence = self.memo.get(Weighted) or self._weighted()
            return evidence, not samples.origin.slow

        return self._once("integral", find)

    @property
    def support(self) -> Support:
        def find() -> Support:
            x, logs = self._draws(_TRIAL, self._rng(0))
            inside = np.flatnonzero(logs > -np.inf)
            return Support(x[inside[:_INSIDE]], len(inside) < (1 - _OUTSIDE) * _TRIAL)

        return self._once("support", find)

    @property
    def _is_plain(self) -> bool:
        return not (self.s or self.v.any() or self.target.observations)

    def _once(self, name: str, make: Callable[[], Result]) -> Result:
        """Remember something small, also for the next time that this tilt is asked for."""
        if len(self.by_tilt) > min(_REMEMBERED, _FRESH_NUMBERS / self.witnesses.guide.roots.size):
            self.by_tilt.clear()
        key = name, self.v.tobytes(), self.s
        # Another thread may clear it at any time, so it is read only once.
        return self.memo.once(
            name, lambda: self.by_tilt.get(key) or self.by_tilt.setdefault(key, make())
        )

    def plain(self) -> "TiltedPotential":
        """Give exp(−V) itself."""
        target = self.witnesses.target
        return self if self._is_plain else replace(self, target=target, by_tilt=Memo())

    def tilted(self, v: Array | float, s: float) -> "TiltedPotential":
        if not (s or np.any(v)):
            return self
        return replace(self, target=self.target._replace(v=self.v + v, s=float(self.s + s)))

    def fitted(self, fixed: Array) -> "TiltedPotential":
        return self

    def observed(self, observation: Observation) -> "TiltedPotential":
        observations = (*self.target.observations, observation)
        return replace(self, target=self.target._replace(observations=observations), by_tilt=Memo())

    def moments(self, v: Array | float = 0, covariance: Array | None = None) -> TiltMoments:
        return self.weighted.samples.moments(v, covariance)

    def misfits(self, tilts: Tilts) -> Array:
        return np.zeros(len(tilts.s), bool)

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """Resample from new draws, enough that few points repeat."""
        samples = self.weighted.samples
        if 10 * n <= (ess := samples.untilted_ess()) or samples.origin.chains:
            return samples.draw(n, rng)
        parts = even_slices(n, int(ess / 10))
        return np.vstack([self._resampled(part.stop - part.start, rng) for part in parts])

    def _resampled(self, n: int, rng: np.random.Generator) -> Array:
        x, logs = self._draws(self._fresh_count(), rng)
        return x[rng.choice(len(x), n, p=np.exp(normalize(logs)[0]))]

    def describe(
        self, tilts: Tilts, last: int | None, levels: Array, baseline: int | None = None
    ) -> dict[str, Array]:
        """Reweigh this distribution's draws for the tilts near it, and draw anew for the rest."""
        samples = self.weighted.samples
        out = samples.describe(tilts, last, levels, baseline)
        far = (out["ess"] < samples.untilted_ess() / 2) & (tilts.v.any(axis=1) | (tilts.s > 0))
        if not (far := far | ~weights_suffice(samples, out["ess"], out["pareto_k"])).any():
            return out
        out = {name: np.array(array) for name, array in out.items()}
        for t in np.flatnonzero(far):
            for name, row in self._describe_anew(tilts.v[t], tilts.s[t], levels).items():
                out[name][t] = row[0]
        if baseline is not None:
            apart = (far | far[baseline]) & (np.arange(len(far)) != baseline)
            for name in ("", "log_normalizer_"):
                errors = out[f"{name}stderr"]
                out[f"{name}change_stderr"][apart] = np.hypot(errors[apart], errors[baseline])
        return out

    def _describe_anew(self, v: Array, s: float, levels: Array) -> dict[str, Array]:
        (samples, evidence), own = self.tilted(v, s).weighted, self.weighted.evidence
        out = samples.describe(linear(len(v)), None, levels)
        if not (s or v.any()):
            return out
        added = self.target._replace(v=v, s=s)
        rise, center = evidence.log - own.log, self.target.center
        expected = added.log_tilt(out["mean"]) - s / 2 * np.square(out["std"]).sum()
        return out | {
            "log_normalizer": np.array([rise + center @ (v - s / 2 * center)]),
            "log_normalizer_stderr": np.array([math.hypot(evidence.stderr, own.stderr)]),
            "kl": np.maximum(expected - rise, 0),
        }

    def _rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, purpose])

    def _draws(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Give draws from the guide, and their log weights."""
        x = self.guide.draw(n, rng)
        return x, self.guide.log_weights(self.target, x)

    def _tilted_guide(self) -> Guide:
        """Tilt the fit, if that serves. It is only good where its samples were."""
        first, plain = self.witnesses.guide, self.witnesses.target
        fit = first.fit
        for observation in self.target.observations:
            fit = fit.observed(observation)
        guide = Guide.around(fit.tilted(self.v, self.s))
        usual = divergence(plain, first, self._rng(0))
        if divergence(self.target, guide, self._rng(0)) <= usual + min(_WORSE * usual + _SLACK, 1):
            return guide
        return refitted(self._start(first), self.target, self._rng(1))[0]

    def _start(self, guide: Guide) -> Guide:
        """Give a start for tempering. Each move pays for every component, even of a poor fit."""
        return guide.coarse() if self.witnesses.heavier_than(_TRIAL) > 0.5 else guide

    def _fresh_count(self) -> int:
        return max(min(_FRESH, _FRESH_NUMBERS // len(self.v)), _TRIAL)

    def _weighted(self) -> Weighted:
        return self._by_importance() or self._by_tempering()

    def _by_importance(self) -> Weighted | None:
        """Draw batches from the guide, if that gives enough weight and a light tail."""
        rng, count = self._rng(3), self._fresh_count()
        if self.witnesses.heavier_than(count // 4) > _MOST_MISSED:
            return None
        x, logs = self._draws(count, rng)
        if (ess := _ess(logs)) * _MOST_BATCHES < _LEAST_ESS:
            return None
        batches, top = min(math.ceil(_WANTED_ESS / ess), _MOST_BATCHES), logs.max()
        # Under this log weight a draw is kept only by chance, and raised to it, to bound memory.
        least = np.sort(logs)[-(count // batches)]
        every, kept = [], []
        for batch in range(batches):
            x, logs = self._draws(count, rng) if batch else (x, logs)
            rows = logs > least - rng.standard_exponential(count)
            every.append(logs)
            kept.append((x[rows], np.maximum(logs[rows], least) - top))
        logs, (x, raised) = np.concatenate(every), map(np.concatenate, zip(*kept, strict=True))
        samples = self._held(x, raised, Origin(independent=True))
        if (ess := _ess(logs)) < _LEAST_ESS or samples.diagnose(linear(len(self.v)))[1] > LARGEST_K:
            return None
        log_mean = float(normalize(logs)[1]) - math.log(len(logs))
        return Weighted(samples, Evidence(log_mean, math.sqrt(max(1 / ess - 1 / len(logs), 0))))

    def _by_tempering(self) -> Weighted:
        run, last = temper(self._start(self.guide), self.target, rng := self._rng(2))
        origin, x = Origin.of_particles(len(last.particles.x), run.settle(last)), last.particles.x
        own, drawn = (
            self.guide.log_weights(self.target, x),
            self._draws(self._fresh_count(), rng)[1],
        )
        evidence = (
            bridged(own, drawn)
            or by_bridge(self.target.as_potential(), last.particles, rng)
            or along_path(last.log_evidences)
        )
        return Weighted(self._held(x, np.zeros(len(x)), origin), evidence)

    def _held(self, x: Array, logs: Array, origin: Origin) -> WeightedSamples:
        settings = resolve_settings(len(x), len(self.v), False, "dense", None, "float64")
        shard = Shard(*weighted_store(x, None, logs, (1.0, 0.0), False), self.guide.whole.threads)
        return WeightedSamples.of(LocalSums(shard, settings), len(x), origin)


def _ess(logs: Array) -> float:
    return float(1 / np.exp(2 * normalize(logs)[0]).sum()) if logs.max() > -np.inf else 0.0


def divergence(target: Target, guide: Guide, rng: np.random.Generator) -> float:
    """Estimate KL(target ‖ guide), up to the log of the draws that it takes."""
    logs = guide.log_weights(target, guide.draw(_TRIAL, rng))
    if not len(logs := logs[logs > -np.inf]):
        return math.inf
    logs = normalize(logs)[0]
    return math.log(_TRIAL) + np.exp(logs) @ logs
