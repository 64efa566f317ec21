"""Reads numbers whose type is known only at run time, so that one kernel serves every type."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# A type is named by its place here.
KINDS = [
    np.dtype(name) for name in ("u1", "i1", "u2", "i2", "f2", "f4", "u4", "i4", "u8", "i8", "f8")
]

_WORD, _FLOAT, _DOUBLE = ir.IntType(64), ir.FloatType(), ir.DoubleType()


def fits_float32(dtype: np.dtype) -> bool:
    """Say whether float32 holds every value of a type exactly."""
    return np.can_cast(dtype, np.float32)


@intrinsic
def convert(
    typing: Any, raw: Any, kind: Any, first: Any, gain: Any, offsets: Any, singles: Any, out: Any
) -> Any:
    """``convert(raw, kind, first, gain, offsets, singles, out)``: fill ``out`` from bytes.

    ``out[i] = values[first + i] * gain + offsets[first + i]``, where the values are ``raw`` read as
    ``KINDS[kind]``. If both they and ``out`` fit float32, it works in that, and ``singles`` stands
    for ``offsets``.
    """
    signature = types.void(raw, types.int64, types.int64, types.float64, offsets, singles, out)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        source, doubles, floats, target = (
            context.make_array(signature.args[i])(context, builder, values[i]) for i in (0, 4, 5, 6)
        )
        function = _converter(builder.module, context.get_data_type(out.dtype))
        arrays = [array.data for array in (source, doubles, floats, target)]
        builder.call(function, [*arrays, *values[1:4], target.nitems])

    return signature, emit


def _converter(module: Any, result: Any) -> Any:
    """Define the function once in a module, with a loop for each type that LLVM vectorises."""
    pointers = [kind.as_pointer() for kind in (ir.IntType(8), _DOUBLE, _FLOAT, result)]
    signature = ir.FunctionType(ir.VoidType(), [*pointers, _WORD, _WORD, _DOUBLE, _WORD])
    function = cgutils.get_or_insert_function(module, signature, f"mcscore.convert.{result}")
    if not function.is_declaration:
        return function
    function.linkage = "linkonce_odr"
    function.attributes.add("noinline")
    raw, doubles, floats, out, kind, first, gain, count = function.args
    out.add_attribute("noalias")
    builder = ir.IRBuilder(function.append_basic_block())
    for number, dtype in enumerate(KINDS):
        with builder.if_then(builder.icmp_signed("==", kind, _WORD(number))):
            single = result == _FLOAT and fits_float32(dtype)
            working, offsets = (_FLOAT, floats) if single else (_DOUBLE, doubles)
            factor = builder.fptrunc(gain, working)
            with cgutils.for_range(builder, count) as loop:
                at = builder.add(first, loop.index)
                value = builder.fmul(_read(builder, raw, at, dtype, working), factor)
                value = builder.fadd(value, builder.load(builder.gep(offsets, [at])))
                builder.store(builder.fptrunc(value, result), builder.gep(out, [loop.index]))
    builder.ret_void()
    return function


def _read(builder: Any, raw: Any, at: Any, dtype: np.dtype, working: Any) -> Any:
    stored = {"f4": _FLOAT, "f8": _DOUBLE}.get(dtype.str[1:], ir.IntType(8 * dtype.itemsize))
    address = builder.gep(builder.bitcast(raw, stored.as_pointer()), [at])
    value = builder.load(address, align=1)
    if dtype.kind != "f":
        return (builder.uitofp if dtype.kind == "u" else builder.sitofp)(value, working)
    if dtype.itemsize == 2:
        value = _from_half(builder, value)
    return builder.fpext(value, working)


def _from_half(builder: Any, half: Any) -> Any:
    """Widen a float16 from its bits, with no subnormal float32, which a thread may flush to 0."""
    bits = ir.IntType(32)
    moved = builder.shl(builder.sext(half, bits), bits(13))
    size = builder.bitcast(
        builder.add(builder.and_(moved, bits(0xFFFE000)), bits(112 << 23)), _FLOAT
    )
    # That gave a subnormal float16 a leading 1. This takes it off, and is larger for the rest.
    small = builder.fsub(builder.fadd(size, size), _FLOAT(2.0**-14))
    size = builder.bitcast(
        builder.select(builder.fcmp_ordered("<", small, size), small, size), bits
    )
    return builder.bitcast(builder.or_(size, builder.and_(moved, bits(1 << 31))), _FLOAT)
