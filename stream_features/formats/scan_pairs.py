"""Finds the wanted values of key=value records. What stands in quotes is never taken for a key."""

import numpy as np

from stream_features.formats.cells import Cells
from stream_features.formats.declaration import Format
from stream_features.formats.spans import Spans, blank_cells, int64, note_cell
from stream_features.kernels import kernel, words_of

_SPACE, _COMMA, _QUOTE, _EQUALS, _BACKSLASH, _BRACKET = b' ,"=\\>'
_FACTOR = 0x100000001B3


def scan_pairs(records: Spans, format: Format) -> Cells:
    """Pairs are parted by blanks or commas. Of a key that comes twice, the first value counts."""
    keys = [
        (_code(name), format.slots[field], rank)
        for field, names in format.names.items()
        for rank, name in enumerate(names)
    ]
    cells = blank_cells(len(format.slots), records.size)
    claims = np.zeros(len(format.slots), np.int64)
    text, words = records.text, words_of(records.data)
    _scan(text, words, records.begins, records.ends, np.array(keys, np.int64), claims, cells)
    return Cells(records.data, cells, format.slots, is_json=True)  # its strings have the same escapes


def _code(key: str) -> int:
    code = 0
    for letter in key.encode():
        code = (code * _FACTOR + letter) % 2**63
    return code


@kernel
def _scan(
    text: np.ndarray,
    words: np.ndarray,
    begins: np.ndarray,
    ends: np.ndarray,
    keys: np.ndarray,
    claims: np.ndarray,
    cells: np.ndarray,
) -> None:
    """Each row of `keys` has a key's code, slot and rank."""
    for row in range(len(begins)):
        at, end, code = int64(begins[row]), int64(ends[row]), 0
        while at < end:
            letter = int64(text[np.uint64(at)])
            at += 1
            if letter != _EQUALS:
                parts = letter <= _SPACE or letter in (_COMMA, _BRACKET)
                code = 0 if parts else (code * _FACTOR + letter) & 0x7FFFFFFFFFFFFFFF
                continue
            first = at
            if at < end and text[at] == _QUOTE:
                first = at = at + 1
                while at < end and text[np.uint64(at)] != _QUOTE:
                    at += 1 + (text[np.uint64(at)] == _BACKSLASH)
                last, at = min(at, end), at + 1
            else:
                while at < end and text[np.uint64(at)] > _SPACE and text[np.uint64(at)] != _COMMA:
                    at += 1
                last = at
            for key in range(len(keys)):
                if keys[key, 0] == code and last > first:
                    note_cell(cells, claims, keys[key, 1], keys[key, 2], row, words, first, last)
            code = 0
