"""Reads from a diffusers scheduler what its model was trained to do."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._validation.tensors import at_least_single, like, lined_up

BY_HAND = "Give Network a function of (u, sigma) instead"

_PREDICTS = {"epsilon": "noise", "v_prediction": "velocity", "sample": "denoised"}
_FLOW = {"FlowMatchEulerDiscreteScheduler", "FlowMatchHeunDiscreteScheduler"}
_EDM = {"EDMEulerScheduler", "EDMDPMSolverMultistepScheduler"}
# These take settings that their steps never use.
_UNUSED = {
    "TCDScheduler": {"clip_sample", "thresholding", "timestep_scaling"},
    "CogVideoXDDIMScheduler": {"clip_sample"},
    "CogVideoXDPMScheduler": {"clip_sample"},
}
# Settings that are followed here, or are part of `alphas_cumprod`.
_FOLLOWED = """
    beta_end beta_schedule beta_start clip_sample clip_sample_range num_train_timesteps
    prediction_type rescale_betas_zero_snr shift sigma_data sigma_max sigma_min snr_shift_scale
    thresholding trained_betas use_dynamic_shifting
"""
# Settings for a scheduler's own solver and its choice of levels, which no denoised point needs.
_SOLVER_ONLY = """
    algorithm_type base_image_seq_len base_shift corrector_order disable_corrector
    dynamic_thresholding_ratio eta euler_at_final final_sigmas_type flow_shift interpolation_type
    lambda_min_clipped lower_order_final max_image_seq_len max_shift noise_sampler_seed
    original_inference_steps predict_x0 predictor_order rho sample_max_value set_alpha_to_one
    shift_terminal sigma_schedule skip_prk_steps solver_order solver_p solver_type steps_offset
    stochastic_sampling tau_func time_shift_type timestep_spacing use_beta_sigmas
    use_exponential_sigmas use_karras_sigmas use_lu_lambdas variance_type
"""
_UNDERSTOOD = {*_FOLLOWED.split(), *_SOLVER_ONLY.split()}
# LCM's step mixes its input into the denoised point, but from here on by under a thousandth.
_LEAST_SCALING = 1

Model = Callable[[Tensor, Tensor], Tensor]  # of a sample and its step
# Gives the model's prediction at u, from σ in float64, of shape (1,) or (B,).
Levels = Callable[[Model, Tensor, Tensor], Tensor]


class Schedule(NamedTuple):
    """A scheduler's part in the denoised point."""

    levels: Levels
    predicts: str
    convention: str
    sigma_min: float
    sigma_max: float
    clip: tuple[float, float] | None


@dataclass(frozen=True)
class _Discrete:
    """Interpolates the step in arcsin σ, which unlike log(σ/α) is finite at α = 0."""

    angles: Tensor  # rising
    steps: Tensor

    def __call__(self, model: Model, u: Tensor, sigma: Tensor) -> Tensor:
        angle, angles, steps = sigma.asin(), like(self.angles, sigma), like(self.steps, sigma)
        above = torch.searchsorted(angles, angle).clamp(1, len(angles) - 1)
        share = (angle - angles[above - 1]) / (angles[above] - angles[above - 1])
        return model(u, torch.lerp(steps[above - 1], steps[above], share.clamp(0, 1)))


@dataclass(frozen=True)
class _Flow:
    """The step is in proportion to σ, however the levels are shifted."""

    steps: int

    def __call__(self, model: Model, u: Tensor, sigma: Tensor) -> Tensor:
        return model(u, sigma * self.steps)


@dataclass(frozen=True)
class _Preconditioned:
    """EDM scales the model's input, and mixes its output with u to give the denoised point."""

    scheduler: Any

    def __call__(self, model: Model, u: Tensor, sigma: Tensor) -> Tensor:
        edm, u = self.scheduler, at_least_single(u)
        level = lined_up(sigma, u)
        found = model(edm.precondition_inputs(u, level), edm.precondition_noise(sigma))
        return edm.precondition_outputs(u, like(found, u), level)


def read(scheduler: Any, clip: tuple[float, float] | None) -> Schedule:
    """Read a scheduler, or say why it is not supported. ``clip`` replaces its own."""
    name, kinds = type(scheduler).__name__, {base.__name__ for base in type(scheduler).__mro__}
    if not (kinds & (_FLOW | _EDM) or hasattr(scheduler, "alphas_cumprod")):
        raise ValueError(
            f"the scheduler {name} is not supported, only those with alphas_cumprod and "
            f"{', '.join(sorted(_FLOW | _EDM))}. {BY_HAND}"
        )
    settings = _settings(scheduler)
    known = ["epsilon", "v_prediction"] if kinds & _EDM else list(_PREDICTS)
    if (predicts := settings.get("prediction_type", "epsilon")) not in known:
        raise ValueError(
            f"the scheduler's prediction_type {predicts!r} is not supported, only "
            f"{', '.join(known)}. {BY_HAND}"
        )
    if clip is None and settings.get("thresholding"):
        raise ValueError("the scheduler's dynamic thresholding is not supported; pass clip instead")
    if clip is None and settings.get("clip_sample"):
        clip = -settings.get("clip_sample_range", 1.0), settings.get("clip_sample_range", 1.0)
    if kinds & _EDM:
        low, high = settings["sigma_min"], settings["sigma_max"]
        return Schedule(_Preconditioned(scheduler), "denoised", "ve", low, high, clip)
    if kinds & _FLOW:
        steps = settings["num_train_timesteps"]
        shift = 1 if settings.get("use_dynamic_shifting") else settings["shift"]
        # The scheduler's own runs shift its lowest level a second time.
        low = shift / (steps + shift - 1) * min(shift, 1)
        return Schedule(_Flow(steps), "velocity", "flow", low, 1.0, clip)
    sigmas = np.sqrt(1 - scheduler.alphas_cumprod.cpu().double().numpy())
    # Some schedulers put the last level back a little from pure noise, below the ones before it.
    if not (0 < sigmas[0] < sigmas[-1] and (np.diff(sigmas[:-1]) >= 0).all()):
        raise ValueError(f"the noise of the scheduler {name} must rise with the step. {BY_HAND}")
    angles, from_end = np.unique(np.arcsin(sigmas[::-1]), return_index=True)
    levels = _Discrete(torch.from_numpy(angles), torch.from_numpy(len(sigmas) - 1 - from_end))
    return Schedule(levels, _PREDICTS[predicts], "vp", sigmas[0], sigmas.max(), clip)


def _settings(scheduler: Any) -> dict[str, Any]:
    """Give the settings as the scheduler's step sees them, and refuse any that is not understood.

    A config also keeps those of any scheduler that it came from, which this one ignores. And a step
    reads its attributes, which may have been set since its items were.
    """
    bases, config = type(scheduler).__mro__, getattr(scheduler, "config", None)
    unused = {key for base in bases for key in _UNUSED.get(base.__name__, ())}
    defaults = {
        key: parameter.default
        for base in reversed(bases)
        for key, parameter in inspect.signature(vars(base).get("__init__", id)).parameters.items()
        if key not in unused and hasattr(config, key)
    }
    settings = {key: getattr(config, key) for key in defaults}
    if settings.get("timestep_scaling", 0) >= _LEAST_SCALING:
        del settings["timestep_scaling"]
    for key, value in settings.items():
        if key not in _UNDERSTOOD and not np.array_equal(value, defaults[key]):
            raise ValueError(f"the scheduler's {key}={value!r} is not supported. {BY_HAND}")
    return settings
