"""``mcscore compile`` leaves ordinary calls nothing to compile."""

import re
import subprocess
import sys
from pathlib import Path

ORDINARY_CALLS = """
import numpy as np
from numba.core.event import install_recorder

from mcscore import ScoreEstimator, roll
from mcscore._runtime.cache import folders_used

recording = install_recorder("numba:compile")
compiled = recording.__enter__()
rng = np.random.default_rng(1)
for d, method in [(1, "tree"), (2, "tree"), (3, "dense"), (4, "pruned"), (70, "pruned")]:
    x = rng.standard_normal((2000, d))
    for dtype in ("float64", "float32"):
        model = ScoreEstimator(x, method=method, dtype=dtype)
        model.score(x[:100], 0.3)
        model.evaluate(x[:100], 0.01, top=2, variance=True, of=x[:, 0], exclude=1)
        model.log_density(x[0], 0.3)
        model.evaluate(x[:10], 0.3, covariance=True, stderr=True)
        model.sweep(x[:100], [0.3, 0.6], s=np.linspace(0, 0.01, 30))
        model.summary(s=[0, 0.01])
        model.tilt(0.01).sample(5, steps=3, rng=0)
pixels = np.broadcast_to(rng.integers(256, size=(99, 99), dtype=np.uint8), (99, 99))
ScoreEstimator(pixels, scale=1 / 255, copy=False).score(pixels / 255, 0.5)
for dtype in ("float64", "float32"):
    tags = {"labels": np.arange(99) % 3, "groups": np.arange(99) // 2}
    classes = ScoreEstimator(pixels.reshape(99, 3, 11, 3), dtype=dtype, **tags)
    classes.local(3, combine="average", channel_axis=-1).sample(2, steps=2, label=[0, 1])
    classes.nearest(np.zeros((30, 3, 11, 3)), label=1, exclude=4)
chained = ScoreEstimator(x[:, :3], chains=np.arange(2000) % 2)
chained.smooth().tilt(0.1).score(x[:9, :3], np.linspace(0, 1, 9))
chained.summary(log_ratio=x[:, 0] / 9, quantiles=[0.1, 0.9])
ScoreEstimator.from_tilts([x[:99, 0], x[99:200, 0]], v=[0, 0.1]).summary(quantiles=0.5)
scores = rng.standard_normal(5000)
roll.loss(scores, scores + rng.standard_normal(5000) > 1, [0.05, 0.1])
roll.cdf(scores, roll.threshold(scores, 0.05, roll.bandwidth(scores)), 0.1)
assert not compiled.buffer, {event.data["dispatcher"] for _, event in compiled.buffer}
print(*folders_used, sep="\\n")
"""


def python(*arguments):
    run = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run.stdout


def test_a_second_process_loads_every_kernel_and_compiles_none():
    printed = python("-m", "mcscore", "compile")
    folder = Path(re.fullmatch(r"Kernels are ready in (.+) \([\d.]+ s\)\n", printed)[1])
    assert list(folder.rglob("*dense_sums*.nbc"))
    loaded_from = python("-c", ORDINARY_CALLS).splitlines()
    assert loaded_from and all(Path(each).is_relative_to(folder) for each in loaded_from)
