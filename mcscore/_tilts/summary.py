"""Describes a distribution under each of many tilts, and says whether to trust that."""

import math
import warnings
from collections.abc import Sequence
from typing import Protocol, TypeVar

import numpy as np

from .._runtime.threads import even_slices
from .._runtime.types import Array
from .._validation.checks import check_result_size, listing
from .._validation.labels import Names
from .._validation.reliability import ReliabilityWarning
from .observation import Observation
from .tilts import TiltMoments, Tilts, batches
from .verdicts import ENOUGH_ESS, FAILED, LARGEST_K, against_baseline
from .weighted import QUANTILE_FIELDS, WeightedSamples

Self = TypeVar("Self")

_MOST_TILTS_AT_ONCE, _SHARING_A_BASELINE = 256, 32
_ROW_FIELDS = ("log_normalizer", "log_normalizer_stderr", "kl", "ess", "pareto_k")
_COLUMN_FIELDS = ("mean", "std", "stderr", "failed", "r_hat")


class Distribution(Protocol):
    """A frozen record of p under one tilt, without noise."""

    @property
    def v(self) -> Array: ...

    @property
    def s(self) -> float: ...

    @property
    def box(self) -> Array:
        """The least and greatest coordinates, (2, d)."""

    @property
    def samples(self) -> WeightedSamples | None:
        """The samples that its reliability rests on, or None if it is exact or judges itself."""

    def tilted(self: Self, v: Array | float, s: float) -> Self:
        """Add a tilt, sharing all that has been built."""

    def fitted(self: Self, fixed: Array) -> Self:
        """Record that the tilt was chosen to give some coordinates their means."""

    def observed(self: Self, observation: Observation) -> Self:
        """Give the distribution of X given an observation."""

    def moments(self, v: Array | float = 0, covariance: Array | None = None) -> TiltMoments:
        """Describe one linear tilt, with the covariance of any given coordinates."""

    def describe(
        self, tilts: Tilts, last: int | None, levels: Array, baseline: int | None = None
    ) -> dict[str, Array]:
        """Give the fields of a `TiltSummary`, for the point or for the ``last`` few values.

        ``r_hat`` is NaN without chains. The errors of changes are 0 without a ``baseline``.
        """

    def misfits(self, tilts: Tilts) -> Array:
        """Say under which tilts it is unlike the samples that it was fitted to."""

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """Give n exact draws."""


def batch_numbers(source: Distribution) -> int:
    """Give the size of the working arrays that a call is cut up for."""
    return 2**15 if source.samples is None else source.samples.sums.batch_numbers


def tilt_ess(source: Distribution, tilts: Tilts) -> Array:
    """Give the ESS under each tilt."""
    if source.samples is None:
        return np.full(len(tilts.s), np.inf)
    return source.samples.weigh(tilts, exact=False).found.ess


def summarize(
    source: Distribution,
    event: tuple[int, ...],
    tilts: Tilts,
    last: int | None,
    levels: Array,
    baseline: int | None,
) -> dict[str, Array]:
    """Give the fields of a `TiltSummary`, with quantiles at any ``levels``."""
    described, samples = event if last is None else (last,), source.samples
    (count, d), k = tilts.v.shape, math.prod(described)
    check_result_size((count,), d + numbers_per_mean(len(levels), baseline) * k)
    tails = dict.fromkeys(_ROW_FIELDS, ()) | dict.fromkeys(_COLUMN_FIELDS, described)
    tails |= dict.fromkeys(QUANTILE_FIELDS if len(levels) else (), (len(levels), *described))
    if baseline is not None:
        tails |= {"change_stderr": described, "log_normalizer_change_stderr": ()}
    out = {name: np.empty((count, *tail)) for name, tail in tails.items()}
    out["failed"] = np.empty((count, *described), np.uint16)
    used = tilts
    if (
        last
        and isinstance(source, WeightedSamples)
        and not (source.origin.pool or source.fits or source.s or tilts.s.any())
    ):
        # Coordinates that are neither tilted nor described would only cost time.
        acted_on = np.flatnonzero(tilts.v.any(axis=0) | (source.v != 0) | (np.arange(d) == 0))
        if 2 * len(acted_on) <= d:
            source, used = source.on_coordinates(acted_on), tilts._replace(v=tilts.v[:, acted_on])
    longest = min(batch_numbers(source) / (d + k), _MOST_TILTS_AT_ONCE)
    for part, rows, at in batches(count, longest, baseline, _SHARING_A_BASELINE):
        found = source.describe(used.select(rows), last, levels, at)
        for name, array in out.items():
            array[part] = found[name].reshape(-1, *tails[name])[: part.stop - part.start]
    out["failed"][misfit := misfits(source, used)] |= FAILED["misfit"]
    astray = out["failed"].reshape(count, k) & (FAILED["unmixed"] | FAILED["mismatch"])
    mixed = ~astray.any(axis=1)
    out["reliable"] = weights_suffice(samples, out["ess"], out["pareto_k"]) & ~misfit & mixed
    out["failed"] = against_baseline(out["failed"], baseline)
    out["trusted"] = out["failed"] == 0
    if np.isnan(out["r_hat"]).all():
        del out["r_hat"]
    if baseline is not None:
        out["change"] = out["mean"] - out["mean"][baseline]
    return out | {"v": tilts.v.reshape(count, *event), "s": tilts.s, "misfit": misfit}


def numbers_per_mean(levels: int, baseline: int | None) -> int:
    """Count what a summary holds for each tilt and quantity."""
    return 4 + 2 * levels + 2 * (baseline is not None)


def misfits(source: Distribution, tilts: Tilts) -> Array:
    """Give `Distribution.misfits` for any number of tilts."""
    parts = even_slices(len(tilts.s), batch_numbers(source) // tilts.v.shape[1])
    return np.concatenate([np.zeros(0, bool), *(source.misfits(tilts.select(p)) for p in parts)])


def misfit_faults(misfit: Array) -> list[str]:
    """Say that a fit does not follow its samples under some tilts."""
    which = f"{misfit.sum()} of {len(misfit)} tilts" if len(misfit) > 1 else "the tilt"
    cause = (
        f"under {which} the fitted mixture disagrees with its own samples, since its tails are "
        "not theirs; tilt the estimator first, and smooth that"
    )
    return [cause] * bool(misfit.any())


def weights_suffice(
    samples: WeightedSamples | None, ess: Array, pareto_k: Array | float = 0
) -> Array:
    """Say which tilts have a light tail, and an ESS of 100 or else half of the untilted one."""
    enough = ess >= ENOUGH_ESS
    if samples is not None and not enough.all():
        enough |= ess >= samples.untilted_ess() / 2
    return enough & (pareto_k <= LARGEST_K)


def origin_faults(samples: WeightedSamples | None, last: int | None = None) -> list[str]:
    """Say what the caller should know about how the samples were drawn, where errors are given."""
    if samples is None:
        return []
    origin, causes = samples.origin_for(last), []
    if origin.inferred:
        like = f"those of {origin.walkers:,} interleaved walkers"
        like = like if origin.walkers > 1 else "a chain's or a sorted table's"
        causes.append(
            f"the rows depend on their order, as {like} do, so the errors "
            "allow for that; give each row's chain with chains= (--chain), or if the rows are "
            "independent pass chains=False (--independent)"
        )
    if origin.diverged:
        causes.append(
            f"the sampler diverged at {origin.diverged:,} of the draws, so they may miss part of "
            "the distribution; sample again with smaller steps, or in other variables"
        )
    return causes


def chain_faults(
    samples: WeightedSamples | None, failing_r_hat: Array, names: Names | None
) -> list[str]:
    """Say in which values the chains disagree, given their R-hat there and 0 elsewhere."""
    if samples is None or not len(failing := np.flatnonzero(failing_r_hat)):
        return []
    which = listing([names[k] if names else f"coordinate {k}" for k in failing])
    groups, remedy = "chains, or their halves,", "run them for longer, or leave out their warm-up"
    if (chains := samples.origin.chains) and not chains.ordered_rows:
        groups, remedy = "islands of particles", "give from_potential more effort"
    return [
        f"the {groups} disagree about {which} (R-hat up to {failing_r_hat.max():.3g}), so trusted "
        f"is False there; {remedy}"
    ]


def warn(causes: Sequence[str], depth: int = 3) -> None:
    """Give the caller of a public method one warning, if there is cause for any."""
    if causes:
        warnings.warn("; and ".join(causes), ReliabilityWarning, stacklevel=depth)


def warn_of_tilts(
    samples: WeightedSamples | None,
    names: Names | None,
    ess: Array,
    pareto_k: Array | float = 0,
    others: Sequence[str] = (),
) -> None:
    """Warn of the tilts that are not reliable, and of any ``others`` in the same message."""
    warn([*tilt_faults(samples, names, ess, pareto_k), *others], depth=4)


def tilt_faults(
    samples: WeightedSamples | None, names: Names | None, ess: Array, pareto_k: Array | float
) -> list[str]:
    """Say why any of the tilts are not reliable."""
    causes = [unmixed(samples.origin.slow, names)] if samples and samples.origin.slow else []
    if samples and samples.origin.mismatch:
        causes.append(samples.origin.mismatch)
    if (bad := ~weights_suffice(samples, ess, pareto_k)).any():
        which = f"{bad.sum()} of {len(ess)} tilts put" if len(ess) > 1 else "the tilt puts"
        signs = f"ESS down to {ess[bad].min():,.0f}"
        if np.max(pareto_k) > LARGEST_K:
            signs += f"; a heavy tail, with Pareto k up to {np.max(pareto_k):.2g}"
        causes.append(
            f"{which} the weight on too few samples to trust ({signs}); "
            "use a milder tilt, more samples, or samples drawn nearer "
            "the tilted distribution: from a new run, or from ScoreEstimator's extend or from_tilts"
        )
    return causes


def unmixed(slow: tuple[int, ...], names: Names | None) -> str:
    """Say that a sampler did not mix some coordinates, and what helps."""
    which = listing([names[k] if names else str(k) for k in slow])
    return (
        f"the samples from the potential have not mixed in coordinate{'s' * (len(slow) > 1)} "
        f"{which}, so results may be far off; check that exp(-potential) has a finite integral, "
        "give from_potential more effort, or write the potential in variables that depend less on "
        "each other"
    )
