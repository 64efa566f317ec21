"""What a network needs of its caller, if it is a module or a method of one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .._sampling.conventions import owner_of


def _modules(function: Any) -> list[torch.nn.Module]:
    owner = owner_of(function)
    return list(owner.modules()) if isinstance(owner, torch.nn.Module) else []


@contextmanager
def evaluating(function: Any) -> Iterator[None]:
    """Turn off dropout and the like, and then leave each layer in the mode that it had."""
    training = [module for module in _modules(function) if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True


def empty_input(function: Any, usual: torch.Tensor) -> torch.Tensor:
    """Give an empty tensor of the type and device that the network computes in, or like ``usual``.

    Its weights may be stored in a shorter type, or offloaded. A diffusers model says what it uses,
    but for the device that accelerate's hooks run it on.
    """
    modules = _modules(function)
    weights = (w for module in modules[:1] for w in module.parameters() if w.is_floating_point())
    models = (module for module in modules if hasattr(module, "register_to_config"))
    source: Any = next(models, next(weights, usual))
    hooks = (getattr(module, "_hf_hook", None) for module in modules)
    devices = (getattr(hook, "execution_device", None) for hook in hooks)
    device = next((device for device in devices if device is not None), source.device)
    return torch.empty(0, dtype=source.dtype, device=device)
