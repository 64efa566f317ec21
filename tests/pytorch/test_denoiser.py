"""`Denoiser`'s derivatives, against finite differences and PyTorch's own autograd."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import MIXTURE

import mcscore
from mcscore import GaussianMixture, ScoreEstimator

torch = pytest.importorskip("torch")
from mcscore.torch import Denoiser  # noqa: E402

RNG = np.random.default_rng(0)
X = RNG.standard_normal((300, 2))
MODELS = {
    "dense": lambda: ScoreEstimator(X, weights=np.arange(300), method="dense"),
    "tree": lambda: ScoreEstimator(X, method="tree"),
    "pruned": lambda: ScoreEstimator(X, method="pruned"),
    "gradients": lambda: ScoreEstimator(X, grad_log_p=-(X**3)),
    "mixture": lambda: MIXTURE,
    "diagonal": lambda: GaussianMixture(X[:3], variances=X[3:6] ** 2),
}
U = torch.from_numpy(RNG.standard_normal((6, 2)))
SIGMA = torch.linspace(0.2, 0.9, 6, dtype=torch.float64)
F = Denoiser(ScoreEstimator(X, method="dense"))


def by_softmax(x, u, sigma, alpha):
    center = x.mean(0)
    y, point = x - center, u - alpha * center
    logs = alpha * (point @ y.T - alpha * y.square().sum(1) / 2) / sigma**2
    return center + logs.softmax(1) @ y


@pytest.mark.parametrize("tilted", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_gradcheck(name, tilted):
    model = MODELS[name]().tilt([0.7, -0.3], 0.5) if tilted else MODELS[name]()
    f = Denoiser(model, "flow" if tilted else "vp")
    for field in (f, f.score, f.log_density):
        assert torch.autograd.gradcheck(
            lambda u, field=field: field(u, SIGMA),
            U.clone().requires_grad_(),
            check_forward_ad=True,
            check_batched_grad=False,
        )


@pytest.mark.parametrize("queries", [1, 30])
@pytest.mark.parametrize("sigma", [0.02, 0.6, 5.0])
@pytest.mark.parametrize(
    ("d", "method", "dtype"),
    [(d, method, "float64") for d in (9, 41, 211) for method in ("dense", "pruned")]
    + [(9, "dense", "float32"), (211, "dense", "float32")],
)
def test_products_match_autograd(d, method, dtype, sigma, queries):
    rng = np.random.default_rng(d)
    # Near pairs in a flat cloud, so that several samples count at every level.
    x = rng.standard_normal((1500, 3)) @ rng.standard_normal((3, d)) + 7
    x = torch.from_numpy(np.vstack([x, x + 0.02 * rng.standard_normal(x.shape) / d**0.5]))
    u = x[:queries] + sigma * torch.from_numpy(rng.standard_normal((queries, d)))
    g = 1e30 * torch.from_numpy(rng.standard_normal((queries, d)))
    f = Denoiser(ScoreEstimator(x, method=method, dtype=dtype), "ve")
    (found,) = torch.func.vjp(lambda u: f(u, sigma), u)[1](g)
    (wanted,) = torch.func.vjp(lambda u: by_softmax(x, u, sigma, 1), u)[1](g)
    tolerance = 1e-7 if dtype == "float64" else 2e-3
    assert_allclose(found, wanted, rtol=0, atol=tolerance * wanted.abs().max().item())


def test_a_mixture_has_derivatives_at_both_ends():
    f = Denoiser(MIXTURE)
    for sigma in (0.0, 1.0):
        for field in (f, f.score):
            assert torch.autograd.gradcheck(field, (U.clone().requires_grad_(), sigma))


def test_the_nearest_sample_has_no_slope():
    u = U.clone().requires_grad_()
    F(u, torch.tensor([0, 0.5] * 3)).sum().backward()
    assert not u.grad[::2].any() and u.grad[1::2].all()


def test_jacobians_in_both_modes_are_the_covariance():
    wanted = F.model.evaluate(U, 0.6, covariance=True).covariance * 0.8 / 0.36
    for jacobian in (torch.func.jacrev, torch.func.jacfwd):
        assert_allclose(torch.vmap(jacobian(lambda u: F(u, 0.6)))(U), wanted, atol=1e-12)
    twice_back = torch.autograd.functional.jvp(lambda u: F(u, 0.6), U, U)[1]
    assert_allclose(twice_back, np.einsum("mij,mj->mi", wanted, U), atol=1e-12)
    for outer, inner in itertools.product([torch.func.jacrev, torch.func.jacfwd], repeat=2):
        hessian = outer(inner(lambda u: F.log_density(u, 0.6)))(U[0])
        assert_allclose(hessian, (0.8 * wanted[0] - np.eye(2)) / 0.36, atol=1e-12)


def test_vmap_over_either_argument():
    assert_allclose(torch.vmap(F)(U, SIGMA), F(U, SIGMA))
    assert_allclose(torch.vmap(F, (None, 0))(U, SIGMA), F(U[None], SIGMA[:, None, None]))
    assert_allclose(torch.vmap(F.log_density, (1, None))(U.T, 0.5), F.log_density(U, 0.5))


@pytest.mark.parametrize("outer", ["jacrev", "jacfwd"])
@pytest.mark.parametrize("inner", ["jacrev", "jacfwd"])
def test_second_derivatives_raise(outer, inner):
    with pytest.raises(RuntimeError, match="no second derivative"):
        getattr(torch.func, outer)(getattr(torch.func, inner)(lambda u: F(u, 0.5)))(U[0])


def test_tracing_raises():
    with pytest.raises(RuntimeError, match="linearize"):
        torch.func.linearize(lambda u: F(u, 0.5), U)


def test_missing_derivatives_raise():
    u, sigma = U.clone().requires_grad_(), SIGMA.clone().requires_grad_()
    with pytest.raises(RuntimeError, match="no derivative in sigma"):
        F(u, sigma).sum().backward()
    with pytest.raises(RuntimeError, match="no derivative in sigma"):
        torch.func.jvp(lambda sigma: F(U, sigma), (SIGMA,), (SIGMA,))
    (slope,) = torch.autograd.grad(F(u, 0.5).sum(), u, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        slope.square().sum().backward()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_types_and_shapes(dtype):
    images = RNG.integers(0, 256, (50, 3, 4), np.uint8)
    model = ScoreEstimator(images, scale=1 / 127.5, shift=-1)
    f, u = Denoiser(model, "ve"), torch.ones(5, 3, 4, dtype=dtype, requires_grad=True)
    found = f(u, torch.full((5, 1, 1), 2.0))
    assert torch.equal(found, torch.from_numpy(model.denoise(u, 2, alpha=1)).to(dtype))
    found.clamp_(-1, 1).sum().backward()
    assert u.grad.dtype == dtype and u.grad.isfinite().all()
    assert f.log_density(u[0], 2).shape == () and f.score(u[:0], 2).shape == (0, 3, 4)


def test_infinite_gradients_pass_through():
    u = U.clone().requires_grad_()
    F(u, 0.5).backward(torch.tensor([[np.inf, 0]] + [[1, 0]] * 5, dtype=u.dtype))
    assert not u.grad[0].isfinite().any() and u.grad[1:].isfinite().all()


@pytest.fixture
def few_rounds(monkeypatch):
    """The compiler traces each round anew, and these moves need no more."""
    monkeypatch.setattr("mcscore._tilts.fixed_point._BLIND_ROUNDS", 2)


@pytest.mark.parametrize("wrap", ["none", "denoiser", "reach", "score"])
def test_transforms_and_the_compiler(wrap, few_rounds):
    v, exact = np.array([0.5, -1.0]), Denoiser(F.model.tilt([0.5, -1.0], 0.3))
    f, wanted = {
        "none": (exact, exact),
        "denoiser": (mcscore.tilt_denoiser(F, v, 0.3), exact),
        "reach": (mcscore.tilt_denoiser(F, torch.from_numpy(v), 0.3, reach=50), exact),
        "score": (mcscore.tilt_score(F.score, v, 0.3), exact.score),
    }[wrap]
    value, change = torch.func.jvp(lambda u: wanted(u, 0.5), (U,), (U,))
    assert_allclose(torch.vmap(f, (0, None))(U[:, None], 0.5)[:, 0], value)
    assert_allclose(torch.vmap(f)(U[:, None], SIGMA)[:, 0], wanted(U, SIGMA))
    assert_allclose(torch.func.jvp(lambda u: f(u, 0.5), (U,), (U,))[1], change)
    assert_allclose(torch.func.vjp(lambda u: f(u, 0.5), U)[1](U)[0], change)
    torch.compiler.reset()
    compiled, u = torch.compile(lambda *a: f(*a), backend="aot_eager"), U.clone().requires_grad_()
    compiled(u, 0.5).backward(U)
    assert_allclose(u.grad, change)
    assert_allclose(compiled(U, SIGMA), wanted(U, SIGMA))


def test_the_map_compiles_as_one_graph(few_rounds):
    g = mcscore.tilt_denoiser(lambda u, sigma: u * sigma[:, None], [1.0, 1.0], 0.3, reach=1)
    torch.compiler.reset()
    assert_allclose(torch.compile(g, fullgraph=True, backend="eager")(U, SIGMA), g(U, SIGMA))


def test_a_tilt_of_a_plain_score_refuses_its_backward_pass():
    u = U.clone().requires_grad_()
    found = mcscore.tilt_score(MIXTURE.score, [1, 0], 0.5)(u, 0.5)
    assert_allclose(found.detach(), MIXTURE.tilt([1, 0], 0.5).score(U, 0.5))
    with pytest.raises(RuntimeError, match=r"mcscore\.torch"):
        found.sum().backward()


def test_bad_input():
    with pytest.raises(ValueError, match="use Network"):
        Denoiser(torch.nn.Identity())
    with pytest.raises(ValueError, match="event shape"):
        F(U.T, 0.5)
    with pytest.raises(ValueError, match=r"sigma must be in \[0, 1\]"):
        F(U, 2)
    with pytest.raises(ValueError, match="has convention='vp', and the call has 've'"):
        mcscore.reverse_diffusion(F, (3, 2), convention="ve")


@pytest.mark.parametrize("method", ["dense", "pruned", "tree"])
@pytest.mark.parametrize("name", ["forward", "score", "log_density"])
def test_labels_and_groups_reach_the_derivatives(method, name):
    labels, groups = np.arange(300) % 3, np.arange(300) // 60
    model = ScoreEstimator(X, labels=labels, groups=groups, method=method).tilt(0.3)
    f, label = getattr(Denoiser(model), name), torch.tensor([0, 1, 2, -1, 0, 1])

    def one(u, sigma, label):
        return f(u, sigma, label=label, exclude=70)

    backward, forward = (
        torch.vmap(jacobian(one))(U, SIGMA, label)
        for jacobian in (torch.func.jacrev, torch.func.jacfwd)
    )
    for i in range(6):
        kept = (groups != 1) & ((labels == int(label[i])) | (i == 3))
        alone = getattr(Denoiser(ScoreEstimator(X[kept]).tilt(0.3)), name)
        assert_allclose(one(U, SIGMA, label.tolist())[i], alone(U[i], SIGMA[i]), atol=1e-7)
        wanted = torch.autograd.functional.jacobian(lambda u: alone(u, SIGMA[i]), U[i])  # noqa: B023
        assert_allclose(torch.stack([backward[i], forward[i]]), [wanted] * 2, atol=1e-6)


def test_a_class_of_almost_no_weight_has_its_derivatives():
    labels = np.arange(300) % 2
    f = Denoiser(ScoreEstimator(X, labels=labels, log_weights=-1e30 * labels))
    found = torch.func.jacrev(lambda u: f(u, 0.5, label=[1, 0]))(U[0])
    for jacobian, rows in zip(found, [X[1::2], X[::2]], strict=True):
        wanted = torch.func.jacrev(Denoiser(ScoreEstimator(rows)))(U[0], 0.5)
        assert_allclose(jacobian, wanted, atol=1e-8)


def test_a_patchwise_denoiser_gives_tensors_and_no_derivatives():
    local = ScoreEstimator(X.reshape(30, 4, 5), labels=np.arange(30) % 2).local(3)
    f, u = Denoiser(local, "flow"), torch.ones((2, 4, 5), requires_grad=True)
    found = f(u, 0.25, label=torch.tensor([1, 0]))
    wanted = local.denoise(np.ones((4, 5)), 0.25, alpha=0.75, label=[1, 0])
    assert found.dtype == torch.float32
    assert_allclose(found.detach(), wanted, atol=1e-6)
    with pytest.raises(RuntimeError, match="no derivative"):
        f.score(u, 0.25).sum().backward()
    with pytest.raises(RuntimeError, match="no derivative"):
        torch.func.jvp(lambda u: f(u, 0.25), (u,), (u,))
    with pytest.raises(ValueError, match="no density"):
        f.log_density(u, 0.25)
