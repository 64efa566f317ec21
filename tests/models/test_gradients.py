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


def funnel(rng):
    v, z = 3 * rng.standard_normal(2000), rng.standard_normal(2000)
    return np.c_[v, z * np.exp(v / 2)], np.c_[(z * z - 1) / 2 - v / 9, -z * np.exp(-v / 2)]


def short_chain(rng):
    return tuple(array[:200] for array in chain(rng))


@pytest.mark.filterwarnings("ignore:grad_log_p is not used")
@pytest.mark.parametrize("draw", [normal, gamma, banana, funnel, chain, short_chain])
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


def cut(x, least):
    return (x := x[x.sum(axis=1) > least]), -x


SMALL_FAULTS = {
    "an oblique wall": ((8000, 10), lambda z: cut(z, 0)),
    "the same, off centre": ((4000, 2), lambda z: cut(z, -1.5)),
    "the same, shared by many coordinates": ((2000, 200), lambda z: cut(z, 0)),
    "a wall in the tail": ((4000, 1), lambda z: cut(z, -2.5)),
    "a shift": ((4000, 1), lambda z: (z, 0.25 - z)),
    "a factor": ((4000, 1), lambda z: (z, -1.25 * z)),
    "a shift that only all the rows show": ((100_000, 1), lambda z: (z, 0.03 - z)),
}


@pytest.mark.parametrize("fault", SMALL_FAULTS)
def test_a_small_fault_gives_the_plain_answer_too(fault, rng):
    shape, make = SMALL_FAULTS[fault]
    x, gradients = make(rng.standard_normal(shape))
    with pytest.warns(ReliabilityWarning, match="not used"):
        model = ScoreEstimator(x, grad_log_p=gradients)
    assert_allclose(model.denoise(x[:3], 0.9), ScoreEstimator(x).denoise(x[:3], 0.9), atol=1e-9)


def test_a_wall_made_by_the_weights(rng):
    x = rng.standard_normal(100_000)
    with pytest.warns(ReliabilityWarning, match="hard edge"):
        model = ScoreEstimator(x, weights=x > 2.5, grad_log_p=-x)
    assert model.denoise(3, 0.5, alpha=1) == pytest.approx(2.824, abs=0.03)


@pytest.mark.parametrize("count", [200, 4000, 50_000])
def test_an_edge_with_no_weight_is_no_wall(count, rng):
    for x in rng.uniform(-5, 5, count), np.linspace(-5, 5, count):
        model = ScoreEstimator(x, grad_log_p=-x, log_weights=-x * x / 2)
        assert model.denoise(1, 0.5, alpha=1) == pytest.approx(0.8, abs=0.3 / count**0.5)


@pytest.mark.parametrize("factor", [0.3, 1, 2])
@pytest.mark.parametrize("fold", [np.positive, np.abs])
def test_the_wrong_sign_is_named_beside_other_faults(factor, fold, rng):
    x = fold(rng.standard_normal(4000))
    with pytest.raises(ValueError, match="wrong sign"):
        ScoreEstimator(x, grad_log_p=factor * x)


def test_right_gradients_may_point_outward_between_walls(rng):
    x = rng.beta(0.5, 0.5, 4000)
    with pytest.warns(ReliabilityWarning, match="hard edge"):
        ScoreEstimator(x, grad_log_p=0.5 / (1 - x) - 0.5 / x)


def test_extend_needs_no_gradient_once_they_are_rejected(rng):
    x = rng.standard_normal(2000)
    with pytest.warns(ReliabilityWarning, match="not used"):
        model = ScoreEstimator(x, grad_log_p=-2 * x)
    wider = model.extend(lambda x: x * x / 2, v=4, rng=0)
    assert wider.summary(v=4).mean == pytest.approx(4, abs=0.15)
