"""Patch-wise denoisers, against a sum over every pair of windows."""

import itertools
import pickle

import numpy as np
import pytest
from scipy.special import softmax

import mcscore
from mcscore import GaussianMixture, LocalDenoiser, ScoreEstimator

FORMS = [
    dict(zip(("combine", "equivariant", "wrap"), values, strict=True))
    for values in itertools.product(("center", "average"), (False, True), (False, True))
]
every_form = pytest.mark.parametrize("form", FORMS, ids=lambda f: "-".join(map(str, f.values())))


def brute_force(x, u, sigma, size, combine, equivariant, wrap, alpha=1.0, logs=0.0):
    """Denoise one image (H, W, C) with samples (N, H, W, C)."""
    (height, width, _), steps = u.shape, np.arange(size) - size // 2

    def along(i, n):
        kept = steps if wrap else steps[(i + steps >= 0) & (i + steps < n)]
        return tuple(kept), (i + kept) % n

    windows, alike = {}, {}
    for i, j in np.ndindex(height, width):
        (down, rows), (across, columns) = along(i, height), along(j, width)
        windows[i, j] = (down, across), np.ix_(rows, columns)
        if equivariant:
            alike.setdefault((down, across), []).append(x[:, rows][:, :, columns])
    alike = {cut: np.array(patches) for cut, patches in alike.items()}
    out, counts = np.zeros(u.shape), np.zeros((height, width, 1))
    for place, (cut, pixels) in windows.items():
        patches = alike[cut] if equivariant else x[None, :, pixels[0], pixels[1]]
        squares = ((u[pixels] - alpha * patches) ** 2).sum(axis=(2, 3, 4))
        mean = np.tensordot(softmax(logs - squares / (2 * sigma**2)), patches, 2)
        if combine == "center":
            out[place], counts[place] = mean[cut[0].index(0), cut[1].index(0)], 1
        else:
            out[pixels] += mean
            counts[pixels] += 1
    return out / counts


def images(count, shape, seed=0):
    """Give 8-bit images that are alike enough for several to count at low noise."""
    rng = np.random.default_rng(seed)
    pixels = rng.normal(128, 6, shape) + rng.normal(0, 3, (count, *shape))
    pixels[::3] = rng.integers(256, size=pixels[::3].shape)
    pixels = pixels.astype(np.uint8)
    return pixels, pixels / 127.5 - 1


def estimator(pixels, **options):
    return ScoreEstimator(pixels, scale=1 / 127.5, shift=-1, **options)


def noised(x, sigma, seed=1):
    noise = np.random.default_rng(seed).standard_normal((len(sigma), *x.shape[1:]))
    return x[1 : 1 + len(sigma)] + np.reshape(sigma, (-1, 1, 1, 1)) * noise


def close(found, expected, atol=1e-8):
    np.testing.assert_allclose(found, expected, rtol=0, atol=atol)


@every_form
@pytest.mark.parametrize(("shape", "size"), [((5, 10, 3), 3), ((9, 7, 2), 5), ((4, 6, 1), 1)])
def test_agrees_with_brute_force(form, shape, size):
    (pixels, x), sigma = images(20, shape), np.array([0.02, 0.1, 0.5, 3, 50])
    u = noised(x, sigma)
    expected = np.array(
        [brute_force(x, *each, size, **form) for each in zip(u, sigma, strict=True)]
    )
    last = estimator(pixels).local(size, channel_axis=-1, **form)
    close(last.denoise(u, sigma, alpha=1), expected)
    first = estimator(np.moveaxis(pixels, 3, 1)).local(size, channel_axis=0, **form)
    close(first.denoise(np.moveaxis(u, 3, 1), sigma, alpha=1), np.moveaxis(expected, 3, 1))
    single = estimator(pixels, dtype="float32").local(size, channel_axis=-1, **form)
    assert (found := single.denoise(u, sigma, alpha=1)).dtype == np.float32
    close(found, expected, 1e-4 * x.std(axis=0).max())


@every_form
@pytest.mark.parametrize(
    ("shape", "size"), [((13, 15), 11), ((3, 30), 27), ((20, 2), 9), ((1, 9), 3), ((9, 9), 9)]
)
def test_long_windows_and_thin_images(form, shape, size):
    if form["wrap"]:
        size = min(size, min(shape) - 1 | 1)
    pixels, x = images(5, (*shape, 1))
    u, f = noised(x, [0.7])[0], estimator(pixels[..., 0]).local(size, **form)
    expected = brute_force(x, u, 0.7, size, alpha=np.sqrt(0.51), **form)
    close(f.denoise(u[..., 0], 0.7), expected[..., 0])


@pytest.mark.parametrize("size", [11, 13, 10**9 + 1])
def test_a_window_over_the_whole_image_is_the_ideal_denoiser(size):
    pixels, x = images(30, (4, 7, 1))
    u, f = noised(x, [1.0]), estimator(pixels).local(size, channel_axis=-1)
    close(f.denoise(u[0], 1, alpha=1), brute_force(x, u[0], 1, min(size, 99), **FORMS[0]))


@every_form
def test_weights_tilts_classes_and_groups(form):
    (pixels, x), rng = images(24, (5, 6, 3)), np.random.default_rng(2)
    labels, groups, weights = np.arange(24) % 3, np.arange(24) // 6, rng.random(24)
    weights[[0, 7]], change, v, s = 0, rng.standard_normal(24), rng.standard_normal((5, 6, 3)), 0.7
    change[4], mask = -np.inf, rng.random((5, 6, 3)) < 0.1
    p = estimator(pixels, weights=weights, labels=labels, groups=groups)
    p = p.reweight(change).observe(x[2], 2.0, mask=mask)
    with np.errstate(divide="ignore"):
        logs = np.log(weights) + change - ((x - x[2])[:, mask] ** 2).sum(axis=1) / 8
    sigma, alpha = np.array([0.05, 0.4, 1, 0.3]), np.array([1, 0.8, 0, 2])
    u, label, exclude = noised(x, sigma), np.array([1, -1, 0, 1]), np.array([1, 7, -1, 23])
    f = p.tilt(v / 2).local(3, channel_axis=-1, **form).tilt(v / 2, s)
    asked = {"alpha": alpha, "label": label, "exclude": exclude}
    found = pickle.loads(pickle.dumps(f)).denoise(u, sigma, **asked)
    for i, precision in enumerate(alpha**2 / sigma**2 + s):
        kept = ((labels == label[i]) | (label[i] < 0)) & (groups != exclude[i] // 6)
        moved = (v + alpha[i] * u[i] / sigma[i] ** 2) / precision
        own = np.where(kept, logs, -np.inf)
        close(found[i], brute_force(x, moved, precision**-0.5, 3, logs=own, **form))
    sigmas, alphas = (level.reshape(-1, 1, 1, 1) for level in (sigma, alpha))
    close(f.score(u, sigma, **asked), (alphas * found - u) / sigmas**2)


def test_no_noise_and_no_signal():
    pixels, x = images(9, (4, 5, 1))
    f, u = estimator(pixels).local(3, channel_axis=-1), noised(x, [0.3])[0]
    close(f.denoise(u, 0), brute_force(x, u, 1e-6, 3, **FORMS[0]))
    close(f.denoise(u, 1), x.mean(axis=0))
    # With α = 0 and s = 0 the moved query is infinite, and a window's weights are exp(v·x).
    each = estimator(pixels).local(1, channel_axis=-1).tilt(2.0).denoise(u, 1)
    close(each, (softmax(2 * x, axis=0) * x).sum(axis=0))
    with pytest.raises(ValueError, match="sigma must be positive"):
        f.score(u, 0)


@pytest.mark.parametrize("combine", ["center", "average"])
def test_many_images_on_any_number_of_threads(combine):
    (pixels, x), sigma = images(7000, (4, 5, 3)), np.array([0.02, 0.2, 5])
    u, form = noised(x, sigma), FORMS[0] | {"combine": combine}
    expected = [brute_force(np.delete(x, i + 1, 0), u[i], sigma[i], 3, **form) for i in range(3)]
    for dtype, tolerance in ("float32", 3e-5), ("float64", 1e-9):
        one, three = (
            estimator(pixels, dtype=dtype, threads=threads)
            .local(3, channel_axis=-1, **form)
            .denoise(u, sigma, alpha=1, exclude=[1, 2, 3])
            for threads in (1, 3)
        )
        np.testing.assert_array_equal(one, three)
        close(one, expected, tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("stored", ["i2", "f2", "f4", "f8", "fill", "far"])
def test_stored_types_and_far_values(stored, dtype):
    x = images(20, (3, 9, 3))[0].astype(stored if len(stored) == 2 else float)
    offset, u = 1e7 * (stored == "far"), noised(x.astype(float), [4.0])[0]
    if stored == "fill":
        x[7, 1, 2, 0] = 1e30
    for form in FORMS[0], FORMS[-1]:
        f = ScoreEstimator(x + offset if offset else x, dtype=dtype).local(
            3, channel_axis=-1, **form
        )
        expected = brute_force(x.astype(float), u, 4, 3, **form) + offset
        tolerances = (1e-7, 4e-3) if dtype == "float32" else (1e-14, 4e-8)
        np.testing.assert_allclose(f.denoise(u + offset, 4, alpha=1), expected, *tolerances)


def test_the_size_may_follow_the_noise():
    (pixels, x), seen = images(9, (6, 7, 1)), []
    p, sigma = estimator(pixels), np.array([0.6, 0.1, 1.0])

    def size(ratio):
        seen.append(ratio)
        return 1 if ratio < 0.5 else 3 if ratio < 2 else 5

    u, f = noised(x, sigma), p.local(size, channel_axis=-1)
    for found, *query, k in zip(f.denoise(u, sigma), u, sigma, [3, 1, 5], strict=True):
        close(found, p.local(k, channel_axis=-1).denoise(*query))
    f.tilt(s=4).denoise(u[0], 1.0)
    assert seen[1:] == pytest.approx([0.75, np.inf, 0.5])


def test_samples_are_new_images_made_of_old_patches(capsys):
    stripes = np.arange(12) // 2 % 2 * 2.0 - 1
    x = np.array([np.roll(stripes, k) for k in range(4)] + [np.ones(12), -np.ones(12)])[:, None]
    p = ScoreEstimator(x, labels=[0, 0, 0, 0, 1, 2])
    made = p.local(3).sample(30, steps=30, rng=0, progress=True)
    assert "Sampling" in capsys.readouterr().err
    assert np.median(p.nearest(made, 1)[1]) > 1 and np.median(np.abs(np.abs(made) - 1)) < 1e-3
    close(p.local(3).sample(2, rng=0, steps=5, label=[2, 1]), x[[5, 4]])
    assert p.local(3).tilt(1.0).sample(30, steps=30, rng=0).mean() > made.mean() + 0.5
    plain = mcscore.reverse_diffusion(p.local(3).denoise, (9, 1, 12), convention="ve", rng=0)
    assert np.median(np.abs(np.abs(plain) - 1)) < 1e-3


def test_a_class_is_sampled_at_its_own_scale():
    x = np.repeat([-1e-6, 1e-6, -1e3, 1e3], 6).reshape(4, 2, 3)
    made = ScoreEstimator(x, labels=[0, 0, 1, 1]).local(1).sample(20, steps=30, label=0, rng=0)
    np.testing.assert_allclose(np.abs(made), 1e-6, rtol=1e-3)


def test_batches():
    f = estimator(images(9, (4, 5))[0]).local(3, combine="average")
    assert isinstance(f, LocalDenoiser) and not hasattr(f, "log_density")
    assert f.denoise(np.zeros((0, 4, 5)), 0.5).shape == f.sample(0, steps=2).shape == (0, 4, 5)
    assert f.denoise(np.zeros((2, 1, 4, 5)), 0.5, exclude=[0, 1, 2]).shape == (2, 3, 4, 5)
    assert repr(f) == "<LocalDenoiser: event_shape=(4, 5), samples=9, size=3, combine='average'>"


GREY = ScoreEstimator(np.arange(40.0).reshape(2, 4, 5), labels=[0, 2])
COLOUR, BLANK = ScoreEstimator(np.ones((2, 4, 5, 3))), np.zeros((4, 5))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GREY.local(2), "size must be odd"),
        (lambda: GREY.local(-1), "size must be an integer"),
        (lambda: GREY.local(True), "size must be an integer"),
        (lambda: GREY.local(3, wrap="no"), "wrap must be True or False"),
        (
            lambda: ScoreEstimator(np.eye(2, 40000)[:, None]).local(5).denoise([[0] * 40000], 1),
            "too wide",
        ),
        (lambda: GREY.local(lambda _: 4).denoise(BLANK, 0.6), r"size\(0.75\) must be odd"),
        (lambda: GREY.local(5, wrap=True), "must fit in the image"),
        (lambda: GREY.local(3, combine="mean"), "combine must be"),
        (lambda: GREY.local(3, channel_axis=0), "no channels"),
        (lambda: COLOUR.local(3), "must be 0 or -1"),
        (lambda: COLOUR.local(3, channel_axis=1), "must be 0 or -1"),
        (lambda: ScoreEstimator(BLANK).local(3), "needs images"),
        (lambda: GaussianMixture([0.0], variances=[1.0]).local(3), "local is about the rows"),
        (lambda: LocalDenoiser(GREY), "call its local"),
        (lambda: GREY.local(3).denoise(BLANK, 0.5, label=1), "label 1 leaves no sample"),
        (lambda: GREY.local(3).denoise(BLANK, 0.5, label=2, exclude=1), "leaves out row 1"),
        (lambda: GREY.local(3).denoise(BLANK.T, 0.5), "event shape"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
