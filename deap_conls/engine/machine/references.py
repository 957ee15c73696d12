"""Named tuples as pointers, which is how a subroutine takes them.

Numba passes a tuple as all of its parts, and an array as seven numbers. For the local search's workspace
that makes hundreds of arguments, whose shuffling takes longer to compile than the arithmetic does.
"""

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.imputils import impl_ret_borrowed
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import lower_cast, lower_getattr_generic, models, register_model


class Reference(types.Type):
    """To a tuple in the caller's frame. It has the tuple's attributes, and cannot be unpacked."""

    def __init__(self, target: types.NamedTuple | types.NamedUniTuple) -> None:
        self.target = target
        self.fields: dict[str, types.Type] = dict(zip(target.fields, target.types, strict=True))
        super().__init__(f"&{target}")

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return f"to_{self.target.instance_class.__name__}", ()

    def can_convert_from(self, _: object, other: types.Type) -> Conversion | None:
        return Conversion.safe if other == self.target else None

    def can_convert_to(self, _: object, other: types.Type) -> Conversion | None:
        return Conversion.safe if other == self.target else None


def by_reference(kind: types.Type) -> types.Type:
    return Reference(kind) if isinstance(kind, types.NamedTuple | types.NamedUniTuple) else kind


@register_model(Reference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, reference: Reference) -> None:
        super().__init__(manager, reference, manager.lookup(reference.target).get_value_type().as_pointer())


@infer_getattr
class _Fields(AttributeTemplate):
    key = Reference

    def generic_resolve(self, reference: Reference, name: str) -> types.Type | None:  # type: ignore[override]
        return by_reference(reference.fields[name]) if name in reference.fields else None


@lower_getattr_generic(Reference)
def _field(
    context: BaseContext, builder: ir.IRBuilder, reference: Reference, pointer: ir.Value, name: str
) -> ir.Value:
    kind = reference.fields[name]
    address = cgutils.gep_inbounds(builder, pointer, 0, reference.target.fields.index(name))
    if isinstance(kind, types.BaseNamedTuple):
        return address
    value = builder.load(address)
    # A tuple never changes, so a loop need not read its fields again after each store.
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return impl_ret_borrowed(context, builder, kind, value)


@lower_cast(types.BaseNamedTuple, Reference)
def _address(_: object, builder: ir.IRBuilder, __: object, ___: object, value: ir.Value) -> ir.Value:
    return cgutils.alloca_once_value(builder, value)


@lower_cast(Reference, types.BaseNamedTuple)
def _whole(_: object, builder: ir.IRBuilder, __: object, ___: object, pointer: ir.Value) -> ir.Value:
    return builder.load(pointer)
