"""What a parameter's bounds, which no file records, mean for a change of its prior."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._runtime.types import Array
from ..io._table import Table, counted
from .families import Prior

# A share of a prior, or an error in a log Bayes factor, that is too small to matter.
_NEGLIGIBLE = 1e-3
# Draws press on a bound if this share of them is within a quarter of their spread of it.
_PRESSING = 0.005
# Values that no draw has, except by rounding. More than this share of them means a wrong family.
_OPEN_EDGES, _MOST_ROUNDED = {"lognormal": (0,), "gamma": (0,), "beta": (0, 1)}, 0.05


class Doubt(NamedTuple):
    """Tilts whose answer depends on a bound that the file does not record."""

    rows: Array  # (T,) of bool
    reason: str
    about_means: bool  # or else only about the Bayes factor


def off_the_edges(x: Any, priors: list[Prior], table: Table) -> Any:
    """Move the few draws that a file has rounded to where a density is 0 or infinite."""
    for edge in {edge for prior in priors for edge in _OPEN_EDGES.get(prior.family, ())}:
        count = int((x == edge).sum())
        if not 0 < count <= max(1, _MOST_ROUNDED * x.size):
            continue
        # Such a draw was nearer the edge than any that kept its digits.
        step = float(np.where(abs(x - edge) > 0, abs(x - edge), 1).min()) / 2
        inside = np.nextafter(1 - step, 0) if edge else max(step, np.finfo(float).tiny)
        x = np.where(x == edge, inside, x)
        table.notes.append(
            f"took {counted(count, 'draw')} of {priors[0].column} at exactly {edge} as rounded, "
            "and found the priors' densities just inside"
        )
    return x


def doubts(old: Prior, new: Prior, draws: Any) -> Iterator[Doubt]:
    """Find the combinations of ``new`` of which a bound would cut another share than of ``old``."""
    if old.family == "uniform":
        yield from _passed_ends(old, new, draws)
    if "flat" in (old.family, new.family):  # there is no Bayes factor to get wrong
        return
    before, after = old.distribution(), new.distribution()
    low, high, spread = (float(f(draws)) for f in (np.nanmin, np.nanmax, np.nanstd))
    unclear = np.zeros(len(new.combinations()), bool)
    for start, stop in [(0, np.inf), (-np.inf, 0), (0, 1)]:
        if low < start or high > stop:
            continue
        shares = [each.cdf(stop) - each.cdf(start) for each in (before, after)]
        # The bound shows in a family that keeps to it, or in draws that stop at it.
        ends = [each.support() for each in (before, after)]
        shown = np.logical_or(*((first >= start) & (last <= stop) for first, last in ends))
        shown = shown | (min(low - start, stop - high) < spread and stop != 1)
        unclear |= shown & ~np.isclose(shares[0], shares[1], _NEGLIGIBLE, 0)
    if unclear.any():
        reason = (
            f"log_normalizer is left empty: the draws of {old.column} look bounded, and a "
            "bound would cut different shares from its two priors; name families that keep to "
            "the bound, such as halfnormal, halfcauchy or uniform"
        )
        yield Doubt(unclear, reason, False)


def _passed_ends(old: Prior, new: Prior, draws: Any) -> Iterator[Doubt]:
    """Find the combinations that go past an end of a uniform prior on which any element presses."""
    low, high = (end for [end] in old.values)
    past: Any = np.ones((2, 1), bool)
    if new.family != "flat":
        after = new.distribution()
        past = after.cdf(low) > _NEGLIGIBLE, after.sf(high) > _NEGLIGIBLE
    for end, rows in zip((low, high), past, strict=True):
        # These are taken as the parameter's own bounds, unless the new prior names others.
        own = (end == 0 or (low, high) == (0, 1)) and new.family != "uniform"
        if own or not rows.any():
            continue
        near = abs(draws - end) < np.nanstd(draws, axis=0) / 4
        if float(near.mean(axis=0).max()) > _PRESSING:
            reason = (
                f"the draws of {old.column} stop at {end:g}, with their prior, and cannot "
                "speak for a new prior that goes past that; run the sampler again under it"
            )
            yield Doubt(rows, reason, True)
