"""The ids of records: the name of their input, and their place in it."""

import numpy as np
import polars as pl
import pyarrow as pa

from stream_features.arrow import Exported
from stream_features.formats.spans import PADDING
from stream_features.kernels import kernel, words_of

_MOST_DIGITS = 19
_ZERO = ord("0")


def numbered(prefix: str, places: np.ndarray) -> pl.Series:
    """The prefix with each place, which is not negative, in decimal."""
    first = np.frombuffer(prefix.encode(), np.uint8)
    longest = len(first) + len(str(places.max(initial=0)))
    spelled = np.concatenate([first, np.zeros(_MOST_DIGITS + len(PADDING), np.uint8)])
    text, offsets = (
        np.empty(longest * len(places) + len(PADDING), np.uint8),
        np.zeros(len(places) + 1, np.int64),
    )
    _spell(places, len(first), spelled, words_of(spelled), words_of(text), offsets)
    ids = pa.LargeStringArray.from_buffers(len(places), pa.py_buffer(offsets), pa.py_buffer(text))
    return pl.Series(Exported(ids))


@kernel
def _spell(
    places: np.ndarray,
    begin: int,
    spelled: np.ndarray,
    words: np.ndarray,
    text: np.ndarray,
    offsets: np.ndarray,
) -> None:
    """`spelled`, and so `words`, holds the latest id. The next mostly differs in its last digit alone."""
    at, end, tens = 0, begin, -1
    for row, place in enumerate(places):
        if place // 10 != tens:
            tens, end = place // 10, begin + 1
            rest = tens
            while rest:
                rest, end = rest // 10, end + 1
            rest = tens
            for digit in range(end - 2, begin - 1, -1):
                spelled[digit], rest = _ZERO + rest % 10, rest // 10
        for part in range(0, end, 8):
            text[np.uint64(at + part)] = words[np.uint64(part)]
        at += end
        text[np.uint64(at - 1)] = _ZERO + place - 10 * tens
        offsets[row + 1] = at
