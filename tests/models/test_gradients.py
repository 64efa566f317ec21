"""Gradients are used only where Stein's identity holds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from mcscore import ReliabilityWarning, ScoreEstimator
from mcscore._models.model import backend_of


def normal(rng):
    return (x := rng.standard_normal((2000, 3))), -x


def gamma(rng):
    return (x := rng.gamma([2, 3, 9], size=(2000, 3))), [1, 2, 8] / x - 1


def banana(rng):
    a, bend = rng.standard_normal((2, 2000))
    return np.c_[a, a * a + 0.3 * bend], np.c_[2 * a * bend / 0.3 - a, -bend / 0.3]


def chain(rng):
    x = lfilter([0.19**0.5], [1, -0.9], rng.standard_normal((2, 2100))).T[100:]
    return x, -x


@pytest.mark.filterwarnings("ignore:grad_log_p is not used")
@pytest.mark.parametrize("draw", [normal, gamma, banana, chain])
def test_sound_gradients_are_kept(draw):
    pairs = (draw(np.random.default_rng(seed)) for seed in range(200))
    kept = [backend_of(ScoreEstimator(x, grad_log_p=g)).control is not None for x, g in pairs]
    assert np.mean(kept) >= 0.99


WALLS = {
    "half a normal": lambda z: (abs(z), -abs(z)),
    "the same, sorted": lambda z: (np.sort(abs(z), axis=0), -np.sort(abs(z), axis=0)),
    "cut at 1": lambda z: ((x := z[(z < 1).all(axis=1)]), -x),
    "ordered coordinates": lambda z: (np.sort(z), -np.sort(z)),
    "uniform": lambda z: (z % 0.1, 0 * z),
    "a density that soars": lambda z: (z * z / 2, -1 / (z * z) - 1),
    "other units": lambda z: (2 * z, -2 * z),
}


@pytest.mark.parametrize("wall", WALLS)
def test_gradients_that_do_not_fit_give_the_plain_answer(wall, rng):
    x, gradients = WALLS[wall](rng.standard_normal((4000, 2)))
    with pytest.warns(ReliabilityWarning, match="not used.* coordinate a, b.*hard edge"):
        model = ScoreEstimator(x, grad_log_p=gradients, names=["a", "b"])
    plain = ScoreEstimator(x).denoise(0 * x[:9], 0.5, alpha=1)
    assert_allclose(model.denoise(0 * x[:9], 0.5, alpha=1), plain, atol=1e-9)
    if wall == "half a normal":
        assert_allclose(plain, (0.4 / np.pi) ** 0.5, atol=0.02)


@pytest.mark.parametrize("draw", [normal, gamma, banana, chain])
def test_the_wrong_sign_is_refused(draw, rng):
    x, gradients = draw(rng)
    with pytest.raises(ValueError, match="wrong sign"):
        ScoreEstimator(x, grad_log_p=-gradients)


def test_weights_count(rng):
    x = 1.5 * rng.standard_normal(4000)
    model = ScoreEstimator(x, log_weights=x * x / 4.5 - x * x / 2, grad_log_p=-x)
    assert_allclose(model.score([-1, 1], 0.1), [1, -1], atol=0.02)
