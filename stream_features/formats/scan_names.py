"""Reads the cells that name records have: names, lists of answers and of TTLs, and MAC addresses."""

import numpy as np
import pyarrow as pa

from stream_features.addresses import parse_addresses
from stream_features.formats.limits import MAX_ANSWERS, MAX_NAME_BYTES, MAX_TTL
from stream_features.formats.numbers import ABSENT
from stream_features.formats.spans import Spans, int64
from stream_features.kernels import kernel

_BACKSLASH, _COLON, _DOT, _QUOTE, _COMMA, _BRACE, _ODD, _ZERO, _T, _U, _X = b'\\:.",{?0tux'
_LOWER = b"abcdefghijklmnopqrstuvwxyz"


def _spelling(capitals: bytes, others: bytes) -> np.ndarray:
    letters, kept = np.full(256, _ODD, np.uint8), list(_LOWER + b"0123456789._-" + others)
    letters[kept], letters[list(_LOWER.upper())] = kept, list(capitals)
    return letters


# What each byte becomes in a peer's name, and in a home host's.
_SPELLINGS = np.stack([_spelling(_LOWER, b""), _spelling(_LOWER.upper(), b" ")])
_HEX = np.full(256, -1, np.int8)
_HEX[list(b"0123456789abcdef")] = _HEX[list(b"0123456789ABCDEF")] = np.arange(16)
_IN_ADDRESS = (_HEX >= 0) | np.isin(np.arange(256), [_DOT, _COLON])


def read_names(cells: Spans, of_hosts: np.ndarray) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """Each name without a port or a final dot, its size, and whether it is only a number or an address.

    Each character that no ordinary name has becomes "?", so that a name is harmless wherever it is shown.
    One that is too long is cut a byte past the limit.
    """
    text = np.empty(int((cells.ends - cells.begins).sum()), np.uint8)
    offsets, numeric = np.zeros(cells.size + 1, np.int64), np.empty(cells.size, np.bool_)
    _spell(cells.text, cells.begins, cells.ends, of_hosts, text, offsets, numeric)
    sizes = np.diff(offsets)
    buffers = pa.py_buffer(offsets), pa.py_buffer(text), _bits(sizes > 0)
    return pa.LargeStringArray.from_buffers(cells.size, *buffers), sizes, numeric


def read_answers(cells: Spans) -> pa.Array:
    """The addresses in each list, whether of words or of JSON, as `answers` holds them."""
    room = int(np.minimum((cells.ends - cells.begins + 1) // 3, MAX_ANSWERS).sum())
    (begins, ends), firsts = np.empty((2, room), np.int32), np.zeros(cells.size + 1, np.int64)
    _find_addresses(cells.text, cells.begins, cells.ends, begins, ends, firsts)
    bits, valid = parse_addresses(cells.text, begins[: firsts[-1]], ends[: firsts[-1]])
    offsets = 16 * np.append(0, valid.cumsum())[firsts]
    data = np.compress(valid, bits, axis=0).astype(">u8")
    buffers = [_bits(np.diff(offsets) > 0), pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), cells.size, buffers)


def read_ttls(cells: Spans) -> np.ndarray:
    """In seconds: the least number of each list, or the least "ttl" of its objects. Else ABSENT."""
    ttls = np.empty(cells.size, np.int64)
    _least_numbers(cells.text, cells.begins, cells.ends, ttls)
    return ttls


def read_macs(cells: Spans) -> np.ndarray:
    """Each MAC address as a number, however its digits are grouped. 0 for anything else, such as several."""
    macs = np.empty(cells.size, np.int64)
    _parse_macs(cells.text, cells.begins, cells.ends, macs)
    return macs


def _bits(values: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(values, bitorder="little"))


@kernel
def _spell(
    text: np.ndarray,
    begins: np.ndarray,
    ends: np.ndarray,
    of_hosts: np.ndarray,
    spelled: np.ndarray,
    offsets: np.ndarray,
    numeric: np.ndarray,
) -> None:
    size = 0
    for row in range(len(begins)):
        at, end, first, manner = int64(begins[row]), int64(ends[row]), size, int64(of_hosts[row])
        port = end - 1
        while port > at and _ZERO <= text[port] <= _ZERO + 9:
            port -= 1
        if port > at and text[port] == _COLON:
            end = port
        end -= end > at and text[end - 1] == _DOT
        is_number, colons = True, 0
        while at < end and size - first <= MAX_NAME_BYTES:
            letter = int64(text[np.uint64(at)])
            at += 1
            if letter == _BACKSLASH:  # Zeek writes a byte as \xff, and in JSON as \\xff
                at += text[at] == _BACKSLASH and text[at + 1] == _X
                at += 3 if text[at] == _X else 5 if text[at] == _U else 1
            elif letter >= 0xC0:
                while at < end and text[at] & 0xC0 == 0x80:
                    at += 1
            is_number &= _DOT <= letter <= _ZERO + 9
            colons += letter == _COLON
            spelled[np.uint64(size)] = _SPELLINGS[manner, letter]
            size += 1
        offsets[row + 1], numeric[row] = size, is_number or colons > 1


@kernel
def _find_addresses(
    text: np.ndarray,
    begins: np.ndarray,
    ends: np.ndarray,
    found_begins: np.ndarray,
    found_ends: np.ndarray,
    firsts: np.ndarray,
) -> None:
    """The words between commas and quotes that may be addresses."""
    count = 0
    for row in range(len(begins)):
        at, end = int64(begins[row]), int64(ends[row])
        while at < end and count - firsts[row] < MAX_ANSWERS:
            first, fits = at, True
            while at < end and text[np.uint64(at)] != _COMMA and text[np.uint64(at)] != _QUOTE:
                fits &= _IN_ADDRESS[text[np.uint64(at)]]
                at += 1
            if fits and at - first > 1 and (text[first] != _COLON or text[first + 1] == _COLON):
                found_begins[count], found_ends[count] = first, at
                count += 1
            at += 1
        firsts[row + 1] = count


@kernel
def _least_numbers(text: np.ndarray, begins: np.ndarray, ends: np.ndarray, least: np.ndarray) -> None:
    for row in range(len(begins)):
        at, end, in_objects, is_wanted = int64(begins[row]), int64(ends[row]), False, True
        least[row] = ABSENT
        while at < end:
            letter = int64(text[np.uint64(at)])
            if is_wanted and _ZERO <= letter <= _ZERO + 9:
                number = 0
                while at < end and _ZERO <= text[at] <= _ZERO + 9:
                    number = min(number * 10 + text[at] - _ZERO, MAX_TTL)
                    at += 1
                least[row], is_wanted = number if least[row] < 0 else min(least[row], number), False
                continue
            if letter == _BRACE:
                in_objects, is_wanted = True, False
            elif letter == _COMMA:
                is_wanted = not in_objects
            elif letter == _QUOTE and text[at + 1] == _T and text[at + 2] == _T and text[at + 4] == _QUOTE:
                is_wanted = text[at + 5] != _COMMA
            at += 1


@kernel
def _parse_macs(text: np.ndarray, begins: np.ndarray, ends: np.ndarray, macs: np.ndarray) -> None:
    for row in range(len(begins)):
        mac = digits = 0
        for at in range(int64(begins[row]), int64(ends[row])):
            digit = int64(_HEX[text[np.uint64(at)]])
            if digit >= 0:
                mac, digits = mac << 4 | digit, digits + 1
        macs[row] = mac if digits == 12 else 0
