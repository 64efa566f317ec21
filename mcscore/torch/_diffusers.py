"""A diffusers model as a function of (u, σ)."""

from typing import Any

import numpy as np
import torch

from .._validation.tensors import like, widen
from ._modules import empty_input
from ._schedulers import BY_HAND, Levels

# Each has this many axes after its channels.
_MODELS = {
    "UNet1DModel": 1,
    "UNet2DModel": 2,
    "UNet2DConditionModel": 2,
    "DiTTransformer2DModel": 2,
    "SD3Transformer2DModel": 2,
}


def event_shape(unet: Any) -> tuple[int, ...]:
    """Give the shape of a model's samples, or say why it is not supported."""
    kind = type(getattr(unet, "_orig_mod", unet))  # under torch.compile's wrapper, if it has one
    axes = next((_MODELS[base.__name__] for base in kind.__mro__ if base.__name__ in _MODELS), None)
    if axes is None:
        raise ValueError(
            f"the model {kind.__name__} is not supported, only {', '.join(_MODELS)}. {BY_HAND}"
        )
    config = unet.config
    if getattr(config, "time_embedding_type", "positional") != "positional":
        raise ValueError(
            f"the model's time_embedding_type {config.time_embedding_type!r} is not supported: "
            f"tilts ask about levels between the steps, which needs 'positional'. {BY_HAND}"
        )
    if config.out_channels not in (None, config.in_channels, 2 * config.in_channels):
        raise ValueError(
            f"the model is not supported: it takes {config.in_channels} channels and gives "
            f"{config.out_channels}. {BY_HAND}"
        )
    if config.sample_size is None:
        raise ValueError("the model has no sample_size; set it with unet.register_to_config")
    return config.in_channels, *np.broadcast_to(config.sample_size, axes).tolist()


class AtLevels(torch.nn.Module):
    """Calls a model as its pipeline would."""

    def __init__(self, unet: torch.nn.Module, levels: Levels) -> None:
        super().__init__()
        self.unet, self._levels = unet, levels

    def forward(self, u: torch.Tensor, sigma: Any, **conditions: Any) -> torch.Tensor:
        def model(sample: torch.Tensor, step: torch.Tensor) -> torch.Tensor:
            if not len(u):  # which attention layers refuse
                return sample
            step = step.float().to(u.device).expand(len(u))
            found = self.unet(like(sample, empty_input(self.unet, u)), timestep=step, **conditions)
            return found.sample[:, : u.shape[1]]  # any other channels are a learned variance

        return self._levels(model, u, widen("sigma", sigma, beside=u).reshape(-1))
