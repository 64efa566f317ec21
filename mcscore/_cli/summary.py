"""What ``summary`` does."""

from pathlib import Path

from .described import (
    BAND,
    check_summary_size,
    print_summary,
    summarize,
    summary_arrays,
    summary_frame,
)
from .destination import PICTURE_SUFFIXES, check_destination
from .grid import TiltOptions, make_grid
from .output import save
from .source import Source
from .specs import parse_levels


def run_summary(
    source: Source,
    tilts: TiltOptions,
    quantiles: str | None,
    out: Path | None,
    picture: Path | None,
) -> None:
    """Print a row for each tilt."""
    check_destination("--out", out, (".csv", ".npz"), source.paths)
    check_destination("--plot", picture, PICTURE_SUFFIXES, source.paths)
    levels = parse_levels(quantiles)
    with source.open(tilts, joint=False) as samples:
        check_summary_size(tilts.total(), samples, levels)
        grid, model = make_grid(samples, tilts), source.estimator(samples)
        banded = picture and tilts.priors.new and not len(levels)
        described = summarize(model, samples, grid, BAND if banded else levels)
        described = described._replace(levels=levels)
        if out:
            frames = [summary_frame(described, samples, grid)]
            save(out, summary_arrays(described, samples, grid), frames)
        if picture:
            from .figures import save_means

            save_means(picture, described, samples, grid, model)
    print_summary(described, samples, grid)
