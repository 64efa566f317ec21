"""Samples stay in their own type, and wide ones are never copied into float64."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_contract

from mcscore import ScoreEstimator

TYPES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", ">i2", "g"]


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("d", [3, 77])
def test_every_type(kind, d, rng):
    kind = np.dtype(kind)
    raw = rng.normal(size=(200, d)) * 10.0 ** rng.integers(-6, 1, (200, d))  # some subnormal in f2
    if kind.kind in "iu":
        limits = np.iinfo(kind)
        raw = rng.integers(limits.min, limits.max, raw.shape, kind.newbyteorder("="), True)
    raw = (raw > 0 if kind.kind == "b" else raw).astype(kind)
    scale = 2 / float(raw.max())
    x = raw.astype(float) * scale - 1
    sigma = np.geomspace(0.01, 5, 9)
    u = x[:9] + sigma[:, None] * rng.standard_normal((9, d))
    for method, dtype, rtol in [
        ("dense", "f8", 1e-9),
        ("dense", "f4", 1e-4),
        ("pruned", "f8", 1e-9),
    ]:
        model = ScoreEstimator(raw, scale=scale, shift=-1, method=method, dtype=dtype)
        assert_contract(model.evaluate(u, sigma, alpha=1), x, u, sigma, rtol, alpha=1)
    assert_array_equal(model.samples, x)
    assert_array_equal(model.denoise(x[0], 0), x[0])
    assert model.samples.dtype == float and not model.samples.flags.writeable


def test_wide_summaries_and_draws(rng):
    raw, weights = rng.integers(256, size=(900, 90), dtype=np.uint8), rng.integers(3, size=900)
    x, v = raw / 255, rng.normal(0, 0.2, 90)
    model = ScoreEstimator(raw, weights=weights, scale=1 / 255)
    r = weights * np.exp(x @ v) / (weights @ np.exp(x @ v))
    found = model.summary(v=v)
    assert_allclose(found.mean[0], r @ x)
    assert_allclose(found.std[0] ** 2, r @ (x - r @ x) ** 2)
    assert_allclose(np.exp(model.tilt(v).log_weights), r)
    assert_allclose(model.tilt(v).draw(20_000, rng=0).mean(axis=0), r @ x, atol=0.01)
    assert_allclose(model.tilt_to_mean(r @ x).v, v, atol=1e-6)


@pytest.mark.parametrize("sigma", [2, 3, 5, 10, 80])
def test_float32_on_large_images_at_middle_noise(sigma, rng):
    # Flat regions make rounding errors repeat, and near twins make them matter.
    raw = rng.integers(256, size=(20, 48), dtype=np.uint8).repeat(64, axis=1).repeat(15, axis=0)
    raw[rng.random(raw.shape) < 0.02] = 0
    x = raw / 127.5 - 1
    u = x[::25] + np.resize([0, sigma], (12, 1)) * rng.standard_normal((12, 3072))
    model = ScoreEstimator(raw, scale=1 / 127.5, shift=-1, method="dense", dtype="float32")
    assert_contract(model.evaluate(u, sigma, alpha=1), x, u, sigma, 1e-4, alpha=1)


def test_a_memory_map_is_kept_only_without_copy(tmp_path, rng):
    np.save(tmp_path / "x.npy", rng.integers(200, size=(50, 10, 10), dtype=np.uint8))
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r+")
    copied, kept = ScoreEstimator(mapped), ScoreEstimator(np.load(mapped.filename, "r"), copy=False)
    expected = copied.denoise(mapped[:9], 0.99)
    assert_array_equal(pickle.loads(pickle.dumps(kept)).denoise(mapped[:9], 0.99), expected)
    mapped[0] = 255
    assert kept.samples.max() == 255 > copied.samples.max()


@pytest.mark.parametrize(("kind", "most"), [(np.uint8, 4), (np.float32, 7)])
def test_bytes_a_number(kind, most, rng):
    smooth = rng.integers(100, size=(12_000, 49), dtype=np.uint8).repeat(16, axis=1)
    raw = (smooth + rng.integers(9, size=smooth.shape, dtype=np.uint8)).astype(kind)

    def use(raw):
        model, u = ScoreEstimator(raw, scale=0.01, method="pruned", dtype="float32"), raw[:24] / 100
        for sigma in (0, 0.1, 50):
            model.denoise(u, sigma, alpha=1), model.denoise(u[0], sigma, alpha=1)
        model.evaluate(u, 1, alpha=1, top=2, variance=True, stderr=True)
        model.sweep(u, 50, s=[0, 1e-3], alpha=1), model.summary(), model.sample(2, steps=3)
        return model, model.log_weights

    use(raw[:2000])  # so that compiling is not counted
    tracemalloc.start()
    kept = use(raw)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept and held < most * raw.size and peak < (most + 0.5) * raw.size


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": 0}, "scale must be one positive number"),
        ({"scale": [1, 2]}, "scale must be one positive number"),
        ({"shift": [1, 2]}, "shift must be one number"),
        ({"shift": np.nan}, "shift must be finite"),
        ({"scale": 1e100}, r"scale \* samples \+ shift must be at most"),
    ],
)
def test_bad_units(options, message):
    with pytest.raises(ValueError, match=message):
        ScoreEstimator([[1, 2], [3, 4]], **options)
