"""Derivatives that autograd would get wrong: a solver's, and one that is not implemented."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch

Function = Callable[[torch.Tensor], torch.Tensor]


def at_root(
    residual: Function, root: torch.Tensor, solve: Callable[[Function, torch.Tensor], torch.Tensor]
) -> torch.Tensor:
    """Give a root of ``residual`` its derivative, by the implicit function theorem.

    ``solve(linear, first)`` finds the root of a linear function whose value at 0 is ``first``.
    """
    point = root.detach().requires_grad_()
    miss = residual(point)

    def adjoint(upstream: torch.Tensor | None) -> torch.Tensor | None:
        if upstream is None:
            return None

        def linear(vector: torch.Tensor) -> torch.Tensor:
            return upstream + torch.autograd.grad(miss, point, vector, retain_graph=True)[0]

        with torch.no_grad():
            found = solve(linear, upstream)
        message = "steering within a reach has no second derivative here; use torch.func"
        return without_derivative(found + 0 * (miss + upstream), message)

    change = miss - miss.detach()
    change.register_hook(adjoint)
    return root + change


def without_derivative(tensor: torch.Tensor, message: str) -> torch.Tensor:
    """Give a copy, whose derivative in either mode raises a `RuntimeError` with the message."""
    return _Refusal.apply(tensor, message)


class _Refusal(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(tensor: torch.Tensor, message: str) -> torch.Tensor:
        return tensor.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.message = inputs[1]

    @staticmethod
    def backward(ctx: Any, *_: Any) -> NoReturn:
        raise RuntimeError(ctx.message)

    jvp = backward
