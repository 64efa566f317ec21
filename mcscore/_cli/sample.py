"""What ``sample`` does."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._sampling.schedule import MOST_STEPS
from .._validation.checks import check_result_size
from .destination import PICTURE_SUFFIXES, check_destination
from .grid import TiltOptions, make_grid
from .images import local_denoiser
from .new_rows import new_rows
from .output import as_csv, print_table, printable, save, tell
from .source import Source


def run_sample(
    source: Source,
    n: int,
    tilts: TiltOptions,
    out: Path | None,
    picture: Path | None,
    local: int | None,
    **options: Any,
) -> None:
    """Write new samples of one tilt, in the file's units."""
    check_destination("--out", out, (".csv", ".npy", ".npz"), source.paths, n)
    check_destination("--plot", picture, PICTURE_SUFFIXES, source.paths)
    if (count := tilts.total()) > 1:
        raise ValueError(
            f"sample takes one value for each --v, --s and new prior; found {count} tilts"
        )
    if (steps := options["steps"] or 0) > MOST_STEPS:
        raise ValueError(f"--steps asks for {steps:,}, and the limit is {MOST_STEPS:,}")
    if local is not None and (tilts.smooth or not source.images):
        raise ValueError("--local needs --images, and cannot go with --smooth")
    if local is not None and local % 2 == 0:
        raise ValueError(f"--local must be odd, so that a patch has a centre; found {local}")
    with source.open(tilts) as samples:
        check_result_size((n,), len(samples.names))
        grid, model = make_grid(samples, tilts), source.estimator(samples)
    for doubt in grid.doubts:
        if doubt.about_means:
            tell("warning", doubt.reason)
    tilted = grid.apply(model, 0)
    if local is not None:
        denoiser = local_denoiser(samples, local).tilt(samples.shaped(tilted.v), tilted.s)
        made = denoiser.sample(n, progress=True, **options)
        points = samples.center + samples.scale * made.reshape(n, -1)
    elif tilts.smooth:  # a fit is poor in its tails, which a later tilt would bring out
        points = new_rows(samples, tilted, n, **options)
    else:
        rows = "blends of the file's own rows" if options["sigma_min"] else "the file's own rows"
        flag = "--local SIZE" if len(samples.image_shape or ()) in (2, 3) else "--smooth"
        tell("note", f"the points are {rows}; for new ones, pass {flag}")
        points = samples.center + samples.scale * tilted.sample(n, progress=True, **options)
    frame = pd.DataFrame(points, columns=samples.names)
    if out:
        save(out, {"samples": samples.shaped(points), "columns": np.array(samples.names)}, [frame])
    names = list(map(printable, samples.names))
    if picture and samples.image_shape:
        from .figures import save_nearest

        save_nearest(picture, samples, points)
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
