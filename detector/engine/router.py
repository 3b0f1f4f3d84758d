"""Stamps flows with the stream's clock, cuts them into epochs, and deals them out to the shards."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from detector.config.detection import DetectionSettings, SuppressionRule
from detector.engine import export
from detector.engine.log import SHOWN, LogEntry
from detector.engine.storage import FixedSettings, Reader, Writer
from detector.incidents.orders import Orders
from detector.records.commands import Command, Rebase, Suppress, Verdict
from detector.signals.density.profile import EPOCH
from stream_features.clock import CLOCK, REJECTED, stamp
from stream_features.errors import UserError
from stream_features.packing import FLOW, Packer, key_of_host

_NONE_REJECTED = pl.DataFrame(
    schema={"id": pl.String, "reason": pl.String, "detail": pl.String, "index": pl.UInt32}
)


class Step(NamedTuple):
    """The part of a batch that lies in one epoch."""

    epoch: int
    rows: slice
    end_clock: int | None = None
    commands: tuple[Command, ...] = ()


@dataclass(frozen=True)
class Routed:
    shards: int
    steps: list[Step]
    flows: pl.DataFrame = field(default_factory=pl.DataFrame)
    records: np.ndarray = field(default_factory=lambda: np.zeros(0, FLOW))
    rejected: pl.DataFrame = field(default_factory=_NONE_REJECTED.clone)

    def deal(self, step: Step) -> list[np.ndarray]:
        """Each shard's rows, in input order."""
        owners = (self.records["host"][step.rows] % np.uint64(self.shards)).astype(np.uint8)
        rows = np.argsort(owners, kind="stable") + step.rows.start
        ends = np.cumsum(np.bincount(owners, minlength=self.shards)).tolist()
        return [rows[first:end] for first, end in zip([0, *ends], ends, strict=False)]

    def log_entries(self) -> list[tuple[int, LogEntry]]:
        return [entry for step in self.steps for entry in self._entries(step)]

    def _entries(self, step: Step) -> Iterator[tuple[int, LogEntry]]:
        dealt = self.deal(step)
        order = np.concatenate(dealt)
        flows = self.flows[order] if len(order) else self.flows
        records, first = self.records.take(order), 0
        for shard, rows in enumerate(dealt):
            if len(rows) or step.commands or step.end_clock is not None:
                own = flows.slice(first, len(rows)), records[first : first + len(rows)]
                yield shard, LogEntry(step.epoch, *own, step.end_clock, list(step.commands))
            first += len(rows)


class Router:
    def __init__(self, detection: DetectionSettings) -> None:
        self._detection = detection
        self._packer = Packer(detection.home)
        self._clock = np.zeros(1, CLOCK)
        self._epoch = 0

    def route(self, flows: pl.DataFrame) -> Routed:
        before = int(self._clock["clock"][0])
        clocks, nows = np.empty((2, flows.height), np.int64)
        stamp(self._clock, flows["start"].to_numpy(writable=True), clocks, nows)
        rejected = _NONE_REJECTED
        if not (kept := clocks != REJECTED).all():
            rejected = _rejections(flows, nows, np.flatnonzero(~kept))
            flows, clocks, nows = flows.filter(kept), clocks[kept], nows[kept]
        steps, first = [], 0
        for end in np.flatnonzero(np.diff(clocks // EPOCH, prepend=before // EPOCH)).tolist():
            steps.append(self._close(slice(first, end), int(clocks[end])))
            first = end
        steps.append(Step(self._epoch, slice(first, flows.height)))
        shown = pl.DataFrame([flows[name] for name in SHOWN])
        return Routed(self._detection.shards, steps, shown, self._packer.pack(flows, clocks, nows), rejected)

    def command(self, command: Command) -> Routed:
        """Refuses a command that a shard could not carry out, so that none ever enters a log."""
        self._check(command)
        nothing = slice(0, 0)
        steps = [Step(self._epoch, nothing, commands=(command,))]
        if isinstance(command, Rebase):
            # The baseline hears of it two epochs later, so those two pass now.
            steps += [self._close(nothing, int(self._clock["clock"][0])) for _ in range(2)]
        return Routed(self._detection.shards, steps)

    def _close(self, rows: slice, clock: int) -> Step:
        self._epoch += 1
        return Step(self._epoch - 1, rows, clock)

    def _check(self, command: Command) -> None:
        try:
            if isinstance(command, Rebase) and command.action == "import":
                export.unpack(command.exported, self._detection)
            elif isinstance(command, Suppress):
                SuppressionRule(
                    host=command.host, peer=command.peer, port=command.port, reason=command.reason
                )
                Orders((), [command])
            elif isinstance(command, Verdict):
                key_of_host(command.host, command.site)
                for ruling in Orders((), [command]).rulings():
                    if ruling.levels and not (len(ruling.levels) == 5 and np.isfinite(ruling.levels).all()):
                        raise ValueError("a reason has five finite levels")
                    np.uint32(ruling.service)
        except (ValueError, OverflowError) as error:
            cause = error.errors()[0]["msg"] if hasattr(error, "errors") else error
            raise UserError(f"cannot carry out the command {command.id}: {cause}") from None

    def state(self) -> bytes:
        file = io.BytesIO()
        Writer(file, "router").value(
            _Stored(FixedSettings.of(self._detection), self._epoch, self._clock.tobytes())
        )
        return file.getvalue()

    @classmethod
    def restore(cls, state: bytes, detection: DetectionSettings) -> "Router":
        stored = Reader(io.BytesIO(state), "router").value(_Stored)
        stored.layout.require(detection)
        router = cls(detection)
        router._epoch, router._clock = stored.epoch, np.frombuffer(stored.clock, CLOCK).copy()
        return router


class _Stored(msgspec.Struct):
    layout: FixedSettings
    epoch: int
    clock: bytes


def _rejections(flows: pl.DataFrame, nows: np.ndarray, rows: np.ndarray) -> pl.DataFrame:
    far = pl.DataFrame(
        {"id": flows["id"][rows], "start": flows["start"][rows], "now": nows[rows], "index": rows}
    )
    start, now = (pl.col(name).cast(pl.Datetime("us")).dt.date() for name in ("start", "now"))
    return far.select(
        "id",
        reason=pl.lit("far_from_clock"),
        detail=pl.format("it starts on {}, more than a year from the stream's {}", start, now),
        index=pl.col("index").cast(pl.UInt32),
    )
