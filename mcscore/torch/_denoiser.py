"""Any model as a differentiable module."""

from typing import Any

import torch

from .._models.local import LocalDenoiser, patchwise_backend
from .._models.model import ScoreModel, backend_of
from .._sampling.conventions import HasConvention, convention_named
from .._validation import shapes
from .._validation.checks import as_real
from .._validation.tensors import floating, is_tensor, is_tracing, like, on_cpu
from ._autograd import Field, evaluate


class Denoiser(torch.nn.Module, HasConvention):
    """A model's denoiser, score and log density, differentiable in ``u``.

    Results have the type and device of ``u``, though the work is done on the CPU. Reverse and
    forward mode both take one more pass over the samples, and form no d × d matrix. A derivative
    in ``sigma``, or a second one of the denoiser or score, raises a `RuntimeError`.

    Parameters
    ----------
    model : ScoreModel or LocalDenoiser
        The latter has no log density, and its derivatives raise a `RuntimeError`.
    convention : {"vp", "ve", "flow"}
        α is √(1 − σ²), 1 or 1 − σ.

    Attributes
    ----------
    model, convention
        As given.

    Examples
    --------
    >>> from mcscore.torch import Denoiser
    >>> f = Denoiser(mcscore.ScoreEstimator([-1.0, 1.0]), convention="ve")
    >>> u = torch.zeros(1, requires_grad=True)
    >>> f(u, 0.5).backward()  # Var[X | u]/σ²
    >>> u.grad
    tensor([4.])
    """

    def __init__(self, model: ScoreModel | LocalDenoiser, convention: str = "vp") -> None:
        super().__init__()
        if not isinstance(model, ScoreModel | LocalDenoiser):
            raise ValueError(
                "model must be an estimator or a mixture, or a LocalDenoiser; "
                f"found {type(model).__name__}. For a trained network, use Network"
            )
        convention_named(convention)
        self.model, self.convention = model, convention

    def extra_repr(self) -> str:
        return f"{self.model!r}, convention={self.convention!r}"

    def forward(
        self, u: torch.Tensor, sigma: Any, *, exclude: Any = None, label: Any = None
    ) -> torch.Tensor:
        """Give E[X | U = u].

        Parameters
        ----------
        u : tensor, shape batch + event
        sigma : float or tensor
            Broadcastable to batch, or with as many axes as ``u`` and length 1 on the event's.
        exclude, label : int or tensor of integers, broadcastable to batch, optional
            As for `ScoreModel.denoise`.

        Returns
        -------
        tensor, shape batch + event

        Examples
        --------
        >>> from mcscore.torch import Denoiser
        >>> f = Denoiser(mcscore.ScoreEstimator([-1.0, 1.0]), convention="ve")
        >>> f(torch.tensor([0.25, 2.0]), 1.0)  # tanh(u)
        tensor([0.2449, 0.9640])
        """
        return self._field("denoised", u, sigma, exclude=exclude, label=label)

    def score(
        self, u: torch.Tensor, sigma: Any, *, exclude: Any = None, label: Any = None
    ) -> torch.Tensor:
        """Give ∇log q(u), with shape batch + event. The arguments are as for `forward`.

        Examples
        --------
        >>> from mcscore.torch import Denoiser
        >>> f = Denoiser(mcscore.GaussianMixture([0.0], variances=[1.0]))
        >>> f.score(torch.tensor([-1.0, 2.0]), 0.5)
        tensor([ 1., -2.])
        """
        return self._field("score", u, sigma, exclude=exclude, label=label)

    def log_density(
        self, u: torch.Tensor, sigma: Any, *, exclude: Any = None, label: Any = None
    ) -> torch.Tensor:
        """Give log q(u), with shape batch. The arguments are as for `forward`.

        Examples
        --------
        >>> from mcscore.torch import Denoiser
        >>> f = Denoiser(mcscore.GaussianMixture([0.0], variances=[1.0]))
        >>> f.log_density(torch.tensor([0.0, 1.0]), 0.5)
        tensor([-0.9189, -1.4189])
        """
        if isinstance(self.model, LocalDenoiser):
            raise ValueError("a LocalDenoiser has no density, since each pixel has its own weights")
        return self._field("log_density", u, sigma, exclude=exclude, label=label)

    @torch.compiler.disable  # the kernels are compiled already, and cannot be traced
    def _field(self, name: str, u: Any, sigma: Any, **given: Any) -> torch.Tensor:
        if is_tracing():  # which would record this one result as a constant
            raise RuntimeError(
                "a Denoiser cannot be traced, as torch.func.linearize and make_fx do; "
                "use torch.func.jvp"
            )
        model, u = self.model, floating("u", torch.as_tensor(u))
        backend = backend_of(model) if isinstance(model, ScoreModel) else patchwise_backend(model)
        event, level = backend.labels.event, on_cpu("sigma", sigma)
        batch = shapes.batch_shape("u", tuple(u.shape), event, backend.count)
        level = level.reshape(
            shapes.level_shape("sigma", tuple(level.shape), tuple(u.shape), len(event))
        )
        limits = {key: _limit(key, value) for key, value in given.items() if value is not None}
        each = {"sigma": level, **limits}
        sizes = {key: tuple(tensor.shape) for key, tensor in each.items()}
        batch = shapes.broadcast_shapes(**{"u's batch": batch}, **sizes)
        field = Field(backend, convention_named(self.convention), name, tuple(limits))
        rest = (tensor.expand(batch) for tensor in each.values())
        return like(evaluate(field, on_cpu("u", u).expand(batch + event), *rest), u)


def _limit(name: str, value: Any) -> torch.Tensor:
    if is_tensor(value):
        return value.cpu()
    return torch.from_numpy(as_real(name, value).copy())
