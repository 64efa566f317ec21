"""The few operations that must treat NumPy arrays and PyTorch tensors alike."""

import sys
from typing import Any

import numpy as np

from .._runtime.types import Tensor
from .checks import as_real


def is_tensor(value: Any) -> bool:
    """Say whether this is a PyTorch tensor, without importing PyTorch."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def floating(name: str, value: Any) -> Tensor:
    """Give an array or tensor of floats, keeping its type if it has one."""
    if is_tensor(value):
        return value if value.is_floating_point() else value * 1.0
    array = as_real(name, value)
    return array if array.dtype.kind == "f" else array.astype(np.float64)


def like(value: Any, model: Tensor) -> Tensor:
    """Give ``value`` the library, type and device of ``model``, keeping autograd."""
    if not is_tensor(model):
        return as_real("the result", value).astype(model.dtype, copy=False)
    return value.to(model) if is_tensor(value) else model.new_tensor(np.array(value, order="C"))


def widen(name: str, value: Any, beside: Any = None) -> Tensor:
    """Give ``value`` in float64: a tensor if it or ``beside`` is one, on that one's device."""
    if is_tensor(value):
        return (value.cpu() if value.device.type == "mps" else value).double()  # MPS has no float64
    array = as_real(name, value).astype(np.float64)
    return like(array, widen(name, beside)) if is_tensor(beside) else array


def on_host(value: Any) -> bool:
    """Say whether reading the values is free. On an accelerator it would stall the queue."""
    return not is_tensor(value) or value.device.type == "cpu"


def epsilon(array: Tensor) -> float:
    """Give the machine epsilon of an array's type."""
    return float((sys.modules["torch"] if is_tensor(array) else np).finfo(array.dtype).eps)
