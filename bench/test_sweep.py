"""A sweep beside the factored product in NumPy and PyTorch, and beside estimation tilt by tilt."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from common import against_faster, along_a_line, duration, normal_samples, ratio

from mcscore import ScoreEstimator, io
from mcscore._cli.comparison import (
    FRESH,
    SWEEP,
    by_sweep,
    contenders,
    factored,
    make_problem,
    times,
    two_modes,
)

pytestmark = pytest.mark.filterwarnings("ignore::mcscore.ReliabilityWarning")

SAMPLES, POINTS = 20_000, 512
PEERS = {"NumPy": partial(factored, "numpy"), "PyTorch": partial(factored, "torch")}


def normal(v, s=0, sigmas=0.7, dtype="float64"):
    return make_problem(normal_samples(SAMPLES, v.shape[1], dtype), POINTS, sigmas, v, s)


def line(d=10, count=64, reach=1, **rest):
    return normal(along_a_line(d, count, reach), **rest)


def scattered(d, count):
    """Give v of length 1 in any direction, and s up to a half."""
    rng = np.random.default_rng(2)
    v = rng.standard_normal((count, d))
    return v / np.linalg.norm(v, axis=1, keepdims=True), rng.uniform(0, 0.5, count)


def heavy_tailed():
    x = np.random.default_rng(0).standard_t(2, (SAMPLES, 10))
    return make_problem(x, POINTS, 0.7, along_a_line(10, 64))


def posterior(new_prior):
    """Tilt τ in the eight schools' standardised draws, or else change the scale of μ's prior."""
    draws = io.read(Path(__file__).parent.parent / "data/eight_schools.csv")
    x = np.ascontiguousarray((draws - draws.mean()) / draws.std())
    if not new_prior:
        return make_problem(
            x, POINTS, 0.7, np.outer(np.linspace(-1, 1, 64), draws.columns == "tau")
        )
    log_ratio = np.outer(5.0**-2 - np.linspace(2, 10, 64) ** -2, draws["mu"] ** 2 / 2)
    return make_problem(x, POINTS, 0.7, np.zeros((64, x.shape[1])), log_ratio=log_ratio)


CASES = {
    "a long line in v": partial(line, count=1024),
    "a line in s, from 0 to 1": lambda: normal(np.zeros((64, 10)), np.linspace(0, 1, 64)),
    "a 16 × 16 grid of v and s": lambda: normal(
        along_a_line(10, 16).repeat(16, axis=0), np.tile(np.linspace(0, 1, 16), 16)
    ),
    "10,000 posterior draws, v on τ": partial(posterior, new_prior=False),
    "10,000 posterior draws, priors on μ": partial(posterior, new_prior=True),
    "tilts in general position": lambda: normal(*scattered(10, 64)),
    "few tilts": partial(line, count=4),
    "t from −30 to 30": partial(line, reach=30),
    "Student's t samples, 2 degrees of freedom": heavy_tailed,
    "σ = 0.5, 0.7 and 0.9": partial(line, sigmas=[0.5, 0.7, 0.9]),
    "float32 on all sides": partial(line, dtype="float32"),
}


def compare(race, problem, rounds):
    """Race the factored peers, and our own sweep with the route for lines turned off."""
    peers = {name: partial(peer, problem) for name, peer in PEERS.items()}
    peers["dense"] = partial(by_sweep, problem, "dense")
    seconds, results = race(partial(by_sweep, problem), peers, rounds)
    tolerance = 1e-3 if problem.samples.dtype == np.float32 else 1e-8 * problem.samples.max()
    for name in peers:
        np.testing.assert_allclose(results["ours"], results[name], rtol=0, atol=tolerance)
    cells = {"time": duration(seconds["ours"])} | against_faster(seconds, PEERS)
    return cells | {'against method="dense"': ratio(seconds["dense"] / seconds["ours"])}


@pytest.mark.parametrize(
    ("d", "tilts", "sigma"), [(4, 64, 0.7), (10, 64, 0.7), (64, 64, 0.9), (10, 256, 0.7)]
)
def test_line(race, report, d, tilts, sigma):
    row = {"d": d, "tilts": tilts, "σ": sigma} | compare(race, line(d, tilts, sigmas=sigma), 5)
    report("A line of tilts: 20,000 normal samples, 512 points, float64, build counted", row)


@pytest.mark.parametrize("case", CASES)
def test_other_sweeps(race, report, case):
    problem = CASES[case]()
    row = {"sweep": case, "tilts": f"{len(problem.s):,}"} | compare(race, problem, 3)
    report("Other sweeps: as for d = 10 and σ = 0.7, but for what is named", row)


@pytest.mark.parametrize("tilts", ["on a line", "in general position"])
def test_standard_errors(race, report, tilts):
    problem = line() if tilts == "on a line" else normal(*scattered(10, 64))
    peer = {"errors": partial(by_sweep, problem, stderr=True)}
    peer["errors"]()
    seconds, results = race(partial(by_sweep, problem), peer, 3)
    np.testing.assert_allclose(results["errors"], results["ours"], rtol=0, atol=1e-8)
    row = {"64 tilts": tilts, "plain": duration(seconds["ours"])}
    row["with errors"] = duration(seconds["errors"])
    row["as a multiple of the plain time"] = times(seconds["errors"] / seconds["ours"])
    report("The cost of stderr=True, d = 10", row)


def error(problem, scores):
    exact = problem.truth.sweep(problem.points, problem.sigmas, v=problem.v, s=problem.s).score
    return np.sqrt(np.mean((scores - exact) ** 2))


def pooled(problem):
    """Spend the same number of samples on all the tilts, evenly."""
    samples, points, sigmas, v, s, truth, *_ = problem
    rng, n = np.random.default_rng(1), len(samples) // len(s)
    sets = [truth.tilt(*tilt).draw(n, rng=rng) for tilt in zip(v, s, strict=True)]
    return ScoreEstimator.from_tilts(sets, v=v, s=s).sweep(points, sigmas, v=v, s=s).score


def every_way(problem):
    return contenders(problem) | {"pooled, from all the tilts": lambda: pooled(problem)}


def test_every_way(race, report):
    truth = two_modes(2)
    mild = make_problem(truth.draw(50_000, rng=0), 256, 0.5, *scattered(2, 32), truth=truth)
    # Far from the samples, the points that matter are the tilted model's own.
    v = np.tile([0.0, 12.0], (32, 1))
    points = truth.tilt(v[0], 0.25).draw(256, rng=2) * np.sqrt(0.75)
    strong = mild._replace(v=v, points=points + 0.5 * normal_samples(256, 2))
    far = {name: error(strong, way()) for name, way in every_way(strong).items()}
    ways = every_way(mild)
    seconds, results = race(ways.pop(SWEEP), ways, 3)
    for name in far:
        key = "ours" if name == SWEEP else name
        if name != FRESH and not name.startswith("pooled"):
            np.testing.assert_allclose(results[key], results["ours"], rtol=0, atol=1e-8)
        row = {"method": name, "time": duration(seconds[key])}
        row["the sweep is"] = "" if name == SWEEP else ratio(seconds[key] / seconds["ours"])
        row["error, mild tilts"] = f"{error(mild, results[key]):.2g}"
        row["error, v = (0, 12)"] = f"{far[name]:.2g}"
        report("Every way: 32 tilts, 256 points, 50,000 samples, d = 2, build counted", row)
