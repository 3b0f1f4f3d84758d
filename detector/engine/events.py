"""The event record: one scored flow, the same in files and on Kafka."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from detector.engine.sheet import Sheet
from stream_features.features import NAMES, VIEWS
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
}
SCHEMA = pl.Schema(_COLUMNS)
_EMPTY = pl.DataFrame(schema=SCHEMA)
_PROTOCOLS = pl.Series([protocol_name(number) for number in range(256)])
_VIEWS = pl.Series(VIEWS)


def events_of(sheet: Sheet, lengths: Sequence[float], rule_ids: Sequence[str]) -> pl.DataFrame:
    if not len(sheet.scores):
        return _EMPTY.clone()
    flows, scores = sheet.flows, sheet.scores
    chosen = np.empty((len(NAMES), len(scores)), np.float32)
    _chosen_features(sheet.features, scores, chosen)
    columns = {name: pl.Series(values) for name, values in zip(NAMES, chosen, strict=True)}
    columns["endpoints"] = columns["endpoints"].cast(pl.Int32)
    learning = np.flatnonzero(scores["rho"] < 0)
    for name in ("rho", "distance", "p_value", "reference"):
        column = pl.Series(scores[name].copy())
        columns[name] = column.scatter(learning, None) if len(learning) else column
    view = pl.Series(scores["view_number"].astype(np.uint32))
    rule = pl.Series(scores["rule"].astype(np.uint32))
    columns |= {
        "ts": flows["start"].cast(SCHEMA["ts"]),
        "proto": _PROTOCOLS[flows["proto"].cast(pl.UInt32)],
        "anomaly": pl.Series(scores["anomaly"].copy()),
        "view": _VIEWS[view],
        "window": pl.Series(np.array(lengths, np.float32))[view],
        "suppressed_by": pl.Series([None, *rule_ids], dtype=pl.String)[rule],
    }
    return pl.DataFrame([columns[name].alias(name) if name in columns else flows[name] for name in SCHEMA])


@kernel
def _chosen_features(features: np.ndarray, scores: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(scores)):
        own = features[row, scores[row].view_number]
        out[0, row], out[1, row], out[2, row] = own.rate, own.entropy, own.gap_variance
        out[3, row], out[4, row] = own.endpoints, own.z


def to_ndjson(events: pl.DataFrame) -> bytes:
    file = io.BytesIO()
    events.write_ndjson(file)
    return file.getvalue()
