"""Independent answers for the tests to check against."""

from types import SimpleNamespace

import numpy as np

from mcscore import GaussianMixture


def exact_sums(x, u, sigma, alpha=None, v=0.0, s=0.0, log_weights=0.0, dtype=np.longdouble):
    """Sum over every sample by the plain difference formula, in extended precision by default."""
    x, u = np.asarray(x, dtype), np.asarray(u, dtype)
    sigma = np.broadcast_to(np.asarray(sigma, np.float64), len(u))
    alpha = np.sqrt((1 - sigma) * (1 + sigma)) if alpha is None else np.broadcast_to(alpha, len(u))
    sigma, alpha = sigma.astype(dtype), alpha.astype(dtype)
    prior = log_weights + (x * (np.asarray(v, dtype) - s * x / 2)).sum(axis=1)
    prior = prior - prior.max()
    prior = prior - np.log(np.exp(prior).sum())
    rows = []
    for point, level, factor in zip(u, sigma, alpha, strict=True):
        gaps = point - factor * x
        logs = prior - np.einsum("nd,nd->n", gaps, gaps) / (2 * level**2)
        # Extended precision is slow, and float64 would round the other weights to 0.
        r, some = np.zeros_like(logs), ~(logs < logs.max() - 750)
        r[some] = np.exp(logs[some] - logs.max())
        log_density = logs.max() + np.log(r.sum()) - x.shape[1] * np.log(2 * np.pi * level**2) / 2
        r /= r.sum()
        best = x[r.argmax()]
        rows.append(
            (best + np.einsum("n,nd->d", r[some], x[some] - best), log_density, 1 / (r @ r), r)
        )
    names = ["denoised", "log_density", "ess", "weights"]
    columns = (np.array(column, np.float64) for column in zip(*rows, strict=True))
    return SimpleNamespace(**dict(zip(names, columns, strict=True)))


def assert_contract(found, x, u, sigma, rtol=1e-9, **options):
    """Check the documented accuracy: rtol, or 100 times the plain formula's error."""
    exact = exact_sums(x, u, sigma, **options)
    plain = exact_sums(x, u, sigma, dtype=np.float64, **options)
    spread = np.std(x, axis=0).max()
    rounding = 4 * np.finfo(found.denoised.dtype).eps * np.abs(exact.denoised).max()
    allowed = max(rtol * spread, 100 * np.abs(plain.denoised - exact.denoised).max(), rounding)
    np.testing.assert_allclose(found.denoised, exact.denoised, rtol=0, atol=allowed)
    size = np.maximum(1, np.abs(exact.log_density))
    allowed = max(rtol, 100 * (np.abs(plain.log_density - exact.log_density) / size).max())
    np.testing.assert_array_less(np.abs(found.log_density - exact.log_density), allowed * size)
    allowed = max(10 * rtol, 100 * np.abs(plain.ess / exact.ess - 1).max())
    np.testing.assert_allclose(found.ess, exact.ess, rtol=allowed)


def noised(x, count, sigma, rng):
    signal = np.sqrt(1 - sigma**2) * rng.choice(x, count)
    return signal + sigma * rng.standard_normal(signal.shape)


def tilted_components(means, covariances, weights, v, s):
    """Tilt a mixture by the textbook formula, with explicit inverses."""
    precisions = np.linalg.inv(covariances)
    new_precisions = precisions + s * np.eye(len(v))
    new_covariances = np.linalg.inv(new_precisions)
    new_means = np.einsum(
        "kij,kj->ki", new_covariances, np.einsum("kij,kj->ki", precisions, means) + v
    )
    form = "ki,kij,kj->k"
    gain = np.einsum(form, new_means, new_precisions, new_means) - np.einsum(
        form, means, precisions, means
    )
    masses = weights * np.sqrt(np.linalg.det(new_covariances @ precisions)) * np.exp(gain / 2)
    return new_means, new_covariances, masses


MEANS = np.array([[-3.0, 0.5], [3.0, -0.5]])
COVARIANCES = np.array([[[0.3, 0.1], [0.1, 0.2]], [[0.4, -0.15], [-0.15, 0.5]]])
WEIGHTS = np.array([0.6, 0.4])
MIXTURE = GaussianMixture(MEANS, COVARIANCES, WEIGHTS)
