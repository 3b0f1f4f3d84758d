"""Arrays as they are stored and sent: with the names and types of their fields."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Self

import numpy as np
from msgspec import Struct, json

from stream_features.errors import StateError


class Rows(Struct, frozen=True, array_like=True):
    """A one-dimensional array, for use inside stored and shared records.

    It is read by field name, so fields may move, widen or be added. An added field starts as zeros.

    >>> Rows.of(np.array([(7,)], [("flows", "i4")])).read(np.dtype([("new", "?"), ("flows", "i8")])).tolist()
    [(False, 7)]
    """

    layout: str = ""
    data: bytearray = bytearray()  # writable, as Numba would compile anew for a read-only array

    @classmethod
    def of(cls, array: np.ndarray) -> Self:
        return cls(layout_of(array.dtype), bytearray(np.ascontiguousarray(array).view(np.uint8).data))

    def read(self, dtype: np.dtype) -> np.ndarray:
        """A view where the layouts agree: copy it before changing it."""
        if self.layout == layout_of(dtype) or not self.data:
            return np.frombuffer(self.data, dtype)
        stored = np.frombuffer(self.data, dtype_of(self.layout))
        array = np.zeros(len(stored), dtype)
        for name in stored.dtype.names or ():
            if name not in (dtype.names or ()) or dtype[name].shape != stored.dtype[name].shape:
                raise StateError(f"the state has an unknown field, {name}: it needs a newer rhowatch")
            array[name] = stored[name]
        return array if dtype.names else stored.astype(dtype)

    def __bool__(self) -> bool:
        return bool(self.data)


def read_all(parts: Iterable[Rows], dtype: np.dtype) -> np.ndarray:
    return joined([np.zeros(0, dtype), *(part.read(dtype) for part in parts)])


def copy_of(array: np.ndarray) -> np.ndarray:
    # NumPy would copy records field by field.
    return array.view(np.uint8).copy().view(array.dtype)


def joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    # Joining structured arrays field by field is many times slower than joining their bytes.
    return np.frombuffer(bytearray().join(array.tobytes() for array in arrays), arrays[0].dtype)


@cache
def layout_of(dtype: np.dtype) -> str:
    """As JSON: the type of a plain array, or a record's size and each field's name, type, shape and place."""
    if not dtype.fields:
        return json.encode(dtype.str).decode()
    fields = [(name, kind.base.str, kind.shape, offset) for name, (kind, offset, *_) in dtype.fields.items()]
    return json.encode([dtype.itemsize, *fields]).decode()


@cache
def dtype_of(layout: str) -> np.dtype:
    if isinstance(described := json.decode(layout), str):
        return np.dtype(described)
    size, *fields = described
    names, kinds, shapes, offsets = zip(*fields, strict=True)
    formats = [(kind, tuple(shape)) for kind, shape in zip(kinds, shapes, strict=True)]
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})
