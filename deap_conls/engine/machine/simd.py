"""Eight float64 lanes as a Numba type, so that kernels do not depend on auto-vectorization.

LLVM maps a vector to one AVX-512 register, two of AVX2 or four of NEON. No fast-math flag is set,
so NaN and infinity behave as IEEE 754 says. Memory is reached by address: the caller keeps the
array alive.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
VECTOR_BYTES = 8 * LANES
# These exist only in compiled code, where Python's types have no names for them.
Vector: TypeAlias = Any
Intrinsic: TypeAlias = Any
_Emitter = Callable[..., ir.Value]
_Typed = tuple[Signature, _Emitter]

_DOUBLE, _INT32, _INT64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
_DOUBLES, _INTEGERS = ir.VectorType(_DOUBLE, LANES), ir.VectorType(_INT64, LANES)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("float64x8")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: object, vector_type: types.Type) -> None:
        super().__init__(manager, vector_type, _DOUBLES)


_VECTOR = _VectorType()


def _splat(builder: ir.IRBuilder, number: ir.Value) -> ir.Value:
    first = builder.insert_element(_DOUBLES(ir.Undefined), number, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, LANES)([0] * LANES))


def _call(builder: ir.IRBuilder, name: str, *values: ir.Value) -> ir.Value:
    signature = ir.FunctionType(_DOUBLES, [_DOUBLES] * len(values))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f64")
    return builder.call(function, values)


def _lanewise(emit: _Emitter, *argument_types: types.Type, returns: types.Type = _VECTOR) -> _Typed:
    """Signature and code for `emit(builder, *vectors)`. Scalars are spread over the lanes."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        vectors = [
            value if kind == _VECTOR else _splat(builder, context.cast(builder, value, kind, types.float64))
            for value, kind in zip(values, signature.args, strict=True)
        ]
        return emit(builder, *vectors)

    return returns(*argument_types), generate


def _unary(emit: _Emitter, returns: types.Type = _VECTOR) -> Intrinsic:
    return intrinsic(lambda _, a: _lanewise(emit, a, returns=returns))


def _choice(comparison: str) -> Intrinsic:
    def emit(
        builder: ir.IRBuilder, a: ir.Value, b: ir.Value, then: ir.Value, otherwise: ir.Value
    ) -> ir.Value:
        return builder.select(builder.fcmp_ordered(comparison, a, b), then, otherwise)

    return intrinsic(lambda _, a, b, then, otherwise: _lanewise(emit, a, b, then, otherwise))


def _overload_operator(python_operator: Callable[..., object], instruction: str) -> None:
    def emit(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
        return getattr(builder, instruction)(a, b)

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        return _lanewise(emit)[1](context, builder, signature, values)

    type_callable(python_operator)(lambda _: lambda a, b: _VECTOR if _VECTOR in (a, b) else None)
    for operands in ((_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)):
        lower_builtin(python_operator, *operands)(generate)


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
_overload_operator(operator.truediv, "fdiv")


def _total(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    width = LANES
    while width > 1:
        width //= 2
        upper = ir.VectorType(_INT32, LANES)([(lane + width) % LANES for lane in range(LANES)])
        vector = builder.fadd(vector, builder.shuffle_vector(vector, vector, upper))
    return builder.extract_element(vector, _INT32(0))


def _on_bits(change: _Emitter) -> Intrinsic:
    return _unary(lambda b, a: b.bitcast(change(b, b.bitcast(a, _INTEGERS)), _DOUBLES))


def _each(integer: int) -> ir.Value:
    return _INTEGERS([integer] * LANES)


spread = _unary(lambda _, a: a)
negate = _unary(lambda builder, a: builder.fneg(a))
absolute = _unary(lambda builder, a: _call(builder, "fabs", a))
square_root = _unary(lambda builder, a: _call(builder, "sqrt", a))
nearest_integer = _unary(lambda builder, a: _call(builder, "rint", a))
total = _unary(_total, returns=types.float64)
# (a, b, then, otherwise). A comparison with NaN is false.
if_less, if_equal = _choice("<"), _choice("==")
# a*b + c, fused where the processor can.
multiply_add: Intrinsic = intrinsic(
    lambda _, a, b, c: _lanewise(lambda builder, *abc: _call(builder, "fmuladd", *abc), a, b, c)
)
# The rounding error of a*b, given the rounded product. It needs a true fused operation.
product_error: Intrinsic = intrinsic(
    lambda _, a, b, c: _lanewise(
        lambda builder, a, b, c: _call(builder, "fma", a, b, builder.fneg(c)), a, b, c
    )
)
# Bit fields of a float64. 0x433 is the exponent of 2**52, whose last place counts 1.
low_bits_as_exponent = _on_bits(lambda b, bits: b.shl(bits, _each(52)))
exponent_plus_2_to_52 = _on_bits(lambda b, bits: b.or_(b.lshr(bits, _each(52)), _each(0x433 << 52)))
mantissa = _on_bits(lambda b, bits: b.or_(b.and_(bits, _each(2**52 - 1)), _each(1023 << 52)))


def _flip_signs(builder: ir.IRBuilder, a: ir.Value, marks: ir.Value) -> ir.Value:
    signs = builder.shl(builder.bitcast(marks, _INTEGERS), _each(63))
    return builder.bitcast(builder.xor(builder.bitcast(a, _INTEGERS), signs), _DOUBLES)


negate_where_low_bit: Intrinsic = intrinsic(lambda _, a, marks: _lanewise(_flip_signs, a, marks))


def _memory_access(value_type: types.Type, llvm_type: ir.Type) -> tuple[Intrinsic, Intrinsic]:
    def read(_: object, builder: ir.IRBuilder, __: object, values: Sequence[ir.Value]) -> ir.Value:
        return builder.load(builder.inttoptr(values[0], llvm_type.as_pointer()), align=8)

    def write(context: BaseContext, builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]) -> ir.Value:
        builder.store(values[1], builder.inttoptr(values[0], llvm_type.as_pointer()), align=8)
        return context.get_dummy_value()

    return (
        intrinsic(lambda _, address: (value_type(types.int64), read)),
        intrinsic(lambda _, address, value: (types.void(types.int64, value_type), write)),
    )


load, store = _memory_access(_VECTOR, _DOUBLES)
load_scalar, store_scalar = _memory_access(types.float64, _DOUBLE)


def _address(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> ir.Value:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.ptrtoint(array.data, _INT64)


def _gather(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> ir.Value:
    table = context.make_array(signature.args[0])(context, builder, values[0]).data
    indices, result = builder.fptosi(values[1], _INTEGERS), _DOUBLES(ir.Undefined)
    for lane in map(_INT32, range(LANES)):
        entry = builder.load(builder.gep(table, [builder.extract_element(indices, lane)]))
        result = builder.insert_element(result, entry, lane)
    return result


def _call_back(
    context: BaseContext, builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]
) -> ir.Value:
    function_type = ir.FunctionType(ir.VoidType(), [_INT64] * 5)
    builder.call(builder.inttoptr(values[0], function_type.as_pointer()), values[1:])
    return context.get_dummy_value()


address_of: Intrinsic = intrinsic(lambda _, array: (types.int64(array), _address))
# Numba frees an array after its last mention, and cannot see that its address is still in use.
keep_alive: Intrinsic = intrinsic(
    lambda _, array: (types.void(array), lambda context, *_: context.get_dummy_value())
)
gather: Intrinsic = intrinsic(lambda _, table, indices: (_VECTOR(table, _VECTOR), _gather))
# Calls the C function at an address with five integers.
call_back: Intrinsic = intrinsic(
    lambda _, function, a, b, c, d, e: (types.void(*[types.int64] * 6), _call_back)
)
