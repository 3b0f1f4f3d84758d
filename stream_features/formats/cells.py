"""The fields of a batch of records, still as text, and the ways to read a whole column of them."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from stream_features.formats.numbers import ABSENT, COUNT, INVALID, parse_numbers
from stream_features.formats.spans import MASKS, Spans, int64
from stream_features.kernels import inline, kernel, words_of
from stream_features.prefetch import look_ahead

OTHER = "other"  # stands for every field that the format does not read
UNSET = frozenset({"", "-", "(empty)", "na", "n/a", "#n/a", "null", "none", "\\n", "<na>"})

_QUOTE, _BACKSLASH, _SLASH = b'"\\/'
_NOT_PLAIN = np.isin(np.arange(256), [_QUOTE, _BACKSLASH, *range(128, 256)])


@dataclass
class Cells:
    data: bytes
    spans: np.ndarray  # see `blank_cells`
    slots: Mapping[str, int]  # by field; OTHER is 0
    is_json: bool
    decimal_mark: str = "."
    count_mark: str = "."  # the decimal mark of whole numbers, where a spreadsheet has formatted only those

    @property
    def size(self) -> int:
        return self.spans.shape[2]

    @cached_property
    def _present(self) -> set[str]:
        used = self.spans[:, 1].max(axis=1, initial=0).tolist()
        return {field for field, slot in self.slots.items() if used[slot]}

    def __contains__(self, field: str) -> bool:
        """Whether any record has the field."""
        return field in self._present

    def __getitem__(self, field: str) -> Spans:
        if field not in self.slots:
            nothing = np.zeros(self.size, np.int32)
            return Spans(self.data, nothing, nothing)
        slot = self.slots[field]
        return Spans(self.data, self.spans[slot, 0], self.spans[slot, 1])

    def take(self, rows: np.ndarray) -> "Cells":
        return replace(self, spans=self.spans.take(rows, axis=2))

    def only(self, *fields: str) -> "Cells":
        slots = {field: slot for slot, field in enumerate(filter(self.__contains__, fields))}
        return replace(self, spans=self.spans[[self.slots[field] for field in slots]], slots=slots)

    def has(self, field: str) -> np.ndarray:
        return self[field].ends > 0

    def put(self, field: str, rows: np.ndarray, spans: np.ndarray) -> None:
        """`spans` holds the begins and the ends."""
        begins, ends, short = self.spans[self.slots[field]]
        begins[rows], ends[rows], short[rows] = spans[0], spans[1], 0
        self._present.add(field)

    def copy(self, source: str, field: str, rows: np.ndarray) -> None:
        """Gives a field the values of another, where `rows` is true."""
        if source in self:
            np.copyto(self.spans[self.slots[field]], self.spans[self.slots[source]], where=rows)
            self._present.add(field)

    def decimals(self, field: str, scale: int) -> np.ndarray:
        if scale != COUNT:
            return parse_numbers(self[field], scale, self.decimal_mark)
        _, ends, short = self.spans[self.slots[field]]
        values = short.astype(np.int64) - 1
        if not short.all() and len(rows := np.flatnonzero((short == 0) & (ends > 0))):
            values[rows] = parse_numbers(self[field].take(rows), COUNT, self.count_mark)
        return values

    def numbers(
        self, field: str, scale: int = COUNT, named: Callable[[str], int] | None = None
    ) -> np.ndarray:
        """Each value, or ABSENT or INVALID. `named` reads lower-case text that is no decimal number."""
        if field not in self:
            return np.full(self.size, ABSENT)
        values = self.decimals(field, scale)
        if values.min() == INVALID:
            rows = np.flatnonzero(values == INVALID)
            codes, words = self._distinct(self[field].take(rows))
            lowered = map(_lower, words)
            meanings = [(named(word) if named else INVALID) if word else ABSENT for word in lowered]
            values[rows] = np.array(meanings)[codes]
        return values

    def words(self, field: str, meaning: Callable[[str], Any]) -> np.ndarray:
        """For a field with few different values: the meaning of each in lower case, "" where unset."""
        if field not in self:
            return np.full(self.size, meaning(""))
        codes, words = self._distinct(self[field])
        return np.array([meaning(word) for word in map(_lower, words)]).take(codes, axis=0)

    def names(self, field: str, meaning: Callable[[str], str | None]) -> pl.Series:
        """As `words`, for text that keeps its case."""
        codes, words = self._distinct(self[field])
        return pl.Series([meaning(word) for word in words], dtype=pl.String).gather(codes.view(np.uint32))

    def texts(self, field: str) -> pa.Array:
        """For a field with many different values: each as a string, or null."""
        cells = self[field]
        text = np.empty(int((cells.ends - cells.begins).sum()), np.uint8)
        offsets, odd = np.zeros(self.size + 1, np.int64), np.zeros(self.size, np.bool_)
        _gather(cells.text, cells.begins, cells.ends, self.is_json, text, offsets, odd)
        present = pa.py_buffer(np.packbits(cells.ends > 0, bitorder="little"))
        texts = pa.LargeStringArray.from_buffers(
            self.size, pa.py_buffer(offsets), pa.py_buffer(text), present
        )
        if not odd.any():
            return texts
        codes, words = self._distinct(cells.take(odd))
        sources = np.arange(self.size)
        sources[odd] = self.size + codes
        return pa.concat_arrays([texts, pa.array(words, pa.large_string())]).take(sources)

    def _distinct(self, cells: Spans) -> tuple[np.ndarray, list[str]]:
        codes, firsts = np.empty((2, cells.size), np.int32)
        table = np.zeros(2 << cells.size.bit_length(), np.int32)
        count = _intern(words_of(cells.data), cells.begins, cells.ends, table, codes, firsts)
        return codes, [self._unescape(cells.raw(row)) for row in firsts[:count].tolist()]

    def _unescape(self, raw: bytes) -> str:
        text = raw.decode(errors="replace")
        if not self.is_json:
            return text.replace('""', '"')
        if "\\" in text:
            with suppress(ValueError):
                return json.loads(f'"{text}"', strict=False).encode(errors="replace").decode()
        return text


def _lower(word: str) -> str:
    lowered = word.strip().lower()
    return "" if lowered in UNSET else lowered


@inline
def _word(words: np.ndarray, begin: int, size: int, part: int) -> np.uint64:
    """Up to eight bytes, from `part` bytes into a cell."""
    return words[np.uint64(begin + part)] & MASKS[np.uint64(min(size - part, 8))]


@kernel
def _intern(
    words: np.ndarray,
    begins: np.ndarray,
    ends: np.ndarray,
    table: np.ndarray,
    codes: np.ndarray,
    firsts: np.ndarray,
) -> int:
    """Number the different cells, note the first row of each, and return how many there are."""
    count, mask = 0, len(table) - 1
    for row in range(len(begins)):
        look_ahead(words, begins, ends, row)
        begin, size = int64(begins[row]), int64(ends[row] - begins[row])
        code = np.uint64(size)
        for part in range(0, size, 8):
            code = (code >> np.uint64(29) ^ code ^ _word(words, begin, size, part)) * np.uint64(
                0x9E3779B97F4A7C15
            )
        place = np.int64(code >> np.uint64(32)) * len(table) >> 32
        while table[place]:
            other, same = firsts[table[place] - 1], 0
            if ends[other] - begins[other] == size:
                while same < size and _word(words, begin, size, same) == _word(
                    words, int64(begins[other]), size, same
                ):
                    same += 8
                if same >= size:
                    break
            place = place + 1 & mask
        if not table[place]:
            firsts[count] = row
            count += 1
            table[place] = count
        codes[row] = table[place] - 1
    return count


@kernel
def _gather(
    text: np.ndarray,
    begins: np.ndarray,
    ends: np.ndarray,
    is_json: bool,
    gathered: np.ndarray,
    offsets: np.ndarray,
    odd: np.ndarray,
) -> None:
    """Copy the cells end to end. One that is not plain ASCII is marked odd and left out."""
    size = 0
    for row in range(len(begins)):
        look_ahead(text, begins, ends, row)
        for at in range(int64(begins[row]), int64(ends[row])):
            letter = int64(text[np.uint64(at)])
            if _NOT_PLAIN[np.uint64(letter)]:
                # Some writers escape the slashes of every community id.
                if is_json and letter == _BACKSLASH and text[at + 1] == _SLASH:
                    continue
                odd[row], size = True, offsets[row]
                break
            gathered[np.uint64(size)] = letter
            size += 1
        offsets[row + 1] = size
