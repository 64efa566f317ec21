"""Powers of two on vectors. Kernels work in base 2, which saves a multiplication."""

import math
from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from .vector import lanewise
from .vector_type import call_llvm

LOG2_E = math.log2(math.e)
LN_2 = math.log(2)

# 2^r = 1 + r·polynomial(r) for |r| ≤ 1/2: Chebyshev fits, good to 6e-16 and 2e-7.
_FLOAT64_TERMS = (
    1.0,
    0.6931471805599462,
    0.24022650695910075,
    0.05550410866465167,
    0.009618129107618665,
    0.0013333558200794592,
    0.00015403530424776529,
    1.5252672924850737e-05,
    1.3215451633221434e-06,
    1.0205905413765595e-07,
    7.070977866508138e-09,
)
_FLOAT32_TERMS = (1.0, 0.69314718056, 0.24022349038, 0.05550381014, 0.00966636852, 0.00133813025)


class _VolatileLoad(ir.LoadInstr):
    def descr(self, buffer: list[str]) -> None:
        super().descr(buffer)
        buffer[-1] = buffer[-1].replace("load ", "load volatile ", 1)


def _fetch(builder: Any, table: Any, index: int) -> Any:
    """Read a constant where it is used.

    Left free, LLVM holds all of them in registers across the loop, and spills everything else.
    """
    address = builder.gep(table, [ir.IntType(32)(0), ir.IntType(32)(index)], inbounds=True)
    load = _VolatileLoad(builder.block, address)
    builder._insert(load)
    return load


@intrinsic
def exp2_above(typing: Any, x: Any, floor: Any) -> Any:
    """``exp2_above(x, floor)``: 2^x where x > floor, else exactly 0. 2^x must be normal."""
    kind, bits = x.part_type, x.dtype.bitwidth
    terms, mantissa, bias = (_FLOAT64_TERMS, 52, 1023) if bits == 64 else (_FLOAT32_TERMS, 23, 127)
    integers = ir.VectorType(ir.IntType(bits), kind.count)
    # Adding this rounds x to an integer k, and leaves the exponent field of 2^k in the low bits.
    constants = [*terms, 1.5 * 2.0**mantissa + bias]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows = ir.ArrayType(kind, len(constants))([kind([c] * kind.count) for c in constants])
        table = context.insert_unique_const(builder.module, f"exp2.f{bits}x{kind.count}", rows)
        table.align = 64

        def horner(first: int, arguments: list[Any]) -> list[Any]:
            highest, *rest = range(first, len(terms), 2)[::-1]
            totals = [_fetch(builder, table, highest)] * x.parts
            for index in rest:
                term = _fetch(builder, table, index)
                pairs = zip(totals, arguments, strict=True)
                totals = [call_llvm(builder, "fmuladd", *pair, term) for pair in pairs]
            return totals

        rounder, scales, remainders = _fetch(builder, table, len(terms)), [], []
        floors = x.split(context, builder, values[1], floor)
        for part, least in zip(x.split(context, builder, values[0], x), floors, strict=True):
            rounded = builder.fadd(part, rounder)
            field = builder.shl(
                builder.bitcast(rounded, integers), integers([mantissa] * kind.count)
            )
            scales.append((builder.fcmp_ordered(">", part, least), builder.bitcast(field, kind)))
            remainders.append(builder.fsub(part, builder.fsub(rounded, rounder)))
        # Even and odd terms make two short dependency chains in place of one long one.
        squares = [builder.fmul(r, r) for r in remainders]
        halves = zip(horner(1, squares), remainders, horner(0, squares), strict=True)
        results = []
        for (above, scale), operands in zip(scales, halves, strict=True):
            power = builder.fmul(call_llvm(builder, "fmuladd", *operands), scale)
            results.append(builder.select(above, power, kind(None)))
        return x.join(builder, results)

    return x(x, floor), emit


@lanewise
def exp2_in_registers(builder: Any, x: Any, floor: Any) -> Any:
    """As `exp2_above`, in fewer instructions, for loops with registers to spare for its terms."""
    kind, double = x.type, x.type.element == ir.DoubleType()
    terms, mantissa = (_FLOAT64_TERMS, 52) if double else (_FLOAT32_TERMS, 23)
    integers = ir.VectorType(ir.IntType(64 if double else 32), kind.count)
    rounder, power, *rest = (kind([c] * kind.count) for c in (1.5 * 2.0**mantissa, *terms[::-1]))
    rounded = builder.fadd(x, rounder)
    remainder = builder.fsub(x, builder.fsub(rounded, rounder))
    for term in rest:
        power = call_llvm(builder, "fmuladd", power, remainder, term)
    field = builder.shl(builder.bitcast(rounded, integers), integers([mantissa] * kind.count))
    power = builder.bitcast(builder.add(builder.bitcast(power, integers), field), kind)
    return builder.select(builder.fcmp_ordered(">", x, floor), power, kind(None))


@lanewise
def log2_below(builder: Any, x: Any) -> Any:
    """At most 0.09 under log₂ x, read from the bits of a positive float64."""
    count = x.type.count
    integers = ir.VectorType(ir.IntType(64), count)
    # Under the exponent field of 2^12, the leading bits read as 2^12 + exponent + fraction.
    bits = builder.lshr(builder.bitcast(x, integers), integers([12] * count))
    shifted = builder.bitcast(builder.or_(bits, integers([1035 << 52] * count)), x.type)
    return builder.fsub(shifted, x.type([4096.0 + 1023] * count))
