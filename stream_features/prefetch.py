"""Kernels that jump about in memory would mostly wait for it, so they ask for it early."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from stream_features.kernels import inline

LINE = 64  # bytes that the cache loads at once
_ROWS_AHEAD = 24


def _prefetch(_: Any, array_type: Any, index_type: Any) -> Any:
    """Starts to load array[index] into the cache. It changes nothing, whatever the index."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        array = context.make_array(array_type)(context, builder, arguments[0])
        index = context.cast(builder, arguments[1], index_type, types.intp)
        first = builder.mul(index, builder.extract_value(array.strides, 0))
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        size = context.get_abi_sizeof(context.get_data_type(array_type.dtype))
        # A larger record may begin anywhere in a line.
        for part in (*range(0, size - 8, LINE), size - 8) if size > LINE // 2 else (0,):
            offset = builder.add(first, first.type(part))
            address = cgutils.pointer_add(builder, array.data, offset, cgutils.voidptr_t)
            builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])  # read, keep, data

    return types.void(array_type, index_type), emit


def _touch(_: Any, array_type: Any, offset_type: Any) -> Any:
    """Loads the byte at an offset into an array. Of a long run of prefetches, a processor drops most."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        array = context.make_array(array_type)(context, builder, arguments[0])
        address = cgutils.pointer_add(builder, array.data, arguments[1], cgutils.voidptr_t)
        builder.load_atomic(address, "monotonic", 1)  # the compiler would drop a plain load

    return types.void(array_type, types.intp), emit


prefetch: Any = intrinsic(_prefetch)
touch: Any = intrinsic(_touch)


@inline
def look_ahead(text: np.ndarray, begins: np.ndarray, ends: np.ndarray, row: int) -> None:
    """For a kernel that reads one field of many records."""
    ahead = np.uint64(min(row + _ROWS_AHEAD, len(begins) - 1))
    prefetch(text, begins[ahead])
    prefetch(text, ends[ahead])


@inline
def later(rows: np.ndarray, index: int, steps: int) -> Any:
    """The row that a kernel will come to in so many steps, or its last."""
    return rows[np.uint64(min(index + steps, len(rows) - 1))]
