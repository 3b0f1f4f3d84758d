"""Totals: a frame with a row for each link and hour. A link's hour may have several rows, which add up."""

import io
from typing import Any, NamedTuple

import msgspec
import polars as pl

from stream_features.errors import UserError
from stream_features.flows import SECOND

VERSION = 1  # of the files, their index and the messages
HOUR = 3600 * SECOND
DAY = 24 * HOUR
# The high half of a peer that stands for a name which the host asked DNS for. No real address has it.
ASKED = 2**64 - 1

HOST_IS_HOME, PEER_IS_HOME = 1, 2

_COLUMNS: dict[str, Any] = {
    "host_hi": pl.UInt64,
    "host_lo": pl.UInt64,
    "peer_hi": pl.UInt64,
    "peer_lo": pl.UInt64,
    "site": pl.String,
    "peer_name": pl.String,
    "service": pl.Int32,  # see `service_code`
    "home": pl.UInt8,
    "first": pl.Int64,
    "span": pl.Int64,  # from `first` to the end of the last flow
    "flows": pl.Int64,
    "sent": pl.Int64,  # null where the sensor does not say
    "received": pl.Int64,
}
SCHEMA = pl.Schema(_COLUMNS)
# `machine` is the host's key where leases make that another than its address's, or else 0. It may be missing.
COMPLETE = pl.Schema({**_COLUMNS, "machine": pl.UInt64})
LINK = ("host_hi", "host_lo", "peer_hi", "peer_lo", "site", "service")
LAST = pl.col("first") + pl.col("span")
# How rows of one link become one.
SUMS = (
    pl.max("home"),
    pl.min("first"),
    (LAST.max() - pl.min("first")).alias("span"),
    pl.sum("flows"),
    *(pl.when(pl.col(way).count() > 0).then(pl.sum(way)).alias(way) for way in ("sent", "received")),
)


class Totals(NamedTuple):
    rows: pl.DataFrame
    since: int  # the stream's time at the first of their flows
    until: int  # and at the last
    clock: int  # which counts traffic, then


def completed(rows: pl.DataFrame) -> pl.DataFrame:
    return rows if "machine" in rows else rows.with_columns(machine=pl.lit(0, pl.UInt64))


def added_up(rows: pl.DataFrame) -> pl.DataFrame:
    """With one row for each link, name, machine and hour."""
    alike = completed(rows).group_by(*LINK, "peer_name", "machine", hour=pl.col("first") // HOUR)
    return alike.agg(SUMS).select(COMPLETE.names())


class _Message(msgspec.Struct):
    version: int
    since: int = 0
    until: int = 0
    clock: int = 0
    rows: bytes = b""  # an Arrow stream


def encode(totals: Totals) -> bytes:
    stream = totals.rows.write_ipc_stream(None, compression="zstd", compat_level=pl.CompatLevel.oldest())
    return msgspec.msgpack.encode(
        _Message(VERSION, totals.since, totals.until, totals.clock, stream.getvalue())
    )


def decode(payload: bytes) -> Totals:
    try:
        message = msgspec.msgpack.decode(payload, type=_Message)
        require_known(message.version)
        rows = completed(pl.read_ipc_stream(io.BytesIO(message.rows)))
        return Totals(rows, message.since, message.until, message.clock)
    except (msgspec.DecodeError, pl.exceptions.PolarsError, OSError) as error:
        raise UserError(f"the history's topic holds a record that is not of totals: {error}") from None


def decode_all(payloads: list[bytes]) -> Totals:
    rows, since, until, clocks = zip(*map(decode, payloads), strict=True)
    return Totals(pl.concat(rows, rechunk=True), min(since), max(until), max(clocks))


def require_known(version: int) -> None:
    if version > VERSION:
        raise UserError(f"a newer rhowatch wrote the history (format {version}; this one reads {VERSION})")
