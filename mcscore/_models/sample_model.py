"""What the estimators have that a mixture does not."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from .._runtime.types import Array, Seed
from .._sums.protocol import Sums
from .._sums.routes.planner import reported_method
from .._sums.store import Shard
from .._tilts.errors import Weighing, tilted_shares
from .._tilts.origin import Origin
from .._tilts.summary import warn
from .._tilts.tilts import linear
from .._tilts.weighted import WeightedSamples
from .._validation.alignment import Labels
from .._validation.checks import listing, whole_number
from .control_variate import gradient_control
from .importance import ImportanceBackend
from .mixture.distribution import fitted
from .mixture.gaussian import fit_gaussian
from .mixture.model import GaussianMixture
from .mixture.queries import MixtureBackend
from .mixture.rotations import check_size
from .mixture.smoothing import fit_mixture
from .model import ScoreModel, model_on
from .potential.model import PotentialModel
from .potential.start import Start
from .stein import failing_coordinates

# A fit to more samples than this, or to more products of their coordinates, would gain little
# for its time.
_MOST_FITTED, _MOST_PRODUCTS = 2**17, 2**31
# Samples that together have under this share of the weight are left out of a fit.
_NEGLIGIBLE = 1e-12


class SampleModel(ScoreModel):
    """A model of weighted samples."""

    _backend: ImportanceBackend

    @property
    def method(self) -> str:
        """``"dense"``, ``"pruned"`` or ``"tree"``."""
        return reported_method(self._backend.sums.settings)

    def _start(
        self, sums: Sums, count: int, labels: Labels, origin: Origin, gradients: bool, units: tuple
    ) -> None:
        samples, control = WeightedSamples.of(sums, count, origin), None
        if gradients and len(failing := failing_coordinates(sums, count, origin.chains)):
            which = listing([labels.names[k] if labels.names else str(k) for k in failing])
            cause = (
                f"grad_log_p is not used, since it does not fit the samples in coordinate {which}; "
                "either the density has a hard edge, which a transform such as a logarithm "
                "would remove, or these are not the gradients of its logarithm"
            )
            warn([cause], depth=4)
        elif gradients:
            control = gradient_control(sums)
        dtype, rescaled = sums.settings.dtype, units != (1, 0)
        self._backend = ImportanceBackend(
            samples, labels, count, dtype, rescaled, gradients=gradients, control=control
        )

    def _facts(self) -> list[str]:
        return [f"samples={self._backend.count}", f"method={self.method!r}", f"dtype={self.dtype}"]

    def _log_weights(self) -> Any:
        samples = self._backend.distribution
        return samples.sums.log_weights(samples.own_total(exact=True)[0])

    def smooth(
        self, components: int | None = None, rng: Seed = 0, progress: bool = False
    ) -> GaussianMixture:
        """Fit a mixture to the model as it stands, for scores at small σ and for new samples.

        The mixture's `summary` has the samples' own diagnostics under the same tilt, and it warns
        as they would.

        Parameters
        ----------
        components : int, optional
            By default, the size is chosen by held-out likelihood, and several fits are averaged.
            A number gives one fit of at most that size, and 1 is the Gaussian (Wiener) denoiser.
        rng : int or numpy.random.Generator, optional
        progress : bool
            Whether to show a bar on standard error.

        Returns
        -------
        GaussianMixture
            With this model's event shape and names, and no tilt of its own.

        Examples
        --------
        >>> x = np.random.default_rng(0).normal(3, 1, (2000, 2))
        >>> g = mcscore.ScoreEstimator(x).smooth(components=1)
        >>> g.means.round(1)
        array([[3., 3.]])
        >>> g.draw(5, rng=0).shape  # new rows
        (5, 2)
        """
        backend, rng, fit = self._backend, np.random.default_rng(rng), None
        size = None if components is None else whole_number("components", components, least=1)
        check_size(size or 1, backend.d)
        subset = cache(partial(_thinned, backend.distribution, rng))
        if size != 1:
            x, shares, _ = subset()
            fit = fit_mixture(x, shares, size, rng, backend.sums.threads, progress)
        fit = fit or fit_gaussian(backend.distribution, progress)
        mixture = fitted(fit, self._at_hand(subset), backend.sums.threads)
        labels = backend.labels._replace(rows=None)
        return model_on(GaussianMixture, MixtureBackend(mixture, labels, rescaled=backend.rescaled))

    def with_potential(
        self,
        potential: Callable[[Array], Any],
        grad_potential: Callable[[Array], Any] | None = None,
        *,
        draws: int = 1024,
        rng: Seed = 0,
    ) -> PotentialModel:
        """Give the model of exp(−V) itself, which makes fresh importance draws for each query.

        This model must be untilted and roughly follow exp(−V). It only guides the draws, so the
        result is accurate at any σ and under any tilt.

        Parameters
        ----------
        potential : callable
            V, from shape (m,) + event to (m,). It may be ``+inf`` outside the support.
        grad_potential : callable, optional
            ∇V, from shape (m,) + event to the same. It makes the error far smaller at small σ.
        draws : int
            For each query, rounded up to a multiple of 32. A query draws again if few count.
        rng : int or numpy.random.Generator, optional
            It fixes the draws, so the same query always has the same answer.

        Returns
        -------
        ScoreModel
            With no rows. It also has ``log_evidence``, which is log ∫exp(−V), and
            ``log_evidence_stderr``. A call warns if some queries have too few draws that count.

        Warns
        -----
        ReliabilityWarning
            If this model is far from exp(−V).

        Raises
        ------
        ValueError
            If V gives NaN or a wrong shape, or is a log density, or ``grad_potential`` is not its
            gradient.

        Examples
        --------
        >>> p = mcscore.ScoreEstimator(np.random.default_rng(0).standard_normal(2000))
        >>> t = p.with_potential(lambda x: x**2 / 2, lambda x: x)
        >>> t.tilt(v=20).score([19.0, 22.0], 0.01, alpha=1).round(3)  # about 20 − u
        array([ 1., -2.])
        """
        start = Start(self._backend, potential, grad_potential, draws, rng)
        x, shares, _ = _thinned(self._backend.distribution, start.rng)
        return start.from_samples(x, shares, self._backend.sums.threads)

    def _at_hand(self, subset: Callable[[], tuple[Array, ...]]) -> WeightedSamples:
        """Give samples for a fit's diagnostics, which last as long as it does."""
        return self._backend.distribution


def _thinned(samples: WeightedSamples, rng: np.random.Generator) -> tuple[Array, ...]:
    """Give as many samples as a fit can use, in order, shares that keep them fair, and the rows."""
    sums, d = samples.sums, samples.d
    most = min(_MOST_FITTED, max(_MOST_PRODUCTS // d**2, 2 * d))
    least = _NEGLIGIBLE / sums.count if sums.count <= most else 1 / most
    thin = partial(_thin, samples.weigh(linear(d)), least, int(rng.integers(2**63)))
    _, *columns = zip(*sorted(sums.reduce(thin, _join), key=lambda part: part[0]), strict=True)
    return tuple(map(np.concatenate, columns))


def _thin(weighing: Weighing, least: float, seed: int, shard: Shard) -> list[tuple]:
    """Keep a sample under the ``least`` share only by chance, and then raise it to that."""
    first = shard.store.first_row
    rng, parts = np.random.default_rng([seed, first]), []
    for start, logs, shares, _ in tilted_shares(shard, weighing, 0):
        kept = np.flatnonzero(shares[: len(logs)] > least * rng.random(len(logs)))
        x, rows = shard.store.points(start + kept), shard.store.rows_at(start + kept)
        parts.append((first, x, np.maximum(shares[kept], least), rows))
    return parts


def _join(parts: list[list[tuple]]) -> list[tuple]:
    return [piece for part in parts for piece in part]
