"""Stamps flows with the stream's clock, cuts them into epochs, and deals them out to the shards."""

import hashlib
import io
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from detector.config.detection import DetectionSettings, SuppressionRule
from detector.engine import export, formats, storage
from detector.engine.log import SHOWN, LogEntry
from detector.engine.storage import FixedSettings, take
from detector.records.commands import Command, Configure, Logged, Rebase, Suppress, Verdict
from detector.records.incident import Asset
from detector.signals.base import EPOCH
from detector.signals.density.muting import compile_rules
from detector.signals.density.rulings import rulings_of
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
    commands: tuple[Logged, ...] = ()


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
        self._position = _Position()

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
        steps.append(Step(self._position.epoch, slice(first, flows.height)))
        shown = pl.DataFrame([flows[name] for name in SHOWN])
        return Routed(self._detection.shards, steps, shown, self._packer.pack(flows, clocks, nows), rejected)

    def command(self, command: Command) -> Routed:
        """Refuses a command that a shard could not carry out, so that none ever enters a log."""
        self._check(command)
        nothing = slice(0, 0)
        steps = [Step(self._position.epoch, nothing, commands=(command,))]
        if isinstance(command, Rebase):
            # The network stage hears of it two epochs later, so those two pass now.
            steps += [self._close(nothing, int(self._clock["clock"][0])) for _ in range(2)]
        return Routed(self._detection.shards, steps)

    def configure(self, assets: dict[str, Asset]) -> Routed:
        """Tells the shards of a changed asset list, or of changed suppressions in the settings."""
        position, rules = self._position, [rule.model_dump() for rule in self._detection.suppress]
        digest = hashlib.sha256(msgspec.json.encode([assets, rules])).hexdigest() if assets or rules else ""
        if digest == position.configured:
            return Routed(self._detection.shards, [])
        position.configured, position.configurations = digest, position.configurations + 1
        command = Configure(id=f"configuration-{position.configurations}", assets=assets)
        return Routed(self._detection.shards, [Step(position.epoch, slice(0, 0), commands=(command,))])

    def _close(self, rows: slice, clock: int) -> Step:
        self._position.epoch += 1
        return Step(self._position.epoch - 1, rows, clock)

    def _check(self, command: Command) -> None:
        try:
            if isinstance(command, Rebase) and command.action == "import":
                export.unpack(command.exported, self._detection)
            elif isinstance(command, Suppress):
                SuppressionRule(
                    host=command.host,
                    peer=command.peer,
                    site=command.site,
                    port=command.port,
                    reason=command.reason,
                )
                compile_rules([command])
            elif isinstance(command, Verdict):
                key_of_host(command.host, command.site)
                rulings_of([command])
        except (ValueError, OverflowError) as error:
            cause = error.errors()[0]["msg"] if hasattr(error, "errors") else error
            raise UserError(f"cannot carry out the command {command.id}: {cause}") from None

    def state(self) -> bytes:
        file = io.BytesIO()
        head = {"settings": FixedSettings.of(self._detection), "position": self._position}
        storage.write(file, "router", (head | self._arrays()).items())
        return file.getvalue()

    def _arrays(self) -> dict[str, np.ndarray]:
        return {"clock": self._clock}

    @classmethod
    def restore(cls, state: bytes, detection: DetectionSettings) -> "Router":
        sections = dict(formats.read(io.BytesIO(state), "router"))
        take(sections, "settings", FixedSettings).require(detection)
        router = cls(detection)
        router._position = take(sections, "position", _Position)
        storage.fill(router._arrays(), sections)
        return router


class _Position(msgspec.Struct):
    epoch: int = 0
    configured: str = ""  # a digest of what the shards were last told
    configurations: int = 0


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
