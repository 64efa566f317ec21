"""Combines ``--v``, ``--new-prior`` and ``--s`` into the tilts that a command works through."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._models.model import ScoreModel
from .._runtime.types import Array
from .._validation.checks import MOST_TILTS, check_result_size
from .priors import Doubt, PriorChanges, parse_priors, prior_ratios
from .selection import EVERY_PIXEL, Samples
from .specs import parse_spec, parse_tilts


class TiltOptions(NamedTuple):
    """Those options, as far as they can be read without the samples."""

    v: list[str]
    s: str
    priors: PriorChanges
    smooth: bool

    def tilted(self) -> tuple[str, ...] | None:
        """Name the columns that the tilts depend on, or give None for all."""
        if parse_spec("--s", self.s).any():
            return None
        return tuple(text.rpartition("=")[0] for text in self.v if "=" in text)


def tilt_options(
    v: list[str] | None, s: str, old: list[str] | None, new: list[str] | None, smooth: bool = False
) -> TiltOptions:
    """Read and check the options."""
    priors = parse_priors(old or [], new or [])
    if smooth and any(len(values) > 1 for prior in priors.new for values in prior.values):
        raise ValueError("with --smooth, --new-prior takes one value for each parameter")
    return TiltOptions(v or [], s, priors, smooth)


class Grid(NamedTuple):
    """T tilts."""

    v: Array  # (T, d)
    s: Array  # (T,)
    tilted: list[int]  # the coordinates that --v named
    parameters: dict[str, Array]  # the new priors', each (T,)
    log_ratio: Any  # (T, N), or (1, N) for all, or None
    doubts: Sequence[Doubt] = ()

    def arguments(self) -> dict[str, Any]:
        """Give the keywords for ``summary`` and ``sweep``."""
        return {"v": self.v, "s": self.s, "log_ratio": self.log_ratio}

    def apply(self, model: ScoreModel, t: int) -> ScoreModel:
        """Give the model under one of the tilts."""
        if self.log_ratio is not None:
            model = model.reweight(self.log_ratio[t % len(self.log_ratio)])
        return model.tilt(self.v[t], self.s[t])

    def label(self, names: list[str], k: int) -> str:
        """Name a tilted pixel, or all of them if it only shows the tilt that most have."""
        shared = self.v[:, k].any() and 2 * (self.v == self.v[:, [k]]).all(axis=0).sum() > len(
            names
        )
        return EVERY_PIXEL if shared else names[k]

    def smoothed(self, model: Any) -> "tuple[ScoreModel, Grid]":
        """Fit an estimator under its new prior, and give the tilts that are left to apply."""
        if self.log_ratio is not None:
            model = model.reweight(self.log_ratio[0])
        return model.smooth(progress=True), self._replace(log_ratio=None)

    def saved_priors(self) -> dict[str, Array]:
        """Give the arrays that record any new priors."""
        if not self.parameters:
            return {}
        values = np.column_stack(list(self.parameters.values()))
        return {"prior_names": np.array(list(self.parameters)), "prior_values": values}


def make_grid(samples: Samples, options: TiltOptions) -> Grid:
    """Give every combination: ``--v`` changes slowest, and ``--s`` fastest."""
    v, s, tilted = parse_tilts(samples, options.v, options.s)
    if not options.priors.new:
        return Grid(v, s, tilted, {}, None)
    parameters, log_ratio, doubts = prior_ratios(options.priors, samples)
    fastest = len(parse_spec("--s", options.s))
    shape = len(s) // fastest, len(log_ratio), fastest
    if (count := len(s) * len(log_ratio)) > MOST_TILTS:
        raise ValueError(f"the options combine to {count:,} tilts, and the limit is {MOST_TILTS:,}")
    slow, prior, fast = np.indices(shape).reshape(3, -1)
    if 1 < len(log_ratio) < count:
        check_result_size((count, log_ratio.shape[1]), 1)
        log_ratio = log_ratio[prior]
    own = slow * fastest + fast
    parameters = {name: values[prior] for name, values in parameters.items()}
    doubts = [doubt._replace(rows=doubt.rows[prior]) for doubt in doubts]
    return Grid(v[own], s[own], tilted, parameters, log_ratio, doubts)
