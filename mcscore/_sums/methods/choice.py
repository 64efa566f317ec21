"""Every choice between methods, made from sizes alone so that results are repeatable.

Costs are nanoseconds on one AVX2 core, fitted to ``bench/``. Only their ratios choose.
"""

TREE_DIMENSIONS = 3
# By item size and dimension: the sample count from which the tree is the safer choice over all
# noise levels, counting its build against 10,000 queries.
_TREE_FROM = {8: {1: 320, 2: 1_500, 3: 25_000}, 4: {1: 1_100, 2: 4_500, 3: 25_000}}
# By dimension: a query's cost in a large tree, at a usual noise level.
_TREE_NS = {1: 900, 2: 7_000, 3: 150_000}
# Under this many queries, idle lanes cost more than putting samples in the lanes does.
_FEWEST_IN_LANES = 5
_FEW_DIMENSIONS = 8


def choose_method(count: int, d: int, itemsize: int, gradients: bool) -> str:
    """Settle ``method="auto"``."""
    if d > TREE_DIMENSIONS or gradients:
        return "dense"
    return "tree" if count >= _TREE_FROM[itemsize][d] else "dense"


def queries_fill_lanes(queries: int) -> bool:
    """Choose the dense kernel's layout: queries in the lanes, or else samples."""
    return queries >= _FEWEST_IN_LANES


def float64_wins(d: int, roughness: float) -> bool:
    """Choose the float64 kernel for a float32 model, given its rounding error over ``rtol``.

    Above 1, every weight that counts must be redone, and in few dimensions many count.
    """
    return roughness > 1 and d <= _FEW_DIMENSIONS


def factoring_wins(
    method: str, count: int, d: int, k: int, itemsize: int, points: int, tilts: int
) -> bool:
    """Choose between the factored sweep and a query for each point and tilt."""
    if not queries_fill_lanes(points):
        return False
    # The tree walks twice, the second time for the ESS.
    plain = 2 * tree_ns(count, d) if method == "tree" else count * dense_ns(d, k, itemsize)
    return count * factored_ns(d, k, points, tilts) < tilts * plain


def dense_ns(d: int, k: int, itemsize: int) -> float:
    """Estimate the cost of one query against one sample with k values."""
    return (0.75 + 0.048 * (d + k)) * itemsize / 8


def column_ns(d: int, k: int) -> float:
    """Estimate the same with samples in the lanes, where memory is the limit."""
    return 0.8 + 0.15 * (d + k)


def factor_ns(d: int) -> float:
    """Estimate the cost of one factor in a factored sweep."""
    return 1.0 + 0.14 * d


def factored_ns(d: int, k: int, points: int, tilts: int) -> float:
    """Estimate the cost of one point against one sample, under all the tilts."""
    return factor_ns(d) * (1 + max(tilts, 12) / points) + tilts * 0.05 * (k + 2.5)


def tree_ns(count: int, d: int) -> float:
    """Estimate the cost of one query."""
    return min(_TREE_NS[d], 200 + count)
