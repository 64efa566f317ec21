"""The interface that every model has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from .._runtime.types import Array, Seed, Tensor
from .._sampling.conventions import knows_size, takes_alpha
from .._sampling.diffusion import sample_model
from .._sampling.schedule import Plan
from .._tilts.mean_matching import solve_for_mean
from .._tilts.summary import misfit_faults, misfits, origin_faults, tilt_ess, warn, warn_of_tilts
from .._tilts.tilts import linear
from .._validation import shapes
from .._validation.checks import (
    LARGEST_RESULT_BYTES,
    as_real,
    check_finite,
    check_one_each,
    whole_number,
)
from .._validation.labels import Names
from . import batches, inputs
from .backend import ERROR_FIELDS, ESTIMATE_FIELDS, Backend
from .local import LocalDenoiser
from .patchwise import patchwise
from .results import Estimate, TiltSummary
from .summaries import own_faults, summary_of

Model = TypeVar("Model", bound="ScoreModel")
Named = ArrayLike | Mapping[str, ArrayLike]
Ratios = ArrayLike | Mapping[Any, ArrayLike]

# Exact draws that show a sampler the finest scale of the model.
_SCOUTS = 500
# The entries of v that a repr shows.
_SHOWN = 8


class ScoreModel(ABC):
    """A distribution whose noised versions U = αX + σZ can be queried, under any tilt.

    This is the type of `ScoreEstimator`, `GaussianMixture` and their tilts. It is not meant
    for subclassing.

    Notes
    -----
    A query ``u`` has shape batch + event. ``sigma`` and ``alpha`` broadcast against the batch,
    or have as many axes as ``u`` with length 1 on the event's. ``alpha=None`` means √(1 − σ²)
    and needs σ in [0, 1]; ``alpha=1`` is the variance-exploding form.

    If the model has ``names``, a Series or DataFrame with those labels is matched by label.

    Examples
    --------
    >>> p = mcscore.ScoreEstimator([-1.0, 1.0])
    >>> isinstance(p.tilt(v=0.5), mcscore.ScoreModel), p.event_shape
    (True, ())
    """

    _backend: Backend  # its only attribute

    @property
    def names(self) -> Names | None:
        """The names of the coordinates, in flattened order, or None."""
        return self._backend.labels.names

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of one point."""
        return self._backend.labels.event

    @property
    def dtype(self) -> np.dtype:
        """The type of the results."""
        return self._backend.dtype

    @property
    def v(self) -> Array:
        """The linear part of the total tilt, with the event shape."""
        return self._backend.distribution.v.reshape(self.event_shape).copy()

    @property
    def s(self) -> float:
        """The quadratic part of the total tilt."""
        return self._backend.distribution.s

    def __repr__(self) -> str:
        facts = [f"event_shape={self.event_shape}", *self._facts()]
        if self.s or self.v.any():
            facts += [f"v={self._show_v()}", f"s={self.s:g}"]
        return f"<{type(self).__name__}: {', '.join(facts)}>"

    def _show_v(self) -> str:
        v = self._backend.distribution.v
        if self.names is None and (len(v) <= _SHOWN or v.all()):
            return np.array2string(self.v, separator=", ", threshold=_SHOWN)
        tilted = np.flatnonzero(v)
        shown = [f"{self.names[k] if self.names else int(k)!r}: {v[k]:g}" for k in tilted[:_SHOWN]]
        return "{" + ", ".join(shown + ["..."] * (len(tilted) > _SHOWN)) + "}"

    @knows_size(lambda model: (*model._mean_and_spread(), model._scouts()))
    @takes_alpha
    def denoise(
        self,
        u: ArrayLike,
        sigma: ArrayLike,
        *,
        alpha: ArrayLike | None = None,
        exclude: ArrayLike | None = None,
        label: ArrayLike | None = None,
    ) -> Array:
        """Give E[X | U = u].

        Parameters
        ----------
        u : array_like, shape batch + event
        sigma, alpha : array_like, broadcastable to batch
            The noise level and the signal's factor. At σ = 0 an estimator gives the nearest
            sample of positive weight.
        exclude : array_like of int, broadcastable to batch, optional
            A row of the samples for each query to leave out, or −1 for none. If the estimator has
            ``groups``, the row's whole group is left out.
        label : array_like of int, broadcastable to batch, optional
            The class that each query keeps to, or −1 for all. The estimator needs ``labels``.

        Returns
        -------
        ndarray, shape batch + event

        Examples
        --------
        >>> p = mcscore.ScoreEstimator([-1.0, 1.0])
        >>> p.denoise([-0.5, 0.25, 2.0], 1.0, alpha=1).round(3)  # tanh(u)
        array([-0.462,  0.245,  0.964])
        """
        return batches.field(self._backend, "denoised", u, sigma, alpha, exclude, label)

    @takes_alpha
    def score(
        self,
        u: ArrayLike,
        sigma: ArrayLike,
        *,
        alpha: ArrayLike | None = None,
        exclude: ArrayLike | None = None,
        label: ArrayLike | None = None,
    ) -> Array:
        """Give ∇log q(u), where q is the density of U.

        Parameters
        ----------
        u : array_like, shape batch + event
        sigma, alpha : array_like, broadcastable to batch
            An estimator needs σ > 0.
        exclude, label : array_like of int, broadcastable to batch, optional
            As for `denoise`. The density is that of the rows which are left.

        Returns
        -------
        ndarray, shape batch + event

        Examples
        --------
        >>> p = mcscore.GaussianMixture([0.0], variances=[1.0])
        >>> p.score([-1.0, 2.0], 0.5).round(3)  # U is standard normal too
        array([ 1., -2.])
        """
        return batches.field(self._backend, "score", u, sigma, alpha, exclude, label)

    def log_density(
        self,
        u: ArrayLike,
        sigma: ArrayLike,
        *,
        alpha: ArrayLike | None = None,
        exclude: ArrayLike | None = None,
        label: ArrayLike | None = None,
    ) -> Array:
        """Give log q(u), where q is the normalised density of U.

        Parameters
        ----------
        u : array_like, shape batch + event
        sigma, alpha : array_like, broadcastable to batch
            An estimator needs σ > 0.
        exclude, label : array_like of int, broadcastable to batch, optional
            As for `denoise`. The density is that of the rows which are left.

        Returns
        -------
        ndarray, shape batch

        Examples
        --------
        >>> p = mcscore.ScoreEstimator([0.0])
        >>> p.log_density([0.0, 1.0], 1.0, alpha=1).round(3)  # that of N(0, 1)
        array([-0.919, -1.419])
        """
        return batches.field(self._backend, "log_density", u, sigma, alpha, exclude, label)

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
        label: ArrayLike | None = None,
    ) -> Estimate:
        """Give the denoiser, score, log density and ESS together.

        Parameters
        ----------
        u : array_like, shape batch + event
        sigma, alpha : array_like, broadcastable to batch
            An estimator needs σ > 0.
        exclude, label : array_like of int, broadcastable to batch, optional
            As for `denoise`. The density is that of the rows which are left.
        covariance, stderr : bool
            Whether to add Cov[X | u] and the standard errors of the denoiser and the score. Each
            takes another pass over all the samples.
        top : int, optional
            How many of each query's heaviest samples to name.
        entropy, variance : bool
            Whether to add the entropy of each query's weights, and the diagonal of Cov[X | u].
        of : array_like, shape (N, k), optional
            Other quantities at the samples, to average under each query's weights.

        Returns
        -------
        Estimate

        Examples
        --------
        >>> p = mcscore.ScoreEstimator([0.0, 1.0, 5.0])
        >>> found = p.evaluate([0.5, 4.0], 0.5, alpha=1, top=1)
        >>> found.denoised.round(3), found.ess.round(3)
        (array([0.5, 5. ]), array([2., 1.]))
        >>> found.top_rows[1].tolist()
        [2]
        """
        backend, names = self._backend, [*ESTIMATE_FIELDS, "sigma"]
        extras = {
            "covariance": covariance,
            **dict.fromkeys(ERROR_FIELDS, stderr),
            "variance": variance,
            "entropy": entropy,
        }
        fields = batches.shaped(backend, *names, *(name for name in extras if extras[name]))
        if entropy:
            backend.rows("entropy")
        if top is not None:
            backend.rows("top")
            fields["top_rows"] = fields["top_log_weights"] = (whole_number("top", top, least=1),)
            if top > (most := LARGEST_RESULT_BYTES // 16):
                raise ValueError(
                    f"top is {top:,}, and the limit is {most:,}, for a result of 8 GiB"
                )
        if of is not None:
            backend, of_names = inputs.with_quantities(backend, of)
            fields["expected"] = (len(of_names),)
        u, allowed = self._by_name("u", u), inputs.allowed_rows(backend, exclude, label)
        found = batches.answer(backend, u, sigma, alpha, allowed, fields)
        if stderr and backend.count:
            warn(origin_faults(backend.distribution.samples))
        return Estimate(**found)

    def nearest(
        self,
        x: ArrayLike,
        count: int = 2,
        *,
        label: ArrayLike | None = None,
        exclude: ArrayLike | None = None,
    ) -> tuple[Array, Array]:
        """Find an estimator's closest samples of positive weight, exactly.

        Beyond that, weights and tilts play no part.

        Parameters
        ----------
        x : array_like, shape batch + event
            Points without noise, in the samples' units.
        count : int
        label, exclude : array_like of int, broadcastable to batch, optional
            As for `denoise`.

        Returns
        -------
        rows : ndarray of int, shape batch + (count,)
            The nearest first. Ties go to the earlier row, and past the last sample they are −1.
        distances : ndarray, shape batch + (count,)
            Euclidean, and infinite past the last sample.

        Examples
        --------
        >>> mcscore.ScoreEstimator([0.0, 1.0, 5.0]).nearest(4.0)
        (array([2, 1]), array([1., 3.]))
        """
        backend, x = (
            inputs.of_samples(self._backend, "nearest"),
            as_real("x", self._by_name("x", x)),
        )
        inputs.check_units(backend, "x", x)
        shapes.batch_shape("x", check_finite("x", x).shape, self.event_shape, backend.count)
        tail: shapes.Shape = (whole_number("count", count, least=1),)
        fields = dict.fromkeys(["top_rows", "distances"], tail)
        allowed = inputs.allowed_rows(backend, exclude, label)
        found = batches.answer(backend, x, 1.0, 1.0, allowed, fields)
        return found["top_rows"], found["distances"]

    def local(
        self,
        size: int | Callable[[float], int],
        *,
        combine: str = "center",
        equivariant: bool = False,
        wrap: bool = False,
        channel_axis: int | None = None,
    ) -> LocalDenoiser:
        """Give the patch-wise denoiser of an estimator of images, which makes new ones.

        Each pixel has its own weights for the samples, from the window around it alone.

        Parameters
        ----------
        size : int or callable
            The window's side, which is odd. A function gives it from σ/α, which may be infinite.
            Under a tilt, that ratio is the moved query's, σ/√(α² + sσ²).
        combine : {"center", "average"}
            Whether a pixel is the centre of its own window, or the mean over all that hold it.
        equivariant : bool
            Whether a window is also compared with the samples' windows at every other position
            where they are cut in the same way. It costs up to H × W times as much.
        wrap : bool
            Whether windows wrap around the border, in place of being cut. They must then fit in
            the image.
        channel_axis : {0, -1}, optional
            Needed if the event has three axes. Otherwise it is (H, W).

        Returns
        -------
        LocalDenoiser
            It shares this model's samples and weights, and has its tilt.

        Examples
        --------
        >>> p = mcscore.ScoreEstimator([[[0.0, 0.0]], [[1.0, 1.0]]])  # two images of 1 × 2
        >>> p.local(1).denoise([[0.1, 0.9]], 0.1, alpha=1).round(3)  # a pixel from each
        array([[0., 1.]])
        """
        backend = inputs.of_samples(self._backend, "local")
        return LocalDenoiser(patchwise(backend, size, combine, equivariant, wrap, channel_axis))

    def tilt(self: Model, v: Named = 0, s: float = 0) -> Model:
        """Give the model of p(x)·exp(v·x − s|x|²/2), which shares all that this one has built.

        Parameters
        ----------
        v : array_like, scalar or shape event, or dict
            A dict goes by the model's names, and the rest are 0.
        s : float
            At least 0. Tilts of tilts add.

        Returns
        -------
        ScoreModel

        Examples
        --------
        >>> p = mcscore.GaussianMixture([0.0], variances=[1.0])
        >>> p.tilt(v=3, s=1).means  # v/(1 + s)
        array([1.5])
        """
        v = self._by_name("v", v, rest=0)
        return self._with(self._backend.tilted(*shapes.one_tilt(v, s, self.event_shape)))

    def reweight(self: Model, log_ratio: ArrayLike) -> Model:
        """Give the model of p(x)·exp(log_ratio), which shares this one's samples and index.

        Parameters
        ----------
        log_ratio : array_like, shape (N,)
            At each sample, up to a constant: a new log prior less the old, a multiple of the log
            likelihood, or ``-inf`` outside a class.

        Returns
        -------
        ScoreModel

        Examples
        --------
        >>> p = mcscore.ScoreEstimator([1.0, 2.0, 3.0])
        >>> q = p.reweight([0, np.log(3), -np.inf])
        >>> np.exp(q.log_weights).round(3)
        array([0.25, 0.75, 0.  ])
        """
        log_ratio = inputs.log_ratios(self._backend, "reweight", log_ratio)
        check_one_each("log_ratio", log_ratio.shape, log_ratio.shape[-1])
        return self._with(self._backend.rows("reweight").reweighted(log_ratio))

    def observe(
        self: Model,
        y: Named,
        noise: ArrayLike,
        *,
        mask: ArrayLike | None = None,
        matrix: ArrayLike | None = None,
    ) -> Model:
        """Give the model of X given y = AX + noise·Z. For a mixture it is exact.

        Parameters
        ----------
        y : array_like, shape event or (m,), or dict
            A dict observes just the coordinates that it names.
        noise : array_like, scalar or shaped like ``y``
            Standard deviations, above 0.
        mask : array_like of bool, shape event, optional
            The coordinates that are seen. The others of ``y`` are ignored, even if NaN.
        matrix : array_like, shape (m, d), optional
            A. Without it or ``mask``, every coordinate is seen.

        Returns
        -------
        ScoreModel

        Examples
        --------
        >>> p = mcscore.GaussianMixture([[0, 0]], [[[1, 0.8], [0.8, 1]]], names=["a", "b"])
        >>> p.observe({"a": 2.0}, noise=1.0).means.round(3)
        array([[1. , 0.8]])
        """
        seen = inputs.observation(self._backend, y, noise, mask, matrix)
        return self._with(self._backend.observed(seen))

    def sweep(
        self,
        points: ArrayLike,
        sigmas: ArrayLike,
        *,
        v: Named = 0,
        s: ArrayLike = 0,
        alpha: ArrayLike | None = None,
        progress: bool = False,
        log_ratio: Ratios | None = None,
        stderr: bool = False,
    ) -> Estimate:
        """Evaluate every point at every noise level under every tilt.

        Tilts that vary with one number share most of their work.

        Parameters
        ----------
        points : array_like, shape batch + event
        sigmas, alpha : array_like, scalar or shape (S,)
        v : array_like, scalar or shape tilts + event, or dict
        s : array_like, shape tilts
            The tilts, which add to this model's own. They broadcast against each other, to any
            number of axes. In a dict, each name has an array that does.
        progress : bool
            Whether to show a bar on standard error.
        log_ratio : array_like, shape tilts + (N,), or dict, optional
            More log weight for each sample, as in `summary`. It adds to ``v`` and ``s``.
        stderr : bool
            Whether to add the standard errors of the denoiser and the score.

        Returns
        -------
        Estimate
            With batch shape tilts + (S,) + batch. One tilt, or one point, has an axis of 1.

        Warns
        -----
        ReliabilityWarning
            If a tilt's ESS is under min(100, half the untilted ESS).

        Examples
        --------
        >>> x = np.random.default_rng(0).standard_normal((1000, 2))
        >>> grid = mcscore.ScoreEstimator(x).sweep(x[:5], [0.3, 0.6, 0.9], s=[0, 0.5, 1, 2])
        >>> grid.score.shape  # tilts, sigmas, points, d
        (4, 3, 5, 2)
        """
        backend, tilts, shape = inputs.with_tilts(self._backend, v, s, log_ratio, scores=True)
        wanted = batches.shaped(backend, *ESTIMATE_FIELDS, *ERROR_FIELDS * bool(stderr))
        points = self._by_name("points", points)
        fields, ess = batches.sweep(backend, points, sigmas, alpha, tilts, shape, wanted, progress)
        faults = misfit_faults(misfits(backend.distribution, tilts))
        if stderr and backend.count:
            faults += origin_faults(backend.distribution.samples)
        warn_of_tilts(backend.distribution.samples, self.names, ess, others=faults)
        return Estimate(**fields)

    def summary(
        self,
        *,
        v: Named = 0,
        s: ArrayLike = 0,
        of: Any = None,
        log_ratio: Ratios | None = None,
        quantiles: ArrayLike | None = None,
        baseline: int | str | None = None,
    ) -> TiltSummary:
        """Describe the distribution under each tilt, and say whether to trust that.

        Parameters
        ----------
        v : array_like, scalar or shape tilts + event, or dict
        s : array_like, shape tilts
            The tilts, which add to this model's own. They broadcast as in `sweep`.
        of : array_like, shape (N, k), or dict, optional
            Other quantities at the samples, to describe in place of the coordinates. They take
            the same forms as samples do. A DataFrame or a dict names them.
        log_ratio : array_like, shape tilts + (N,), or dict, optional
            More log weight for each sample, as in `reweight`. It adds to ``v`` and ``s``. A dict
            names the tilts, and each entry has shape (N,) or is a number.
        quantiles : array_like, shape (Q,), optional
            Probabilities at which to add quantiles and their errors.
        baseline : int or key, optional
            A row's number, or its key in ``log_ratio``. It adds each mean's change from that
            row's. The rows share their samples, so a change is often known better than a mean.

        Returns
        -------
        TiltSummary
            With a row for each tilt. The last of the tilts' axes varies fastest.

        Warns
        -----
        ReliabilityWarning
            If a tilt is not ``reliable``, or under one that is, a quantity in ``of`` is not
            ``trusted``. If the rows depend on their order, or the sampler diverged.

        Examples
        --------
        >>> p = mcscore.ScoreEstimator(np.random.default_rng(0).standard_normal(20_000))
        >>> found = p.summary(v=[-0.5, 0.5])
        >>> found.mean.round(1), found.reliable
        (array([-0.5,  0.5]), array([ True,  True]))
        """
        found, faults = summary_of(self._backend, v, s, of, log_ratio, quantiles, baseline)
        warn(faults)
        return found

    def tilt_to_mean(self: Model, mean: Named, *, s: float = 0) -> Model:
        """Find the tilt that has a given mean.

        For s = 0, this is the distribution with that mean that is nearest in KL divergence.

        Parameters
        ----------
        mean : array_like, scalar or shape event, or dict
            NaN leaves a coordinate free, and adds no v on it. So does a dict that leaves it out.
        s : float
            A quadratic tilt to add first.

        Returns
        -------
        ScoreModel
            Its errors, and those of its tilts, allow for v having been fitted to the samples.

        Warns
        -----
        ReliabilityWarning
            If the result is not ``reliable``.

        Raises
        ------
        ValueError
            If no tilt of the samples has that mean.

        Examples
        --------
        >>> p = mcscore.ScoreEstimator([0.0, 1.0] * 100)
        >>> print(p.tilt_to_mean(0.75).v.round(3))  # log 3
        1.099
        """
        target, start = self._wanted_mean(mean), self.tilt(s=s)
        source = start._backend.distribution
        v, fixed = solve_for_mean(source, target, self.names)
        found = source.tilted(v, 0).fitted(fixed) if len(fixed) else source
        warn(own_faults(found, self.names))
        return self._with(replace(start._backend, distribution=found))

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
        label: ArrayLike | None = None,
    ) -> Tensor:
        """Make points by reverse diffusion, on a schedule fitted to the model's mean and spread.

        An estimator gives back its own samples, unless it has ``grad_log_p``. A ``sigma_min``
        wider than their gaps gives local averages of them, which shrinks any direction narrower
        than that. For new points, sample its `smooth`.

        Parameters
        ----------
        n : int
        method, steps, rng, progress
            As for `reverse_diffusion`.
        sigma_min : float, optional
            Where to stop, in (0, 1), with α = √(1 − σ²). By default σ/α is a thousandth of the
            finest scale that the model shows.
        noise : array_like or tensor, shape (n,) + event, optional
            The standard normal starting points. The same noise under two tilts pairs the samples.
        label : int or array_like of int, shape (n,), optional
            The class of each point, as for `denoise`.

        Returns
        -------
        ndarray, shape (n,) + event
            A tensor if ``noise`` is one.

        Warns
        -----
        ReliabilityWarning
            If the model's ESS is under min(100, half the untilted ESS). With ``label``, both are
            each class's own.

        Examples
        --------
        >>> p = mcscore.GaussianMixture([0.0], variances=[1.0])
        >>> points = p.tilt(v=2).sample(4000, rng=0)
        >>> print(points.mean().round(1), points.std().round(1))
        2.0 1.0
        """
        shape, source = inputs.drawn_shape(self._backend, n), self._backend.distribution
        label, guide = inputs.sampled_labels(self._backend, label, shape[0]), self
        classes = np.unique([] if label is None else label)
        if by_class := (classes >= 0).any():
            guide = self._with(inputs.of_samples(self._backend, "label").of_classes(classes))
        points = sample_model(
            lambda u, level, _: self.denoise(u, level.sigma, alpha=level.alpha, label=label),
            shape,
            Plan(method, steps, sigma_min, *guide._mean_and_spread()),
            guide._scouts(),
            noise,
            rng,
            progress,
        )
        if by_class and (samples := source.samples):
            samples, ess = samples.scarcest(classes)
            warn_of_tilts(samples, self.names, ess)
        else:
            warn_of_tilts(source.samples, self.names, *self._own_faults())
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

        Examples
        --------
        >>> p = mcscore.ScoreEstimator([0.0, 1.0], weights=[1, 4])
        >>> print(p.draw(4000, rng=0).mean().round(1))
        0.8
        """
        shape, source = inputs.drawn_shape(self._backend, n), self._backend.distribution
        warn_of_tilts(source.samples, self.names, *self._own_faults())
        points = source.draw(shape[0], np.random.default_rng(rng))
        return points.reshape(shape).astype(self.dtype, copy=False)

    def _wanted_mean(self, mean: Named) -> Array:
        """Check the argument of `tilt_to_mean`, and flatten it. NaN marks a free coordinate."""
        target = as_real("mean", self._by_name("mean", mean, rest=np.nan)).astype(np.float64)
        if target.shape not in ((), self.event_shape):
            raise ValueError(f"mean must have shape {self.event_shape}; found {target.shape}")
        check_finite("mean", np.where(np.isnan(target), 0, target))
        return np.broadcast_to(target, self.event_shape).ravel()

    def _mean_and_spread(self) -> tuple[Array, Array]:
        _, mean, variances = self._backend.distribution.moments()
        return mean.reshape(self.event_shape), np.sqrt(variances).reshape(self.event_shape)

    def _scouts(self) -> Array:
        return self._backend.distribution.draw(_SCOUTS, np.random.default_rng(0))

    def _own_faults(self) -> tuple[Array, float, list[str]]:
        source, untilted = self._backend.distribution, linear(self._backend.d)
        return tilt_ess(source, untilted), 0, misfit_faults(source.misfits(untilted))

    def _with(self: Model, backend: Backend) -> Model:
        return model_on(type(self), backend)

    def _by_name(self, name: str, value: Any, rest: float | None = None) -> Any:
        return inputs.by_name(self._backend.labels, name, value, rest)

    @abstractmethod
    def _facts(self) -> list[str]:
        """Give the parts of the ``repr`` that are its own."""

    @abstractmethod
    def _marginal(self, columns: list[int]) -> "ScoreModel":
        """Give the model of some coordinates of the flattened event, with this tilt built in."""


def model_on(kind: type[Model], backend: Backend) -> Model:
    """Make a model of a state that is built already."""
    model = object.__new__(kind)
    model._backend = backend
    return model


def backend_of(model: ScoreModel) -> Backend:
    """Give the maths behind a model, for the rest of the package."""
    return model._backend


def marginal_of(model: ScoreModel, columns: list[int]) -> ScoreModel:
    """Give the model of some coordinates of the flattened event, with the tilt built in."""
    return model if columns == list(range(model._backend.d)) else model._marginal(columns)
