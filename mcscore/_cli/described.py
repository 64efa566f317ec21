"""The table of tilts that ``summary`` and ``sweep`` print."""

import warnings
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._models.model import ScoreModel
from .._models.results import TiltSummary
from .._runtime.types import Array
from .._tilts.summary import numbers_per_mean
from .._tilts.verdicts import FAILED, against_baseline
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
_SAVED_LAST = "log_normalizer_stderr r_hat change change_stderr log_normalizer_change_stderr"
# The fields that have the units of their column, and the others that each column has.
_IN_UNITS = ("mean", "std", "stderr", "quantiles", "quantile_stderr", "change", "change_stderr")
_BY_COLUMN = (*_IN_UNITS, "trusted", "failed", "r_hat")
_OF_NORMALIZERS = ("log_normalizer", "log_normalizer_stderr", "log_normalizer_change_stderr")
# Squared, this is lost in rounding.
_TOO_SMALL_TO_TILT = 1e-12


class Described(NamedTuple):
    """A summary in the file's units."""

    result: TiltSummary
    names: list[str]  # of its means: the samples' columns, and then the reported ones
    levels: Array  # of the quantiles that belong in its table


def check_summary_size(
    tilts: int, samples: Samples, levels: Array, baseline: int | None = None
) -> None:
    """Refuse too large a table, before the tilts are worked out."""
    described = len({*samples.names, *samples.report_names})
    check_result_size(
        (tilts,), len(samples.names) + numbers_per_mean(len(levels), baseline) * described
    )


def summarize(
    model: ScoreModel, samples: Samples, grid: Grid, levels: Array, baseline: int | None = None
) -> Described:
    """Describe the samples' columns and then the reported ones."""
    extra = [k for k, name in enumerate(samples.report_names) if name not in samples.names]
    names, values = samples.names + [samples.report_names[k] for k in extra], samples.x
    if extra:
        values = np.concatenate([samples.x, samples.report[:, extra]], axis=1)
    asked: dict[str, Any] = {"quantiles": levels if len(levels) else None, "baseline": baseline}
    model, tilts = _with_prior_columns(model, samples, grid)
    of = Labelled(values, tuple(names)) if extra else None
    result = model.summary(**tilts.arguments(), of=of, **asked)
    found: dict[str, Any] = {
        field: np.array(array[..., : len(names)])
        for field, array in _fields(result, _BY_COLUMN).items()
    }
    for columns in sharing_gaps(samples, names):
        some, tilts = _without_rows(samples, grid, samples.gaps[names[columns[0]]])
        of = Labelled(values[:, columns], tuple(names[k] for k in columns))
        own = some.summary(**tilts.arguments(), of=of, **asked)
        for field, array in _fields(own, found).items():
            found[field][..., columns] = array

    center = np.pad(samples.center, (0, len(extra)))
    scale = np.pad(samples.scale, (0, len(extra)), constant_values=1)
    for field in found.keys() & _IN_UNITS:
        found[field] = scale * found[field] + (center if field in ("mean", "quantiles") else 0)
    normalizers = {field: a.copy() for field, a in _fields(result, _OF_NORMALIZERS).items()}
    for rows, reason, about_means in grid.doubts:
        for array in normalizers.values():
            array[rows] = np.nan
        if baseline is not None and rows[baseline]:
            normalizers["log_normalizer_change_stderr"][:] = np.nan
        if about_means:
            found["failed"][rows] |= FAILED["bound"]
            warnings.warn(reason, ReliabilityWarning, stacklevel=1)
        else:
            tell("note", reason)
    found["failed"] = against_baseline(found["failed"], baseline)
    found["trusted"] = found["failed"] == 0
    found |= normalizers | {"v": grid.v, "names": tuple(samples.names)}
    return Described(replace(result, **found, of_names=tuple(names)), names, levels)


def _fields(result: TiltSummary, names: Iterable[str]) -> dict[str, Array]:
    return {name: array for name in names if (array := getattr(result, name)) is not None}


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


def sharing_gaps(samples: Samples, names: list[str]) -> list[list[int]]:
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
    frame = replace(result, quantile_levels=levels).to_frame(samples.names, names)
    # Files keep their first columns in place: the priors and quantiles come before newer errors.
    errors = list(frame).index("log_normalizer_stderr")
    quantiles = -1 - len({f"{level:.12g}" for level in levels}) * len(names)
    more = {"prior": grid.priors} if grid.has_alternatives else {}
    parts = [frame.iloc[:, :errors], pd.DataFrame(grid.parameters), frame.iloc[:, quantiles:]]
    return pd.concat([*parts, frame.iloc[:, errors:quantiles], pd.DataFrame(more)], axis=1)


def long_frame(described: Described, samples: Samples, grid: Grid) -> pd.DataFrame:
    """Give a row for each tilt and quantity."""
    return replace(described.result, quantile_levels=described.levels).table(grid.labels(samples))


def summary_arrays(described: Described, samples: Samples, grid: Grid) -> dict[str, Array]:
    """Give what an ``.npz`` holds."""
    result, names, levels = described
    arrays = samples.units() | {"described": np.array(names)}
    arrays |= {name: getattr(result, name) for name in _SAVED.split()}
    if len(levels):
        arrays["quantile_levels"] = levels
        arrays |= {name: getattr(result, name) for name in ("quantiles", "quantile_stderr")}
    arrays |= grid.saved_priors() | _fields(result, _SAVED_LAST.split())
    return arrays | {"tilt": np.array(grid.labels(samples))}
