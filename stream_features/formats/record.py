"""Our own flow record: one flat JSON object a flow."""

from typing import Any

import polars as pl

from stream_features.flows import SECOND
from stream_features.formats.limits import MAX_TEXT_BYTES
from stream_features.formats.protocols import PROTOCOL_NAMES


def _field(kinds: str, description: str, **constraints: Any) -> dict[str, Any]:
    return {"type": kinds.split(), "description": description, **constraints}


def _text(description: str) -> dict[str, Any]:
    return _field("string null", description, maxLength=MAX_TEXT_BYTES)


RECORD_SCHEMA: dict[str, Any] = {
    "$schema": "https://json-schema.org/candidates/2020-12/schema",
    "title": "rhowatch flow record",
    "description": "One flow, both directions. Other keys are ignored.",
    "type": "object",
    "required": ["ts", "host", "peer"],
    "properties": {
        "ts": _field("string number", "The start: RFC 3339, or s, ms, µs or ns since 1970; 1980 to 2080."),
        "host": _field("string", "The IPv4 or IPv6 address that opened the flow."),
        "peer": _field("string", "The address that it was opened to."),
        "proto": _field("string integer null", "The IP protocol's name or number.", minimum=0, maximum=255),
        "port": _field("integer null", "The peer's port.", minimum=0, maximum=65535),
        "src_port": _field("integer null", "The host's port.", minimum=0, maximum=65535),
        "bytes_sent": _field("integer null", "From the host to the peer.", minimum=0),
        "bytes_received": _field("integer null", "From the peer to the host.", minimum=0),
        "duration": _field("number null", "In seconds.", minimum=0),
        "site": _text("Tells apart networks that use the same addresses."),
        "host_is_home": _field("boolean null", "Whether the sensor counts the host as one of yours."),
        "peer_is_home": _field("boolean null", "Whether the sensor counts the peer as one of yours."),
        "uid": _text("The sensor's own id, as Zeek's."),
        "flow_id": _text("The sensor's own id, as Suricata's."),
        "community_id": _text("The Community ID flow hash."),
        "label": _text("The attack's name in a labelled capture. Only evaluation reads it."),
    },
}


def write_records(flows: pl.DataFrame) -> pl.Series:
    """Each flow as one line of JSON, without its nulls. Decoding it loses nothing but `id`."""
    proto = pl.col("proto")
    spelled = flows.with_columns(
        ts=pl.col("start").cast(pl.Datetime("us")).dt.to_string("%Y-%m-%dT%H:%M:%S%.6fZ"),
        proto=proto.replace_strict(PROTOCOL_NAMES, default=proto.cast(pl.String), return_dtype=pl.String),
        duration=(pl.col("duration") / SECOND).round(6),
    )
    members = [
        pl.when(pl.col(key).is_not_null()).then(pl.struct(key).struct.json_encode().str.head(-1).str.slice(1))
        for key in RECORD_SCHEMA["properties"]
        if key in RECORD_SCHEMA["required"] or spelled[key].null_count() < spelled.height
    ]
    record = pl.lit("{") + pl.concat_str(members, separator=",", ignore_nulls=True) + pl.lit("}")
    return spelled.select(record=record).to_series()
