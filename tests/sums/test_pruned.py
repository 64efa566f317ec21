"""Pruning drops a sample only by a bound, on inputs that are made to defeat one."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_contract, exact_sums

from mcscore import ScoreEstimator
from mcscore._sums.routes import pruned

pytestmark = pytest.mark.filterwarnings("ignore::mcscore.ReliabilityWarning")


def image_like(count, d, rng):
    """Give samples whose variance falls off along rotated axes, and those axes."""
    axes = np.linalg.qr(rng.standard_normal((d, d)))[0]
    return rng.standard_normal((count, d)) / np.arange(1, d + 1) @ axes, axes


def last_axes_only(x, axes, logs, rng):
    x[len(x) // 2 :] = x[0] + 1e-3 * rng.standard_normal((len(x) - len(x) // 2, 3)) @ axes[-3:]


def duplicates(x, axes, logs, rng):
    x[:] = x[rng.integers(40, size=len(x))]


def near_twins(x, axes, logs, rng):
    x[1::2] = x[::2] * (1 + 1e-7 * rng.standard_normal(x[::2].shape))


def distant_and_heavy(x, axes, logs, rng):
    x[7] += 30 * axes[-1]
    logs[7] = 450 / rng.choice([0.01, 0.1]) ** 2  # about what its distance costs


def unseen_direction(x, axes, logs, rng):
    x[1:60:2] += 5 * axes[-1]  # few enough for the axes' fit to miss


def far_from_the_origin(x, axes, logs, rng):
    x += 1e6


def one_outlier(x, axes, logs, rng):
    x[5] = 1e7


TRAPS = [
    last_axes_only,
    duplicates,
    near_twins,
    distant_and_heavy,
    unseen_direction,
    far_from_the_origin,
    one_outlier,
]


@pytest.fixture
def always_prunes(monkeypatch):
    monkeypatch.setattr(pruned.Pruned, "_any_sharp", lambda _: True)
    monkeypatch.setattr(pruned.Pruned, "_full_ns", lambda self, queries: 1e30 * queries)


@pytest.mark.parametrize("trap", TRAPS)
@settings(max_examples=12)
@given(
    seed=st.integers(0, 2**32),
    d=st.sampled_from([4, 20, 50, 200]),
    distance=st.sampled_from([0, 0, 1, 1e3]),
    tilt=st.sampled_from([0, 0, 1e2, 1e5]),
    dtype=st.sampled_from(["float64", "float32"]),
)
def test_contract_holds(always_prunes, trap, seed, d, distance, tilt, dtype):
    rng, logs = np.random.default_rng(seed), np.zeros(2100)
    x, axes = image_like(len(logs), d, rng)
    trap(x, axes, logs, rng)
    sigma = np.array([1e-6, 1e-4, 1e-3, 0.01, 0.01, 0.1, 0.1, 1])
    u = x[[0, 1, 2, 3, -1, -2, 0, 9]] + (sigma[:, None] + distance) * rng.standard_normal((8, d))
    v, s = tilt * axes[rng.choice([0, -1])], tilt * rng.choice([0, 1])
    model = ScoreEstimator(x, log_weights=logs, method="pruned", dtype=dtype)
    found = model.tilt(v, s).evaluate(u, sigma, alpha=1)
    rtol = 1e-9 if dtype == "float64" else 1e-4
    assert_contract(found, x, u, sigma, rtol, alpha=1, v=v, s=s, log_weights=logs)


@pytest.mark.parametrize("d", [6, 300])
def test_no_weight_above_the_cutoff_is_lost(always_prunes, d, rng):
    """The top weights are exact however deep they lie, so they show any that a bound dropped."""
    x = image_like(30_000 if d < 10 else 3000, d, rng)[0]
    u = x[:16] + 0.05 * rng.standard_normal((16, d))
    squares = ((u[:, None] - x) ** 2).sum(axis=2)
    found = ScoreEstimator(x, method="pruned").evaluate(u, 0.05, alpha=1, top=200)
    assert_array_equal(found.top_rows, squares.argsort(axis=1)[:, :200])


@pytest.fixture(scope="module")
def images():
    rng = np.random.default_rng(0)
    x = image_like(30_000, 200, rng)[0]
    return x, x[:100] + 0.01 * rng.standard_normal((100, 200))


@pytest.fixture
def builds(monkeypatch):
    """Record each index that is built."""
    events, build = [], pruned.build_index
    monkeypatch.setattr(pruned, "build_index", lambda *a: events.append(a) or build(*a))
    return events


@pytest.mark.parametrize("method", ["auto", "pruned"])
def test_index_is_built_once_and_only_when_needed(method, images, routes, builds):
    x, u = images
    model = ScoreEstimator(x, method=method)
    assert model.method == {"auto": "dense"}.get(method, method)
    model.denoise(u, 3, alpha=1)
    assert routes == [("dense", 100)] and not builds
    model.denoise(u, 0.01, alpha=1)
    model.tilt(1.0).denoise(u, 0.02, alpha=1)
    assert_array_equal(model.denoise(u, 0), x[:100])
    assert routes[1:] == [("pruned", 100)] * 3
    sigma = np.resize([0.01, 3], 48)
    found = model.denoise(u[:48], sigma, alpha=1)
    assert routes[4:] == [("pruned", 24), ("dense", 24)] and len(builds) == 1
    assert_allclose(found[:4], exact_sums(x, u[:4], sigma[:4], 1).denoised, atol=1e-9)


def test_dense_never_prunes(images, routes, builds):
    ScoreEstimator(images[0], method="dense").denoise(images[1], 0.01, alpha=1)
    assert routes == [("dense", 100)] and not builds


def test_same_bits_whatever_came_before_and_whatever_the_threads(images):
    (x, u), sigma = images, np.geomspace(0.005, 1, 100)
    fresh = ScoreEstimator(x, threads=1)
    expected = fresh.denoise(u, 1, alpha=1), fresh.evaluate(u, sigma, alpha=1, top=3, entropy=True)
    for threads in (2, 7):
        model = ScoreEstimator(x, threads=threads)
        found = model.evaluate(u, sigma, alpha=1, top=3, entropy=True)
        for name, value in vars(expected[1]).items():
            assert_array_equal(getattr(found, name), value)
        assert_array_equal(model.denoise(u, 1, alpha=1), expected[0])


def test_sweeps_and_gradients_are_pruned_too(images, routes):
    x, u = images[0][:9000], images[1][:30]
    v = np.outer([-1, 0, 1], np.ones(200))
    found, expected = (
        ScoreEstimator(x, grad_log_p=-x, method=method).sweep(u, 0.01, v=v, alpha=1)
        for method in ("pruned", "dense")
    )
    assert ("pruned", 90) in routes
    assert_allclose(found.denoised, expected.denoised, atol=1e-9)
    assert_allclose(found.log_density, expected.log_density, rtol=1e-9)
