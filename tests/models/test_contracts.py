"""Shapes, input, repeatability, memory, warnings and life beside other code."""

import multiprocessing
import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from numpy.testing import assert_allclose, assert_array_equal
from reference import MIXTURE, exact_sums

import mcscore
from mcscore import GaussianMixture, ReliabilityWarning, ScoreEstimator
from mcscore._runtime.threads import run

X = np.random.default_rng(0).standard_normal((500, 2))
MODEL = ScoreEstimator(X)


@given(
    array_shapes(min_dims=0, max_dims=2),
    array_shapes(min_dims=0, max_dims=2, min_side=0),
    st.sampled_from(["float64", "float32"]),
)
def test_any_event_and_batch_shape(event, batch, dtype):
    rng, d = np.random.default_rng(0), int(np.prod(event))
    x, u, v = (rng.standard_normal(shape) for shape in [(40, *event), batch + event, event])
    sigma = rng.uniform(0.3, 1, batch)
    model = ScoreEstimator(x, dtype=dtype).tilt(v)
    found = model.evaluate(u, sigma, covariance=True, stderr=True)
    assert model.event_shape == model.v.shape == event and model.samples.shape == x.shape
    assert {a.shape for a in (found.denoised, found.score, found.noise, found.stderr)} == {u.shape}
    assert found.log_density.shape == found.ess.shape == batch
    assert found.covariance.shape == (*batch, d, d)
    assert {a.dtype.name for a in vars(found).values() if a is not None} == {dtype}
    assert_array_equal(
        model.denoise(u, np.reshape(sigma, batch + (1,) * len(event))), found.denoised
    )
    if u.size:
        exact = exact_sums(x.reshape(40, d), u.reshape(-1, d), np.ravel(sigma), v=np.ravel(v))
        assert_allclose(np.reshape(found.denoised, (-1, d)), exact.denoised, atol=1e-4)


def test_levels_broadcast_against_the_batch():
    found = MODEL.denoise(X[0], [0.2, 0.5, 0.7], alpha=[[1.0], [2.0], [3.0], [4.0]] * np.ones(3))
    assert found.shape == (4, 3, 2)
    assert_allclose(found[1, 2], MODEL.denoise(X[0], 0.7, alpha=2), atol=1e-12)


@pytest.mark.parametrize("model", [MODEL, MIXTURE])
@pytest.mark.parametrize(
    ("points", "sigmas", "tilts", "batch"),
    [
        (X[:3], 0.5, {}, (1, 1, 3)),
        (X[:3], [0.5, 0.6], {"v": [0.1, 0], "s": [0, 0.1, 0.2]}, (3, 2, 3)),
        (X[:1], 0.5, {"v": np.zeros((4, 2)), "alpha": [1, 2]}, (4, 2, 1)),
        (X[:0], 0.5, {}, (1, 1, 0)),
        (X[:3], [], {}, (1, 0, 3)),
        (X[:3], 0.5, {"s": []}, (0, 1, 3)),
    ],
)
def test_sweep_shapes(model, points, sigmas, tilts, batch):
    found = model.sweep(points, sigmas, **tilts)
    assert found.ess.shape == batch and found.noise.shape == (*batch, 2)


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        pd.DataFrame,
        lambda a: pd.DataFrame(a).astype("Int64"),
        np.asfortranarray,
        lambda a: a.astype(np.int8),
        lambda a: a.astype(np.float16),
        lambda a: a.astype(">f8"),
        lambda a: a.repeat(2, axis=0)[::2],
        lambda a: np.broadcast_to(a, a.shape),
    ],
)
def test_any_real_input(convert):
    whole = (3 * X).round()
    expected = ScoreEstimator(whole).score(whole[:9], 0.8)
    assert_array_equal(ScoreEstimator(convert(whole)).score(convert(whole[:9]), 0.8), expected)


def test_inputs_are_neither_changed_nor_kept():
    x, logs, u, v = X.copy(), np.ones(len(X)), X[:9].copy(), np.ones(2)
    model = ScoreEstimator(x, log_weights=logs).tilt(v)
    before = model.score(u, 0.5)
    assert (x == X).all() and (logs == 1).all() and (u == X[:9]).all()
    x[:], logs[::2], v[:], model.v[:] = 0, 0, 0, 0
    assert_array_equal(model.score(u, 0.5), before)
    assert not model.samples.flags.writeable


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ScoreEstimator([[0, 1], [2, np.nan]]), r"samples must be finite.*nan.*\(1, 1\)"),
        (lambda: ScoreEstimator(np.ma.masked_equal([1, 2], 2)), "samples must be finite"),
        (lambda: ScoreEstimator([1e200]), "samples must be at most"),
        (lambda: ScoreEstimator([]), "samples must .* not be empty"),
        (lambda: ScoreEstimator([1j]), "samples must hold real"),
        (lambda: ScoreEstimator(["1"]), "samples must hold real"),
        (lambda: ScoreEstimator([[1], [1, 2]]), "samples must be an array"),
        (lambda: ScoreEstimator([0, 1], weights=[0, 0]), "weights are all zero"),
        (lambda: ScoreEstimator([0, 1], weights=[1, -1]), "weights .* not negative.*-1"),
        (lambda: ScoreEstimator([0, 1], weights=[1]), r"weights must have shape \(2,\)"),
        (lambda: ScoreEstimator([0, 1], log_weights=[0, np.inf]), "log_weights must be finite"),
        (lambda: ScoreEstimator([0], weights=[1], log_weights=[0]), "not both"),
        (lambda: ScoreEstimator(X, grad_log_p=X[1:]), "grad_log_p must have"),
        (lambda: ScoreEstimator(X, grad_log_p=X, method="tree"), "does not take grad_log_p"),
        (lambda: ScoreEstimator(X.T, method="tree"), "at most 3 dimensions"),
        (lambda: ScoreEstimator(X, method="fast"), "method must be one of"),
        (lambda: ScoreEstimator(X, dtype="int"), "dtype must be one of"),
        (lambda: ScoreEstimator(X, rtol=0), "rtol must be"),
        (lambda: ScoreEstimator(X, threads=0), "threads must be"),
        (lambda: ScoreEstimator(X.T).score(X[:5], 0.5), r"\(5, 2\).*\(2, 500\).*transpose"),
        (lambda: ScoreEstimator(np.ones((4, 9, 2))).score(X, 0.5), "merge the chain and draw"),
        (lambda: MODEL.score([0, np.inf], 0.5), "u must be finite.*inf"),
        (lambda: MODEL.score(X, 1.5), r"sigma must be in \[0, 1\].*1.5"),
        (lambda: MODEL.score(X, -1, alpha=1), "sigma must not be negative"),
        (lambda: MODEL.denoise(X, 0, alpha=0), "both be 0"),
        (lambda: MODEL.score(X, [0.1, 0.2]), r"do not broadcast.*\(500,\).*\(2,\)"),
        (lambda: MODEL.tilt(s=-1), "s must not be negative"),
        (lambda: MODEL.tilt([1, 2, 3]), r"v must .*\(2,\).*\(3,\)"),
        (lambda: MODEL.sweep(X, 0.5, v=X[:3], s=[0, 1]), "do not broadcast"),
        (lambda: MODEL.summary(s=np.zeros(10**6)), "1,000,000 tilts"),
        (lambda: MODEL.summary(of=X[1:]), r"of must have shape \(500, k\)"),
        (lambda: MODEL.score(np.broadcast_to(0.0, (10**10, 2)), 0.5), "149.0 GiB"),
        (lambda: MODEL.sweep(X, np.ones(999), s=np.ones(9999)), "9,999 × 999 × 500"),
        (lambda: MODEL.draw(-1), "n must be"),
        (lambda: GaussianMixture([[0, 0]], [[[1, 2], [2, 1]]]), "positive definite"),
        (lambda: GaussianMixture([[0, 0]], np.eye(2)), r"shape \(1, 2, 2\)"),
        (lambda: mcscore.map_query(X, 1.5), "sigma must be in"),
        (lambda: mcscore.map_query(X, [0.1, 0.2]), "leading axes"),
        (lambda: mcscore.tilt_score(abs, s=-1), "s must not be negative"),
        (lambda: mcscore.tilt_denoiser(abs, convention="edm"), "convention must be"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_auto_goes_by_size(rng):
    chosen = [
        ScoreEstimator(rng.random(shape)).method for shape in [(50, 2), (50_000, 2), (50_000, 4)]
    ]
    assert chosen == ["dense", "tree", "dense"]


@pytest.mark.parametrize(
    ("d", "method", "dtype"),
    [(3, "tree", "float64"), (2, "dense", "float32"), (40, "dense", "float64")],
)
def test_same_bits_whatever_the_threads(d, method, dtype, rng):
    x, u, sigma = rng.normal(size=(21_000, d)), rng.normal(size=(200, d)), rng.uniform(0.01, 1, 200)

    def answers(threads):
        model = ScoreEstimator(x, method=method, dtype=dtype, threads=threads).tilt(0.02)
        return [
            model.score(u, sigma),
            model.log_density(u[0], 0.7),
            model.sweep(u[:30], 0.7, s=np.linspace(0, 0.1, 9)).score,
            model.summary(s=[0, 0.1]).std,
        ]

    expected = answers(1)
    for threads in (2, 7):
        for found, wanted in zip(answers(threads), expected, strict=True):
            assert_array_equal(found, wanted)


def test_memory_is_never_queries_times_samples(rng):
    model = ScoreEstimator(rng.normal(size=(90_000, 2)), method="dense", threads=2)
    u = rng.normal(size=(50_000, 2))
    model.denoise(u[:50], 0.5)
    tracemalloc.start()
    found = model.denoise(u, 0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - found.nbytes < 4e6


@pytest.mark.parametrize(
    "call",
    [
        lambda m: m.sweep(X[:9], 0.5, v=[[0, 0], [9, 0], [0, 9]]),
        lambda m: m.summary(v=[[0, 0], [9, 0], [0, 9]]),
        lambda m: m.tilt(9).draw(5),
        lambda m: m.tilt(9).sample(5, steps=4),
    ],
)
def test_one_warning_for_hopeless_tilts(call):
    with pytest.warns(ReliabilityWarning, match="milder tilt") as caught:
        call(MODEL)
    assert [warning.filename for warning in caught] == [__file__]
    call(MIXTURE)


def test_no_warning_for_few_samples_or_a_lonely_query():
    found = ScoreEstimator(X[:10]).sweep(X[:10], 1e-3)
    assert_allclose(found.ess, 1)


def large_call(model):
    return model.score(X, 0.5)


@pytest.fixture(scope="module", params=["dense", "tree"])
def large(request):
    return ScoreEstimator(MIXTURE.draw(30_000, rng=0), method=request.param, threads=2).tilt(0.1)


def test_several_threads_at_once(large):
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(large_call, [large] * 8):
            assert_array_equal(found, large_call(large))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_pickled_and_after_fork(large):
    expected = large_call(large)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(large_call, [large]).get(60), expected)
    assert_array_equal(large_call(pickle.loads(pickle.dumps(MIXTURE))), large_call(MIXTURE))


def test_interrupt_abandons_the_remaining_work():
    done, interrupted = [], threading.Event()

    def task(start, stop):
        done.extend(range(start, stop))
        if stop and threading.current_thread() is threading.main_thread():
            interrupted.set()
            raise KeyboardInterrupt
        if stop:
            interrupted.wait()
            threading.Event().wait(0.01)

    with pytest.raises(KeyboardInterrupt):
        run(task, 1000, item_ns=1e8, threads=2)
    threading.Event().wait(0.1)
    assert len(done) < 10


def test_progress_goes_to_standard_error(capsys):
    MODEL.sweep(X, 0.5, progress=True)
    out, err = capsys.readouterr()
    assert out == "" and "100%" in err
