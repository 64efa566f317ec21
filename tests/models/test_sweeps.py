"""The shapes and the standard errors of sweeps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import MIXTURE, exact_sums, noised

from mcscore import ReliabilityWarning, ScoreEstimator

pytestmark = pytest.mark.usefixtures("short_lines")
V, S = np.outer(np.linspace(-0.5, 0.5, 20), [1, 0.5]), np.array([0, 0.1, 0.3])


@pytest.mark.parametrize("exact", [False, True])
def test_tilts_broadcast_and_points_may_be_a_mesh(exact, rng):
    model = MIXTURE if exact else ScoreEstimator(rng.standard_normal((3000, 2)))
    mesh = np.stack(np.meshgrid(np.linspace(-1, 1, 5), np.linspace(-1, 1, 4)), axis=-1)
    found = model.sweep(mesh, [0.4, 0.8], v=V[:, None], s=S, stderr=True)
    assert found.score.shape == found.score_stderr.shape == (20, 3, 2, 4, 5, 2)
    assert found.ess.shape == found.sigma.shape == (20, 3, 2, 4, 5)
    one = model.tilt(V[3], S[2]).evaluate(mesh, 0.8, stderr=True)
    for name in ("score", "noise", "log_density", "ess", "stderr", "score_stderr"):
        assert_allclose(getattr(found, name)[3, 2, 1], getattr(one, name), 1e-6, err_msg=name)


def test_names_and_log_ratios_broadcast_too(rng):
    x = rng.standard_normal((500, 2))
    model, ratios = ScoreEstimator(x, names=["a", "b"]), S[:, None, None] * x[:, 1]
    found = model.sweep(x[0], 0.5, v={"a": V[:4, 0]}, log_ratio=ratios)
    assert found.denoised.shape == (3, 4, 1, 1, 2)
    assert_allclose(found.denoised[2, 1, 0], exact_sums(x, x[:1], 0.5, v=[V[1, 0], S[2]]).denoised)
    with pytest.raises(ValueError, match=r"v's tilts \(20,\), s \(3,\)"):
        model.sweep(x[0], 0.5, v=V, s=S)


def test_a_summary_of_a_product_has_a_row_for_each_tilt():
    found = MIXTURE.summary(v=V[:2, None], s=S)
    assert_allclose(found.s, np.tile(S, 2))
    assert_allclose(found.mean[4], MIXTURE.tilt(V[1], S[1]).summary().mean[0])


def plain_stderr(x, u, sigma, **options):
    exact = exact_sums(x, u, sigma, **options)
    squares = np.einsum("mn,mnk->mk", exact.weights**2, (x - exact.denoised[:, None]) ** 2)
    return np.where(exact.ess[:, None] < 2, np.inf, np.sqrt(squares))


@pytest.mark.filterwarnings("ignore::mcscore.ReliabilityWarning")
@pytest.mark.parametrize("points", [3, 30])
@pytest.mark.parametrize("method", ["auto", "dense"])
@pytest.mark.parametrize("kind", ["plain", "off the origin", "a flag", "two far modes", "a fill"])
def test_errors_are_those_of_the_plain_formula(kind, method, points, rng):
    x, logs, t = rng.standard_normal((3000, 3)), rng.standard_normal(3000), np.linspace(0, 1, 30)
    if kind == "a flag":  # so a query's spread in that coordinate is almost none
        x[:, 1] = x[:, 1] > 0
    x[:, 2] += {"off the origin": 1e6, "two far modes": 1e5 * (x[:, 0] > 0)}.get(kind, 0)
    ratios = np.outer(t, np.cos(x[:, 0]))
    if kind == "a fill":
        x[-1] = 1e20
    model = ScoreEstimator(x, log_weights=logs, method=method, chains=False)
    u, sigmas = x[:points] + 0.01, np.array([0.05, 0.2, 2])
    found = model.sweep(u, sigmas, alpha=1, log_ratio=ratios, stderr=True)
    for level, sigma in enumerate(sigmas):
        wanted = plain_stderr(x, u, sigma, alpha=1, log_weights=logs + ratios[9])
        assert_allclose(found.stderr[9, level], wanted, rtol=1e-6, atol=1e-12)
        assert_allclose(found.score_stderr[9, level], found.stderr[9, level] / sigma**2)


@pytest.mark.parametrize("kind", ["chains", "gradients", "float32", "pooled"])
def test_errors_are_those_of_evaluate(kind, rng):
    x = rng.standard_normal((2000, 2))
    model = {
        "chains": lambda: ScoreEstimator(x.repeat(4, axis=0), chains=np.arange(8000) // 4000),
        "gradients": lambda: ScoreEstimator(x, grad_log_p=np.sin(x) / 99 - x),
        "float32": lambda: ScoreEstimator(x, dtype="float32"),
        "pooled": lambda: ScoreEstimator.from_tilts(
            [x[:1000], x[1000:] + 0.5], v=[[0, 0], [0.5] * 2]
        ),
    }[kind]()
    found = model.sweep(x[:6], 0.6, v=V, stderr=True)
    wanted = model.tilt(V[2]).evaluate(x[:6], 0.6, stderr=True).stderr
    assert_allclose(found.stderr[2, 0], wanted, rtol=1e-3 if kind == "float32" else 1e-6)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_row_that_comes_twice_has_an_error(dtype, rng):
    x, v = rng.standard_normal((2000, 10)), np.outer(np.linspace(-1, 1, 64), np.eye(10)[0])
    model = ScoreEstimator(x.repeat(2, axis=0), chains=False, dtype=dtype)
    found = model.sweep(x[:48], 0.1, v=v, stderr=True)
    assert (found.ess >= 2).all() and np.isfinite(found.stderr).all()


def test_errors_warn_of_rows_in_order(rng):
    with pytest.warns(ReliabilityWarning, match="order"):
        ScoreEstimator(rng.standard_normal(400).repeat(9)).sweep([0.0], 0.5, stderr=True)


def test_a_score_has_no_error_without_signal():
    found = ScoreEstimator([0.0, 1.0], weights=[1, 9]).evaluate(0.3, 1.0, stderr=True)
    assert (found.stderr, found.score_stderr) == (np.inf, 0)


@pytest.mark.filterwarnings("ignore::mcscore.ReliabilityWarning")
def test_intervals_cover_the_true_score(rng):
    u, sigmas, hits = noised(MIXTURE.draw(99, rng=rng), 24, 0.5, rng), [0.2, 0.5, 0.9], []
    truth = MIXTURE.sweep(u, sigmas, v=V).score
    for _ in range(60):
        found = ScoreEstimator(MIXTURE.draw(3000, rng=rng)).sweep(u, sigmas, v=V, stderr=True)
        hits.append((np.abs(found.score - truth) < 1.96 * found.score_stderr)[found.ess >= 100])
    assert 0.92 < np.concatenate(hits).mean() < 0.97
