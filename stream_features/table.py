"""A hash table of records in flat arrays, with a fixed capacity.

Rows are handed out from the front, so the operating system backs only the part in use. Row 0 stays
blank and stands for "none". Every row begins like a LINK, so the hashing is compiled once for all tables.
A row's `key` is 0 while it is free. A table whose rows begin with another field is only a pool.
"""

import mmap
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from stream_features.kernels import brief_kernel, inline, inner, kernel, pasted, record
from stream_features.prefetch import LINE, prefetch, touch

_HUGE = 4 << 20  # bytes; the first half keeps small pages, so that a table with few rows stays small
_LINES_A_WAIT = 16  # that stream in from memory in the time that it takes to wait for one
_CACHE = 4 << 20  # bytes that may be counted on to stay near the core
LINK = record(key="u8", chain="i4")
META = record(used="i8", free="i8", count="i8", mask="i8")


class Table(NamedTuple):
    rows: Any
    links: Any  # a view of the rows
    buckets: Any
    meta: Any


def keyed(**fields: object) -> np.dtype:
    """The dtype of a row that is found by its key."""
    return record(key="u8", chain="i4", **fields)


def new_table(dtype: np.dtype, capacity: int) -> Table:
    assert dtype.fields and dtype.fields["chain"] == LINK.fields["chain"]  # type: ignore[index]
    capacity = max(capacity, 1)  # Numba takes a lone link for another type of array
    rows = blank(capacity + 1, dtype)
    buckets = blank(1 << capacity.bit_length() if "key" in dtype.fields else 1, np.dtype(np.int32))
    table = Table(rows, np.ndarray(len(rows), LINK, rows, strides=rows.strides), buckets, np.zeros(1, META))
    table.meta["used"] = 1
    return table


def blank(length: int, dtype: np.dtype) -> np.ndarray:
    """Zeros, straight from the system. Once one is freed, malloc would take the next from its heap, touch
    all of it and never give it back."""
    memory = mmap.mmap(-1, length * dtype.itemsize, access=mmap.ACCESS_COPY)
    if len(memory) >= _HUGE and hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):  # as NumPy does: lookups jump about, and would miss the TLB
            memory.madvise(mmap.MADV_HUGEPAGE, _HUGE // 2)
    return np.frombuffer(memory, dtype)


def row_bytes(dtype: np.dtype) -> int:
    """The most that one row of capacity costs."""
    return dtype.itemsize + (8 if "key" in (dtype.names or ()) else 0)


def size(table: Table) -> int:
    return table.meta.item()[2]  # several times as quick as by its name


def used_rows(table: Table) -> np.ndarray:
    """A view of every row that is or was in use."""
    return table.rows[: table.meta.item()[0]]


def used_parts(table: Table) -> dict[str, np.ndarray]:
    """Views of all the table's state."""
    return {
        "meta": table.meta,
        "rows": used_rows(table),
        "buckets": table.buckets[: table.meta["mask"][0] + 1],
    }


def whole_parts(table: Table) -> dict[str, np.ndarray]:
    """The arrays whose fronts `used_parts` gives."""
    return {"meta": table.meta, "rows": table.rows, "buckets": table.buckets}


def clear(table: Table) -> None:
    table.buckets[: table.meta["mask"][0] + 1] = 0
    table.meta[0] = (1, 0, 0, 0)


@pasted
def room(table: Table) -> int:
    return len(table.rows) - 1 - table.meta[0].count


@pasted
def allocate(table: Table) -> int:
    """A blank row. The caller has seen to it that there is room."""
    row = _take(table.links, table.meta[0])
    table.rows[row] = table.rows[0]
    return row


@pasted
def release(table: Table, row: Any) -> None:
    _give_back(table.links, table.meta[0], np.int64(row))


@pasted
def find(table: Table, key: Any) -> int:
    return _find(table.links, table.buckets, table.meta[0], key)


@pasted
def insert(table: Table, key: Any) -> int:
    """A blank row under a key that is not yet there."""
    return _insert(table.links, table.buckets, table.meta[0], allocate(table), key)


@pasted
def remove(table: Table, row: int) -> None:
    _remove(table.links, table.buckets, table.meta[0], np.int64(row))


@pasted
def expect(table: Table, far: Any, near: Any) -> None:
    """Loads ahead of two finds: the bucket of a key that is `far` off, and the row of one that is `near`."""
    expect_bucket(table, far)
    prefetch(table.rows, table.buckets[_bucket(table.meta[0], near)])


@pasted
def expect_bucket(table: Table, key: Any) -> None:
    prefetch(table.buckets, _bucket(table.meta[0], key))


@pasted
def likely(table: Table, key: Any) -> Any:
    """The row that `expect` has loaded, which is mostly that of the key."""
    return table.rows[table.buckets[_bucket(table.meta[0], key)]]


@pasted
def warm(table: Table, visits: int) -> bool:
    """Loads it all in order, if that is quicker than waiting for each of so many visits, and says so."""
    return _warm(table.links, table.buckets, table.meta[0], visits)


@inline
def _warm(links: np.ndarray, buckets: np.ndarray, state: Any, visits: int) -> bool:
    size = state.used * links.strides[0]
    if size >= min(visits * _LINES_A_WAIT * LINE, _CACHE):
        return False
    for offset in range(0, size, LINE):
        touch(links, offset)
    for offset in range(0, state.mask * buckets.strides[0], LINE):
        touch(buckets, offset)
    return True


@inline
def _take(links: np.ndarray, state: Any) -> int:
    row = state.free
    if row:
        state.free = links[row].chain
        prefetch(links, state.free)
    else:
        row = state.used
        state.used += 1
    state.count += 1
    return row


@inline
def _give_back(links: np.ndarray, state: Any, row: Any) -> None:
    links[row].chain = state.free
    state.free = row
    state.count -= 1


@inline
def _bucket(state: Any, key: Any) -> int:
    # The low bits of a host's key choose its shard, so they are alike within a table.
    return np.int64(key >> np.uint64(24)) & state.mask


@inline
def _find(links: np.ndarray, buckets: np.ndarray, state: Any, key: Any) -> Any:
    row = np.int64(buckets[_bucket(state, key)])
    while row and links[row].key != key:
        row = links[row].chain
    return row


@inline
def _insert(links: np.ndarray, buckets: np.ndarray, state: Any, row: int, key: Any) -> int:
    if 2 * state.count > state.mask and state.mask + 1 < len(buckets):
        _double_buckets(links, buckets, state)
    links[row].key = key
    _link(links, buckets, state, row)
    return row


@inner
def _double_buckets(links: np.ndarray, buckets: np.ndarray, state: Any) -> None:
    state.mask = 2 * state.mask + 1
    for bucket in range(state.mask + 1):
        buckets[bucket] = 0
    for row in range(1, state.used):
        if links[row].key:
            _link(links, buckets, state, row)


@inline
def _link(links: np.ndarray, buckets: np.ndarray, state: Any, row: int) -> None:
    bucket = _bucket(state, links[row].key)
    links[row].chain = buckets[bucket]
    buckets[bucket] = row


@inline
def _remove(links: np.ndarray, buckets: np.ndarray, state: Any, row: Any) -> None:
    bucket = _bucket(state, links[row].key)
    before = buckets[bucket]
    if before == row:
        buckets[bucket] = links[row].chain
    else:
        while links[before].chain != row:
            before = links[before].chain
        links[before].chain = links[row].chain
    links[row].key = 0
    _give_back(links, state, row)


@brief_kernel
def row_of(table: Table, key: Any) -> int:
    """`find`, for callers outside a kernel."""
    return find(table, key)


@kernel
def put_all(table: Table, records: np.ndarray) -> None:
    """Adds records under their own keys, while there is room."""
    for index in range(min(len(records), room(table))):
        row = allocate(table)
        table.rows[row] = records[index]
        table.rows[row].key = 0  # or doubling the buckets would link it too
        _insert(table.links, table.buckets, table.meta[0], row, records[index].key)
