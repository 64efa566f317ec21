"""Fits a mixture to samples, with nothing to tune."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._runtime.progress import progress_bar
from ..._runtime.threads import LONGEST_TASK_NS, run, usable_cores
from ..._runtime.types import Array
from ..._sums.bulk import far_off
from .blurring import FEWEST_ROWS, blurred
from .em import Fit, Fitter
from .repeats import Distinct, Rows, distinct_rows, find_atoms
from .rotations import MOST_NUMBERS, Rotations, check_size, principal_root
from .runs import count_runs, sort_keys
from .separation import cluster_metric

# Every fifth run of rows is held out.
_HELD_OUT = 5
# Fits that are averaged to judge a size, and in the end. Averaging cancels much of what each has
# made up, so an average can afford more components than one fit can.
_JUDGED, _AVERAGED = 4, 16
# The search ends after this many doublings with no gain, or at this size.
_PATIENCE, _MOST_COMPONENTS = 2, 256
_BROAD = 1e-3
# Far-off rows need have nothing in common, so it takes more of them to make a distribution.
_FEWEST_FAR_ROWS = 2 * FEWEST_ROWS
# If over this share of a grid's values have many copies, that comes of rounding.
_ATOMS_ON_A_GRID = 0.05
# An outlier has this share of the variance along its direction, and is this many deviations out.
_OUTLIER_SHARE, _OUTLIER_DISTANCE = 0.1, 6

# Fits rows with at most so many components, or gives None if one Gaussian is the best.
_Way = Callable[[Rows, int | None], Fit | None]


class Mixture(NamedTuple):
    """Components in the samples' own units."""

    weights: Array  # (K,)
    means: Array  # (K, d)
    rotations: Rotations
    variances: Array  # (K, d): along each one's axes


def fit_mixture(
    x: Array,
    shares: Array,
    components: int | None,
    rng: np.random.Generator,
    threads: int | None,
    progress: bool,
) -> Mixture | None:
    """Fit points (n, d), in the order drawn. Give None if one Gaussian is the best."""
    by_em = partial(_fit_by_em, rng=rng, threads=threads, progress=progress)
    fit_bulk = partial(_fit_atoms_apart, fit_rest=by_em, rng=rng)
    fit = _fit_far_apart(Rows(x, shares / shares.sum(), find_atoms(x)), components, fit_bulk, rng)
    return None if fit is None else Mixture(fit.weights, fit.means, *Rotations.of_roots(fit.roots))


def fit_one_mixture(
    x: Array, shares: Array, most: int, rng: np.random.Generator, threads: int | None
) -> Mixture:
    """As `fit_mixture`, with no average: one fit of the best size, which is at most ``most``."""
    rows = Rows(x, shares / shares.sum(), np.zeros(len(x), bool))
    by_em = partial(_fit_by_em, rng=rng, threads=threads, progress=False, alone=most)
    fit = _part(rows, 1, None, partial(_fit_far_apart, fit_bulk=by_em, rng=rng))
    return Mixture(fit.weights, fit.means, *Rotations.of_roots(fit.roots))


def _fit_far_apart(
    rows: Rows, size: int | None, fit_bulk: _Way, rng: np.random.Generator
) -> Fit | None:
    """Fit far-off rows apart, since whitening by a covariance that they swamp flattens the bulk."""
    far = np.asarray(far_off(rows.x).any(axis=1))
    if far.all() or not far.any():
        return fit_bulk(rows, size)
    bulk, outside, share = rows.where(~far), rows.where(far), rows.shares[far].sum()
    far_size = size and min(max(round(share * size), 1), size - 1)
    thin_far = _rests_on_few(outside, _FEWEST_FAR_ROWS)
    # The bulk is the part nearer 0, so it may be the few rows.
    thin_bulk = not thin_far and _is_few(bulk)
    fit_far = _one_each if thin_far else partial(_fit_far_apart, fit_bulk=fit_bulk, rng=rng)
    parts = [
        _part(bulk, rows.shares[~far].sum(), size and far_size and size - far_size, fit_bulk),
        _part(outside, share, far_size, fit_far),
    ]
    return _joined(parts, [thin_bulk, thin_far], rng)


def _fit_atoms_apart(
    rows: Rows, size: int | None, fit_rest: _Way, rng: np.random.Generator
) -> Fit | None:
    """Keep atoms exactly. A point has no density, so held-out likelihood cannot weigh it."""
    if not rows.atoms.any():
        return fit_rest(rows, size)
    (x, shares, atoms), _ = rows.merged()
    if atoms.mean() > _ATOMS_ON_A_GRID and distinct_rows(rows).steps.any():
        return fit_rest(rows, size)
    room = size or _most_components(x)
    if atoms.all() and len(x) <= room:
        return _one_each(rows, size)
    heaviest = np.argsort(-shares * atoms, kind="stable")[: min(atoms.sum(), room // 2)]
    others = ~rows.among(x[heaviest])
    rest = rows.where(others)
    parts = [
        Fit(shares[heaviest], x[heaviest], np.zeros((len(heaviest), x.shape[1], x.shape[1]))),
        _part(rest, rows.shares[others].sum(), size and size - len(heaviest), fit_rest),
    ]
    return _joined(parts, [False, _is_few(rest)], rng)


def _most_components(x: Array) -> int:
    return min(_MOST_COMPONENTS, MOST_NUMBERS // x.shape[1] ** 2)


def _rests_on_few(rows: Rows, fewest: int) -> bool:
    """Say whether the weight is on under ``fewest`` records, by Kish's effective size."""
    merged, _ = rows.merged()
    return bool(fewest * np.square(merged.shares[~merged.atoms]).sum() > 1 + 1e-9)


def _is_few(rows: Rows) -> bool:
    """Say whether there are only a few records, whatever their weights."""
    return not rows.atoms.any() and len(rows.merged()[1]) < FEWEST_ROWS


def _one_each(rows: Rows, size: int | None) -> Fit | None:
    """Give each row a component with no width, if there is room. One for all would be too wide."""
    (x, shares, _), _ = rows.merged()
    if len(x) > (size or _most_components(x)):
        return None
    return Fit(shares, x, np.zeros((*x.shape, 0)))


def _part(rows: Rows, share: float, size: int | None, way: _Way) -> Fit:
    """Fit rows that have this share of the weight, with square roots that can be joined."""
    if size == 1 or (fit := way(rows, size)) is None:
        center, root, *_ = _whiten(rows.x, rows.shares)
        fit = Fit(np.ones(1), center[None], root[None])
    padding = [(0, 0), (0, 0), (0, rows.x.shape[1] - fit.roots.shape[2])]
    return Fit(share * fit.weights, fit.means, np.pad(fit.roots, padding))


def _joined(parts: list[Fit], thin: list[bool], rng: np.random.Generator) -> Fit:
    """Join the parts, and blur those that rest on a few rows."""
    whole = Fit(*map(np.concatenate, zip(*parts, strict=True)))
    return blurred(whole, np.repeat(thin, [len(part.weights) for part in parts]), rng)


def _fit_by_em(
    rows: Rows,
    size: int | None,
    rng: np.random.Generator,
    threads: int | None,
    progress: bool,
    alone: int | None = None,
) -> Fit | None:
    """With no ``size``, average fits around the best, or make one of at most ``alone``."""
    distinct = distinct_rows(rows)
    x, shares, atoms = distinct.rows
    center, root, whitener, white = _whiten(x, shares)
    if not white.shape[1]:
        return None
    # A value on a grid stands for its whole cell, so no component may be narrower than that.
    floor = whitener.T * (distinct.steps**2 / 12) @ whitener
    fitter = partial(_fitter, white, distinct, floor, cluster_metric(white, root))
    most = min(MOST_NUMBERS // x.shape[1] ** 2, len(white), alone or len(white))
    with progress_bar(progress, "Fitting", 1) as advance:
        if size is None:
            held, tick = _held_out(distinct, white), partial(advance, 0.01)
            best = _best_size(fitter, held, distinct.evidence[held], most, rng, threads, tick)
            if best == 1:
                advance(1)
                return None
            sizes = [best] if alone else _sizes_around(best, most)
        else:
            sizes = [min(size, max(np.sum(~atoms) // FEWEST_ROWS + np.sum(atoms), 1))]
        check_size(sum(sizes), x.shape[1])
        whole = fitter(np.s_[:])
        fits = _fit_each(whole, sizes, rng, threads, lambda: advance(0.7 / len(sizes)))
        advance(1)
    # By Kish's effective size again, with the samples shared among each fit's components.
    squares = Fitter(white, np.where(atoms, 0, whole.weights**2))
    thin = np.concatenate(
        [whole.counts(f, threads) ** 2 < FEWEST_ROWS * squares.counts(f, threads) for f in fits]
    )
    if thin.all():
        return None
    weights, means, roots = blurred(Fit(*map(np.concatenate, zip(*fits, strict=True))), thin, rng)
    return Fit(weights / len(fits), center + means @ root.T, root @ roots)


def _whiten(x: Array, shares: Array) -> tuple[Array, Array, Array, Array]:
    """Give a centre, the two matrices of `principal_root`, and points (n, r) of unit covariance."""
    gaps = x - x[shares.argmax()]  # so that a constant column is exactly 0
    mean = shares @ gaps
    gaps -= mean
    covariance = gaps.T * shares @ gaps
    root, whitener = principal_root(covariance, np.sqrt(covariance.diagonal()))
    return x[shares.argmax()] + mean, root, whitener, gaps @ whitener


def _fitter(
    white: Array, distinct: Distinct, floor: Array, metric: Array | None, some: Array | slice
) -> Fitter:
    shares, evidence = distinct.rows.shares[some], distinct.evidence[some]
    return Fitter(white[some], shares * (evidence.sum() / np.square(evidence).sum()), floor, metric)


def _held_out(distinct: Distinct, white: Array) -> Array:
    """Mark the rows that judge a size."""
    (x, shares, _), evidence = distinct.rows, distinct.evidence
    if (keys := sort_keys(x)).all():
        free = x[:, :0]
    else:
        free = _whiten(x[:, ~keys], shares)[3] if keys.any() else white
    # Runs have equal parts of the weight, so that uneven weights leave some on either side.
    places = (np.cumsum(evidence) - evidence / 2) / evidence.sum()
    held = (places * count_runs(free, bool(keys.any()))).astype(int) % _HELD_OUT == _HELD_OUT // 2
    # The final fit has to make room for an outlier, so the fits that are judged must too.
    squares = np.square(white).sum(axis=1)
    far = squares > _OUTLIER_DISTANCE**2 + 2 * white.shape[1]  # an ordinary row has about d
    return held & ~(far & (shares * squares > _OUTLIER_SHARE))


def _best_size(
    fitter: Callable[[Array], Fitter],
    held: Array,
    votes: Array,
    most: int,
    rng: np.random.Generator,
    threads: int | None,
    done: Callable[[], None],
) -> int:
    """Double the size while the likelihood of held-out samples grows by more than its error."""
    if held.all() or not held.any():
        return 1
    training, judge = fitter(~held), fitter(held)
    most = min(most, _MOST_COMPONENTS, int(training.weights.sum() / (judge.x.shape[1] + 2)))

    def likelihoods(size: int) -> Array:
        fits = _fit_each(training, [size] * (_JUDGED if size > 1 else 1), rng, threads, done)
        logs = [judge.log_densities(fit, threads) for fit in fits]
        return np.logaddexp.reduce(logs) - math.log(len(fits))

    best, size, record = 1, 2, (broad := likelihoods(1))
    while size <= min(most, best * 2**_PATIENCE):
        # With a little of the one Gaussian mixed in, no outlier can outvote the rest.
        found = np.logaddexp(likelihoods(size) + math.log1p(-_BROAD), broad + math.log(_BROAD))
        gain = np.average(found - record, weights=votes)
        if gain * votes.sum() > np.linalg.norm(votes * (found - record - gain)):
            best, record = size, found
        size *= 2
    return best


def _sizes_around(best: int, most: int) -> list[int]:
    """List the sizes of the fits to average, with at most ``most`` components in all."""
    sizes = np.resize([best, best * 3 // 2], _AVERAGED)
    return sizes[np.cumsum(sizes) <= most].tolist()


def _fit_each(
    fitter: Fitter,
    sizes: list[int],
    rng: np.random.Generator,
    threads: int | None,
    done: Callable[[], None],
) -> list[Fit]:
    """Fit each size from a seed of its own, side by side if that keeps the threads busy."""
    fits, seeds, threads = {}, rng.integers(2**63, size=len(sizes)), threads or usable_cores()
    within = max(threads // len(sizes), 1)

    def task(start: int, stop: int) -> Iterator[None]:
        if not stop:
            fitter.log_densities(Fit(np.ones(1), fitter.x[:1], np.eye(fitter.x.shape[1])[None]), 1)
        for i in range(start, stop):
            for fit in fitter.fitting(sizes[i], np.random.default_rng(seeds[i]), within):
                fits[i] = fit
                yield None
            done()

    run(task, len(sizes), LONGEST_TASK_NS, threads)
    return [fits[i] for i in range(len(sizes))]
