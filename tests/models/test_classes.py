"""Labels, groups and nearest samples, against estimators of just the rows that are left."""

import pickle
import tracemalloc
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax

from mcscore import GaussianMixture, ReliabilityWarning, ScoreEstimator

N, M = 600, 30
RNG = np.random.default_rng(0)
LABELS, GROUPS = RNG.choice([0, 1, 3], N), RNG.integers(-40, 40, N)
WEIGHTS = RNG.random(N) * (RNG.random(N) > 0.1)
LABEL, EXCLUDE = RNG.choice([-1, 0, 1, 3], M), np.array([-1, WEIGHTS.argmin(), *range(2, M)])
TAGS = {"labels": LABELS, "groups": GROUPS}
KEPT = ((LABEL[:, None] == LABELS) | (LABEL[:, None] < 0)) & (WEIGHTS > 0)
KEPT &= (GROUPS[EXCLUDE, None] != GROUPS) | (EXCLUDE[:, None] < 0)
METHODS = [(2, "tree"), (2, "auto"), (12, "dense"), (12, "pruned"), (70, "dense"), (70, "pruned")]


def samples(d):
    rng = np.random.default_rng(d)
    return rng.standard_normal((N, d)) * 0.8 ** np.arange(d), rng.standard_normal((M, d))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(("d", "method"), METHODS)
def test_every_method_agrees_with_the_formula(d, method, dtype):
    (x, noise), sigma = samples(d), np.geomspace(0.01, 3, M)
    u, v = x[:M] + sigma[:, None] * noise, np.full(d, 0.3)
    change = np.where(x[:, 0] > 2, -np.inf, x[:, 1])
    p = ScoreEstimator(x, weights=WEIGHTS, method=method, dtype=dtype, **TAGS)
    p = pickle.loads(pickle.dumps(p.reweight(change).tilt(v, 0.2).observe(x[0], 4.0)))
    own = np.log(WEIGHTS + 1e-300) + change + x @ v - 0.1 * (x * x).sum(1)
    own = np.where(KEPT, own - ((x - x[0]) ** 2).sum(1) / 32, -np.inf)
    logs = own - cdist(u, x, "sqeuclidean") / (2 * sigma[:, None] ** 2)
    density = logsumexp(logs, 1) - logsumexp(own, 1) - d * np.log(sigma * np.sqrt(2 * np.pi))
    shares, tolerance = softmax(logs, 1), 1e-4 if dtype == "float32" else 1e-9
    for some in np.s_[:], np.s_[5:7]:  # the second is few enough for the scan
        asked = {"alpha": 1, "label": LABEL[some], "exclude": EXCLUDE[some]}
        found = p.evaluate(u[some], sigma[some], top=3, of=LABELS == 1, **asked)
        assert_allclose(found.denoised, shares[some] @ x, atol=tolerance)
        assert_allclose(found.expected[:, 0], shares[some] @ (LABELS == 1), atol=tolerance)
        assert_allclose(found.log_density, density[some], tolerance, tolerance)
        assert_array_equal(found.top_rows, np.argsort(-logs[some])[:, :3])
        assert_allclose(p.denoise(u[some], sigma[some], **asked), found.denoised, atol=tolerance)
    by_class = p.denoise(u, sigma, alpha=1, label=LABEL)  # which a tree can take
    assert_allclose(by_class[0], shares[0] @ x, atol=tolerance)
    distances = np.where(own > -np.inf, cdist(u, x), np.inf)
    rows, found = p.nearest(u, 4, label=LABEL, exclude=EXCLUDE)
    assert_array_equal(rows, distances.argsort()[:, :4])
    assert_allclose(found, np.sort(distances)[:, :4], rtol=tolerance)
    assert_allclose(p.denoise(u, 0, label=LABEL, exclude=EXCLUDE), x[rows[:, 0]], rtol=1e-6)


@pytest.mark.parametrize("chains", [False, np.arange(N) // 150])
@pytest.mark.parametrize("d", [2, 70])
def test_errors_and_moments_are_those_of_the_rows_that_are_left(d, chains):
    x, u = samples(d)
    p = ScoreEstimator(x, weights=WEIGHTS, chains=chains, **TAGS)
    extras = dict.fromkeys(["stderr", "covariance", "variance", "entropy"], True)
    found = asdict(p.evaluate(u[:6], 0.9, label=LABEL[:6], exclude=EXCLUDE[:6], **extras))
    for i in range(6):
        alone = p.reweight(np.where(KEPT[i], 0, -np.inf)).evaluate(u[i], 0.9, **extras)
        for name, value in asdict(alone).items():
            if value is not None:
                assert_allclose(found[name][i], value, 1e-7, 1e-9, err_msg=name)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_class_or_the_rest_of_one_may_have_almost_no_weight(dtype):
    x = np.array([0.0, 1, 2, 3, 40, 41, 1e20])
    labels, groups = [0, 0, 1, 1, 1, 1, 2], [0, 1, 2, 3, 4, 4, 5]
    p = ScoreEstimator(x, labels=labels, groups=groups, dtype=dtype).tilt(30, 0.01)
    found = p.log_density(
        [0.5, 2.5, 2.5, 40], 0.5, alpha=1, label=[0, 1, -1, 1], exclude=[4, 4, 5, 2]
    )
    for value, u, rows in zip(
        found, [0.5, 2.5, 2.5, 40], [[0, 1], [2, 3], [0, 1, 2, 3], [3, 4, 5]], strict=True
    ):
        alone = ScoreEstimator(x[rows]).tilt(30, 0.01).log_density(u, 0.5, alpha=1)
        assert value == pytest.approx(alone, rel=1e-4 if dtype == "float32" else 1e-9)


@pytest.mark.parametrize("depth", [2.0**34, 1e30])
def test_the_rows_that_are_left_may_have_log_weights_far_below_the_rest(depth):
    x, u = (each.reshape(-1, 3, 4) for each in samples(12))
    logs = np.where((LABELS == 1) | (GROUPS[0] == GROUPS), 0, -depth)
    logs[(LABELS == 1) & (GROUPS[0] != GROUPS)] = -2 * depth
    p = ScoreEstimator(x, log_weights=logs, **TAGS).tilt(0.2, 0.1)
    asked, u = {"label": [1, -1, -1, 3], "exclude": [0, -1, 0, 0]}, u[:4]
    found, local = asdict(p.evaluate(u, 0.8, top=2, **asked)), p.local(3).denoise(u, 0.8, **asked)
    for i, kept in enumerate([logs < -depth, logs == 0, logs == -depth, logs == -depth]):
        kept = kept & ((LABELS == 3) | (i < 3))
        alone = ScoreEstimator(x, weights=1.0 * kept).tilt(0.2, 0.1)
        assert_allclose(local[i], alone.local(3).denoise(u[i], 0.8), atol=1e-9)
        for name, value in asdict(alone.evaluate(u[i], 0.8, top=2)).items():
            if value is not None:
                assert_allclose(found[name][i], value, 1e-9, 1e-9, err_msg=name)


def test_a_class_is_sampled_on_its_own_schedule_and_judged_by_its_own_ess():
    wide, narrow = 100 * samples(2)[0][:, 0], 1e-3 * samples(2)[1][:, 0]
    p = ScoreEstimator([*wide, *narrow], labels=[0] * N + [1] * M)
    asked = {"steps": 12, "rng": 0}
    alone = ScoreEstimator(narrow).tilt(1.0).sample(9, **asked)
    assert_allclose(p.tilt(1.0).sample(9, label=1, **asked), alone, atol=1e-9)
    lopsided = p.reweight(np.r_[np.zeros(N), -50.0 * np.arange(M)])
    lopsided.sample(2, label=[0, -1], **asked)
    with pytest.warns(ReliabilityWarning, match="ESS down to 1\\)"):
        lopsided.sample(2, label=[0, 1], **asked)


def test_many_classes_on_any_number_of_threads():
    (x, u), labels = samples(5), np.arange(N) % 40 * 10**12
    u, label = np.tile(u, (3, 1)), labels[:90]
    one, three = (
        ScoreEstimator(x, labels=labels, threads=n).denoise(u, 0.7, alpha=1, label=label)
        for n in (1, 3)
    )
    logs = np.where(label[:, None] == labels, -cdist(u, x, "sqeuclidean") / 0.98, -np.inf)
    assert_allclose(one, softmax(logs, 1) @ x, atol=1e-9)
    assert_array_equal(one, three)


def test_classes_share_the_images():
    pixels = RNG.integers(256, size=(20_000, 400), dtype=np.uint8)
    p = ScoreEstimator(pixels, labels=np.arange(20_000) % 10, copy=False, dtype="float32")
    u = np.zeros((60, 400))
    ScoreEstimator(pixels[:99], dtype="float32").log_density(u, 1e4, alpha=1)  # loads the kernels
    tracemalloc.start()
    p.denoise(u, 1e4, alpha=1, label=np.arange(60) % 10)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < pixels.nbytes / 3


def test_sampling_by_class():
    x = samples(2)[0]
    p = ScoreEstimator(x, labels=LABELS)
    for label in 3, np.array([0, 1, 3, 3, 0]):
        rows, distances = p.nearest(p.sample(5, label=label, steps=30, rng=0), 1)
        assert (LABELS[rows[:, 0]] == label).all() and distances.max() < 1e-2


def test_tags_are_matched_by_their_index_and_pass_through_pooling():
    frame = pd.DataFrame({"a": [0.0, 1, 2, 3]}, index=list("wxyz"))
    tags = pd.Series([0, 0, 1, 1], index=list("zyxw"))
    p = ScoreEstimator(frame, labels=tags, groups=tags)
    assert p.nearest([0.0], 1, label=0)[0] == p.nearest([0.0], 1, exclude=0)[0] == [2]
    pooled = ScoreEstimator.from_tilts([[0.0, 1], [2.0, 3]], v=[0, 0.1], labels=[0, 1, 0, 1])
    assert pooled.nearest(0.0, label=1)[0].tolist() == [1, 3]
    assert pooled.sample(1, label=1, steps=9, rng=0).round() in (1, 3)


def test_nearest_at_the_edges():
    p = ScoreEstimator([3.0, 1, 1, 7, 1e20], weights=[1, 1e-200, 1, 0, 1]).tilt(5)
    rows, distances = p.nearest([[1.0], [7.0]], 5)
    assert rows[:, 0].tolist() == [[1, 2, 0, 4, -1], [0, 1, 2, 4, -1]]
    assert_allclose(distances[:, 0], [[0, 0, 2, 1e20, np.inf], [4, 6, 6, 1e20, np.inf]], 1e-14)
    assert p.nearest(-1e9, 1)[1] == pytest.approx(1e9 + 1, abs=1e-6)
    assert p.nearest(np.zeros(0))[0].shape == (0, 2)


FEW = ScoreEstimator([0.0, 1, 2, 3], weights=[1, 1, 1, 0], labels=[0, 0, 2, 3], groups=[5, 5, 5, 6])
MIXTURE = GaussianMixture([0.0], variances=[1.0])


def with_gradients():
    x = samples(2)[1].ravel()
    return ScoreEstimator(x, grad_log_p=-x, labels=np.arange(2 * M) % 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ScoreEstimator([0, 1], labels=[0, -1]), "labels must be at least 0"),
        (lambda: ScoreEstimator([0, 1], labels=[0.0, 1.0]), "labels must hold integers"),
        (lambda: ScoreEstimator([0, 1], groups=[0]), r"groups must have shape \(2,\)"),
        (lambda: ScoreEstimator([0, 1]).score(0, 0.5, label=0), "build the estimator with labels"),
        (lambda: FEW.score(0, 0.5, label=4), "label must be from 0 to 3"),
        (lambda: FEW.score(0, 0.5, label=0.0), "as integers"),
        (lambda: FEW.score([0, 0], 0.5, label=[0, 1]), "label 1 leaves no sample"),
        (lambda: FEW.denoise(0, 0, label=3), "label 3 leaves no sample"),
        (lambda: FEW.reweight([0, 0, -np.inf, 0]).denoise(0, 1, label=2), "label 2 leaves no"),
        (lambda: FEW.denoise(0, 0.5, exclude=1), "the only one with weight but for its group"),
        (lambda: FEW.nearest(0, label=0, exclude=2), "with weight in class 0"),
        (lambda: FEW.nearest(0, label=1, exclude=2), "label 1 leaves no sample"),
        (lambda: FEW.nearest(0, 0), "count must be"),
        (lambda: FEW.nearest(np.nan), "x must be finite"),
        (lambda: FEW.score([0, 0], 0.5, label=[0, 0, 0]), r"label \(3,\)"),
        (lambda: FEW.sample(2, label=[[0], [0]]), r"have shape \(2,\)"),
        (lambda: FEW.extend(np.square, v=1), "labels or groups"),
        (lambda: with_gradients().score(0, 0.5, label=0), "makes grad_log_p wrong"),
        (lambda: MIXTURE.score(0, 0.5, label=0), "label is about the rows"),
        (lambda: MIXTURE.sample(1, label=0), "label is about the rows"),
        (lambda: MIXTURE.nearest(0), "nearest is about the rows"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
