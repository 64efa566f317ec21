"""RollLoss under PyTorch's compiler, transforms and mixed precision."""

import warnings

import numpy as np
import pytest

from mcscore import ReliabilityWarning, roll

torch = pytest.importorskip("torch")
from mcscore.roll.torch import RollLoss  # noqa: E402

FEATURES = torch.from_numpy(np.random.default_rng(0).standard_normal((60, 3)))
LABELS = torch.arange(60) % 3 == 0
START = torch.tensor([1.0, -0.5, 0.2], dtype=torch.float64)


def model_loss(parameters):
    return RollLoss(0.2, bandwidth=0.5)(torch.tanh(FEATURES @ parameters), LABELS)


def by_backward(function):
    parameters = START.clone().requires_grad_()
    value = function(parameters)
    value.backward()
    return value.detach(), parameters.grad


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_compiled(backend):
    criterion = RollLoss([0.1, 0.2])

    def step(parameters):
        return 2 * criterion(torch.tanh(FEATURES @ parameters), LABELS)

    torch.compiler.reset()
    torch.testing.assert_close(by_backward(torch.compile(step, backend=backend)), by_backward(step))


@pytest.mark.parametrize(
    "derivative",
    [
        torch.func.grad(model_loss),
        torch.func.jacrev(model_loss),
        torch.func.jacfwd(model_loss),
        lambda x: torch.stack(
            [torch.autograd.functional.jvp(model_loss, x, v)[1] for v in torch.eye(3).double()]
        ),
    ],
)
def test_first_derivatives_agree(derivative):
    torch.testing.assert_close(derivative(START), by_backward(model_loss)[1])


def test_scores_and_loss_may_change_in_place():
    def in_place(parameters):
        scores = torch.tanh(FEATURES @ parameters).clone()
        value = RollLoss(0.2, bandwidth=0.5)(scores, LABELS)
        scores.zero_()
        return value.add_(1)

    torch.testing.assert_close(by_backward(in_place)[1], by_backward(model_loss)[1])


def gradient_penalty(parameters):
    parameters = parameters.clone().requires_grad_()
    (grad,) = torch.autograd.grad(model_loss(parameters), parameters, create_graph=True)
    grad.square().sum().backward()


@pytest.mark.parametrize(
    "second",
    [
        lambda x: torch.autograd.functional.hessian(model_loss, x),
        lambda x: torch.autograd.functional.hvp(model_loss, x, x),
        gradient_penalty,
        torch.func.hessian(model_loss),
        torch.func.jacrev(torch.func.jacrev(model_loss)),
        torch.func.jacrev(torch.func.jacfwd(model_loss)),
        torch.func.jacfwd(torch.func.jacfwd(model_loss)),
    ],
)
def test_second_derivatives_raise(second):
    with pytest.raises(RuntimeError, match="RollLoss has no second derivative"):
        second(START)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_gives_float32_and_finite_scaled_gradients(dtype):
    parameters = START.float()[:, None].requires_grad_()
    with torch.autocast("cpu", dtype):
        scores = FEATURES.float() @ parameters
        value = RollLoss(0.2, bandwidth=0.5)(scores, LABELS)
        assert RollLoss(bandwidth=0.5)(scores.double(), LABELS).dtype == torch.float64
    assert scores.dtype == dtype and value.dtype == torch.float32
    (grad,) = torch.autograd.grad(2.0**16 * value, scores)
    expected = roll.loss(scores, LABELS, 0.2, bandwidth=0.5)
    assert value.item() == pytest.approx(expected.value, rel=1e-7)
    torch.testing.assert_close(grad, torch.from_numpy(2.0**16 * expected.grad).to(dtype))


def test_each_warning_is_given_once():
    criterion, scores = RollLoss(bandwidth=0.3), FEATURES[:, 0] - 30 * LABELS
    with pytest.warns(UserWarning) as caught:
        for _ in range(2):
            criterion(scores, LABELS)
            criterion(scores, torch.zeros(60))
    assert [warning.category for warning in caught] == [ReliabilityWarning, UserWarning]
    assert {warning.filename for warning in caught} == {__file__}


def trained_rate(apart, start, weights=None, optimizer=torch.optim.Adam, rate=0.05, **options):
    """Give the true-positive rate after training, and that of the best direction."""
    features, labels = np.random.default_rng(0).standard_normal((1000, 2)), np.arange(1000) < 100
    features[labels, 0] += apart
    parameters = torch.tensor(start, dtype=torch.float64, requires_grad=True)
    steps, criterion = optimizer([parameters], lr=rate), RollLoss(0.05, **options)
    for _ in range(120):
        steps.zero_grad()
        criterion(torch.from_numpy(features) @ parameters, labels, weights).backward()
        steps.step()
    return [roll.tpr_at_fpr(labels, features @ w) for w in (parameters.detach().numpy(), [1, 0])]


@pytest.mark.parametrize("start", [[-0.7, 0.1], [-0.3, -0.6], [-2, 0]])
@pytest.mark.parametrize(
    ("apart", "options"),
    [
        (6, {}),
        (2, {}),
        (50, {"bandwidth": "silverman"}),
        (6, {"fix": "fnr"}),
        (6, {"weights": np.random.default_rng(1).exponential(size=1000)}),
        (6, {"optimizer": torch.optim.SGD, "rate": 2}),
    ],
)
def test_training_recovers_from_a_wrong_way_start(apart, start, options):
    found, best = trained_rate(apart, start, **options)
    assert found >= best - 0.03


@pytest.mark.parametrize("fix", ["fpr", "fnr"])
@pytest.mark.parametrize("size", [1e-6, 1, 1e6])
def test_only_a_stalling_gradient_is_changed(fix, size, rng):
    labels = np.arange(2000) < 400
    for apart in (-20, -4, 0, 1, 3, 20):
        scores = torch.tensor(size * rng.normal(apart * labels), requires_grad=True)
        (value := RollLoss(fix=fix)(scores, labels)).backward()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ReliabilityWarning)
            plain, grad = roll.loss(scores, labels, fix=fix), scores.grad.numpy()
        assert value.item() == plain.value
        assert (grad[labels] <= 0).all() and (grad[~labels] >= 0).all()
        if apart < 0:
            assert grad[~labels].sum() * size * -apart > 0.01
        else:
            np.testing.assert_array_equal(grad, plain.grad)
