"""Finds the tilts of a sweep that are worth summing together, as lines."""

import math
from functools import partial

import numpy as np

from ..._kernels.score.records import Exponents
from ..._runtime.memo import Memo
from ..._runtime.types import Array
from ..exponents import select
from ..protocol import Request, Settings, Sums
from ..store import Shard
from .factored import Factored
from .line import Line
from .planner import allows
from .route import Call
from .tasks import FEWEST_IN_LANES

# No polynomial saves anything on fewer tilts.
_FEWEST_TILTS = 8
# Where a usual sample's exponent is this far under the best, the factored sweep skips its
# products. A tilt then adds little to either sweep, so a line needs this many, and at least 2d.
_SHARP, _FEWEST_WHEN_SHARP = 600, 48
# A shorter sweep would notice the search. And a line must be clearly cheaper, since at low noise
# the factored sweep skips more of its work.
_SHORTEST_NS, _CLEARLY = 2e7, 1.3
# The directions that are tried from each of a few tilts. A grid has a diagonal too.
_DIRECTIONS = 3
_SAME_ANGLE, _SAME_OFFSET, _MOST_SLACK = 1e-5, 1e-12, 1e-5


def find_lines(
    sums: Sums,
    tilts: Exponents,
    ratios: Array | None,
    size: int,
    noise: float,
    together: int,
    memo: Memo,
) -> list[Array]:
    """Give lines, each in order, that beat a factored sweep in groups of ``together`` tilts.

    There are ``size`` points, and their largest σ/α is ``noise``. ``memo`` is as in a `Request`.
    """
    if (
        len(tilts.curvature) < _FEWEST_TILTS
        or size < FEWEST_IN_LANES
        or not allows(sums.settings, Line)
    ):
        return []
    on_shard = partial(_worthwhile, sums.settings, tilts, ratios, size, noise, together, memo)
    return sums.reduce(on_shard, partial(max, key=_merit))[1]


def _merit(found: tuple[int, list[Array]]) -> tuple[int, int]:
    """Rank the shards' answers. A small shard may gain nothing, and then loses little."""
    first_row, lines = found
    return sum(map(len, lines)), -first_row


def _worthwhile(
    settings: Settings,
    tilts: Exponents,
    ratios: Array | None,
    size: int,
    noise: float,
    together: int,
    memo: Memo,
    shard: Shard,
) -> tuple[int, list[Array]]:
    def call(some: Array | slice) -> Call:
        request = Request(ess=True, ratios=ratios, line=memo).select(some)
        return Call(shard, settings, size, None, request, select(tilts, some))

    def pays(some: Array) -> bool:
        line = Line(call(some))
        if len(some) < fewest or line.refusal():
            return False
        return _CLEARLY * (line.setup_ns() + line.cost()) < len(some) * tilt_ns

    d = shard.store.d
    sharp = math.hypot(*shard.store.spreads[:d]) / math.sqrt(_SHARP) > noise
    fewest = max(_FEWEST_WHEN_SHARP, 2 * d) if sharp else _FEWEST_TILTS
    tilt_ns = Factored(call(np.s_[:together])).cost() / together
    if tilt_ns * len(tilts.curvature) < _SHORTEST_NS:
        return shard.store.first_row, []
    with np.errstate(all="ignore"):
        places = Line(call(np.s_[:])).coordinates()
        # Points on a line stay on one in any plane, and in a random plane no others join them.
        plane = np.random.default_rng(0).standard_normal((places.shape[1], 2))
        lines = collinear((places @ plane).view(complex)[:, 0], min(settings.rtol, _MOST_SLACK))
    return shard.store.first_row, list(filter(pays, lines))


def collinear(points: Array, slack: float = 0) -> list[Array]:
    """Give the numbers of the complex points on each long line, finding parallel ones together."""
    left = np.flatnonzero(np.isfinite(points))
    lines: list[Array] = []
    while len(left) >= _FEWEST_TILTS:
        z = points[left]
        whole = _parallel(z, _farthest(z - z[0]), slack)
        if [len(line) for line in whole] == [len(z)]:
            return [*lines, left[whole[0]]]
        directions = [way for at in (0, len(z) // 2, -1) for way in _commonest(z - z[at])]
        sets = [_parallel(z, direction, slack) for direction in directions]
        best = max(
            sets, key=lambda found: sum(len(line) - _FEWEST_TILTS + 1 for line in found), default=[]
        )
        if not best:
            break
        lines += [left[line] for line in best]
        left = np.delete(left, np.concatenate(best))
    return lines


def _commonest(offsets: Array) -> list[complex]:
    """Give the directions that most of the offsets have."""
    runs = _runs(np.angle(offsets) % np.pi, _SAME_ANGLE, _FEWEST_TILTS - 1)
    return [_farthest(offsets[run]) for run in sorted(runs, key=len)[-_DIRECTIONS:]]


def _farthest(offsets: Array) -> complex:
    """Give the direction of the longest offset, which rounding turns least."""
    return np.exp(1j * np.angle(offsets[np.abs(offsets).argmax()]))


def _parallel(z: Array, direction: complex, slack: float) -> list[Array]:
    turned = z / direction
    runs = _runs(turned.imag, slack + _SAME_OFFSET * np.abs(z).max(), _FEWEST_TILTS)
    return [run[turned.real[run].argsort(kind="stable")] for run in runs]


def _runs(values: Array, gap: float, shortest: int) -> list[Array]:
    """Group the numbers of values that nearly agree."""
    order = values.argsort(kind="stable")
    ends = np.flatnonzero(np.diff(values[order], prepend=-np.inf, append=np.inf) > gap)
    return [order[ends[i] : ends[i + 1]] for i in np.flatnonzero(np.diff(ends) >= shortest)]
