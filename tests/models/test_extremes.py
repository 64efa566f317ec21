"""Fill values, data far from the origin, and very many dimensions."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import exact_sums

from mcscore import GaussianMixture, ScoreEstimator

WIDE = 50_000


@pytest.mark.parametrize("fill", [1e20, -9.97e36, 1e100])
@pytest.mark.parametrize("count", [1, 3000])
def test_fill_values_leave_a_summary_alone(fill, count):
    x = np.random.default_rng(0).standard_normal(1000)
    plain, filled = (
        ScoreEstimator(a, chains=False).summary(v=1, s=1, of=np.c_[a, a], quantiles=0.3)
        for a in (x, np.append(x, [fill] * count))
    )
    assert_allclose(filled.mean, 0.4607, atol=5e-5)
    for name in ("mean", "std", "stderr", "ess", "quantiles"):
        assert_allclose(getattr(filled, name), getattr(plain, name), rtol=1e-10)
    assert_array_equal(filled.trusted, True)


REAL_ROWS = {
    "all but every tenth": np.arange(10_000) % 10 > 0,
    "three of four": np.arange(4) < 3,
    "one of three": np.arange(3) < 1,
    "three of thousands": np.arange(6000) % 2000 == 7,
}


@pytest.mark.filterwarnings("ignore::mcscore.ReliabilityWarning")
@pytest.mark.parametrize("layout", REAL_ROWS)
@pytest.mark.parametrize("fills", [[1e20], [-9999], [-1e36, 1e9]], ids=str)
@pytest.mark.parametrize(("d", "size"), [(1, 1), (1, 0), (4, 1), (70, 1)])
def test_fill_values_in_any_pattern(layout, fills, d, size, rng):
    real = REAL_ROWS[layout]
    x = np.where(real[:, None], size * rng.normal(1, 1, (len(real), d)), 0)
    x[~real] = np.resize(fills, (~real).sum())[:, None]
    u = rng.standard_normal((30, d))
    wanted, mean = (exact_sums(x[real], *at, s=1).denoised for at in [(u, 0.9), (u[:1], 1)])
    for dtype, tolerance in [("f8", 1e-9), ("f4", 1e-4)]:
        model = ScoreEstimator(x, dtype=dtype)
        swept = model.sweep(u, 0.9, s=np.ones(24)).denoised[0, 0]
        for found in (model.tilt(s=1).denoise(u[:1], 0.9), model.tilt(s=1).denoise(u, 0.9), swept):
            assert_allclose(found, wanted[: len(found)], rtol=0, atol=tolerance)
        assert_allclose(model.summary(s=1).mean, mean, rtol=0, atol=tolerance)


@pytest.mark.parametrize("d", [20, 70])
def test_fill_values_leave_float32_moments_alone(d, rng):
    x, of = rng.standard_normal((500, d)), rng.standard_normal((500, 1))
    far = np.vstack([x, np.full(d, 1e3)])
    plain = ScoreEstimator(x).evaluate(x[:30], 3, alpha=1, variance=True, of=of)
    for samples, quantity in [(np.vstack([x, np.full(d, -9.97e36)]), 0), (far, 1e44)]:
        model = ScoreEstimator(samples, dtype="float32")
        found = model.evaluate(x[:30], 3, alpha=1, variance=True, of=np.vstack([of, quantity]))
        assert_allclose(found.variance, plain.variance, atol=1e-4)
        assert_allclose(found.expected, plain.expected, atol=1e-4)


@pytest.mark.parametrize("components", [None, 3])
@pytest.mark.parametrize("fills", [[1e20], [-9999], [-9999, 1e20] * 300])
def test_fill_values_leave_a_fit_alone(fills, components, rng):
    x = rng.standard_normal((2000, 2)) + rng.choice([-2, 2], (2000, 1))
    model = ScoreEstimator(np.vstack([x, np.outer(fills, [1, 1])]), chains=False)
    fit, tilt = model.smooth(components), {"v": [1, 0], "s": 1}
    assert_allclose(fit.summary(**tilt).mean, model.summary(**tilt).mean, atol=0.06)
    assert_allclose(fit.weights @ fit.means, model.samples.mean(axis=0))


def test_pooling_names_a_fill_value(rng):
    sets = [rng.normal(center, 0.5, 1000) for center in range(3)]
    sets[1][500] = 1e20
    with pytest.raises(ValueError, match=r"row 500 of set 1, whose 1e\+20"):
        ScoreEstimator.from_tilts(sets, v=[0, 4, 8], s=4)


def test_standardizing_beside_a_fill_value_has_a_note(cli, tmp_path, rng):
    np.savetxt(
        path := tmp_path / "fill.csv",
        np.append(rng.normal(5, 1, 1000), 1e20),
        header="a",
        comments="",
    )
    assert "measures a without its far-off values" in " ".join(
        cli("summary", path, "--standardize").err.split()
    )


@pytest.mark.parametrize(("d", "center"), [(2, 1e3), (1, 1e4)])
def test_evidence_far_from_the_start(d, center):
    model = ScoreEstimator.from_potential(lambda x: ((x - center) ** 2).sum(1) / 2, d, 2000, rng=0)
    assert model.log_evidence == pytest.approx(d / 2 * np.log(2 * np.pi), abs=0.1)


@pytest.mark.parametrize("rotated", [False, True])
def test_a_mixture_far_from_the_origin(rotated):
    def summary(c):
        means = c + np.array([[-1.0, 0], [2, 0]])
        covariance = [[1, 1e-12], [1e-12, 1]] if rotated else np.eye(2)
        return GaussianMixture(means, [covariance] * 2).summary(v=c, s=1)

    near, far = summary(0), summary(1e8)
    assert_allclose(far.mean - 1e8, [[-0.018768, 0]], atol=1e-6)
    assert_allclose([far.kl[0], *far.std[0]], [near.kl[0], *near.std[0]], rtol=1e-6)
    one = GaussianMixture(1e8 + np.array([-1, 2]), variances=[1, 1]).summary(v=1e8, s=1)
    assert_allclose(one.kl, 0.407542, atol=1e-6)


def test_a_density_far_from_the_origin_under_a_strong_tilt(rng):
    x = 1e8 + rng.standard_normal((257, 33))
    heaviest = x[x.sum(axis=1).argmin()]
    u = heaviest + 0.01 * rng.standard_normal((8, 33))
    wanted = -((u - heaviest) ** 2).sum(axis=1) / 0.02 - 16.5 * np.log(2 * np.pi * 0.01)
    assert_allclose(ScoreEstimator(x).tilt(s=100).log_density(u, 0.1, alpha=1), wanted, rtol=1e-9)


def peak_megabytes(call):
    call()  # compiling allocates too
    tracemalloc.start()
    result, peak = call(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, peak / 1e6


@pytest.mark.parametrize("kind", ["samples", "mixture"])
def test_wide_jobs_take_memory_in_proportion(kind, rng):
    x = rng.standard_normal((30, WIDE))  # 12 MB
    model = (
        ScoreEstimator(x, threads=2)
        if kind == "samples"
        else GaussianMixture(x, variances=[1] * 30)
    )
    target = np.append(0.1, np.full(WIDE - 1, np.nan))
    tilted, peak = peak_megabytes(lambda: model.tilt_to_mean(target))
    assert peak < 200 and tilted.summary().mean[0, 0] == pytest.approx(0.1)
    v = np.outer(np.linspace(0, 1e-4, 8), np.ones(WIDE))
    swept, peak = peak_megabytes(lambda: model.sweep(x[:6], 0.9, v=v))  # 38 MB of results
    assert peak < 250
    assert_allclose(swept.denoised[7, 0], model.tilt(v[7]).denoise(x[:6], 0.9), atol=1e-9)


def test_square_matrices_have_a_limit(rng):
    x = rng.standard_normal((3, WIDE))
    with pytest.raises(ValueError, match=r"grad_log_p needs .* the limit is 20,000 dimensions"):
        ScoreEstimator(x, grad_log_p=-x)
    with pytest.raises(ValueError, match="the limit is 20,000 fixed coordinates"):
        ScoreEstimator(x).tilt_to_mean(x.mean(axis=0))


def test_gradients_are_summed_in_parts(rng, monkeypatch):
    x = rng.standard_normal((500, 3))
    whole = ScoreEstimator(x, weights=np.arange(500), grad_log_p=np.sin(x) / 20 - x).denoise(
        x[:5], 0.3
    )
    monkeypatch.setattr("mcscore._models.control_variate._LONGEST_PRODUCT", 900)
    parts = ScoreEstimator(x, weights=np.arange(500), grad_log_p=np.sin(x) / 20 - x).denoise(
        x[:5], 0.3
    )
    assert_allclose(parts, whole, rtol=1e-12)


def test_stopping_early_shrinks_a_thin_direction_and_smoothing_does_not(rng):
    model = ScoreEstimator(rng.standard_normal((4000, 2)) @ [[1, 1], [0.05, -0.05]])
    thin, width = np.array([1, -1]) / 2**0.5, 0.05 * 2**0.5
    early = model.sample(1000, sigma_min=0.2, steps=30, rng=0) @ thin
    assert early.std() == pytest.approx(width**2 / np.hypot(width, 0.2 / 0.96**0.5), rel=0.1)
    assert (model.smooth(1).sample(1000, rng=0) @ thin).std() == pytest.approx(width, rel=0.1)


def test_raw_pixels_are_not_queries(rng):
    pixels = rng.integers(256, size=(50, 4), dtype=np.uint8)
    model = ScoreEstimator(pixels, scale=1 / 127.5, shift=-1).tilt(0.1)
    for ask in (model.denoise, model.sweep, model.smooth(1).denoise):
        with pytest.raises(ValueError, match="as raw pixels do"):
            ask(pixels[:3], 0.1)
    with pytest.raises(ValueError, match="y has the type uint8"):
        model.observe(pixels[0], 0.1)
    assert_allclose(ScoreEstimator(pixels).denoise(pixels[:3], 0.1, alpha=1), pixels[:3])
