"""Scores and a far tilt of a skewed distribution in ten dimensions, from its potential.

Each coordinate is the logarithm of a gamma variable of shape 2, so quadrature gives the truth.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from scipy.special import softmax

import mcscore

SIGMAS, GRID, TILT = [0.03, 0.1, 0.2, 0.4, 0.7, 0.9], np.linspace(-9, 5, 1401), 20


def potential(x):
    return (np.exp(x) - 2 * x).sum(axis=-1)


def grad_potential(x):
    return np.exp(x) - 2


def exact_score(u, sigma):
    misses = (np.sqrt(1 - sigma**2) * GRID - u[..., None]) / sigma
    return (softmax(-potential(GRID[:, None]) - misses**2 / 2, axis=-1) * misses).sum(-1) / sigma


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", default="known_potential.png")
    parser.add_argument("--points", type=int, default=200, help="queries at each noise level")
    options, rng = parser.parse_args(), np.random.default_rng(0)

    samples, held_out = (np.log(rng.gamma(2, size=(n, 10))) for n in (4000, options.points))
    p = mcscore.ScoreEstimator(samples)
    t = p.with_potential(potential, grad_potential)
    models = {"the samples": p, "smooth": p.smooth(8), "with V": p.with_potential(potential)}
    models["with V and ∇V"] = t

    errors = []
    for sigma in SIGMAS:
        u = np.sqrt(1 - sigma**2) * held_out + sigma * rng.standard_normal(held_out.shape)
        exact = exact_score(u, sigma)
        errors.append([np.sqrt(np.mean((m.score(u, sigma) - exact) ** 2)) for m in models.values()])
        print(f"σ = {sigma}:", *(f"{error:.2g}" for error in errors[-1]))
    tilted = t.tilt(TILT * np.eye(10)[0]).sample(5 * options.points, steps=25, rng=0)

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.loglog(SIGMAS, errors, "o-", ms=3, label=list(models))
    left.set(title="Score error, d = 10", xlabel="σ", ylabel="root mean square", ylim=(2e-6, 1e3))
    left.set_xticks(SIGMAS, map(str, SIGMAS))
    left.minorticks_off()
    left.legend(frameon=False, loc="lower right", ncols=2, fontsize=9)
    bins = np.linspace(-3, 4, 71)
    right.hist(samples[:, 0], bins, density=True, color="C0", label="the samples")
    right.hist(tilted[:, 0], bins, density=True, color="C3", label=f"sampled under v = {TILT}")
    density = softmax(TILT * GRID - potential(GRID[:, None])) / (GRID[1] - GRID[0])
    right.plot(GRID, density, color="0.2", lw=1, label="exact")
    right.set(title="A tilt beyond the samples", xlabel="x₁", ylabel="density", xlim=(-3, 4))
    right.legend(frameon=False, loc="upper left", fontsize=9)
    figure.savefig(options.plot, dpi=100)


if __name__ == "__main__":
    main()
