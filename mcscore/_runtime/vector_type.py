"""Teaches Numba a vector of floats that lives in one or more registers.

The IR is generic LLVM, so it compiles for any processor. `vector` has the operations.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable


def _register_bytes() -> int:
    features = config.CPU_FEATURES
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    enabled = features.split(",")
    return 64 if "+avx512f" in enabled else 32 if "+avx" in enabled else 16


REGISTER_BYTES = _register_bytes()


class VectorType(types.Type):
    """``lanes`` floats, cut into register-sized parts."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        self.part_lanes = min(lanes, REGISTER_BYTES * 8 // dtype.bitwidth)
        self.parts, remainder = divmod(lanes, self.part_lanes)
        assert remainder == 0, "lanes must fill whole registers"
        element = ir.DoubleType() if dtype.bitwidth == 64 else ir.FloatType()
        self.part_type = ir.VectorType(element, self.part_lanes)
        super().__init__(f"Vector({dtype}, {lanes})")

    def join(self, builder: Any, parts: Sequence[Any]) -> Any:
        """Make a value of this type from its parts."""
        return cgutils.pack_array(builder, parts)

    def split(self, context: Any, builder: Any, value: Any, value_type: Any) -> list[Any]:
        """Return the parts of a vector, or of a scalar copied to every lane."""
        if isinstance(value_type, VectorType):
            return cgutils.unpack_tuple(builder, value, self.parts)
        scalar = context.cast(builder, value, value_type, self.dtype)
        first = builder.insert_element(self.part_type(None), scalar, ir.IntType(32)(0))
        return [shuffle(builder, first, first, [0] * self.part_lanes)] * self.parts


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, ir.ArrayType(vector.part_type, vector.parts))


def shuffle(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    """Pick the given lanes from two registers laid end to end."""
    mask = ir.VectorType(ir.IntType(32), len(lanes))(list(lanes))
    return builder.shuffle_vector(first, second, mask)


def call_llvm(builder: Any, name: str, *parts: Any) -> Any:
    """Call the LLVM intrinsic ``llvm.<name>`` on registers of one type."""
    kind = parts[0].type
    bits = 64 if kind.element == ir.DoubleType() else 32
    signature = ir.FunctionType(kind, [kind] * len(parts))
    full_name = f"llvm.{name}.v{kind.count}f{bits}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), parts)


def define_lanewise(key: Any, arity: int, emit: Callable[..., Any]) -> None:
    """Make ``key(*operands)`` compile to ``emit(builder, *registers)`` on each part.

    Operands are vectors of one type, or scalars, which stand for every lane.
    """

    def result_type(*operands: Any) -> Any:
        vectors = {kind for kind in operands if not isinstance(kind, types.Number)}
        vector = vectors.pop() if len(vectors) == 1 else None
        return vector if isinstance(vector, VectorType) else None

    # Numba reads a typer's parameter list, so it cannot be *args.
    typers = {
        1: lambda a: result_type(a),
        2: lambda a, b: result_type(a, b),
        3: lambda a, b, c: result_type(a, b, c),
    }
    type_callable(key)(lambda context: typers[arity])

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = signature.return_type
        pairs = zip(values, signature.args, strict=True)
        operands = [vector.split(context, builder, *pair) for pair in pairs]
        return vector.join(builder, [emit(builder, *row) for row in zip(*operands, strict=True)])

    for scalars in range(arity):  # the first vector may come at any position
        rest = [types.Any] * (arity - scalars - 1)
        lower_builtin(key, *[types.Number] * scalars, VectorType, *rest)(lower)
