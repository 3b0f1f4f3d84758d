"""How the engine's kernels are compiled, and the hash that they share."""

from typing import Any

import numpy as np
from numba import njit
from numba.extending import register_jitable

from stream_features.kernel_cache import cached

# Nothing calls them from C, and that wrapper would have each function compiled twice.
_ALL: dict[str, Any] = {"no_cfunc_wrapper": True}
# Without the runtime nothing can be allocated, and passing an array costs no reference counting.
_BARE: dict[str, Any] = {**_ALL, "_nrt": False, "error_model": "numpy"}

kernel = cached(njit(nogil=True, **_BARE))
# For those that end sooner than Python's lock could be handed to another thread and back.
brief_kernel = cached(njit(**_BARE))
allocating_kernel = cached(njit(nogil=True, **_ALL))
inner = register_jitable(**_BARE)
inline = register_jitable(**_BARE, forceinline=True)
# For one-liners over many types, which would each be compiled apart.
pasted = njit(inline="always")
# Keeps a constant from being a literal, for which the function that takes it would be compiled apart.
plain: Any = np.int64


@inline
def mix(a: int | np.integer, b: int | np.integer) -> np.uint64:
    """A stable 64-bit hash of two numbers. Never 0, which marks a free row. Stored state depends on it."""
    x = np.uint64(a) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(0x632BE59BD9B4E019)
    x = ((x ^ (x >> np.uint64(32))) + np.uint64(b)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(29))) * np.uint64(0x94D049BB133111EB)
    return max(x ^ (x >> np.uint64(32)), np.uint64(1))


@inline
def uniform(a: int | np.integer, b: int | np.integer) -> float:
    """A hash of two numbers, spread evenly over (0, 1)."""
    return ((mix(a, b) >> np.uint64(12)) + 0.5) / 2.0**52


def words_of(data: Any) -> np.ndarray:
    """The eight bytes that start at each byte."""
    return np.ndarray((len(data) - 7,), np.uint64, data, strides=(1,))


def record(**fields: object) -> np.dtype:
    """A structured dtype. An array field is given as (type, shape). Numba reserves the name `view`."""
    return np.dtype(list(fields.items()), align=True)
