"""Samples and evidence from a potential."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from potentials import (
    BOX,
    CAUCHY,
    DEEPER_WELL,
    FIGURES,
    GAMMA,
    RING,
    TILTED_TAU,
    Counted,
    eight_schools,
    funnel,
    gaussian,
    many_well,
)
from scipy.special import betainc, betaln, expit

from mcscore import ReliabilityWarning, ScoreEstimator
from mcscore._sampling.tempering.islands import island_bounds, resample
from mcscore._tilts.origin import Origin


def run(target, n=10_000, rng=0, **options):
    return ScoreEstimator.from_potential(target.potential, target.dim, n, rng=rng, **options)


@pytest.mark.parametrize("target", [gaussian(1), gaussian(10), RING, CAUCHY, BOX])
def test_evidence_of_easy_targets(target):
    model = run(target)
    assert model.log_evidence == pytest.approx(target.log_evidence, abs=0.1)
    assert model.summary().reliable.all()


def test_evidence_belongs_to_the_potential():
    model = run(gaussian(1), 2000)
    wider = model.extend(gaussian(1).potential, v=4, n=1000, rng=0)
    assert model.tilt(1).log_evidence == wider.log_evidence == model.log_evidence
    assert model.tilt(1).log_evidence_stderr == wider.log_evidence_stderr
    assert wider.log_evidence_stderr == model.log_evidence_stderr > 0
    plain = ScoreEstimator(model.samples)
    assert plain.log_evidence is None and plain.log_evidence_stderr is None


@pytest.mark.parametrize("bridged", [True, False])
def test_the_error_of_the_evidence_covers(bridged, monkeypatch):
    if not bridged:  # as in many dimensions, where no fit overlaps the target
        monkeypatch.setattr("mcscore._sampling.tempering.evidence._LEAST_OVERLAP", np.inf)
    models = [run(RING, 1000, seed) for seed in range(30)]
    z = np.array([(m.log_evidence - RING.log_evidence) / m.log_evidence_stderr for m in models])
    assert np.mean(np.abs(z) < 2) >= 0.85 and 0.6 < np.sqrt(np.mean(z**2)) < 1.4


@pytest.mark.parametrize(
    ("name", "seed"),
    [("Gaussian", 0), ("Gamma(0.2)", 2), ("lognormal", 1), ("tilted eight schools", 2)],
)
def test_hard_figures_are_within_their_errors(name, seed):
    target, quantity, truth = FIGURES[name]
    model = run(target, rng=seed)
    result = model.summary(of=quantity(model.samples))
    assert result.trusted.all() and abs(result.mean - truth) < 3 * result.stderr
    assert abs(model.log_evidence - target.log_evidence) < 3 * model.log_evidence_stderr < 0.1


def test_extending_the_eight_schools():
    target, v = eight_schools()[0], 1.6 * np.eye(10)[0]
    model = run(target, rng=2).extend(target.potential, v=v, rng=2)
    result = model.summary(v=v, of=np.exp(model.samples[:, 1]))
    assert pytest.approx(19.386, abs=1e-3) == TILTED_TAU
    assert result.trusted.all() and abs(result.mean - TILTED_TAU) < 3 * result.stderr < 0.5


def test_spikes_against_two_walls():
    def potential(x):  # Beta(0.2, 0.2)
        product = x[:, 0] * (1 - x[:, 0])
        return np.where(product > 0, 0.8 * np.log(np.abs(product) + 1e-300), np.inf)

    model = ScoreEstimator.from_potential(potential, 1, 4000, rng=0)
    result = model.summary(of=np.hstack([model.samples, 1 - model.samples]) < 1e-6)
    assert (np.abs(result.mean - betainc(0.2, 0.2, 1e-6)) < 3 * result.stderr).all()
    assert model.log_evidence == pytest.approx(betaln(0.2, 0.2), abs=0.05)


def test_islands_share_no_ancestors(rng):
    islands = island_bounds(1003).searchsorted(np.arange(1003), "right")
    assert (islands[resample(rng.exponential(size=1003) ** 4, rng)] == islands).all()


def test_the_spread_between_islands_reaches_every_error(rng):
    def particles(shared):
        x = rng.standard_normal((32, 300)) + shared * rng.standard_normal((32, 1))
        return ScoreEstimator(x.ravel())._drawn_as(Origin.of_particles(x.size, ()))

    figures = []
    for model in (particles(0.15) for _ in range(60)):
        result, query = model.summary(quantiles=[0.5]), model.evaluate(0, 0.9, stderr=True)
        pairs = [result.mean, result.stderr], [result.quantiles, result.quantile_stderr]
        figures.append([*map(np.ravel, pairs), [query.denoised, query.stderr]])
    values, errors = np.transpose(figures, (2, 0, 1))
    assert_allclose(errors.mean(axis=0), values.std(axis=0), rtol=0.3)
    assert particles(0).summary().trusted.all()
    with pytest.warns(ReliabilityWarning, match="islands of particles disagree"):
        assert not particles(0.5).summary().trusted.any()


@pytest.mark.parametrize(
    ("gradient", "message"),
    [
        (lambda x: -x, "wrong sign"),
        (lambda x: 2 * x, "not the gradient"),
        (lambda x: x * [1, 1, 0], "not the gradient"),
    ],
)
def test_a_wrong_gradient_is_refused(gradient, message, rng):
    with pytest.raises(ValueError, match=message):
        run(gaussian(3), grad_potential=gradient)
    with pytest.raises(ValueError, match=message):
        model = ScoreEstimator(rng.standard_normal((1000, 3)))
        model.extend(gaussian(3).potential, v=3, grad_potential=gradient, rng=0)


@pytest.mark.parametrize(
    ("target", "gradient"),
    [
        (BOX, np.zeros_like),
        (GAMMA, lambda x: 0.8 / x + 1),
        (RING._replace(potential=lambda x: np.abs(x).sum(axis=1)), np.sign),
        (
            RING._replace(potential=lambda x: (x.astype("f4") ** 2).sum(axis=1) + 1e4),
            lambda x: 2 * x,
        ),
    ],
)
def test_walls_kinks_and_rounding_pass_for_a_right_gradient(target, gradient):
    assert run(target, 1000, grad_potential=gradient).summary().reliable.all()


def test_a_density_whose_integral_diverges_slowly_is_refused():
    with pytest.raises(ValueError, match="finite integral"):
        ScoreEstimator.from_potential(lambda x: np.log1p(x[:, 0] ** 2) / 2, 1, rng=0)


def test_many_wells():
    model = run(target := many_well(16), 4000)
    assert_allclose((model.samples[:, ::2] > 0).mean(axis=0), DEEPER_WELL, atol=0.03)
    assert model.log_evidence == pytest.approx(target.log_evidence, abs=0.3)


def test_funnel():
    x = (model := run(target := funnel(10))).samples
    assert abs(model.log_evidence - target.log_evidence) < 3 * model.log_evidence_stderr < 0.2
    assert (x[:, 0].mean(), x[:, 0].std()) == pytest.approx((0, 3), abs=0.15)
    assert np.std(x[:, 1:] * np.exp(-x[:, :1] / 2)) == pytest.approx(1, abs=0.02)


def test_a_run_that_has_not_mixed_is_loud():
    with pytest.warns(ReliabilityWarning, match="not mixed in coordinates? (., )*0.*effort"):
        model = run(funnel(10), 2000, effort=0.01)
    for asked in (model, model.tilt(s=0.01), model.smooth(1)):
        with pytest.warns(ReliabilityWarning, match="not mixed") as caught:
            result = asked.summary()
        assert len(caught) == 1 and not result.reliable.any() and not result.trusted.any()
    with pytest.warns(ReliabilityWarning, match="not mixed"):
        model.draw(1)


def test_a_funnel_off_the_axes_is_right_or_loud(rng):
    axes = np.linalg.qr(rng.standard_normal((10, 10)))[0]
    with pytest.warns(ReliabilityWarning, match="not mixed"):
        run(funnel(10, axes), 2000)


def test_effort_multiplies_the_moves():
    counts = [Counted(gaussian(3).potential) for _ in range(2)]
    for counted, effort in zip(counts, (1, 4), strict=True):
        ScoreEstimator.from_potential(counted, 3, 2000, rng=0, effort=effort)
    assert 2.5 < counts[1].evaluations / counts[0].evaluations < 5
    with pytest.raises(ValueError, match="effort must be one positive number"):
        run(RING, effort=0)


def test_eight_schools_from_its_potential(root):
    z = run(eight_schools()[0], 20_000).samples
    exact = np.loadtxt(root / "data/eight_schools.csv", delimiter=",", skiprows=1)[:, :2]
    means = [z[:, 0].mean(), np.exp(z[:, 1]).mean()]
    assert (np.abs(means - exact.mean(axis=0)) < 0.1 * exact.std(axis=0)).all()


@pytest.mark.parametrize("with_gradient", [False, True])
def test_two_distant_modes_from_their_potential(with_gradient):
    far = 10 * np.eye(10)[0]

    def potential(x):
        return (x**2).sum(axis=1) / 2 - np.logaddexp(0, np.log(4) + x @ far - 50)

    def gradient(x):
        return x - np.outer(expit(np.log(4) + x @ far - 50), far)

    options = {"grad_potential": gradient if with_gradient else None, "rng": 0}
    x = ScoreEstimator.from_potential(potential, 10, **options).samples
    assert np.mean(x[:, 0] > 5) == pytest.approx(0.8, abs=0.03)
    assert x[:, 1:].var() == pytest.approx(1, abs=0.03)


def test_bounded_support_and_initial_points():
    def potential(x):
        return np.where((x[:, 0] > 1e6) & (x[:, 0] < 1e6 + 1), 0, np.inf)

    with pytest.raises(ValueError, match="initial="):
        ScoreEstimator.from_potential(potential, 1, rng=0)
    initial = [[1e6 + 0.2], [1e6 + 0.4]]
    x = ScoreEstimator.from_potential(potential, 1, initial=initial, rng=0).samples - 1e6
    assert (x.mean(), x.var()) == pytest.approx((1 / 2, 1 / 12), abs=0.01)


@pytest.mark.parametrize(
    ("potential", "message"),
    [
        (lambda x: np.where(x[:, 0] > 0, np.nan, 0), "potential gave NaN at x"),
        (lambda x: x, r"must give shape \(1000,\)"),
        (lambda x: x[:, 0], "did not reach.*initial="),
        (lambda x: x[:, 0] ** 2, "did not reach"),
        (lambda x: 0 * x[:, 0], "did not reach"),
    ],
)
def test_bad_potentials(potential, message):
    with pytest.raises(ValueError, match=message):
        ScoreEstimator.from_potential(potential, 2, 1000, rng=0)
