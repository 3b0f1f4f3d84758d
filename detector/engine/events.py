"""The event record: one scored flow, the same in files and on Kafka."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from detector.signals.batch import Batch
from stream_features.features import NAMES, VIEWS
from stream_features.flows import SECOND
from stream_features.kernels import kernel
from stream_features.services import protocol_name

_COLUMNS: dict[str, Any] = {
    "id": pl.String,
    "ts": pl.Datetime("us", "UTC"),
    "host": pl.String,
    "peer": pl.String,
    "port": pl.UInt16,
    "proto": pl.String,
    "site": pl.String,
    "rho": pl.Int32,
    "anomaly": pl.Boolean,
    "distance": pl.Float32,
    "p_value": pl.Float32,
    "view": pl.String,
    "window": pl.Float32,
    "rate": pl.Float32,
    "entropy": pl.Float32,
    "gap_variance": pl.Float32,
    "endpoints": pl.Int32,
    "z": pl.Float32,
    "reference": pl.Int32,
    "suppressed_by": pl.String,
    "src_port": pl.UInt16,
    "bytes_sent": pl.Int64,
    "bytes_received": pl.Int64,
    "uid": pl.String,
    "flow_id": pl.String,
    "community_id": pl.String,
    "duration": pl.Float64,
    "sensor": pl.String,
}
SCHEMA = pl.Schema(_COLUMNS)
_EMPTY = pl.DataFrame(schema=SCHEMA)
_PROTOCOLS = pl.Series("proto", [protocol_name(number) for number in range(256)])
_VIEWS = pl.Series("view", VIEWS)
_UNKNOWN_WHILE_LEARNING = ("rho", "distance", "p_value", "reference")


def events_of(batch: Batch, lengths: Sequence[float], rule_ids: Sequence[str]) -> pl.DataFrame:
    if not len(batch.scores):
        return _EMPTY.clone()
    flows, scores = batch.flows, batch.scores
    chosen = np.empty((len(NAMES), len(scores)), np.float32)
    _chosen_features(batch.features, scores, chosen)
    if batch.has_interim:  # their features were never written
        chosen[:, batch.records["interim"]] = 0
    numbers = dict(zip(NAMES, chosen, strict=True))
    numbers |= {name: scores[name].copy() for name in ("anomaly", *_UNKNOWN_WHILE_LEARNING)}
    numbers["endpoints"] = numbers["endpoints"].astype(np.int32)
    numbers["window"] = np.array(lengths, np.float32)[scores["view_number"]]
    columns = {column.name: column for column in flows.get_columns()}
    columns |= {name: pl.Series(name, values) for name, values in numbers.items()}
    if len(learning := np.flatnonzero(scores["rho"] < 0)):
        columns |= {name: columns[name].scatter(learning, None) for name in _UNKNOWN_WHILE_LEARNING}
    durations = batch.records["duration"]
    columns["duration"] = pl.Series("duration", durations / SECOND).scatter(
        np.flatnonzero(durations < 0), None
    )
    rules = pl.Series("suppressed_by", [None, *rule_ids], pl.String)
    columns |= {
        "ts": columns["start"].cast(SCHEMA["ts"]).alias("ts"),
        "proto": _PROTOCOLS[columns["proto"].cast(pl.UInt32)],
        "view": _VIEWS[pl.Series(scores["view_number"].astype(np.uint32))],
        "suppressed_by": rules[pl.Series(scores["rule"].astype(np.uint32))],
    }
    events = pl.DataFrame([columns[name] for name in _COLUMNS])
    return events.filter(~batch.records["interim"]) if batch.has_interim else events


@kernel
def _chosen_features(features: np.ndarray, scores: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(scores)):
        own = features[row, scores[row].view_number]
        out[0, row], out[1, row], out[2, row] = own.rate, own.entropy, own.gap_variance
        out[3, row], out[4, row] = own.endpoints, own.z


def to_json(rows: pl.DataFrame) -> list[bytes]:
    """The lines of `to_ndjson`, without its hand-over to another thread, which small batches would feel."""
    return rows.to_struct().struct.json_encode().cast(pl.Binary).to_list()


def to_ndjson(rows: pl.DataFrame) -> bytes:
    file = io.BytesIO()
    rows.write_ndjson(file)
    return file.getvalue()
