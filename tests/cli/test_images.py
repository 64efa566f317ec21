"""The commands on a file of images."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

from mcscore import ScoreEstimator, naive, plot

IMAGES = np.random.default_rng(0).integers(256, size=(150, 6, 5, 3), dtype=np.uint8)
Z = (IMAGES - IMAGES.mean()) / IMAGES.std()


@pytest.fixture(autouse=True)
def figures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", IMAGES)
    saved = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: saved.append(figure))
    return saved


def test_sweep(cli, figures):
    np.save("u.npy", Z[:4] / 20)
    tilts = "--v all=0,0.01 --v x1=0.02 --sigma 0.99 --points u.npy"
    run = cli(*f"sweep x.npy --images --standardize {tilts} --out r.npz --plot r.png".split())
    saved, v = np.load("r.npz"), np.full((6, 5, 3), 0.01)
    v[0, 0, 1] += 0.02
    assert_allclose(saved["v"][1], v)
    assert_allclose(saved["score"][1, 0], naive.score(Z, Z[:4] / 20, 0.99, v=v), atol=1e-9)
    assert "150 images of shape (6, 5, 3)" in run.err and len(run.out.split()) == 3 * 9
    assert run.out.split()[:2] == ["v_all", "v_x1"]
    denoised = naive.denoise(Z, Z[3] / 20, 0.99, v=v) * IMAGES.std() + IMAGES.mean()
    assert_allclose(figures[0].axes[-1].images[0].get_array(), denoised / 255)


def test_sample(cli, figures):
    options = "--images -n 3 --steps 20 --seed 0 --out s.npy --plot s.png"
    run = cli("sample", "x.npy", *options.split())
    made = np.load("s.npy")
    nearest = ((made[:, None] - IMAGES) ** 2).sum(axis=(2, 3, 4)).argsort(axis=1)
    assert_allclose(made, IMAGES[nearest[:, 0]], atol=1e-6)
    assert "consider --standardize" in run.err
    drawn = [image.get_array() for image in figures[0].axes[0].images[3:]]
    assert_array_equal(drawn, IMAGES[nearest[:, :3].T.ravel()] / 255)


@pytest.mark.parametrize(("event", "drawn"), [((90,), (1, 90)), ((2, 3, 3, 5), (18, 5))])
def test_sample_draws_any_shape_as_images(cli, figures, event, drawn):
    np.save("x.npy", IMAGES.reshape(-1, *event))
    cli("sample", "x.npy", "--images", "-n", "2", "--steps", "3", "--plot", "s.png")
    assert [image.get_array().shape for image in figures[0].axes[0].images] == [drawn] * 8


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_sample_from_patches(cli, figures, order):
    np.save("x.npy", IMAGES.transpose(order))
    options = "--standardize --local 3 --v all=0.3 -n 2 --steps 8 --seed 0 --out s.npy --plot s.png"
    run = cli("sample", "x.npy", "--images", *options.split())
    axis = -1 if order[3] == 3 else 0
    f = ScoreEstimator(Z.transpose(order)).local(3, combine="average", channel_axis=axis)
    wanted = f.tilt(0.3).sample(2, steps=8, rng=0) * IMAGES.std() + IMAGES.mean()
    assert_allclose(np.load("s.npy"), wanted, atol=0.1)
    assert "own rows" not in run.err and len(figures[0].axes[0].images) == 8


@pytest.mark.parametrize("form", ["last", "first", "grey", "one channel", "estimator"])
def test_plot_draws_images_above_their_nearest(form):
    forms = {"first": np.moveaxis(IMAGES, 3, 1), "grey": IMAGES[..., 0]}
    data = (forms | {"one channel": IMAGES[..., :1]}).get(form, IMAGES)
    points, shown = data[:12] * 0.5 + 60, IMAGES[..., 0] if data[0].size == 30 else IMAGES
    rows = ((points[:10, None] - data) ** 2).reshape(10, 150, -1).sum(axis=2).argsort()[:, :3]
    if form == "estimator":
        points, data = points / 127.5 - 1, ScoreEstimator(data, scale=1 / 127.5, shift=-1)
    ax = plot.samples(points, data, ax=Figure().subplots())
    drawn = [image.get_array() for image in ax.images]
    assert_allclose(drawn[:10], (shown[:10] * 0.5 + 60) / 255, atol=1e-12)
    assert_allclose(drawn[10:], shown[rows.T.ravel()] / 255, atol=1e-12)


def test_plot_without_images_to_compare():
    assert len(plot.samples(IMAGES[:2], ax=Figure().subplots()).images) == 2
    assert len(plot.samples(IMAGES[:2], IMAGES[:1], ax=Figure().subplots()).images) == 4
    assert not plot.samples(IMAGES, IMAGES, columns=[0, 1], ax=Figure().subplots()).images
    with pytest.raises(ValueError, match="data has images of shape"):
        plot.samples(IMAGES, IMAGES[..., 0])


def test_bench(cli):
    run = cli("bench", "x.npy", "--images", "--standardize", "--tilts", "2", "--points", "9")
    assert max(float(line.split()[-1]) for line in run.out.splitlines()[1:]) < 1e-9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sweep x.npy", "--images"),
        ("sweep x.csv --images", "takes .npy"),
        ("sweep x.npy --images --columns x0", "no columns"),
        ("sweep x.npy other.npy --images", "needs (images,) + (6, 5, 3)"),
        ("sweep x.npy --images --points other.npy", "needs (images,) + (6, 5, 3)"),
        ("sample other.npy --images -n 1", "must be finite"),
        ("sample x.npy -n 1 --local 3", "--local needs --images"),
        ("sample x.npy --images -n 1 --local 3 --smooth", "cannot go with --smooth"),
        ("sample x.npy --images -n 1 --local 4", "--local must be odd"),
    ],
)
def test_mistakes(cli, arguments, message):
    np.save("other.npy", np.full((2, 3, 3), np.nan))
    run = cli(*arguments.split())
    assert run.code == 2 and message in run.err


def test_raw_points_are_standardised_with_the_samples(cli, tmp_path, rng):
    pixels, x, out = (
        rng.integers(256, size=(40, 4, 4), dtype=np.uint8),
        tmp_path / "raw.npy",
        tmp_path / "raw.npz",
    )
    np.save(x, pixels)
    run = cli(
        "sweep", x, "--images", "--standardize", "--points", x, "--sigma", "0.1", "--out", out
    )
    wanted = (pixels - pixels.mean()) / pixels.std()
    assert "standardised too" in " ".join(run.err.split())
    np.testing.assert_allclose(np.load(out)["denoised"].reshape(wanted.shape), wanted, atol=1e-9)
