"""Holds each record that a kernel or a step is given by its address.

Numba passes a named tuple as every field of every array in it, and a large one then takes many
seconds to compile. Once the steps are inlined, both forms give the same machine code.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import lower_cast, lower_getattr_generic, models, register_model


class Reference(types.Type):
    """The address of a named tuple. Its fields read as attributes, and it cannot be unpacked."""

    def __init__(self, record: Any) -> None:
        self.record = record
        super().__init__(f"Reference({record})")

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if other == self.record else None

    def field(self, name: str) -> Any:
        """Give a field's type: another reference, if it is a named tuple itself."""
        kind = self.record[self.record.fields.index(name)]
        return Reference(kind) if isinstance(kind, types.BaseNamedTuple) else kind


@register_model(Reference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, reference: Reference) -> None:
        pointee = manager.lookup(reference.record).get_value_type()
        super().__init__(manager, reference, pointee.as_pointer())


@infer_getattr
class _Fields(AttributeTemplate):
    key = Reference

    def generic_resolve(self, reference: Reference, name: str) -> Any:
        return reference.field(name) if name in reference.record.fields else None


@lower_getattr_generic(Reference)
def _read_field(context: Any, builder: Any, reference: Reference, value: Any, name: str) -> Any:
    address = cgutils.gep_inbounds(builder, value, 0, reference.record.fields.index(name))
    return address if isinstance(reference.field(name), Reference) else builder.load(address)


@lower_cast(types.BaseNamedTuple, Reference)
def _refer(context: Any, builder: Any, record: Any, reference: Reference, value: Any) -> Any:
    return cgutils.alloca_once_value(builder, value)
