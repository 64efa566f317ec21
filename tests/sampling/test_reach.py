"""Tilting a function within a reach, with no state to carry."""

from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import MIXTURE
from scipy.special import ndtri

from mcscore import GaussianMixture, ReliabilityWarning, tilt_denoiser, tilt_score

GAUSSIAN = GaussianMixture([[0.5, -1]], [[[4, 1], [1, 0.5]]])
U = np.random.default_rng(0).standard_normal((4, 2))
SIGMAS = {"vp": [0.05, 0.6, 0.95, 1], "flow": [0.05, 0.4, 0.9, 1], "ve": [0.05, 0.9, 3, 80]}
ALPHAS = {"vp": lambda s: np.sqrt(1 - s**2), "flow": lambda s: 1 - s, "ve": np.ones_like}


@pytest.mark.parametrize("convention", SIGMAS)
@pytest.mark.parametrize(("wrap", "name"), [(tilt_denoiser, "denoise"), (tilt_score, "score")])
@pytest.mark.parametrize("s", [0, 0.1])
def test_a_gaussian_is_exact_with_a_level_and_a_tilt_for_each_point(convention, wrap, name, s):
    sigma, each = np.array(SIGMAS[convention], float), np.array([[9, 1], [0, 0], [0.5, 1], [3, -8]])
    steer = partial(wrap, getattr(GAUSSIAN, name), s=s, convention=convention, reach=2)
    for v in (each[0], each):
        for levels in (sigma, float(sigma[2])):
            rows = zip(U, np.broadcast_to(v, U.shape), np.broadcast_to(levels, 4), strict=True)
            wanted = [
                getattr(GAUSSIAN.tilt(row, s), name)(u, level, alpha=ALPHAS[convention](level))
                for u, row, level in rows
            ]
            assert_allclose(steer(v)(U, levels), wanted, rtol=1e-5, atol=1e-5)


def test_a_plain_loop_finds_a_far_tilt_from_near_queries():
    def f(u, sigma):
        furthest.append(np.abs(u).max() / np.hypot(1, sigma))
        return u / (1 + sigma**2)

    furthest, steered = [], tilt_denoiser(f, 8, convention="ve", reach=2)
    u = 80 * ndtri((np.arange(999) + 0.5) / 999)
    for sigma, lower in pairwise([*np.geomspace(80, 0.01, 100), 0]):
        denoised = steered(u, sigma)
        u = denoised + lower / sigma * (u - denoised)
    assert_allclose([u.mean(), u.std()], [8, 1], rtol=0.03)
    assert max(furthest) < 16  # the exact map goes to 640


def test_below_the_hand_over_it_is_the_exact_map_in_one_call():
    asked = []

    def f(u, sigma):
        asked.append(sigma)
        return MIXTURE.denoise(u, sigma, alpha=1)

    for v, s, sigma in [([0.1, 0], 0, 19.0), ([30, 0], 0, 1.0), ([30, 0], 1, 80.0)]:
        found = tilt_denoiser(f, v, s, convention="ve", reach=2)(U, sigma)
        assert_allclose(found, MIXTURE.tilt(v, s).denoise(U, sigma, alpha=1))
    assert len(asked) == 3


def test_a_point_does_not_depend_on_its_batch():
    steered = tilt_denoiser(MIXTURE.denoise, [2, -1], reach=2)
    assert_allclose(steered(U, 0.9), [steered(u[None], 0.9)[0] for u in U], rtol=1e-9)
    assert steered(U[:0], 0.9).shape == (0, 2)


def test_a_move_that_never_settles_warns_once():
    steered = tilt_denoiser(lambda u, sigma: u, 3, convention="ve", reach=2)  # of a flat density
    with pytest.warns(ReliabilityWarning, match="did not settle") as caught:
        assert all(np.isfinite(steered(U, sigma)).all() for sigma in (9.0, 5.0, 2.0))
    assert [warning.filename for warning in caught] == [__file__]
