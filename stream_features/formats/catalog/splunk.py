"""Splunk's exports, with the names of its Network Traffic data model."""

from stream_features.flows import UNANSWERED
from stream_features.formats.candidates import Candidates
from stream_features.formats.catalog.plain import TABLE
from stream_features.formats.declaration import Format

_MODEL = dict(
    host="src_ip|src",
    peer="dest_ip|dest",
    proto="transport",  # its `protocol` is the layer below
    port="dest_port",
    src_port="src_port",
    bytes_sent="bytes_out",
    bytes_received="bytes_in",
    packets_sent="packets_out",
    packets_received="packets_in",
    duration="duration",
    application="app",
    sensor="dvc|host",
    action="action",
)


def _names(field: str) -> str:
    """The model's names, also as tstats prints them, then those of any table. `host` is the sensor here."""
    model = _MODEL[field].split("|") if field in _MODEL else []
    plain = [name for name in TABLE.names.get(field, []) if name != "host"]
    return "|".join(dict.fromkeys([*model, *(f"All_Traffic.{name}" for name in model), *plain]))


def _splunk(candidates: Candidates) -> None:
    stopped = candidates.cells.words("action", lambda action: action in ("blocked", "dropped"))
    candidates.outcome[stopped & (candidates.bytes_received <= 0)] = UNANSWERED


SPLUNK = Format(
    "splunk",
    {field: _names(field) for field in [*TABLE.fields, *_MODEL]}
    | {"start": TABLE.fields["start"] + "|_time"},
    marks=("_time", "result._time"),
    signs=("_time",),
    wrappers=("result",),
    rules=_splunk,
    spreadsheet_days=False,
)
