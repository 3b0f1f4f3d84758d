"""Reading one field of many records touches a new cache line for each, so kernels ask for it early."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from stream_features.kernels import inline

_ROWS_AHEAD = 24


@inline
def look_ahead(text: np.ndarray, begins: np.ndarray, row: int) -> None:
    _prefetch(text, begins[np.uint64(min(row + _ROWS_AHEAD, len(begins) - 1))])


def _type_prefetch(_: Any, text: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.gep(context.make_array(text)(context, builder, arguments[0]).data, [arguments[1]])
        flags = [ir.IntType(32)(flag) for flag in (0, 3, 1)]  # to read, into the nearest cache, as data
        kind = ir.FunctionType(ir.VoidType(), [address.type, *(flag.type for flag in flags)])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind), [address, *flags])

    return types.void(text, at), generate


_prefetch: Any = intrinsic(_type_prefetch)
