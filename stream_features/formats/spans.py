"""Records and fields are spans of one buffer, which kernels read and nobody copies."""

from typing import Any, NamedTuple

import numpy as np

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


def split_lines(data: bytes, newline: int = 10) -> Spans:
    """The finished lines of padded `data`, without their line ends."""
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == newline).astype(np.int32)
    begins = np.zeros_like(ends)
    begins[1:] = ends[:-1] + 1
    return Spans(data, begins, ends)
