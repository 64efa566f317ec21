"""Says how large a sweep's scores typically are, and how large their error is.

Sizes and errors are root mean squares over the coordinates, and medians over noised samples.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from .._models.model import ScoreModel, backend_of
from .._models.results import TiltSummary
from .._runtime.types import Array
from .._sums.store import Shard
from .._tilts.errors import Weighing, all_shares
from .._tilts.tilts import linear
from ..io._table import counted
from .grid import Grid
from .output import tell
from .selection import Samples

# Noised samples for the figures. Each suspect for the worst tilt gets a few more.
_PROBES, _SCOUTS = 256, 32
# With more samples or numbers than this, fewer of both keep the note cheap beside the sweep.
_MANY_SAMPLES, _MANY_NUMBERS, _FEWER = 2**17, 2**25, (64, 16)
# A standard error takes a slow pass, so only one probe in this many gets one.
_THINNING = 16
# With a smaller ESS a standard error is too low, and under 2 there is none.
_LEAST_ESS = 5
_ABOUT_MEANS = "the table's trusted is about the means, and says nothing of the scores"


class Typical(NamedTuple):
    """Figures for one tilt at one σ."""

    size: float  # of the score itself; only rough if the error is larger
    error: float

    def badness(self) -> tuple[float, float]:
        """Rank by the error's share of the size, and past that by the error."""
        return (1 if self.error >= self.size else self.error / self.size), self.error

    def describe(self, sigma: float, spreads: Array) -> str:
        """Put it into words. ``spreads`` are the tilt's standard deviations."""
        if self.error <= self.size:
            return f"size {_short(self.size)}, error {_short(self.error)}"
        normal = _rms(1 / np.hypot(np.sqrt(1 - sigma**2) * spreads[None], sigma))[0]
        return (
            f"error {_short(self.error)}, which hides the size; a normal of this spread has "
            f"{_short(normal * _median_share(len(spreads)))}"
        )


def tell_fit_error() -> None:
    """Say that a fitted mixture's scores have no known error."""
    tell("note", f"the scores are the fit's, whose error is not measured; {_ABOUT_MEANS}")


def tell_score_error(
    model: ScoreModel, samples: Samples, grid: Grid, summary: TiltSummary, sigmas: Array
) -> None:
    """Give a note for each σ, and warn where the error passes the size."""
    usable, d = np.flatnonzero(summary.ess >= _LEAST_ESS), len(samples.names)
    if left := len(summary) - len(usable):
        which = f"{counted(left, 'tilt')} with an ESS under {_LEAST_ESS}"
        tell("note", f"the score's error cannot be measured for {which}")
    if not len(usable):
        tell("note", _ABOUT_MEANS)
        return
    large = len(samples.x) > _MANY_SAMPLES or samples.x.size > _MANY_NUMBERS
    sigmas, (count, scouts) = np.unique(sigmas), _FEWER if large else (_PROBES, _SCOUTS)
    suspects = {t: grid.apply(model, t) for t in _suspects(summary, usable, d)}
    worst = _worst(suspects, sigmas, scouts)
    probes = {t: Probes(suspects[t], count) for t in set(worst)}
    found = [probes[t].measure(sigma) for t, sigma in zip(worst, sigmas, strict=True)]
    tell(
        "note",
        f"the score's typical size and error, at {count} noised samples that each leave their own "
        f"row out{', for the worst tilt' * (len(summary) > 1)}:",
    )
    for sigma, t, typical in zip(sigmas, worst, found, strict=True):
        where = f" ({grid.describe(samples, t)})" * (len(summary) > 1)
        doubt = "; the tilt is unreliable, so the error may be larger" * (not summary.reliable[t])
        figures = typical.describe(sigma, summary.std[t, :d] / samples.scale)
        tell("note", f"  sigma = {sigma:g}{where}: {figures}{doubt}")
    tell("note", _ABOUT_MEANS)
    swamped = [f"{s:g}" for s, each in zip(sigmas, found, strict=True) if each.error > each.size]
    if swamped:
        tell(
            "warning",
            f"at sigma = {', '.join(swamped)} the score's error passes its size, so the scores "
            "describe these very samples and not their distribution; use a larger --sigma, "
            "more samples, fewer --columns or --smooth",
        )


def _suspects(summary: TiltSummary, usable: Array, d: int) -> list[int]:
    """Give the ends, the tilt with the least ESS, and the widest, whose samples are sparsest."""
    volumes = np.log(np.maximum(summary.std[usable, :d], np.finfo(float).tiny)).sum(axis=1)
    least, widest = int(summary.ess[usable].argmin()), int(volumes.argmax())
    return np.unique(usable[[0, -1, least, widest]]).tolist()


def _worst(suspects: dict[int, ScoreModel], sigmas: Array, count: int) -> list[int]:
    """Choose for each σ the tilt whose error is the largest beside its size."""
    if len(suspects) == 1:
        return list(suspects) * len(sigmas)
    scouts = {t: Probes(model, count) for t, model in suspects.items()}
    return [max(scouts, key=lambda t: scouts[t].measure(sigma).badness()) for sigma in sigmas]


class Probes:
    """Seeded draws from one tilt, with their rows and the noise to add to them."""

    def __init__(self, model: ScoreModel, count: int) -> None:
        samples = backend_of(model).distribution.samples
        assert samples is not None
        draw = partial(_draw, samples.weigh(linear(samples.d)), count)
        self._model, (_, self._rows, self._x) = model, samples.sums.reduce(draw, _earliest)
        self._z = np.random.default_rng(0).standard_normal(self._x.shape)

    def measure(self, sigma: float) -> Typical:
        """Estimate the score at each noised draw, from the other rows."""
        u = np.sqrt(1 - sigma**2) * self._x + sigma * self._z
        found = self._model.evaluate(u, sigma, exclude=self._rows)
        estimate = float(np.median(_rms(found.score)))
        if np.median(found.ess) >= _LEAST_ESS:
            some = len(u) // _THINNING
            middle = found.ess.argsort()[(len(u) - some) // 2 :][:some]
            again = self._model.evaluate(u[middle], sigma, exclude=self._rows[middle], stderr=True)
            assert again.score_stderr is not None
            error = _median_share(u.shape[1]) * float(np.median(_rms(again.score_stderr)))
            return Typical(_rest(estimate, error), error)
        # The row left out is a true draw of X given u, and alone it would give the score −z/σ.
        # The estimate's squared miss of that is about 1 + ESS times its squared error. And by
        # Hyvärinen's identity, it passes the squared miss of a score of 0 by error² − size².
        misses, blind = _rms(found.score + self._z / sigma), np.median(_rms(self._z / sigma))
        miss = np.median(misses)
        error = max(np.median(misses / np.sqrt(1 + found.ess)), _rest(miss, blind))
        return Typical(min(_rest(estimate, error), _rest(np.hypot(error, blind), miss)), error)


def _draw(weighing: Weighing, count: int, shard: Shard) -> list[Array]:
    """Draw from one shard. Give arrival times, at the rate of its weight, then rows and points."""
    store, totals = shard.store, all_shares(shard, weighing, 0).cumsum()
    rng = np.random.default_rng([1, store.first_row])
    at = totals.searchsorted(totals[-1] * (1 - rng.random(count)))
    with np.errstate(divide="ignore", over="ignore"):
        return [rng.exponential(size=count) / totals[-1], store.rows_at(at), store.points(at)]


def _earliest(parts: list[list[Array]]) -> list[Array]:
    """Keep the first of each draw to arrive, which picks a shard by its weight."""
    fields = list(map(np.array, zip(*parts, strict=True)))
    return [field[fields[0].argmin(axis=0), np.arange(field.shape[1])] for field in fields]


def _median_share(d: int) -> float:
    """Give a normal vector's median length over its root mean square, by Wilson–Hilferty."""
    return (1 - 2 / (9 * d)) ** 1.5


def _rest(whole: float, part: float) -> float:
    """Give √(whole² − part²), or 0."""
    return max(whole - part, 0) ** 0.5 * (whole + part) ** 0.5


def _rms(points: Array) -> Array:
    return np.hypot.reduce(np.abs(points), axis=1) / np.sqrt(points.shape[1])


def _short(value: float) -> str:
    return f"{float(f'{value:.2g}'):,g}"
