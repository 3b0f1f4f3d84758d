"""IP addresses between text, in any spelling, and the 128 bits that make every spelling one host."""

from typing import Any

import numpy as np
import pyarrow as pa

from stream_features.kernels import inline, inner, kernel, words_of
from stream_features.networks import IPV4_MAPPED
from stream_features.prefetch import look_ahead

_COLON, _DOT, _ZERO = b":.0"
_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
_HEX_VALUES = np.full(256, -1, np.int8)
_HEX_VALUES[_HEX_DIGITS] = _HEX_VALUES[list(b"0123456789ABCDEF")] = np.arange(16)
_LONGEST = 39
# Each octet with its dot, and how long that is.
_OCTETS = np.array([int.from_bytes(b"%d." % octet, "little") for octet in range(256)], np.uint64)
_OCTET_SIZES = np.array([len(b"%d." % octet) for octet in range(256)], np.uint8)
_int64: Any = np.int64


def parse_addresses(text: np.ndarray, begins: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The address in each `text[begin:end]` as uint64[n, 2], high half first, and whether it is one."""
    bits = np.zeros((len(begins), 2), np.int64)
    valid = np.zeros(len(begins), np.bool_)
    _parse(text, begins, ends, np.empty(8, np.int64), bits, valid)
    return bits.view(np.uint64), valid


def spell_addresses(bits: np.ndarray) -> pa.Array:
    """The canonical spelling (dotted decimal, or RFC 5952) of each address in uint64[n, 2]."""
    text = np.empty(_LONGEST * len(bits) + 8, np.uint8)
    offsets = np.zeros(len(bits) + 1, np.int64)
    _spell(bits.view(np.int64), np.empty(8, np.int64), text, words_of(text), offsets)
    used = text[: offsets[-1]].copy()
    return pa.LargeStringArray.from_buffers(len(bits), pa.py_buffer(offsets), pa.py_buffer(used))


@inline
def _ipv4(text: np.ndarray, begin: int, end: int) -> int:
    """Dotted decimal as a number, or -1. A leading zero is padding, never octal."""
    address = octet = digits = dots = 0
    for at in range(begin, end):
        digit = _int64(text[np.uint64(at)]) - _ZERO
        if 0 <= digit <= 9 and digits < 3:
            octet = octet * 10 + digit
            digits += 1
        elif digit == _DOT - _ZERO and digits and octet < 256 and dots < 3:
            address = address << 8 | octet
            octet = digits = 0
            dots += 1
        else:
            return -1
    return address << 8 | octet if dots == 3 and digits and octet < 256 else -1


@inner
def _ipv6(text: np.ndarray, at: int, end: int, groups: np.ndarray) -> bool:
    """Fill the eight 16-bit `groups`. Brackets and a %zone are dropped."""
    if text[at] == 91 and text[end - 1] == 93:
        at += 1
        end -= 1
    count, gap = 0, -1
    if end - at >= 2 and text[at] == _COLON and text[at + 1] == _COLON:
        gap = 0
        at += 2
    while at < end and text[at] != 37:
        first, group = at, 0
        while at < end and at - first < 4 and _HEX_VALUES[text[at]] >= 0:
            group = group << 4 | _HEX_VALUES[text[at]]
            at += 1
        if at == first or count == 8:
            return False
        if at < end and text[at] == _DOT:
            group = _ipv4(text, first, end)
            if group < 0 or count == 7:
                return False
            groups[count] = group >> 16
            count += 1
            at = end
        groups[count] = group & 0xFFFF
        count += 1
        if at < end and text[at] != 37:
            at += 1
            if text[at - 1] != _COLON or at == end or text[at] == 37:
                return False
            if text[at] == _COLON and gap < 0:
                gap = count
                at += 1
    if (gap < 0) != (count == 8):
        return False
    if gap >= 0:
        for place in range(7, gap - 1, -1):
            source = place - (8 - count)
            groups[place] = groups[source] if source >= gap else 0
    return True


@kernel
def _parse(
    text: np.ndarray,
    begins: np.ndarray,
    ends: np.ndarray,
    groups: np.ndarray,
    bits: np.ndarray,
    valid: np.ndarray,
) -> None:
    for row in range(len(begins)):
        look_ahead(text, begins, ends, row)
        begin, end = _int64(begins[row]), _int64(ends[row])
        address = _ipv4(text, begin, end)
        if address >= 0:
            bits[row, 1] = IPV4_MAPPED | address
            valid[row] = True
        elif end > begin and _ipv6(text, begin, end, groups):
            for place in range(8):
                bits[row, place >> 2] |= groups[place] << (48 - 16 * (place & 3))
            valid[row] = True


@kernel
def _spell(
    bits: np.ndarray, groups: np.ndarray, text: np.ndarray, words: np.ndarray, offsets: np.ndarray
) -> None:
    at = 0
    for row in range(len(bits)):
        if bits[row, 0] == 0 and bits[row, 1] >> 32 == 0xFFFF:
            for place in range(4):
                octet = bits[row, 1] >> (24 - 8 * place) & 255
                words[np.uint64(at)] = _OCTETS[octet]
                at += _OCTET_SIZES[octet]
            at -= 1
        else:
            gap, gap_length, run = -1, 1, 0
            for place in range(8):
                groups[place] = bits[row, place >> 2] >> (48 - 16 * (place & 3)) & 0xFFFF
                run = 0 if groups[place] else run + 1
                if run > gap_length:
                    gap, gap_length = place - run + 1, run
            for place in range(8):
                in_gap = gap <= place < gap + gap_length
                if place == gap or (place and not in_gap):
                    text[at] = _COLON
                    at += 1
                if in_gap and place == 7:
                    text[at] = _COLON
                    at += 1
                for shift in range(12, -1, -4):
                    if not in_gap and (groups[place] >> shift or shift == 0):
                        text[at] = _HEX_DIGITS[groups[place] >> shift & 15]
                        at += 1
        offsets[row + 1] = at
