"""The flow batch: a polars frame with one row a flow, whatever format it came from.

As it leaves a reader, a row is a record. `stream_features.pairing` joins those that make one flow.
"""

import numpy as np
import polars as pl

SECOND = 1_000_000  # all times are microseconds

_REPLAYED = 2 * 86400 * SECOND

# A flow's outcome.
UNKNOWN, ANSWERED, REFUSED, UNANSWERED = range(4)
RELAYED = 4  # only of a name: the peer is a web proxy, which was asked for it

# What a row is about. Rows that are no flows travel among the flows, so that a shard sees all in one order.
A_FLOW = 0
A_LOOKUP = 1  # the host asked the peer, a resolver, for a name. REFUSED is "no such name"
A_NAME = 2  # the host used a name for the peer, in TLS or HTTP
A_TARGET = 3  # what reached a home host, for the shard that owns its network
A_QUESTION = 4  # as a lookup, from a sensor that logs the answer apart: that, if it comes, is the A_LOOKUP
A_LEASE = 5  # DHCP gave the host its address, and the name is the host's own

# A record's extent: how much of its flow it counts.
WHOLE = 0  # all of it, and so the last word after any running totals
INTERIM = 1  # running totals: all so far, of a flow that goes on
PART = 2  # what passed since the flow's previous record; more may follow
LAST_PART = 3

SCHEMA = pl.Schema(
    {
        # Never null.
        "id": pl.String,  # the position in the input
        "start": pl.Int64,  # since 1970, UTC
        "host": pl.String,  # the originator, in canonical spelling
        "peer": pl.String,
        # The same addresses as 128 bits, IPv4 mapped into ::ffff:0:0/96.
        "host_hi": pl.UInt64,
        "host_lo": pl.UInt64,
        "peer_hi": pl.UInt64,
        "peer_lo": pl.UInt64,
        # Null where the sensor does not say.
        "proto": pl.UInt8,  # IANA number
        "port": pl.UInt16,  # the peer's; null for protocols without ports
        "src_port": pl.UInt16,
        "bytes_sent": pl.Int64,
        "bytes_received": pl.Int64,
        "duration": pl.Int64,
        "packets_sent": pl.Int64,
        "packets_received": pl.Int64,
        "payload_sent": pl.Int64,  # bytes without headers
        "payload_received": pl.Int64,
        "outcome": pl.UInt8,
        "application": pl.String,  # the sensor's own name for the protocol, as Zeek's `service`
        "sensor": pl.String,
        "site": pl.String,
        "host_is_home": pl.Boolean,
        "peer_is_home": pl.Boolean,
        "uid": pl.String,
        "flow_id": pl.String,
        "community_id": pl.String,
        "label": pl.String,  # ground truth in a labelled capture; the engine never reads it
        # What it takes to join records into flows.
        "arrived": pl.Int64,  # when the collector got the record, by the collector's clock
        "sampling": pl.UInt32,  # the sensor looked at one packet in this many; the counts are scaled already
        "one_way": pl.Boolean,  # the record is of one direction, and `host` is only its sender
        "extent": pl.UInt8,  # null is WHOLE, but a one-way record is always a part
        "tcp_flags": pl.UInt8,  # those that `host` sent, in a one-way record or a part
        "icmp_type": pl.UInt8,  # in a one-way record
        "vantage": pl.UInt32,  # a code for the interface, where one sensor may see a flow at several
        "file_code": pl.UInt32,  # tells apart the files of one run, as two may hold the same record
        # Of rows that are no flows. A lookup's `duration` is its TTL.
        "about": pl.UInt8,  # null is A_FLOW
        "peer_name": pl.String,
        "answers": pl.Binary,  # 16 bytes an address, in network order
        "mac": pl.Int64,  # the host's; some flows have it too
    }
)


def logged_at(rows: pl.DataFrame, live: bool = False) -> np.ndarray:
    """The time by which records of several files are put in order.

    That of arrival is right even where a sensor's clock is not, unless the two are days apart, as in a
    capture that was played again. A collector that is known to be `live` is believed even then. Running
    totals repeat their old starts, so they go by their reach.
    """
    times = rows["start"].to_numpy()
    if rows["extent"].count():
        times = times + filled(rows["duration"], 0) * (filled(rows["extent"], 0) == INTERIM)
    if rows["arrived"].count():
        arrivals = filled(rows["arrived"], 0)
        times = np.where(arrivals > 0 if live else np.abs(arrivals - times) < _REPLAYED, arrivals, times)
    return times


def arrived_live(rows: pl.DataFrame) -> bool:
    """Whether most have a time of arrival that their own times bear out."""
    return bool(
        2 * (np.abs(filled(rows["arrived"], -_REPLAYED) - filled(rows["start"], 0)) < _REPLAYED).sum()
        > len(rows)
    )


def filled(column: pl.Series, unknown: int) -> np.ndarray:
    """A column of numbers or truths as a new int64 array, with `unknown` for null."""
    if column.null_count() == len(column):
        return np.full(len(column), unknown, np.int64)
    column = column.cast(pl.Int64)
    if not column.null_count():
        return column.to_numpy(writable=True)
    # Several times as quick as `fill_null`, which plans a query.
    array = column.to_arrow()
    rows, (given, values) = slice(array.offset, array.offset + len(array)), array.buffers()
    is_given = np.unpackbits(np.frombuffer(given, np.uint8), bitorder="little").view(np.bool_)
    return np.where(is_given[rows], np.frombuffer(values, np.int64)[rows], unknown)


def gathered(rows: pl.DataFrame, order: np.ndarray) -> pl.DataFrame:
    """`rows[order]`, which is slow where the rows lie in several chunks, or many columns are all null."""
    columns = rows.get_columns()
    used = pl.DataFrame([column for column in columns if column.null_count() < rows.height]).rechunk()[order]
    moved = {column.name: column for column in used.get_columns()}
    return pl.DataFrame(
        [moved[c.name] if c.name in moved else c.new_from_index(0, len(order)) for c in columns]
    )
