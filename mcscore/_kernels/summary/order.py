"""Sums by block that show whether rows depend on their order."""

from ..._runtime.jit import kernel
from ..._runtime.types import Array
from ..score.samples import Samples, values_at


@kernel
def clipped_sums(
    samples: Samples,
    blocks: Array,
    first: int,
    center: Array,
    reach: Array,
    spare: Array,
    out: Array,
) -> None:
    """Add z, |z| and z² to ``out[block]``, (3, k), for the k values from ``first`` on.

    z is a value's distance from ``center``, cut off at ``reach``.
    """
    for position in range(len(blocks)):
        x, sums = values_at(samples, position, spare)[first:], out[blocks[position]]
        plain, sizes, squares = sums[0], sums[1], sums[2]
        for j in range(len(center)):
            z = min(max(x[j] - center[j], -reach[j]), reach[j])
            plain[j] += z
            sizes[j] += abs(z)
            squares[j] += z * z
