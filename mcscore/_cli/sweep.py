"""What ``sweep`` does."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from .._models.results import Estimate
from .._runtime.types import Array
from .._validation.checks import check_result_size
from .._validation.reliability import ReliabilityWarning
from ..io._columns import checked_numbers, complete_rows, numeric_columns
from ..io._files import read_table
from ..io._messages import Message
from ..io._table import Dialect, counted, name_key
from .described import check_summary_size, print_summary, summarize
from .destination import PICTURE_SUFFIXES, check_destination
from .grid import Grid, TiltOptions, make_grid
from .images import read_images
from .output import save
from .score_error import tell_fit_error, tell_score_error
from .selection import Samples
from .source import Source
from .specs import count_points, default_points, parse_levels, parse_sigmas

# Draws that stand for the samples when choosing points.
_DRAWS = 4_000
# In standard deviations: a move that hardly matters, and a place that no typical point has.
_SAME_PLACE, _FAR = 0.25, 5
# With spreads under this, points within the samples' range would all be at one standardised place.
_TINY = 0.02
_COMPARED = 3  # points that are looked for among the samples
MOST_CSV_NUMBERS = 200_000_000
_SAVED_FIELDS = ("denoised", "score", "log_density", "ess")
_ERROR_FIELDS = ("stderr", "score_stderr")
_POINT_FIELDS = ("v", "points", "denoised", "score")


def run_sweep(
    source: Source,
    options: TiltOptions,
    quantiles: str | None,
    sigma_spec: str,
    points_path: Path | None,
    grid: int | None,
    out: Path | None,
    picture: Path | None,
    stderr: bool,
) -> None:
    """Evaluate points under each tilt, and print a row for each tilt."""
    check_destination("--out", out, (".npz", ".csv"), [*source.paths, points_path])
    check_destination("--plot", picture, PICTURE_SUFFIXES, source.paths)
    if points_path and grid:
        raise ValueError("give --points or --grid, not both")
    if stderr and options.smooth:
        raise ValueError("give --stderr or --smooth, not both: a fit's error is not known")
    if stderr and not out:
        raise ValueError("--stderr saves the errors, so it needs --out")
    sigmas, levels = parse_sigmas(sigma_spec), parse_levels(quantiles)
    with source.open(options) as samples:
        d = len(samples.names)
        points = _read_points(points_path, source.dialect, samples) if points_path else None
        count = count_points(d, grid) if points is None else len(points)
        _check_size((options.total(), len(sigmas), count), d, out, stderr)
        check_summary_size(options.total(), samples, levels)
        tilts, model = make_grid(samples, options), source.estimator(samples)
        if points is None:
            points = default_points(model.draw(_DRAWS, rng=0), sigmas, grid)
        described = summarize(model, samples, tilts, levels)
        if options.smooth:
            model, tilts = tilts.smoothed(model)
        with warnings.catch_warnings():
            if not options.smooth:  # the summary has given it, but says nothing of a fit
                warnings.simplefilter("ignore", ReliabilityWarning)
            found = model.sweep(points, sigmas, **tilts.arguments(), progress=True, stderr=stderr)
        if out:
            arrays = samples.units() | {"v": tilts.v, "s": tilts.s}
            arrays |= {"sigma": sigmas, "points": points}
            arrays |= {name: getattr(found, name) for name in _SAVED_FIELDS}
            arrays |= {name: samples.shaped(arrays[name]) for name in _POINT_FIELDS}
            errors = {name: samples.shaped(getattr(found, name)) for name in _ERROR_FIELDS * stderr}
            rows = _sweep_rows(samples.names, tilts, sigmas, points, found)
            save(out, arrays | tilts.saved_priors() | errors, rows)
        if picture and samples.image_shape:
            from .figures import save_denoised

            save_denoised(picture, samples, tilts, points, sigmas, found.denoised)
        elif picture:
            from .figures import save_fields

            save_fields(
                picture, model, samples.names, tilts, sigmas, bool(source.selection.standardize)
            )
        print_summary(described, samples, tilts)
        if options.smooth:
            tell_fit_error()
        else:
            tell_score_error(model, samples, tilts, described.result, sigmas)


def _check_size(shape: tuple[int, int, int], d: int, out: Path | None, stderr: bool) -> None:
    width = 2 * d + 2 + 2 * d * stderr
    check_result_size(shape, width)
    rows = shape[0] * shape[1] * shape[2]
    numbers = rows * (width + 2 * d + 2)
    if out and out.suffix.lower() == ".csv" and numbers > MOST_CSV_NUMBERS:
        raise ValueError(
            f"--out would have {rows:,} rows and {numbers:,} numbers, and the limit "
            f"for CSV is {MOST_CSV_NUMBERS:,} numbers; write .npz"
        )


def _read_points(path: Path, dialect: Dialect, samples: Samples) -> Array:
    """Read points by the samples' column names, or in order if either file has no names."""
    if samples.image_shape:
        points = read_images(path, samples.image_shape).reshape(-1, len(samples.names))
        if points.dtype.kind != "u" or not samples.center.any():
            return _check_units(path, points.astype(float), samples)
        samples.table.notes.append(f"--points: {path} holds raw pixels, so it is standardised too")
        return (points - samples.center) / samples.scale
    table = read_table(path, dialect._replace(skip=0))

    def unnamed(names: list[str]) -> bool:
        return all(name == f"x{k}" for k, name in enumerate(names))

    own = [name for k, name in enumerate(table.names) if k not in table.bookkeeping]
    by_name = set(map(name_key, samples.names)) <= set(map(name_key, table.names))
    if by_name or not (unnamed(own) or unnamed(samples.names)):
        columns = [table.find(name) for name in samples.names]
    else:
        columns = numeric_columns(table)
    if len(columns) != len(samples.names):
        raise ValueError(
            f"{path} has {counted(len(columns), 'column')}, where {len(samples.names)} are needed"
        )
    points = complete_rows(table, columns, checked_numbers(table, columns))[0]
    samples.table.notes += [Message("--points: ", note) for note in table.notes]
    return _check_units(path, points, samples)


def _check_units(path: Path, points: Array, samples: Samples) -> Array:
    """Refuse points that make sense in the file's units, and not in the standardised ones."""
    converted = (points - samples.center) / samples.scale
    if np.abs(converted - points).max() < _SAME_PLACE:
        return points
    axis = None if samples.image_shape else 0
    given, meant = (np.median(np.abs(each), axis) for each in (points, converted))
    far = (given > _FAR).any()
    huddled = points.any() and len(points) > 1 and samples.scale.max() < _TINY
    rows = (points if samples.image_shape else converted)[:_COMPARED]
    copied = (points % 1).any() and all((samples.x == row).all(axis=1).any() for row in rows)
    if copied or ((far or huddled) and (meant < _FAR).all()):
        raise ValueError(
            f"--points {path} seems to be in the file's units, and --standardize needs "
            "standardised units; subtract the center and divide by the scale that --out saves in "
            "an .npz, or leave out --standardize"
        )
    return points


def _sweep_rows(
    names: list[str], tilts: Grid, sigmas: Array, points: Array, found: Estimate
) -> Iterator[pd.DataFrame]:
    """Give a row for each tilt, σ and point, some tens of thousands at a time."""
    total, batch = found.ess.size, max(1, 2**18 // len(names))
    errors = {name: getattr(found, name) for name in _ERROR_FIELDS if found.stderr is not None}
    for start in range(0, total, batch):
        at = np.unravel_index(np.arange(start, min(start + batch, total)), found.ess.shape)
        fields = {
            "v": tilts.v[at[0]],
            "s": tilts.s[at[0]],
            "sigma": sigmas[at[1]],
            "u": points[at[2]],
        }
        fields |= {name: getattr(found, name)[at] for name in _SAVED_FIELDS}
        fields |= {name: values[at[0]] for name, values in tilts.parameters.items()}
        fields |= {name: values[at] for name, values in errors.items()}
        headers = [
            header
            for field, array in fields.items()
            for header in ([field] if array.ndim == 1 else [f"{field}_{name}" for name in names])
        ]
        yield pd.DataFrame(np.column_stack(list(fields.values())), columns=headers)
