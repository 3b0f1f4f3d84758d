"""Finds the wanted values of JSON records, checking their structure but building nothing.

Every key path that any format reads is a node of one trie. A record costs one pass, and a fault in it
ends that record alone.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from stream_features.errors import UserError
from stream_features.formats.limits import MAX_NESTING
from stream_features.formats.spans import (
    HIGHS,
    MASKS,
    ONES,
    PADDING,
    Spans,
    blank_cells,
    bytes_like,
    int64,
    lowest_bit,
    note_cell,
)
from stream_features.kernels import inline, kernel, record, words_of

WHOLE, MALFORMED, TOO_DEEP, SEVERAL = range(4)
ANY_KEY = "*"  # at the top of a record, stands for every key that is not otherwise known

_IGNORED, _ROOT, _UNDER_ANY_KEY = range(3)
_QUOTE, _BACKSLASH, _COMMA, _COLON, _NEWLINE, _OBJECT, _ARRAY, _DASH = b'"\\,:\n{[-'
_QUOTES, _BACKSLASHES = ONES * np.uint64(_QUOTE), ONES * np.uint64(_BACKSLASH)
_DASHES, _SLASHES, _PAST_NINES = (ONES * np.uint64(byte) for byte in (_DASH, ord("/"), 127 - ord("9")))
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_NULL, _TRUE, _FALSE = (np.uint64(int.from_bytes(word, "little")) for word in (b"null", b"true", b"false"))
# Python writes NaN and Infinity. They cost a record only where they are read.
_IN_NUMBER = np.isin(np.arange(256), list(b"0123456789+-.eENaNInfinity"))
_TABLE_BITS = 11
# The text, through its colon, of the key that last followed another. Records mostly repeat their keys in
# one order, so comparing saves the search. No result depends on it.
_KEY = record(words=("u8", 2), masks=("u8", 2), size="i8", parent="i8", node="i8", next="u8")
_KEY_BITS = 9


class Trie:
    """Knows dotted paths both as nested objects and as flat keys, in any mixture."""

    def __init__(self, paths: Iterable[str], marks: Sequence[Sequence[str]]) -> None:
        """A record's mark is the first of `marks` of which it has a path, or `len(marks)`."""
        self._nodes = {"": _ROOT, ANY_KEY: _UNDER_ANY_KEY}
        self._hashes = np.zeros(1 << _TABLE_BITS, np.uint64)
        self._children = np.zeros(1 << _TABLE_BITS, np.int16)
        for path in dict.fromkeys([*paths, *(path for group in marks for path in group)]):
            self._add(path.split("."))
        self._marks = np.full(len(self._nodes) + 1, len(marks), np.int8)
        for mark, group in reversed(list(enumerate(marks))):
            self._marks[[self._nodes[path] for path in group]] = mark

    def _add(self, keys: list[str]) -> None:
        for last in range(1, len(keys) + 1):
            path = ".".join(keys[:last])
            if path in self._nodes:
                continue
            self._nodes[path] = len(self._nodes) + 1
            for first in range(last):
                key = ".".join(keys[first:last]).encode()
                parent = self._nodes[".".join(keys[:first])]
                code = np.uint64(_hash(words_of(key + PADDING), 0, len(key), parent))
                if np.count_nonzero(self._children) > 0.9 * len(self._children):
                    raise UserError("input.columns names too many nested keys")
                place = int(code) >> 64 - _TABLE_BITS
                while self._children[place]:
                    place = (place + 1) % len(self._children)
                self._hashes[place], self._children[place] = code, self._nodes[path]

    def targets(self, slots: Sequence[Sequence[str]]) -> np.ndarray:
        """The slot and rank of each node, given each slot's paths, best first. Slot 0 takes the others."""
        targets = np.zeros((len(self._marks), 2), np.int8)
        for slot, paths in enumerate(slots, 1):
            for rank, path in enumerate(paths):
                targets[self._nodes[path]] = slot, rank
        return targets

    def scan(self, records: Spans, targets: np.ndarray, slots: int) -> tuple[np.ndarray, ...]:
        """The cells of slot 0 and of so many more, and each record's state and mark."""
        cells = blank_cells(slots + 1, records.size)
        states, marks = np.empty((2, records.size), np.int8)
        stack, claims = np.empty((MAX_NESTING + 1, 2), np.int64), np.zeros(slots + 1, np.int64)
        _scan(
            records.text, words_of(records.data), records.begins, records.ends,
            self._hashes, self._children, self._marks, targets,
            np.zeros(1 << _KEY_BITS, _KEY), stack, claims, cells, states, marks,
        )  # fmt: skip
        return cells, states, marks


def split_objects(data: bytes, begin: int, end: int) -> tuple[Spans, bool]:
    """The objects in an array or a sequence, on one line or many, and whether the last is unfinished.

    Stray text is a record of its own, up to its line's end.
    """
    begins, ends = np.empty((2, (end - begin) // 2 + 2), np.int32)
    count, unfinished = _split(np.frombuffer(data, np.uint8), begin, end, begins, ends)
    return Spans(data, begins[:count].copy(), ends[:count].copy()), unfinished


@kernel
def _hash(words: np.ndarray, begin: int, end: int, parent: int) -> np.uint64:
    code = np.uint64(parent << 32 | end - begin) * _MIXER
    while end - begin > 8:
        code = (code ^ words[np.uint64(begin)]) * _MIXER
        code ^= code >> np.uint64(32)
        begin += 8
    return (code ^ words[np.uint64(begin)] & MASKS[end - begin]) * _MIXER


@inline
def _closing_quote(words: np.ndarray, at: int, end: int) -> int:
    """Where the string whose content starts at `at` ends; `end` or more if it does not."""
    while at < end:
        word = words[np.uint64(at)]
        quotes = bytes_like(word, _QUOTES)
        found = quotes | bytes_like(word, _BACKSLASHES)
        if not found:
            at += 8
            continue
        bit = lowest_bit(found)
        at += int64(bit) >> 3
        if quotes >> bit & np.uint64(1):
            break
        at += 2
    return at


@inline
def _past_digits(words: np.ndarray, at: int) -> int:
    """Past digits, points and dashes, eight at a time: no processor can foresee where a number ends."""
    while True:
        word = words[np.uint64(at)]
        # The lowest high bit set is in the first byte that is below "-", above "9", or the "/" between.
        others = (word - _DASHES | word + _PAST_NINES | ~((word ^ _SLASHES) + ~HIGHS)) & HIGHS
        if others:
            return at + (int64(lowest_bit(others)) >> 3)
        at += 8


@inline
def _is_foreseen(key: Any, words: np.ndarray, at: int, parent: int) -> bool:
    return (
        words[np.uint64(at)] & key.masks[0] == key.words[0]
        and words[np.uint64(at + 8)] & key.masks[1] == key.words[1]
        and key.parent == parent
        and key.size > 0
    )


@inline
def _foresee(key: Any, words: np.ndarray, begin: int, end: int, parent: int, node: int, place: Any) -> None:
    size = end - begin
    if size <= 16:
        key.masks[0], key.masks[1] = MASKS[min(size, 8)], MASKS[max(size - 8, 0)]
        key.words[0] = words[np.uint64(begin)] & key.masks[0]
        key.words[1] = words[np.uint64(begin + 8)] & key.masks[1]
        key.size, key.parent, key.node, key.next = size, parent, node, place


@inline
def _skip_space(text: np.ndarray, at: int, end: int) -> int:
    while text[np.uint64(at)] <= 32 and at < end and text[np.uint64(at)] >= 9:
        at += 1
    return at


@kernel
def _scan(
    text: np.ndarray,
    words: np.ndarray,
    begins: np.ndarray,
    ends: np.ndarray,
    hashes: np.ndarray,
    children: np.ndarray,
    mark_of: np.ndarray,
    targets: np.ndarray,
    keys: np.ndarray,
    stack: np.ndarray,
    claims: np.ndarray,
    cells: np.ndarray,
    states: np.ndarray,
    marks: np.ndarray,
) -> None:
    """`stack` holds the node and the position of each open object or array."""
    for row in range(len(begins)):
        end = int64(ends[row])
        at = _skip_space(text, int64(begins[row]), end)
        state, mark = MALFORMED, mark_of[_IGNORED]
        depth, parent, opener, node = 0, int64(_IGNORED), int64(_ARRAY), int64(_ROOT)
        if at == end or text[at] != _OBJECT:
            states[row], marks[row] = SEVERAL if at < end and text[at] == _ARRAY else MALFORMED, mark
            continue
        closing, expected = False, np.uint64(0)
        while at < end:
            if not closing and opener == _OBJECT:
                key = keys[expected]
                if _is_foreseen(key, words, at, parent) and at + key.size < end:
                    node, expected, at = key.node, key.next, at + key.size
                else:
                    key_end = _closing_quote(words, at + 1, end)
                    if text[np.uint64(at)] != _QUOTE or key_end >= end:
                        break
                    code = _hash(words, at + 1, key_end, parent)
                    place = code >> np.uint64(64 - _TABLE_BITS)
                    while hashes[place] != code and children[place]:
                        place = place + np.uint64(1) & np.uint64(len(children) - 1)
                    node, expected = int64(children[place]), code >> np.uint64(64 - _KEY_BITS)
                    colon = _skip_space(text, key_end + 1, end)
                    if colon == end or text[np.uint64(colon)] != _COLON:
                        break
                    _foresee(key, words, at, colon + 1, parent, node, expected)
                    at = colon + 1
                mark = min(mark, mark_of[np.uint64(node)])
                at = _skip_space(text, at, end)

            first, letter = at, int64(text[np.uint64(at)])
            if closing:
                depth -= 1
                node, first = stack[depth + 1, 0], stack[depth + 1, 1]
                if depth:
                    parent, opener = stack[depth, 0], int64(text[stack[depth, 1]])
                last = at = at + 1
                if last - first == 2:
                    first = last
            elif letter == _QUOTE:
                first += 1
                last = _closing_quote(words, first, end)
                at = last + 1
            elif letter in (_OBJECT, _ARRAY):
                if depth == MAX_NESTING:
                    state = TOO_DEEP
                    break
                parent = _UNDER_ANY_KEY if depth == 1 and node == _IGNORED else node
                depth += 1
                stack[depth, 0], stack[depth, 1], opener, node = parent, at, letter, _IGNORED
                at = _skip_space(text, at + 1, end)
                closing = text[at] == opener + 2
                continue
            elif _IN_NUMBER[letter] and letter < 97:
                at = _past_digits(words, at)
                while _IN_NUMBER[text[np.uint64(at)]]:
                    at += 1
                last = at
            else:
                word = words[np.uint64(at)]
                if word & MASKS[4] == _NULL:
                    last, at = first, at + 4
                elif word & MASKS[4] == _TRUE:
                    last = at = at + 4
                elif word & MASKS[5] == _FALSE:
                    last = at = at + 5
                else:
                    break
            if at > end:
                break
            at = _skip_space(text, at, end)
            if not depth:
                state = WHOLE if at == end else SEVERAL
                break

            if last > first and (last > first + 1 or text[first] != _DASH):
                target = targets[np.uint64(node)]
                note_cell(cells, claims, target[0], target[1], row, words, first, last)
            node = _IGNORED
            closing = text[np.uint64(at)] == opener + 2
            if not closing:
                if at == end or text[np.uint64(at)] != _COMMA:
                    break
                at = _skip_space(text, at + 1, end)
        states[row], marks[row] = state, mark


@kernel
def _split(text: np.ndarray, at: int, end: int, begins: np.ndarray, ends: np.ndarray) -> tuple[int, bool]:
    count = depth = previous = indent = margin = 0
    stray = quoted = escaped = False
    line_start = True
    for position in range(at, end):
        letter = int64(text[np.uint64(position)])
        if letter == _NEWLINE:
            count += stray
            stray = quoted = escaped = False
            line_start, indent = True, 0
            continue
        if quoted:
            quoted = escaped or letter != _QUOTE
            escaped = not escaped and letter == _BACKSLASH
            ends[count] = position + 1
            continue
        if 9 <= letter <= 32:
            indent += line_start
            continue
        # An object that opens at the margin of an unfinished one is the next record.
        if depth and letter == _OBJECT and line_start and indent <= margin:
            count += 1
            depth = 0
        if not depth and not stray:
            begins[count], margin = position, indent
            between = letter in (_COMMA, _ARRAY + 2) or (letter == _ARRAY and previous != _ARRAY)
            stray = letter != _OBJECT and not between
        ends[count] = position + 1
        if not stray:
            quoted = letter == _QUOTE
            if letter == _OBJECT:
                depth += 1
            elif letter == _OBJECT + 2:
                depth -= 1
                count += depth == 0
        previous, line_start = letter, False
    unfinished = stray or depth > 0
    return count + unfinished, unfinished
