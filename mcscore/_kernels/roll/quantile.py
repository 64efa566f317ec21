"""Finds where a sum of logistic kernels has a given tail, by bisection with faster steps inside.

The steps are Halley's, on the logarithm of the smaller tail, which is nearly straight.
"""

import math

import numpy as np

from ..._runtime.jit import kernel, step
from ..._runtime.types import Array
from .logistic import HIGH, LOW, NEAREST, OWN_DEVIATION, OWN_MEAN, add_tails

# A search's state. SHIFT is for the next sum, and at the end the nearest score's distance.
POINT, SHIFT, _LOW, _HIGH, _LAST_STEP, _STEP_BEFORE, STATE = range(7)

# In bandwidths from the nearest score: where tails are plain exponentials, and where they
# must be shifted before they underflow.
_GAP, _WIDE_GAP = 20.0, 200.0


@kernel
def search(
    batch: Array,
    side: float,
    h: float,
    alpha: float,
    facts: Array,
    state: Array,
    sums: Array,
    fresh: bool,
) -> bool:
    """Seek the point with a share ``alpha`` of the class beyond it, towards the other class.

    Returns whether it is found. A batch of one chunk needs one call. For more, the caller fills
    ``sums`` for the state's point and shift, and calls again.
    """
    # The smaller tail keeps its relative accuracy. `direction` is +1 if it is the upper one.
    direction, share = (-side, alpha) if alpha <= 0.5 else (side, 1 - alpha)
    if fresh:
        logit = direction * (math.log1p(-share) - math.log(share))
        low, high = facts[LOW] + h * logit, facts[HIGH] + h * logit
        # As if the smoothed scores were normal, by Abramowitz and Stegun's formula 26.2.22.
        root = math.sqrt(-2 * math.log(share))
        z = root - (2.30753 + 0.27061 * root) / (1 + root * (0.99229 + 0.04481 * root))
        guess = facts[OWN_MEAN] + direction * z * math.hypot(facts[OWN_DEVIATION], 1.81 * h)
        state[POINT] = guess if low < guess < high else 0.5 * (low + high)
        state[SHIFT], state[_LOW], state[_HIGH] = 0.0, low, high
        state[_LAST_STEP] = state[_STEP_BEFORE] = np.inf
    while True:
        if len(sums) == 1:
            add_tails(batch, side, state[POINT], h, state[SHIFT], 0, sums[0])
        elif fresh:
            return False
        for chunk in range(1, len(sums)):
            for k in range(NEAREST):
                sums[0, k] += sums[chunk, k]
            sums[0, NEAREST] = min(sums[0, NEAREST], sums[chunk, NEAREST])
        found = _advance(sums[0], direction, share, alpha, h, state)
        if found or len(sums) > 1:
            return found


@step
def _advance(
    sums: Array, direction: float, share: float, alpha: float, h: float, state: Array
) -> bool:
    above, below, tails_above, tails_below, slope, bend, nearest = sums
    if nearest > _WIDE_GAP * h and state[SHIFT] == 0:
        state[SHIFT] = nearest
        return False
    # The tail is the whole scores in it, less what they lose and plus what the rest put there.
    whole, loss, gain = (
        (above, tails_above, tails_below) if direction > 0 else (below, tails_below, tails_above)
    )
    goal = share * (above + below)
    excess = whole - goal
    if abs(excess) <= 2e-15 * alpha * (above + below):  # 0.07 of 100 scores is meant to be 7
        excess = 0.0
    if nearest > _GAP * h:
        # Only tails decide here, so balance their logarithms.
        log_gain, log_loss = math.log(gain) - state[SHIFT] / h, math.log(loss) - state[SHIFT] / h
        up, down = _log_plus(log_gain, excess), _log_plus(log_loss, -excess)
        miss, tolerance = up - down, 1e-9
        move = miss / (math.exp(log_gain - up) + math.exp(log_loss - down))
    else:
        tail, surplus = whole + (gain - loss), excess + (gain - loss)
        miss = math.log1p(surplus / goal) if 2 * tail > goal else math.log(tail / goal)
        move, tolerance = miss * tail / slope, 5e-5  # a tenth of its cube is left, at most
        correction = 1 + 0.5 * (miss + move * direction * bend / slope)
        move /= correction if correction > 0.5 else 0.5

    t, move = state[POINT], move * direction * h
    state[SHIFT] = nearest
    if abs(move) <= tolerance * h:
        state[POINT] = t + move
        return True
    state[_LOW if miss * direction > 0 else _HIGH] = t
    low, high, proposal = state[_LOW], state[_HIGH], t + move
    if not (low < proposal < high and abs(move) < 0.5 * state[_STEP_BEFORE]):
        proposal = 0.5 * (low + high)
    if t + move == t or not low < proposal < high:  # no float is left between
        return True
    state[POINT], state[SHIFT] = proposal, 0.0
    state[_STEP_BEFORE], state[_LAST_STEP] = state[_LAST_STEP], abs(proposal - t)
    return False


@step
def _log_plus(log_a: float, b: float) -> float:
    """Give log(a + b), or log a unless b is positive."""
    return math.log(math.exp(log_a) + b) if b > 0 else log_a
