"""The command line's pictures, as functions that take and return matplotlib axes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from numpy.typing import ArrayLike

from ._models.estimator import ScoreEstimator
from ._models.inputs import of_samples
from ._models.model import ScoreModel, backend_of, marginal_of
from ._models.results import TiltSummary
from ._runtime.types import Array
from ._sums.gather import gather
from ._validation.checks import check_one_each, finite_array
from .roll import LossResult
from .roll._pairing import check_same_order

__all__ = ["roll", "samples", "score_field", "summary"]

_BLUE, _ORANGE, _INK, _GREY = "#2b7bba", "#e8702a", "#14213d", "#d9d9d9"
_DENSITY = LinearSegmentedColormap.from_list("density", ["white", "#bfe0ee", "#62b0d9", _BLUE])
_PIXELS, _ARROWS = 120, 15
_MOST_MARKS, _MOST_LABELS = 5_000, 6
# The last is the share of its cell that an image fills.
_MOST_IMAGES, _NEAREST, _IMAGE_SIDE = 10, 3, 0.94

Limits = Sequence[tuple[float, float]]


def score_field(
    model: ScoreModel,
    sigma: float,
    *,
    ax: Axes | None = None,
    columns: Sequence[int] | None = None,
    names: Sequence[str] | None = None,
    limits: Limits | None = None,
    min_ess: float = 5,
) -> Axes:
    """Draw the score over the noised density, greyed where too few samples count.

    Parameters
    ----------
    model : ScoreModel
        Tilted or not.
    sigma : float
        In (0, 1], with α = √(1 − σ²).
    ax : matplotlib.axes.Axes, optional
    columns : sequence of one or two ints, optional
        The coordinates whose marginal is drawn. The first two by default.
    names : sequence of d str, optional
        The model's own by default.
    limits : sequence of (low, high), one for each of ``columns``, optional
    min_ess : float
        The ESS below which a point is grey.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from mcscore import plot
    >>> p = mcscore.GaussianMixture([[-1, 0], [1, 0]], variances=[0.1, 0.1])
    >>> ax = plot.score_field(p.tilt(v=[0.5, 0]), 0.3)
    >>> ax.figure.savefig("scores.png")
    """
    columns, names = _columns(columns, backend_of(model).d), model.names if names is None else names
    model = marginal_of(model, columns)
    if limits is None:
        noised = backend_of(model).distribution.moments()
        center = np.sqrt(max(1 - sigma**2, 0)) * noised.mean
        reach = 3.5 * np.sqrt(max(1 - sigma**2, 0) * noised.spread + sigma**2)
        limits = list(zip(center - reach, center + reach, strict=True))
    axes = [np.linspace(low, high, _PIXELS * (3 - len(columns))) for low, high in limits]
    grid = np.stack(np.meshgrid(*axes), axis=-1)
    found = model.evaluate(grid.reshape(grid.shape[:-1] + model.event_shape), sigma)
    density, thin = np.exp(found.log_density - found.log_density.max()), found.ess < min_ess
    score, ax = found.score.reshape(grid.shape), _axes(ax)
    if len(columns) == 1:
        behind = ax.get_xaxis_transform()
        ax.fill_between(axes[0], 0, 1, where=thin, color=_GREY, lw=0, transform=behind)
        ax.fill_between(axes[0], 0.95 * density, color="#62b0d9", alpha=0.6, lw=0, transform=behind)
        ax.axhline(0, color="0.5", lw=0.5)
        ax.plot(axes[0], score[:, 0], color="0.6", lw=1)
        ax.plot(axes[0], np.where(thin, np.nan, score[:, 0]), color=_INK)
        ax.set(xlim=limits[0], ylabel="score")
    else:
        ax.contourf(*axes, density, levels=np.linspace(0, 1, 11), cmap=_DENSITY)
        ax.contourf(
            *axes, np.log(np.minimum(found.ess, 1e9) / min_ess), [-1e3, 0], colors=_GREY, alpha=0.75
        )
        _arrows(ax, grid, score, thin)
    return _label(ax, names, columns)


def _arrows(ax: Axes, grid: Array, score: Array, thin: Array) -> None:
    stride = _PIXELS // _ARROWS
    some = np.s_[stride // 2 :: stride, stride // 2 :: stride]
    cell = (grid[-1, -1] - grid[0, 0]) / _ARROWS
    # Scores grow without limit away from the data, so lengths level off to fit a cell.
    arrows = score[some] / cell
    lengths = np.linalg.norm(arrows, axis=-1, keepdims=True) + 1e-300
    usual = np.median(lengths[~thin[some]] if not thin[some].all() else lengths)
    arrows = arrows / lengths * np.tanh(lengths / usual) * 0.85 * cell
    style: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 1, "pivot": "middle"}
    colors = np.where(thin[some], "#a6a6a6", _INK).ravel().tolist()
    ax.quiver(
        *grid[some].reshape(-1, 2).T, *arrows.reshape(-1, 2).T, color=colors, width=0.005, **style
    )


def summary(
    result: TiltSummary,
    *,
    ax: Axes | None = None,
    column: int = 0,
    names: Sequence[str] | None = None,
    label: str | None = None,
    parameters: Mapping[str, ArrayLike] | None = None,
) -> Axes:
    """Draw a mean along a sweep, with two standard errors, and shade the unreliable tilts.

    Each s has its own line, unless s alone varies. The horizontal axis is the other part of the
    tilt that takes the most values, with any that move in step with it, as along a direction.
    Further parts give a line for each combination. If no lines form, it is the tilt's number.
    A mark is hollow if its tilt is unreliable or its mean is not trusted, and the shade is where
    every line's tilt is unreliable. If the result has two or more quantiles, a pale band runs from
    the least to the greatest.

    Parameters
    ----------
    result : TiltSummary
    ax : matplotlib.axes.Axes, optional
    column : int
        The column of ``result.mean`` to draw.
    names : sequence of d str, optional
        The names of the tilted coordinates; the result's own by default.
    label : str, optional
        The name of the column, if it is not one of those.
    parameters : mapping from str to array_like of shape (T,), optional
        What else sets the tilts apart, such as the parameter of a prior in ``log_ratio``.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from mcscore import plot
    >>> p = mcscore.ScoreEstimator(np.random.default_rng(0).standard_normal(2000))
    >>> ax = plot.summary(p.summary(v=np.linspace(-1, 1, 9)))
    >>> ax.figure.savefig("means.png")
    """
    count, ax = len(result), _axes(ax)
    names, parameters = result.names if names is None else names, parameters or {}
    described = names if result.of_names is None else result.of_names
    extra = [finite_array(f"parameters[{key!r}]", values) for key, values in parameters.items()]
    for key, values in zip(parameters, extra, strict=True):
        check_one_each(f"parameters[{key!r}]", values.shape, count)
    tilts = np.column_stack([result.v.reshape(count, -1), result.s, *extra])
    parts = [f"v on {_name(names, k)}" for k in range(result.v[0].size)] + ["s", *parameters]
    x, x_label, others = _arrange(tilts, parts, result.v[0].size)
    settings, lines = np.unique(tilts[:, others], axis=0, return_inverse=True)
    lines, many = lines.ravel(), len(settings) > _MOST_LABELS
    labelled = np.linspace(0, len(settings) - 1, _MOST_LABELS).round()
    mean, error = (a.reshape(count, -1)[:, column] for a in (result.mean, 2 * result.stderr))
    sound = result.reliable
    if result.trusted is not None:
        sound = sound & result.trusted.reshape(count, -1)[:, column]
    for line in range(lines.max() + 1):
        rows = np.flatnonzero(lines == line)
        rows = rows[np.argsort(x[rows])]
        text = ", ".join(f"{parts[k]} = {tilts[rows[0], k]:.4g}" for k in others)
        # Too many lines for a legend are shaded in order, so that a few labels explain them all.
        style: dict[str, Any] = {"label": text if line in labelled else ""}
        style |= {"color": colormaps["viridis"](0.9 * line / lines.max())} if many else {}
        (curve,) = ax.plot(x[rows], mean[rows], marker="o", ms=3, lw=1.2, **style)
        color, bad = curve.get_color(), rows[~sound[rows]]
        ax.fill_between(
            x[rows], (mean - error)[rows], (mean + error)[rows], color=color, alpha=0.25, lw=0
        )
        ax.plot(x[bad], mean[bad], "o", ms=4, color=color, mfc="white")
        if result.quantiles is not None and result.quantiles.shape[1] > 1:
            ends = result.quantiles.reshape(*result.quantiles.shape[:2], -1)[rows, :, column]
            ax.fill_between(
                x[rows], ends.min(axis=1), ends.max(axis=1), color=color, alpha=0.12, lw=0
            )
    places = np.unique(x)
    edges = np.concatenate([places[:1], (places[1:] + places[:-1]) / 2, places[-1:]])
    unreliable = ~np.isin(places, x[result.reliable])
    for start, stop in np.flatnonzero(np.diff(unreliable, prepend=False, append=False)).reshape(
        -1, 2
    ):
        ax.axvspan(edges[start], edges[stop], color=_GREY, alpha=0.7, lw=0, zorder=0)
    if others:
        _legend(ax)
    ax.set_xlabel(x_label, parse_math=False)
    ax.set_ylabel(f"mean of {label or _name(described, column)}", parse_math=False)
    return ax


def _arrange(tilts: Array, parts: list[str], s: int) -> tuple[Array, str, list[int]]:
    """Give each tilt's place, the axis's label, and the parts that set the lines apart.

    ``tilts`` has a column for each of ``parts``, and ``s`` is the position of that one.
    """
    count, sizes = len(tilts), np.array([len(np.unique(values)) for values in tilts.T])
    varying = np.flatnonzero(sizes > 1).tolist()
    along = max(varying, key=lambda k: (k != s, sizes[k]), default=0)
    in_step = [
        k
        for k in varying
        if abs(np.corrcoef(tilts[:, k], tilts[:, along])[0, 1]) > 1 - 1e-9 and k != along
    ]
    others = [k for k in varying if k != along and k not in in_step]
    lines = len(np.unique(tilts[:, others], axis=0))
    # Log ratios leave no mark on a summary, so they show as tilts that seem to repeat.
    hidden = varying in ([], [s]) and sizes[along] < count
    if count == 1 or (lines < count and not hidden):
        with_it = parts[in_step[0]] if len(in_step) == 1 else f"{len(in_step):,} others"
        return tilts[:, along], parts[along] + f", with {with_it}" * bool(in_step), others
    by_s = np.unique(tilts[:, s], return_inverse=True)[1]
    if not 1 < sizes[s] < count or np.ptp(np.bincount(by_s)):
        return np.arange(count), "tilt", []
    return by_s.argsort(kind="stable").argsort() % (count // sizes[s]), "tilt, for each s", [s]


def samples(
    points: ArrayLike,
    data: ArrayLike | ScoreModel | None = None,
    *,
    ax: Axes | None = None,
    columns: Sequence[int] | None = None,
    names: Sequence[str] | None = None,
) -> Axes:
    """Draw new samples over the original data, or new images above the nearest of those.

    An event of two or three axes is an image, unless ``columns`` or ``names`` is given. The first
    ten are drawn, each above its three nearest in ``data``. An axis of length 3 holds the colours.

    Parameters
    ----------
    points : array_like, shape (n,) + event
    data : array_like, shape (N,) + event, optional
        In the same units. For images it may be their estimator, which knows its ``scale``.
    ax : matplotlib.axes.Axes, optional
    columns : sequence of one or two ints, optional
        The coordinates to draw, as histograms or a scatter. The first two by default.
    names : sequence of d str, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from mcscore import plot
    >>> p = mcscore.GaussianMixture([[-1, 0], [1, 0]], variances=[0.1, 0.1])
    >>> ax = plot.samples(p.tilt(v=[0, 5]).draw(200, rng=0), p.draw(200, rng=1))
    >>> ax.figure.savefig("samples.png")
    """
    points = finite_array("samples", points)
    if points.ndim in (3, 4) and columns is None and names is None:
        return _images(points[:_MOST_IMAGES], data, ax)
    if isinstance(data, ScoreModel):
        raise ValueError("data may be a model only for images; pass its samples")
    given = {"data": data, "samples": points}
    arrays = {name: finite_array(name, a) for name, a in given.items() if a is not None}
    columns, ax = _columns(columns, int(np.prod(arrays["samples"].shape[1:]))), _axes(ax)
    arrays = {name: a.reshape(len(a), -1)[:, columns] for name, a in arrays.items()}
    edges = np.histogram_bin_edges(np.concatenate(list(arrays.values()))[:, 0], 50).tolist()
    for name, array in arrays.items():
        color, size = ("0.72", 22) if name == "data" else (_ORANGE, 7)
        if len(columns) == 1:
            ax.hist(array[:, 0], edges, density=True, color=color, alpha=0.65, label=name)
            ax.set_ylabel("density")
        else:
            shown = array[:: max(1, len(array) // _MOST_MARKS)]
            ax.scatter(shown[:, 0], shown[:, 1], s=size, color=color, alpha=0.65, lw=0, label=name)
    _legend(ax)
    return _label(ax, names, columns)


def _images(points: Array, data: Any, ax: Axes | None) -> Axes:
    if not points.size:
        raise ValueError(f"there are no images to draw; samples has shape {points.shape}")
    rows, low, high = points[None], points.min(), points.max()
    if data is not None:
        if not isinstance(data, ScoreModel):
            data = ScoreEstimator(data, method="dense", copy=False)
        if data.event_shape != points.shape[1:]:
            raise ValueError(
                f"data has images of shape {data.event_shape}, and samples of {points.shape[1:]}"
            )
        sums = of_samples(backend_of(data), "data").sums
        nearest = data.nearest(points, _NEAREST)[0].T
        nearest = nearest[nearest[:, 0] >= 0]
        found = gather(sums, nearest.ravel(), slice(points[0].size))[0].T
        rows = np.concatenate([rows, found.reshape(-1, *points.shape)])
        low, high = sums.bulk.min(), sums.bulk.max()
    shades = np.clip((rows - low) / (high - low or 1), 0, 1)
    if points.ndim == 4 and 3 in (points.shape[1], points.shape[3]):
        shades = shades if points.shape[3] == 3 else np.moveaxis(shades, 2, -1)
    else:  # any other channels go one above another
        if points.ndim == 4 and points.shape[3] < points.shape[1]:
            shades = np.moveaxis(shades, -1, 2)
        shades = shades.reshape(*rows.shape[:2], -1, shades.shape[-1])
    ax = _axes(ax)
    for rank, column in np.ndindex(shades.shape[:2]):
        place = column - _IMAGE_SIDE / 2, column + _IMAGE_SIDE / 2
        extent = *place, rank + _IMAGE_SIDE / 2, rank - _IMAGE_SIDE / 2
        ax.imshow(shades[rank, column], "gray", vmin=0, vmax=1, extent=extent)
    ax.set(xlim=(-0.5, len(points) - 0.5), ylim=(len(rows) - 0.5, -0.5), xticks=[])
    ax.set(aspect=shades.shape[2] / shades.shape[3], frame_on=False)
    ax.set_yticks(range(len(rows)), ["sample", *(f"nearest {k}" for k in range(1, len(rows)))])
    ax.tick_params(length=0)
    return ax


def roll(
    scores: ArrayLike,
    labels: ArrayLike,
    result: LossResult,
    *,
    ax: Axes | None = None,
    weights: ArrayLike | None = None,
) -> Axes:
    """Draw the two classes' densities, the threshold, and beneath them the gradient's size.

    Parameters
    ----------
    scores, labels : array_like, shape (n,)
    result : mcscore.roll.LossResult
        The loss of those scores.
    ax : matplotlib.axes.Axes, optional
    weights : array_like, shape (n,), optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from mcscore import plot, roll
    >>> labels = np.arange(400) < 100
    >>> scores = np.random.default_rng(0).normal(2 * labels)
    >>> ax = plot.roll(scores, labels, roll.loss(scores, labels))
    >>> ax.figure.savefig("roll.png")
    """
    from KDEpy import FFTKDE

    check_same_order(scores=scores, labels=labels, weights=weights)
    x, positive = finite_array("scores", scores).ravel(), finite_array("labels", labels).ravel() > 0
    mass = np.ones(len(x)) if weights is None else finite_array("weights", weights).ravel()
    # A Gaussian kernel with the logistic one's variance, and no narrower than the picture shows.
    widths = np.maximum(np.pi / np.sqrt(3) * np.array(result.bandwidths), np.ptp(x) / 200)
    grid = np.linspace(x.min() - 3 * widths.max(), x.max() + 3 * widths.max(), 1024)
    unit, ax, tallest = grid[-1] - grid[0], _axes(ax), 0.0
    classes = [
        ("negatives", ~positive & (mass > 0), _BLUE),
        ("positives", positive & (mass > 0), _ORANGE),
    ]
    for (name, rows, color), width in zip(classes, widths, strict=True):
        kde = FFTKDE(bw=width / unit).fit((x[rows] - grid[0]) / unit, weights=mass[rows])
        density = kde.evaluate(np.linspace(0, 1, len(grid))) / unit
        ax.fill_between(grid, density, color=color, alpha=0.4, label=name)
        tallest = max(tallest, density.max())
    edges = grid[::8]
    pulls = [
        np.histogram(x[rows], edges, weights=np.abs(result.grad.ravel()[rows]))[0]
        for _, rows, _ in classes
    ]
    for pull, (_, _, color) in zip(pulls, classes, strict=True):
        ax.stairs(
            -0.4 * tallest * pull / (np.max(pulls) or 1), edges, color=color, fill=True, alpha=0.7
        )
    for number, threshold in enumerate(np.atleast_1d(result.threshold)):
        ax.axvline(threshold, color=_INK, ls="--", lw=1, label="" if number else "threshold")
    ax.axhline(0, color="0.4", lw=0.6)
    ax.text(0.01, 0.03, "where the gradient falls", transform=ax.transAxes, color="0.35")
    ax.set_yticks([tick for tick in ax.get_yticks() if 0 <= tick <= 1.05 * tallest])
    ax.set(xlabel="score", ylabel="density")
    _legend(ax)
    return ax


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def _columns(columns: Sequence[int] | None, d: int) -> list[int]:
    chosen = list(range(min(d, 2)) if columns is None else columns)
    if len(chosen) not in (1, 2) or not all(0 <= k < d for k in chosen):
        raise ValueError(f"columns must be one or two numbers from 0 to {d - 1}; found {chosen}")
    return chosen


def _name(names: Sequence[str] | None, column: int) -> str:
    return f"x{column}" if names is None else names[column]


def _label(ax: Axes, names: Sequence[str] | None, columns: list[int]) -> Axes:
    # A name with dollar signs in it is not mathematics.
    for axis, column in zip((ax.xaxis, ax.yaxis), columns, strict=False):
        axis.set_label_text(_name(names, column), parse_math=False)
    return ax


def _legend(ax: Axes) -> None:
    for text in ax.legend(frameon=False, fontsize="small").get_texts():
        text.set_parse_math(False)
