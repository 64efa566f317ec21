"""Products of 16-bit integers, which take half the time and memory of float32's."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .vector import address_of
from .vector_type import VectorType, shuffle

# The numbers that `integer_dots` takes at a time.
STRIDE = 32

_SHORTS, _PRODUCTS = (ir.VectorType(ir.IntType(bits), STRIDE) for bits in (16, 32))


@intrinsic
def integer_dots(typing: Any, first: Any, at: Any, second: Any, other_at: Any, count: Any) -> Any:
    """``integer_dots(first, at, second, other_at, count)``: four products of runs of int16.

    ``at`` and ``other_at`` are tuples of four indices. ``count`` is a positive multiple of
    `STRIDE`. The products must fit 32 bits, and come as a vector of four float32.
    """
    result = VectorType(types.float32, 4)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def starts(i: int) -> list[Any]:
            kinds, indices = signature.args[i : i + 2], cgutils.unpack_tuple(builder, values[i + 1])
            pairs = zip(kinds[1], indices, strict=True)
            found = (address_of(context, builder, (kinds[0], k), (values[i], j)) for k, j in pairs)
            return [builder.bitcast(address, _SHORTS.as_pointer()) for address in found]

        def add_neighbours(first: Any, second: Any, count: int) -> Any:
            halves = (shuffle(builder, first, second, range(i, count, 2)) for i in (0, 1))
            return builder.add(*halves)

        def products(pair: tuple[Any, Any], index: Any) -> Any:
            runs = (builder.load(builder.gep(start, [index]), align=2) for start in pair)
            each = builder.mul(*(builder.sext(run, _PRODUCTS) for run in runs))
            return _fold(builder, add_neighbours(each, each, STRIDE))  # one instruction, on x86

        word, pairs = values[4].type, list(zip(starts(0), starts(2), strict=True))
        totals = [cgutils.alloca_once_value(builder, products(pair, word(0))) for pair in pairs]
        with cgutils.for_range(builder, builder.udiv(values[4], word(STRIDE)), word(1)) as loop:
            for pair, total in zip(pairs, totals, strict=True):
                builder.store(builder.add(builder.load(total), products(pair, loop.index)), total)
        a, b, c, d = (_fold(builder, builder.load(total)) for total in totals)
        sums = add_neighbours(add_neighbours(a, b, 8), add_neighbours(c, d, 8), 8)
        return result.join(builder, [builder.sitofp(sums, result.part_type)])

    return result(first, at, second, other_at, types.int64), emit


def _fold(builder: Any, sums: Any) -> Any:
    """Add a register's upper half to its lower."""
    halves = range(sums.type.count // 2), range(sums.type.count // 2, sums.type.count)
    return builder.add(*(shuffle(builder, sums, sums, half) for half in halves))
