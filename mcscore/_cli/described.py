"""The table of tilts that ``summary`` and ``sweep`` print."""

import warnings
from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._models.model import ScoreModel
from .._models.results import TiltSummary
from .._runtime.types import Array
from .._validation.checks import check_result_size
from .._validation.labels import Labelled
from .._validation.reliability import ReliabilityWarning
from .grid import Grid
from .output import print_table, tell
from .selection import Samples
from .source import build_estimator

# The band that a picture of new priors has, if no quantiles were asked for.
BAND = np.array([0.05, 0.95])
# The verdict comes first, where a wide table cannot push it off the screen.
_VERDICT = ["reliable", "ess", "pareto_k", "kl", "log_normalizer"]
_SAVED = "v s log_normalizer mean std stderr kl ess pareto_k reliable trusted"
# Squared, this is lost in rounding.
_TOO_SMALL_TO_TILT = 1e-12


class Described(NamedTuple):
    """A summary in the file's units."""

    result: TiltSummary
    names: list[str]  # of its means: the samples' columns, and then the reported ones
    levels: Array  # of the quantiles that belong in its table


def check_summary_size(tilts: int, samples: Samples, levels: Array) -> None:
    """Refuse too large a table, before the tilts are worked out."""
    described = len({*samples.names, *samples.report_names})
    check_result_size((tilts,), len(samples.names) + (4 + 2 * len(levels)) * described)


def summarize(model: ScoreModel, samples: Samples, grid: Grid, levels: Array) -> Described:
    """Describe the samples' columns and then the reported ones."""
    extra = [k for k, name in enumerate(samples.report_names) if name not in samples.names]
    names, values = samples.names + [samples.report_names[k] for k in extra], samples.x
    if extra:
        values = np.concatenate([samples.x, samples.report[:, extra]], axis=1)
    quantiles = levels if len(levels) else None
    model, tilts = _with_prior_columns(model, samples, grid)
    of = Labelled(values, tuple(names)) if extra else None
    result = model.summary(**tilts.arguments(), of=of, quantiles=quantiles)
    fields = ["mean", "std", "stderr", "trusted"] + ["quantiles", "quantile_stderr"] * bool(
        len(levels)
    )
    found = {field: np.array(getattr(result, field)[..., : len(names)]) for field in fields}
    for columns in _sharing_gaps(samples, names):
        some, tilts = _without_rows(samples, grid, samples.gaps[names[columns[0]]])
        of = Labelled(values[:, columns], tuple(names[k] for k in columns))
        own = some.summary(**tilts.arguments(), of=of, quantiles=quantiles)
        for field in fields:
            found[field][..., columns] = getattr(own, field)

    center = np.pad(samples.center, (0, len(extra)))
    scale = np.pad(samples.scale, (0, len(extra)), constant_values=1)
    for field in set(fields) - {"trusted"}:
        found[field] = scale * found[field] + (center if field in ("mean", "quantiles") else 0)
    found |= {"v": grid.v, "log_normalizer": result.log_normalizer.copy()}
    for rows, reason, about_means in grid.doubts:
        found["log_normalizer"][rows] = np.nan
        if about_means:
            found["trusted"][rows] = False
            warnings.warn(reason, ReliabilityWarning, stacklevel=1)
        else:
            tell("note", reason)
    changes: dict[str, Any] = found
    return Described(replace(result, **changes), names, levels)


def _with_prior_columns(model: ScoreModel, samples: Samples, grid: Grid) -> tuple[ScoreModel, Grid]:
    """Make the priors' columns coordinates, since the ESS allows for the slowest of those."""
    others = [k for k, name in enumerate(samples.prior_names) if name not in samples.names]
    if samples.chains is None or not others:
        return model, grid
    x = samples.prior_values[:, others]
    x = _TOO_SMALL_TO_TILT * x / np.abs(x).max(axis=0, initial=np.finfo(float).tiny)
    model = build_estimator(
        replace(
            samples,
            x=np.hstack([samples.x, x]),
            names=[*samples.names, *(samples.prior_names[k] for k in others)],
        )
    )
    return model, grid._replace(v=np.pad(grid.v, [(0, 0), (0, len(others))]))


def _sharing_gaps(samples: Samples, names: list[str]) -> list[list[int]]:
    """Group the columns that lack the same rows. A cluster's are taken one by one."""
    groups = defaultdict(list)
    for name, gaps in samples.gaps.items():
        groups[gaps.tobytes() if isinstance(gaps, np.ndarray) else name].append(names.index(name))
    return list(groups.values())


def _without_rows(samples: Samples, grid: Grid, rows: Any) -> tuple[ScoreModel, Grid]:
    """Give a model in which some rows have no weight, on just the coordinates that are tilted."""
    used = list(range(len(samples.names))) if grid.s.any() else grid.tilted or [0]
    logs = np.where(rows, -np.inf, 0.0 if samples.log_weights is None else samples.log_weights)
    model = build_estimator(
        replace(
            samples, x=samples.x[:, used], names=[samples.names[k] for k in used], log_weights=logs
        )
    )
    return model, grid._replace(v=grid.v[:, used])


def print_summary(described: Described, samples: Samples, grid: Grid) -> None:
    """Print the table, without the tilts that are always 0."""
    frame = summary_frame(described, samples, grid)
    front = [*(f"v_{samples.names[k]}" for k in sorted(grid.tilted)), "s", *_VERDICT]
    if samples.image_shape:  # a column for each pixel could not be read
        shown = frame[front].assign(mean=described.result.mean.mean(axis=1))
        labels = {f"v_{samples.names[k]}": f"v_{grid.label(samples.names, k)}" for k in grid.tilted}
        print_table(shown.rename(columns=labels))
        return
    rest = frame.columns[len(samples.names) :].difference(front, sort=False)
    print_table(frame[[*front, *rest]])


def summary_frame(described: Described, samples: Samples, grid: Grid) -> pd.DataFrame:
    """Give a row for each tilt."""
    result, names, levels = described
    assert result.trusted is not None
    more = {f"stderr_{name}": result.stderr[:, k] for k, name in enumerate(names)} | grid.parameters
    for j, level in enumerate(levels):
        assert result.quantiles is not None
        more |= {f"q{level:.12g}_{name}": result.quantiles[:, j, k] for k, name in enumerate(names)}
    more["trusted"] = np.asarray(result.trusted.all(axis=1))
    return pd.concat([result.to_frame(samples.names, names), pd.DataFrame(more)], axis=1)


def summary_arrays(described: Described, samples: Samples, grid: Grid) -> dict[str, Array]:
    """Give what an ``.npz`` holds."""
    result, names, levels = described
    arrays = samples.units() | {"described": np.array(names)}
    arrays |= {name: getattr(result, name) for name in _SAVED.split()}
    if len(levels):
        arrays["quantile_levels"] = levels
        arrays |= {name: getattr(result, name) for name in ("quantiles", "quantile_stderr")}
    return arrays | grid.saved_priors()
