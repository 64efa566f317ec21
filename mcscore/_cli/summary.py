"""What ``summary`` does. ``sweep`` prints the same table."""

import dataclasses
from pathlib import Path

import numpy as np

from .._models.model import ScoreModel
from .._models.results import TiltSummary
from .._runtime.types import Array
from .output import PICTURE_SUFFIXES, check_destination, print_table, save
from .selection import Samples
from .source import Source
from .specs import parse_tilts


def run_summary(
    source: Source, v_specs: list[str], s_spec: str, out: Path | None, picture: Path | None
) -> None:
    """Print a row for each tilt."""
    check_destination("--out", out, (".csv", ".npz"), source.paths)
    check_destination("--plot", picture, PICTURE_SUFFIXES, source.paths)
    with source.open() as samples:
        v, s, tilted = parse_tilts(samples, v_specs, s_spec)
        result, described = summarize(source.estimator(samples), samples, v, s)
    if out:
        arrays = samples.units() | {"described": np.array(described)} | dataclasses.asdict(result)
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
    print_summary(result, samples, described, tilted)


def summarize(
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


def print_summary(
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
    if samples.image_shape:  # a column for each pixel could not be read
        frame = frame[front].assign(mean=result.mean.mean(axis=1))
    print_table(frame[front + [name for name in frame.columns if name not in front]])
