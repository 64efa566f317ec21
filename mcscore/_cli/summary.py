"""What ``summary`` does."""

from pathlib import Path

from .described import (
    BAND,
    check_summary_size,
    long_frame,
    print_summary,
    summarize,
    summary_arrays,
    summary_frame,
)
from .destination import PICTURE_SUFFIXES, check_destination
from .grid import TiltOptions, make_grid
from .output import print_table, save
from .source import Source
from .specs import parse_levels


def run_summary(
    source: Source,
    tilts: TiltOptions,
    quantiles: str | None,
    out: Path | None,
    picture: Path | None,
    long: bool,
    baseline: int | None,
) -> None:
    """Print a row for each tilt, or with ``long`` for each tilt and quantity."""
    check_destination("--out", out, (".csv", ".npz"), source.paths)
    check_destination("--plot", picture, PICTURE_SUFFIXES, source.paths)
    levels, old_first = parse_levels(quantiles), long and bool(tilts.priors.new)
    count, baseline = tilts.total() + old_first, 0 if baseline is None and old_first else baseline
    if baseline is not None and not 0 <= baseline < count:
        raise ValueError(f"--baseline counts the tilts, from 0 to {count - 1}; found {baseline}")
    with source.open(tilts, joint=False) as samples:
        check_summary_size(count, samples, levels, baseline)
        grid, model = make_grid(samples, tilts, old_first), source.estimator(samples)
        banded = picture and tilts.priors.new and not len(levels)
        described = summarize(model, samples, grid, BAND if banded else levels, baseline)
        described = described._replace(levels=levels)
        if out:
            frames = [(long_frame if long else summary_frame)(described, samples, grid)]
            save(out, summary_arrays(described, samples, grid), frames)
        if picture:
            from .figures import save_means

            save_means(picture, described, samples, grid, model)
    if long:
        print_table(long_frame(described, samples, grid))
    else:
        print_summary(described, samples, grid)
