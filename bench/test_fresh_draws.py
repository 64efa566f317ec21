"""`with_potential` beside iDEM's estimator, at the same number of evaluations, and its speed."""

import time
import warnings

import numpy as np
import pytest
from common import duration
from distributions import DISTRIBUTIONS, Exponential, Funnel, LogGamma, ManyWell, tilted_score
from scipy.special import softmax

from mcscore import ScoreEstimator

SAMPLES, DRAWS, QUERIES, SIGMAS = 4000, 1024, 200, (0.1, 0.5, 0.9)
GAMMA = DISTRIBUTIONS["log-gamma, d = 10"]
# Each with the length of its tilt along its first axis.
USUAL = {name: (truth, 0) for name, truth in DISTRIBUTIONS.items()} | {
    "log-gamma, d = 10, tilted by 20": (GAMMA, 20),
    "log-gamma, d = 50": (LogGamma(50, rotated=True), 0),
    "exponential, d = 1": (Exponential(1, rotated=False), 0),
    "exponential, d = 5": (Exponential(5, rotated=False), 0),
}
HARD = {
    "funnel, d = 10": Funnel(1, rotated=False),
    "many-well, d = 32": ManyWell(16, rotated=False),
}


class Metered:
    """Counts a potential's points, and the time in it and its gradient."""

    def __init__(self, potential, gradient):
        self._potential, self._gradient, self.points, self.seconds = potential, gradient, 0, 0

    def potential(self, x):
        self.points += len(x)
        return self._timed(self._potential, x)

    def gradient(self, x):
        return self._timed(self._gradient, x)

    def _timed(self, function, x):
        start, found = time.process_time(), function(x)
        self.seconds += time.process_time() - start
        return found


def idem(truth, v, u, sigma, draws, rng):
    """Average the gradient over draws around u/α (Akhound-Sadegh et al., 2024)."""
    alpha, scores = np.sqrt(1 - sigma**2), []
    for point in u:
        x = (point + sigma * rng.standard_normal((draws, truth.d))) / alpha
        logs = np.maximum(x @ v - truth.potential(x), -1e300)
        scores.append(softmax(logs) @ (truth.gradient(x) + v) / alpha)
    return np.array(scores)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def cell(values, form=".2g"):
    return " / ".join(format(value, form) for value in values)


@pytest.mark.parametrize("name", USUAL)
def test_accuracy(report, name):
    (truth, length), rng = USUAL[name], np.random.default_rng(0)
    p, v = ScoreEstimator(truth.draw(SAMPLES, rng)), length * truth.rotation[0]
    meter = Metered(truth.potential, truth.grad_potential)
    models = [p.with_potential(meter.potential, meter.gradient).tilt(v)]
    models += [p.with_potential(truth.potential).tilt(v)] if truth.d <= 10 else []
    x = models[0].draw(QUERIES, rng=rng) if length else truth.draw(QUERIES, rng)
    models[0].log_density(x[0], 0.5)  # finds the evidence, which is no part of a query's cost
    errors, covered, peer, costs = [], [], [], []
    for sigma in SIGMAS:
        u, meter.points = np.sqrt(1 - sigma**2) * x + sigma * rng.standard_normal(x.shape), 0
        exact = tilted_score(truth, v, u, sigma)
        found = [model.evaluate(u, sigma, stderr=True) for model in models]
        errors.append([rms(one.score - exact) for one in found])
        covered += [np.mean(np.abs(one.score - exact) < 2 * one.score_stderr) for one in found]
        costs.append(meter.points / QUERIES)
        peer.append(rms(idem(truth, v, u, sigma, round(costs[-1]), rng) - exact))
    ours, *without = map(cell, np.transpose(errors))
    row = {"distribution": name, "with gradients": ours, "without": "".join(without)}
    row |= {"iDEM": cell(peer), "evaluations": cell(costs, ",.0f")}
    row["least coverage"] = f"{min(covered):.0%}"
    row["error in log evidence"] = f"{abs(models[0].log_evidence):.3f}"
    report(f"Fresh draws: score error at σ = {cell(SIGMAS)}", row)
    assert min(covered) >= 0.85 and abs(models[0].log_evidence) < 0.05


@pytest.mark.parametrize("name", HARD)
def test_hard_targets(report, name):
    truth, rng = HARD[name], np.random.default_rng(0)
    p = ScoreEstimator(truth.draw(SAMPLES, rng))
    model = p.with_potential(truth.potential, truth.grad_potential)
    for sigma in (0.1, 0.3, 0.5, 0.7, 0.9):
        u = truth.noised(QUERIES // 2, sigma, rng)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            found = model.evaluate(u, sigma, stderr=True)
        errors = found.score - (exact := truth.score(u, sigma))
        misled = np.mean((np.abs(errors) > 3 * found.score_stderr).any(axis=1))
        row = {"distribution": name, "σ": sigma, "score error": f"{rms(errors):.2g}"}
        row["iDEM"] = f"{rms(idem(truth, np.zeros(truth.d), u, sigma, DRAWS, rng) - exact):.2g}"
        row["queries with a coordinate 3 errors off"] = f"{misled:.0%}"
        report("Fresh draws on hard targets", row | {"warns": "yes" if caught else "no"})
        assert caught or misled <= 0.1


@pytest.mark.parametrize("name", ["log-gamma", "standard normal"])
def test_speed(report, name):
    rng = np.random.default_rng(0)
    x, meter = GAMMA.draw(SAMPLES, rng), Metered(GAMMA.potential, GAMMA.grad_potential)
    if name == "standard normal":
        x, meter = rng.standard_normal(x.shape), Metered(lambda x: (x * x).sum(1) / 2, np.positive)
    model = ScoreEstimator(x, threads=1).with_potential(meter.potential, meter.gradient)
    u = np.sqrt(0.75) * x[:1000] + 0.5 * rng.standard_normal((1000, 10))
    model.score(u[:50], 0.5)
    meter.seconds, start = 0, time.process_time()
    model.score(u, 0.5)
    whole, own = (time.process_time() - start) / len(u), meter.seconds / len(u)
    row = {"potential, d = 10": name, "a query": duration(whole), "in V and ∇V": duration(own)}
    report("Fresh draws: one thread", row | {"ratio": f"{whole / own:.1f}"})
