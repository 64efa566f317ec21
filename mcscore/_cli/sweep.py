"""What ``sweep``, ``summary`` and ``sample`` do."""

import dataclasses
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._models.estimator import ScoreEstimator
from .._models.model import ScoreModel
from .._models.results import Estimate, TiltSummary
from .._runtime.types import Array
from .._validation.checks import check_result_size
from .._validation.reliability import ReliabilityWarning
from ..io._files import read_table, read_tables
from ..io._table import Dialect, counted, listing, name_key
from .output import (
    PICTURE_SUFFIXES,
    as_csv,
    check_destination,
    print_table,
    printable,
    save,
    tell_notes,
)
from .selection import Samples, Selection, choose_roles, complete_rows, local_samples
from .specs import count_points, default_points, parse_spec, parse_tilts

# Draws that stand for the samples when choosing points.
_DRAWS = 4_000
MOST_CSV_NUMBERS = 200_000_000
_SAVED_FIELDS = ("denoised", "score", "log_density", "ess")


class Source(NamedTuple):
    """Where the samples are, and how to read them."""

    paths: list[Path]
    dialect: Dialect
    selection: Selection
    scheduler: str | None = None

    @contextmanager
    def open(self) -> Iterator[Samples]:
        """Give the samples, in memory or on the cluster."""
        if self.scheduler is None:
            yield local_samples(read_tables(self.paths, self.dialect), self.selection)
            return
        from .remote import remote_samples

        with remote_samples(self.scheduler, self.paths, self.selection) as samples:
            yield samples

    def estimator(self, samples: Samples) -> ScoreModel:
        """Say what was read, and build the model."""
        tell_notes(
            [
                *samples.table.notes,
                f"using {counted(len(samples.names), 'column')}: {listing(samples.names)}",
            ]
        )
        if self.scheduler is None:
            return ScoreEstimator(samples.x, log_weights=samples.log_weights)
        from ..distributed import ShardedEstimator

        return ShardedEstimator(samples.x, log_weights=samples.log_weights)


def run_summary(
    source: Source, v_specs: list[str], s_spec: str, out: Path | None, picture: Path | None
) -> None:
    """Print a row for each tilt."""
    check_destination("--out", out, (".csv", ".npz"), source.paths)
    check_destination("--plot", picture, PICTURE_SUFFIXES, source.paths)
    with source.open() as samples:
        v, s, tilted = parse_tilts(samples, v_specs, s_spec)
        result, described = _summarize(source.estimator(samples), samples, v, s)
    if out:
        arrays = _units(samples) | {"described": np.array(described)} | dataclasses.asdict(result)
        save(out, arrays, lambda: iter([result.to_frame(samples.names, described)]))
    if picture:
        from .figures import save_means

        save_means(
            picture,
            result,
            samples.names,
            described,
            [described.index(name) for name in samples.report_names] + tilted,
        )
    _print_summary(result, samples, described, tilted)


def run_sweep(
    source: Source,
    v_specs: list[str],
    s_spec: str,
    sigma_spec: str,
    points_path: Path | None,
    grid: int | None,
    out: Path | None,
    picture: Path | None,
) -> None:
    """Evaluate points under each tilt, and print a row for each tilt."""
    check_destination("--out", out, (".npz", ".csv"), [*source.paths, points_path])
    check_destination("--plot", picture, PICTURE_SUFFIXES, source.paths)
    if points_path and grid:
        raise ValueError("give --points or --grid, not both")
    sigmas = parse_spec("--sigma", sigma_spec)
    if (bad := (sigmas <= 0) | (sigmas > 1)).any():
        raise ValueError(f"--sigma must be above 0 and at most 1; found {sigmas[bad][0]:g}")
    with source.open() as samples:
        v, s, tilted = parse_tilts(samples, v_specs, s_spec)
        d = len(samples.names)
        points = _read_points(points_path, source.dialect, samples) if points_path else None
        _check_size(
            (len(s), len(sigmas), count_points(d, grid) if points is None else len(points)), d, out
        )
        model = source.estimator(samples)
        if points is None:
            points = default_points(model.draw(_DRAWS, rng=0), sigmas, grid)
        result, described = _summarize(model, samples, v, s)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ReliabilityWarning)  # the summary has given it
            found = model.sweep(points, sigmas, v=v, s=s, progress=True)
        if out:
            arrays = _units(samples) | {"v": v, "s": s, "sigma": sigmas, "points": points}
            arrays |= {name: getattr(found, name) for name in _SAVED_FIELDS}
            save(out, arrays, lambda: _sweep_rows(samples.names, v, s, sigmas, points, found))
        if picture:
            from .figures import save_fields

            save_fields(
                picture,
                model,
                samples.names,
                (v, s, tilted),
                sigmas,
                source.selection.standardize,
            )
    _print_summary(result, samples, described, tilted)


def run_sample(
    source: Source,
    n: int,
    v_specs: list[str],
    s_spec: str,
    out: Path | None,
    picture: Path | None,
    **options: object,
) -> None:
    """Write new samples of one tilt, in the file's units."""
    check_destination("--out", out, (".csv", ".npy", ".npz"), source.paths)
    check_destination("--plot", picture, PICTURE_SUFFIXES, source.paths)
    with source.open() as samples:
        v, s, tilted = parse_tilts(samples, v_specs, s_spec)
    if len(s) > 1:
        raise ValueError(f"sample takes one value for each --v and for --s; found {len(s)} tilts")
    check_result_size((n,), len(samples.names))
    points = source.estimator(samples).tilt(v[0], s[0]).sample(n, progress=True, **options)  # type: ignore[arg-type]
    points = samples.center + samples.scale * points
    frame = pd.DataFrame(points, columns=samples.names)
    if out:
        save(out, {"samples": points, "columns": np.array(samples.names)}, lambda: iter([frame]))
    if picture:
        from .. import plot
        from .figures import figure, shown_columns

        with figure(picture) as axes:
            data, columns = (
                samples.center + samples.scale * samples.x,
                shown_columns(tilted, len(samples.names)),
            )
            plot.samples(
                points,
                data,
                ax=axes[0, 0],
                columns=columns,
                names=list(map(printable, samples.names)),
            )
    if out:
        print_table(
            pd.DataFrame(
                {
                    "column": list(map(printable, samples.names)),
                    "mean": points.mean(axis=0),
                    "std": points.std(axis=0),
                }
            )
        )
    else:
        as_csv(frame.rename(columns=printable), sys.stdout)


def _summarize(
    model: ScoreModel, samples: Samples, v: Array, s: Array
) -> tuple[TiltSummary, list[str]]:
    """Describe the samples' columns and then the reported ones, in the file's units."""
    extra = [k for k, name in enumerate(samples.report_names) if name not in samples.names]
    of = np.concatenate([samples.x, samples.report[:, extra]], axis=1) if extra else None
    result = model.summary(v=v, s=s, of=of)
    center = np.pad(samples.center, (0, len(extra)))
    scale = np.pad(samples.scale, (0, len(extra)), constant_values=1)
    result = dataclasses.replace(
        result,
        mean=center + scale * result.mean,
        std=scale * result.std,
        stderr=scale * result.stderr,
    )
    return result, samples.names + [samples.report_names[k] for k in extra]


def _print_summary(
    result: TiltSummary, samples: Samples, described: list[str], tilted: list[int]
) -> None:
    untilted = [f"v_{name}" for k, name in enumerate(samples.names) if k not in tilted]
    frame = result.to_frame(samples.names, described).drop(columns=untilted)
    # The verdict comes first, where a wide table cannot push it off the screen.
    front = [
        *frame.columns[: len(tilted) + 1],
        "reliable",
        "ess",
        "pareto_k",
        "kl",
        "log_normalizer",
    ]
    print_table(frame[front + [name for name in frame.columns if name not in front]])


def _units(samples: Samples) -> dict[str, Array]:
    return {"columns": np.array(samples.names), "center": samples.center, "scale": samples.scale}


def _check_size(shape: tuple[int, int, int], d: int, out: Path | None) -> None:
    check_result_size(shape, 2 * d + 2)
    rows = shape[0] * shape[1] * shape[2]
    if out and out.suffix.lower() == ".csv" and rows * (4 * d + 4) > MOST_CSV_NUMBERS:
        raise ValueError(
            f"--out would have {rows:,} rows and {rows * (4 * d + 4):,} numbers, and the limit "
            f"for CSV is {MOST_CSV_NUMBERS:,} numbers; write .npz"
        )


def _read_points(path: Path, dialect: Dialect, samples: Samples) -> Array:
    """Read points by the samples' column names, or in order if either file has no names."""
    table = read_table(path, dialect._replace(skip=0))

    def unnamed(names: list[str]) -> bool:
        return all(name == f"x{k}" for k, name in enumerate(names))

    own = [name for k, name in enumerate(table.names) if k not in table.bookkeeping]
    by_name = set(map(name_key, samples.names)) <= set(map(name_key, table.names))
    if by_name or not (unnamed(own) or unnamed(samples.names)):
        columns = [table.find(name) for name in samples.names]
    else:
        columns = choose_roles(table, Selection([], None, None, False, [])).data
    if len(columns) != len(samples.names):
        raise ValueError(
            f"{path} has {counted(len(columns), 'column')}, where {len(samples.names)} are needed"
        )
    points = complete_rows(table, columns)[0]
    samples.table.notes += [f"--points: {note}" for note in table.notes]
    return points


def _sweep_rows(
    names: list[str], v: Array, s: Array, sigmas: Array, points: Array, found: Estimate
) -> Iterator[pd.DataFrame]:
    """Give a row for each tilt, σ and point, some tens of thousands at a time."""
    total, batch = found.ess.size, max(1, 2**18 // len(names))
    for start in range(0, total, batch):
        at = np.unravel_index(np.arange(start, min(start + batch, total)), found.ess.shape)
        fields = {"v": v[at[0]], "s": s[at[0]], "sigma": sigmas[at[1]], "u": points[at[2]]}
        fields |= {name: getattr(found, name)[at] for name in _SAVED_FIELDS}
        headers = [
            header
            for field, array in fields.items()
            for header in ([field] if array.ndim == 1 else [f"{field}_{name}" for name in names])
        ]
        yield pd.DataFrame(np.column_stack(list(fields.values())), columns=headers)
