"""What `from_potential` gives by default, over several seeds, and what that costs."""

import time
import warnings

import numpy as np
import pytest
from common import duration
from potentials import DEEPER_WELL, FIGURES, RING, Counted, funnel, gaussian, many_well

from mcscore import ReliabilityWarning, ScoreEstimator

SEEDS, MANY_SEEDS = range(5), range(40)
# Each has a figure that it is known to be hard to get right, as an error.
TARGETS = {
    "ring": (RING, "mean", lambda x: x.mean(axis=0)),
    "Gaussian": (gaussian(10), "mean", lambda x: x.mean(axis=0)),
    "Neal's funnel": (funnel(10), "mean of x₀", lambda x: x[:, 0].mean()),
    "many-well": (many_well(32), "a well's share", lambda x: (x[:, ::2] > 0).mean(0) - DEEPER_WELL),
}


@pytest.mark.parametrize("name", TARGETS)
def test_potential(report, name):
    (potential, dim, log_evidence), figure, error = TARGETS[name]
    runs = []
    for seed in SEEDS:
        counted, start = Counted(potential), time.perf_counter()
        model = ScoreEstimator.from_potential(counted, dim, rng=seed)
        seconds, x = time.perf_counter() - start, model.samples
        gaps = model.log_evidence - log_evidence, np.abs(error(x)).max()
        runs.append((seconds, counted.evaluations / len(x), *np.abs(gaps)))
    (seconds, evaluations, *_), worst = np.median(runs, axis=0), np.max(runs, axis=0)
    row = {"target": name, "d": dim, "time": duration(seconds)}
    row["evaluations a sample"] = f"{evaluations:,.0f}"
    row["worst error: log evidence"] = f"{worst[2]:.2f}"
    report("From a potential", row | {"worst error": f"{worst[3]:.3f} ({figure})"})


@pytest.mark.parametrize("name", FIGURES)
def test_errors_of_particles(report, name):
    (potential, dim, log_evidence), quantity, truth = FIGURES[name]
    runs = []
    for seed in MANY_SEEDS:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ReliabilityWarning)  # `trusted` records it
            model = ScoreEstimator.from_potential(counted := Counted(potential), dim, rng=seed)
            result = model.summary(of=quantity(model.samples))
        off = abs(result.mean.item() - truth) / result.stderr.item()
        covered = abs(model.log_evidence - log_evidence) < 2 * model.log_evidence_stderr
        trusted, cost = result.trusted.item(), counted.evaluations / len(model.samples)
        runs.append((trusted, trusted and off > 3, off < 2, covered, cost))
    trusted, misled, mean_covered, evidence_covered, cost = np.mean(runs, axis=0)
    row = {"target": name, "evaluations a sample": f"{cost:,.0f}", "trusted": f"{trusted:.0%}"}
    row["trusted, yet 3 errors off"] = f"{misled:.0%}"
    row["within 2 errors: the figure"] = f"{mean_covered:.0%}"
    report("Errors of particles", row | {"the log evidence": f"{evidence_covered:.0%}"})
    assert misled <= 0.1 and evidence_covered >= 0.8 and (name != "Gaussian" or trusted >= 0.95)
