"""One entry in a shard's log."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np
import polars as pl

from detector.engine import formats
from detector.records.commands import Logged
from stream_features.packing import FLOW
from stream_features.rows import Rows, joined

# What events and incidents show of a flow. The rest of it travels as a FLOW record.
SHOWN = (
    "id",
    "start",
    "host",
    "peer",
    "proto",
    "port",
    "site",
    "src_port",
    "bytes_sent",
    "bytes_received",
    "uid",
    "flow_id",
    "community_id",
    "sensor",
)
NAMED = ("peer_name", "answers")  # and these too, in a batch in which some row gives a name


class _Wire(msgspec.Struct, array_like=True):
    epoch: int
    end_clock: int | None
    commands: list[Logged]
    records: Rows
    flows: bytes


_WIRE = msgspec.msgpack.Decoder(_Wire)


@dataclass(frozen=True)
class LogEntry:
    """Commands, then flows, then perhaps the end of the epoch."""

    epoch: int
    flows: pl.DataFrame = field(default_factory=pl.DataFrame)  # the SHOWN columns, unless it is empty
    records: np.ndarray = field(default_factory=lambda: np.zeros(0, FLOW))
    end_clock: int | None = None
    commands: list[Logged] = field(default_factory=list)

    @property
    def closes(self) -> bool:
        return self.end_clock is not None

    def encode(self) -> bytes:
        flows = (
            self.flows.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest())
            if len(self.records)
            else None
        )
        wire = _Wire(
            self.epoch,
            self.end_clock,
            self.commands,
            Rows.of(self.records),
            flows.getvalue() if flows else b"",
        )
        return formats.message(wire)

    @classmethod
    def decode(cls, data: bytes) -> "LogEntry":
        wire = _WIRE.decode(formats.log_entry_body(data))
        flows = pl.read_ipc_stream(io.BytesIO(wire.flows)) if wire.flows else pl.DataFrame()
        if flows.width and "sensor" not in flows.columns:  # version 1
            flows = flows.with_columns(sensor=pl.lit(None, pl.String))
        return cls(wire.epoch, flows, wire.records.read(FLOW), wire.end_clock, wire.commands)

    @classmethod
    def join(cls, entries: Sequence["LogEntry"]) -> "LogEntry":
        """Consecutive entries of one epoch as one. Only the first may hold commands."""
        first, *rest = entries
        if not rest:
            return first
        if any(entry.commands or entry.epoch != first.epoch for entry in rest):
            raise ValueError("only entries of one epoch, with no commands between them, can be joined")
        flows = [entry.flows for entry in entries if len(entry.records)]
        records = joined([entry.records for entry in entries])
        return cls(
            first.epoch,
            pl.concat(flows, how="diagonal") if flows else first.flows,  # only some have indicators' hits
            records,
            rest[-1].end_clock,
            first.commands,
        )
