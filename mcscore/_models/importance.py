"""Scores and tilts by self-normalised importance sampling, over any `Sums`."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from .._kernels.score.records import Averages, Exponents
from .._runtime.memo import Memo
from .._runtime.threads import even_slices, run
from .._runtime.types import Array
from .._sums.allowed import Allowed
from .._sums.exponents import add, add_at, noise_exponents, slope_at, tilt_exponents, value_at
from .._sums.protocol import Request, Sums
from .._sums.routes.lines import find_lines
from .._sums.routes.tasks import FEWEST_IN_LANES
from .._sums.store import NO_TAGS, Tags
from .._tilts.errors import LEAST_ESS, Weighing, standard_errors
from .._tilts.observation import Observation
from .._tilts.tilts import Tilts
from .._tilts.weighted import FAR, WeightedSamples
from .._validation.checks import first_offender
from .backend import ESTIMATE_FIELDS, Backend, Fields, Queries, Sweeper, Wanted, Writer, tweedie
from .control_variate import GradientControl

# The fields of a call that is answered at once, and the range of its σ and α.
_PLAIN_FIELDS, _LEAST, _MOST = {*ESTIMATE_FIELDS, "sigma"}, 1e-20, 1e20
# A sweep's means are turned into scores in parts that stay in cache, at this cost for each.
_CACHED_NUMBERS, _FINISHING_NS = 2**17, 10

Self = TypeVar("Self", bound="ImportanceBackend")


@dataclass(frozen=True, eq=False)
class ImportanceBackend(Backend[WeightedSamples]):
    """The maths that `ScoreEstimator` and `ShardedEstimator` share. It meets `HasRows`."""

    gradients: bool = False  # whether the values go on with ∇log p
    control: GradientControl | None = None
    tags: Tags = NO_TAGS

    @property
    def sums(self) -> Sums:
        return self.distribution.sums

    def rows(self, argument: str) -> "ImportanceBackend":
        return self

    def as_array(self, name: str, value: Any) -> Any:
        return self.sums.as_array(name, value)

    def with_quantities(self, of: Any) -> "ImportanceBackend":
        return self._on(self.sums.with_quantities(of))

    def with_ratios(self, log_ratio: Any, scores: bool) -> "ImportanceBackend":
        if scores:
            self._check_no_gradients("log_ratio")
        return self._on(self.sums.with_ratios(log_ratio.T))

    def reweighted(self, log_ratio: Any) -> "ImportanceBackend":
        self._check_no_gradients("reweight")
        return replace(self, distribution=self.distribution.reweighted(log_ratio))

    def observed(self, observation: Observation) -> "ImportanceBackend":
        self._check_no_gradients("observe")
        return super().observed(observation)

    def uncorrected(self) -> "ImportanceBackend":
        return replace(self, control=None) if self.control else self

    def _on(self, sums: Sums) -> "ImportanceBackend":
        return replace(self, distribution=replace(self.distribution, sums=sums))

    def _check_no_gradients(self, name: str) -> None:
        if self.control:
            raise ValueError(
                f"{name} changes the weights, which makes grad_log_p wrong; leave that out"
            )

    def at_once(self, u: Array, sigma: Any, alpha: Any, fields: Wanted) -> Fields | None:
        event, d = self.labels.event, self.d
        batch = u.shape[: u.ndim - len(event)]
        # Whatever is unusual or wrong is left for the checks of the general way.
        if not (
            isinstance(sigma, float | int)
            and _LEAST < sigma <= (1 if alpha is None else _MOST)
            and (alpha is None or (isinstance(alpha, float | int) and 0 <= alpha < _MOST))
            and u.shape == batch + event
            and u.size
            and fields.keys() <= _PLAIN_FIELDS
        ):
            return None
        if u.size not in self.memo:
            total = partial(self.distribution.own_total, exact=True)
            self.memo[u.size] = self.sums.at_once(u.size // d, total)
        if (answer := self.memo[u.size]) is None:
            return None
        alpha = math.sqrt((1 - sigma) * (1 + sigma)) if alpha is None else float(alpha)
        if (
            out := answer(np.array(u, float, order="C").reshape(-1, d), float(sigma), alpha)
        ) is None:
            return None
        if self.dtype.itemsize == 4:
            with np.errstate(over="ignore"):  # a float32 score may be infinite
                out = out.astype(self.dtype)
        at = {
            "denoised": slice(d),
            "score": slice(d, -3),
            "log_density": -3,
            "ess": -2,
            "sigma": -1,
        }
        return {
            name: out[:, at[name]].copy().reshape(batch + tail)[()] for name, tail in fields.items()
        }

    def estimate(self, queries: Queries, fields: Wanted) -> Fields:
        if "distances" in fields:
            return self._nearest(queries, *fields["distances"])
        samples = self.distribution
        if queries.allowed is not None:
            # This also checks that some rows are left.
            tilt, log_totals = samples.totals_over(queries.allowed)
            if (faint := self._faint(log_totals)).any():
                parts = self._apart(queries, faint)
                return _joined([(some, own.estimate(part, fields)) for some, own, part in parts])
        elif "log_density" in fields:
            tilt, log_totals = samples.own_total(exact=samples.has_far_values)
        if not queries.sigma.all():
            return {"denoised": self._denoise_noiseless(queries)}
        noise = self._noise(queries)
        both = self._tilt(noise, tilt if queries.allowed else None)
        (top,) = fields.get("top_rows", (0,))
        request = Request(
            "ess" in fields, "entropy" in fields, min(top, self.sums.count), queries.allowed
        )
        found, out = self.sums.average(both, request), {}
        if "log_density" in fields:

            def log_density() -> Array:
                level = _log_normal(queries, both.anchor) + value_at(tilt, both.anchor)
                return found.log_total - log_totals + level

            out["log_density"] = log_density()
            # As in `weigh`, but here it is only cancelling that loses digits.
            far = np.abs(found.log_total) > FAR * np.maximum(np.abs(out["log_density"]), 1)
            if far.any():
                both = add_at(
                    noise, tilt, np.where(far[:, None], found.mean[:, : self.d], both.anchor)
                )
                found = self.sums.average(both, request)
                out["log_density"] = log_density()
        out |= self._denoised_and_score(queries, found, [both], "score" in fields)
        if top:
            out["top_rows"], out["top_log_weights"] = _top_weights(found, top)
        if "entropy" in fields:
            out["entropy"] = np.maximum(found.entropy, 0)
        if "expected" in fields:
            out["expected"] = found.mean[:, -fields["expected"][0] :]
        if "stderr" in fields:
            weighing = Weighing(both, Request(allowed=queries.allowed), self._mend_ess(found))
            out |= _both_errors(queries, self._stderr(weighing))
        return out | self._second_moments(both, found, queries.allowed, fields)

    def _faint(self, log_totals: Array) -> Array:
        """Mark the queries that are left only rows whose log weights would round ℓ away."""
        return log_totals * np.finfo(float).eps < -self.sums.settings.rtol / 4

    def _apart(self: Self, queries: Queries, faint: Array) -> Iterator[tuple[Array, Self, Queries]]:
        """Give faint queries a backend of just their rows, where the heaviest has log weight 0.

        Those of a class keep their ``exclude``, so they may be split again.
        """
        assert queries.allowed is not None
        if not faint.all():
            yield ~faint, self, queries.select(~faint)
        (exclude, label), (labels, groups) = queries.allowed, self.tags
        for wanted in np.unique(label[faint & (label >= 0)]):
            some = faint & (label == wanted)
            part = queries.select(some)._replace(
                allowed=queries.allowed.select(some).within_class()
            )
            yield some, self._with_logs(np.where(labels == wanted, 0, -np.inf)), part
        groups = np.arange(self.count or 0) if groups is None else groups
        for group in np.unique(exclude[faint & (label < 0)]):
            some = faint & (label < 0) & (exclude == group)
            part = queries.select(some)._replace(allowed=None)
            yield some, self._with_logs(np.where(groups == group, -np.inf, 0)), part

    def _with_logs(self: Self, change: Array) -> Self:
        change = self.as_array("log_ratio", change)
        return replace(self, distribution=self.distribution.reweighted(change))

    def of_classes(self, labels: Array) -> "ImportanceBackend":
        """Give the mixture in which some classes have equal shares. The label −1 is all rows."""
        allowed = Allowed(np.full(len(labels), -1), labels)
        tilts, totals = self.distribution.totals_over(allowed)
        totals, logs = totals - value_at(tilts, np.zeros(self.d)), np.full(self.count or 0, -np.inf)
        for label, total in zip(labels, totals, strict=True):
            kept = (label < 0) | (self.tags.labels == label)
            logs[kept] = np.logaddexp(logs[kept], -total)
        return self._with_logs(logs)

    def _second_moments(
        self, exponents: Exponents, found: Averages, allowed: Allowed | None, fields: Wanted
    ) -> Fields:
        d, out, about_mean = self.d, {}, Request(allowed=allowed, centers=found.mean)
        if "variance" in fields:
            out["variance"] = self.sums.average(exponents, about_mean).mean[:, :d]
        if "covariance" in fields:
            out["covariance"] = self.distribution.scatter(exponents, about_mean, np.arange(d))
        return out

    def _mend_ess(self, found: Averages) -> Averages:
        """Set the ESS of a row that comes twice to just 2, or rounding could void its error."""
        slack = min(10 * self.sums.settings.rtol, 1e-3)
        found.ess[np.abs(found.ess / LEAST_ESS - 1) < slack] = LEAST_ESS
        return found

    def _stderr(self, queries: Weighing) -> Array:
        d, (exponents, request, found) = self.d, queries
        squared = request._replace(centers=found.mean, exact=True, power=2)
        if self.control:
            scatter = self.distribution.scatter(exponents, squared, np.arange(2 * d))
            variances = self.control.variances(scatter, exponents.curvature)
        else:
            variances = self.sums.average(exponents, squared).mean[:, :d]
        times = self.distribution.times(queries)
        if isinstance(times, np.ndarray):  # a corrected term has both x and its gradient in it
            variances *= np.maximum(times[:, :d], times[:, d : 2 * d] if self.control else 0)
        return standard_errors(variances / found.ess[:, None], found.ess)

    def derivative(
        self, queries: Queries, denoised: Array, vectors: Array, transposed: bool
    ) -> Fields:
        change, noisy = np.zeros_like(vectors), queries.sigma > 0  # a nearest sample stays put
        if noisy.any():
            some = queries.select(noisy)
            change[noisy] = self._by_slope(some, denoised[noisy], vectors[noisy], transposed)
        sigma, alpha = queries.sigma[:, None], queries.alpha[:, None]
        change[noisy] = (change * alpha / sigma / sigma)[noisy]
        return {"denoised": change, "score": (alpha * change - vectors) / sigma / sigma}

    def _by_slope(
        self, queries: Queries, denoised: Array, vectors: Array, transposed: bool
    ) -> Array:
        """Multiply by the denoised point's Jacobian in θ, which for a plain mean is Cov[X | u]."""
        means, tilt = Request(allowed=queries.allowed), None
        if queries.allowed:
            tilt, log_totals = self.distribution.totals_over(queries.allowed)
            if (faint := self._faint(log_totals)).any():
                out = np.empty_like(vectors)
                for some, own, part in self._apart(queries, faint):
                    out[some] = own._by_slope(part, denoised[some], vectors[some], transposed)
                return out
        exponents = self._tilt(self._noise(queries), tilt)

        def covariance_times(centers: Array, directions: Array) -> Array:
            request = means._replace(centers=centers, directions=directions)
            return self.sums.average(exponents, request).mean

        if not self.gradients:
            return covariance_times(denoised, vectors)
        times = partial(covariance_times, self.sums.average(exponents, means).mean)
        if self.control is None:
            return times(np.hstack([vectors, np.zeros_like(vectors)]))[:, : self.d]
        return self.control.derivative(times, vectors, exponents.curvature, transposed)

    def _tilt(self, noise: Exponents, tilt: Exponents | None = None) -> Exponents:
        samples = self.distribution
        if not (samples.s or samples.v.any()):
            return noise
        return add(noise, tilt or samples.own_tilt(), self.sums.bulk)

    def _noise(self, queries: Queries) -> Exponents:
        return noise_exponents(*queries[:3], self.sums.box, self.sums.threads)

    def _denoise_noiseless(self, queries: Queries) -> Array:
        """Denoise queries of which some have σ = 0."""
        noisy, denoised = queries.sigma > 0, np.empty_like(queries.u)
        if noisy.any():
            denoised[noisy] = self.estimate(queries.select(noisy), {"denoised": ()})["denoised"]
        exact = queries.select(~noisy)
        denoised[~noisy] = self.sums.nearest(self._sharp(exact), exact.allowed)[1]
        return denoised

    def _sharp(self, queries: Queries) -> Exponents:
        """Any σ finds the nearest samples, and a small one lets the others be skipped."""
        reach = np.frexp(np.ptp(self.sums.bulk, axis=0).max())[1]
        sigma = np.ldexp(queries.alpha, max(int(reach) - 20, -300))
        return self._noise(queries._replace(sigma=sigma))

    def _nearest(self, queries: Queries, count: int) -> Fields:
        """Give the rows nearest to points with α = 1, and their distances."""
        sharp, top = self._sharp(queries), min(count, self.sums.count)
        found = self.sums.unweighted_average(sharp, Request(top=top, allowed=queries.allowed))
        if queries.allowed and (empty := found.top_rows[:, 0] < 0).any():
            self.distribution.totals_over(queries.allowed.select(empty))  # which says why
        # The anchor is the nearest point of the samples' box, so these two terms never cancel.
        outside = queries.u - sharp.anchor
        squares = np.einsum("mk,mk->m", outside, outside)[:, None]
        squares = squares - 2 * found.top_logs / sharp.curvature[:, None]
        rows, distances = _filled_up(found.top_rows, count, -1), np.sqrt(np.maximum(squares, 0))
        return {"top_rows": rows, "distances": _filled_up(distances, count, np.inf)}

    def _denoised_and_score(
        self, queries: Queries, found: Averages, terms: list[Exponents], score: bool
    ) -> Fields:
        """Finish averages that were taken under the sum of the exponents ``terms``."""
        denoised = found.mean[..., : self.d]
        if self.control:
            gradient = found.mean[..., self.d : 2 * self.d]
            residual = sum((slope_at(term, denoised) for term in terms), gradient)
            curvature = sum(term.curvature for term in terms)
            denoised = denoised + self.control.correction(residual, np.asarray(curvature))
        out = {"denoised": denoised, "ess": found.ess}
        if score:
            levels = [queries.sigma[:, None], queries.alpha[:, None]]
            if denoised.ndim > 2:  # whole rows make NumPy's loops over many tilts long
                levels = [level.repeat(self.d, axis=1) for level in levels]
            with np.errstate(over="ignore"):
                out["score"] = tweedie(queries.u, levels[0], levels[1], denoised)
        return out

    def lines(
        self, tilts: Tilts, size: int, noise: float, together: int, memo: Memo
    ) -> list[Array]:
        exponents = self.distribution.exponents(tilts)
        return find_lines(self.sums, exponents, tilts.ratios, size, noise, together, memo)

    def prepare_sweep(self, tilts: Tilts, line: Memo | None) -> tuple[Array, Sweeper]:
        request = Request(ess=True, ratios=tilts.ratios, line=line)
        average = None if line is None else partial(self._sweep_without_noise, request)
        weighing = self.distribution.weigh(tilts, exact=False, average=average)
        return weighing.found.ess, partial(self._sweep, weighing._replace(request=request))

    def _sweep_without_noise(self, request: Request, tilts: Exponents) -> Averages:
        size = FEWEST_IN_LANES
        flat = tilt_exponents(np.zeros((size, self.d)), np.zeros(size), self.sums.bulk)
        found = self.sums.sweep(flat, tilts, request)
        return Averages(*(field[:, 0] for field in found))

    def _sweep(self, tilts: Weighing, queries: Queries, fields: Wanted, write: Writer) -> None:
        noise = self._noise(queries)
        found = self.sums.sweep(noise, tilts.exponents, tilts.request)
        level = _log_normal(queries, noise.anchor)
        if "stderr" in fields:
            stderr = self._swept_stderr(tilts, noise, self._mend_ess(found))

        def finish(start: int, stop: int) -> None:
            for some in parts[start:stop]:
                own = Averages(*(field[some] for field in found))
                by_tilt = Exponents(*(field[some, None] for field in tilts.exponents))
                out = self._denoised_and_score(queries, own, [noise, by_tilt], score=True)
                out["log_density"] = own.log_total - tilts.found.log_total[some, None] + level
                write(
                    some, out | (_both_errors(queries, stderr[some]) if "stderr" in fields else {})
                )

        parts = even_slices(len(found.ess), _CACHED_NUMBERS // found.mean[0].size)
        run(finish, len(parts), _FINISHING_NS * found.mean.size / len(parts), self.sums.threads)

    def _swept_stderr(self, tilts: Weighing, noise: Exponents, found: Averages) -> Array:
        if self.control or not self.distribution.independent:
            each = (tilts.select([t]) for t in range(len(found.ess)))
            return np.array([self._stderr_under(tilt, noise) for tilt in each])
        ess = found.ess.ravel()
        centers = np.where(ess[:, None] < LEAST_ESS, np.nan, found.mean.reshape(len(ess), -1))
        squared = tilts.request._replace(ess=False, centers=centers, exact=True, power=2)
        variances = self.sums.sweep(noise, tilts.exponents, squared).mean[..., : self.d]
        return standard_errors(variances / found.ess[..., None], found.ess)

    def _stderr_under(self, tilt: Weighing, noise: Exponents) -> Array:
        both = add(noise, tilt.exponents, self.sums.bulk)
        request = tilt.request.select(np.zeros(len(both.curvature), int))
        return self._stderr(
            Weighing(both, request, self._mend_ess(self.sums.average(both, request)))
        )

    def width(self, sigma: Array, fields: Collection[str]) -> int:
        if not (sigma.all() or {"denoised", "derivative"}.issuperset(fields)):
            raise ValueError(
                f"sigma must be positive, because samples have no score or density without noise; "
                f"{first_offender(sigma, sigma == 0)}. Only denoise accepts sigma = 0"
            )
        k = 2 * self.d if self.control else self.d
        return k * k if "covariance" in fields or (self.control and "stderr" in fields) else k


def _joined(parts: list[tuple[Array, Fields]]) -> Fields:
    """Put the answers to some queries each back in order, in the fields that all have."""
    masks, found = zip(*parts, strict=True)
    order, names = np.nonzero(masks)[1].argsort(), set.intersection(*map(set, found))
    return {name: np.concatenate([each[name] for each in found])[order] for name in names}


def _both_errors(queries: Queries, stderr: Array) -> Fields:
    """Give the denoiser's error and the score's. With α = 0, no sample has a say in the score."""
    with np.errstate(over="ignore"):
        gain = (queries.alpha / queries.sigma / queries.sigma)[:, None]
        scaled = np.multiply(
            stderr, gain, out=np.zeros_like(stderr), where=(gain > 0) & (stderr > 0)
        )
    return {"stderr": stderr, "score_stderr": scaled}


def _log_normal(queries: Queries, x: Array) -> Array:
    """Give log N(u; αx, σ²I)."""
    u, sigma, alpha, _ = queries
    with np.errstate(over="ignore"):
        z = (u - alpha[:, None] * x) / sigma[:, None]
        squares = np.einsum("mk,mk->m", z, z)
    return -0.5 * squares - u.shape[1] * (np.log(sigma) + 0.5 * math.log(2 * math.pi))


def _top_weights(found: Averages, top: int) -> tuple[Array, Array]:
    """Give the heaviest rows and their normalised log weights, filled up to ``top``."""
    first, log_ess = found.top_logs[:, :1], np.log(np.maximum(found.ess, 1))[:, None]
    # The largest weight is from 1/ESS to its root, which holds where huge exponents have rounded.
    logs = (
        found.top_logs - first + np.clip(first - found.log_total[:, None], -log_ess, -log_ess / 2)
    )
    return _filled_up(found.top_rows, top, -1), _filled_up(logs, top, -np.inf)


def _filled_up(table: Array, width: int, value: float) -> Array:
    return np.pad(table, [(0, 0), (0, width - table.shape[1])], constant_values=value)
