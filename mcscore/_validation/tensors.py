"""The few operations that must treat NumPy arrays and PyTorch tensors alike.

`isinstance` is given tuples, since PyTorch 2.3 cannot compile a union of types.
"""

import sys
from collections.abc import Callable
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
    if not is_tensor(value):
        torch = sys.modules["torch"]
        value = value if isinstance(value, (int, float)) else np.array(value)
        return torch.as_tensor(value, dtype=model.dtype, device=model.device)
    # Apple's GPUs have no float64, so a move and a cast in one step may fail or give zeros.
    if model.element_size() > value.element_size():
        return value.to(model.device).to(model.dtype)
    return value.to(model.dtype).to(model.device)


def lined_up(each: Tensor, u: Tensor) -> Tensor:
    """Give a number for each query, like ``u`` and with axes of length 1 for the rest of it."""
    return like(each.reshape(tuple(each.shape) + (1,) * (u.ndim - each.ndim)), u)


def inner(a: Tensor, b: Tensor) -> Tensor:
    """Give each point's inner product, lined up with the points."""
    return a * b if a.ndim < 2 else lined_up((a * b).sum(tuple(range(1, a.ndim))), a)


def where(condition: Tensor, chosen: Any, other: Any) -> Tensor:
    """Choose between two values, element by element."""
    return (sys.modules["torch"] if is_tensor(condition) else np).where(condition, chosen, other)


def at_least_single(array: Tensor) -> Tensor:
    """Give an array or tensor of floats in float32, if its own type is shorter."""
    if array.itemsize >= 4:
        return array
    return array.float() if is_tensor(array) else array.astype(np.float32)


def widen(name: str, value: Any, beside: Any = None) -> Tensor:
    """Give ``value`` in float64: a tensor if it or ``beside`` is one, on that one's device."""
    if is_tensor(value):
        return (value.cpu() if value.device.type == "mps" else value).double()  # MPS has no float64
    traceable = is_compiling() and isinstance(value, (int, float, list, tuple, np.ndarray))
    array = np.array(value if traceable else as_real(name, value), np.float64)
    return like(array, widen(name, beside)) if is_tensor(beside) else array


def on_cpu(name: str, value: Any) -> Tensor:
    """Give ``value`` as a float64 tensor on the CPU."""
    if is_tensor(value):
        return value.cpu().double()
    return sys.modules["torch"].from_numpy(np.array(as_real(name, value), float, order="C"))


def is_readable(value: Any) -> bool:
    """Say whether there are values to read. A tensor that is traced or transformed has none."""
    if is_compiling():
        return False
    return not is_tensor(value) or not (
        value.is_meta or sys.modules["torch"]._C._are_functorch_transforms_active() or is_tracing()
    )


def on_host(value: Any) -> bool:
    """Say whether reading the values is free. On an accelerator it would stall the queue."""
    return is_readable(value) and (not is_tensor(value) or value.device.type == "cpu")


def is_tracing() -> bool:
    """Say whether `make_fx` is recording this call, as it does for `torch.func.linearize`."""
    tracer = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return tracer is not None and tracer.get_innermost_proxy_mode() is not None


def is_compiling() -> bool:
    """Say whether `torch.compile` is tracing this call."""
    return "torch" in sys.modules and sys.modules["torch"].compiler.is_compiling()


def whole_or_eager(function: Callable[..., Any], *arguments: Any) -> Any:
    """While compiling, trace a call as one graph, or if it has a break then none of it."""
    compiler = sys.modules["torch"].compiler
    call = function if compiler.is_compiling() else compiler.disable(function)
    for _ in range(1):  # after a break within a loop, the compiler runs this frame as plain Python
        found = call(*arguments)
    return found


def is_constant(value: Any) -> bool:
    """Say whether ``value`` can be read for free, and has no derivative to lose."""
    if not is_tensor(value):
        return True
    return on_host(value) and not value.requires_grad and not _has_tangent(value)


def has_only_graph(value: Any) -> bool:
    """Say whether ``value`` has a derivative, and by plain reverse mode alone."""
    if not (is_tensor(value) and is_readable(value)):
        return False
    return value.requires_grad and not _has_tangent(value)


def _has_tangent(tensor: Tensor) -> bool:
    return sys.modules["torch"].autograd.forward_ad.unpack_dual(tensor).tangent is not None


def epsilon(array: Tensor) -> float:
    """Give the machine epsilon of an array's type."""
    return float((sys.modules["torch"] if is_tensor(array) else np).finfo(array.dtype).eps)
