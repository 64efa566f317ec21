"""The interface that every model has. Input is checked here, once."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from .._runtime.progress import progress_bar
from .._runtime.types import Array, Seed, Tensor
from .._sampling.diffusion import sample_model
from .._sampling.schedule import Plan
from .._tilts.mean_matching import solve_for_mean
from .._tilts.pareto import ENOUGH_ESS, LARGEST_K, warn_of_tilts
from .._validation import shapes
from .._validation.checks import as_real, check_finite, check_result_size, whole_number
from .batches import Fields, Results, query_batches, summary_batches, sweep_batches
from .results import Estimate, TiltSummary

Model = TypeVar("Model", bound="ScoreModel")

ESTIMATE_FIELDS = ("denoised", "score", "log_density", "ess")
# Exact draws that show a sampler the finest scale of the model.
_SCOUTS = 500


class Queries(NamedTuple):
    """M noised points, flattened."""

    u: Array  # (M, d)
    sigma: Array  # (M,)
    alpha: Array  # (M,)


class TiltMoments(NamedTuple):
    """What T further tilts do to a model."""

    log_normalizer: Array  # (T,)
    kl: Array  # (T,)
    ess: Array  # (T,)
    mean: Array  # (T, k)
    spread: Array  # variances (T, k), or covariances (T, k, k)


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

    # Calls work through their queries in batches of about this many numbers, to bound memory.
    _batch_numbers = 2**15
    _count: int | None = None

    def __init__(self, event_shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._event_shape, self._d, self._dtype = event_shape, math.prod(event_shape), dtype
        self._v, self._s = np.zeros(self._d), 0.0
        self._memo: dict[str, Any] = {}  # what is worked out once for this tilt

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of one point."""
        return self._event_shape

    @property
    def dtype(self) -> np.dtype:
        """The type of the results."""
        return self._dtype

    @property
    def v(self) -> Array:
        """The linear part of the total tilt, with the event shape."""
        return self._v.reshape(self._event_shape).copy()

    @property
    def s(self) -> float:
        """The quadratic part of the total tilt."""
        return self._s

    def __repr__(self) -> str:
        facts = [f"event_shape={self._event_shape}", *self._describe()]
        if self._s or self._v.any():
            facts += [f"v={np.array2string(self.v, separator=', ', threshold=8)}", f"s={self._s:g}"]
        return f"<{type(self).__name__}: {', '.join(facts)}>"

    def denoise(self, u: ArrayLike, sigma: ArrayLike, *, alpha: ArrayLike | None = None) -> Array:
        """Give E[X | U = u].

        Parameters
        ----------
        u : array_like, shape batch + event
        sigma, alpha : array_like, broadcastable to batch
            The noise level and the signal's factor. At σ = 0 an estimator gives the nearest
            sample of positive weight.

        Returns
        -------
        ndarray, shape batch + event
        """
        return self._answer(u, sigma, alpha, ["denoised"])["denoised"]

    def score(self, u: ArrayLike, sigma: ArrayLike, *, alpha: ArrayLike | None = None) -> Array:
        """Give ∇log q(u), where q is the density of U.

        Parameters
        ----------
        u : array_like, shape batch + event
        sigma, alpha : array_like, broadcastable to batch
            An estimator needs σ > 0.

        Returns
        -------
        ndarray, shape batch + event
        """
        return self._answer(u, sigma, alpha, ["score"])["score"]

    def log_density(
        self, u: ArrayLike, sigma: ArrayLike, *, alpha: ArrayLike | None = None
    ) -> Array:
        """Give log q(u), where q is the normalised density of U.

        Parameters
        ----------
        u : array_like, shape batch + event
        sigma, alpha : array_like, broadcastable to batch
            An estimator needs σ > 0.

        Returns
        -------
        ndarray, shape batch
        """
        return self._answer(u, sigma, alpha, ["log_density"])["log_density"]

    def evaluate(
        self,
        u: ArrayLike,
        sigma: ArrayLike,
        *,
        alpha: ArrayLike | None = None,
        covariance: bool = False,
        stderr: bool = False,
    ) -> Estimate:
        """Give the denoiser, score, log density and ESS together.

        Parameters
        ----------
        u : array_like, shape batch + event
        sigma, alpha : array_like, broadcastable to batch
            An estimator needs σ > 0.
        covariance, stderr : bool
            Whether to add Cov[X | u] and the standard error of the denoiser. Each takes another
            pass over all the samples.

        Returns
        -------
        Estimate
        """
        extras = ["covariance"] * bool(covariance) + ["stderr"] * bool(stderr)
        return Estimate(**self._answer(u, sigma, alpha, [*ESTIMATE_FIELDS, "sigma", *extras]))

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
        v, s = shapes.one_tilt(v, s, self._event_shape)
        tilted = copy.copy(self)
        tilted._v, tilted._s, tilted._memo = self._v + v, self._s + s, {}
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
        points = as_real("points", points)
        batch = shapes.batch_shape("points", points.shape, self._event_shape, self._count)
        sigma, alpha = map(np.atleast_1d, np.broadcast_arrays(*shapes.noise_levels(sigmas, alpha)))
        if len(batch) > 1 or sigma.ndim > 1:
            raise ValueError(
                f"points must have shape (M,) + {self._event_shape}, and sigmas and alpha shape "
                f"(S,); found {points.shape} and {sigma.shape}"
            )
        v, s = shapes.tilts(v, s, self._event_shape)
        size = math.prod(batch)
        shape = len(s), len(sigma), size
        out = Results(ESTIMATE_FIELDS, shape, self._event_shape, self._dtype)
        points = check_finite("points", points).reshape(size, self._d)
        self._check_levels(sigma, ESTIMATE_FIELDS)

        flat = len(s), len(sigma) * size
        tilt_parts, parts = sweep_batches(*flat, self._width(ESTIMATE_FIELDS), self._batch_numbers)
        tilt_ess = np.empty(len(s))
        with progress_bar(progress, "Sweeping", math.prod(shape)) as advance:
            for tilts in tilt_parts:
                tilt_ess[tilts], evaluate = self._prepare_sweep(v[tilts], s[tilts])
                for part in parts:
                    level, point = np.divmod(np.arange(part.start, part.stop), size)
                    queries = Queries(points[point].astype(float), sigma[level], alpha[level])
                    out.fill(flat, (tilts, part), evaluate(queries))
                    advance(len(s[tilts]) * len(point))
        warn_of_tilts(tilt_ess < self._least_ess(tilt_ess), tilt_ess, stacklevel=2)
        sigma = np.broadcast_to(sigma[:, None].astype(self._dtype), shape)
        return Estimate(sigma=sigma, **out.fields())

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
        v, s = shapes.tilts(v, s, self._event_shape)
        model, described = self, self._event_shape
        if of is not None:
            model, described = self._with_quantities(of), (math.prod(np.shape(of)[1:]),)
        count, k = len(s), math.prod(described)
        check_result_size((count,), self._d + 3 * k)
        rows = {name: np.empty(count) for name in ("log_normalizer", "kl", "ess", "pareto_k")}
        columns = {name: np.empty((count, k)) for name in ("mean", "std", "stderr")}
        for part in summary_batches(count, self._d + k, self._batch_numbers):
            found = model._tilt_moments(v[part], s[part])
            rows["pareto_k"][part], stderr = model._tilt_errors(v[part], s[part], found)
            for name in ("log_normalizer", "kl", "ess"):
                rows[name][part] = getattr(found, name)
            for array, values in zip(
                columns.values(), [found.mean, np.sqrt(found.spread), stderr], strict=True
            ):
                array[part] = values[:, -k:]
        reliable = (rows["pareto_k"] <= LARGEST_K) & (rows["ess"] >= self._least_ess(rows["ess"]))
        warn_of_tilts(~reliable, rows["ess"], stacklevel=2)
        rows |= {name: array.reshape(count, *described) for name, array in columns.items()}
        rows |= {"v": v.reshape(count, *self._event_shape), "s": s}
        return TiltSummary(reliable=reliable, **{n: a.astype(self._dtype) for n, a in rows.items()})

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
        if target.shape not in ((), self._event_shape):
            raise ValueError(f"mean must have shape {self._event_shape}; found {target.shape}")
        check_finite("mean", np.where(np.isnan(target), 0, target))
        start = self.tilt(s=s)

        def moments(v: Array) -> tuple[float, Array, Array]:
            found = start._tilt_moments(v[None], np.zeros(1), covariance=True)
            return found.kl[0], found.mean[0], found.spread[0]

        target = np.broadcast_to(target, self._event_shape).ravel()
        return start.tilt(
            solve_for_mean(moments, target, self._support()).reshape(self._event_shape)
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
        moments = self._tilt_moments(np.zeros((1, self._d)), np.zeros(1))
        center, spread = moments.mean.reshape(shape[1:]), moments.spread.reshape(shape[1:])
        points = sample_model(
            lambda u, sigma, alpha: self.denoise(u, sigma, alpha=alpha),
            shape,
            Plan(method, steps, sigma_min, center, np.sqrt(spread)),
            self._draw(_SCOUTS, np.random.default_rng(0)),
            noise,
            rng,
            progress,
        )
        warn_of_tilts(moments.ess < self._least_ess(moments.ess), moments.ess, stacklevel=2)
        return points.astype(self._dtype) if isinstance(points, np.ndarray) else points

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
        ess, _ = self._prepare_sweep(np.zeros((1, self._d)), np.zeros(1))
        warn_of_tilts(ess < self._least_ess(ess), ess, stacklevel=2)
        points = self._draw(shape[0], np.random.default_rng(rng))
        return points.reshape(shape).astype(self._dtype, copy=False)

    def _answer(self, u: Any, sigma: Any, alpha: Any, fields: Collection[str]) -> Fields:
        event = self._event_shape
        u = as_real("u", u)
        batch = shapes.batch_shape("u", u.shape, event, self._count)
        sigma, alpha = shapes.noise_levels(sigma, alpha, u.ndim, len(event))
        if sigma.ndim or alpha.ndim:
            named = {"u's batch": batch, "sigma": sigma.shape, "alpha": alpha.shape}
            batch = shapes.broadcast_shapes(**named)
        size = math.prod(batch)
        out = Results(fields, batch, event, self._dtype)
        check_finite("u", u)
        self._check_levels(sigma, fields)
        if u.shape != batch + event:
            u = np.broadcast_to(u, batch + event)
        u = u.reshape(size, self._d)
        sigma, alpha = (
            a if a.ndim == 0 else np.broadcast_to(a, batch).ravel() for a in (sigma, alpha)
        )

        for part in query_batches(size, self._width(fields), self._batch_numbers):
            points = np.ascontiguousarray(u[part], np.float64)
            levels = (a[part] if a.ndim else np.full(len(points), a) for a in (sigma, alpha))
            queries = Queries(points, *levels)
            out.fill((size,), part, self._estimate(queries, fields) | {"sigma": queries.sigma})
        return out.fields()

    def _drawn_shape(self, n: int) -> tuple[int, ...]:
        n = whole_number("n", n, least=0)
        check_result_size((n,), self._d)
        return n, *self._event_shape

    def _least_ess(self, ess: Array) -> float:
        if (ess >= ENOUGH_ESS).all():
            return ENOUGH_ESS
        return min(ENOUGH_ESS, self._untilted_ess() / 2)

    # What each kind of model provides. Points are flattened, and tilts add to the model's own.

    @abstractmethod
    def _estimate(self, queries: Queries, fields: Collection[str]) -> Fields:
        """Give at least the named fields of an `Estimate`."""

    @abstractmethod
    def _prepare_sweep(self, v: Array, s: Array) -> tuple[Array, Any]:
        """Give the tilts' ESS, and a function from `Queries` to fields with batch (T, M)."""

    @abstractmethod
    def _tilt_moments(self, v: Array, s: Array, covariance: bool = False) -> TiltMoments:
        """Describe the tilts. A covariance is that of the point alone."""

    @abstractmethod
    def _tilt_errors(self, v: Array, s: Array, moments: TiltMoments) -> tuple[Array, Array]:
        """Give the tilts' Pareto k, and the standard errors of their means."""

    @abstractmethod
    def _with_quantities(self, of: Any) -> "ScoreModel":
        """Give a model whose `TiltMoments` end with the columns of ``of``."""

    @abstractmethod
    def _marginal(self, columns: list[int]) -> "ScoreModel":
        """Give the model of some coordinates of the flattened event, with this tilt built in."""

    @abstractmethod
    def _draw(self, n: int, rng: np.random.Generator) -> Array:
        """Give n exact draws."""

    @abstractmethod
    def _untilted_ess(self) -> float:
        """Give the ESS of the weights alone."""

    @abstractmethod
    def _support(self) -> Array:
        """Give the least and greatest coordinates of the support, (2, d)."""

    @abstractmethod
    def _width(self, fields: Collection[str]) -> int:
        """Count the numbers that one query needs while it is worked on."""

    @abstractmethod
    def _check_levels(self, sigma: Array, fields: Collection[str]) -> None:
        """Refuse noise levels at which the fields do not exist."""

    @abstractmethod
    def _describe(self) -> list[str]:
        """Describe the model for its ``repr``."""
