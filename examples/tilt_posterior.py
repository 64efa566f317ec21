"""Samples the eight-schools posterior from its potential, then asks how much its prior matters.

Moving a normal prior's mean from 0 to m multiplies the posterior by exp(m·mu/25), which is a
tilt. So one set of samples answers for every m, until the table says that it cannot.
"""

import argparse

import numpy as np

import mcscore

EFFECTS = np.array([28, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15, 10, 16, 11, 9, 11, 10, 18])


def unpack(z):
    """Give mu, tau and the schools' effects from the non-centred coordinates."""
    mu, tau = z[:, :1], np.exp(z[:, 1:2])
    return mu, tau, mu + tau * z[:, 2:]


def potential(z):
    mu, _, theta = unpack(z)
    log_tau = z[:, 1]
    half_cauchy = np.logaddexp(0, 2 * (log_tau - np.log(5))) - log_tau
    squares = ((EFFECTS - theta) / ERRORS) ** 2 + z[:, 2:] ** 2
    return squares.sum(axis=1) / 2 + mu[:, 0] ** 2 / 50 + half_cauchy


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=20_000)
    size = parser.parse_args().samples
    posterior = mcscore.ScoreEstimator.from_potential(potential, 10, size, rng=0, progress=True)

    prior_means = np.array([-20, -10, -5, 0, 5, 10, 20])
    mu, tau, theta = unpack(posterior.samples)
    found = posterior.summary(
        v=np.outer(prior_means / 25, np.eye(10)[0]),
        of={"mu": mu[:, 0], "tau": tau[:, 0], "school_1": theta[:, 0]},
        baseline=3,
    )
    table = found.table(prior_means).rename(columns={"tilt": "prior_mean"})
    shown = ["prior_mean", "quantity", "mean", "stderr", "change", "change_stderr", "why"]
    print(table[shown].round(2).to_string(index=False))


if __name__ == "__main__":
    main()
