"""What ``bench`` does."""

import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._runtime.progress import progress_bar
from .._runtime.threads import usable_cores
from .._runtime.types import Array
from .._validation.checks import check_result_size
from .._validation.reliability import ReliabilityWarning
from ..io._table import counted, frame_table
from . import comparison
from .comparison import FRESH, SWEEP, Problem, contenders, faster_or_slower, make_problem, two_modes
from .destination import check_destination
from .grid import Grid, TiltOptions, make_grid
from .output import print_table, save, tell, tell_notes
from .selection import Samples, Selection, local_samples
from .source import Source
from .specs import parse_sigmas

_DEFAULT_SAMPLES, _DEFAULT_TILTS = 50_000, 32
# A call is repeated this often, or until it has taken this long, and its best time counts.
_ROUNDS, _ENOUGH_SECONDS = 4, 0.5
# Answers agree to this share of the largest score. The peers' expanded exponents lose some digits.
_AGREEMENT = 1e-6


def run_bench(
    source: Source,
    options: TiltOptions,
    count: int | None,
    points: int,
    sigma_spec: str,
    out: Path | None,
) -> None:
    """Time a sweep beside the other ways, for more and more of the tilts."""
    check_destination("--out", out, (".csv", ".npz"), source.paths)
    sigmas, given = (
        parse_sigmas(sigma_spec),
        bool(options.v or options.s.any() or options.priors.new),
    )
    if given and count:
        raise ValueError("give --tilts, or the tilts themselves with --v, --s and --new-prior")
    count = options.total() if given else count or _DEFAULT_TILTS
    samples, truth = _load(source, options), None if source.paths else two_modes(2)
    tell_notes(samples.table.notes)
    check_result_size((count, len(sigmas), points), 2 * len(samples.names) + 2)
    units = samples.pixel_units()
    x = np.ascontiguousarray(samples.x * np.float64(units["scale"]) + units["shift"])
    grid = make_grid(samples, options) if given else _line(x, count)
    weights = {"log_weights": samples.log_weights, "log_ratio": grid.log_ratio}
    problem = make_problem(x, points, sigmas, grid.v, grid.s, truth=truth, **weights)
    ranges = "; ".join(_range(name, values) for name, values in grid.parts(samples).items())
    own = "" if given else "; choose your own with --v, --s or --new-prior"
    tell("note", f"{counted(count, 'tilt')}: {ranges}{own}")
    tell(
        "note",
        f"{counted(points, 'point')}, {counted(len(x), 'sample')}, d = {x.shape[1]}, "
        f"{_range('sigma', sigmas)}, {counted(usable_cores(), 'core')}; times include building",
    )
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", ReliabilityWarning)
        frame = _race(problem)
    if out:
        arrays = {name: np.array(frame[name].tolist()) for name in frame}
        save(out, arrays, [frame])
    _print(frame)


def _load(source: Source, options: TiltOptions) -> Samples:
    if source.paths:
        with source.open(options) as samples:
            return samples
    if options.priors.new:
        raise ValueError("--new-prior needs a file of draws")
    table = frame_table(
        "the default mixture", pd.DataFrame(two_modes(2).draw(_DEFAULT_SAMPLES, rng=0))
    )
    return local_samples(table, Selection([], None, None, False, []))


def _line(x: Array, count: int) -> Grid:
    """Give tilts that move the widest column by about one deviation each way."""
    spreads, v = x.std(axis=0), np.zeros((count, x.shape[1]))
    widest = int(spreads.argmax())
    v[:, widest] = np.linspace(-1, 1, count) / (spreads[widest] or 1)
    return Grid(v, np.zeros(count), [widest], {}, None)


def _range(name: str, values: Array) -> str:
    distinct = np.unique(values)
    if len(distinct) == 1:
        return f"{name} = {distinct[0]:.4g}"
    return f"{len(distinct):,} values of {name} from {distinct[0]:.4g} to {distinct[-1]:.4g}"


def _race(problem: Problem) -> pd.DataFrame:
    """Give a row for each number of tilts and each way that worked. Say why any other did not."""
    total, rows = len(problem.s), []
    failures: dict[str, str] = {}
    sizes = sorted({1, max(total // 16, 1), max(total // 4, 1), total})
    with progress_bar(True, "Timing", sum(sizes) * len(contenders(problem))) as advance:
        for size in sizes:
            some = problem.select(np.linspace(0, total - 1, size).round().astype(int))
            for row in _race_once(some, failures, advance):
                rows.append({"tilts": size} | row)
    for name, reason in failures.items():
        tell("note", f"{name} is left out: {reason}")
    frame = pd.DataFrame(rows)
    agreed = (
        frame.pop("agrees").groupby(frame["method"], sort=False).all().drop(FRESH, errors="ignore")
    )
    for name in agreed.index[~agreed]:
        tell(
            "warning",
            f"{name} differs from the sweep by over {_AGREEMENT:g} of the largest score; the peers "
            "lose digits at small sigma or far from 0, so try --standardize",
        )
    if agreed.all():
        tell(
            "note", f"the answers from these samples agree, to {_AGREEMENT:g} of the largest score"
        )
    return frame


def _race_once(
    problem: Problem, failures: dict[str, str], advance: Callable[[float], None]
) -> list[dict[str, Any]]:
    """Time each way that has not yet failed, and add to the ``failures``."""
    ways, (_, u, sigmas, v, s, truth, *_), rows = contenders(problem), problem, []
    ways[SWEEP]()  # each number of tilts may compile another kernel
    own, answer = _best_time(ways[SWEEP])
    exact = truth and truth.sweep(u, sigmas, v=v, s=s).score
    for name, way in ways.items():
        if name not in failures:
            try:
                seconds, scores = (own, answer) if name == SWEEP else _time_peer(way, len(s) == 1)
            except Exception as error:  # whatever stops one peer, the others can still be timed
                failures[name] = _reason(error)
            else:
                gap = np.abs(scores - answer).max()
                row = {
                    "method": name,
                    "seconds": seconds,
                    "speedup": seconds / own,
                    "difference": gap,
                }
                if exact is not None:
                    row["error"] = np.sqrt(np.mean((scores - exact) ** 2))
                rows.append(row | {"agrees": gap <= _AGREEMENT * np.abs(answer).max()})
        advance(len(s))
    return rows


def _time_peer(way: Callable[[], Array], first: bool) -> tuple[float, Array]:
    if first:
        way()  # compiles and imports
    seconds, scores = _best_time(way)
    if not np.isfinite(scores).all():
        raise FloatingPointError("its weights underflow, so some of its scores are not numbers")
    return seconds, scores


def _best_time(way: Callable[[], Array]) -> tuple[float, Array]:
    time.sleep(comparison.PAUSE_SECONDS)
    seconds: list[float] = []
    while len(seconds) < _ROUNDS and sum(seconds) < _ENOUGH_SECONDS:
        start, scores = time.perf_counter(), way()
        seconds.append(time.perf_counter() - start)
    return min(seconds), scores


def _reason(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name == "torch":
        return "PyTorch is not installed; install mcscore with its [torch] extra"
    return str(error).partition("\n")[0] or type(error).__name__


def _print(frame: pd.DataFrame) -> None:
    words = frame["speedup"].map(faster_or_slower).where(frame["method"] != SWEEP, "-")
    shown = frame.assign(speedup=words, seconds=frame["seconds"].map("{:.4f}".format))
    for name in frame.columns.intersection(["difference", "error"]):
        shown[name] = frame[name].map("{:.2g}".format)
    print_table(shown.rename(columns={"speedup": "the sweep is"}))
