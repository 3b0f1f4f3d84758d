"""Records and fields are spans of one buffer, which kernels read and nobody copies."""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros

from stream_features.kernels import inline, kernel
from stream_features.prefetch import LINE, prefetch

PADDING = bytes(16)  # lets a kernel read a whole word at any byte
UNRANKED = 127  # and past every rank
MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)  # keep so many of a word's bytes
ONES, HIGHS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)
_ZEROS, _PAST_NINES = (ONES * np.uint64(byte) for byte in (ord("0"), 127 - 9))

# Gives a kernel's positions one type from the start, which saves compiling its helpers twice.
int64: Any = np.int64
lowest_bit: Any = trailing_zeros


class Spans(NamedTuple):
    """Record i is `data[begins[i]:ends[i]]`. PADDING, or as much other text, follows the last."""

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

    def only(self, rows: np.ndarray) -> "Spans":
        """Empty where `rows` is false."""
        return Spans(self.data, self.begins * rows, self.ends * rows)

    def raw(self, row: int) -> bytes:
        return self.data[self.begins[row] : self.ends[row]]


def blank_cells(slots: int, records: int) -> np.ndarray:
    """For each slot and record, a value's begin and end, and its short count. An unset field is zeros.

    The short count is one more than a number of up to eight digits, and 0 for any other text. A scanner
    notes it while the text is in the cache: coming back for it would cost three times as much.
    """
    return np.zeros((slots, 3, records), np.int32)


@inline
def note_cell(
    cells: np.ndarray,
    claims: np.ndarray,
    slot: Any,
    rank: Any,
    row: int,
    words: np.ndarray,
    begin: int,
    end: int,
) -> None:
    """Unless the record has given the slot a value of as low a rank. `claims` is int64[slots], at first 0."""
    slot, place, unclaimed = np.uint64(slot), np.uint64(row), row * UNRANKED
    if unclaimed + UNRANKED - rank <= claims[slot]:
        return
    begins, ends, shorts = cells[slot, 0], cells[slot, 1], cells[slot, 2]
    # So many columns are written at once that the processor foresees none.
    prefetch(begins, row + LINE // 2)
    prefetch(ends, row + LINE // 2)
    short = _short_number(words[np.uint64(begin)], end - begin) + 1
    if short or claims[slot] > unclaimed:
        prefetch(shorts, row + LINE // 2)
        shorts[place] = short
    begins[place], ends[place], claims[slot] = begin, end, unclaimed + UNRANKED - rank


@inline
def bytes_like(word: np.uint64, repeated: np.uint64) -> np.uint64:
    """Its lowest bit lies in the word's first byte that equals the one that is `repeated`. 0 for none."""
    different = word ^ repeated
    return (different - ONES) & ~different & HIGHS


@inline
def _short_number(word: np.uint64, size: int) -> int:
    """Of a word's first one to eight bytes, or -1. A loop would stumble at each number's end."""
    digits = (word ^ _ZEROS) << np.uint64(64 - 8 * size & 63)
    if not 0 < size <= 8 or (digits + _PAST_NINES | digits) & HIGHS:
        return -1
    # Each step joins neighbours: digits into pairs, pairs into fours, and those into one.
    pairs = digits * np.uint64(10 << 8 | 1) >> np.uint64(8) & np.uint64(0x00FF00FF00FF00FF)
    fours = pairs * np.uint64(100 << 16 | 1) >> np.uint64(16) & np.uint64(0x0000FFFF0000FFFF)
    return int64(fours * np.uint64(10_000 << 32 | 1) >> np.uint64(32))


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
