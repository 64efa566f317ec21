"""Loads neighbouring pixels into a register for each channel."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .vector import address_of
from .vector_type import VectorType, shuffle


@intrinsic(prefer_literal=True)
def load_apart(typing: Any, array: Any, index: Any, parts: Any, like: Any) -> Any:
    """``load_apart(array, index, parts, like)``: deal numbers out in turn to some registers.

    ``parts`` is a constant, and each is typed as ``like``. The array has those floats, or bytes.
    """
    if not isinstance(parts, types.IntegerLiteral):
        return None
    step, count = parts.literal_value, parts.literal_value * like.lanes

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = address_of(context, builder, signature.args, values)
        if array.dtype == types.uint8 and step == 3 and like.lanes >= 8:
            registers = _colours(builder, address, like)
        else:
            kind = ir.VectorType(context.get_data_type(array.dtype), count)
            run = builder.load(builder.bitcast(address, kind.as_pointer()), align=1)
            if array.dtype == types.uint8:
                run = builder.uitofp(run, ir.VectorType(like.part_type.element, count))
            registers = [shuffle(builder, run, run, range(k, count, step)) for k in range(step)]
        vectors = [like.join(builder, [register]) for register in registers]
        return context.make_tuple(builder, signature.return_type, vectors)

    return types.UniTuple(like, step)(array, index, parts, like), emit


def _colours(builder: Any, address: Any, like: VectorType) -> list[Any]:
    """Emit the same for three bytes to a pixel, with no shuffle across 128 bits, which is slow."""
    piece, zero = ir.VectorType(ir.IntType(8), 16).as_pointer(), 4 * like.lanes
    # Each piece has four pixels. The last starts early, so as not to read past them.
    starts = [min(at, 3 * like.lanes - 16) for at in range(0, 3 * like.lanes, 12)]
    places = (builder.gep(address, [ir.IntType(32)(at)]) for at in starts)
    pieces = [builder.load(builder.bitcast(at, piece), align=1) for at in places]
    while len(pieces) > 1:
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        pieces = [shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]

    def colour(k: int) -> Any:
        own = (i // 4 * 16 + 3 * i + k - starts[i // 4] for i in range(like.lanes))
        lanes = [lane for at in own for lane in (at, zero, zero, zero)]  # little-endian words
        padded = shuffle(builder, pieces[0], pieces[0].type(None), lanes)
        words = builder.bitcast(padded, ir.VectorType(ir.IntType(32), like.lanes))
        return builder.sitofp(words, like.part_type)

    return [*map(colour, range(3))]
