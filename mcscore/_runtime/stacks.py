"""A stack is a vector of four registers, each from another row of an array.

The rows' arithmetic is independent, which hides its latency, and they share other operands.
"""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .jit import step
from .types import Array
from .vector import Vector, address_of, larger, one_register, register_lanes
from .vector_type import VectorType, call_llvm

STACK = 4


def _stack(like: Any) -> VectorType:
    return VectorType(like.dtype, STACK * one_register(like).lanes)


def _rows(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    first, stride = address_of(context, builder, signature.args, values), values[2]
    rows = (builder.gep(first, [builder.mul(stride, stride.type(j))]) for j in range(STACK))
    return [builder.bitcast(row, _stack(signature.args[0]).part_type.as_pointer()) for row in rows]


@intrinsic
def load_stack(typing: Any, array: Any, index: Any, stride: Any) -> Any:
    """``load_stack(array, index, stride)``: rows that are ``stride`` numbers apart, or 0."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows = _rows(context, builder, signature, values)
        return _stack(array).join(builder, [builder.load(row, align=1) for row in rows])

    return _stack(array)(array, index, types.intp), emit


@intrinsic
def store_stack(typing: Any, array: Any, index: Any, stride: Any, stack: Any) -> Any:
    """``store_stack(array, index, stride, stack)``: write where `load_stack` reads."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        parts = _stack(array).split(context, builder, values[3], stack)
        for part, row in zip(parts, _rows(context, builder, signature, values), strict=True):
            builder.store(part, row, align=1)

    return types.void(array, index, types.intp, stack), emit


@step
def get(array: Array, place: int) -> Vector:
    """Read a stack from an array of whole ones, in which a register's lanes count as its places."""
    return load_stack(array, STACK * place, register_lanes(array))


@step
def put(array: Array, place: int, stack: Vector) -> None:
    """Write where `get` reads."""
    store_stack(array, STACK * place, register_lanes(array), stack)


@intrinsic
def stacked(typing: Any, register: Any) -> Any:
    """``stacked(register)``: the same in every row."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        parts = register.split(context, builder, values[0], register)
        return _stack(register).join(builder, parts * STACK)

    return _stack(register)(register), emit


def _reduction(combine: Callable[..., Any]) -> Any:
    def across_rows(typing: Any, stack: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            a, b, c, d = stack.split(context, builder, values[0], stack)
            pair = functools.partial(combine, builder)
            return one_register(stack).join(builder, [pair(pair(a, b), pair(c, d))])

        return one_register(stack)(stack), emit

    return intrinsic(across_rows)


stack_sum = _reduction(ir.IRBuilder.fadd)
stack_max = _reduction(larger)


@intrinsic
def stack_dot(typing: Any, first: Any, second: Any, register: Any) -> Any:
    """``stack_dot(first, second, register)``: add the rows' products to a register."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        *stacks, (total,) = (
            kind.split(context, builder, value, kind)
            for kind, value in zip(signature.args, values, strict=True)
        )
        for pair in zip(*stacks, strict=True):
            total = call_llvm(builder, "fmuladd", *pair, total)
        return register.join(builder, [total])

    return register(first, second, register), emit
