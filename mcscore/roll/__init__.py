"""The ROLL loss: the smoothed miss rate at a fixed false-positive rate."""

from ._bandwidth import bandwidth
from ._distribution import cdf, threshold
from ._loss import LossResult, loss

__all__ = ["LossResult", "bandwidth", "cdf", "loss", "threshold"]
