"""Writes the JSON Schemas beside this file from the records themselves: `python -m schemas.generate`."""

import json
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from detector import feed
from detector.engine import events
from detector.records.story import Story
from stream_features.formats import RECORD_SCHEMA

FOLDER = Path(__file__).parent

_EVENT_FIELDS = {
    "id": "The flow's position in the input.",
    "ts": "The flow's start, in UTC.",
    "host": "The address that opened the flow.",
    "peer": "The address that it was opened to.",
    "port": "The peer's port.",
    "proto": "The IP protocol's name.",
    "site": "Tells apart networks that use the same addresses.",
    "rho": "Reference points within epsilon, in the view where they are fewest. Null while learning.",
    "anomaly": "Whether rho is below MinPts.",
    "distance": "How far the flow lies from the reference.",
    "p_value": "About the share of normal flows that lie as far out.",
    "view": "The view that rho and the features come from.",
    "window": "That view's length, in seconds.",
    "rate": "Flows a second in the window.",
    "entropy": "Of the window's categories, in bits.",
    "gap_variance": "Of the gaps between the window's flows, in seconds squared.",
    "endpoints": "Distinct peers in the window.",
    "z": "This flow's log bytes sent, in deviations from the host's earlier flows.",
    "reference": "The version of the reference that it was scored against.",
    "suppressed_by": "The id of the suppression that muted it.",
    "src_port": "The host's port.",
    "bytes_sent": "From the host to the peer.",
    "bytes_received": "From the peer to the host.",
    "uid": "The sensor's own id, as Zeek's.",
    "flow_id": "The sensor's own id, as Suricata's.",
    "community_id": "The Community ID flow hash.",
    "duration": "In seconds.",
    "sensor": "The sensor that saw it: its own name, its exporter's address, its folder or its topic.",
    "peer_name": "The name that the host used for the peer, from DNS, TLS or HTTP records.",
}
_NEVER_NULL = ("id", "ts", "host", "peer", "anomaly")


def _event_field(name: str, dtype: pl.DataType) -> dict[str, Any]:
    if dtype.is_numeric():
        kind = "integer" if dtype.is_integer() else "number"
    else:
        kind = "boolean" if dtype == pl.Boolean else "string"
    field = {"type": kind if name in _NEVER_NULL else [kind, "null"], "description": _EVENT_FIELDS[name]}
    return field | {"format": "date-time"} if dtype.is_temporal() else field


def _event() -> dict[str, Any]:
    return {
        "title": "rhowatch event record",
        "description": "One scored flow, as on the alerts topic and in --events.",
        "type": "object",
        "required": list(_NEVER_NULL),
        "properties": {name: _event_field(name, dtype) for name, dtype in events.SCHEMA.items()},
    }


def _incident() -> dict[str, Any]:
    return {
        "title": "rhowatch incident record",
        "description": "An incident, as on the incidents topic and in --incidents.",
        **msgspec.json.schema(feed.Incident),
    }


def _story() -> dict[str, Any]:
    description = "A story, as from `rhowatch stories --json` and the console's API."
    return {"title": "rhowatch story record", "description": description, **msgspec.json.schema(Story)}


def files() -> dict[Path, str]:
    schemas = {"flow": RECORD_SCHEMA, "event": _event(), "incident": _incident(), "story": _story()}
    dialect = {"$schema": RECORD_SCHEMA["$schema"]}
    return {
        FOLDER / f"{name}.json": json.dumps(dialect | schema, indent=2, ensure_ascii=False) + "\n"
        for name, schema in schemas.items()
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, encoding="utf-8")
