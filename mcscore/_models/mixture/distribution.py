"""The closed forms of a Gaussian mixture under tilts and observations."""

from dataclasses import dataclass, field, replace

import numpy as np

from ..._kernels.mixture.queries import Components
from ..._runtime.memo import Memo
from ..._runtime.types import Array
from ..._sums.protocol import Request
from ..._tilts.observation import Observation
from ..._tilts.tilts import TiltMoments, Tilts
from ..._tilts.weighted import WeightedSamples
from .quantiles import mixture_quantiles
from .rotations import Rotations
from .smoothing import Mixture

_DIAGNOSTICS = ("ess", "pareto_k", "failed", "r_hat")
_ERRORS = {
    "mean": "stderr",
    "quantiles": "quantile_stderr",
    "log_normalizer": "log_normalizer_stderr",
}
_CHANGE_ERRORS = {"mean": "change_stderr", "log_normalizer": "log_normalizer_change_stderr"}
# A miss of this many deviations has a square whose rounding shows.
_FAR = 1e3
# A fit's tilted mean may differ from the samples' by this many deviations, and this many errors.
_MISFIT, _MISFIT_ERRORS = 0.1, 4


@dataclass(frozen=True, eq=False)
class TiltedMixture:
    """A `Distribution` of Gaussian components, each given along its own axes.

    If it was fitted to ``samples``, every tilt and observation is put to them too. A fit must not
    make one look exact.
    """

    base: Components
    rotations: Rotations
    v: Array
    s: float = 0.0
    samples: WeightedSamples | None = None
    threads: int | None = None
    memo: Memo = field(default_factory=Memo, init=False)

    @property
    def components(self) -> Components:
        """The components under the tilt."""
        return self.memo.once(Components, lambda: self.further(self.base, self.v, self.s)[0])

    @property
    def box(self) -> Array:
        means = self.rotations.from_axes(self.base.means)
        open_ended = np.where(self.rotations.diagonals(self.base.variances).any(axis=0), np.inf, 0)
        return np.array([means.min(axis=0) - open_ended, means.max(axis=0) + open_ended])

    def tilted(self, v: Array | float, s: float) -> "TiltedMixture":
        samples = self.samples and self.samples.tilted(v, s)
        return replace(self, v=self.v + v, s=self.s + s, samples=samples)

    def fitted(self, fixed: Array) -> "TiltedMixture":
        return replace(self, samples=self.samples and self.samples.fitted(fixed))

    def further(self, start: Components, v: Array, s: float) -> tuple[Components, float, float]:
        """Tilt each component by completing the square. Also give the KL and the log normaliser."""
        (logs, means, variances), rotations = start, self.rotations
        along, shrink = rotations.to_axes(v[None]), 1 / (1 + s * variances)
        # Each gain is taken at the new mean, where a broad component's terms do not cancel.
        moved, slopes = (means + variances * along) * shrink, (along - s * means) * shrink
        logs = logs - 0.5 * (variances * slopes * slopes + np.log1p(s * variances)).sum(axis=1)
        # And the tilt is measured from a heavy one, since far from 0 its own terms would.
        rough = logs + (moved * (slopes + 0.5 * s * moved)).sum(axis=1)
        anchor = rotations.from_axes(moved)[rough.argmax()]
        gaps, narrowed = moved - rotations.to_axes(anchor[None]), variances * shrink
        rises = (gaps * (slopes + 0.5 * s * gaps)).sum(axis=1)
        logs, log_total = normalize(logs + rises)
        kl = max(np.exp(logs) @ (rises - 0.5 * s * narrowed.sum(axis=1)) - log_total, 0)
        level = anchor @ (v - 0.5 * s * anchor)
        return Components(logs, moved, narrowed), kl, float(log_total + level)

    def means(self) -> Array:
        """Give the components' means, (K, d)."""
        return self.rotations.from_axes(self.components.means).copy()

    def covariances(self, columns: list[int] | slice) -> Array:
        """Give their covariances on some of the coordinates."""
        variances = self.components.variances
        rows = self.rotations.matrices(len(variances), columns)
        return rows.swapaxes(1, 2) * variances[:, None] @ rows

    def covariance(self, shares: Array, offsets: Array, variances: Array, columns: Array) -> Array:
        offsets = offsets[..., columns]
        between = np.einsum("...k,...ki,...kj->...ij", shares, offsets, offsets)
        return between + self.rotations.covariance(shares[..., None] * variances, columns)

    def moments(self, v: Array | float = 0, covariance: Array | None = None) -> TiltMoments:
        tilted, kl, _ = self.further(self.components, np.zeros(len(self.v)) + v, 0)
        shares, centers, _, mean, spread = self._by_coordinate(tilted)
        if covariance is not None:
            spread = self.covariance(shares, centers - mean, tilted.variances, covariance)
        return TiltMoments(kl, mean, spread)

    def _by_coordinate(self, components: Components) -> tuple[Array, ...]:
        """Give the components' weights, means and variances, then the whole's mean and variance."""
        shares = np.exp(components.log_weights)
        centers = self.rotations.from_axes(components.means)
        variances, mean = self.rotations.diagonals(components.variances), shares @ centers
        return shares, centers, variances, mean, shares @ (variances + (centers - mean) ** 2)

    def describe(
        self, tilts: Tilts, last: int | None, levels: Array, baseline: int | None = None
    ) -> dict[str, Array]:
        rows = []
        for v, s in zip(tilts.v, tilts.s, strict=True):
            tilted, kl, log_normalizer = self.further(self.components, v, s)
            shares, centers, variances, mean, spread = self._by_coordinate(tilted)
            quantiles = mixture_quantiles(shares, centers, np.sqrt(variances), levels)
            rows.append((log_normalizer, kl, mean, np.sqrt(spread), quantiles))
        names = "log_normalizer", "kl", "mean", "std", "quantiles"
        out = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
        if self.samples is None:
            errors = [*_ERRORS.items(), *_CHANGE_ERRORS.items()]
            out |= {error: np.zeros_like(out[name]) for name, error in errors}
            out |= {"ess": np.full(len(rows), np.inf), "pareto_k": np.full(len(rows), -np.inf)}
            shape = out["mean"].shape
            return out | {"failed": np.zeros(shape, np.uint16), "r_hat": np.full(shape, np.nan)}
        found = self.samples.describe(tilts, last, levels, baseline)
        # The samples' errors are about their own estimates, so the fit's bias adds to them.
        biases = {name: out[name] - found[name] for name in _ERRORS if name in found}
        for name, bias in biases.items():
            out[_ERRORS[name]] = np.hypot(found[_ERRORS[name]], bias)
        for name, error in _CHANGE_ERRORS.items():
            change = 0 if baseline is None else biases[name] - biases[name][baseline]
            out[error] = np.hypot(found[error], change)
        return out | {name: found[name] for name in _DIAGNOSTICS}

    def observed(self, observation: Observation) -> "TiltedMixture":
        # A reading that no component comes near would round the others away, so it goes first.
        centers = self.rotations.from_axes(self.base.means)
        misses = np.abs(observation.y / observation.noise - observation.read(centers))
        far, mixture = misses.min(axis=0) > _FAR, self
        for readings in (far, ~far):
            mixture = mixture._given(observation.select(readings)) if readings.any() else mixture
        return replace(mixture, samples=self.samples and self.samples.observed(observation))

    def _given(self, observation: Observation) -> "TiltedMixture":
        """Work on square roots of the covariances, which stay accurate however small the noise."""
        logs, means, variances = self.base
        centers = self.rotations.from_axes(means)
        rows = self.rotations.matrices(len(logs), np.s_[:]) * np.sqrt(variances)[..., None]
        left, gains, right = np.linalg.svd(observation.read(rows))
        misses = observation.y / observation.noise - observation.read(centers)
        rank, roots, spreads = gains.shape[1], rows.swapaxes(1, 2) @ left, np.ones(misses.shape)
        spreads[:, :rank] = np.hypot(1, gains)
        misses = np.einsum("kij,kj->ki", right, misses) / spreads
        roots[..., :rank] /= spreads[:, None, :rank]
        centers = centers + np.einsum("kij,kj->ki", roots[..., :rank], gains * misses[:, :rank])
        rotations, variances = Rotations.of_roots(roots)
        squares = (misses**2).sum(axis=1)
        logs = logs - 0.5 * (squares - squares[logs > -np.inf].min()) - np.log(spreads).sum(axis=1)
        base = components_of(logs, centers, variances, rotations)
        return replace(self, base=base, rotations=rotations)

    def misfits(self, tilts: Tilts) -> Array:
        if self.samples is None:
            return np.zeros(len(tilts.s), bool)
        weighing = self.samples.weigh(tilts)
        (_, ess, means, *_), d = weighing.found, len(self.v)
        about_mean = Request(centers=means, exact=True)
        spreads = np.sqrt(self.samples.sums.average(weighing.exponents, about_mean).mean[:, :d])
        pairs = zip(tilts.v, tilts.s, strict=True)
        own = np.array(
            [self._by_coordinate(self.further(self.components, *p)[0])[3] for p in pairs]
        )
        times = replace(self.samples, fits=()).times(weighing)  # both have the very same tilt
        errors = np.sqrt(np.broadcast_to(times, means.shape) / ess[:, None])
        allowed = spreads * (_MISFIT + _MISFIT_ERRORS * errors[:, :d]) + 1e-9 * np.abs(own)
        # With only a few samples behind it, a tilt is unreliable whatever the fit says.
        return ((np.abs(own - means[:, :d]) > allowed) & (spreads > 0)).any(axis=1) & (ess > 10)

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        logs, means, variances = self.components
        chosen = rng.choice(len(logs), n, p=np.exp(logs))
        points = means[chosen] + np.sqrt(variances[chosen]) * rng.standard_normal((n, len(self.v)))
        for k in () if self.rotations.aligned else np.unique(chosen):
            points[chosen == k] = points[chosen == k] @ self.rotations.rows[k, :, : len(self.v)]
        return points


def components_of(logs: Array, means: Array, variances: Array, rotations: Rotations) -> Components:
    """Take log weights, means (K, d), and variances along the axes."""
    along = (np.array(a, order="C") for a in (rotations.to_axes(means), variances))
    return Components(normalize(logs)[0], *along)


def fitted(fit: Mixture, samples: WeightedSamples, threads: int | None) -> TiltedMixture:
    """Make the distribution of a fit, which answers to its samples."""
    base = components_of(np.log(fit.weights), fit.means, fit.variances, fit.rotations)
    return TiltedMixture(base, fit.rotations, np.zeros(samples.d), 0.0, samples, threads)


def normalize(logs: Array) -> tuple[Array, Array]:
    """Normalise log weights along the last axis. Also give their log total."""
    # SciPy's log-sum-exp costs over 100 µs a call, and this runs for each tilt.
    top = logs.max(axis=-1, keepdims=True)
    rest = np.log(np.exp(logs - top).sum(axis=-1, keepdims=True))
    return logs - top - rest, (top + rest)[..., 0]
