"""Gathers the samples of an estimator from several tilts."""

from collections.abc import Sequence
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from .._runtime.types import Array
from .._sums.averages import shares_of
from .._sums.store import SampleStore
from .._tilts.chains import Chains
from .._tilts.origin import Origin
from .._tilts.pooling.pool import Pool
from .._tilts.pooling.reaching import NewSet, farthest
from .._tilts.pooling.sets import Sets
from .._tilts.tilts import Tilts
from .._tilts.weighted import WeightedSamples
from .._validation import shapes
from .._validation.alignment import Labels, align
from .._validation.checks import as_real, check_finite, check_logs, first_offender
from .._validation.labels import chain_codes, given_names, own_log_weights, unlabel
from .arguments import origin_of, weighted_store
from .inputs import by_name


class Pooled(NamedTuple):
    """What an estimator is built from."""

    samples: Array  # (N,) + event
    log_weights: Array  # (N,)
    origin: Origin


def join_sets(sets: Any, chains: Any, given: Any) -> tuple[Array, Labels, Origin, Array]:
    """Lay sets end to end, keeping their chains apart. Add their labels, origin and bounds."""
    if not isinstance(sets, Sequence) and not hasattr(sets, "__array_interface__") or not len(sets):
        raise ValueError("samples must be a list with a set of samples for each tilt")
    parts = [unlabel(f"set {k}", one) for k, one in enumerate(sets)]
    arrays, event = [], np.shape(parts[0].values)[1:]
    first, names = next(((k, p.names) for k, p in enumerate(parts) if p.names), (0, None))
    given = given_names(sets[0], parts[0].names if given is None else given, event)
    # A first set with no names of its own is in the order of those given.
    columns = given if first and given and set(given) == set(names or ()) else names
    like = Labels(event, given, None, columns)
    for k, part in enumerate(parts):
        if names and part.names and set(part.names) != set(names):
            raise ValueError(f"set {k} has the names {part.names}, but set {first} has {names}")
        if own_log_weights(sets[k]) is not None:
            raise ValueError(f"set {k} has weights, which pooling cannot use; resample it first")
        values = align(f"set {k}", part, like, rows=0, columns=True).values
        arrays.append(check_finite(f"set {k}", as_real(f"set {k}", values)))
        if (
            not (shape := arrays[k].shape)
            or 0 in shape
            or shape[0] < 2
            or shape[1:] != arrays[0].shape[1:]
        ):
            raise ValueError(
                f"each set must have shape (n,) + {arrays[0].shape[1:]}, with n at least 2; "
                f"set {k} has {shape}"
            )
    bounds = np.cumsum([0, *map(len, arrays)])
    sizes, each = list(map(len, arrays)), [chains] * len(arrays)
    if chains is not None and chains is not False:
        each = np.split(chain_codes(chains, bounds[-1]), bounds[1:-1])
    origins = [
        origin_of(one, own, Labels((), None, part.rows), size)
        for one, own, part, size in zip(sets, each, parts, sizes, strict=True)
    ]
    joined = Chains.joined([origin.chains for origin in origins], sizes)
    origin = Origin(joined, independent=chains is False, diverged=sum(o.diverged for o in origins))
    return np.concatenate(arrays), like, origin, bounds


def tilts_of_sets(bounds: Array, v: Any, s: Any, log_ratio: Any, labels: Labels) -> Sets:
    """Check that there is a tilt for each set, under which its own samples are possible."""
    count, total, ratios = len(bounds) - 1, int(bounds[-1]), None
    if log_ratio is not None:
        ratios = as_real("log_ratio", align("log_ratio", log_ratio, labels, rows=-1).values)
        ratios = check_logs("log_ratio", ratios.astype(float))
        if ratios.shape != (count, total):
            raise ValueError(
                f"log_ratio must have shape {(count, total)}, each set's at every sample of all "
                f"the sets; found {ratios.shape}"
            )
        own = ratios[np.arange(count).repeat(np.diff(bounds)), np.arange(total)]
        if (impossible := own == -np.inf).any():
            found = first_offender(own, impossible)
            raise ValueError(f"a set's log_ratio must be finite at its own samples; {found}")
    v, s = shapes.tilts(by_name(labels, "v", v, 0), s, labels.event)
    v, s = v.reshape(s.size, v.shape[-1]), s.ravel()
    if len(s) != count and (len(s) > 1 or ratios is None):
        raise ValueError(
            f"there are {count} sets, so v, s or log_ratio must give {count} tilts; found {len(s)}"
        )
    v, s = np.broadcast_to(v, (count, v.shape[1])), np.broadcast_to(s, count)
    return Sets(bounds, v.copy(), s.copy(), ratios, np.ones(total))


def pool_sets(x: Array, origin: Origin, sets: Sets, units: tuple[float, float]) -> Pooled:
    """Weigh sets that are laid end to end."""
    return _solved(x, np.zeros(len(sets.draws)), units, sets, origin)


def next_bridge(store: SampleStore, sets: Sets, targets: Tilts) -> tuple[int, Tilts]:
    """Choose one of the targets. Also give the tilts of its nearest set and of itself."""
    target, near = farthest(store, sets, targets)
    v, s = np.array([sets.v[near], targets.v[target]]), np.array([sets.s[near], targets.s[target]])
    return target, Tilts(v, s)


def as_sets(store: SampleStore, log_weights: Array, origin: Origin) -> Sets:
    """Give an estimator's sets, or all of it as one if their tilts are not known at new points."""
    if origin.pool is not None and origin.pool.sets.ratios is None:
        return origin.pool.sets
    shares = np.maximum(shares_of(store.present(log_weights)), 1e-300)
    bounds, draws = np.array([0, store.count]), shares / (shares @ shares)
    return Sets(bounds, np.zeros((1, store.d)), np.zeros(1), None, draws)


def with_chains(samples: WeightedSamples, rng: np.random.Generator) -> Origin:
    """Give the samples' origin with each set as a chain if it has none, for islands to join."""
    origin = samples.origin_for()
    if origin.chains is not None:
        return origin
    bounds, order = np.array([0, samples.original.rows]), None
    if origin.pool is not None:
        bounds = samples.sums.reduce(origin.pool.row_bounds, itemgetter(0))
    if origin.independent:  # they may be sorted, and in a random order they show no correlation
        order = np.concatenate([rng.permutation(np.arange(*ends)) for ends in pairwise(bounds)])
    return origin._replace(chains=Chains(bounds, order))


def with_sets(old: Pooled, sets: Sets, new: list[NewSet]) -> Pooled:
    """Add new sets after an estimator's rows, which are ``sets``."""
    (chains, pool, slow, *_), (x, v, s, slows) = old.origin, zip(*new, strict=True)
    sizes, event = list(map(len, x)), old.samples.shape[1:]
    if pool is not None and pool.sets is sets:
        pool = pool.earlier
    sets = Sets(
        bounds=np.append(sets.bounds, sets.bounds[-1] + np.cumsum(sizes)),
        v=np.vstack([sets.v, *v]),
        s=np.append(sets.s, s),
        ratios=None,
        draws=np.append(sets.draws, np.ones(sum(sizes))),
    )
    samples = np.concatenate([old.samples, *(one.reshape(-1, *event) for one in x)])
    islands = [Origin.of_particles(size, ()).chains for size in sizes]
    chains = Chains.joined([chains, *islands], [len(old.samples), *sizes])
    logs = np.append(old.log_weights, np.zeros(sum(sizes)))
    origin = old.origin._replace(
        chains=chains, pool=pool, slow=tuple(dict.fromkeys(sum(slows, slow)))
    )
    return _solved(samples, logs, (1, 0), sets, origin)


def _solved(
    x: Array, logs: Array, units: tuple[float, float], sets: Sets, before: Origin
) -> Pooled:
    """Overwrite ``logs`` with the pooled weights, except in the rows that have none."""
    store, _ = weighted_store(x, None, logs, units, copy=False)
    pool, rows = Pool(store, sets, before.pool), np.flatnonzero(logs > -np.inf)
    logs[rows] = pool.log_weights(store)
    return Pooled(x, logs, before._replace(pool=pool))
