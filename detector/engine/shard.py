"""A shard: the state of the hosts that hash to it. It is a function of its log and the baselines."""

from collections import Counter
from collections.abc import Iterator
from typing import IO, NamedTuple

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import replace

from detector.config.detection import DetectionSettings
from detector.engine import export
from detector.engine.events import events_of
from detector.engine.log import LogEntry
from detector.engine.network import Baseline, Knowledge, Order, Share
from detector.engine.sheet import Sheet
from detector.engine.storage import FixedSettings, Reader, StateError, Writer
from detector.incidents.ledger import Book, Ledger
from detector.incidents.rollup import RollUp
from detector.incidents.scanning import ProbeCounter
from detector.records.commands import Command, Rebase, Suppress, Undo, Verdict
from detector.records.incident import Change, Incident
from detector.records.status import Counters
from detector.signals.density import profile_for
from stream_features.features import Windows
from stream_features.kernels import kernel
from stream_features.packing import key_of_host

_WINDOWS, _HABITS, _INCIDENTS = 0.7, 0.15, 0.15  # of the memory
_REMEMBERED_COMMANDS = 10_000


class Outcome(NamedTuple):
    events: pl.DataFrame
    changes: list[Change]
    share: bytes | None


class Header(msgspec.Struct):
    """All of a shard's state that is not arrays."""

    number: int
    epoch: int = 0
    clock: int = 0
    book: Book = msgspec.field(default_factory=Book)
    roll_up: RollUp = msgspec.field(default_factory=RollUp)
    orders: list[Order] = []
    command_ids: list[str] = []


class Shard:
    def __init__(self, detection: DetectionSettings, number: int, header: Header | None = None) -> None:
        self._detection, self._profile = detection, profile_for(detection)
        self._header = header or Header(number)
        budget = (detection.memory_mb << 20) / detection.shards
        self._windows = Windows(self._profile.lengths, int(budget * _WINDOWS))
        self._learner = self._profile.learner(int(budget * _HABITS))
        self._ledger = Ledger(detection, self._learner, int(budget * _INCIDENTS), self._header.book)
        self._probes = ProbeCounter()
        self._totals = np.zeros(4, np.int64)  # flows, scored, flagged, late

    @property
    def epoch(self) -> int:
        """Of the next entry."""
        return self._header.epoch

    @property
    def rule_ids(self) -> list[str]:
        return [rule.id for rule in self._ledger.orders.suppressions]

    def process(self, entry: LogEntry, baseline: Baseline) -> Outcome:
        """Takes one entry through every stage. The engine runs the same stages over all shards at once."""
        if not entry.epoch == baseline.epoch == self.epoch:
            raise ValueError(
                f"a shard at epoch {self.epoch} got entry {entry.epoch} and baseline {baseline.epoch}"
            )
        changes = [change for command in entry.commands for change in self.obey(command, baseline)]
        sheet = Sheet(entry.flows, entry.records, len(self._profile.lengths))
        if len(rows := np.arange(len(entry.records))):
            self.place(sheet, rows, baseline)
            sheet.score(slice(None), baseline)
            changes += [change for _, change in self.gather(sheet, rows, baseline)]
        share = None
        if entry.end_clock is not None:
            share, closing = self.end_epoch(entry.end_clock, baseline)
            changes += closing
        return Outcome(events_of(sheet, self._profile.lengths, self.rule_ids), changes, share)

    def place(self, sheet: Sheet, rows: np.ndarray, baseline: Baseline) -> None:
        self._windows.update(sheet.records, rows, sheet.features)
        self._learner.place(
            sheet.records, rows, sheet.features, sheet.points, baseline.reference, baseline.stage
        )
        self._probes.count(sheet.records, rows)

    def gather(
        self, sheet: Sheet, rows: np.ndarray, baseline: Baseline, brief: bool = False
    ) -> list[tuple[int, Change]]:
        if not _count(self._totals, rows, sheet.features, sheet.scores):
            return []
        arrays = (sheet.records, sheet.features, sheet.points, sheet.reach, sheet.scores)
        return list(
            self._ledger.gather(
                sheet.flows, rows, arrays, baseline.reference, baseline.stage.provisional, brief
            )
        )

    def end_epoch(self, clock: int, baseline: Baseline) -> tuple[bytes, list[Change]]:
        header = self._header
        held, changes = self._ledger.end_epoch(clock, baseline.reference)
        offers = self._learner.end_epoch(clock, held, baseline.reference, baseline.stage)
        self._windows.tidy(clock)
        census = self._learner.census() if baseline.version_due else None
        share = Share(clock, bytearray(offers.tobytes()), census, self._probes.end_epoch(), header.orders)
        header.epoch, header.clock, header.orders = header.epoch + 1, clock, []
        return msgspec.msgpack.encode(share), changes + self._roll_up(baseline)

    def obey(self, command: Command, baseline: Baseline) -> list[Change]:
        header = self._header
        if command.id in header.command_ids:
            return []
        header.command_ids = [*header.command_ids[-_REMEMBERED_COMMANDS:], command.id]
        changes = []
        match command:
            case Suppress():
                changes = self._ledger.suppress(command, baseline.reference)
            case Verdict() if self._concerns(command):
                changes = self._ledger.judge(command)
            case Undo():
                changes = self._ledger.undo(command.target, baseline.reference)
            case Rebase():
                self._rebase(command)
        return changes + self._roll_up(baseline)

    def _concerns(self, verdict: Verdict) -> bool:
        if (case := self._header.roll_up.case) and case.incident.id == verdict.incident:
            return True
        return key_of_host(verdict.host, verdict.site) % self._detection.shards == self._header.number

    def _rebase(self, command: Rebase) -> None:
        order = Order(command.action)
        if command.action in ("reset", "import"):
            self._learner.forget()
        if command.action == "import":
            imported = export.unpack(command.exported)
            order.imported = imported.knowledge
            self._learner.adopt(
                imported.habits, self._header.number, self._header.clock - imported.knowledge.clock
            )
        if self._header.number == 0:
            self._header.orders.append(order)

    def _roll_up(self, baseline: Baseline) -> list[Change]:
        if self._header.number or baseline.stage.learning:
            return []
        return self._header.roll_up.follow(
            baseline.knowledge.probes, self._ledger.orders, baseline.stage.provisional, self._profile.min_pts
        )

    def incidents(self, baseline: Baseline) -> list[Incident]:
        case = self._header.roll_up.case
        return self._ledger.incidents(baseline.reference) + ([case.incident] if case else [])

    def counters(self) -> Counters:
        flows, scored, flagged, late = self._totals.tolist()
        severities = Counter(self._ledger.open_severities())
        if (case := self._header.roll_up.case) and case.incident.status == "open":
            severities[case.incident.severity] += 1
        return Counters(
            flows=flows,
            scored=scored,
            flagged=flagged,
            late=late,
            hosts=self._windows.hosts,
            evicted=self._windows.evicted,
            unraised=self._ledger.unraised(),
            open_incidents=dict(severities),
        )

    def early_census(self) -> bytearray:
        return self._learner.census(early=True)

    def habits(self) -> bytes:
        return self._learner.export()

    def save(self, file: IO[bytes], baseline: Baseline) -> None:
        writer = Writer(file, "shard")
        writer.value((FixedSettings.of(self._detection), baseline.knowledge))
        self.write(writer)

    @classmethod
    def load(cls, file: IO[bytes], detection: DetectionSettings, number: int) -> tuple["Shard", Baseline]:
        reader = Reader(file, "shard")
        layout, knowledge = reader.value(tuple[FixedSettings, Knowledge])
        layout.require(detection)
        return cls.read(reader, detection, number), Baseline(knowledge, profile_for(detection))

    def write(self, writer: Writer) -> None:
        writer.value(replace(self._header, book=self._ledger.book()))
        writer.arrays(self._stored_parts())

    @classmethod
    def read(cls, reader: Reader, detection: DetectionSettings, number: int) -> "Shard":
        header = reader.value(Header)
        if header.number != number:
            raise StateError(f"the state is corrupt: shard {header.number} stands where {number} belongs")
        shard = cls(detection, number, header)
        reader.arrays(shard._stored_parts())
        return shard

    def _stored_parts(self) -> Iterator[np.ndarray]:
        yield self._totals
        for part in (self._windows, self._learner, self._ledger, self._probes):
            yield from part.stored_parts()


@kernel
def _count(totals: np.ndarray, rows: np.ndarray, features: np.ndarray, scores: np.ndarray) -> int:
    """Returns how many of the rows are flagged."""
    before = totals[2]
    totals[0] += len(rows)
    for row in rows:
        totals[1] += scores[row].rho >= 0
        totals[2] += scores[row].anomaly
        totals[3] += features[row, 0].late
    return totals[2] - before
