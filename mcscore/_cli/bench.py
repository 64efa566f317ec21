"""What ``bench`` does."""

import warnings

import numpy as np
import pandas as pd

from .._runtime.threads import usable_cores
from .._validation.checks import check_result_size
from .._validation.reliability import ReliabilityWarning
from .comparison import contenders, make_problem, timed, two_modes
from .output import print_table, tell, tell_notes
from .source import Source

_DEFAULT_SAMPLES = 50_000


def run_bench(source: Source, tilts: int, points: int, sigma: float) -> None:
    """Time a sweep beside estimation tilt by tilt."""
    if not 0 < sigma < 1:
        raise ValueError(f"--sigma must be between 0 and 1; found {sigma:g}")
    truth = None
    if source.paths:
        with source.open() as samples:
            tell_notes(samples.table.notes)
            units = samples.pixel_units()
            x = samples.x * np.float64(units["scale"]) + units["shift"]  # the peers need floats
            if samples.log_weights is not None:
                tell("note", "the weights do not change the work, and are left out")
    else:
        truth = two_modes(2)
        x = truth.draw(_DEFAULT_SAMPLES, rng=0)
    check_result_size((tilts, points), 2 * x.shape[1] + 2)
    strength = 1 / max(x.std(axis=0).max(), 1)
    problem = make_problem(np.ascontiguousarray(x), points, tilts, sigma, strength, truth)
    tell(
        "note",
        f"{tilts:,} tilts, {points:,} points, {len(x):,} samples, d = {x.shape[1]}, "
        f"sigma = {sigma:g}, {usable_cores()} cores; times include building",
    )
    rows, reference = [], None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ReliabilityWarning)
        if truth is not None:
            reference = truth.sweep(problem.points, sigma, v=problem.v, s=problem.s).score[:, 0]
        warm_ups = contenders(problem._replace(v=problem.v[:1], s=problem.s[:1]))
        for name, way in contenders(problem).items():
            (way if name == "sweep" else warm_ups[name])()  # compiles and imports
            seconds, scores = timed(way)
            reference = scores if reference is None else reference
            rows.append((name, seconds, np.sqrt(np.mean((scores - reference) ** 2))))
    error = "rms_error" if truth else "rms_difference"
    frame = pd.DataFrame(rows, columns=["method", "seconds", error])
    frame.insert(2, "times_sweep", frame["seconds"] / frame["seconds"][0])
    print_table(frame.round({"seconds": 4, "times_sweep": 1}))
