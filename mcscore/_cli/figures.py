"""Arranges the panels of `mcscore.plot` into the figures that ``--plot`` saves."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from .. import plot
from .._models.model import ScoreModel
from .._runtime.types import Array
from .._validation.reliability import ReliabilityWarning
from .described import BAND, Described
from .grid import Grid
from .output import printable, whole_file
from .selection import Samples
from .specs import noised_limits

_MOST_TILTS, _MOST_SIGMAS, _MOST_MEANS = 5, 3, 12
_DRAWS = 1_000  # of each tilt, to choose the axis limits
_MOST_IMAGES = 10
_MOST_DENSITIES, _BINS = 3, 200
_MOST_PRIOR_PANELS, _MOST_NAMED_TILTS = 4, 12
_POWERS = 2 ** np.linspace(-1, 1, 9)


@contextmanager
def figure(
    path: Path,
    rows: int = 1,
    columns: int = 1,
    panel: tuple[float, float] = (7, 4.5),
    **shared: Any,
) -> Iterator[Array]:
    """Give a grid of axes, and then save it."""
    page = Figure(figsize=(panel[0] * columns + 0.3, panel[1] * rows + 0.6), layout="constrained")
    yield page.subplots(rows, columns, squeeze=False, **shared)
    with whole_file(path) as file:
        page.savefig(file, format=path.suffix[1:].lower(), dpi=130)


def shown_columns(first: list[int], count: int, most: int = 2) -> list[int]:
    """Choose up to ``most`` of ``count`` columns to draw, preferring those in ``first``."""
    return sorted(list(dict.fromkeys([*first, *range(count)]))[:most])


def save_fields(
    path: Path,
    model: ScoreModel,
    names: list[str],
    grid: Grid,
    sigmas: Array,
    standardized: bool,
) -> None:
    """Draw score fields, with a column for each of a few tilts and a row for each of a few σ's."""
    chosen, sigmas = _spaced(len(grid.s), _MOST_TILTS), sigmas[_spaced(len(sigmas), _MOST_SIGMAS)]
    columns, names = shown_columns(grid.tilted, len(names)), list(map(printable, names))
    labels = [f"{name} (standardised)" for name in names] if standardized else names
    models = {t: grid.apply(model, t) for t in chosen}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ReliabilityWarning)  # the summary has given it
        draws = [each.draw(_DRAWS, rng=0)[:, columns] for each in models.values()]
    limits = noised_limits(np.concatenate(draws), sigmas)
    size = (2.9, 2.8) if len(chosen) > 2 else (4.2, 3.8)
    with figure(path, len(sigmas), len(chosen), size, sharex=True, sharey="row") as axes:
        for panels, t in zip(axes.T, chosen, strict=True):
            parts = _tilt_lines(grid, t, {k: names[k] for k in grid.tilted[:4]})
            parts += [f"{label} = {values[t]:.3g}" for label, values in _varying(grid).items()]
            panels[0].set_title(
                "\n".join(parts) or ("new prior" if grid.log_ratio is not None else "untilted"),
                fontsize="medium",
                parse_math=False,
            )
            for ax, sigma in zip(panels, sigmas, strict=True):
                plot.score_field(
                    models[t], sigma, ax=ax, columns=columns, names=labels, limits=limits
                )
                box = {"facecolor": "white", "edgecolor": "none", "pad": 2}
                ax.text(0.03, 0.97, f"σ = {sigma:.3g}", transform=ax.transAxes, va="top", bbox=box)
                ax.label_outer()
        marginal = "marginal " * (len(names) > 2)
        mark = "Arrows" if len(columns) == 2 else "Line"
        caption = f"{mark}: {marginal}score.  Blue: density.  Grey: ESS under 5."
        axes[0, 0].figure.supxlabel(caption, fontsize="small", color="0.35")


def save_means(
    path: Path, described: Described, samples: Samples, grid: Grid, model: ScoreModel
) -> None:
    """Draw a panel for each of a few means, and one for the density under each new prior."""
    result, names, _ = described
    if grid.has_alternatives:  # which no number orders, so the tilts stand side by side
        result = replace(result, v=0 * result.v, s=0 * result.s)
    first = [name for name in (*samples.prior_names, *samples.report_names) if name in names]
    shown = shown_columns([*map(names.index, first), *grid.tilted], len(names), _MOST_MEANS)
    densities = range(min(len(samples.prior_names), _MOST_PRIOR_PANELS))
    count, named = len(shown) + len(densities), grid.has_alternatives
    across = math.ceil(math.sqrt(count))
    with figure(path, math.ceil(count / across), across, (3.8, 3.6 if named else 2.8)) as axes:
        panels, tilted = iter(axes.flat), list(map(printable, samples.names))
        for k, ax in zip(shown, panels, strict=False):
            label = printable(names[k])
            parameters = {"tilt": np.arange(len(result))} if named else _varying(grid)
            plot.summary(result, ax=ax, column=k, names=tilted, label=label, parameters=parameters)
            if named and len(result) <= _MOST_NAMED_TILTS:
                labels = list(map(printable, grid.labels(samples)))
                style = {"rotation": 30, "ha": "right", "fontsize": "x-small", "parse_math": False}
                ax.set_xticks(parameters["tilt"], labels, **style)
                ax.set_xlabel("")
        for k, ax in zip(densities, panels, strict=False):
            _densities(ax, np.asarray(samples.prior_values[:, k]), grid, model, result.reliable)
            ax.set_xlabel(printable(samples.prior_names[k]), parse_math=False)
        for ax in panels:
            ax.remove()
        caption = "Band: two standard errors.  Hollow: not trusted.  On grey: unreliable."
        if result.quantiles is not None and result.quantiles.shape[1] > 1:
            levels = described.levels if len(described.levels) else BAND
            caption += f"\nPale band: from the {levels.min():g} to the {levels.max():g} quantile."
        axes[0, 0].figure.supxlabel(caption, fontsize="small", color="0.35")


def _densities(ax: Any, x: Array, grid: Grid, model: Any, reliable: Array) -> None:
    """Draw a column's density before, and after a few of the tilts."""
    from scipy.ndimage import gaussian_filter1d

    curves = [(model, {"color": "0.2", "lw": 2, "label": "before"})]
    for t in grid.old_first + _spaced(len(grid.s) - grid.old_first, _MOST_DENSITIES):
        label = ", ".join(f"{values[t]:.3g}" for values in _varying(grid).values()) or f"tilt {t}"
        label = printable(grid.priors[t]) if grid.has_alternatives else label
        label = f"after: {label}" + ", unreliable" * (not reliable[t])
        curves.append((grid.apply(model, t), {"ls": "-" if reliable[t] else ":", "label": label}))
    weights, order = np.exp([np.asarray(each.log_weights) for each, _ in curves]), x.argsort()
    ends = x[order[weights.mean(axis=0)[order].cumsum().searchsorted([0.001, 0.998])]]
    edges = np.histogram_bin_edges([], _BINS, tuple(ends))
    for each, (_, style) in zip(weights, curves, strict=True):
        # Reflecting at the ends keeps the density right where a parameter has a bound.
        masses = gaussian_filter1d(np.histogram(x, edges, weights=each)[0], _BINS / 60)
        ax.plot((edges[1:] + edges[:-1]) / 2, masses / np.diff(edges), **style)
    room = 1.4 if grid.has_alternatives else 1  # for their long labels
    ax.set(ylabel="density", ylim=(0, room * ax.get_ylim()[1]))
    for text in ax.legend(frameon=False, fontsize="small").get_texts():
        text.set_parse_math(False)


def save_powers(
    path: Path, frame: pd.DataFrame, models: dict[str, ScoreModel], logs: dict[str, Array]
) -> None:
    """Draw the means that are most sensitive to the prior, against the power of each density."""
    frame = frame.loc[frame.nlargest(_MOST_MEANS, next(iter(logs)).removeprefix("log_")).index]
    across = math.ceil(math.sqrt(len(frame)))
    with figure(path, math.ceil(len(frame) / across), across, (3.6, 2.6)) as axes:
        panels = iter(axes.flat)
        for row, ax in zip(frame.sort_index().itertuples(), panels, strict=False):
            for name, values in logs.items():
                _powers(ax, models[row.quantity], row.quantity, name.removeprefix("log_"), values)
            ax.set_xscale("log")
            ax.set_xticks(_POWERS[::2], [f"{power:.2g}" for power in _POWERS[::2]])
            ax.minorticks_off()
            ax.set_xlabel("power")
            ax.set_ylabel(f"mean of {printable(row.quantity)}", parse_math=False)
            ax.set_title(row.diagnosis, fontsize="medium")
        for ax in panels:
            ax.remove()
        axes[0, 0].legend(frameon=False, fontsize="small")
        caption = "Band: two standard errors of the change.\nHollow: not trusted."
        axes[0, 0].figure.supxlabel(caption, fontsize="small", color="0.35")


def _powers(ax: Any, model: Any, quantity: str, density: str, logs: Array) -> None:
    column = model.samples[:, model.names.index(quantity)]
    ratios = np.outer(_POWERS - 1, logs - np.median(logs))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ReliabilityWarning)  # the marks show it
        found = model.summary(log_ratio=ratios, of=column, baseline=len(_POWERS) // 2)
    mean, error, doubtful = found.mean[:, 0], 2 * found.change_stderr[:, 0], ~found.trusted[:, 0]
    color = "C0" if density == "prior" else "C1"
    ax.plot(_POWERS, mean, marker="o", ms=3, lw=1.2, color=color, label=density)
    ax.fill_between(_POWERS, mean - error, mean + error, color=color, alpha=0.25, lw=0)
    ax.plot(_POWERS[doubtful], mean[doubtful], "o", ms=4, color=color, mfc="white")


def _tilt_lines(grid: Grid, t: int, labels: dict[int, str]) -> list[str]:
    """Spell out a tilt's v on the labelled coordinates, and its s if any tilt has one."""
    lines = [f"v[{label}] = {grid.v[t, k]:.3g}" for k, label in labels.items()]
    return lines + [f"s = {grid.s[t]:.3g}"] * bool(grid.s.any())


def _varying(grid: Grid) -> dict[str, Array]:
    """Give the new priors' parameters that take several values, labelled for a picture."""
    split = {name: name.removeprefix("prior_").rpartition("_") for name in grid.parameters}
    return {
        printable(f"{split[name][2]} of the prior on {split[name][0]}"): values
        for name, values in grid.shared_parameters.items()
        if np.ptp(values)
    }


def save_denoised(
    path: Path, samples: Samples, grid: Grid, points: Array, sigmas: Array, denoised: Array
) -> None:
    """Draw a few noisy images, and under them their denoised ones for a few tilts and σ's."""
    rows = {"noisy": points}
    for t in _spaced(len(denoised), _MOST_TILTS):
        parts = _tilt_lines(grid, t, {k: grid.label(samples.names, k) for k in grid.tilted[:2]})
        for level in _spaced(len(sigmas), _MOST_SIGMAS):
            rows["\n".join([*parts, f"σ = {sigmas[level]:.3g}"])] = denoised[t, level]
    shown = {
        name: samples.center + samples.scale * row[:_MOST_IMAGES] for name, row in rows.items()
    }
    _save_images(path, samples, shown)


def save_nearest(path: Path, samples: Samples, points: Array) -> None:
    """Draw a few new images, and under them the nearest of the file's."""
    new, old = samples.shaped(points[:_MOST_IMAGES]), samples.shaped(samples.x)
    if new.ndim not in (3, 4):  # any other axes go one above another
        new, old = (each.reshape(len(each), -1, each.shape[-1]) for each in (new, old))
    with figure(path, panel=(len(new) + 1.5, 3.4)) as axes:
        plot.samples(new, old, ax=axes[0, 0])


def _save_images(path: Path, samples: Samples, rows: dict[str, Array]) -> None:
    low, high = float(samples.x.min()), float(samples.x.max())
    count = len(next(iter(rows.values())))
    with figure(path, len(rows), count, (1.0, 1.0)) as axes:
        for panels, (name, row) in zip(axes, rows.items(), strict=True):
            panels[0].set_ylabel(name, fontsize="x-small")
            for ax, image in zip(panels, samples.shaped(row), strict=True):
                pixels = np.clip((_drawable(image) - low) / (high - low or 1), 0, 1)
                ax.imshow(pixels, cmap="gray", vmin=0, vmax=1)
                ax.set(xticks=[], yticks=[])


def _drawable(image: Array) -> Array:
    """Put three colours last, or lay any other axes one above another."""
    if image.ndim == 3 and 3 in (image.shape[0], image.shape[2]):
        return image if image.shape[2] == 3 else np.moveaxis(image, 0, 2)
    image = np.atleast_1d(image.squeeze())
    return image.reshape(-1, image.shape[-1])


def _spaced(count: int, most: int) -> Array:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
