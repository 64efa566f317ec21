"""The estimator for samples that fit in one process."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._runtime.memory import read_only
from .._runtime.progress import progress_bar
from .._runtime.types import Array, Seed
from .._sampling.tempering.evidence import Evidence
from .._sampling.tempering.potential import Potential
from .._sampling.tempering.smc import particle_count, temper
from .._sums.local import LocalSums
from .._sums.store import SampleStore, Shard
from .._tilts.origin import Origin
from .._tilts.pooling.reaching import bridge
from .._tilts.pooling.sets import Sets
from .._tilts.summary import unmixed, warn_of_tilts, weights_suffice
from .._tilts.tilts import Tilts
from .._tilts.weighted import WeightedSamples
from .._validation.alignment import Labels, align
from .._validation.checks import (
    as_log_weights,
    as_real,
    check_some_weight,
    positive_number,
    whole_number,
)
from .._validation.labels import Labelled, own_log_weights, unlabel
from .._validation.reliability import ReliabilityWarning
from . import inputs, pooled
from .agreement import disagreement
from .arguments import (
    check_sample_shape,
    check_units,
    origin_of,
    resolve_settings,
    tags_of,
    weighted_store,
)
from .model import Named
from .sample_model import SampleModel

# By default a new set is as large as the average old one, within these limits.
_NEW_SET_SIZES = 4_000, 20_000


class ScoreEstimator(SampleModel):
    """Estimates the denoiser and score of a distribution, and of any tilt of it, from samples.

    Parameters
    ----------
    samples : array_like, shape (N,) + event
        They are kept in their own type, so 8-bit images take a byte a pixel. A DataFrame gives
        names too. Draws from xarray or ArviZ are flattened to (N, d), chain by chain.
    weights, log_weights : array_like, shape (N,), optional
        One or the other, in any normalisation. A sample of zero weight is absent. By default they
        are taken from an index level ``log_weight``.
    grad_log_p : array_like, shape (N,) + event, optional
        ∇log p at the samples, as a control variate. It changes ``denoised``, ``score``,
        ``noise`` and ``stderr`` only.
    method : {"auto", "dense", "pruned", "tree"}
        The tree is for at most three dimensions. ``"pruned"`` skips the samples that an index
        rules out, which pays at low noise. ``"auto"`` chooses the tree or the dense kernel from
        the sizes alone, and then prunes the calls that gain from it. ``"dense"`` never prunes.
    rtol : float, optional
        The error allowed against the exact sum: 1e-9 by default, or 1e-4 in float32.
    dtype : {"float64", "float32"}
        The type of the results and of the dense kernel's arithmetic.
    threads : int, optional
        By default, every core that the process may use. Results do not depend on it.
    scale, shift : float
        The samples are ``scale * samples + shift``, with ``scale`` > 0.
    copy : bool
        If False, the estimator may keep ``samples`` itself, such as a memory map, which must then
        not change.
    names : sequence of d str, optional
        The coordinates' names, in place of any that ``samples`` has.
    chains : array_like, shape (N,), or False, optional
        Each row's chain, for errors that allow for autocorrelation. By default it is taken from
        the samples' ``chain`` labels. With none, rows that depend on their order count as one
        chain. False says that they are independent.
    labels : array_like of int, shape (N,), optional
        Each row's class, from 0. A query's ``label`` then limits it to one class.
    groups : array_like of int, shape (N,), optional
        Rows with the same number belong together, as an image and its mirror do. A query's
        ``exclude`` then leaves out the whole group of its row.

    Warns
    -----
    ReliabilityWarning
        If ``grad_log_p`` does not fit the samples, as at a hard edge. It is then not used.

    See Also
    --------
    ScoreModel : the methods.

    Examples
    --------
    >>> x = np.random.default_rng(0).standard_normal((20_000, 2))
    >>> p = mcscore.ScoreEstimator(x, names=["a", "b"])
    >>> p.score([1.0, -0.5], 0.8).round(1)  # the true score is -u
    array([-1. ,  0.5])
    >>> p.tilt({"b": 0.5}).v
    array([0. , 0.5])
    """

    def __init__(
        self,
        samples: Any,
        *,
        weights: ArrayLike | None = None,
        log_weights: ArrayLike | None = None,
        grad_log_p: ArrayLike | None = None,
        method: str = "auto",
        rtol: float | None = None,
        dtype: DTypeLike = "float64",
        threads: int | None = None,
        scale: float = 1,
        shift: float = 0,
        copy: bool = True,
        names: Sequence[str] | None = None,
        chains: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> None:
        found, units = unlabel("samples", samples), check_units(scale, shift)
        points, gradients = as_real("samples", found.values), None
        check_sample_shape(points.shape, None)
        known = Labels.of(samples, found._replace(values=points), names)
        if weights is None and log_weights is None:
            log_weights = own_log_weights(samples)
        if grad_log_p is not None:
            gradients = align("grad_log_p", grad_log_p, known, rows=0, columns=True).values
            gradients = as_real("grad_log_p", gradients)
            check_sample_shape(points.shape, gradients.shape)
        count, d = len(points), math.prod(known.event)
        settings = resolve_settings(count, d, gradients is not None, method, rtol, dtype)
        threads = None if threads is None else whole_number("threads", threads, least=1)
        each = {"weights": weights, "log_weights": log_weights}
        weights, log_weights = (align(*item, known, rows=0).values for item in each.items())
        logs = as_log_weights(weights, log_weights, count)
        logs -= check_some_weight(logs.max())
        tags = tags_of(labels, groups, known, count)
        store, present = weighted_store(points, gradients, logs, units, copy, tags=tags)
        sums = LocalSums(Shard(store, present, threads), settings).prepare()
        origin = origin_of(samples, chains, known, count)
        self._start(sums, count, known, origin, gradients is not None, units)
        self._backend = replace(self._backend, tags=tags)

    @classmethod
    def from_potential(
        cls,
        potential: Callable[[Array], Any],
        dim: int,
        n: int = 10_000,
        *,
        grad_potential: Callable[[Array], Any] | None = None,
        initial: ArrayLike | None = None,
        rng: Seed = None,
        progress: bool = False,
        effort: float = 1,
    ) -> "ScoreEstimator":
        """Make an estimator for p ∝ exp(−V) from V alone, by adaptive tempering.

        Parameters
        ----------
        potential : callable
            V, from shape (m, dim) to (m,). It may be ``+inf`` outside the support.
        dim : int
        n : int
            The number of samples.
        grad_potential : callable, optional
            ∇V, from shape (m, dim) to (m, dim). It speeds up the moves, and is not used as
            ``grad_log_p``.
        initial : array_like, shape (m, dim), optional
            Rough points that set the centre and scale of the starting distribution, which are
            otherwise 0 and 10.
        rng : int or numpy.random.Generator, optional
        progress : bool
            Whether to show a bar on standard error.
        effort : float
            Multiplies the budget of moves.

        Returns
        -------
        ScoreEstimator
            With event shape (dim,), equal weights, a `log_evidence` and its error.

        Warns
        -----
        ReliabilityWarning
            If the particles have not mixed. No `summary` of them is then ``reliable``.

        Raises
        ------
        ValueError
            If V gives NaN, ``grad_potential`` is not its gradient, or the run does not reach p.

        Examples
        --------
        >>> p = mcscore.ScoreEstimator.from_potential(lambda x: abs(x[:, 0]), 1, 4000, rng=0)
        >>> p.samples.shape, round(p.log_evidence, 1)  # log 2
        ((4000, 1), 0.7)
        """
        dim, effort = whole_number("dim", dim, least=1), positive_number("effort", effort)
        target = Potential(potential, grad_potential, (dim,))
        x, evidence, slow = temper(target, particle_count(n, dim), initial, effort, rng, progress)
        model = cls(x)._drawn_as(Origin.of_particles(len(x), slow), evidence)
        if slow:
            warnings.warn(unmixed(slow, None), ReliabilityWarning, stacklevel=2)
        return model

    @classmethod
    def from_tilts(
        cls,
        samples: Sequence[Any],
        *,
        v: Named = 0,
        s: ArrayLike = 0,
        log_ratio: ArrayLike | None = None,
        **options: Any,
    ) -> "ScoreEstimator":
        """Make an estimator for p from K sets of samples, each drawn under its own tilt of p.

        Its `summary` of those tilts has minus their free energies as ``log_normalizer``, and all
        its errors include the doubt about them.

        Parameters
        ----------
        samples : sequence of K array_like, shapes (n_k,) + event
            Each in any form that the constructor takes.
        v : array_like, scalar, shape event or shape (K,) + event, or dict
        s : array_like, scalar or shape (K,)
        log_ratio : array_like, shape (K, N), optional
            The tilts, as in `summary`. A log ratio is given at all N rows, of every set.
        **options
            The constructor's, but for the weights. Those with a row for each sample have N, and
            rows of different sets are never in one chain.

        Returns
        -------
        ScoreEstimator
            On the sets laid end to end.

        Raises
        ------
        ValueError
            If the sets fall into groups that do not overlap.

        Examples
        --------
        >>> rng, v = np.random.default_rng(0), [0, 1, 2]
        >>> sets = [rng.normal(mean, 1, 5000) for mean in v]  # N(0, 1) under each tilt
        >>> p = mcscore.ScoreEstimator.from_tilts(sets, v=v)
        >>> p.summary(v=[1, 2]).log_normalizer.round(1)  # v²/2
        array([0.5, 2. ])
        """
        if {"weights", "log_weights"} & set(options):
            raise ValueError(
                "from_tilts finds the weights itself; leave out weights and log_weights"
            )
        chains, given = options.pop("chains", None), options.pop("names", None)
        joined, labels, drawn, bounds = pooled.join_sets(samples, chains, given)
        units = check_units(options.get("scale", 1), options.get("shift", 0))
        sets = pooled.tilts_of_sets(bounds, v, s, log_ratio, labels)
        x, logs, origin = pooled.pool_sets(joined, drawn, sets, units)
        options |= {"names": labels.names, "copy": False}
        return cls(Labelled(x, labels.columns), log_weights=logs, **options)._drawn_as(origin)

    def extend(
        self,
        potential: Callable[[Array], Any],
        *,
        v: Named = 0,
        s: ArrayLike = 0,
        n: int | None = None,
        grad_potential: Callable[[Array], Any] | None = None,
        rng: Seed = None,
        progress: bool = False,
    ) -> "ScoreEstimator":
        """Give a new estimator of p, with more samples wherever the given tilts need them.

        Parameters
        ----------
        potential : callable
            V, from shape (m,) + event to (m,), such that this estimator describes exp(−V).
        v : array_like, scalar, shape event or shape (T,) + event, or dict
        s : array_like, scalar or shape (T,)
            The tilts to make ``reliable``.
        n : int, optional
            The samples to draw at each tilt that it chooses. By default as many as the average
            set has, but from 4,000 to 20,000.
        grad_potential : callable, optional
            ∇V, which speeds up the moves. An estimator with ``grad_log_p`` needs it.
        rng : int or numpy.random.Generator, optional
        progress : bool
            Whether to show a bar on standard error.

        Returns
        -------
        ScoreEstimator
            With this one's rows first, and its settings. It does not keep ``potential``.

        Warns
        -----
        ReliabilityWarning
            If the new samples have not mixed, or ``n`` is too few for a tilt. Also if the samples
            do not follow exp(−V), and then no `summary` of the result is ``trusted``.

        Raises
        ------
        ValueError
            If ``grad_potential`` is not the gradient of V, or a tilt has no finite integral.

        Examples
        --------
        >>> p = mcscore.ScoreEstimator(np.random.default_rng(0).standard_normal(4000))
        >>> found = p.extend(lambda x: x**2 / 2, v=6, rng=0).summary(v=6)
        >>> found.mean.round(), found.reliable
        (array([6.]), array([ True]))
        """
        if not self._backend.distribution.untilted:
            raise ValueError("extend needs an untilted estimator; extend first, and then tilt that")
        if any(tag is not None for tag in self._backend.tags):
            raise ValueError("extend cannot give its new rows labels or groups; leave those out")
        if self._backend.control and grad_potential is None:
            raise ValueError("an estimator with grad_log_p needs grad_potential, for its new rows")
        tilts = inputs.with_tilts(self._backend, v, s, None, scores=False)[1]
        usual = int(np.clip(self._store.count // len(self._sets().s), *_NEW_SET_SIZES))
        n, rng = (
            particle_count(usual if n is None else n, self._store.d),
            np.random.default_rng(rng),
        )
        target = Potential(potential, grad_potential, self.event_shape)
        model, untried, left = self.tilt(), np.ones(len(tilts.s), bool), len(tilts.s)
        with progress_bar(progress, "Extending", left) as advance:
            while left:
                samples = model._backend.distribution
                ess, pareto_k = samples.diagnose(tilts)
                wanting = np.flatnonzero(untried & ~weights_suffice(samples, ess, pareto_k))
                advance(left - len(wanting))
                if left := len(wanting):
                    reached, model = model._toward(tilts.select(wanting), target, n, rng)
                    untried[wanting[reached]] = False
                else:
                    warn_of_tilts(samples, self.names, ess, pareto_k)
        return model

    def _toward(
        self, targets: Tilts, potential: Potential, n: int, rng: np.random.Generator
    ) -> tuple[int | slice, "ScoreEstimator"]:
        """Draw samples on the way to a target. Give the targets to try no more, and the result."""
        sets, sums = self._sets(), self._backend.sums
        reached, ends = pooled.next_bridge(self._store, sets, targets)
        start = self.tilt(ends.v[0].reshape(self.event_shape), ends.s[0])
        origin = pooled.with_chains(self._backend.distribution, rng)
        if not origin.mismatch:
            rows = self._store.given_points(), start.log_weights
            origin = origin._replace(mismatch=disagreement(start._backend, *rows, potential, rng))
        try:
            new = bridge(potential, start._backend.distribution.draw(n, rng), ends, rng)
            x, logs, origin = pooled.with_sets(
                pooled.Pooled(self.samples, self.log_weights, origin), sets, new
            )
        except ValueError:
            if not origin.mismatch:
                raise
            # Another potential may have no integral, or no overlap. The warning names the cause.
            return slice(None), self._drawn_as(origin, self._backend.evidence)
        method, _, dtype, rtol = sums.settings
        options: dict[str, Any] = {"method": method, "dtype": dtype, "rtol": rtol, "copy": False}
        if self._backend.control:
            gradients = [self._store.others, *(-potential.gradient(one.x) for one in new)]
            options["grad_log_p"] = np.concatenate(gradients).reshape(x.shape)
        model = ScoreEstimator(
            x, log_weights=logs, names=self.names, threads=sums.threads, **options
        )
        return reached, model._drawn_as(origin, self._backend.evidence)

    def _sets(self) -> Sets:
        return pooled.as_sets(self._store, self.log_weights, self._backend.distribution.origin)

    def _drawn_as(self, origin: Origin, evidence: Evidence | None = None) -> "ScoreEstimator":
        backend = self._backend
        samples = WeightedSamples.of(backend.sums, self._store.given_count, origin)
        return self._with(replace(backend, distribution=samples, evidence=evidence))

    @property
    def _store(self) -> SampleStore:
        return cast(LocalSums, self._backend.sums).store

    @property
    def log_evidence(self) -> float | None:
        """log ∫exp(−V) without any tilt, or None if the samples did not come from a potential."""
        return None if self._backend.evidence is None else self._backend.evidence.log

    @property
    def log_evidence_stderr(self) -> float | None:
        """The standard error of `log_evidence`, or None where that is."""
        return None if self._backend.evidence is None else self._backend.evidence.stderr

    @property
    def samples(self) -> Array:
        """The samples, read-only and in float64, made on access; shape (N,) + event."""
        return read_only(self._store.given_points().reshape(-1, *self.event_shape))

    @property
    def log_weights(self) -> Array:
        """The normalised log weights, with the tilt included; shape (N,)."""
        return self._log_weights()

    def _marginal(self, columns: list[int]) -> "ScoreEstimator":
        return ScoreEstimator(self._store.given_points(columns), log_weights=self.log_weights)
