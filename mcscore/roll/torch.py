"""The ROLL loss as a PyTorch module."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch

from ._batch import check_alphas
from ._loss import OneClassError, check_options, loss

__all__ = ["RollLoss"]


class _Precomputed(torch.autograd.Function):
    """A value whose gradient with respect to the scores is already known."""

    @staticmethod
    def forward(ctx: Any, scores: torch.Tensor, value: float, grad: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(grad)
        return scores.new_tensor(value)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        (grad,) = ctx.saved_tensors
        # Multiplying before rounding lets loss scaling rescue gradients too small for float16.
        return (grad * upstream.cpu().double()).to(upstream.dtype).to(upstream.device), None, None


class RollLoss(torch.nn.Module):
    """The smoothed miss rate at a fixed false-positive rate, to train a classifier with.

    It takes any float type on any device, and computes in float64 on the CPU. A batch with only
    one class gives 0 with a zero gradient, and a warning the first time.

    Parameters
    ----------
    alpha, bandwidth, smoothing, normalize, fix
        As for `mcscore.roll.loss`.
    """

    def __init__(
        self,
        alpha: float | Sequence[float] = 0.05,
        *,
        bandwidth: str | float | tuple[float, float] = "isj",
        smoothing: float = 1.0,
        normalize: str = "frozen",
        fix: str = "fpr",
    ) -> None:
        super().__init__()
        check_alphas(alpha)
        check_options(bandwidth, smoothing, normalize, fix)
        self.alpha, self.bandwidth, self.smoothing = alpha, bandwidth, smoothing
        self.normalize, self.fix = normalize, fix
        self._warned = False

    def forward(
        self, scores: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Give the loss.

        Parameters
        ----------
        scores : tensor of floats, shape (n,) or (n, 1)
        labels : tensor, shape (n,) or (n, 1)
            Booleans, 0 and 1, or −1 and 1.
        weights : tensor, shape (n,), optional

        Returns
        -------
        tensor, shape ()
            With the type and device of ``scores``.
        """
        if not (isinstance(scores, torch.Tensor) and scores.is_floating_point()):
            found = getattr(scores, "dtype", type(scores).__name__)
            raise ValueError(f"scores must be a tensor of floats; found {found}")
        try:
            result = loss(scores, labels, self.alpha, weights=weights, **self._options())
        except OneClassError as error:
            if not self._warned:
                self._warned = True
                message = (
                    f"{error}; such batches give no gradient, so use larger or stratified ones"
                )
                warnings.warn(message, stacklevel=4)
            return _Precomputed.apply(scores, 0.0, torch.zeros(scores.shape, device="cpu"))
        return _Precomputed.apply(scores, result.value, torch.from_numpy(result.grad))

    def extra_repr(self) -> str:
        """Describe the settings."""
        settings = {"alpha": self.alpha} | self._options()
        return ", ".join(f"{name}={value!r}" for name, value in settings.items())

    def _options(self) -> dict[str, Any]:
        return {
            name: getattr(self, name) for name in ("bandwidth", "smoothing", "normalize", "fix")
        }
