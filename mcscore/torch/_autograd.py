"""A model's fields and their derivatives in u, as operations that autograd knows.

Every tensor here is on the CPU, and has the whole batch shape in front. All are float64 but the
*limits*, which are whichever of ``exclude`` and ``label`` were given.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._models import batches
from .._models.backend import Backend, Queries
from .._models.batches import jacobian_product
from .._models.inputs import allowed_rows
from .._sampling.conventions import Convention
from .._sums.allowed import Allowed
from .._validation.autograd import without_derivative
from .._validation.tensors import lined_up

_FIRST_ORDER = "a Denoiser's denoised point and score have no second derivative in u"


class Field(NamedTuple):
    """One of ``"denoised"``, ``"score"`` and ``"log_density"``, for a model."""

    backend: Backend
    convention: Convention
    name: str
    limits: tuple[str, ...] = ()  # their names

    def allowed(self, limits: Sequence[Tensor]) -> Allowed | None:
        """Check the limits, which under `torch.vmap` have no values until now."""
        given = dict(zip(self.limits, limits, strict=True))
        return allowed_rows(self.backend, given.get("exclude"), given.get("label"))


class _Task:
    """Hides a field from `torch.func`, which would take a tuple apart."""

    def __init__(self, field: Field, transposed: bool = False) -> None:
        self.field, self.transposed = field, transposed


def evaluate(field: Field, u: Tensor, sigma: Tensor, *limits: Tensor) -> Tensor:
    """Give the field, differentiable in ``u``."""
    sigma = without_derivative(sigma, "a Denoiser has no derivative in sigma; detach it")
    return _Value.apply(_Task(field), u, sigma, *limits)[0]


class _Batched(torch.autograd.Function):
    """A function of a task and tensors. To `torch.vmap`, its axis is one more of the batch's."""

    @classmethod
    def vmap(cls, info: Any, axes: Any, task: _Task, *tensors: Tensor) -> Any:
        whole = (
            tensor.expand(info.batch_size, *tensor.shape) if at is None else tensor.movedim(at, 0)
            for tensor, at in zip(tensors, axes[1:], strict=True)
        )
        return cls.apply(task, *whole), 0


class _Value(_Batched):
    """Gives the field, and the denoised point that its derivative is centred on."""

    @staticmethod
    def forward(task: _Task, u: Tensor, sigma: Tensor, *limits: Tensor) -> tuple[Tensor, Tensor]:
        (backend, convention, name, _), levels = task.field, sigma.detach().numpy()
        alpha, allowed = convention.checked_alpha(levels), task.field.allowed(limits)
        found = batches.answer(
            backend, u, levels, alpha, allowed, batches.shaped(backend, "denoised", name)
        )
        value, denoised = (
            torch.tensor(found[key], dtype=u.dtype, device="cpu") for key in (name, "denoised")
        )
        return value, denoised

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.field = inputs[0].field
        ctx.mark_non_differentiable(output[1])
        ctx.save_for_backward(*inputs[1:], output[1])
        ctx.save_for_forward(*inputs[1:], output[1])

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, _: Any) -> Any:
        u, sigma, *limits, denoised = ctx.saved_tensors
        if ctx.field.name == "log_density":
            gradient = lined_up(upstream, u) * _slope(ctx.field, u, sigma, *limits)
        else:
            gradient = _product(_Task(ctx.field, True), upstream, u, sigma, *limits, denoised)
        return None, gradient, None, *[None] * len(limits)

    @staticmethod
    def jvp(ctx: Any, _: None, tangent: Tensor, *__: Any) -> Any:
        u, sigma, *limits, denoised = ctx.saved_tensors
        if ctx.field.name == "log_density":
            slope = _slope(ctx.field, u, sigma, *limits)
            return _Dot.apply(tangent, slope, u.ndim - sigma.ndim), None
        return _product(_Task(ctx.field), tangent, u, sigma, *limits, denoised), None


class _Dot(torch.autograd.Function):
    """Sums products over the event. Within a ``jvp``, a plain product would lose outer tangents."""

    generate_vmap_rule = True

    @staticmethod
    def forward(first: Tensor, second: Tensor, event_axes: int) -> Tensor:
        return (first * second)[..., None].sum([*range(-1 - event_axes, 0)])

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.event_axes = inputs[2]
        ctx.save_for_backward(*inputs[:2])
        ctx.save_for_forward(*inputs[:2])

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        first, second = ctx.saved_tensors
        return lined_up(upstream, first) * second, lined_up(upstream, first) * first, None

    @staticmethod
    def jvp(ctx: Any, first_change: Tensor, second_change: Tensor, _: None) -> Tensor:
        first, second = ctx.saved_tensors
        changes = first_change * second + first * second_change
        return _Dot.forward(changes, changes.new_ones(()), ctx.event_axes)


def _slope(field: Field, *queries: Tensor) -> Tensor:
    """Give the log density's gradient, which is the score without any control variate."""
    return evaluate(field._replace(backend=field.backend.uncorrected(), name="score"), *queries)


def _product(task: _Task, vector: Tensor, u: Tensor, *rest: Tensor) -> Tensor:
    return _Product.apply(task, vector, without_derivative(u, _FIRST_ORDER), *rest)


class _Product(_Batched):
    """Multiplies a vector by the field's Jacobian, or by its transpose."""

    @staticmethod
    def forward(task: _Task, *tensors: Tensor) -> Tensor:
        (backend, convention, name, _), (vector, u, sigma, *limits, denoised) = task.field, tensors
        points, centers, vectors = (
            tensor.numpy(force=True).reshape(-1, backend.d) for tensor in (u, denoised, vector)
        )
        levels = sigma.numpy(force=True).ravel()
        if allowed := task.field.allowed(limits):
            allowed = Allowed._make(np.broadcast_to(each, sigma.shape).ravel() for each in allowed)
        queries = Queries(points, levels, convention.checked_alpha(levels), allowed)
        found = jacobian_product(backend, name, queries, centers, vectors, task.transposed)
        return torch.from_numpy(found.reshape(u.shape))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.task = inputs[0]
        ctx.save_for_backward(*inputs[2:])
        ctx.save_for_forward(*inputs[2:])

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        back, saved = _Task(ctx.task.field, not ctx.task.transposed), ctx.saved_tensors
        return None, _Product.apply(back, upstream, *saved), *[None] * len(saved)

    @staticmethod
    def jvp(ctx: Any, _: None, tangent: Tensor, *__: Any) -> Tensor:
        return _Product.apply(ctx.task, tangent, *ctx.saved_tensors)
