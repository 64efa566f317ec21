"""Carrying a network's samples to a tilt, against closed forms."""

import warnings
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mcscore

torch = pytest.importorskip("torch")
from mcscore.torch import Network  # noqa: E402

torch.set_num_threads(1)  # which is faster for networks this small
ALPHAS = {"vp": lambda s: (1 - s**2) ** 0.5, "ve": lambda s: 1, "flow": lambda s: 1 - s}
WIDE, AXES = np.geomspace(50, 0.05, 48), np.eye(48)


def gaussian(variances, convention="vp", asked=None, **options):
    def denoise(u, sigma, mean=0):
        if asked is not None:
            asked.append((u, sigma))
        alpha, spread = ALPHAS[convention](sigma), torch.tensor(variances)
        return mean + alpha * spread / (alpha**2 * spread + sigma**2) * (u - alpha * mean)

    return Network(denoise, len(variances), "denoised", convention, **options)


def balanced(d):
    """Give noise with a mean of exactly 0, and a covariance of exactly 1."""
    return d**0.5 * torch.cat([torch.eye(d), -torch.eye(d)])


@pytest.mark.parametrize("convention", ALPHAS)
@pytest.mark.parametrize(
    ("v", "s"),
    [
        (AXES[0], 0),
        (10 * AXES[-1], 0),
        (10 * AXES[-1] + 0.03 * AXES[0], 0),
        (WIDE**-0.5, 0),
        (WIDE**0.5 / 4, 0.25),
        (4 * WIDE**0.5, 4),
    ],
)
def test_every_direction_keeps_its_spread(convention, v, s):
    points = gaussian(WIDE, convention).tilt(v, s).sample(96, steps=40, noise=balanced(48)).numpy()
    variances = 1 / (1 / WIDE + s)
    assert np.abs((points.mean(0) - variances * v) / variances**0.5).max() < 0.15
    assert_allclose(points.std(0), variances**0.5, rtol=0.05)


@pytest.mark.parametrize("convention", ALPHAS)
@pytest.mark.parametrize("method", ["ode", "sde"])
def test_a_tilt_only_shifts_a_gaussians_samples(convention, method):
    asked, means = [], torch.arange(12.0).reshape(6, 2) / 10
    net = gaussian([4, 0.5], convention, asked)
    options = {"method": method, "steps": 20, "rng": 0, "return_path": True, "mean": means}
    before, levels, _ = net.sample(6, **options)
    asked.clear()
    after, _, path = net.tilt([1, -6]).sample(6, **options)
    assert_allclose(after - before, [[4, -3]] * 6, atol=0.01)
    assert path.shape == (21, 6, 2) and len(asked) <= 21 + 11
    assert all(np.isclose(sigma, levels, rtol=1e-9).any() for _, sigma in asked)


def test_a_posterior_is_the_exact_map():
    net = Network(lambda u, sigma: sigma * u, (100,), sigma_min=0.01, sigma_max=0.99998)
    for posterior in net.tilt(4 * torch.ones(100), 4), net.observe(torch.ones(100), 0.5):
        points = posterior.sample(200, noise=balanced(100))
        assert_allclose([points.mean(), points.std()], [0.8, 0.2**0.5], atol=0.005)


def test_an_observation_commutes_and_is_never_out_of_reach():
    asked, y, v = [], [40.0, -9.0], [3, 1]
    net, exact = (
        gaussian([4, 0.5], asked=asked),
        mcscore.GaussianMixture([[0, 0]], variances=[[4, 0.5]]),
    )
    u, wanted = balanced(2).double(), exact.observe(y, 3).tilt(v, 0.1)
    assert_allclose(net.observe(y, 3).denoise(u, 0.999), exact.observe(y, 3).denoise(u, 0.999))
    assert len(asked) == 1
    first, second = net.observe(y, 3).tilt(v, 0.1), net.tilt(v, 0.1).observe(y, 3)
    assert_allclose(first.score(u, 0.99), wanted.score(u, 0.99), atol=1e-5)
    assert torch.equal(points := first.sample(4, noise=u), second.sample(4, noise=u))
    assert_allclose(points.mean(0), wanted.means[0], atol=1e-3)


@pytest.mark.parametrize("sigmas", [[80.0], [80, 20, 5], [80, 20, 5, 0], [80, 5, 0.1, 0]])
def test_levels_that_miss_the_hand_over(sigmas):
    asked = []
    net, options = gaussian([1, 0.5], "ve", asked), {"noise": balanced(2), "sigmas": sigmas}
    points, levels, path = net.tilt([3, 0]).sample(4, return_path=True, **options)
    assert max(u.abs().max() / (1 + sigma) for u, sigma in asked) < 5
    assert_allclose(points - net.sample(4, **options), [[3, 0]] * 4, atol=1e-3)
    assert levels.tolist() == sigmas and len(path) == len(sigmas)


def test_given_levels_are_as_in_reverse_diffusion():
    net, options = gaussian([1, 0.5]), {"sigmas": [0.99, 0.7, 0.2, 0], "return_path": True}
    wanted = mcscore.reverse_diffusion(net.denoise, (4, 2), noise=balanced(2), **options)
    for found, part in zip(net.sample(4, noise=balanced(2), **options), wanted, strict=True):
        assert_allclose(found, part)


def test_mode_weights_of_a_ring(example):
    ring = example("steer_denoiser")
    means = torch.tensor(ring.RING.means).float()

    def denoise(u, sigma):
        center = torch.softmax(u @ means.T / (0.03 + sigma**2), 1) @ means
        return center + 0.03 / (0.03 + sigma**2) * (u - center)

    noise = torch.special.ndtri(torch.quasirandom.SobolEngine(2, True, 0).draw(1024))
    for size, most in [(0.5, 0.02), (1, 0.02), (2, 0.1), (3, 0.1)]:
        points = Network(denoise, 2, "denoised", "ve").tilt([size, 0]).sample(1024, noise=noise)
        assert ring.total_variation(points, ring.RING.tilt([size, 0])) < most


def quantiles(n):
    """Give n starts in one dimension, evenly through the normal distribution."""
    return torch.special.ndtri((torch.arange(n)[:, None] + 0.5) / n)


def two_modes(apart, convention):
    def denoise(u, sigma):
        alpha = ALPHAS[convention](sigma)
        total = alpha**2 / 4 + sigma**2
        center = apart * torch.tanh(alpha * apart * u / total)
        return center + alpha / 4 / total * (u - alpha * center)

    return Network(denoise, 1, "denoised", convention)


@pytest.mark.parametrize(("convention", "method"), [("vp", "ode"), ("ve", "sde"), ("flow", "ode")])
@pytest.mark.parametrize(("apart", "v"), [(4, 0.3), (4, 1), (4, 3), (10, 0.3), (10, 1)])
def test_weights_of_modes_that_are_far_apart(convention, method, apart, v):
    noise = quantiles(400)
    net = two_modes(apart, convention).tilt(v)
    points = net.sample(400, method=method, steps=40, noise=noise, rng=0)
    assert (points > 0).float().mean() == pytest.approx(1 / (1 + np.exp(-2 * apart * v)), abs=0.03)


def mode_at_zero(weight, **options):
    """Give modes at 0 and ``apart``, of which the second has this weight."""

    def denoise(u, sigma, apart=8):
        total, odds = 0.25 + sigma**2, np.log(weight / (1 - weight))
        center = apart * torch.sigmoid(odds + apart * (u - apart / 2) / total)
        return center + 0.25 / total * (u - center)

    return Network(denoise, 1, "denoised", "ve", **options)


def test_a_lone_point_leaves_a_mode_at_zero():
    def sample(noise):
        return mode_at_zero(0.5).tilt(1.0).sample(1, steps=40, noise=noise)

    starts = torch.tensor([-2.0, -1.5, -1.0]).reshape(3, 1, 1)  # the tilt leaves 0.03% at 0
    assert all(sample(noise) > 4 for noise in starts)
    assert torch.func.jvp(sample, (starts[0],), (starts[0],))[0] > 4


def test_lone_points_reach_a_lesser_mode_as_a_batch_does():
    net = mode_at_zero(0.1).tilt(1.0)
    noise = quantiles(25)
    alone = torch.cat([net.sample(1, steps=30, noise=start) for start in noise.split(1)])
    assert (alone > 4).sum() >= (net.sample(25, steps=30, noise=noise) > 4).sum() >= 22


@pytest.mark.parametrize("apart", [4, 4.5, 5])
def test_stages_go_on_once_they_have_begun(apart):
    noise = quantiles(200)
    points = mode_at_zero(0.1).tilt(2.0).sample(200, noise=noise, apart=apart)
    wanted = 1 / (1 + 9 * np.exp(-2 * apart))
    assert (points > apart / 2 + 0.5).float().mean() == pytest.approx(wanted, abs=0.07)


@pytest.mark.parametrize("conditions", [{}, {"apart": 8}, {"apart": torch.full((100, 1), 8)}])
def test_a_rare_mode_that_the_tilt_favours(conditions):
    noise = quantiles(100)
    with pytest.warns(mcscore.ReliabilityWarning, match="rare and far off"):
        mode_at_zero(0.01).tilt(1.0).sample(100, steps=40, noise=noise, **conditions)
    points = mode_at_zero(0.01, reach=8).tilt(1.0).sample(100, steps=40, noise=noise)
    assert (points > 4).float().mean() == pytest.approx(1 / (1 + 99 * np.exp(-8)), abs=0.03)


def test_a_moderate_tilt_does_not_empty_the_lesser_mode():
    noise = quantiles(400)
    points = two_modes(4, "vp").tilt(0.4).sample(400, noise=noise)
    assert (points < 0).float().mean() == pytest.approx(1 / (1 + np.exp(3.2)), abs=0.01)


def test_points_under_different_conditions_are_not_taken_for_modes():
    def denoise(u, sigma, variance):
        return variance / (variance + sigma**2) * u

    variance = torch.tensor([[1.0], [4.0]])
    net, options = Network(denoise, 1, "denoised", "ve"), {"variance": variance, "steps": 20}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        points = net.tilt(2.0).sample(2, noise=torch.zeros(2, 1), **options)
    assert_allclose(points, 2 * variance, atol=0.02)


def test_gradients_pass_through_the_early_moves():
    def sample(v, s, noise):
        return two_modes(4, "vp").tilt(v, s).sample(2, steps=12, noise=noise)

    inputs = [torch.tensor(x).double().requires_grad_() for x in (1, 0.01, [[-1], [1]])]
    assert torch.autograd.gradcheck(sample, inputs, eps=1e-4, atol=1e-3, fast_mode=True)


def test_gradients_hold_in_directions_that_the_tilt_leaves_alone():
    def moments(v, s, y, noise):
        points = gaussian([30, 0.5]).tilt(v, s).observe(y, 10).sample(4, steps=40, noise=noise)
        return points.mean(0)

    inputs = torch.tensor([0, 5.0]), torch.tensor(0.01), torch.zeros(2), balanced(2)
    by_v, by_s, by_y, by_noise = torch.autograd.functional.jacobian(moments, inputs)
    variances = 1 / (1 / np.array([30, 0.5]) + 0.02)
    assert_allclose(by_v, np.diag(variances), rtol=0.01, atol=1e-3)
    assert_allclose(by_y, np.diag(variances) / 100, rtol=0.01, atol=1e-3)
    assert_allclose(by_s, -(variances**2) * [0, 5], rtol=0.01, atol=1e-3)
    assert_allclose(by_noise.sum(1), np.diag(variances**0.5), rtol=0.03, atol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(dtype):
    asked, noise = [], balanced(2).to(dtype)
    net = gaussian([1, 0.5], asked=asked)
    points = net.tilt([3, 1]).sample(4, steps=20, noise=noise)
    denoised = mcscore.tilt_denoiser(net.denoise, [3, 1])(0 * noise, 0.99)
    assert {points.dtype, denoised.dtype, *(u.dtype for u, _ in asked)} == {dtype}
    assert_allclose(points.float().mean(0), [3, 0.5], atol=0.1)
    assert_allclose(denoised.float(), [[2.94, 0.495]] * 4, atol=0.1)


class Rounded(torch.nn.Linear):
    """The wide Gaussian, as a module with bfloat16 at both ends."""

    def __init__(self, predicts):
        super().__init__(1, 1, dtype=torch.bfloat16)
        self.predicts = predicts

    def forward(self, u, sigma):
        factor = WIDE if self.predicts == "denoised" else sigma
        return (u.bfloat16() * torch.tensor(factor / (WIDE + sigma**2))).bfloat16()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("v", [AXES[0], 3 * AXES[0], WIDE**-0.5])
def test_half_precision_warns_where_it_spoils_the_move(dtype, v):
    noise = torch.randn(32, 48, generator=torch.Generator().manual_seed(0)).to(dtype)
    net = Network(Rounded("denoised"), 48, "denoised", "ve")
    with pytest.warns(mcscore.ReliabilityWarning, match="half precision"):
        net.tilt(v).sample(32, steps=20, noise=noise)
    before, after = (net.tilt(v).sample(32, steps=20, noise=noise) for v in (0, 10 * AXES[-1]))
    assert_allclose((after - before).float()[:, -1], 0.5, atol=0.03)  # with no warning


def test_half_precision_is_seen_in_the_result_or_the_weights():
    class Widened(Rounded):
        def forward(self, u, sigma):
            return super().forward(u, sigma).float()

    def plain(u, sigma):
        return Rounded("denoised")(u, sigma)

    u, v = torch.zeros(2, 48), 3 * AXES[0]
    for steered in [
        Network(Widened("denoised"), 48, "denoised", "ve").tilt(v).denoise,
        Network(plain, 48, "denoised", "ve").tilt(v).denoise,
        mcscore.tilt_denoiser(plain, v, convention="ve", reach=2),
    ]:
        with pytest.warns(mcscore.ReliabilityWarning, match="half precision"):
            steered(u + 150 * torch.eye(48)[0], 2.0)


@pytest.mark.filterwarnings("ignore::mcscore.ReliabilityWarning")
def test_rounding_the_state_does_not_spoil_a_prediction_of_the_noise():
    net = Network(Rounded("noise"), 48, "noise", "ve")
    before, after = (net.tilt(v).sample(64, steps=20, rng=0)[:, 0] for v in (0, 3 * AXES[0]))
    assert ((after.float() - before - 150) / 50**0.5).square().mean().sqrt() < 0.15


@pytest.mark.parametrize("name", ["denoise", "score"])
def test_a_networks_method_brings_its_reach(name):
    def calls(f, **options):
        asked.clear()
        wrap(f, [3, 0], **options)(balanced(2), 0.99)
        return len(asked)

    asked, wrap = [], mcscore.tilt_denoiser if name == "denoise" else mcscore.tilt_score
    method = getattr(gaussian([1, 0.5], asked=asked), name)
    assert calls(method) == calls(partial(method, mean=0)) == calls(method, reach=2) > 1
    assert calls(method, reach=None) == calls(lambda *query: method(*query)) == 1
    assert calls(getattr(gaussian([1, 0.5], asked=asked, reach=None), name)) == 1


def test_shifted_points_keep_to_the_clip():
    net = Network(lambda u, sigma: u / (1 + sigma**2), 2, "denoised", "ve", clip=(-1, 1)).tilt(3)
    assert (
        net.denoise(9 * balanced(2), 2.0).max() == 1 == net.sample(99, sigmas=[9, 2], rng=0).max()
    )


def test_sampling_warns_once_if_it_cannot_settle():
    net = Network(lambda u, sigma: u, 2, "denoised", "ve").tilt(3)  # of a flat density
    with pytest.warns(mcscore.ReliabilityWarning, match="did not settle") as caught:
        assert net.sample(3, steps=20, rng=0).isfinite().all()
    assert len(caught) == 1
