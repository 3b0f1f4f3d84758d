"""How much of a name is data rather than words. No model is trained: words alternate vowels and consonants,
and hex, base32 and base64 do not."""

from typing import Any

import numpy as np

from stream_features.domains import DOT
from stream_features.kernels import inline, inner, plain

ADDRESS = -1.0  # what `data_in` gives for a reversed address

_VOWELS = sum(1 << ord(letter) - ord("a") for letter in "aeiouy")
_GENERIC = tuple(int.from_bytes(label.encode(), "big") for label in ("com", "net", "org"))
_LEAST = 3.0  # characters that any choice of a name carries
_LONGEST_NESTED = 32.0  # characters of data in a real name
_PROBE = 7, 15  # letters in a name with which Chromium tests the resolver


@inner
def label_data(text: np.ndarray, begin: int, end: int) -> float:
    """In characters: about an eighth of a word, and all of a random string."""
    odd, consonants, was_digit, was_letter = 0.0, 0, False, False
    for at in range(begin, end):
        code: Any = np.int64(text[at])
        is_digit, is_letter = _is_digit(code), _is_letter(code)
        consonants = consonants + 1 if is_letter and not _VOWELS >> (code - ord("a")) & 1 else 0
        if consonants >= 3 or (is_digit and was_letter) or (is_letter and was_digit):
            odd += 1
        elif is_digit and was_digit:
            odd += 0.5
        elif not (is_digit or is_letter or code == ord("-") or code == ord("_")):
            odd += 1
        was_digit, was_letter = is_digit, is_letter
    return min(2 * odd + (end - begin) / 8, end - begin)


@inner
def data_in(text: np.ndarray, failed: bool) -> float:
    """Of the labels before a domain. It is 0, or nearly, for the shapes that ordinary programs make."""
    total, labels, octets, nibbles, probe, is_nested, follows_word = 0.0, 0, 0, 0, 0.0, False, False
    begin, end = 0, len(text)
    while begin < end:
        stop, digits, letters, code = begin, 0, 0, 0
        while stop < end and text[stop] != DOT:
            digits, letters = digits + _is_digit(text[stop]), letters + _is_letter(text[stop])
            code, stop = (code << 8 | plain(text[stop])) & 0xFFFFFFFF, stop + 1
        size, data = stop - begin, label_data(text, begin, stop)
        octets += octets == labels and digits == size <= 3
        nibbles += nibbles == labels and size == 1
        if not labels and letters == size and _PROBE[0] <= size <= _PROBE[1]:
            probe = data
        # A whole name comes before a search suffix, or before the zone of a blocklist of domains.
        is_nested |= (labels > 0 and code in _GENERIC) or (failed and follows_word and letters == size == 2)
        follows_word = size >= 4 and data < 0.6 * size
        total, labels, begin = total + data, labels + 1, stop + 1
    if octets == 4 or nibbles == 32:
        return ADDRESS
    if is_nested:
        return max(total - _LONGEST_NESTED, 0.0) / 8
    if failed and probe and total - probe < 2 * labels:
        return 0.0
    return max(total, _LEAST) if labels else 0.0


@inline
def _is_digit(code: int) -> bool:
    return ord("0") <= code <= ord("9")


@inline
def _is_letter(code: int) -> bool:
    return ord("a") <= code <= ord("z")
