"""Finds the wanted cells of delimited rows. A row is one line, so a stray quote costs no other."""

import numpy as np

from stream_features.formats.spans import (
    ONES,
    UNRANKED,
    Spans,
    blank_cells,
    bytes_like,
    int64,
    lowest_bit,
    note_cell,
)
from stream_features.kernels import inline, kernel, words_of

_SPACE, _QUOTE, _DASH = b' "-'


def scan_rows(rows: Spans, separator: str, targets: np.ndarray, slots: int) -> tuple[np.ndarray, ...]:
    """The cells of slot 0 and of so many more; each row's number of cells, and its last filled one.

    `targets` holds each column's slot and rank. A space as the separator stands for any run of blanks.
    """
    cells = blank_cells(slots + 1, rows.size)
    widths, filled = np.zeros((2, rows.size), np.int32)
    claims = np.zeros(slots + 1, np.int64)
    text, words = rows.text, words_of(rows.data)
    _scan(text, words, rows.begins, rows.ends, ord(separator), targets, claims, cells, widths, filled)
    return cells, widths, filled


@inline
def filled_part(text: np.ndarray, first: int, last: int) -> tuple[int, int]:
    """Of a cell, without the blanks around it. A dash is nothing."""
    while first < last and text[np.uint64(first)] <= _SPACE:
        first += 1
    while last > first and text[np.uint64(last - 1)] <= _SPACE:
        last -= 1
    return first, last - (last == first + 1 and text[np.uint64(first)] == _DASH)


@inline
def _next(words: np.ndarray, at: int, end: int, byte: int) -> int:
    """Where the byte next stands, or `end`."""
    while at < end:
        found = bytes_like(words[np.uint64(at)], ONES * np.uint64(byte))
        if found:
            return min(at + (int64(lowest_bit(found)) >> 3), end)
        at += 8
    return end


@kernel
def _scan(
    text: np.ndarray,
    words: np.ndarray,
    begins: np.ndarray,
    ends: np.ndarray,
    separator: int,
    targets: np.ndarray,
    claims: np.ndarray,
    cells: np.ndarray,
    widths: np.ndarray,
    filled: np.ndarray,
) -> None:
    boundary = -1 if separator == _SPACE else separator
    for row in range(len(begins)):
        at, end, column = int64(begins[row]), int64(ends[row]), 0
        while end > at and text[end - 1] <= _SPACE and text[end - 1] != boundary:
            end -= 1
        quotes_close = True
        while at <= end:
            while text[np.uint64(at)] <= _SPACE and text[np.uint64(at)] != boundary and at < end:
                at += 1
            first, quote_end = at, -1
            if text[np.uint64(at)] == _QUOTE and quotes_close:
                at += 1
                while at < end and (text[at] != _QUOTE or text[at + 1] == _QUOTE):
                    at += 1 + (text[at] == _QUOTE)
                quotes_close = at < end
                quote_end, at = (at, at) if quotes_close else (-1, first)
            at = _next(words, at, end, separator)
            if at > first + 2 * (quote_end >= 0):
                filled[row] = column + 1
            if column < len(targets) and targets[column, 1] < UNRANKED:
                last = at
                while last > first and text[last - 1] <= _SPACE:
                    last -= 1
                if quote_end == last - 1:
                    first, last = first + 1, last - 1
                first, last = filled_part(text, first, last)
                if last > first:
                    note_cell(cells, claims, targets[column, 0], targets[column, 1], row, words, first, last)
            column += 1
            at += 1
        widths[row] = column
