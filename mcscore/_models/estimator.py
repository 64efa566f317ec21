"""The estimator for samples that fit in one process."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._runtime.memory import read_only
from .._runtime.types import Array, Seed
from .._sums.local import LocalSums
from .._tilts.chains import Chains
from .._validation.checks import as_log_weights, as_real, check_some_weight, whole_number
from .._validation.labels import Names, by_row, chain_codes, check_names, unlabel
from .arguments import check_sample_shape, check_units, resolve_settings, weighted_store
from .control_variate import GradientControl, information_sum
from .importance import ImportanceBackend
from .sample_model import SampleModel


class ScoreEstimator(SampleModel):
    """Estimates the denoiser and score of a distribution, and of any tilt of it, from samples.

    Parameters
    ----------
    samples : array_like, shape (N,) + event
        They are kept in their own type, so 8-bit images take a byte a pixel. A DataFrame gives
        names too. Draws from xarray or ArviZ are flattened to (N, d), chain by chain.
    weights, log_weights : array_like, shape (N,), optional
        One or the other, in any normalisation. A sample of zero weight is absent.
    grad_log_p : array_like, shape (N,) + event, optional
        ∇log p at the samples, as a control variate. It changes ``denoised``, ``score``,
        ``noise`` and ``stderr`` only. It is badly wrong if p does not vanish at a boundary.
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
    chains : array_like, shape (N,), optional
        Each row's chain, whose rows are in the order drawn. By default it is taken from a
        ``chain`` dimension or index level. `summary` then allows for autocorrelation.

    See Also
    --------
    ScoreModel : the methods.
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
    ) -> None:
        values, own_names, own_chains = unlabel("samples", samples)
        points, gradients = as_real("samples", values), None
        names = check_names(own_names if names is None else names, points.shape[1:])
        if grad_log_p is not None:
            gradients = _gradients(grad_log_p, own_names)
        check_sample_shape(points.shape, None if gradients is None else gradients.shape)
        count, d = len(points), math.prod(points.shape[1:])
        settings = resolve_settings(count, d, gradients is not None, method, rtol, dtype)
        threads = None if threads is None else whole_number("threads", threads, least=1)
        logs = as_log_weights(by_row(weights), by_row(log_weights), count)
        logs -= check_some_weight(logs.max())
        store, present = weighted_store(points, gradients, logs, check_units(scale, shift), copy)
        self._store = store

        sums, control = LocalSums(store, present, settings, threads).prepare(), None
        if gradients is not None:
            information, total = information_sum(store.present(store.others), present.logs)
            control = GradientControl(information / total)
        labels, runs = own_chains if chains is None else chains, None
        if labels is not None:
            runs = Chains(chain_codes(labels, count), store.present(np.arange(count)))
        super().__init__(ImportanceBackend(sums, points.shape, settings, control, runs), names)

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

        Returns
        -------
        ScoreEstimator
            With event shape (dim,) and equal weights.

        Raises
        ------
        ValueError
            If V gives NaN, or the run does not reach p.
        """
        from .._sampling.tempering.smc import temper  # which imports much of SciPy

        return cls(temper(potential, dim, n, grad_potential, initial, rng, progress))

    @property
    def samples(self) -> Array:
        """The samples, read-only and in float64, made on access; shape (N,) + event."""
        return read_only(self._store.given_points().reshape(-1, *self.event_shape))

    @property
    def log_weights(self) -> Array:
        """The normalised log weights, with the tilt included; shape (N,)."""
        from scipy.special import log_softmax

        tilt, _ = self._backend.own_total(exact=True)
        return log_softmax(
            self._backend.sums.exponents_at(tilt, np.arange(self._store.given_count))
        )

    def _marginal(self, columns: list[int]) -> "ScoreEstimator":
        return ScoreEstimator(self._store.given_points(columns), log_weights=self.log_weights)


def _gradients(grad_log_p: Any, names: Names | None) -> Array:
    """Take gradients in any form that samples have, in the samples' order if both have names."""
    values, own, _ = unlabel("grad_log_p", grad_log_p)
    gradients = as_real("grad_log_p", values)
    if names and own and own != names and set(own) == set(names):
        return gradients[:, [own.index(name) for name in names]]
    return gradients
