"""Explicit vectors for kernels: memory access, arithmetic and reductions.

Vectors have ``+``, ``-``, ``*``, ``/`` and ``abs``, and a scalar operand stands for every
lane. An index is an integer or a tuple, into a C-contiguous array; it is not checked and
does not wrap. These functions exist only in compiled code.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .vector_type import REGISTER_BYTES, VectorType, call_llvm, define_lanewise, shuffle

Vector: TypeAlias = Any

# Four accumulators of three registers, three operands and a broadcast fill 16 registers.
_REGISTERS = 3
# Fields of Numba's record of an array.
COUNT, ITEMSIZE, DATA, SHAPE, STRIDES = range(2, 7)


def lanes_for(itemsize: int) -> int:
    """Give the default lane count for floats of ``itemsize`` bytes. It divides 48."""
    return _REGISTERS * REGISTER_BYTES // itemsize


LANES = lanes_for(8)


def lanewise(emit: Callable[..., Any]) -> Any:
    """Turn ``emit(builder, *registers)`` into a function on vectors."""
    define_lanewise(emit, emit.__code__.co_argcount - 1, emit)
    return emit


for _operators, _instruction in [
    ((operator.add, operator.iadd), ir.IRBuilder.fadd),
    ((operator.sub, operator.isub), ir.IRBuilder.fsub),
    ((operator.mul, operator.imul), ir.IRBuilder.fmul),
    ((operator.truediv, operator.itruediv), ir.IRBuilder.fdiv),
]:
    for _operator in _operators:
        define_lanewise(_operator, 2, _instruction)
define_lanewise(abs, 1, lambda builder, a: call_llvm(builder, "fabs", a))


@lanewise
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c``, fused where the processor can."""
    return call_llvm(builder, "fmuladd", a, b, c)


def larger(builder: Any, a: Any, b: Any) -> Any:
    """Emit the larger of two registers, lane by lane."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


# Both give their second operand where either is NaN.
maximum = lanewise(larger)
minimum = lanewise(_smaller)


@lanewise
def where_positive(builder: Any, test: Any, a: Any, b: Any) -> Any:
    """``a`` where ``test > 0``, and ``b`` elsewhere."""
    return builder.select(builder.fcmp_ordered(">", test, test.type(None)), a, b)


def address_of(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """Emit the address of an element or a row, given first its array and its index."""
    (kind, at), (array, index) = kinds[:2], values[:2]
    many = isinstance(at, types.BaseTuple)
    pairs = zip(cgutils.unpack_tuple(builder, index), at, strict=True) if many else [(index, at)]
    offset, *rest = (context.cast(builder, *pair, types.intp) for pair in pairs)
    assert kind.layout == "C" and len(rest) < kind.ndim
    for axis in range(1, kind.ndim):
        offset = builder.mul(offset, builder.extract_value(array, [SHAPE, axis]))
        offset = builder.add(offset, rest.pop(0)) if rest else offset
    return builder.gep(builder.extract_value(array, DATA), [offset])


def _part_addresses(builder: Any, address: Any, vector: VectorType) -> list[Any]:
    first = builder.bitcast(address, vector.part_type.as_pointer())
    return [builder.gep(first, [ir.IntType(32)(part)]) for part in range(vector.parts)]


def loader(vector: VectorType) -> Any:
    """Give the emitter of a load, whose first arguments are an array and an index."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        addresses = _part_addresses(
            builder, address_of(context, builder, signature.args, values), vector
        )
        return vector.join(builder, [builder.load(address, align=1) for address in addresses])

    return emit


def default_vector(array: Any) -> VectorType:
    """Give the vector type of the default width for an array's or a vector's floats."""
    return VectorType(array.dtype, lanes_for(array.dtype.bitwidth // 8))


def one_register(array: Any) -> VectorType:
    """Give the type of one register of an array's or a vector's floats."""
    return VectorType(array.dtype, default_vector(array).part_lanes)


@intrinsic
def register_lanes(typing: Any, array: Any) -> Any:
    """``register_lanes(array)``: how many of its floats fill a register, as a constant."""
    return types.int64(array), lambda *_: ir.IntType(64)(one_register(array).lanes)


@intrinsic
def load_register(typing: Any, array: Any, index: Any) -> Any:
    """``load_register(array, index)``: as `load`, for a vector of one register."""
    return one_register(array)(array, index), loader(one_register(array))


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """``load(array, index)``: a vector of the default width, starting at ``index``."""
    vector = default_vector(array)
    return vector(array, index), loader(vector)


@intrinsic(prefer_literal=True)
def load_lanes(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    """``load_lanes(array, index, lanes)``: as `load`, with a constant number of lanes."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = VectorType(array.dtype, lanes.literal_value)
    return vector(array, index, lanes), loader(vector)


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """``prefetch(array, index)``: start to bring an element's cache line in. It may be outside."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        byte, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [byte, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [byte], kind)
        address = builder.bitcast(address_of(context, builder, signature.args, values), byte)
        builder.call(function, [address, word(0), word(3), word(1)])  # read, keep, data

    return types.void(array, index), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """``store(array, index, vector)``: write every lane from ``index`` on, rounded if need be."""
    assert array.dtype.bitwidth <= vector.dtype.bitwidth
    part_type = VectorType(array.dtype, vector.part_lanes).part_type

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = address_of(context, builder, signature.args, values)
        first = builder.bitcast(address, part_type.as_pointer())
        for at, part in enumerate(vector.split(context, builder, values[2], vector)):
            part = part if part.type == part_type else builder.fptrunc(part, part_type)
            builder.store(part, builder.gep(first, [ir.IntType(32)(at)]), align=1)

    return types.void(array, index, vector), emit


@intrinsic
def add_to(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """``add_to(array, index, vector)``: add a vector of either type into float64 memory."""
    assert array.dtype == types.float64
    wide = VectorType(types.float64, vector.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        addresses = _part_addresses(
            builder, address_of(context, builder, signature.args, values), wide
        )
        parts = vector.split(context, builder, values[2], vector)
        if vector.dtype != wide.dtype:
            width = wide.part_lanes
            spans = [range(at, at + width) for at in range(0, vector.part_lanes, width)]
            pieces = [shuffle(builder, part, part, span) for part in parts for span in spans]
            parts = [builder.fpext(piece, wide.part_type) for piece in pieces]
        for part, address in zip(parts, addresses, strict=True):
            builder.store(builder.fadd(builder.load(address, align=1), part), address, align=1)

    return types.void(array, index, vector), emit


@intrinsic
def full(typing: Any, like: Any, value: Any) -> Any:
    """``full(like, value)``: ``value`` in every lane, typed like a vector or an array's `load`."""
    vector = like if isinstance(like, VectorType) else default_vector(like)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return vector.join(builder, vector.split(context, builder, values[1], value))

    return vector(like, value), emit


@intrinsic
def lanes_above(typing: Any, vector: Any, limit: Any) -> Any:
    """``lanes_above(vector, limit)``: an integer with a bit set for each lane above, or NaN."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        parts = vector.split(context, builder, values[0], vector)
        limits = vector.split(context, builder, values[1], limit)
        word = ir.IntType(64)
        bits = word(0)
        for position, pair in enumerate(zip(parts, limits, strict=True)):
            mask = builder.bitcast(
                builder.fcmp_unordered(">", *pair), ir.IntType(vector.part_lanes)
            )
            shift = word(position * vector.part_lanes)
            bits = builder.or_(bits, builder.shl(builder.zext(mask, word), shift))
        return bits

    return types.int64(vector, limit), emit


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """``lowest_bit(bits)``: the first lane in a nonzero result of `lanes_above`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.true_bit)

    return types.int64(types.int64), emit


def _reduction(combine: Callable[..., Any]) -> Any:
    def across_lanes(typing: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            parts = vector.split(context, builder, values[0], vector)
            part = functools.reduce(functools.partial(combine, builder), parts)
            while (width := part.type.count) > 1:
                halves = range(width // 2), range(width // 2, width)
                part = combine(builder, *[shuffle(builder, part, part, half) for half in halves])
            return builder.extract_element(part, ir.IntType(32)(0))

        return vector.dtype(vector), emit

    return intrinsic(across_lanes)


lane_sum = _reduction(ir.IRBuilder.fadd)
lane_max = _reduction(larger)
lane_min = _reduction(_smaller)
