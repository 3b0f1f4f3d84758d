"""The event record: one scored flow, the same in files and on Kafka."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from detector.signals.batch import Batch
from stream_features.features import VIEWS
from stream_features.flows import SECOND
from stream_features.kernels import kernel
from stream_features.packing import makes_event
from stream_features.prefetch import later, prefetch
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
    "peer_name": pl.String,
}
SCHEMA = pl.Schema(_COLUMNS)
_EMPTY = pl.DataFrame(schema=SCHEMA)
_PROTOCOLS = pl.Series("proto", [protocol_name(number) for number in range(256)])
_VIEWS = pl.Series("view", VIEWS)
_REALS = ("rate", "entropy", "gap_variance", "z", "distance", "p_value", "window")
_WHOLES = ("endpoints", "rho", "reference", "anomaly", "view", "rule")
_UNKNOWN_WHILE_LEARNING = ("rho", "distance", "p_value", "reference")
NEVER_NULL = {"id", "ts", "host", "peer", *_REALS, *_WHOLES} - set(_UNKNOWN_WHILE_LEARNING)


def events_of(batch: Batch, lengths: Sequence[float], rule_ids: Sequence[str]) -> pl.DataFrame:
    if not len(batch.scores):
        return _EMPTY.clone()
    flows, names, rows = batch.flows, batch.names.of_flows(), np.arange(len(batch.scores))
    if batch.has_interim or not batch.only_flows:
        wanted = makes_event(batch.records)
        flows, names, rows = flows.filter(wanted), names.filter(wanted), rows[wanted]
    count = len(rows)
    reals, wholes = np.empty((len(_REALS), count), np.float32), np.empty((len(_WHOLES), count), np.int32)
    _fill_columns(rows, batch.features, batch.scores, np.array(lengths, np.float32), reals, wholes)
    durations = batch.records["duration"][rows] / SECOND
    numbers = dict(zip(_REALS, reals, strict=True)) | dict(zip(_WHOLES, wholes, strict=True))
    columns = {column.name: column for column in flows.get_columns()}
    columns |= {name: pl.Series(name, values) for name, values in numbers.items()}
    if len(learning := np.flatnonzero(numbers["rho"] < 0)):
        columns |= {name: columns[name].scatter(learning, None) for name in _UNKNOWN_WHILE_LEARNING}
    columns["duration"] = pl.Series("duration", durations).scatter(np.flatnonzero(durations < 0), None)
    rules = pl.Series("suppressed_by", [None, *rule_ids], pl.String)
    columns |= {
        "ts": columns["start"].cast(SCHEMA["ts"]).alias("ts"),
        "proto": _PROTOCOLS[columns["proto"].cast(pl.UInt32)],
        "view": _VIEWS[pl.Series(numbers["view"].view(np.uint32))],
        "suppressed_by": rules[pl.Series(numbers["rule"].view(np.uint32))],
        "anomaly": columns["anomaly"].cast(pl.Boolean),
        "peer_name": names,
    }
    return pl.DataFrame([columns[name] for name in _COLUMNS])


@kernel
def _fill_columns(
    rows: np.ndarray,
    features: np.ndarray,
    scores: np.ndarray,
    windows: np.ndarray,
    reals: np.ndarray,
    wholes: np.ndarray,
) -> None:
    """In the order of _REALS and _WHOLES, with the features of the view that was chosen."""
    for row, source in enumerate(rows):
        prefetch(features, later(rows, row, 32))
        score = scores[source]
        own = features[source, score.view_number]
        reals[0, row], reals[1, row], reals[2, row] = own.rate, own.entropy, own.gap_variance
        reals[3, row], reals[4, row], reals[5, row] = own.z, score.distance, score.p_value
        reals[6, row] = windows[score.view_number]
        wholes[0, row], wholes[1, row], wholes[2, row] = own.endpoints, score.rho, score.reference
        wholes[3, row], wholes[4, row], wholes[5, row] = score.anomaly, score.view_number, score.rule


def to_json(rows: pl.DataFrame) -> pa.LargeBinaryArray:
    """The lines of `to_ndjson`, without its hand-over to another thread, which small batches would feel."""
    return rows.to_struct().struct.json_encode().cast(pl.Binary).rechunk().to_arrow()


def to_ndjson(rows: pl.DataFrame) -> bytes:
    file = io.BytesIO()
    rows.write_ndjson(file)
    return file.getvalue()
