"""Combines ``--v``, ``--new-prior`` and ``--s`` into the tilts that a command works through."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._models.model import ScoreModel
from .._models.tables import tilt_labels
from .._runtime.types import Array
from .._validation.checks import MOST_TILTS, check_result_size
from .bounds import Doubt
from .priors import OLD, PriorChanges, parse_priors, prior_ratios
from .selection import EVERY_PIXEL, Samples, Selection
from .specs import combine_tilts, parse_slopes, parse_spec


class TiltOptions(NamedTuple):
    """Those options, as far as they can be read without the samples."""

    v: list[tuple[str, Array]]
    s: Array
    priors: PriorChanges
    smooth: bool

    def total(self) -> int:
        """Count the tilts."""
        return len(self.s) * math.prod(len(values) for _, values in self.v) * self.priors.total()

    def needs(self, selection: Selection, joint: bool) -> Selection:
        """Add the columns that the tilts depend on."""
        priors = tuple(prior.column for prior in self.priors.new + self.priors.old)
        tilted = tuple(name for name, _ in self.v)
        return selection._replace(priors=priors, tilted=tilted, joint=joint or bool(self.s.any()))


def tilt_options(
    v: list[str] | None, s: str, old: list[str] | None, new: list[str] | None, smooth: bool = False
) -> TiltOptions:
    """Read and check the options."""
    priors = parse_priors(old or [], new or [])
    if smooth and priors.total() > 1:
        raise ValueError(
            "with --smooth, --new-prior takes one value for each parameter, and no alternatives"
        )
    options = TiltOptions(parse_slopes(v or []), parse_spec("--s", s), priors, smooth)
    if (least := options.s.min()) < 0:
        raise ValueError(f"--s must not be negative, since a tilt can only narrow; found {least:g}")
    if (count := options.total()) > MOST_TILTS:
        raise ValueError(f"the options combine to {count:,} tilts, and the limit is {MOST_TILTS:,}")
    return options


class Grid(NamedTuple):
    """T tilts."""

    v: Array  # (T, d)
    s: Array  # (T,)
    tilted: list[int]  # the coordinates that --v named
    parameters: dict[str, Array]  # the new priors', each (T,)
    log_ratio: Any  # (T, N), or (1, N) for all, or None
    doubts: Sequence[Doubt] = ()
    priors: Sequence[str] = ()  # each tilt's, spelled out
    old_first: bool = False  # whether the first tilt is the draws as they are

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

    def describe(self, samples: Samples, t: int) -> str:
        """Spell out one tilt, under the headers of the printed table."""
        return ", ".join(f"{name} = {values[t]:g}" for name, values in self.parts(samples).items())

    def labels(self, samples: Samples) -> list[str]:
        """Name each tilt by its priors, and by what else varies."""
        parts = {f"v_{samples.names[k]}": self.v[:, k] for k in self.tilted} | {"s": self.s}
        return tilt_labels(parts, self.priors or None)

    @property
    def shared_parameters(self) -> dict[str, Array]:
        """The priors' parameters that every tilt has."""
        return {name: each for name, each in self.parameters.items() if not np.isnan(each).any()}

    @property
    def has_alternatives(self) -> bool:
        """Whether the priors differ in more than their parameters' values."""
        numbered = any(name.endswith("_alternative") for name in self.parameters)
        return numbered or len(self.shared_parameters) < len(self.parameters)

    def parts(self, samples: Samples) -> dict[str, Array]:
        """Give the numbers (T,) that the options set, by their headers."""
        names = samples.names
        labels = {k: self.label(names, k) if samples.image_shape else names[k] for k in self.tilted}
        parts = {f"v_{label}": self.v[:, k] for k, label in labels.items()}
        parts |= self.shared_parameters
        return parts | ({"s": self.s} if self.s.any() or not parts else {})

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


def make_grid(samples: Samples, options: TiltOptions, old_first: bool = False) -> Grid:
    """Give every combination: ``--v`` changes slowest, and ``--s`` fastest.

    With ``old_first`` and new priors, the draws as they are come before those.
    """
    check_result_size((options.total(),), 4 * len(samples.names))
    v, s, tilted = combine_tilts(samples, options.v, options.s)
    if not samples.prior_names:
        return Grid(v, s, tilted, {}, None)
    fastest, count = len(options.s), options.priors.total()
    slow, prior, fast = np.indices((len(s) // fastest, count, fastest)).reshape(3, -1)
    v, s = v[slow * fastest + fast], s[slow * fastest + fast]
    if old_first:
        v, s, prior = np.pad(v, [(1, 0), (0, 0)]), np.append(0, s), np.append(OLD, prior)
    parameters, texts, log_ratio, doubts = prior_ratios(options.priors, samples, prior)
    if old_first:
        texts[0] += " (old)"
    return Grid(v, s, tilted, parameters, log_ratio, doubts, texts, old_first)
