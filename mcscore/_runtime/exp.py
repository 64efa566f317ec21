"""Powers of two on vectors. Kernels work in base 2, which saves a multiplication."""

import math
from typing import Any

from llvmlite import ir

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


@lanewise
def exp2_above(builder: Any, x: Any, floor: Any) -> Any:
    """2^x where ``x > floor``, and exactly 0 elsewhere. Both must be in the normal range."""
    double = x.type.element == ir.DoubleType()
    terms, bits, mantissa = (_FLOAT64_TERMS, 64, 52) if double else (_FLOAT32_TERMS, 32, 23)
    integers = ir.VectorType(ir.IntType(bits), x.type.count)

    def constant(value: float, kind: Any = x.type) -> Any:
        return kind([value] * kind.count)

    def horner(coefficients: tuple[float, ...], argument: Any) -> Any:
        total = constant(coefficients[-1])
        for coefficient in coefficients[-2::-1]:
            total = call_llvm(builder, "fmuladd", total, argument, constant(coefficient))
        return total

    # Adding this rounds x to an integer k, which it leaves in the low bits.
    rounder = constant(1.5 * 2.0**mantissa)
    rounded = builder.fadd(x, rounder)
    r = builder.fsub(x, builder.fsub(rounded, rounder))
    # Even and odd terms make two short dependency chains in place of one long one.
    square = builder.fmul(r, r)
    power = call_llvm(
        builder, "fmuladd", horner(terms[1::2], square), r, horner(terms[0::2], square)
    )
    k = builder.shl(builder.bitcast(rounded, integers), constant(mantissa, integers))
    result = builder.bitcast(builder.add(builder.bitcast(power, integers), k), x.type)
    return builder.select(builder.fcmp_ordered(">", x, floor), result, constant(0.0))
