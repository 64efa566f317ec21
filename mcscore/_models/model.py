"""The interface that every model has."""

import copy
import math
from abc import ABC, abstractmethod
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from .._runtime.types import Array, Seed, Tensor
from .._sampling.diffusion import sample_model
from .._sampling.schedule import Plan
from .._tilts.mean_matching import solve_for_mean
from .._tilts.summary import enough_ess, summarize, warn_of_tilts
from .._validation import shapes
from .._validation.checks import as_real, check_finite, check_result_size, whole_number
from . import batches
from .backend import ESTIMATE_FIELDS, Backend
from .results import Estimate, TiltSummary

Model = TypeVar("Model", bound="ScoreModel")

# Exact draws that show a sampler the finest scale of the model.
_SCOUTS = 500


class ScoreModel(ABC):
    """A distribution whose noised versions U = αX + σZ can be queried, under any tilt.

    This is the type of `ScoreEstimator`, `GaussianMixture` and their tilts. It is not meant
    for subclassing.

    Notes
    -----
    A query ``u`` has shape batch + event. ``sigma`` and ``alpha`` broadcast against the batch,
    or have as many axes as ``u`` with length 1 on the event's. ``alpha=None`` means √(1 − σ²)
    and needs σ in [0, 1]; ``alpha=1`` is the variance-exploding form.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of one point."""
        return self._backend.event_shape

    @property
    def dtype(self) -> np.dtype:
        """The type of the results."""
        return self._backend.dtype

    @property
    def v(self) -> Array:
        """The linear part of the total tilt, with the event shape."""
        return self._backend.v.reshape(self.event_shape).copy()

    @property
    def s(self) -> float:
        """The quadratic part of the total tilt."""
        return self._backend.s

    def __repr__(self) -> str:
        facts = [f"event_shape={self.event_shape}", *self._backend.describe()]
        if self.s or self.v.any():
            facts += [f"v={np.array2string(self.v, separator=', ', threshold=8)}", f"s={self.s:g}"]
        return f"<{type(self).__name__}: {', '.join(facts)}>"

    def denoise(
        self,
        u: ArrayLike,
        sigma: ArrayLike,
        *,
        alpha: ArrayLike | None = None,
        exclude: ArrayLike | None = None,
    ) -> Array:
        """Give E[X | U = u].

        Parameters
        ----------
        u : array_like, shape batch + event
        sigma, alpha : array_like, broadcastable to batch
            The noise level and the signal's factor. At σ = 0 an estimator gives the nearest
            sample of positive weight.
        exclude : array_like of int, broadcastable to batch, optional
            A row of the samples for each query to leave out, or −1 for none.

        Returns
        -------
        ndarray, shape batch + event
        """
        return self._field("denoised", u, sigma, alpha, exclude)

    def score(
        self,
        u: ArrayLike,
        sigma: ArrayLike,
        *,
        alpha: ArrayLike | None = None,
        exclude: ArrayLike | None = None,
    ) -> Array:
        """Give ∇log q(u), where q is the density of U.

        Parameters
        ----------
        u : array_like, shape batch + event
        sigma, alpha : array_like, broadcastable to batch
            An estimator needs σ > 0.
        exclude : array_like of int, broadcastable to batch, optional
            A row of the samples for each query to leave out, or −1 for none.

        Returns
        -------
        ndarray, shape batch + event
        """
        return self._field("score", u, sigma, alpha, exclude)

    def log_density(
        self,
        u: ArrayLike,
        sigma: ArrayLike,
        *,
        alpha: ArrayLike | None = None,
        exclude: ArrayLike | None = None,
    ) -> Array:
        """Give log q(u), where q is the normalised density of U.

        Parameters
        ----------
        u : array_like, shape batch + event
        sigma, alpha : array_like, broadcastable to batch
            An estimator needs σ > 0.
        exclude : array_like of int, broadcastable to batch, optional
            A row of the samples for each query to leave out, or −1 for none.

        Returns
        -------
        ndarray, shape batch
        """
        return self._field("log_density", u, sigma, alpha, exclude)

    def evaluate(
        self,
        u: ArrayLike,
        sigma: ArrayLike,
        *,
        alpha: ArrayLike | None = None,
        covariance: bool = False,
        stderr: bool = False,
        top: int | None = None,
        entropy: bool = False,
        variance: bool = False,
        of: ArrayLike | None = None,
        exclude: ArrayLike | None = None,
    ) -> Estimate:
        """Give the denoiser, score, log density and ESS together.

        Parameters
        ----------
        u : array_like, shape batch + event
        sigma, alpha : array_like, broadcastable to batch
            An estimator needs σ > 0.
        exclude : array_like of int, broadcastable to batch, optional
            A row of the samples for each query to leave out, or −1 for none.
        covariance, stderr : bool
            Whether to add Cov[X | u] and the standard error of the denoiser. Each takes another
            pass over all the samples.
        top : int, optional
            How many of each query's heaviest samples to name.
        entropy, variance : bool
            Whether to add the entropy of each query's weights, and the diagonal of Cov[X | u].
        of : array_like, shape (N, k), optional
            Other quantities at the samples, to average under each query's weights.

        Returns
        -------
        Estimate
        """
        backend, names = self._backend, [*ESTIMATE_FIELDS, "sigma"]
        extras = {
            "covariance": covariance,
            "stderr": stderr,
            "variance": variance,
            "entropy": entropy,
        }
        fields = batches.shaped(backend, *names, *(name for name in extras if extras[name]))
        if entropy:
            backend.row_count("entropy")
        if top is not None:
            backend.row_count("top")
            fields["top_rows"] = fields["top_log_weights"] = (whole_number("top", top, least=1),)
        if of is not None:
            backend, fields["expected"] = (
                backend.with_quantities(of),
                (math.prod(np.shape(of)[1:]),),
            )
        return Estimate(**batches.answer(backend, u, sigma, alpha, exclude, fields))

    def tilt(self: Model, v: ArrayLike = 0, s: float = 0) -> Model:
        """Give the model of p(x)·exp(v·x − s|x|²/2), which shares all that this one has built.

        Parameters
        ----------
        v : array_like, scalar or shape event
        s : float
            At least 0. Tilts of tilts add.

        Returns
        -------
        ScoreModel
        """
        tilted = copy.copy(self)
        tilted._backend = self._backend.tilted(*shapes.one_tilt(v, s, self.event_shape))
        return tilted

    def sweep(
        self,
        points: ArrayLike,
        sigmas: ArrayLike,
        *,
        v: ArrayLike = 0,
        s: ArrayLike = 0,
        alpha: ArrayLike | None = None,
        progress: bool = False,
    ) -> Estimate:
        """Evaluate every point at every noise level under every tilt.

        Parameters
        ----------
        points : array_like, shape (M,) + event
        sigmas, alpha : array_like, scalar or shape (S,)
        v : array_like, scalar, shape event or shape (T,) + event
        s : array_like, scalar or shape (T,)
            The tilts, which add to this model's own.
        progress : bool
            Whether to show a bar on standard error.

        Returns
        -------
        Estimate
            With batch shape (T, S, M).

        Warns
        -----
        ReliabilityWarning
            If a tilt's ESS is under min(100, half the untilted ESS).
        """
        v, s = shapes.tilts(v, s, self.event_shape)
        fields, ess = batches.sweep(self._backend, points, sigmas, alpha, v, s, progress)
        warn_of_tilts(enough_ess(self._backend, ess), ess)
        return Estimate(**fields)

    def summary(
        self, *, v: ArrayLike = 0, s: ArrayLike = 0, of: ArrayLike | None = None
    ) -> TiltSummary:
        """Describe the distribution under each tilt, and say whether to trust that.

        Parameters
        ----------
        v : array_like, scalar, shape event or shape (T,) + event
        s : array_like, scalar or shape (T,)
            The tilts, which add to this model's own.
        of : array_like, shape (N, k), optional
            Other quantities at the samples, for ``mean`` and ``std`` to describe.

        Returns
        -------
        TiltSummary
            With T rows.

        Warns
        -----
        ReliabilityWarning
            If a tilt is not ``reliable``.
        """
        rows = summarize(self._backend, *shapes.tilts(v, s, self.event_shape), of)
        reliable = rows.pop("reliable")
        warn_of_tilts(reliable, rows["ess"])
        return TiltSummary(reliable=reliable, **{n: a.astype(self.dtype) for n, a in rows.items()})

    def tilt_to_mean(self: Model, mean: ArrayLike, *, s: float = 0) -> Model:
        """Find the tilt that has a given mean.

        For s = 0, this is the distribution with that mean that is nearest in KL divergence.

        Parameters
        ----------
        mean : array_like, scalar or shape event
            NaN leaves a coordinate free, and adds no v on it.
        s : float
            A quadratic tilt to add first.

        Returns
        -------
        ScoreModel

        Raises
        ------
        ValueError
            If no tilt of the samples has that mean.
        """
        target = as_real("mean", mean).astype(np.float64)
        if target.shape not in ((), self.event_shape):
            raise ValueError(f"mean must have shape {self.event_shape}; found {target.shape}")
        check_finite("mean", np.where(np.isnan(target), 0, target))
        start = self.tilt(s=s)

        def moments(v: Array) -> tuple[float, Array, Array]:
            found = start._backend.tilt_moments(v[None], np.zeros(1), covariance=True)
            return found.kl[0], found.mean[0], found.spread[0]

        target = np.broadcast_to(target, self.event_shape).ravel()
        return start.tilt(
            solve_for_mean(moments, target, self._backend.support()).reshape(self.event_shape)
        )

    def sample(
        self,
        n: int,
        *,
        method: str = "ode",
        steps: int | None = None,
        sigma_min: float | None = None,
        noise: Tensor | None = None,
        rng: Seed = None,
        progress: bool = False,
    ) -> Tensor:
        """Make points by reverse diffusion, on a schedule fitted to the model's mean and spread.

        An estimator gives back its own samples, unless it has ``grad_log_p`` or ``sigma_min``
        is wider than the gaps between them.

        Parameters
        ----------
        n : int
        method, steps, rng, progress
            As for `reverse_diffusion`.
        sigma_min : float, optional
            Where to stop, in (0, 1), with α = √(1 − σ²). By default σ/α is a thousandth of the
            finest scale that any coordinate shows.
        noise : array_like or tensor, shape (n,) + event, optional
            The standard normal starting points. The same noise under two tilts pairs the samples.

        Returns
        -------
        ndarray, shape (n,) + event
            A tensor if ``noise`` is one.

        Warns
        -----
        ReliabilityWarning
            If the model's ESS is under min(100, half the untilted ESS).
        """
        shape = self._drawn_shape(n)
        moments = self._backend.own_moments()
        center, spread = (
            a[0, : self._backend.d].reshape(shape[1:]) for a in (moments.mean, moments.spread)
        )
        points = sample_model(
            lambda u, sigma, alpha: self.denoise(u, sigma, alpha=alpha),
            shape,
            Plan(method, steps, sigma_min, center, np.sqrt(spread)),
            self._backend.draw(_SCOUTS, np.random.default_rng(0)),
            noise,
            rng,
            progress,
        )
        warn_of_tilts(enough_ess(self._backend, moments.ess), moments.ess)
        return points.astype(self.dtype) if isinstance(points, np.ndarray) else points

    def draw(self, n: int, *, rng: Seed = None) -> Array:
        """Make exact draws: from a mixture itself, or by resampling an estimator's samples.

        Parameters
        ----------
        n : int
        rng : int or numpy.random.Generator, optional

        Returns
        -------
        ndarray, shape (n,) + event

        Warns
        -----
        ReliabilityWarning
            If the model's ESS is under min(100, half the untilted ESS).
        """
        shape = self._drawn_shape(n)
        ess, _ = self._backend.prepare_sweep(np.zeros((1, self._backend.d)), np.zeros(1))
        warn_of_tilts(enough_ess(self._backend, ess), ess)
        points = self._backend.draw(shape[0], np.random.default_rng(rng))
        return points.reshape(shape).astype(self.dtype, copy=False)

    def _field(self, name: str, u: Any, sigma: Any, alpha: Any, exclude: Any) -> Array:
        fields = batches.shaped(self._backend, name)
        return batches.answer(self._backend, u, sigma, alpha, exclude, fields)[name]

    def _drawn_shape(self, n: int) -> tuple[int, ...]:
        n = whole_number("n", n, least=0)
        check_result_size((n,), self._backend.d)
        return n, *self.event_shape

    @abstractmethod
    def _marginal(self, columns: list[int]) -> "ScoreModel":
        """Give the model of some coordinates of the flattened event, with this tilt built in."""


def backend_of(model: ScoreModel) -> Backend:
    """Give the maths behind a model, for the rest of the package."""
    return model._backend


def marginal_of(model: ScoreModel, columns: list[int]) -> ScoreModel:
    """Give the model of some coordinates of the flattened event, with the tilt built in."""
    return model if columns == list(range(model._backend.d)) else model._marginal(columns)
