"""Our own flow record: one flat JSON object a flow."""

from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from stream_features.addresses import spell_addresses
from stream_features.flows import (
    A_LEASE,
    A_LOOKUP,
    A_NAME,
    A_QUESTION,
    ANSWERED,
    INTERIM,
    LAST_PART,
    PART,
    REFUSED,
    RELAYED,
    SECOND,
    UNANSWERED,
)
from stream_features.formats.limits import MAX_NAME_BYTES, MAX_TEXT_BYTES
from stream_features.formats.protocols import PROTOCOL_NAMES

OUTCOMES = {ANSWERED: "answered", REFUSED: "refused", UNANSWERED: "unanswered", RELAYED: "relayed"}
ABOUT = {A_LOOKUP: "lookup", A_NAME: "name", A_QUESTION: "question", A_LEASE: "lease"}
EXTENTS = {INTERIM: "interim", PART: "part", LAST_PART: "last_part"}


def _field(kinds: str, description: str, **constraints: Any) -> dict[str, Any]:
    return {"type": kinds.split(), "description": description, **constraints}


def _text(description: str) -> dict[str, Any]:
    return _field("string null", description, maxLength=MAX_TEXT_BYTES)


RECORD_SCHEMA: dict[str, Any] = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "title": "rhowatch flow record",
    "description": "One flow, both directions, or a record that gives a name. Other keys are ignored.",
    "type": "object",
    "required": ["ts", "host", "peer"],
    "properties": {
        "ts": _field("string number", "The start: RFC 3339, or s, ms, µs or ns since 1970; up to 2080."),
        "host": _field("string", "The IPv4 or IPv6 address that opened the flow."),
        "peer": _field("string", "The address that it was opened to."),
        "proto": _field("string integer null", "The IP protocol's name or number.", minimum=0, maximum=255),
        "port": _field("integer null", "The peer's port.", minimum=0, maximum=65535),
        "src_port": _field("integer null", "The host's port.", minimum=0, maximum=65535),
        "bytes_sent": _field("integer null", "From the host to the peer.", minimum=0),
        "bytes_received": _field("integer null", "From the peer to the host.", minimum=0),
        "duration": _field("number null", "In seconds.", minimum=0),
        "packets_sent": _field("integer null", "From the host to the peer.", minimum=0),
        "packets_received": _field("integer null", "From the peer to the host.", minimum=0),
        "payload_sent": _field("integer null", "The bytes sent, without headers.", minimum=0),
        "payload_received": _field("integer null", "The bytes received, without headers.", minimum=0),
        "outcome": _field("string null", "How the peer reacted.", enum=[*OUTCOMES.values(), None]),
        "application": _text("The sensor's name for the protocol, as Zeek's service."),
        "sensor": _text("The name of the sensor that wrote the record."),
        "site": _text("Tells apart networks that use the same addresses."),
        "host_is_home": _field("boolean null", "Whether the sensor counts the host as one of yours."),
        "peer_is_home": _field("boolean null", "Whether the sensor counts the peer as one of yours."),
        "uid": _text("The sensor's own id, as Zeek's."),
        "flow_id": _text("The sensor's own id, as Suricata's."),
        "community_id": _text("The Community ID flow hash."),
        "label": _text("The attack's name in a labelled capture. Only evaluation reads it."),
        "arrived": _field("string number null", "When the collector got the record, spelled as ts is."),
        "sampling": _field(
            "integer null", "One packet in this many was seen. The counts are scaled already.", minimum=1
        ),
        "one_way": _field("boolean null", "The record is of one direction, and the host is only its sender."),
        "extent": _field(
            "string null",
            "Where a flow has several records: interim for running totals, else part or last_part.",
            enum=[*EXTENTS.values(), None],
        ),
        "tcp_flags": _field(
            "integer null", "All that the host sent, in a one-way record or a part.", minimum=0
        ),
        "icmp_type": _field("integer null", "In a one-way record.", minimum=0, maximum=255),
        "file_code": _field("integer null", "Tells apart files that may hold the same record.", minimum=0),
        "vantage": _field(
            "integer string null", "Tells apart the places at which one sensor may see the same flow."
        ),
        "mac": _text("The host's MAC address."),
        "about": _field("string null", "Marks a record that is no flow.", enum=[*ABOUT.values(), None]),
        "peer_name": _field(
            "string null",
            "The name that such a record gives; in a lease, the host's.",
            maxLength=MAX_NAME_BYTES,
        ),
        "answers": _field(
            "array null", "A lookup's addresses. Its duration is their TTL.", items={"type": "string"}
        ),
    },
}


def _spelled_time(column: str) -> pl.Expr:
    return pl.col(column).cast(pl.Datetime("us")).dt.to_string("%Y-%m-%dT%H:%M:%S%.6fZ")


def _spelled_answers(answers: pl.Series) -> pl.Series:
    array = answers.fill_null(b"").rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
    ends = np.append(0, answers.bin.size().fill_null(0).to_numpy().cumsum(dtype=np.int64) // 16)
    bits = np.frombuffer(array.buffers()[2] or b"", ">u8").astype(np.uint64).reshape(-1, 2)
    return pl.Series(
        pa.LargeListArray.from_arrays(ends, spell_addresses(bits), mask=answers.is_null().to_arrow())
    )


def _spelled_macs(macs: pl.Series) -> pl.Series:
    octets = pa.py_buffer(macs.fill_null(0).to_numpy().astype(">i8"))
    digits = pl.Series(pa.Array.from_buffers(pa.binary(8), len(macs), [None, octets])).bin.encode("hex")
    return digits.str.slice(4).str.replace_all("(..)", "${1}:").str.head(17).set(macs.is_null(), None)


def write_records(flows: pl.DataFrame) -> pl.Series:
    """Each flow as one line of JSON, without its nulls. Decoding it loses nothing but `id`."""
    proto = pl.col("proto")
    spelled = flows.with_columns(
        ts=_spelled_time("start"),
        arrived=_spelled_time("arrived"),
        outcome=pl.col("outcome").replace_strict(OUTCOMES, default=None, return_dtype=pl.String),
        extent=pl.col("extent").replace_strict(EXTENTS, default=None, return_dtype=pl.String),
        proto=proto.replace_strict(PROTOCOL_NAMES, default=proto.cast(pl.String), return_dtype=pl.String),
        duration=(pl.col("duration") / SECOND).round(6),
    )
    if flows["about"].count() or flows["mac"].count():
        spelled = spelled.with_columns(
            about=pl.col("about").replace_strict(ABOUT, default=None, return_dtype=pl.String),
            answers=_spelled_answers(flows["answers"]),
            mac=_spelled_macs(flows["mac"]),
        )
    members = [
        pl.when(pl.col(key).is_not_null()).then(pl.struct(key).struct.json_encode().str.head(-1).str.slice(1))
        for key in RECORD_SCHEMA["properties"]
        if key in RECORD_SCHEMA["required"] or spelled[key].null_count() < spelled.height
    ]
    record = pl.lit("{") + pl.concat_str(members, separator=",", ignore_nulls=True) + pl.lit("}")
    return spelled.select(record=record).to_series()
