"""What ``--plot`` draws, against values that are worked out here."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread
from matplotlib.quiver import Quiver
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import norm

from mcscore import GaussianMixture, ScoreEstimator, naive, plot, roll

X = np.random.default_rng(0).normal([5, -2, 0], [2, 1, 1], (400, 3))
Z = (X - X.mean(axis=0)) / X.std(axis=0)


@pytest.fixture
def draw(cli, tmp_path, monkeypatch):
    """Run a command on a file of `X` with labels, and give the axes of the figure that it saves."""
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=np.where(X[:, 2] > 1, "yes", "no"))
    frame.assign(total=X[:, 1] + X[:, 2]).to_csv("x.csv", index=False)
    figures, save = [], Figure.savefig

    def keep(figure, *arguments, **options):
        figures.append(figure)
        save(figure, *arguments, **options)

    monkeypatch.setattr(Figure, "savefig", keep)

    def run(command, options):
        result = cli(command, "x.csv", *options.split(), "--plot", "p.png")
        assert result.code == 0, result.err
        [figure] = figures
        assert imread("p.png").ndim == 3
        return figure.axes

    return run


def outline(band, x):
    """Give the bottom and top of a filled band at each x."""
    corners = band.get_paths()[0].vertices
    heights = [corners[np.isclose(corners[:, 0], at), 1] for at in x]
    return np.array([[h.min(), h.max()] for h in heights]).T


def test_arrows_follow_the_marginal_score_of_each_tilt_and_sigma(draw):
    axes = draw("sweep", "--columns a,b,c --standardize --v c=-0.5,0.5 --sigma 0.4,0.9")
    assert [ax.get_title() for ax in axes] == ["v[c] = -0.5", "v[c] = 0.5", "", ""]
    assert [ax.get_xlabel() for ax in axes] == ["", "", "a (standardised)", "a (standardised)"]
    assert [ax.get_ylabel() for ax in axes] == ["c (standardised)", ""] * 2
    for ax, (sigma, v) in zip(
        axes, [(0.4, -0.5), (0.4, 0.5), (0.9, -0.5), (0.9, 0.5)], strict=True
    ):
        assert [text.get_text() for text in ax.texts] == [f"σ = {sigma}"]
        [arrows] = [c for c in ax.collections if isinstance(c, Quiver)]
        points = arrows.get_offsets()
        assert len(points) > 100 and (points.min(0) < -2).all() and (points.max(0) > 2).all()
        score = naive.score(Z[:, [0, 2]], points, sigma, v=[0, v])
        # Lengths are levelled off, so only the directions are the score's.
        turn = (arrows.U + 1j * arrows.V) / (score @ [1, 1j])
        assert_allclose(np.angle(turn), 0, atol=1e-6)


def test_one_column_gets_a_line_that_is_grey_where_samples_are_few(draw):
    [ax] = draw("sweep", "--columns b --v b=0.3 --s 0.1 --sigma 0.2")
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("b", "score")
    assert ax.get_title() == "v[b] = 0.3\ns = 0.1"
    *_, grey, dark = ax.lines
    x, (u, score) = X[:, 1], grey.get_data()
    assert_allclose(score, naive.score(x, u, 0.2, v=0.3, s=0.1), atol=1e-6)
    distances = (u[:, None] - np.sqrt(1 - 0.2**2) * x) / 0.2
    ess = 1 / (softmax(0.3 * x - 0.05 * x**2 - distances**2 / 2, axis=1) ** 2).sum(axis=1)
    assert ess.min() < 5 < ess.max()
    assert_array_equal(dark.get_ydata(), np.where(ess < 5, np.nan, score))


def test_means_have_bands_and_the_unreliable_tilt_is_marked(draw):
    axes = draw("summary", "--columns a --report b --standardize --v a=0,0.3,9")
    labels = [(ax.get_xlabel(), ax.get_ylabel()) for ax in axes]
    assert labels == [("v on a", "mean of a"), ("v on a", "mean of b")]
    v = np.array([0, 0.3, 9])
    weights = softmax(v[:, None] * Z[:, 0], axis=1)
    for ax, x in zip(axes, X.T, strict=False):
        mean = weights @ x
        error = np.linalg.norm(weights * (x - mean[:, None]), axis=1)
        curve, hollow = ax.lines
        assert_allclose(curve.get_xydata(), np.column_stack([v, mean]))
        assert_allclose(hollow.get_xydata(), [[9, mean[2]]])
        low, high = outline(ax.collections[0], v[:2])
        assert_allclose([mean[:2] - low, high - mean[:2]], [2 * error[:2]] * 2, rtol=0.01)
        [shade] = ax.patches
        corners = shade.get_patch_transform().transform(shade.get_path().vertices)
        assert_allclose([corners[:, 0].min(), corners[:, 0].max()], [4.65, 9])


def curves(ax):
    """Give the lines, without the hollow marks that follow each."""
    return ax.lines[::2]


def test_the_command_draws_a_line_for_each_s_even_if_s_has_more_values(draw):
    [ax] = draw("summary", "--columns c --v c=0,0.2 --s 0,0.1,0.2")
    assert ax.get_xlabel() == "v on c"
    assert [text.get_text() for text in ax.get_legend().texts] == ["s = 0", "s = 0.1", "s = 0.2"]
    x, v = X[:, 2], np.array([0, 0.2])
    for line, s in zip(curves(ax), [0, 0.1, 0.2], strict=True):
        means = softmax(v[:, None] * x - s * x**2 / 2, axis=1) @ x
        assert_allclose(line.get_xydata(), np.column_stack([v, means]))


T = np.linspace(-1, 1, 5)


@pytest.mark.parametrize("s", [[0, 1], np.linspace(0, 2, 9)], ids=["two", "many"])
@pytest.mark.parametrize(
    ("v", "label", "places"),
    [
        (np.outer(T, [1, 0]), "v on x0", T),
        (np.outer(T, [1, -2]), "v on x0, with v on x1", T),
        (np.column_stack([T, T**3 + T**2 / 3]), "tilt, for each s", np.arange(5)),
    ],
    ids=["axis", "direction", "scattered"],
)
def test_a_product_of_tilts_has_a_line_for_each_s(v, label, places, s):
    result = GaussianMixture([[0, 0]], variances=[1]).summary(v=v[:, None], s=s)
    ax = plot.summary(result, ax=Figure().subplots())
    assert ax.get_xlabel() == label and len(ax.get_legend().texts) == min(len(s), 6)
    assert len({str(line.get_color()) for line in curves(ax)}) == len(s)
    for line, each in zip(curves(ax), s, strict=True):
        assert_allclose(line.get_xydata(), np.c_[places, v[:, 0] / (1 + each)], atol=1e-12)


def test_lines_of_s_alone_of_both_together_and_of_log_ratios():
    model, s = ScoreEstimator(X[:, 2]), np.array([0, 0.1, 0.2])
    ratios = np.outer([0, 0.1], X[:, 2])[:, None]
    for tilts, label, count in [
        ({"s": s}, "s", 1),
        ({"v": -s, "s": s}, "v on x0, with s", 1),
        ({"log_ratio": ratios[:, 0]}, "tilt", 1),
        ({"log_ratio": ratios, "s": s}, "tilt, for each s", 3),
    ]:
        ax = plot.summary(model.summary(**tilts), ax=Figure().subplots())
        assert (ax.get_xlabel(), len(curves(ax))) == (label, count)


def test_new_points_lie_over_the_data_in_the_units_of_the_file(draw):
    [ax] = draw("sample", "--columns a,b,c --standardize --v c=1 -n 50 --steps 5 --out p.npy")
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("a", "c")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["data", "samples"]
    data, points = (marks.get_offsets() for marks in ax.collections)
    assert_allclose(data, X[:, [0, 2]])
    assert_array_equal(points, np.load("p.npy")[:, [0, 2]])


def test_roll_shows_each_class_its_gradient_and_the_thresholds(draw):
    [ax] = draw("roll", "--scores total --labels y --alpha 0.05,0.2")
    scores, labels = X[:, 1] + X[:, 2], X[:, 2] > 1
    expected = roll.loss(scores, labels, [0.05, 0.2])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("score", "density")
    legend = [text.get_text() for text in ax.get_legend().get_texts()]
    assert legend == ["negatives", "positives", "threshold"]
    dashed = [line.get_xdata()[0] for line in ax.lines if line.get_linestyle() == "--"]
    assert_allclose(dashed, expected.threshold)
    classes = zip([~labels, labels], expected.bandwidths, ax.collections, ax.patches, strict=True)
    for rows, h, band, steps in classes:
        x = np.unique(band.get_paths()[0].vertices[:, 0])[::16]
        # A Gaussian kernel with the logistic one's variance.
        density = norm.pdf(x[:, None], scores[rows], h * np.pi / np.sqrt(3)).mean(axis=1)
        assert_allclose(outline(band, x)[1], density, atol=2e-3)
        depths, edges, _ = steps.get_data()
        pull = np.histogram(scores[rows], edges, weights=np.abs(expected.grad[rows]))[0]
        assert_allclose(depths / depths.min(), pull / pull.max(), atol=1e-9)
