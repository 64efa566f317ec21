"""The checks that a mean must pass to be trusted, and the names of those that it fails.

A small Pareto k does not make an error bar right, since the runs that missed a tail look best.
So the terms behind the error itself are counted too.
"""

import math

import numpy as np

from .._runtime.types import Array
from .errors import Errors

ENOUGH_ESS, LARGEST_K = 100, 0.7
_ENOUGH_TERMS = 10

# A verdict has a bit for each check that failed, in this order.
_REASONS = {
    "tail": "pareto_k too high",
    "ess": "ess too low",
    "autocorrelation": "ess too low after autocorrelation",
    "terms": "a few draws make most of the error",
    "constant": "constant in the draws",
    "r_hat": "r_hat too high",
    "unmixed": "the particles have not mixed",
    "mismatch": "the samples do not follow the potential",
    "misfit": "the fit disagrees with its samples",
    "bound": "the new prior passes the old one's bound",
    "baseline": "the baseline is not trusted",
}
FAILED = {check: np.uint16(1 << bit) for bit, check in enumerate(_REASONS)}


def verdict(**failed: Array | bool) -> Array:
    """Combine checks, given where each one failed."""
    return np.asarray(sum(FAILED[check] * np.asarray(where) for check, where in failed.items()))


def judge(errors: Errors, ess: Array, rows: int) -> Array:
    """Check each of (T, k) means with its error. ``rows`` counts the samples given."""
    light_tail = errors.pareto_k <= min(LARGEST_K, 1 - 1 / math.log10(max(rows, 2)))
    least, ess = min(ENOUGH_ESS, rows / 2), ess[:, None]
    enough, constant = ess / errors.time >= least, (errors.terms == 0) & (ess >= least)
    return verdict(
        tail=~light_tail[:, None],
        ess=~enough & (ess < least),
        autocorrelation=~enough & (ess >= least),
        terms=~(errors.terms >= _ENOUGH_TERMS) & ~constant,
        constant=constant,
    )


def against_baseline(verdicts: Array, baseline: int | None) -> Array:
    """Doubt the rows that passed, where their baseline did not, since a change rests on both."""
    if baseline is None:
        return verdicts
    return verdicts | verdict(baseline=(verdicts == 0) & (verdicts[baseline] != 0))


def reasons(verdicts: Array) -> list[str]:
    """Name the checks that each verdict failed, in flattened order."""
    texts = {
        each: "; ".join(text for check, text in _REASONS.items() if each & FAILED[check])
        for each in np.unique(verdicts).tolist()
    }
    return [texts[each] for each in verdicts.ravel().tolist()]
