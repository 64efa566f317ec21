"""Inputs and formatting that the benchmarks share."""

import numpy as np


def normal_samples(count, d, dtype="float64"):
    return np.random.default_rng(0).standard_normal((count, d)).astype(dtype)


def noised(samples, count, sigma):
    rng = np.random.default_rng(1)
    signal = np.sqrt(1 - sigma**2) * rng.choice(samples, count)
    return (signal + sigma * rng.standard_normal(signal.shape)).astype(samples.dtype)


def repeated(function, times):
    """Make a call that is too short to time alone into one that is not."""
    return lambda: [function() for _ in range(times)][-1]


def ratio(value):
    return f"{value:,.0f}×" if value >= 20 else f"{value:.{1 if value >= 2 else 2}f}×"


def duration(seconds):
    units = [("s", 1), ("ms", 1e-3), ("µs", 1e-6)]
    unit, size = next((pair for pair in units if seconds >= pair[1]), ("ns", 1e-9))
    return f"{float(f'{seconds / size:.3g}'):g} {unit}"
