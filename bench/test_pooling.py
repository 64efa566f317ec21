"""Pooling beside pymbar, and how it grows."""

import importlib.util
import tracemalloc

import numpy as np
import pytest
from common import duration, ratio

from mcscore import ScoreEstimator
from mcscore._cli.comparison import times, two_modes

TILTS = np.outer(np.linspace(0, 20, 32), [0, 1])


def draw_sets(n):
    rng = np.random.default_rng(0)
    return [two_modes(2).tilt(v).draw(n, rng=rng) for v in TILTS]


def test_against_pymbar(race, report):
    pymbar = pytest.importorskip("pymbar")
    sets = draw_sets(3000)
    energies = -TILTS @ np.concatenate(sets).T
    seconds, results = race(
        lambda: ScoreEstimator.from_tilts(sets, v=TILTS),
        {"pymbar": lambda: pymbar.MBAR(energies, np.full(32, 3000)).f_k},
        rounds=5,
    )
    found = results["ours"].summary(v=TILTS).log_normalizer
    assert (gap := np.abs(found[0] - found - results["pymbar"]).max()) < 1e-6
    mbar = pymbar.MBAR(energies, np.full(32, 3000), initial_f_k=results["pymbar"])
    errors = results["ours"].summary(v=TILTS, baseline=0).log_normalizer_change_stderr
    theirs = mbar.compute_free_energy_differences()["dDelta_f"][0]
    np.testing.assert_allclose(errors, theirs, rtol=0.02)
    row = {"from_tilts": duration(seconds["ours"])}
    row["against pymbar"] = ratio(seconds["pymbar"] / seconds["ours"])
    row["with JAX"] = "yes" if importlib.util.find_spec("jax") else "no"
    report("Pooling 32 sets of 3,000, d = 2", row | {"free energies differ by": f"{gap:.0e}"})


def peak_bytes(sets):
    tracemalloc.start()
    ScoreEstimator.from_tilts(sets, v=TILTS)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_growth(race, report):
    few, many = draw_sets(3000), draw_sets(30_000)
    seconds, _ = race(
        lambda: ScoreEstimator.from_tilts(few, v=TILTS),
        {"many": lambda: ScoreEstimator.from_tilts(many, v=TILTS)},
        rounds=5,
    )
    row = {"time": times(seconds["many"] / seconds["ours"])}
    row["peak memory"] = times((peak := peak_bytes(many)) / peak_bytes(few))
    report("Pooling ten times the samples", row | {"bytes for each sample": peak // (32 * 30_000)})
