"""The model of a known potential."""

import math
from functools import wraps
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._runtime.types import Array, Seed, Tensor
from ..._tilts.mean_matching import solve_for_mean
from ..._tilts.summary import warn
from ..._tilts.verdicts import FAILED
from ..model import Named, Ratios, ScoreModel
from ..results import TiltSummary
from ..summaries import summary_of
from .doubts import UNMIXED, gathering
from .queries import PotentialBackend

# A search for a mean moves it by this many deviations at a time, and at most so many times.
_STRIDE, _MOST_STRIDES = 1.5, 200


class PotentialModel(ScoreModel):
    """exp(−V), by fresh importance draws for each query. `with_potential` makes one."""

    _backend: PotentialBackend

    @property
    def log_evidence(self) -> float:
        """log ∫exp(−V), without any tilt or observation."""
        return self._evidence()[0]

    @property
    def log_evidence_stderr(self) -> float:
        """The standard error of `log_evidence`."""
        return self._evidence()[1]

    def _evidence(self) -> tuple[float, float]:
        source = self._backend.distribution
        evidence, mixed = self._backend.shared.once("evidence", lambda: source.plain().integral)
        warn([] if mixed else [UNMIXED], depth=4)
        return evidence

    @wraps(ScoreModel.sample)
    def sample(self, n: int, **options: Any) -> Tensor:
        with gathering():
            self._doubt_draws()
            return super().sample(n, **options)

    @wraps(ScoreModel.summary)
    def summary(
        self,
        *,
        v: Named = 0,
        s: ArrayLike = 0,
        of: Any = None,
        log_ratio: Ratios | None = None,
        quantiles: ArrayLike | None = None,
        baseline: int | str | None = None,
    ) -> TiltSummary:
        found, faults = summary_of(self._backend, v, s, of, log_ratio, quantiles, baseline)
        stuck = np.any(np.asarray(found.failed) & (FAILED["unmixed"] | FAILED["r_hat"]))
        warn(faults + [UNMIXED] * bool(stuck))
        return found

    @wraps(ScoreModel.draw)
    def draw(self, n: int, *, rng: Seed = None) -> Array:
        self._doubt_draws()
        return super().draw(n, rng=rng)

    @wraps(ScoreModel.tilt_to_mean)
    def tilt_to_mean(self, mean: Named, *, s: float = 0) -> "PotentialModel":
        goal, model = self._wanted_mean(mean), self.tilt(s=s)
        fixed = np.flatnonzero(~np.isnan(goal))
        # Draws only reach so far, so each stride has new ones.
        for _ in range(_MOST_STRIDES):
            samples = model._backend.distribution.weighted.samples
            _, now, covariance = samples.moments(0, fixed)
            gap = (goal - now)[fixed]
            distance = math.sqrt(gap @ np.linalg.solve(covariance, gap))
            share = _STRIDE / max(distance, _STRIDE)
            room = np.where(gap > 0, *samples.box[::-1, fixed]) - now[fixed]
            share /= max(2 * share * (gap / room).max(initial=0), 1)
            v, _ = solve_for_mean(samples, now + share * (goal - now), self.names)
            model = model.tilt(v.reshape(self.event_shape))
            if distance < _STRIDE / 3:
                return model
            if (gap / room).max() > _MOST_STRIDES:
                break
        raise ValueError(
            f"no tilt was found with the mean {np.array2string(goal, threshold=12)}; it must lie "
            "inside the support of exp(-potential)"
        )

    def _doubt_draws(self) -> None:
        with gathering() as doubts:
            doubts.unmixed |= bool(self._backend.distribution.weighted.samples.origin.slow)

    def _facts(self) -> list[str]:
        gradient = self._backend.distribution.target.has_gradient
        return [f"draws={self._backend.normals.draws}", f"gradient={gradient}"]

    def _marginal(self, columns: list[int]) -> ScoreModel:
        raise ValueError(
            "a potential does not give the density of only some coordinates; use an estimator of "
            "this model's draws, ScoreEstimator(model.draw(n))"
        )
