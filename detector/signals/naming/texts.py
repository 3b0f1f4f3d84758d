"""The text of a batch's names."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from stream_features.domains import spelled

_NO_NAME = pl.Series("peer_name", [None], pl.String)


class Given(NamedTuple):
    """What a batch's rows say, for kernels. Row i has the parts from `ends[i]` to `ends[i + 1]`."""

    text: np.ndarray
    name_ends: np.ndarray
    answers: np.ndarray  # uint64[n, 2]
    answer_ends: np.ndarray


class _Part(NamedTuple):
    rows: np.ndarray
    ends: np.ndarray
    text: bytes


class BatchNames:
    """The names that a batch's records give, and those that the shards have found for its flows."""

    def __init__(self, flows: pl.DataFrame) -> None:
        self._flows = flows
        self.are_given = "peer_name" in flows  # it has that column only if some row gives a name
        self._found: list[_Part] = []

    @cached_property
    def starts(self) -> np.ndarray:
        """As logged: a sensor's records agree with each other even where its clock is wrong."""
        return self._flows["start"].to_numpy(writable=True)

    @cached_property
    def given(self) -> Given:
        if not self.are_given:
            ends = np.zeros(0, np.int64)
            return Given(np.zeros(0, np.uint8), ends, np.zeros((0, 2), np.uint64), ends)
        answers, ends = spelled(self._flows["answers"].fill_null(b""))
        bits = answers[: ends[-1]].view(">u8").astype(np.uint64).reshape(-1, 2)
        return Given(*spelled(self._flows["peer_name"]), bits, ends // 16)

    def add(self, rows: np.ndarray, ends: np.ndarray, text: np.ndarray) -> None:
        if ends[-1]:
            self._found.append(_Part(rows, ends, text[: ends[-1]].tobytes()))

    def at(self, row: int) -> str | None:
        """Of any row that its shard has come to."""
        if self.are_given and (name := self._flows["peer_name"][int(row)]):
            return name
        for rows, ends, text in reversed(self._found):
            if (index := rows.searchsorted(row)) < len(rows) and rows[index] == row:
                return text[ends[index] : ends[index + 1]].decode() or None
        return None

    def of_flows(self) -> pl.Series:
        """Null for a flow without a name, for one that no shard has come to, and for any other row."""
        if not (found := self._found[:]):
            return _NO_NAME.new_from_index(0, self._flows.height)
        ends = np.zeros(1 + sum(len(part.rows) for part in found), np.int64)
        sizes = np.concatenate([part.ends[1:] - part.ends[:-1] for part in found])
        sizes.cumsum(out=ends[1:])
        text = pa.py_buffer(b"".join(part.text for part in found))
        names = pl.Series("peer_name", pa.LargeStringArray.from_buffers(len(sizes), pa.py_buffer(ends), text))
        places, named = np.full(self._flows.height, -1), np.flatnonzero(sizes)
        places[np.concatenate([part.rows for part in found])[named]] = named
        return names.gather(pl.Series(places.astype(np.uint32)).scatter(np.flatnonzero(places < 0), None))
