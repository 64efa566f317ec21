"""Short LLVM code for indexing, loops and unboxing, where Numba's own is most of a kernel.

Only a constant index may be negative, so no other is tested for that.
"""

from typing import Any

from numba import types
from numba.core import cgutils, lowering, pythonapi, typed_passes
from numba.core.compiler_machinery import register_pass

from .vector import COUNT, DATA, ITEMSIZE, SHAPE, STRIDES, address_of


class _Unboxer(pythonapi.PythonAPI):
    """Reads a kernel's arguments, whose types the dispatcher has already checked."""

    def to_native_value(self, kind: Any, source: Any) -> Any:
        slot = cgutils.alloca_once(self.builder, self.context.get_value_type(kind))
        self._unbox(kind, source, slot)
        return pythonapi.NativeValue(self.builder.load(slot))

    def _unbox(self, kind: Any, source: Any, slot: Any) -> None:
        if isinstance(kind, types.Array):
            self.numba_array_adaptor(source, self.builder.bitcast(slot, self.voidptr))
        elif isinstance(kind, types.BaseTuple):
            for i, field in enumerate(kind):
                place = cgutils.gep_inbounds(self.builder, slot, 0, i)
                self._unbox(field, self.tuple_getitem(source, i), place)
        else:
            self.builder.store(super().to_native_value(kind, source).value, slot)


class _Lower(lowering.Lower):
    def create_cpython_wrapper(self, release_gil: bool = False) -> None:
        self.context: Any = self.context.subtarget()
        self.context.get_python_api = lambda builder: _Unboxer(self.context, builder)
        super().create_cpython_wrapper(release_gil)

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        if name in self._singly_assigned_vars:
            self._blk_local_varmap[name] = value
        else:
            self.builder.store(value, self.getvar(name))

    def alloca(self, name: str, kind: Any) -> Any:
        return cgutils.alloca_once(self.builder, self.context.get_value_type(kind))

    def _address(self, array: Any, index: Any) -> Any:
        """Emit the address of an element or a row, or give None for any other indexing."""
        kind, place = self.typeof(array.name), self.typeof(index.name)
        at = place if isinstance(place, types.BaseTuple) else [place]
        if not (isinstance(kind, types.Array) and kind.layout == "C"):
            return None
        if any(not isinstance(i, types.Integer) or getattr(i, "literal_value", 0) < 0 for i in at):
            return None
        values = self.loadvar(array.name), self.loadvar(index.name)
        return address_of(self.context, self.builder, (kind, place), values)

    def lower_setitem(self, target: Any, index: Any, value: Any, signature: Any) -> None:
        kind, address = signature.args[0], self._address(target, index)
        if address is None or kind.ndim > getattr(signature.args[1], "count", 1):
            super().lower_setitem(target, index, value, signature)
        else:
            number = self._cast_var(value, kind.dtype)
            self.context.pack_value(self.builder, kind.dtype, number, address)

    def lower_getitem(self, result: Any, expr: Any, array: Any, index: Any, signature: Any) -> Any:
        builder, kind, address = self.builder, signature.return_type, self._address(array, index)
        if address is None:
            return super().lower_getitem(result, expr, array, index, signature)
        if not isinstance(kind, types.Array):
            number = self.context.unpack_value(builder, kind, address)
            return self.context.cast(builder, number, kind, result)
        whole, skipped = self.loadvar(array.name), signature.args[0].ndim - kind.ndim
        row = builder.insert_value(self.context.get_constant_null(kind), address, DATA)
        row = builder.insert_value(row, builder.extract_value(whole, ITEMSIZE), ITEMSIZE)
        count = cgutils.intp_t(1)
        for axis in range(kind.ndim):
            for field in (STRIDES, SHAPE):
                size = builder.extract_value(whole, [field, skipped + axis])
                row = builder.insert_value(row, size, [field, axis])
            count = builder.mul(count, size)
        return self.context.cast(builder, builder.insert_value(row, count, COUNT), kind, result)

    def lower_expr(self, result: Any, expr: Any) -> Any:
        builder = self.builder
        if expr.op not in ("getiter", "iternext"):
            return super().lower_expr(result, expr)
        kind = self.typeof(expr.value.name)
        if kind not in (types.range_state64_type, types.range_iter64_type):
            return super().lower_expr(result, expr)
        first, stop, step = cgutils.unpack_tuple(builder, self.loadvar(expr.value.name), 3)
        if expr.op == "getiter":
            counter = cgutils.alloca_once_value(builder, first)
            return cgutils.make_anonymous_struct(builder, [counter, stop, step, counter])
        i, rising = builder.load(first), builder.icmp_signed(">", step, step.type(0))
        builder.store(builder.add(i, step, flags=["nsw"]), first)
        more = builder.select(rising, *(builder.icmp_signed(sign, i, stop) for sign in "<>"))
        return cgutils.make_anonymous_struct(builder, [i, more])


@register_pass(mutates_CFG=True, analysis_only=False)
class Lowering(typed_passes.NativeLowering):
    """The pass that turns typed Python into LLVM code."""

    _name, lowering_class = "mcscore_lowering", _Lower
