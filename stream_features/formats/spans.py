"""Records and fields are spans of one buffer, which kernels read and nobody copies."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from stream_features.kernels import kernel

PADDING = bytes(16)  # lets a kernel read a whole word at any byte
UNRANKED = 127

# Gives a kernel's positions one type from the start, which saves compiling its helpers twice.
int64: Any = np.int64


class Spans(NamedTuple):
    """Record i is `data[begins[i]:ends[i]]`. `data` ends with PADDING."""

    data: bytes
    begins: np.ndarray  # int32
    ends: np.ndarray

    @property
    def text(self) -> np.ndarray:
        return np.frombuffer(self.data, np.uint8)

    @property
    def size(self) -> int:
        return len(self.begins)

    def take(self, rows: np.ndarray | slice) -> "Spans":
        return Spans(self.data, self.begins[rows], self.ends[rows])

    def raw(self, row: int) -> bytes:
        return self.data[self.begins[row] : self.ends[row]]


def words_of(data: bytes) -> np.ndarray:
    """The eight bytes that start at each byte."""
    return np.ndarray((len(data) - 7,), np.uint64, data, strides=(1,))


def split_lines(data: bytes, newline: int = 10) -> Spans:
    """The finished lines of padded `data`, without their line ends."""
    text, ends = np.frombuffer(data, np.uint8), np.empty(len(data) // 64, np.int32)
    while (count := _find_all(text, newline, ends)) > len(ends):
        ends = np.empty(count, np.int32)
    ends = ends[:count]
    begins = np.zeros_like(ends)
    begins[1:] = ends[:-1] + 1
    return Spans(data, begins, ends)


def within(pieces: Spans, wholes: Spans) -> tuple[Spans, np.ndarray]:
    """What the pieces have inside the wholes, which are in order, and the whole that each lies in."""
    origins = np.maximum(wholes.begins.searchsorted(pieces.ends) - 1, 0)
    begins, ends = np.maximum(pieces.begins, wholes.begins[origins]), pieces.ends
    inside = (begins < ends) & (ends <= wholes.ends[origins])
    return Spans(pieces.data, begins[inside], ends[inside]), origins[inside]


_memchr: Any = types.ExternalFunction("memchr", types.intp(types.intp, types.intc, types.intp))


@kernel
def _find_all(text: np.ndarray, byte: int, places: np.ndarray) -> int:
    """Notes as many places as fit, and counts them all."""
    first, count = int64(text.ctypes.data), 0
    found = _memchr(first, np.int32(byte), len(text))
    while found:
        if count < len(places):
            places[count] = found - first
        count += 1
        found = _memchr(found + 1, np.int32(byte), first + len(text) - found - 1)
    return count
