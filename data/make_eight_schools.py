"""Writes eight_schools.csv: independent draws from the eight-schools posterior.

y_j ~ N(theta_j, error_j²), theta_j ~ N(mu, tau²), mu ~ N(0, 5²), tau ~ half-Cauchy(0, 5).

Given tau everything is Gaussian, so tau is drawn by rejection from its prior and the rest
directly. No step is approximate.
"""

from pathlib import Path

import numpy as np

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
PRIOR_SCALE = 5.0


def given_tau(tau):
    """Give the mean and precision of mu, and the log likelihood with mu and theta summed out."""
    variances = ERRORS**2 + tau[:, None] ** 2
    precision = PRIOR_SCALE**-2 + (1 / variances).sum(axis=1)
    mean = (EFFECTS / variances).sum(axis=1) / precision
    misfit = (EFFECTS**2 / variances).sum(axis=1) - precision * mean**2
    return mean, precision, -0.5 * (np.log(variances).sum(axis=1) + np.log(precision) + misfit)


def draw(n, rng):
    """Give n rows of mu, tau and the eight thetas."""
    # The determinant grows with tau and the misfit is not negative, which bounds the likelihood.
    bound = -0.5 * (np.log(ERRORS**2).sum() + np.log(PRIOR_SCALE**-2 + (ERRORS**-2).sum()))
    tau = np.empty(0)
    while len(tau) < n:
        proposed = np.abs(PRIOR_SCALE * rng.standard_cauchy(n))
        tau = np.append(tau, proposed[np.log(rng.random(n)) < given_tau(proposed)[2] - bound])
    tau = tau[:n]
    mean, precision, _ = given_tau(tau)
    mu = rng.normal(mean, precision**-0.5)
    shrink = tau[:, None] ** 2 / (tau[:, None] ** 2 + ERRORS**2)
    theta = rng.normal(mu[:, None] + shrink * (EFFECTS - mu[:, None]), np.sqrt(shrink) * ERRORS)
    return np.column_stack([mu, tau, theta])


if __name__ == "__main__":
    header = ",".join(["mu", "tau", *(f"theta[{j}]" for j in range(1, 9))])
    path = Path(__file__).with_name("eight_schools.csv")
    np.savetxt(
        path, draw(10_000, np.random.default_rng(8)), "%.6g", ",", header=header, comments=""
    )
