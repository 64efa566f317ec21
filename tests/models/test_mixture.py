"""A mixture's kernel against the textbook, and the forms that its constructor takes."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import COVARIANCES, MEANS, MIXTURE, WEIGHTS, tilted_components
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from mcscore import GaussianMixture


def textbook(means, covariances, weights, u, sigma, alpha):
    noised = alpha**2 * covariances + sigma**2 * np.eye(len(u))
    pulls = np.linalg.solve(noised, (u - alpha * means)[..., None])
    logs = np.log(weights) - 0.5 * np.linalg.slogdet(2 * np.pi * noised)[1]
    logs -= 0.5 * np.einsum("ki,ki->k", u - alpha * means, pulls[..., 0])
    centers, shares = means + alpha * (covariances @ pulls)[..., 0], softmax(logs)
    return shares @ centers, -shares @ pulls[..., 0], logsumexp(logs)


@pytest.mark.parametrize("d", [1, 2, 3, 5, 10, 67, 130])
@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("unit", [1, 1e-20])
def test_queries(d, diagonal, unit, rng):
    roots, weights = rng.standard_normal((5, d, d + 3)) * unit, rng.dirichlet(np.ones(5))
    means, covariances = 2 * unit * rng.standard_normal((5, d)), roots @ roots.swapaxes(1, 2) / d
    model = GaussianMixture(means, covariances, weights)
    if diagonal:
        covariances = covariances * np.eye(d)
        model = GaussianMixture(means, weights=weights, variances=covariances.sum(axis=1))
    sigma = np.resize([0, 1e-8, 0.3, 1, 1, 1e6], 14) * unit
    alpha = np.resize([1, 1, 0.5, 1e-9, 0, 1], 14)
    u = alpha[:, None] * model.draw(14, rng=0) + sigma[:, None] * rng.standard_normal((14, d))
    together = model.evaluate(u, sigma, alpha=alpha)
    for m in range(14):
        denoised, score, log_density = textbook(
            means, covariances, weights, u[m], sigma[m], alpha[m]
        )
        alone = model.evaluate(u[[m] * 14], sigma[m], alpha=alpha[m])
        for found in (together, alone):
            assert_allclose(found.denoised[m], denoised, rtol=0, atol=1e-10 * unit)
            assert_allclose(found.score[m], score, rtol=0, atol=1e-9 * np.abs(score).max())
            assert found.log_density[m] == pytest.approx(log_density, rel=1e-11)


def test_attributes_include_the_tilt():
    v = np.array([0.3, -0.2])
    means, covariances, masses = tilted_components(MEANS, COVARIANCES, WEIGHTS, v, 0.5)
    tilted = pickle.loads(pickle.dumps(MIXTURE.tilt(v, 0.5)))
    for name, expected in {
        "means": means,
        "covariances": covariances,
        "weights": masses / masses.sum(),
    }.items():
        assert_allclose(getattr(tilted, name), expected)
        assert not getattr(tilted, name).flags.writeable


def test_the_wiener_denoiser_of_fewer_images_than_pixels(rng):
    images, u = rng.random((20, 6, 5)), rng.random((3, 6, 5))
    mean, covariance = images.mean(axis=0), np.cov(images.reshape(20, -1).T)
    model = GaussianMixture([mean], [covariance])
    gain = np.linalg.solve(covariance + 0.04 * np.eye(30), covariance)
    expected = mean + ((u - mean).reshape(3, -1) @ gain).reshape(u.shape)
    assert_allclose(model.denoise(u, 0.2, alpha=1), expected)
    assert model.means.shape == (1, 6, 5) and np.isfinite(model.sample(3, rng=0)).all()
    with pytest.raises(ValueError, match="singular"):
        model.denoise(u, 0)


def test_variances_need_no_matrices(rng):
    means = rng.standard_normal((3, 200, 200))
    model = GaussianMixture(means, variances=[0.1, 0.2, 0]).tilt(s=1e-6)
    assert_allclose(model.denoise(means, 0.1, alpha=1), means, atol=1e-4)
    assert model.evaluate(means[1], 0.1, alpha=1, variance=True).variance == pytest.approx(1 / 105)
    assert model.summary().std.shape == (1, 200, 200)
    scalar = GaussianMixture([0, 3], variances=[1, 4], weights=[0, 1])
    assert scalar.log_density(1, 0) == pytest.approx(multivariate_normal(3, 4).logpdf(1))
    assert_array_equal(scalar.covariances, [[[1]], [[4]]])


def test_small_units_are_not_singular():
    assert np.isfinite(GaussianMixture([[0, 0]], [np.diag([1e20, 1e-20])]).score([1, 1], 0)).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "give covariances or variances"),
        ({"covariances": [np.eye(2)], "variances": [1]}, "not both"),
        ({"variances": [1, 1]}, r"variances must have shape \(1,\) or \(1, 2\)"),
        ({"variances": [-1]}, "variances must not be negative"),
        ({"covariances": [[[1, 0.5], [0, 1]]]}, "symmetric"),
        ({"covariances": [np.diag([1e7, -5])]}, "semidefinite"),
        ({"covariances": [[[1e8, 2e4], [2e4, 1]]]}, "semidefinite"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        GaussianMixture([[0, 0]], **arguments)


def test_the_limit_is_refused_at_once():
    with pytest.raises(ValueError, match="components × d² is 268,435,456"):
        GaussianMixture(np.zeros((3, 10**4)), np.broadcast_to(0.0, (3, 10**4, 10**4)))
