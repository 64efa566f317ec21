"""Draws the measured figures in the docs: ``make figures``."""

import sys
import warnings
from pathlib import Path

import numpy as np
from common import along_a_line, noised
from distributions import DISTRIBUTIONS
from fits import by_bic, trained_score
from matplotlib.figure import Figure

from mcscore import ReliabilityWarning, ScoreEstimator
from mcscore._cli.comparison import SWEEP, contenders, make_problem, timed, two_modes


def scaling(path):
    """Time every way against the number of samples and of tilts."""
    truth, figure = two_modes(2), Figure(figsize=(10, 4), layout="constrained")
    sizes = {
        "samples (16 tilts)": {n: (n, 16) for n in (1000, 10_000, 100_000, 1_000_000)},
        "tilts (30,000 samples)": {t: (30_000, t) for t in (1, 4, 16, 64, 256)},
    }
    for way in contenders(
        make_problem(truth.draw(30_000, rng=0), 128, 0.5, along_a_line(2, 16))
    ).values():
        way()
    for ax, (label, cases) in zip(figure.subplots(1, 2, sharey=True), sizes.items(), strict=True):
        lines = {}
        for count, tilts in cases.values():
            problem = make_problem(
                truth.draw(count, rng=0), 128, 0.5, along_a_line(2, tilts), truth=truth
            )
            for name, way in contenders(problem).items():
                rounds = 3 if count * tilts < 2e6 or name == SWEEP else 1
                lines.setdefault(name, []).append(np.median([timed(way)[0] for _ in range(rounds)]))
        for name, seconds in lines.items():
            ax.loglog(list(cases), seconds, "o-", label=name, lw=2.5 if name == SWEEP else 1.2)
        ax.set_xlabel(label)
    figure.axes[0].set_ylabel("seconds for 128 points, d = 2, build included")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=100)


def gradient_errors(path):
    """Plot the score's error with and without gradients, pooled over 20 seeds."""
    sigmas, figure = np.arange(1, 10) / 10, Figure(figsize=(9, 3.6), layout="constrained")
    for ax, d in zip(figure.subplots(1, 2, sharey=True), (2, 10), strict=True):
        truth, squares = two_modes(d), np.zeros((2, len(sigmas)))
        for seed in range(20):
            x, fresh = truth.draw(4000, rng=seed), truth.draw(4000, rng=100 + seed)
            u, levels = (
                np.array([noised(fresh, 400, s) for s in sigmas]),
                sigmas[:, None] * np.ones(400),
            )
            for row, gradients in zip(squares, [None, truth.score(x, 0)], strict=True):
                found = ScoreEstimator(x, grad_log_p=gradients).score(u, levels)
                row += ((found - truth.score(u, levels)) ** 2).sum(axis=2).mean(axis=1) / 20
        for row, label in zip(np.sqrt(squares), ["plain", "with grad_log_p"], strict=True):
            ax.semilogy(sigmas, row, "o-", label=label)
        ax.set(title=f"d = {d}", xlabel="σ")
        print(f"d = {d}: gradients cut the error by", np.sqrt(squares[0] / squares[1]).round(1))
    figure.axes[0].set_ylabel("root-mean-square score error")
    figure.axes[0].legend(frameon=False)
    figure.savefig(path, dpi=100)


def estimator_errors(path):
    """Plot the score's error for each estimator and its peers, pooled over 3 seeds."""
    sigmas, figure = (
        [0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9],
        Figure(figsize=(11, 3.9), layout="constrained"),
    )
    for ax, (title, truth) in zip(
        figure.subplots(1, 3, sharey=True), DISTRIBUTIONS.items(), strict=True
    ):
        squares = {}
        for seed in range(3):
            rng = np.random.default_rng(seed)
            plain = ScoreEstimator(x := truth.draw(4000, rng))
            scores = {
                "smooth": plain.smooth().score,
                "plain": plain.score,
                "with grad_log_p": ScoreEstimator(x, grad_log_p=truth.gradient(x)).score,
                "scikit-learn, by BIC": by_bic(x).score,
                "trained network": trained_score(x, seconds=10),
            }
            queries = {sigma: truth.noised(400, sigma, rng) for sigma in sigmas}
            exact = {sigma: truth.score(u, sigma) for sigma, u in queries.items()}
            for name, score in scores.items():
                each = [np.mean((score(u, s) - exact[s]) ** 2) for s, u in queries.items()]
                squares.setdefault(name, []).append(each)
        for name, rows in squares.items():
            errors = np.sqrt(np.mean(rows, axis=0))
            ax.semilogy(sigmas, errors, "o-", ms=3, label=name, lw=2.5 if name == "smooth" else 1.2)
            print(f"{title}, {name}:", errors.round(3))
        ax.set(title=title, xlabel="σ")
    figure.axes[0].set_ylabel("root-mean-square error of a coordinate")
    figure.axes[0].legend(frameon=False)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ReliabilityWarning)
    scaling(Path(sys.argv[1]) / "scaling.png")
    gradient_errors(Path(sys.argv[1]) / "gradients.png")
    estimator_errors(Path(sys.argv[1]) / "estimators.png")
