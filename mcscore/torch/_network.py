"""A trained network as a model that can be tilted and sampled."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from .._models.denoising import DenoisingModel
from .._runtime.types import Seed
from .._sampling.conventions import HasConvention, convention_named
from .._sampling.diffusion import array_shape, starting_noise
from .._sampling.sampler import Sampler
from .._sampling.schedule import Plan, function_levels, given_levels
from .._tilts.carrying import Steering, Unsettled
from .._tilts.exact_map import Tilt, check_query, levels_like
from .._tilts.fixed_point import Precision
from .._validation.checks import check_choice, check_result_size, positive_number, whole_number
from .._validation.tensors import (
    at_least_single,
    epsilon,
    floating,
    like,
    on_host,
    widen,
)
from . import _diffusers, _schedulers
from ._modules import empty_input, evaluating

_PREDICTIONS = ("noise", "denoised", "velocity")
# The α/σ at which a network that predicts noise starts, unless its range ends sooner. Its errors
# are divided by α, and the usual DDPM schedule ends at 0.0064.
_LEAST_SIGNAL = 0.005
# A tilt lowers σ a little, which should not put the first trained level out of range.
_BELOW, _ABOVE = 0.98, 1 + 1e-6


class _Trained(NamedTuple):
    function: Callable[..., torch.Tensor]
    event_shape: tuple[int, ...]
    predicts: str
    sigma_min: float | None
    sigma_max: float | None
    clip: tuple[float, float] | None


class Network(DenoisingModel[_Trained], HasConvention):
    """A trained denoiser, to steer toward p(x)·exp(v·x − s|x|²/2) with no retraining.

    A tilt only moves the query. Sampling calls the network once a step, and a few times more.

    Parameters
    ----------
    function : callable
        ``function(u, sigma, **conditions)``, shaped like ``u``. ``sigma`` is a float when
        sampling, and otherwise as it was given. A module is called in evaluation mode.
    event_shape : tuple of int
    predicts : {"noise", "denoised", "velocity"}
        For u = αx + σε, the velocity is αε − σx in ``"vp"``, and du/dσ in the others.
    convention : {"vp", "ve", "flow"}
        α is √(1 − σ²), 1 or 1 − σ.
    sigma_min, sigma_max : float, optional
        The range that it was trained on. Sampling keeps to it, and other calls outside it raise.
    reach : float or None
        The exact map is used only where it moves a query by at most this many noise deviations, or
        where σ′/α′ is at most 1. At higher noise it would ask about points that the network never
        saw, so points are shifted instead. None is the exact map at every level.
    clip : (low, high), optional
        Bounds for the denoised point.

    Examples
    --------
    >>> from mcscore.torch import Network
    >>> net = Network(lambda u, sigma: sigma * u, (1,))  # the noise in N(0, 1)
    >>> points = net.tilt(v=2).sample(4000, rng=0)
    >>> round(points.mean().item())
    2
    """

    def __init__(
        self,
        function: Callable[..., torch.Tensor],
        event_shape: int | tuple[int, ...],
        predicts: str = "noise",
        convention: str = "vp",
        sigma_min: float | None = None,
        sigma_max: float | None = None,
        reach: float | None = 2,
        clip: tuple[float, float] | None = None,
    ) -> None:
        if not callable(function):
            raise ValueError(f"function must be callable; found {type(function).__name__}")
        predicts = check_choice("predicts", predicts, _PREDICTIONS)
        event, largest = (
            array_shape("event_shape", event_shape),
            convention_named(convention).largest_sigma,
        )
        low, high = (
            None if sigma is None else positive_number(name, sigma)
            for name, sigma in [("sigma_min", sigma_min), ("sigma_max", sigma_max)]
        )
        if not (low or 0) < (high or largest) <= largest:
            raise ValueError(
                f"sigma_min must be below sigma_max, and that at most {largest:g} in this "
                f"convention; found {sigma_min} and {sigma_max}"
            )
        if clip is not None and not (np.shape(clip) == (2,) and clip[0] < clip[1]):
            raise ValueError(f"clip must be (low, high), with low below high; found {clip!r}")
        self._source = _Trained(function, event, predicts, low, high, clip)
        self._tilt = Tilt.checked(0, 0, convention, reach)

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of one point."""
        return self._source.event_shape

    @property
    def convention(self) -> str:  # type: ignore[override]
        """``"vp"``, ``"ve"`` or ``"flow"``."""
        return self._tilt.convention.name

    @property
    def sigma_min(self) -> float | None:
        """The lowest level that it was trained on, if that is known."""
        return self._source.sigma_min

    @property
    def sigma_max(self) -> float | None:
        """The highest."""
        return self._source.sigma_max

    @property
    def reach(self) -> float | None:
        """The most noise deviations by which the exact map moves a query at high noise."""
        return self._tilt.reach

    @classmethod
    def from_diffusers(
        cls,
        unet: Any,
        scheduler: Any,
        reach: float | None = 2,
        clip: tuple[float, float] | None = None,
    ) -> "Network":
        """Wrap a diffusers model, with the scheduler that it was trained for.

        Parameters
        ----------
        unet : diffusers model
            A ``UNet2DModel``, ``UNet2DConditionModel``, ``UNet1DModel``, ``DiTTransformer2DModel``
            or ``SD3Transformer2DModel``.
        scheduler : diffusers scheduler
            Any with ``alphas_cumprod``, or one for flow matching or EDM. Only its training levels,
            ``prediction_type``, preconditioning and clipping are used.
        reach : float or None
        clip : (low, high), optional
            By default the scheduler's own, if its step follows ``clip_sample``.

        Returns
        -------
        Network
            In the ``"flow"`` convention for flow matching, and ``"ve"`` for EDM. Otherwise it is in
            ``"vp"``, where step t has σ = √(1 − ``alphas_cumprod[t]``).

        Examples
        --------
        A tiny untrained model stands for a pipeline's ``unet`` and ``scheduler``:

        >>> from diffusers import DDPMScheduler, UNet2DModel
        >>> from mcscore.torch import Network
        >>> unet = UNet2DModel(8, block_out_channels=(8, 8, 8, 8), norm_num_groups=4).eval()
        >>> net = Network.from_diffusers(unet, DDPMScheduler())
        >>> net.tilt(v=0.003).sample(2, steps=3, rng=0).shape
        torch.Size([2, 3, 8, 8])
        """
        shape, schedule = _diffusers.event_shape(unet), _schedulers.read(scheduler, clip)
        levels, predicts, convention, low, high, clip = schedule
        function = _diffusers.AtLevels(unet, levels)
        return cls(function, shape, predicts, convention, low, high, reach, clip)

    def __repr__(self) -> str:
        facts = f"predicts={self._source.predicts!r}, convention={self.convention!r}"
        tilted = "" if self._tilt.is_zero else ", tilted"
        return f"<Network: event_shape={self.event_shape}, {facts}{tilted}>"

    def tilt(self, v: Any = 0, s: float = 0) -> "Network":
        """Give the model of p(x)·exp(v·x − s|x|²/2), which shares the network.

        Parameters
        ----------
        v : array_like or tensor, broadcastable to event
        s : float
            At least 0. Tilts of tilts add.

        Returns
        -------
        Network

        Examples
        --------
        >>> from mcscore.torch import Network
        >>> net = Network(lambda u, sigma: sigma * u, (1,))  # the noise in N(0, 1)
        >>> net.tilt(v=1).denoise(torch.zeros(1, 1), 0.5)  # σ²v
        tensor([[0.2500]])
        """
        return self._add_tilt(v, s)

    def observe(self, y: Any, noise: float) -> "Network":
        """Give the model of X given y = X + noise·Z, which shares the network.

        This is always the exact map, since y is itself a noised point. It commutes with `tilt`.

        Parameters
        ----------
        y : array_like or tensor, shape event
        noise : float
            The standard deviation, above 0. To sample, it must be above σ/α at ``sigma_min``.

        Returns
        -------
        Network

        Examples
        --------
        >>> from mcscore.torch import Network
        >>> net = Network(lambda u, sigma: sigma * u, (1,))  # the noise in N(0, 1)
        >>> points = net.observe([3.0], noise=1.0).sample(4000, rng=0)
        >>> round(points.mean().item(), 1)
        1.5
        """
        return self._add_observation(y, noise)

    def denoise(self, u: torch.Tensor, sigma: Any, **conditions: Any) -> torch.Tensor:
        """Give E[X | U = u].

        Where v is out of ``reach``, this calls the network several times.

        Parameters
        ----------
        u : tensor, shape (B,) + event
        sigma : float, or tensor of shape (B,)
        **conditions
            Passed on to the network.

        Returns
        -------
        tensor, like ``u``

        Examples
        --------
        >>> from mcscore.torch import Network
        >>> net = Network(lambda u, sigma: sigma * u, (1,))  # the noise in N(0, 1)
        >>> net.denoise(torch.ones(1, 1), 0.6)  # αu
        tensor([[0.8000]])
        """
        u = self._query(u, sigma)
        return like(self._denoise(u, sigma, conditions), u)

    def score(self, u: torch.Tensor, sigma: Any, **conditions: Any) -> torch.Tensor:
        """Give ∇log q(u), like ``u``, for σ > 0. The arguments are as for `denoise`.

        Examples
        --------
        >>> from mcscore.torch import Network
        >>> net = Network(lambda u, sigma: sigma * u, (1,))  # the noise in N(0, 1)
        >>> net.score(torch.tensor([[1.5]]), 0.6)
        tensor([[-1.5000]])
        """
        return self._score(self._query(u, sigma), sigma, conditions)

    def sample(
        self,
        n: int,
        *,
        method: str = "ode",
        steps: int | None = None,
        noise: torch.Tensor | None = None,
        rng: Seed = None,
        progress: bool = False,
        sigmas: Any = None,
        return_path: bool = False,
        **conditions: Any,
    ) -> Any:
        """Make points by reverse diffusion, for data with a spread of about 1.

        The run leaves v out until it is within ``reach``. A few more calls then carry each point
        across to the tilted distribution, with a `mcscore.ReliabilityWarning` if that fails.

        Parameters
        ----------
        n : int
        method, steps, rng, progress, sigmas, return_path
            As for `mcscore.reverse_diffusion`.
        noise : tensor, shape (n,) + event, optional
            The standard normal starting points. The same noise under two tilts pairs the samples,
            and so does the same ``rng``. No graph is kept unless this, the tilt or an observation
            requires a gradient.
        **conditions
            Passed on to the network.

        Returns
        -------
        points : tensor, shape (n,) + event
            Like ``noise``, or else like the network's parameters.
        sigmas : ndarray, shape (L,)
            Only with ``return_path``.
        path : tensor, shape (L, n) + event
            The state at each level. Only with ``return_path``.

        Examples
        --------
        >>> from mcscore.torch import Network
        >>> net = Network(lambda u, sigma: sigma * u, (1,))  # the noise in N(0, 1)
        >>> before, after = net.sample(100, rng=0), net.tilt(v=0.5).sample(100, rng=0)
        >>> round((after - before).mean().item(), 1)
        0.5
        """
        shape, rng = (whole_number("n", n, least=0), *self.event_shape), np.random.default_rng(rng)
        check_result_size(shape[:1], math.prod(shape[1:]))
        if sigmas is not None and steps is not None:
            raise ValueError("sigmas takes the place of steps; leave that out")
        start, tilt = starting_noise(noise, shape, rng), self._tilt
        if not torch.is_tensor(start):
            start = like(start, empty_input(self._source.function, torch.empty(0)))
        sampler = self._sampler(method, steps, sigmas, start)
        inputs = start, tilt.v, tilt.s, tilt.observed
        wanted = any(getattr(part, "requires_grad", False) for part in inputs)
        with torch.set_grad_enabled(wanted and torch.is_grad_enabled()):
            return self._sample(sampler, start, rng, progress, conditions, return_path)

    def _sampler(self, method: str, steps: int | None, sigmas: Any, noise: torch.Tensor) -> Sampler:
        curve, lowest, highest = self._tilt.convention, self.sigma_min, self.sigma_max
        plan = Plan(method, steps, lowest, np.zeros(self.event_shape), np.ones(self.event_shape))
        if self._source.predicts == "noise" and curve.largest_sigma == 1:
            highest = min(highest or 1, curve.sigma_at(_LEAST_SIGNAL))
            # Steps that are even in log(α/σ) from the start do not magnify its errors.
            plan = plan._replace(least_knee=highest / curve.alpha(highest))
        if sigmas is not None:
            return Sampler(plan, given_levels(plan, curve, sigmas))
        if lowest and (s := widen("s", self._tilt.s).item()):
            # Stop where the moved query is at the lowest level.
            if s >= (finest := (curve.alpha(lowest) / lowest) ** 2):
                raise ValueError(
                    f"this tilt needs noise below sigma_min = {lowest:g}; make s smaller, or an "
                    "observation's noise larger"
                )
            plan = plan._replace(sigma_min=curve.sigma_at(math.sqrt(finest - s)))
        return Sampler(plan, function_levels(plan, curve, highest, epsilon(at_least_single(noise))))

    def _query(self, u: Any, sigma: Any) -> torch.Tensor:
        u = floating("u", torch.as_tensor(u))
        if tuple(u.shape[1:]) != self.event_shape or not u.ndim:
            raise ValueError(f"u must have shape (B,) + {self.event_shape}; found {tuple(u.shape)}")
        check_query(u, sigma, self._tilt)
        return u

    def _untilted(
        self,
        u: torch.Tensor,
        sigma: Any,
        typed: torch.Tensor,
        conditions: dict[str, Any],
        precision: Precision,
    ) -> torch.Tensor:
        function, _, predicts, *_ = self._source
        if on_host(sigma):
            self._check_range(np.ravel(widen("sigma", sigma).tolist()))
        with evaluating(function):
            found = function(like(u, typed), sigma, **conditions)
        if not torch.is_tensor(found) or found.shape != u.shape:
            raise ValueError(
                f"function must return a tensor shaped like u, {tuple(u.shape)}; "
                f"found {tuple(found.shape) if torch.is_tensor(found) else type(found).__name__}"
            )
        precision.allow_for(found)
        found, (level, alpha) = like(found, u), levels_like(u, sigma, self._tilt.convention)
        if predicts == "noise":
            found = (u - level * found) / alpha
        elif predicts == "velocity":
            found = (alpha * u if self.convention == "vp" else u) - level * found
        return self._bounded(found)

    def _steering(
        self, typed: torch.Tensor, conditions: dict[str, Any], warn: Unsettled
    ) -> Steering:
        """Also allow for weights that have a shorter type than the caller's."""
        steering = super()._steering(typed, conditions, warn)
        steering.precision.allow_for(empty_input(self._source.function, typed))
        return steering

    def _bounded(self, denoised: torch.Tensor) -> torch.Tensor:
        return denoised if self._source.clip is None else denoised.clamp(*self._source.clip)

    def _check_range(self, levels: np.ndarray) -> None:
        low, high = self.sigma_min or 0, self.sigma_max or math.inf
        if (outside := (levels < _BELOW * low) | (levels > _ABOVE * high)).any():
            raise ValueError(
                f"the network would be asked about sigma = {levels[outside][0]:g}, outside the "
                f"range from sigma_min = {low:g} to sigma_max = {high:g} that it was trained on"
            )
        if self._source.predicts == "noise" and not self._tilt.convention.alpha(levels).all():
            raise ValueError(
                "at sigma = 1 a prediction of the noise says nothing of the denoised point; "
                "use a smaller sigma, and float64 for one that is very near 1"
            )
