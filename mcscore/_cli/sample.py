"""What ``sample`` does."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._runtime.types import Array
from .._validation.checks import check_result_size, listing
from .grid import TiltOptions, make_grid
from .output import PICTURE_SUFFIXES, as_csv, check_destination, print_table, printable, save, tell
from .selection import Samples
from .source import Source


def run_sample(
    source: Source,
    n: int,
    tilts: TiltOptions,
    out: Path | None,
    picture: Path | None,
    **options: Any,
) -> None:
    """Write new samples of one tilt, in the file's units."""
    check_destination("--out", out, (".csv", ".npy", ".npz"), source.paths)
    check_destination("--plot", picture, PICTURE_SUFFIXES, source.paths)
    with source.open(tilts.priors.new) as samples:
        grid = make_grid(samples, tilts)
    if len(grid.s) > 1:
        raise ValueError(
            f"sample takes one value for each --v, --s and new prior; found {len(grid.s)} tilts"
        )
    check_result_size((n,), len(samples.names))
    model = source.estimator(samples)
    used, grid = grid.smoothed(model) if tilts.smooth else (model, grid)
    if not tilts.smooth:
        rows = "blends of the file's own rows" if options["sigma_min"] else "the file's own rows"
        slow = ", which is slow for images" * bool(samples.image_shape)
        tell("note", f"the points are {rows}; for new ones, pass --smooth{slow}")
    made = grid.apply(used, 0).sample(n, progress=True, **options)
    points = samples.center + samples.scale * made
    if tilts.smooth and not samples.image_shape:
        _note_unlike_rows(samples, points)
    frame = pd.DataFrame(points, columns=samples.names)
    if out:
        save(out, {"samples": samples.shaped(points), "columns": np.array(samples.names)}, [frame])
    names = list(map(printable, samples.names))
    if picture and samples.image_shape:
        from .figures import save_nearest

        save_nearest(picture, model, samples, made)
    elif picture:
        from .. import plot
        from .figures import figure, shown_columns

        data = samples.center + samples.scale * samples.x
        columns = shown_columns(grid.tilted, len(names))
        with figure(picture) as axes:
            plot.samples(points, data, ax=axes[0, 0], columns=columns, names=names)
    if out and samples.image_shape:
        print_table(pd.DataFrame({"images": [n], "mean": points.mean(), "std": points.std()}))
    elif out:
        moments = {"mean": points.mean(axis=0), "std": points.std(axis=0)}
        print_table(pd.DataFrame({"column": names, **moments}))
    else:
        as_csv(frame.rename(columns=printable), sys.stdout)


def _note_unlike_rows(samples: Samples, points: Array) -> None:
    """Say where a fit has made values that the file's columns may be unable to take."""
    data, names = samples.center + samples.scale * samples.x, np.array(samples.names)
    rounding = 1e-12 * np.abs(data).max(axis=0)  # from standardising
    negative = (points < -rounding) & (data >= -rounding).all(axis=0)
    if negative.any():
        tell(
            "note",
            f"{negative.any(axis=1).sum():,} of the new rows are negative in "
            f"{listing(list(names[negative.any(axis=0)]))}, where none of the file's is; "
            "to prevent that, fit a logarithm",
        )
    whole, still = ((np.abs(x - x.round()) <= rounding).all(axis=0) for x in (data, points))
    if (lost := whole & ~still).any():
        tell(
            "note",
            f"the file has whole numbers in {listing(list(names[lost]))}; round the new ones",
        )
