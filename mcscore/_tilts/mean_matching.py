"""Finds the linear tilt with a given mean.

It minimises the convex function A(v) − v·target, where A is the log normaliser. The gradient
is the tilted mean less the target, and the Hessian is the tilted covariance.
"""

from functools import partial

import numpy as np

from .._runtime.types import Array
from .._validation.checks import check_square
from .._validation.labels import Names
from .newton import Local, minimize
from .summary import Distribution

# A mixture can have any mean, and its steps are cheap, so it gets many more.
_MOST_STEPS, _MOST_UNBOUNDED_STEPS = 300, 20_000
# In standard deviations: where the search stops, and what it accepts if rounding stops it first.
_CONVERGED, _ACCEPTED = 1e-11, 1e-7
# It starts again if the spread has shrunk by this factor. Each start gains about 5 digits.
_SHRUNK, _MOST_STARTS = 100, 40
_LARGEST_MISS = _ACCEPTED * _SHRUNK


def solve_for_mean(source: Distribution, target: Array, names: Names | None) -> tuple[Array, Array]:
    """Give v, and the coordinates that it fixes. It is 0 where ``target`` is NaN."""
    box = source.box
    constant = (box[0] == box[1]) & np.isclose(box[0], target, rtol=1e-12, atol=0)
    fixed = np.flatnonzero(~np.isnan(target) & ~constant)
    for k in fixed:
        if not box[0, k] < target[k] < box[1, k]:
            where = names[k] if names else f"coordinate {k}"
            raise ValueError(
                f"no tilt can reach a mean of {target[k]:g} in {where}: it must lie "
                f"strictly inside the samples' range, {box[0, k]:g} to {box[1, k]:g}"
            )
    v = np.zeros(len(target))
    if not len(fixed):
        return v, fixed
    check_square("tilt_to_mean", len(fixed), "fixed coordinates")
    bounded, (_, mean, covariance) = np.isfinite(box).all(), source.moments(v, fixed)
    # Beside a far-off value, a miss that is tiny for the spread may be large for the bulk.
    reach = np.abs((source.samples.sums.bulk if bounded and source.samples else box) - target).max(
        axis=0
    )[fixed]
    # The search is in units of the spread, or of the distance if that is far more. A tilt that
    # takes the weight from far-off values shrinks both, so it starts again in the new ones.
    unit = np.full(len(fixed), np.inf)
    for _ in range(_MOST_STARTS):
        now = np.sqrt(covariance.diagonal()) + 1e-3 * np.abs(target - mean)[fixed] + 1e-150
        if (now > unit / _SHRUNK).all():
            break
        unit, rounding = now, 4 * np.spacing(np.abs(target[fixed])) / now
        measure = partial(_measure, source, target, fixed, unit)
        steps = _MOST_STEPS if bounded else _MOST_UNBOUNDED_STEPS
        share = np.minimum(reach / unit, 1)
        tolerance = _CONVERGED * share + rounding
        scaled, (_, gradient, _) = minimize(measure, v[fixed] * unit, tolerance, steps)
        v[fixed] = scaled / unit
        _, mean, covariance = source.moments(v, fixed)
        reached = (np.abs(gradient) <= _ACCEPTED * share + rounding).all()
        if not (reached or (reach < unit).any()):
            break
    # Whatever units the search ended in, a miss is judged by the spread that the result has.
    allowed = _LARGEST_MISS * np.sqrt(covariance.diagonal()) + 8 * np.spacing(np.abs(target[fixed]))
    if reached and (np.abs(mean - target)[fixed] <= allowed).all():
        return v, fixed
    asked = np.array2string(target, threshold=12)
    if not bounded:
        raise ValueError(f"the search for a tilt with the mean {asked} did not converge")
    far = source.samples is not None and source.samples.has_far_values
    raise ValueError(
        f"no tilt can reach the mean {asked}: each coordinate is within the samples' range, but "
        "together they lie outside their convex hull"
        + ", or else far-off values round the rest away; remove any fill values"
        * far
    )


def _measure(
    source: Distribution, target: Array, fixed: Array, unit: Array, scaled: Array
) -> Local:
    v = np.zeros(len(target))
    v[fixed] = scaled / unit
    kl, mean, covariance = source.moments(v, fixed)
    miss = (mean - target)[fixed]
    # A(v) = v·mean − KL, and this form does not cancel for data far from the origin.
    return v[fixed] @ miss - kl, miss / unit, covariance / np.outer(unit, unit)
