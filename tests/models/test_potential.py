"""`with_potential`, against exact scores."""

import pickle
import re
from functools import cache

import numpy as np
import pytest
from distributions import DISTRIBUTIONS, Exponential, Funnel, LogGamma, student, tilted_score
from numpy.testing import assert_allclose
from potentials import Counted
from scipy.special import digamma, gammaln
from scipy.stats import norm

from mcscore import GaussianMixture, ReliabilityWarning, ScoreEstimator
from mcscore._sampling.tempering.checks import has_jump, mismatch
from mcscore._sampling.tempering.path import BetweenTilts
from mcscore._sampling.tempering.potential import Potential

GAMMA = LogGamma(3, rotated=True)
# Units from 10⁻³ to 10³, far from the origin, in an image's shape.
UNITS, CENTER = np.logspace(-3, 3, 6), np.full((2, 3), 1e4)
ROOT = (np.eye(6) + np.tri(6, k=-1) / 3) * UNITS[:, None]
GAUSSIAN = GaussianMixture(CENTER[None], (ROOT @ ROOT.T)[None])


def gaussian_potential(x):
    return np.square((x - CENTER).reshape(-1, 6) @ np.linalg.inv(ROOT).T).sum(axis=1) / 2


def gaussian_gradient(x):
    inverse = np.linalg.inv(ROOT)
    return ((x - CENTER).reshape(-1, 6) @ inverse.T @ inverse).reshape(x.shape)


def half_square(x):
    return (x * x).sum(axis=1) / 2


@cache
def model_of(truth, gradient=True, count=2000):
    p = ScoreEstimator(truth.draw(count, np.random.default_rng(1)))
    return p.with_potential(truth.potential, truth.grad_potential if gradient else None)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def check_scores(truth, model, limits, rng, queries=60):
    for sigma, limit in zip([0.1, 0.5, 0.9], limits, strict=True):
        u = truth.noised(queries, sigma, rng)
        found = model.evaluate(u, sigma, stderr=True)
        errors = found.score - truth.score(u, sigma)
        assert rms(errors) < limit
        assert np.mean(np.abs(errors) < 2 * found.score_stderr) > 0.85


@pytest.mark.parametrize(
    ("name", "gradient"), [(name, name != "two normals, d = 10") for name in DISTRIBUTIONS]
)
def test_scores_errors_and_evidence(name, gradient, rng):
    model = model_of(DISTRIBUTIONS[name], gradient, 4000)
    check_scores(DISTRIBUTIONS[name], model, [0.004, 0.03, 0.04] if gradient else [0.15] * 3, rng)
    assert abs(model.log_evidence) < 4 * model.log_evidence_stderr < 0.05


def test_heavy_tails(rng):
    model = model_of(truth := student(2), count=1500)
    check_scores(truth, model, [0.004, 0.01, 0.01], rng, queries=30)


@pytest.mark.parametrize("gradient", [False, True])
def test_a_hard_wall(gradient, rng):
    model = model_of(truth := Exponential(1, rotated=False), gradient, 1500)
    check_scores(truth, model, [0.03] * 3, rng)
    outside = np.array([[-0.2], [-3.0]])  # where every first draw misses the support
    assert_allclose(model.score(outside, 0.01), truth.score(outside, 0.01), rtol=1e-3)
    assert model.log_density([-1.0], 0) == -np.inf


@pytest.mark.parametrize("height", [1, 1e10])
def test_a_finite_jump_does_not_bias_the_score(height, rng):
    x = rng.standard_normal(3000)
    x = x[(x > 0) | (rng.random(len(x)) < np.exp(-height))]
    model = ScoreEstimator(x).with_potential(lambda x: x * x / 2 + height * (x < 0), lambda x: x)
    u, low = np.linspace(-0.1, 0.4, 50), np.exp(-height)
    for sigma in (0.1, 0.5):
        gain = np.sqrt(1 - sigma**2) / sigma
        exact = (1 - low) * gain * norm.pdf(gain * u) / (low + (1 - low) * norm.cdf(gain * u)) - u
        found = model.evaluate(u, sigma, stderr=True)
        assert rms(found.score - exact) < 0.04
        assert np.mean(np.abs(found.score - exact) < 2 * found.score_stderr) > 0.85
    assert_allclose(model.score(u, 0), -u)


@pytest.mark.parametrize(
    ("value", "slope"),
    [
        (np.abs, np.sign),
        (lambda x: x**-12 + x * x, lambda x: 2 * x - 12 * x**-13),
        (lambda x: x * x - np.log(np.abs(x)), lambda x: 2 * x - 1 / x),
        (lambda x: np.where(x > -2, x * x, np.inf), lambda x: 2 * x),
        (lambda x: (1e6 + x * x).astype(np.float32), lambda x: 2 * x),
    ],
)
def test_kinks_poles_walls_and_rounding_are_no_jumps(value, slope, rng):
    assert not has_jump(Potential(value, slope, ()), rng.uniform(-2, 2, (500, 1)), rng)


def test_a_concave_potential_by_a_wall_is_no_log_density(rng):
    p = ScoreEstimator(rng.pareto(4, 1500))
    model = p.with_potential(lambda x: np.where(x > 0, 5 * np.log1p(np.abs(x)), np.inf))
    assert model.log_evidence == pytest.approx(-np.log(4), abs=0.01)


def test_a_tilt_that_the_samples_never_reach(rng):
    model, axis = model_of(GAMMA), GAMMA.rotation[0]
    tilted = model.tilt(20 * axis)
    for sigma in (0.1, 0.5, 0.9):
        # Points of the untilted distribution too, as a sweep has.
        x = np.vstack([tilted.draw(20, rng=0), GAMMA.draw(20, rng)])
        u = np.sqrt(1 - sigma**2) * x + sigma * rng.standard_normal(x.shape)
        assert rms(tilted.score(u, sigma) - tilted_score(GAMMA, 20 * axis, u, sigma)) < 0.01
    lengths = np.array([0, 0.1, 20])
    found, shapes = model.summary(v=np.outer(lengths, axis), baseline=0), 2 + lengths / GAMMA.spread
    means = np.outer((digamma(shapes) - GAMMA.mean) / GAMMA.spread, axis)
    log_normalizers = gammaln(shapes) - lengths * GAMMA.mean / GAMMA.spread
    assert found.trusted.all() and (np.abs(found.mean - means) < 4 * found.stderr).all()
    assert (np.abs(found.change - means) <= 4 * found.change_stderr + 1e-12).all()
    assert_allclose(found.log_normalizer, log_normalizers, atol=0.02)
    assert_allclose(found.kl, lengths * (means @ axis) - log_normalizers, atol=0.05)
    assert tilted.log_evidence == model.log_evidence


def test_tilt_to_mean():
    model, goal = model_of(GAMMA), 0.9 * GAMMA.rotation[0]
    shapes = 2 + GAMMA.rotation @ model.tilt_to_mean(goal).v / GAMMA.spread
    assert_allclose((digamma(shapes) - GAMMA.mean) / GAMMA.spread, [0.9, 0, 0], atol=0.03)


@pytest.mark.parametrize(
    "change",
    [
        lambda p: p,
        lambda p: p.tilt(1e-3 + 1e-4 * CENTER, 1e-4),
        lambda p: p.observe(CENTER + UNITS.reshape(2, 3), 0.1, mask=np.eye(2, 3) > 0),
        lambda p: p.observe([2e4 + 3], 0.01, matrix=[[0, 0, 1, 1, 0, 0]]).tilt(1e-3),
    ],
)
def test_a_gaussian_is_exact_in_any_units(change, rng):
    model, truth = change(gaussian_model()), change(GAUSSIAN)
    sigma = np.array([0, 1e-3, 1, 1e3])
    u = truth.draw(4, rng=0) + sigma[:, None, None] * rng.standard_normal((4, 2, 3))
    found, exact = (p.evaluate(u, sigma, alpha=1, covariance=True) for p in (model, truth))
    assert_allclose(found.denoised, exact.denoised, rtol=1e-9)
    assert_allclose(found.score, exact.score, rtol=1e-4, atol=1e-8)
    assert_allclose(found.covariance, exact.covariance, rtol=1e-4, atol=1e-9)
    assert_allclose(found.log_density, exact.log_density, atol=0.05)


@cache
def gaussian_model():
    p = ScoreEstimator(GAUSSIAN.draw(2000, rng=0))
    return p.with_potential(gaussian_potential, gaussian_gradient)


def test_noise_goes_smoothly_to_zero(rng):
    x = GAMMA.draw(3, rng)
    for sigma in (0, 1e-300, 1e-6):
        found = model_of(GAMMA).evaluate(x, sigma)
        assert_allclose(found.score, GAMMA.gradient(x), atol=1e-6)
        assert_allclose(found.log_density, -GAMMA.potential(x), atol=0.01)
    with pytest.raises(ValueError, match="needs grad_potential"):
        model_of(GAMMA, False).score(x, 0)


def test_an_answer_depends_on_its_query_alone(rng):
    model, sigma = model_of(GAMMA), rng.uniform(0.1, 1, 50)
    u = 3 * GAMMA.draw(50, rng)  # so that some draw again
    together = model.tilt(s=0.5).score(u, sigma)
    fresh = pickle.loads(pickle.dumps(model)).tilt(s=0.5)
    assert_allclose(
        [fresh.score(*query) for query in zip(u, sigma, strict=True)], together, atol=1e-9
    )
    swept = model.sweep(u[:2], sigma[:2], s=[0, 0.5], stderr=True)
    assert_allclose(swept.score[1, [0, 1], [0, 1]], together[:2], atol=1e-9)
    assert model.score(u[:0], 0.5).shape == (0, 3)


def test_samples_and_draws():
    model = model_of(GAMMA)
    for x in (model.sample(200, steps=20, rng=0), model.draw(20_000, rng=0)):
        assert_allclose(x.mean(axis=0), 0, atol=4 / np.sqrt(len(x)))
        assert_allclose(x.std(axis=0), 1, atol=4 / np.sqrt(len(x)))
        assert len(np.unique(x[:, 0])) > 0.9 * len(x)


@pytest.mark.parametrize("gradient", [False, True])
def test_derivatives(gradient, rng):
    torch = pytest.importorskip("torch")
    from mcscore.torch import Denoiser

    model = model_of(GAMMA) if gradient else model_of(GAMMA, False)  # as the cache has them
    f, u, steps = Denoiser(model), np.array([0.3, -0.5, 0.2]), 1e-4 * np.eye(3)
    for sigma in (0.1, 0.7):
        exact = (GAMMA.score(u + steps, sigma) - GAMMA.score(u - steps, sigma)) / 2e-4
        found = torch.autograd.functional.jacobian(
            lambda z, s=sigma: f.score(z, s), torch.tensor(u)
        )
        assert_allclose(found, exact, atol=0.03 if gradient else 0.3)


def test_a_mixture_guides_and_names_stay(rng):
    guide = GaussianMixture([[0.1, 0]], variances=[1.1], names=["a", "b"])
    counted = Counted(half_square)
    model = guide.with_potential(counted, lambda x: x, draws=100).tilt({"b": 3})
    u = rng.standard_normal((10, 2))
    assert_allclose(model.score(u, 0.6), [0, 2.4] - u, atol=1e-9)
    before = counted.evaluations
    model.score(u, 0.1)
    assert counted.evaluations - before == 10 * 128
    for call in (lambda: model.score(u, 0.5, exclude=0), lambda: model.reweight([0])):
        with pytest.raises(ValueError, match="rows"):
            call()
    with pytest.raises(ValueError, match="untilted"):
        guide.tilt(s=1).with_potential(half_square)


def test_sharded_samples_guide(rng):
    distributed = pytest.importorskip("distributed")
    from dask.array import from_array

    from mcscore.distributed import ShardedEstimator

    x = from_array(rng.standard_normal((2000, 2)), chunks=(1000, 2))
    with (
        distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client,
        ShardedEstimator(x, client=client, dtype="float32") as p,
    ):
        model = p.with_potential(half_square, lambda x: x)
    assert (found := model.score([1.0, 2.0], 0.3)).dtype == np.float32
    assert_allclose(found, [-1, -2], rtol=1e-6)


def test_a_call_gives_one_warning_of_too_few_draws(rng):
    guide = GaussianMixture(np.zeros((1, 2)), variances=[1.0])
    model, u = guide.with_potential(half_square, draws=32), rng.standard_normal((20_000, 2))
    for call in (
        lambda: model.score(u, 0.9),
        lambda: model.sweep(u[:20], [0.8, 0.9], s=[0, 0.1]),
        lambda: model.sample(10, steps=10, rng=0),
    ):
        with pytest.warns(ReliabilityWarning, match="too few draws") as caught:
            call()
        assert [warning.filename for warning in caught] == [__file__]


def test_mass_that_no_draw_reaches_is_warned_of(rng):
    truth = Funnel(1, rotated=False)
    model, u = model_of(truth, count=1200), truth.noised(5, 0.9, rng)
    with pytest.warns(ReliabilityWarning, match="draws miss"):
        model.score(u, 0.9)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((half_square, np.negative), "wrong sign"),
        ((half_square, np.tanh), "not the gradient"),
        ((lambda x: -half_square(x),), "log density"),
        ((lambda x: np.where(x[:, 0] < 1, half_square(x), np.nan),), "NaN"),
        ((np.square,), r"potential must give shape \(\d+,\)"),
        ((half_square, half_square), "grad_potential must give shape"),
        ((lambda x: np.full(len(x), np.inf),), r"\+inf at 100%"),
        ((half_square, 1.0), "grad_potential must be a function"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(ValueError, match=message):
        GaussianMixture(np.zeros((1, 2)), variances=[1.0]).with_potential(*arguments)


def test_a_tilt_with_no_integral_is_refused(monkeypatch):
    monkeypatch.setattr("mcscore._sampling.tempering.smc._MOST_STAGES", 10)
    model = GaussianMixture([0.0], variances=[2.0]).with_potential(np.abs)
    with pytest.raises(ValueError, match=r"finite integral, under the tilt if there is one$"):
        model.tilt(2).draw(1)


def test_flat_samples_are_refused(rng):
    with pytest.raises(ValueError, match="constant coordinate"):
        ScoreEstimator(rng.standard_normal((200, 2)) * [1, 0]).with_potential(half_square)


@pytest.mark.parametrize(("scale", "cause"), [(1, "$"), (2, "their spread differs")])
def test_few_samples_in_many_dimensions_are_judged_rightly(scale, cause, rng):
    x, d = scale * rng.standard_normal((600, 150)), 150
    path = BetweenTilts(Potential(half_square, np.positive, (d,)), np.zeros((2, d)), np.zeros(2), x)
    assert re.match(cause, mismatch(path, path.evaluate(x), len(x), rng))


def test_a_far_guide_warns_and_is_replaced(rng):
    p = ScoreEstimator(rng.standard_normal((2000, 2)))
    with pytest.warns(ReliabilityWarning, match="centre differs") as caught:
        model = p.with_potential(lambda x: half_square(x - 3))
    assert caught[0].filename == __file__
    assert model.log_evidence == pytest.approx(np.log(2 * np.pi), abs=0.01)
    assert_allclose(model.denoise([0.0, 0.0], 1), 3, atol=0.02)
    p.with_potential(lambda x: 1.1 * half_square(x))  # which is near enough not to warn
