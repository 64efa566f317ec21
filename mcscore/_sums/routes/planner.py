"""Chooses the route of every call."""

import math

import numpy as np

from ..._kernels.score.records import Averages
from ..._validation.checks import check_choice
from ..averages import put
from ..exponents import add, select
from ..protocol import Request, Settings
from . import tree
from .dense import Dense
from .factored import Factored
from .line import Line
from .pruned import Pruned
from .route import Call, Route
from .scan import Scan
from .small import Small

# The points that stand for all of a sweep's, in costing it.
_SAMPLED_POINTS = 16
# For each sample, to take new weights: timed as `reweight` and one query on a tree.
_REWEIGHING_NS = 100


class Pairs(Route):
    """Hands a whole sweep back, as a plain query for each tilt and point."""

    name, sweeps = "pairs", True

    def cost(self) -> float:
        call, ratios = self.call, self.request.ratios
        assert call.tilts is not None
        count, some = len(call.tilts.curvature), np.s_[:: math.ceil(call.size / _SAMPLED_POINTS)]
        usual = add(select(self.queries, some), select(call.tilts, [count // 2]), self.store.bulk)
        request = Request(ess=True, exact=self.request.exact)
        each = _cheapest(Call(call.shard, call.settings, call.size, usual, request))[1]
        weights = 0 if ratios is None else len(np.unique(ratios))
        return count * each + weights * self.store.count * _REWEIGHING_NS


# The routes that each method allows. Its first is built with the estimator.
METHODS: dict[str, list[type[Route]]] = {
    "auto": [Dense, Scan, Pruned, Small, Pairs, Factored, Line],
    "dense": [Dense, Scan, Small, Pairs, Factored],
    "pruned": [Pruned, Small, Pairs, Factored, Line],
    "tree": [tree.Tree, Small, Pairs, Factored, Line],
}


def choose_method(name: str, count: int, d: int, gradients: bool, dtype: np.dtype) -> str:
    """Check a method's name. ``"auto"`` becomes the tree where sizes say that its build pays."""
    reason = tree.unfit_for(d, gradients)
    if check_choice("method", name, METHODS) == "tree" and reason:
        raise ValueError(f"method='tree' {reason}; use 'dense' or 'auto'")
    return "tree" if name == "auto" and not reason and tree.pays(count, d, dtype) else name


def reported_method(settings: Settings) -> str:
    """Name the route that an estimator was built for."""
    return METHODS[settings.method][0].name


def allows(settings: Settings, kind: type[Route]) -> bool:
    """Say whether an estimator's method may take a route."""
    return kind in METHODS[settings.method]


def prepare(call: Call) -> None:
    """Build that route."""
    METHODS[call.settings.method][0](call).prepare()


def plan(call: Call, tried: tuple[type[Route], ...] = ()) -> Route:
    """Give the cheapest route that the method allows, or if all refuse, that "auto" does."""
    return _cheapest(call, tried)[0]


def _cheapest(call: Call, tried: tuple[type[Route], ...] = ()) -> tuple[Route, float]:
    for method in (call.settings.method, "auto"):
        kinds = [k for k in METHODS[method] if k.sweeps == bool(call.tilts) and k not in tried]
        routes = (kind(call) for kind in kinds)
        costs = {route: route.cost() for route in routes if not route.refusal()}
        if min(costs.values(), default=math.inf) < math.inf:
            return min(costs.items(), key=lambda pair: pair[1])
        tried += tuple(kinds)
    raise AssertionError("the scan refuses nothing")


def average(call: Call, tried: tuple[type[Route], ...] = ()) -> Averages:
    """Do a call that is not a sweep, planning again for any queries that are handed back."""
    route = plan(call, tried)
    out, back = route.run()
    if len(back):
        queries, request = select(route.queries, back), call.request.select(back)
        rest = call._replace(size=len(back), queries=queries, request=request)
        put(out, back, average(rest, (*tried, type(route))))
    return out
