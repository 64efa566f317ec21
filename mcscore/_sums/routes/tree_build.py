"""Builds the tree a level at a time: boxes going down, then their summaries coming up.

A large node keeps the Chebyshev moments Σ w·T_i(t₂)·T_j(t₁)·T_k(t₀) / Σ w of its samples,
where t is a sample's place in the node's box, from −1 to 1. They give the sum of any
polynomial over the node, so they depend on no query. Most axes are finally turned into weights
at the Chebyshev points, which a query can use as they are. In three dimensions axes 1 and 2
are not, so that a query can leave out their high degrees.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from ..._kernels.score.tree.build import (
    BATCH,
    BOX_WIDTH,
    CHILD,
    HIGH,
    LOG_MASS,
    LOW,
    MEAN,
    SLOT,
    START,
    STOP,
    VARIANCE,
    Tree,
    add_sample_moments,
    split_nodes,
)
from ..._kernels.score.tree.chebyshev import NODES, ORDER, TO_COEFFICIENTS
from ..._runtime.memory import aligned_zeros
from ..._runtime.threads import run
from ..._runtime.types import Array

# Summing this many samples costs a few visits to a node, and reads memory in long runs.
LEAF = 256
# By dimension: a node keeps moments if summing its samples would cost more than using them.
_MOMENTS_FROM = {1: LEAF + 1, 2: 300, 3: 1_500}
# Numbers worked on at once, which bounds the temporary arrays.
_BATCH_NUMBERS = 2**16


class Skeleton(NamedTuple):
    """The part of a tree that does not depend on the weights."""

    links: Array
    boxes: Array
    levels: list[slice]


def split(columns: Array, count: int, threads: int | None) -> Skeleton:
    """Sort ``columns``, the points' d rows and their positions, into tree order."""
    all_links, all_boxes, levels = [], [], []
    starts, stops, first = np.array([0]), np.array([count]), 0
    while size := len(starts):
        links, boxes = np.full((size, 4), -1, np.int64), np.zeros((size, BOX_WIDTH))
        links[:, START], links[:, STOP] = starts, stops
        cuts = np.zeros(size, np.int64)
        task = partial(split_nodes, columns, links, boxes, cuts, LEAF)
        run(task, size, 4 * (stops - starts).mean(), threads)
        parents = cuts > 0
        links[parents, CHILD] = first + size + 2 * np.arange(parents.sum())
        all_links.append(links)
        all_boxes.append(boxes)
        levels.append(slice(first, first + size))
        first += size
        starts = np.column_stack([starts, cuts])[parents].ravel()
        stops = np.column_stack([cuts, stops])[parents].ravel()
    links = np.concatenate(all_links)
    sizes = links[:, STOP] - links[:, START]
    large = (links[:, CHILD] >= 0) & (sizes >= _MOMENTS_FROM[len(columns) - 1])
    links[large, SLOT] = np.arange(large.sum())
    return Skeleton(links, np.concatenate(all_boxes), levels)


def weigh(skeleton: Skeleton, points: Array, log_weights: Array, threads: int | None) -> Tree:
    """Give every node its mass, mean and variance, and the large ones their moments."""
    links, boxes, d = skeleton.links, skeleton.boxes.copy(), len(points)
    moments = aligned_zeros((links[:, SLOT].max() + 1, ORDER ** (d - 1), ORDER))
    tree = Tree(points, log_weights, links, boxes, moments)
    leaves = np.flatnonzero(links[:, CHILD] < 0)
    leaves = leaves[np.argsort(links[leaves, START])]
    _in_batches(partial(_summarize_leaves, tree), leaves, LEAF, threads)
    for level in reversed(skeleton.levels):
        _summarize_parents(tree, level.start + np.flatnonzero(links[level, CHILD] >= 0))

    large = np.flatnonzero(links[:, SLOT] >= 0)

    def add_samples(start: int, stop: int) -> None:
        work = aligned_zeros((3, BATCH, ORDER)), aligned_zeros((BATCH * ORDER**2,))
        add_sample_moments(tree, large, *work, start, stop)

    run(add_samples, len(large), _MOMENTS_FROM[d] * (20 * d + 0.1 * ORDER**d), threads)
    node_numbers = ORDER ** max(d, 2)
    for level in reversed(skeleton.levels):
        parents = level.start + np.flatnonzero(links[level, SLOT] >= 0)
        _in_batches(partial(_add_child_moments, tree), parents, node_numbers, threads)
    _in_batches(partial(_to_point_weights, tree), links[large, SLOT], node_numbers, threads)
    return _merge_copies(tree, leaves)


def _in_batches(task: partial[None], nodes: Array, node_numbers: int, threads: int | None) -> None:
    size = max(1, _BATCH_NUMBERS // node_numbers)

    def some(start: int, stop: int) -> None:
        for batch in range(start, stop):
            task(nodes[batch * size : (batch + 1) * size])

    if len(nodes):
        run(some, -(-len(nodes) // size), 10 * _BATCH_NUMBERS, threads)


def _summarize_leaves(tree: Tree, leaves: Array) -> None:
    """Summarise leaves whose samples follow one another."""
    boxes, starts, stops = tree.boxes, tree.links[leaves, START], tree.links[leaves, STOP]
    span, sizes, starts = slice(starts[0], stops[-1]), stops - starts, starts - starts[0]
    top = np.maximum.reduceat(tree.log_weights[span], starts)
    weights = np.exp2(tree.log_weights[span] - top.repeat(sizes))
    mass = np.add.reduceat(weights, starts)
    boxes[leaves, LOG_MASS] = top + np.log2(mass)
    for axis, coordinates in enumerate(tree.points):
        gaps = coordinates[span] - boxes[leaves, LOW + axis].repeat(sizes)
        mean = boxes[leaves, MEAN + axis] = np.add.reduceat(weights * gaps, starts) / mass
        gaps -= mean.repeat(sizes)
        boxes[leaves, VARIANCE] += np.add.reduceat(weights * gaps * gaps, starts) / mass


def _summarize_parents(tree: Tree, nodes: Array) -> None:
    boxes = tree.boxes
    children = boxes[tree.links[nodes, CHILD] + [[0], [1]]]
    top = children[..., LOG_MASS].max(axis=0)
    masses = np.exp2(children[..., LOG_MASS] - top)
    shares = masses / masses.sum(axis=0)
    means = children[..., LOW:HIGH] - boxes[nodes, LOW:HIGH] + children[..., MEAN:LOG_MASS]
    between = shares.prod(axis=0) * ((means[0] - means[1]) ** 2).sum(axis=1)
    boxes[nodes, LOG_MASS] = top + np.log2(masses.sum(axis=0))
    boxes[nodes, MEAN:LOG_MASS] = (shares[..., None] * means).sum(axis=0)
    boxes[nodes, VARIANCE] = (shares * children[..., VARIANCE]).sum(axis=0) + between


def _add_child_moments(tree: Tree, nodes: Array) -> None:
    """Add the children's moments, exactly: a node's polynomials are polynomials on them too."""
    links, d = tree.links, len(tree.points)
    for side in (0, 1):
        parents = nodes[links[links[nodes, CHILD] + side, SLOT] >= 0]
        children = links[parents, CHILD] + side
        if not len(children):
            continue
        outer, inner = tree.boxes[parents], tree.boxes[children]
        shares = np.exp2(inner[:, LOG_MASS] - outer[:, LOG_MASS])
        moments = tree.moments[links[children, SLOT]] * shares[:, None, None]
        for axis in range(d):
            low, high = outer[:, [LOW + axis]], outer[:, [HIGH + axis]]
            start, stop = inner[:, [LOW + axis]], inner[:, [HIGH + axis]]
            places = (start - low + (stop - start) * (1 + NODES) / 2) / (high - low + (high == low))
            change = TO_COEFFICIENTS.T @ chebvander(2 * places - 1, ORDER - 1)
            moments = _change_axis(moments, change, axis)
        tree.moments[links[parents, SLOT]] += moments


def _to_point_weights(tree: Tree, slots: Array) -> None:
    moments = tree.moments[slots]
    for axis in range(2 if len(tree.points) == 2 else 1):
        moments = _change_axis(moments, TO_COEFFICIENTS.T[None], axis)
    tree.moments[slots] = moments


def _change_axis(moments: Array, matrices: Array, axis: int) -> Array:
    """Multiply one axis of each node's moments by its matrix.

    The products are all 24 × 24, which is too small for a BLAS to start threads of its own.
    """
    side = min(ORDER, moments.shape[1])
    cube = moments.reshape(len(moments), -1, side, ORDER)
    if axis == 0:
        return (cube @ matrices[:, None]).reshape(moments.shape)
    changed = matrices.swapaxes(1, 2)[:, None] @ cube.swapaxes(2, 3 - axis)
    return changed.swapaxes(2, 3 - axis).reshape(moments.shape)


def _merge_copies(tree: Tree, leaves: Array) -> Tree:
    """Keep only the heaviest sample of each oversized leaf, which holds copies of one point."""
    links = tree.links
    copies = leaves[links[leaves, STOP] - links[leaves, START] > LEAF]
    if not len(copies):
        return tree
    links = links.copy()
    for node in copies:
        first, last = links[node, [START, STOP]]
        links[node, [START, STOP]] = first + tree.log_weights[first:last].argmax() + np.arange(2)
    return tree._replace(links=links)
