"""What ``compile`` does."""

import time
from pathlib import Path

import numpy as np

from .. import roll
from .._models.estimator import ScoreEstimator
from .._models.sensitivity import sensitivity
from .._runtime.cache import folders_used
from .._validation.checks import listing


def run_compile() -> None:
    """Fill the kernel cache."""
    start = time.perf_counter()
    _run_kernels()
    if None in folders_used:
        raise ValueError("no cache folder can be written; set NUMBA_CACHE_DIR to one that can")
    folders = listing(sorted({_top(Path(str(folder))) for folder in folders_used}))
    print(f"Kernels are ready in {folders} ({time.perf_counter() - start:.1f} s)")


def _top(folder: Path) -> str:
    """Numba gives each package a folder, within that package or side by side in another."""
    return str(next((above for above in folder.parents if above.name == "_kernels"), folder.parent))


def _run_kernels() -> None:
    """Run every kernel once, so that each is cached."""
    x = np.random.default_rng(0).standard_normal((70_000, 2))
    ScoreEstimator(x[:1000], method="tree").evaluate(x[:50], 0.5)
    # Narrow and wide samples have kernels of their own.
    for few in (x[:4500].reshape(-1, 9), x[:50_000].reshape(-1, 100)):
        u = few[:50]
        for dtype in ("float32", "float64"):
            model = ScoreEstimator(few, method="dense", dtype=dtype)
            model.denoise(u, 0.5)
            model.denoise(u, 0.5, exclude=0)
            model.sweep(u, 0.5, s=np.linspace(0, 1e-3, 20))
        ScoreEstimator(few, method="pruned").denoise(u, 0.01)
        model.summary(s=[0, 1e-3], baseline=0)
        ScoreEstimator(few, chains=np.zeros(len(few))).summary(quantiles=0.5)
    for dtype in ("float32", "float64"):
        ScoreEstimator(x.reshape(-1, 7), dtype=dtype).sweep(
            np.zeros((50, 7)), 0.5, s=np.linspace(0, 0.1, 99)
        )
        ScoreEstimator(x.reshape(-1, 7, 10)[:99], dtype=dtype).local(3).denoise(
            np.zeros((7, 10)), 1
        )
    ScoreEstimator(x[:1000]).smooth(2).score(x[:50], 0.5)
    known = ScoreEstimator(x[:2000]).with_potential(lambda x: (x * x).sum(axis=1) / 2, np.positive)
    known.evaluate(x[:50], 0.5)
    ScoreEstimator.from_tilts([x[:99], x[99:198]], s=[0, 0.1]).summary()
    ScoreEstimator(x[:99]).score(x[0], 0.5)
    sensitivity(x[:999], x[:999, 0])
    roll.loss(x[:, 0], x[:, 1] > 1)
