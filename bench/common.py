"""Inputs and formatting that the benchmarks share."""

import numpy as np

from mcscore._cli.comparison import faster_or_slower, numpy_denoiser, torch_denoiser


def normal_samples(count, d, dtype="float64"):
    return np.random.default_rng(0).standard_normal((count, d)).astype(dtype)


def noised(samples, count, sigma):
    rng = np.random.default_rng(1)
    signal = np.sqrt(1 - sigma**2) * rng.choice(samples, count)
    return (signal + sigma * rng.standard_normal(signal.shape)).astype(samples.dtype)


def along_a_line(d, count, reach=1):
    """Give v = t·(a unit vector), for t from −reach to reach."""
    direction = np.random.default_rng(2).standard_normal(d)
    return np.outer(np.linspace(-reach, reach, count), direction / np.linalg.norm(direction))


def repeated(function, times):
    """Make a call that is too short to time alone into one that is not."""
    return lambda: [function() for _ in range(times)][-1]


def denoisers(samples):
    return {"NumPy": numpy_denoiser(samples), "PyTorch": torch_denoiser(samples)}


def ratio(value):
    """Say how mcscore compares, from a peer's time over its own."""
    return faster_or_slower(value)


def against_faster(seconds, peers, share=1):
    """Give cells that compare ours with the fastest peer. Each did a ``share`` of the job."""
    name = min(peers, key=seconds.get)
    return {"faster peer": name, "mcscore is": ratio(seconds[name] / share / seconds["ours"])}


def duration(seconds):
    units = [("s", 1), ("ms", 1e-3), ("µs", 1e-6)]
    unit, size = next((pair for pair in units if seconds >= pair[1]), ("ns", 1e-9))
    return f"{float(f'{seconds / size:.3g}'):g} {unit}"
