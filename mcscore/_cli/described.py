"""The table of tilts that ``summary`` and ``sweep`` print."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._models.model import ScoreModel
from .._models.results import TiltSummary
from .._runtime.types import Array
from .._validation.labels import Labelled
from .grid import Grid
from .output import print_table
from .selection import Samples

# The band that a picture of new priors has, if no quantiles were asked for.
BAND = np.array([0.05, 0.95])
# The verdict comes first, where a wide table cannot push it off the screen.
_VERDICT = ["reliable", "ess", "pareto_k", "kl", "log_normalizer"]
_SAVED = "v s log_normalizer mean std stderr kl ess pareto_k reliable trusted"


class Described(NamedTuple):
    """A summary in the file's units."""

    result: TiltSummary
    names: list[str]  # of its means: the samples' columns, and then the reported ones
    levels: Array  # of the quantiles that belong in its table


def summarize(model: ScoreModel, samples: Samples, grid: Grid, levels: Array) -> Described:
    """Describe the samples' columns and then the reported ones."""
    extra = [k for k, name in enumerate(samples.report_names) if name not in samples.names]
    names, of = samples.names + [samples.report_names[k] for k in extra], None
    if extra:
        of = Labelled(np.concatenate([samples.x, samples.report[:, extra]], axis=1), tuple(names))
    result = model.summary(**grid.arguments(), of=of, quantiles=levels if len(levels) else None)
    center = np.pad(samples.center, (0, len(extra)))
    scale = np.pad(samples.scale, (0, len(extra)), constant_values=1)
    shifts = {"mean": center, "std": 0, "stderr": 0}
    shifts |= {"quantiles": center, "quantile_stderr": 0} if len(levels) else {}
    changes = {name: shift + scale * getattr(result, name) for name, shift in shifts.items()}
    return Described(dataclasses.replace(result, **changes), names, levels)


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
