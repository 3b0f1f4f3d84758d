"""A hash table of records in flat arrays, with a fixed capacity.

Rows are handed out from the front, so the operating system backs only the part in use. Row 0 stays
blank and stands for "none". A row has a `chain` field; where it is found by hash, also a `key`, which
is 0 while the row is free.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from stream_features.kernels import inline, inner, kernel, record

META = record(used="i8", free="i8", count="i8", mask="i8")


class Table(NamedTuple):
    rows: Any
    buckets: Any
    meta: Any


def new_table(dtype: np.dtype, capacity: int) -> Table:
    buckets = 1 << capacity.bit_length() if "key" in (dtype.names or ()) else 1
    table = Table(np.zeros(capacity + 1, dtype), np.zeros(buckets, np.int32), np.zeros(1, META))
    table.meta["used"] = 1
    return table


def row_bytes(dtype: np.dtype) -> int:
    """The most that one row of capacity costs."""
    return dtype.itemsize + (8 if "key" in (dtype.names or ()) else 0)


def size(table: Table) -> int:
    return int(table.meta["count"][0])


def used_rows(table: Table) -> np.ndarray:
    """A view of every row that is or was in use."""
    return table.rows[: table.meta["used"][0]]


def stored_parts(table: Table) -> Iterator[np.ndarray]:
    """Views of all the table's state. To restore, fill each before taking the next."""
    yield table.meta
    yield used_rows(table)
    yield table.buckets[: table.meta["mask"][0] + 1]


def clear(table: Table) -> None:
    table.buckets[: table.meta["mask"][0] + 1] = 0
    table.meta[0] = (1, 0, 0, 0)


@inline
def room(table: Table) -> int:
    return len(table.rows) - 1 - table.meta[0].count


@inline
def allocate(table: Table) -> int:
    """A blank row. The caller has seen to it that there is room."""
    state = table.meta[0]
    row = state.free
    if row:
        state.free = table.rows[row].chain
    else:
        row = state.used
        state.used += 1
    state.count += 1
    table.rows[row] = table.rows[0]
    return row


@inline
def release(table: Table, row: int | np.int64) -> None:
    state = table.meta[0]
    table.rows[row].chain = state.free
    state.free = row
    state.count -= 1


@inline
def _bucket(table: Table, key: Any) -> int:
    # The low bits of a host's key choose its shard, so they are alike within a table.
    return np.int64(key >> np.uint64(24)) & table.meta[0].mask


@inline
def find(table: Table, key: Any) -> int:
    row = np.int64(table.buckets[_bucket(table, key)])
    while row and table.rows[row].key != key:
        row = table.rows[row].chain
    return row  # type: ignore[return-value]


@inner
def insert(table: Table, key: Any) -> int:
    """A blank row under a key that is not yet there."""
    state = table.meta[0]
    if 2 * state.count > state.mask and state.mask + 1 < len(table.buckets):
        state.mask = 2 * state.mask + 1
        for bucket in range(state.mask + 1):
            table.buckets[bucket] = 0
        for row in range(1, state.used):
            if table.rows[row].key:
                _link(table, row)
    row = allocate(table)
    table.rows[row].key = key
    _link(table, row)
    return row


@inline
def _link(table: Table, row: int) -> None:
    bucket = _bucket(table, table.rows[row].key)
    table.rows[row].chain = table.buckets[bucket]
    table.buckets[bucket] = row


@inner
def remove(table: Table, row: int) -> None:
    rows = table.rows
    bucket = _bucket(table, rows[row].key)
    before = table.buckets[bucket]
    if before == row:
        table.buckets[bucket] = rows[row].chain
    else:
        while rows[before].chain != row:
            before = rows[before].chain
        rows[before].chain = rows[row].chain
    rows[row].key = 0
    release(table, row)


@kernel
def row_of(table: Table, key: Any) -> int:
    """`find`, for callers outside a kernel."""
    return find(table, key)


@kernel
def put_all(table: Table, records: np.ndarray) -> None:
    """Adds records under their own keys, while there is room."""
    for index in range(min(len(records), room(table))):
        row = insert(table, records[index].key)
        chain = table.rows[row].chain
        table.rows[row] = records[index]
        table.rows[row].chain = chain
