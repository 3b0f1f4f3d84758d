"""`Lanes`: a Numba type for WIDTH float32 values that stay in vector registers.

Numba vectorises a loop only where it knows the number of columns, and cannot turn comparisons into a
bit mask. These few operations give both, and LLVM maps them to whatever vectors the processor has.
Each lane is rounded exactly as NumPy rounds float32. All are for use inside kernels, on C-ordered arrays.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 32

_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)


class Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(Lanes)
class _InRegisters(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, _FLOATS)


def _operation(result: Any, *, arrays: bool = False) -> Callable[[Callable], Any]:
    """Makes an intrinsic of `emit(builder, *values)`. With `arrays`, its first two become an address."""

    def define(emit: Callable) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = cgutils.unpack_tuple(builder, arguments[0])
            if arrays:
                kind = signature.args[0][0]
                array = context.make_array(kind)(context, builder, values[0])
                place = cgutils.unpack_tuple(builder, values[1])
                values[:2] = [cgutils.get_item_pointer(context, builder, kind, array, place)]
            return emit(builder, *values)

        def signature(context: Any, *kinds: Any) -> Any:
            return result(types.StarArgTuple.from_types(kinds)), generate

        return intrinsic(signature)

    return define


def _read(builder: Any, address: Any, vector: Any) -> Any:
    return builder.load(builder.bitcast(address, vector.as_pointer()), align=4)


@_operation(Lanes(), arrays=True)
def load(builder: Any, address: Any) -> Any:
    """load(array, place): the WIDTH values from `array[place]` on."""
    return _read(builder, address, _FLOATS)


@_operation(types.boolean, arrays=True)
def store(builder: Any, address: Any, lanes: Any) -> Any:
    """store(array, place, lanes): the reverse of `load`."""
    builder.store(lanes, builder.bitcast(address, _FLOATS.as_pointer()), align=4)
    return cgutils.true_bit


@_operation(types.int32, arrays=True)
def masked_sum(builder: Any, address: Any, mask: Any) -> Any:
    """masked_sum(array, place, mask): the sum of the int32 values from `array[place]` on whose bit is set."""
    chosen = builder.bitcast(builder.trunc(mask, ir.IntType(WIDTH)), ir.VectorType(ir.IntType(1), WIDTH))
    values = builder.select(chosen, _read(builder, address, _INTEGERS), _INTEGERS(None))
    kind = ir.FunctionType(_INTEGERS.element, [_INTEGERS])
    add = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.add.v{WIDTH}i32")
    return builder.call(add, [values])


@_operation(Lanes())
def fill(builder: Any, value: Any) -> Any:
    """fill(value): one float32 in every lane."""
    first = builder.insert_element(_FLOATS(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


@_operation(Lanes())
def maximum(builder: Any, left: Any, right: Any) -> Any:
    """maximum(left, right): gives `right` where either is NaN."""
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@_operation(Lanes())
def minimum(builder: Any, left: Any, right: Any) -> Any:
    """minimum(left, right): gives `right` where either is NaN."""
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


@_operation(types.float32)
def smallest(builder: Any, lanes: Any) -> Any:
    """smallest(lanes): the least of the values, which must not be negative. NaN only if all are."""
    # Such floats are ordered like their bits, and an integer reduction needs no care for NaN.
    kind = ir.FunctionType(_INTEGERS.element, [_INTEGERS])
    least = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.umin.v{WIDTH}i32")
    return builder.bitcast(builder.call(least, [builder.bitcast(lanes, _INTEGERS)]), ir.FloatType())


@_operation(types.int64)
def first_lane(builder: Any, mask: Any) -> Any:
    """first_lane(mask): the number of the lowest bit that is set."""
    return builder.cttz(mask, cgutils.false_bit)


def _comparison(relation: str) -> Any:
    @_operation(types.int64)
    def compare(builder: Any, left: Any, right: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(relation, left, right), ir.IntType(WIDTH))
        return builder.zext(bits, ir.IntType(64))

    return compare


def _define_operator(symbol: Callable, operation: Any) -> None:
    @overload(symbol)
    def for_lanes(left: Any, right: Any) -> Any:
        def apply(left: Any, right: Any) -> Any:
            return operation(left, right)

        return apply if left == right == Lanes() else None


_define_operator(operator.add, _operation(Lanes())(ir.IRBuilder.fadd))
_define_operator(operator.sub, _operation(Lanes())(ir.IRBuilder.fsub))
_define_operator(operator.mul, _operation(Lanes())(ir.IRBuilder.fmul))
# A comparison gives a mask: an integer with one bit for each lane, never set for NaN.
_define_operator(operator.lt, _comparison("<"))
_define_operator(operator.le, _comparison("<="))
