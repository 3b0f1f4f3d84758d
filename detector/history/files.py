"""The history on disk: Parquet files that never change, and an index that says which of them count.

A part holds totals of one day. Each total stands in it twice, under its host and under its peer, sorted by
that address, so that either end is found by reading one row group. The part's keys, a second file, list
its addresses with their names: a search for many terms reads those first.
"""

import io
import uuid
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
import pyarrow.parquet as pq

from detector.history.totals import (
    ASKED,
    COMPLETE,
    DAY,
    HOUR,
    LAST,
    VERSION,
    Totals,
    completed,
    require_known,
)
from stream_features.errors import UserError

IN_STATE = "history"  # in a state folder: the folder of the files, and the mark that holds their index
PATTERN = "part-*.parquet"
_GROUP_ROWS = 16384
_PIECE_ROWS = 4 * _GROUP_ROWS
_FASTEST_AGEING = 24  # the clock counts a gap as an hour at most, so a gap takes a day at most
_HALVES = ("hi", "lo")
_WORDY = ["site", "peer_name", "service", "home", "machine"]


class Part(msgspec.Struct, frozen=True):
    name: str
    day: int
    rows: int
    size: int  # of both files
    first: int
    last: int

    def totals(self, folder: Path) -> Path:
        return folder / f"part-{self.name}.parquet"

    def keys(self, folder: Path) -> Path:
        return folder / f"part-{self.name}.keys.parquet"


class _Versioned(msgspec.Struct):
    version: int = VERSION


class Index(_Versioned):
    parts: list[Part] = []  # by day, and within a day oldest first
    since: int | None = None  # these three as in `Totals`
    until: int = 0
    clock: int = 0
    aged: int = 0  # the time from which age is counted
    cut: int | None = None  # what happened before this may have been dropped
    # In a copy of a Kafka topic: the topic's id, and the next offset.
    topic: str = ""
    offset: int = 0

    @classmethod
    def decode(cls, saved: bytes | None) -> "Index":
        if not saved:
            return cls()
        try:
            require_known(msgspec.json.decode(saved, type=_Versioned).version)
            return msgspec.json.decode(saved, type=cls)
        except msgspec.DecodeError as error:
            raise UserError(f"the history's index is corrupt: {error}") from None

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    def advance(self, totals: Totals) -> None:
        """A gap in the stream's time may be a wrong date, so it ages the history only as traffic goes on."""
        if self.since is None:
            self.since = self.aged = totals.since
        passed = max(totals.clock - self.clock, 0)
        self.since, self.clock = min(self.since, totals.since), self.clock + passed
        self.aged = min(totals.until, self.aged + _FASTEST_AGEING * passed)
        # The stream's time trails the last few flows, and a long session's end lies far beyond it.
        latest = totals.rows.select(LAST.filter(totals.until + HOUR >= LAST).max()).item()
        self.until = max(totals.until, latest or totals.until)

    def cut_at(self, time: int) -> None:
        self.cut = time if self.cut is None else max(self.cut, time)

    def drop(self, part: Part) -> None:
        self.parts.remove(part)
        self.cut_at(min(part.last, (part.day + 1) * DAY))  # no total in it began later

    def drop_missing(self, folder: Path) -> None:
        """The oldest parts are deleted before the index is saved without them."""
        for part in list(self.parts):
            if not (part.totals(folder).exists() and part.keys(folder).exists()):
                self.drop(part)

    def period(self) -> tuple[int, int] | None:
        """That of which nothing is missing."""
        if not self.parts:
            return None
        starts = min(part.first for part in self.parts), self.since, self.cut
        return min(max(start for start in starts if start is not None), self.until), self.until


def pack(rows: pl.DataFrame, day: int) -> tuple[Part, bytes, bytes]:
    """A part, with the content of its totals and of its keys."""
    keys: list[pl.DataFrame] = []

    def noted(stored: pl.DataFrame) -> pl.DataFrame:
        own = stored.select("address_hi", "address_lo", pl.when(~pl.col("outbound")).then("peer_name"))
        own = own.filter(pl.any_horizontal(pl.all().ne_missing(pl.all().shift())))
        keys.append(own.unique(maintain_order=True))  # one that two pieces share does no harm
        return stored

    totals = _parquet(map(noted, both_ways(completed(rows))), _GROUP_ROWS, _WORDY)
    contents = totals, _parquet(iter(keys), _PIECE_ROWS, [])
    first, last = rows.select(pl.min("first"), last=LAST.max()).row(0)
    return Part(uuid.uuid4().hex, day, rows.height, sum(map(len, contents)), first, last), *contents


def scan(*paths: Path) -> pl.LazyFrame:
    return pl.scan_parquet(
        list(paths), glob=False, hive_partitioning=False, schema=_STORED, missing_columns="insert"
    )


def unpack(part: Part, folder: Path) -> pl.DataFrame | None:
    """None if it is damaged."""
    if (stored := _read(part.totals(folder))) is None:
        return None
    return completed(stored).filter(~pl.col("outbound")).with_columns(**ENDS)[COMPLETE.names()]


def first_damaged(parts: list[Part], folder: Path) -> Path | None:
    paths = (path for part in parts for path in (part.totals(folder), part.keys(folder)))
    return next((path for path in paths if path.exists() and _read(path) is None), None)


def _read(path: Path) -> pl.DataFrame | None:
    try:
        return pl.read_parquet(path.read_bytes())
    except (pl.exceptions.PolarsError, OSError) as error:
        if getattr(error, "errno", None):  # the file may be sound
            raise
        return None


def _turned(pair: tuple[str, str], into: tuple[str, str]) -> dict[str, pl.Expr]:
    """One pair of ends from another, which stands the other way round unless a row is outbound."""
    return {
        f"{end}_{half}": pl.when("outbound").then(f"{one}_{half}").otherwise(f"{other}_{half}")
        for end, (one, other) in zip(into, (pair, pair[::-1]), strict=True)
        for half in _HALVES
    }


ENDS = _turned(("address", "other"), ("host", "peer"))  # of a stored row
_ADDRESSES = _turned(("host", "peer"), ("address", "other"))
_STORED = pl.Schema(
    dict.fromkeys(_ADDRESSES, pl.UInt64())
    | {name: kind for name, kind in COMPLETE.items() if name not in ENDS}
    | {"outbound": pl.Boolean()}
)


def both_ways(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """In pieces, to spare memory. A name that was only asked for is not listed under its host."""
    outbound = np.flatnonzero((rows["peer_hi"] != ASKED).to_numpy()).astype(np.uint32)
    sources = np.concatenate([outbound, np.arange(rows.height, dtype=np.uint32)])
    # The low half alone tells nearly all addresses apart, and sorts three times as fast.
    order, rows = rows["host_lo"][outbound].extend(rows["peer_lo"]).arg_sort().to_numpy(), rows.rechunk()
    for first in range(0, max(len(order), 1), _PIECE_ROWS):
        some = order[first : first + _PIECE_ROWS]
        piece = rows[sources[some]].with_columns(outbound=some < len(outbound))
        yield piece.select(**_ADDRESSES).hstack(piece.drop(*ENDS))


def _parquet(pieces: Iterator[pl.DataFrame], group_rows: int, repeating: list[str]) -> bytes:
    file, rows = io.BytesIO(), next(pieces)
    numbers = [name for name, kind in rows.drop(repeating).schema.items() if kind in (pl.Int64, pl.UInt64)]
    with pq.ParquetWriter(
        file,
        rows.clear().to_arrow().schema,
        # Packing bits is twice as fast as compressing them, to write and to read, and as small.
        column_encoding={name: "DELTA_BINARY_PACKED" for name in numbers},
        compression={name: "none" if name in numbers else "lz4" for name in rows.columns},
        use_dictionary=repeating,
        write_statistics=["address_lo"],
        store_schema=False,
    ) as writer:
        for piece in chain([rows], pieces):
            writer.write_table(piece.to_arrow(), group_rows)
    return file.getvalue()
