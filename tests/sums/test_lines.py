"""Sweeps along lines, against the plain sum in extended precision."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_contract, noised

from mcscore import ScoreEstimator
from mcscore._sums.routes import line, lines
from mcscore._sums.routes.lines import collinear

pytestmark = [
    pytest.mark.filterwarnings("ignore::mcscore.ReliabilityWarning"),
    pytest.mark.usefixtures("short_lines"),
]
RTOL = {"float64": 1e-9, "float32": 1e-4}
SHARP = lines._SHARP


@pytest.fixture
def eager(monkeypatch):
    """Take every line, even where another route would cost less."""
    monkeypatch.setattr(line.Line, "cost", lambda route: 0)
    monkeypatch.setattr(line.Line, "setup_ns", lambda route: 0)


def on_lines(routes):
    return sum(done for route, done in routes if route == "line")


def check(x, u, sigma, *, v=0.0, s=0.0, log_ratio=None, logs=0.0, dtype="float64", every=1):
    logs = logs + np.zeros(len(x))
    model = ScoreEstimator(x, log_weights=logs, dtype=dtype)
    found = model.sweep(u, sigma, v=v, s=s, log_ratio=log_ratio)
    shape, present = found.ess.shape[:-2], logs > -np.inf
    v, s = np.broadcast_to(v, shape + x.shape[1:]), np.broadcast_to(s, shape)
    ratios = np.broadcast_to(0.0 if log_ratio is None else log_ratio, shape + x.shape[:1])
    for t in list(np.ndindex(shape))[::every]:
        one = {name: getattr(found, name)[t][0] for name in ("denoised", "log_density", "ess")}
        options = {"v": v[t], "s": s[t], "log_weights": (logs + ratios[t])[present]}
        assert_contract(SimpleNamespace(**one), x[present], u, sigma, RTOL[dtype], **options)


def families(x, rng):
    t, e = np.linspace(-1, 1, 40), rng.standard_normal(x.shape[1]) / 2
    likelihood = -0.5 * (x[:, 0] - 0.5) ** 2 - np.abs(x[:, 1]) - 300
    powers = (1 + t[:, None] / 2) * likelihood
    return {
        "v": {"v": np.outer(t, e)},
        "v, off the origin and shuffled": {"v": np.outer(rng.permutation(t), e) + 0.3},
        "s, spaced by ratios": {"s": np.geomspace(1e-9, 0.5, 40)},
        "v and s": {"v": np.outer(t, e), "s": (1 + t) / 4},
        "repeats": {"v": np.outer(np.round(t, 1), e)},
        "one tilt, many times": {"s": np.full(40, 0.3)},
        "powers": {"log_ratio": powers},
        "powers, each with its own constant": {"log_ratio": powers + rng.normal(0, 50, (40, 1))},
        "powers, with a bound": {"log_ratio": np.where(x[:, 2] > -1, powers, -np.inf)},
        "powers, with a huge number for a bound": {
            "log_ratio": np.where(x[:, 2] < x[0, 2], powers, -1e30)
        },
        "powers for much data": {"log_ratio": (1 + t[:, None] / 2) * (likelihood - 1e5)},
        "powers and v": {"log_ratio": powers, "v": np.outer(t, e)},
        "one log ratio, and s": {"log_ratio": likelihood, "s": (1 + t) / 4},
        "a rare event": {"log_ratio": np.outer(t, x[:, 0] > 3)},
        "a grid": {"v": np.outer(t, e)[:, None], "s": np.array([0, 0.1, 0.5])},
        "a fan": {"v": t[:, None, None] * np.eye(x.shape[1])},
    }


@pytest.mark.parametrize("dtype", RTOL)
def test_a_sweep_finds_its_lines(dtype, routes, rng):
    x, logs = rng.standard_normal((4000, 4)), rng.standard_normal(4000)
    u = noised(x, 48, 0.6, rng)
    for name, tilts in families(x, rng).items():
        routes.clear()
        check(x, u, 0.6, logs=logs, dtype=dtype, every=37, **tilts)
        assert {route for route, _ in routes} - {"dense"} == {"line"}, name  # dense for the totals


def test_a_shuffled_grid_is_cut_into_whole_lines(rng):
    grid = np.add.outer(np.arange(16) * (1 + 2j), np.arange(16) * (0.3 - 1j)).ravel()
    strays = rng.standard_normal(9) * 20 + 1j * rng.standard_normal(9)
    lines = collinear(rng.permutation(np.append(grid, strays)))
    assert [len(one) for one in lines] == [16] * 16
    assert not collinear(rng.standard_normal(2000).view(complex))


def test_the_dense_method_takes_no_line(routes, rng):
    x = rng.standard_normal((4000, 4))
    ScoreEstimator(x, method="dense").sweep(x[:24], 0.6, s=np.linspace(0, 1, 40))
    assert routes[-1] == ("factored", 24 * 40)


@pytest.mark.parametrize("bend", [1e-4, 1e-7, 1e-9, 1e-10, 3e-11])
@pytest.mark.parametrize("at", [0, 5, 11])
@pytest.mark.parametrize("part", ["v", "s", "log_ratio"])
def test_a_line_that_is_bent_at_one_tilt(part, at, bend, eager, routes, rng):
    x, t = rng.standard_normal((300, 3)), np.linspace(0, 1, 12)
    tilts = {"v": np.outer(t, [1, 0, 0]), "s": t / 2, "log_ratio": np.outer(t, np.sin(x[:, 1]))}
    # A log ratio is bent at just one sample, which a query is sure to feel.
    tilts[part][{"v": (at, 2), "s": at, "log_ratio": (at, 1)}[part]] += bend
    check(x, x[:5], 0.3, **tilts)
    if bend > 1e-9:
        assert on_lines(routes) <= 11 * 5


@pytest.mark.parametrize("at", [0, 5])
def test_a_bound_that_only_one_tilt_has_or_lacks(at, eager, rng):
    x = rng.standard_normal((300, 3))
    ratios = np.outer(np.linspace(0, 1, 12), x[:, 0])
    has, lacks = ratios.copy(), ratios.copy()
    has[at, 1] = lacks[np.arange(12) != at, 1] = -np.inf
    check(x, x[:5], 0.3, log_ratio=has)
    check(x, x[:5], 0.3, log_ratio=lacks)


def hard_samples(kind, rng):
    x = rng.standard_normal((400, 3))
    if kind == "far samples":
        x[:4] *= [[30], [100], [300], [1000]]
    elif kind == "heavy tails":
        x = rng.standard_t(1.5, x.shape)
    elif kind == "ties":
        x[:, 0] = rng.integers(0, 3, len(x))
    elif kind == "two modes":
        x[:200, 0] += 40
    return x + 1e3 * (kind == "off the origin")


@pytest.mark.parametrize("dtype", RTOL)
@pytest.mark.parametrize(
    "kind", ["far samples", "heavy tails", "ties", "two modes", "off the origin"]
)
def test_samples_and_ranges_made_to_defeat_it(kind, dtype, eager, routes, rng):
    x = hard_samples(kind, rng)
    logs = np.where(rng.random(len(x)) < 0.2, -np.inf, rng.normal(0, 3, len(x)))
    for reach, sigma in [(0.01, 0.9), (1, 0.02), (1, 0.999), (30, 0.5)]:
        v = np.outer(rng.uniform(-reach, reach, 9), [1, 0, 0])
        u = np.vstack([noised(x, 5, sigma, rng), x[:2], [[60, -60, 0]]])
        routes.clear()
        check(x, u, sigma, v=v, logs=logs, dtype=dtype)
        assert on_lines(routes) == 9 * 8


@pytest.mark.parametrize("reach", [1e3, 1e4, 1e8, 1e100])
def test_a_range_that_would_overflow(reach, eager, routes, rng):
    x, t = rng.standard_normal((300, 2)), np.linspace(-reach, reach, 9)
    check(x, x[:6], 0.5, v=np.outer(t, [1, 0]))
    assert on_lines(routes) == (54 if reach <= 1e4 else 0)


@pytest.mark.parametrize("fill", [1e6, 1e20])
def test_a_fill_value_spoils_no_line(fill, eager, rng):
    x = rng.standard_normal((300, 2))
    filled, s = np.vstack([x, [[fill, 0]]]), np.linspace(0.1, 1, 9)
    found, clean = (ScoreEstimator(y).sweep(x[:6], [0.5, 1], s=s) for y in (filled, x))
    assert_allclose(found.denoised, clean.denoised, rtol=0, atol=1e-9)


def test_slabs_and_segments_merge_whatever_the_threads(eager, monkeypatch, rng):
    monkeypatch.setattr(line, "_SLAB", 3000)
    x, s = rng.standard_normal((9000, 3)), np.linspace(0, 1, 9)
    ratio = np.where(np.arange(9000) < 3100, -np.inf, 0)  # so a whole slab has no weight
    check(x, x[:5], 0.5, s=s, log_ratio=ratio, every=4)
    one, three = (ScoreEstimator(x, threads=n).sweep(x[:99], 0.5, s=s) for n in (1, 3))
    assert_array_equal(one.denoised, three.denoised)


def test_a_tilted_model_of_stored_pixels(routes, rng):
    pixels = rng.integers(0, 256, (2000, 9, 9), np.uint8)
    model = ScoreEstimator(pixels, scale=1 / 127.5, shift=-1).tilt(0.02, 0.1)
    v = np.linspace(-0.05, 0.05, 40)[:, None, None] * np.ones((9, 9))
    u = rng.standard_normal((12, 9, 9))
    found = model.sweep(u, 0.95, v=v)
    assert on_lines(routes) == 40 * 12
    assert_allclose(found.denoised[7, 0], model.tilt(v[7]).denoise(u, 0.95), rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("d", "points", "tilts"), [(1, 100, 20_000), (2, 2000, 1024), (20, 600, 300)]
)
def test_working_memory_does_not_grow_with_a_line(d, points, tilts, routes, rng):
    x, v = rng.standard_normal((2000, d)), np.outer(np.linspace(-1, 1, tilts), np.eye(d)[0])
    model = ScoreEstimator(x, threads=1)
    model.sweep(x[:points], 0.9, v=v[:200])
    tracemalloc.start()
    found = model.sweep(x[:points], 0.9, v=v)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert on_lines(routes) >= found.ess.size and peak - held < 16e6


@pytest.mark.parametrize("rtol", [1e-2, 1e-6, 1e-12])
def test_two_fits_together_keep_the_tolerance(rtol, eager, routes, rng):
    """A sharp point feels one sample's error whole, where a broad one averages it away."""
    x, v = rng.standard_normal((3000, 1)), np.linspace(-3, 3, 9)[:, None]
    u = np.linspace(-4, 4, 12)[:, None]
    for sigma in (0.003, 0.3):
        routes.clear()
        found = ScoreEstimator(x, rtol=rtol).sweep(u, sigma, v=v)
        assert on_lines(routes) == 9 * 12
        for t in (0, 3, 8):
            one = {name: getattr(found, name)[t, 0] for name in ("denoised", "log_density", "ess")}
            assert_contract(SimpleNamespace(**one), x, u, sigma, rtol, v=v[t])


def test_short_lines_are_left_to_the_factored_sweep_where_few_samples_count(
    monkeypatch, routes, rng
):
    monkeypatch.setattr(lines, "_SHARP", SHARP)
    x, s = rng.standard_normal((4000, 30)), np.linspace(0, 0.1, 40)
    for sigma, route in [(0.9, "line"), (0.15, "factored")]:
        routes.clear()
        ScoreEstimator(x).sweep(noised(x, 48, sigma, rng), sigma, s=s)
        assert route in dict(routes) and ("line" in dict(routes)) == (route == "line")


def test_a_line_is_sorted_once_for_all_its_points(monkeypatch, routes, rng):
    sorts, sort = [], line.sort_into_bins
    monkeypatch.setattr(line, "sort_into_bins", lambda *given: sorts.append(1) or sort(*given))
    x = rng.standard_normal((2000, 4))
    ScoreEstimator(x).sweep(x[:600], 0.9, s=np.linspace(0, 1, 500))
    assert len(routes) > 1 and len(sorts) == 1
