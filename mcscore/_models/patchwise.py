"""The maths of a patch-wise denoiser, over an estimator's samples."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._kernels.score.records import Exponents
from .._runtime.types import Array
from .._sums.allowed import Allowed
from .._sums.exponents import add, noise_exponents, tilt_exponents
from .._sums.patchwise import patchwise_means
from .._sums.windows import Patches
from .._validation.checks import check_choice, whole_number
from .backend import Fields, Queries, Wanted, tweedie
from .importance import ImportanceBackend


@dataclass(frozen=True, eq=False, kw_only=True)
class PatchwiseBackend(ImportanceBackend):
    """Gives only the denoised point and the score.

    An exponent is a sum over pixels, so a window takes its own part. A tilt adds to the exponent
    as it does for the estimator. That is the query map, and never changes a sample's weight.
    """

    patches: Patches
    size: int | Callable[[float], int]

    def at_once(self, u: Array, sigma: Any, alpha: Any, fields: Wanted) -> None:
        return None

    def estimate(self, queries: Queries, fields: Wanted) -> Fields:
        denoised, sizes = np.empty_like(queries.u), self._sizes(queries)
        for size in np.unique(sizes).tolist():
            some = sizes == size
            denoised[some] = self._denoise(queries.select(some), self.patches._replace(size=size))
        if "score" not in fields:
            return {"denoised": denoised}
        with np.errstate(over="ignore"):
            score = tweedie(queries.u, queries.sigma[:, None], queries.alpha[:, None], denoised)
        return {"denoised": denoised, "score": score}

    def _sizes(self, queries: Queries) -> Array:
        if not callable(size := self.size):
            return np.full(len(queries.u), size)
        with np.errstate(divide="ignore", over="ignore"):
            signal = np.hypot(queries.alpha, np.sqrt(self.distribution.s) * queries.sigma)
            ratios, which = np.unique(queries.sigma / signal, return_inverse=True)
        sizes = [_checked_size(f"size({r:g})", size(r), self.patches) for r in ratios.tolist()]
        return np.array(sizes)[which]

    def _denoise(self, queries: Queries, patches: Patches) -> Array:
        if patches.whole:
            return super().estimate(queries, {"denoised": ()})["denoised"]
        if queries.allowed:
            # This also checks that some rows are left.
            totals = self.distribution.totals_over(queries.allowed)[1]
            if (faint := self._faint(totals)).any():
                denoised = np.empty_like(queries.u)
                for some, own, part in self._apart(queries, faint):
                    denoised[some] = own._denoise(part, patches)
                return denoised
        allowed = queries.allowed or Allowed.everything(len(queries.u))
        return patchwise_means(self.sums, patches, self._exponents(queries), allowed)

    def _exponents(self, queries: Queries) -> Exponents:
        samples, box, bulk = self.distribution, self.sums.box, self.sums.bulk
        if self.patches.equivariant:  # a pixel then meets values from anywhere
            box, bulk = (np.repeat([[b.min()], [b.max()]], self.d, axis=1) for b in (box, bulk))
        noise = noise_exponents(*queries[:3], box, self.sums.threads)
        if not (samples.s or samples.v.any()):
            return noise
        return add(noise, tilt_exponents(samples.v[None], np.array([samples.s]), bulk), bulk)

    def derivative(
        self, queries: Queries, denoised: Array, vectors: Array, transposed: bool
    ) -> Fields:
        raise RuntimeError("a Denoiser of a LocalDenoiser has no derivative; detach its result")


def patchwise(
    backend: ImportanceBackend,
    size: Any,
    combine: str,
    equivariant: bool,
    wrap: bool,
    channel_axis: Any,
) -> PatchwiseBackend:
    """Check the arguments of ``local``."""
    event = backend.labels.event
    if len(event) not in (2, 3):
        raise ValueError(
            "local needs images, of shape (N, H, W) or with an axis for channels too; "
            f"the event shape is {event}"
        )
    if channel_axis not in ((None,) if len(event) == 2 else (0, -1)):
        wanted = "None, since they have no channels" if len(event) == 2 else "0 or -1"
        raise ValueError(
            f"for images of shape {event}, channel_axis must be {wanted}; found {channel_axis!r}"
        )
    last = channel_axis != 0
    height, width, channels = (*event, 1)[:3] if last else (*event[1:], event[0])
    average = check_choice("combine", combine, ("center", "average")) == "average"
    for name, flag in {"equivariant": equivariant, "wrap": wrap}.items():
        if flag not in (False, True):
            raise ValueError(f"{name} must be True or False; found {flag!r}")
    patches = Patches(height, width, channels, last, average, bool(equivariant), bool(wrap))
    size = size if callable(size) else _checked_size("size", size, patches)
    state = {f.name: getattr(backend, f.name) for f in dataclasses.fields(backend) if f.init}
    state["control"] = None
    return PatchwiseBackend(**state, patches=patches, size=size)


def _checked_size(name: str, size: Any, patches: Patches) -> int:
    if (size := whole_number(name, size, least=1)) % 2 == 0:
        raise ValueError(f"{name} must be odd, so that a window has a centre; found {size}")
    if patches.wrap and size > min(patches.height, patches.width):
        raise ValueError(
            f"with wrap, {name} must fit in the image, which is "
            f"{patches.height} by {patches.width}; found {size}"
        )
    return size
