"""Everything that takes PyTorch tensors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import MIXTURE

import mcscore
from mcscore import roll

torch = pytest.importorskip("torch")
from mcscore.roll.torch import RollLoss  # noqa: E402

SCORES = torch.from_numpy(np.random.default_rng(0).standard_normal(24))
LABELS = torch.arange(24) % 3 == 0


def gaussian_denoiser(u, sigma):
    """The denoiser of N(0, I)."""
    sigma = torch.as_tensor(sigma, dtype=torch.float64, device=u.device)
    return (1 - sigma**2).sqrt().reshape(-1, 1).to(u) * u


@pytest.mark.parametrize("fix", ["fpr", "fnr"])
def test_gradcheck(fix):
    loss = RollLoss([0.1, 0.3], bandwidth=(0.3, 0.5), fix=fix)
    assert torch.autograd.gradcheck(lambda x: 3 * loss(x, LABELS), SCORES.clone().requires_grad_())


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_any_float_type(dtype):
    scores, weights = SCORES.to(dtype)[:, None].requires_grad_(), torch.linspace(1, 2, 24)
    value = RollLoss(0.1)(scores, LABELS, weights)
    value.backward()
    expected = roll.loss(
        scores.detach().double().numpy(), LABELS.numpy(), 0.1, weights=weights.numpy()
    )
    assert value.dtype == dtype and value.shape == ()
    assert value == torch.tensor(expected.value, dtype=dtype)
    assert torch.equal(scores.grad, torch.from_numpy(expected.grad).to(dtype))


def test_one_class_gives_zero_and_one_warning():
    scores, loss = SCORES.clone().requires_grad_(), RollLoss()
    with pytest.warns(UserWarning, match="no positives") as caught:
        values = [loss(scores, torch.zeros(24)) for _ in range(2)]
    sum(values).backward()
    assert len(caught) == 1 and values == [0, 0] and not scores.grad.any()
    with pytest.raises(ValueError, match="labels must be"):
        loss(scores, torch.arange(24))
    with pytest.raises(ValueError, match="alpha"):
        RollLoss(2)


@pytest.mark.parametrize("convention", ["vp", "ve", "flow"])
def test_map_keeps_autograd(convention):
    inputs = SCORES.reshape(12, 2), torch.linspace(0.1, 0.9, 12), torch.ones(2), torch.tensor(0.5)
    inputs = [value.double().clone().requires_grad_() for value in inputs]
    assert torch.autograd.gradcheck(lambda *a: mcscore.map_query(*a, convention=convention), inputs)
    expected = mcscore.map_query(
        *(value.detach().numpy() for value in inputs), convention=convention
    )
    for found, wanted in zip(
        mcscore.map_query(*inputs, convention=convention), expected, strict=True
    ):
        assert_allclose(found.detach(), wanted)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_map_keeps_type_and_device(device):
    u, sigma = torch.ones(5, 3, 4, device=device), torch.full((5, 1, 1), 0.5, device=device)
    moved, level = mcscore.map_query(u, sigma, np.ones((3, 4)), 0.5)
    for found, given in [(moved, u), (level, sigma)]:
        assert (found.shape, found.dtype, found.device) == (given.shape, given.dtype, given.device)
    assert type(mcscore.map_query(u, 0.5, 1.0)[1]) is float


def test_float32_at_pure_noise():
    found = mcscore.tilt_denoiser(gaussian_denoiser, [1.0, -2.0])(torch.zeros(3, 2), torch.ones(3))
    assert_allclose(found, [[1, -2]] * 3, rtol=1e-3)


@pytest.mark.parametrize("method", ["ode", "sde"])
def test_sampler_stays_in_pytorch(method):
    noise = torch.randn(5000, 2, generator=torch.Generator().manual_seed(0), requires_grad=True)
    denoiser = mcscore.tilt_denoiser(gaussian_denoiser, [2.0, 0.0], 1.0)
    points = mcscore.reverse_diffusion(denoiser, noise.shape, method=method, noise=noise, rng=0)
    assert points.dtype == torch.float32 and points.requires_grad
    assert_allclose(points.detach().mean(0), [1, 0], atol=0.04)
    assert_allclose(points.detach().var(0), 0.5, atol=0.04)


def test_models_take_tensors_and_leave_threads_alone():
    x, threads = SCORES.reshape(12, 2), torch.get_num_threads()
    assert_allclose(
        mcscore.ScoreEstimator(x).score(x, 0.5), mcscore.naive.score(x.numpy(), x.numpy(), 0.5)
    )
    assert_allclose(MIXTURE.sample(12, noise=x), MIXTURE.sample(12, noise=x.numpy()))
    assert torch.get_num_threads() == threads


def test_half_precision_keeps_a_wider_state():
    def denoiser(u, sigma):  # of N(0, 1/4)
        assert u.dtype == torch.bfloat16
        return u.float() * (0.25 * (1 - sigma**2) ** 0.5 / (0.25 + 0.75 * sigma**2))

    noise = torch.randn(2000, generator=torch.Generator().manual_seed(0)).bfloat16()
    points = mcscore.reverse_diffusion(denoiser, 2000, steps=1000, noise=noise)
    assert points.dtype == torch.bfloat16
    assert_allclose(points.float(), 0.5 * noise.float(), atol=0.02)


def test_a_path_of_tensors():
    noise = SCORES.reshape(12, 2).clone().requires_grad_()
    for denoiser, graph in [(gaussian_denoiser, True), (MIXTURE.denoise, False)]:
        *_, path = mcscore.reverse_diffusion(
            denoiser, (12, 2), steps=3, noise=noise, return_path=True
        )
        assert path.shape == (4, 12, 2) and path.requires_grad == graph


def test_reach_keeps_autograd_and_plain_levels():
    def f(u, sigma):  # not Gaussian, so that the hand-over level matters
        kinds.add(type(sigma))
        return torch.tanh(u / (1 + sigma**2))

    def steered(u, v, s):
        return mcscore.tilt_denoiser(f, v, s, convention="ve", reach=1)(u, 5.0)

    inputs = SCORES[:4].reshape(2, 2), SCORES.new_tensor([0.5, 0.2]), SCORES.new_tensor(0.1)
    kinds = set()
    steered(*inputs)
    assert kinds == {float}
    inputs = [value.clone().requires_grad_() for value in inputs]
    assert torch.autograd.gradcheck(steered, inputs, check_forward_ad=True)
    (slope,) = torch.autograd.grad(steered(*inputs).sum(), inputs[1], create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        slope.sum().backward()


def test_a_move_and_a_cast_are_never_one_step():
    """The meta device stands for an Apple GPU, which can neither hold nor copy to float64."""
    from torch.overrides import TorchFunctionMode

    from mcscore._validation.tensors import like

    class NoDouble(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function is torch.Tensor.to and args[0].is_meta and args[1] == torch.device("cpu"):
                return torch.ones(args[0].shape, dtype=args[0].dtype)
            found = function(*args, **kwargs or {})
            assert not (torch.is_tensor(found) and found.is_meta and found.dtype == torch.float64)
            return found

    on_gpu, on_cpu = torch.ones(3, device="meta"), torch.ones(3, dtype=torch.float64)
    with NoDouble():
        assert torch.equal(like(on_gpu, on_cpu), on_cpu)
        assert like(on_cpu, on_gpu).dtype == torch.float32
