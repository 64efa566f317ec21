"""The ROLL loss as a PyTorch module."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch

from ._autograd import FirstOrder
from ._batch import OneClassError, check_alphas
from ._loss import check_options, loss_and_doubt

__all__ = ["RollLoss"]


class RollLoss(torch.nn.Module):
    """The smoothed miss rate at a fixed false-positive rate, to train a classifier with.

    It takes any float type on any device, and computes in float64 on the CPU. A batch with only
    one class gives 0 with a zero gradient, and a warning the first time. Asking for a second
    derivative raises a `RuntimeError`.

    Its value is that of `mcscore.roll.loss`. So is its gradient, unless a bandwidth rule lets that
    fade while the loss is above 0.1. The gradient under wider kernels is then added, so that
    training cannot stall. Fixed bandwidths are never widened: they warn once instead.

    Parameters
    ----------
    alpha, bandwidth, smoothing, normalize, fix
        As for `mcscore.roll.loss`.

    Examples
    --------
    >>> from mcscore.roll.torch import RollLoss
    >>> scores = torch.tensor([0.0, 2.0], requires_grad=True)
    >>> RollLoss(0.05, bandwidth=1.0)(scores, torch.tensor([0, 1])).backward()
    >>> scores.grad
    tensor([ 0.2016, -0.2016])
    """

    _warned_of: frozenset[type] = frozenset()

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

    @torch.compiler.disable  # the compiler cannot trace Numba's kernels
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
            With the type and device of ``scores``, but at least float32 under autocast.

        Examples
        --------
        >>> from mcscore.roll.torch import RollLoss
        >>> RollLoss(0.05, bandwidth=1.0)(torch.tensor([0.0, 2.0]), torch.tensor([0, 1]))
        tensor(0.7200)
        """
        if not (isinstance(scores, torch.Tensor) and scores.is_floating_point()):
            found = getattr(scores, "dtype", type(scores).__name__)
            raise ValueError(f"scores must be a tensor of floats; found {found}")
        value, _, doubt = FirstOrder.apply(self._evaluate, _as_autocast(scores), labels, weights)
        if doubt and type(doubt) not in self._warned_of:
            self._warned_of |= {type(doubt)}
            warnings.warn(doubt, stacklevel=5)
        return value

    def extra_repr(self) -> str:
        """Describe the settings."""
        settings = {"alpha": self.alpha} | self._options()
        return ", ".join(f"{name}={value!r}" for name, value in settings.items())

    def _evaluate(
        self, scores: torch.Tensor, labels: Any, weights: Any
    ) -> tuple[torch.Tensor, torch.Tensor, Warning | None]:
        try:
            result, doubt = loss_and_doubt(
                scores, labels, self.alpha, weights=weights, training=True, **self._options()
            )
        except OneClassError as error:
            message = f"{error}; such batches give no gradient, so use larger or stratified ones"
            grad = torch.zeros(scores.shape, dtype=torch.float64, device="cpu")
            return scores.new_zeros(()), grad, UserWarning(message)
        return scores.new_tensor(result.value), torch.from_numpy(result.grad), doubt

    def _options(self) -> dict[str, Any]:
        return {
            name: getattr(self, name) for name in ("bandwidth", "smoothing", "normalize", "fix")
        }


def _as_autocast(scores: torch.Tensor) -> torch.Tensor:
    """Cast half-precision scores as one of PyTorch's own losses would, here and on their device."""
    if scores.element_size() >= 4:
        return scores
    zero = scores.new_zeros(())
    return scores.to(torch.nn.functional.l1_loss(zero, zero).dtype)
