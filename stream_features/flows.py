"""The flow batch: a polars frame with one row a flow, whatever format it came from."""

import polars as pl

SECOND = 1_000_000  # all times are microseconds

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
        "site": pl.String,
        "host_is_home": pl.Boolean,
        "peer_is_home": pl.Boolean,
        "uid": pl.String,
        "flow_id": pl.String,
        "community_id": pl.String,
        "label": pl.String,  # ground truth in a labelled capture; the engine never reads it
    }
)
