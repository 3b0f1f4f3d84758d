"""The router, every shard and the baseline in one process."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import IO, NamedTuple

import numpy as np
import polars as pl
from msgspec.structs import replace

from detector.config.detection import DetectionSettings
from detector.engine import export
from detector.engine.events import events_of
from detector.engine.network import Baseline, Knowledge
from detector.engine.router import Routed, Router, Step
from detector.engine.shard import Shard
from detector.engine.sheet import Sheet
from detector.engine.storage import Reader, Writer
from detector.records.commands import Command
from detector.records.incident import Change, Incident
from detector.records.status import EngineStatus, total

Observer = Callable[[pl.DataFrame, Sheet, pl.DataFrame], None]
_WORTH_THREADS = 8192  # flows in a step


class Result(NamedTuple):
    events: pl.DataFrame  # in input order
    rejected: pl.DataFrame
    changes: list[Change]


class Engine:
    """Turns batches of flows into events and changes to incidents, with no I/O and no wall clock.

    The same flows in the same order give the same results, wherever batches are cut, however many threads
    run, and across `save` and `load`. `observe(flows, sheet, events)` sees each batch's working.
    """

    def __init__(
        self, detection: DetectionSettings, threads: int = 1, observe: Observer | None = None
    ) -> None:
        self._observe = observe
        self._pool = ThreadPoolExecutor(threads) if threads > 1 else None
        self._router = Router(detection)
        self._shards = [Shard(detection, number) for number in range(detection.shards)]
        self._baseline = Baseline.initial(detection)
        self._shares: list[bytes] = []  # of the last epoch that ended

    @property
    def learning(self) -> bool:
        return self._baseline.stage.learning

    def process(self, flows: pl.DataFrame, brief: bool = False) -> Result:
        """With `brief`, an open incident's changes wait for the epoch's end. Its final state is the same."""
        routed = self._router.route(flows)
        sheet, changes = self._run(routed, brief)
        events = events_of(sheet, self._baseline.profile.lengths, self._shards[0].rule_ids)
        if self._observe:
            kept = flows.filter(~pl.int_range(pl.len()).is_in(routed.rejected["index"].implode()))
            self._observe(kept, sheet, events)
        return Result(events, routed.rejected, changes)

    def apply(self, command: Command) -> list[Change]:
        return self._run(self._router.command(command))[1]

    def _run(self, routed: Routed, brief: bool = False) -> tuple[Sheet, list[Change]]:
        sheet = Sheet(routed.flows, routed.records, len(self._baseline.profile.lengths))
        changes = []
        for step in routed.steps:
            for command in step.commands:
                changes += [
                    change for shard in self._shards for change in shard.obey(command, self._baseline)
                ]
            if step.rows.stop > step.rows.start:
                changes += self._score(sheet, step, routed.deal(step), brief)
            if step.end_clock is not None:
                ends = [shard.end_epoch(step.end_clock, self._baseline) for shard in self._shards]
                changes += [change for _, closing in ends for change in closing]
                self._baseline, self._shares = (
                    self._baseline.advance(self._shares),
                    [share for share, _ in ends],
                )
        return sheet, changes

    def _score(self, sheet: Sheet, step: Step, dealt: list[np.ndarray], brief: bool) -> list[Change]:
        baseline = self._baseline
        work = [(shard, rows) for shard, rows in zip(self._shards, dealt, strict=True) if len(rows)]
        each = self._pool.map if self._pool and step.rows.stop - step.rows.start >= _WORTH_THREADS else map
        list(each(lambda job: job[0].place(sheet, job[1], baseline), work))
        sheet.score(step.rows, baseline)
        found = [pair for shard, rows in work for pair in shard.gather(sheet, rows, baseline, brief)]
        return [change for _, change in sorted(found, key=lambda pair: pair[0])]

    def incidents(self) -> list[Incident]:
        """Those that are live or could still reopen, as they stand now."""
        return [incident for shard in self._shards for incident in shard.incidents(self._baseline)]

    def status(self) -> EngineStatus:
        counters = total(shard.counters() for shard in self._shards)
        baseline = self._baseline.status()
        if baseline.learning:  # a capture too short to learn from can still show who stands out
            census = bytearray().join(shard.early_census() for shard in self._shards)
            baseline = replace(baseline, review=self._baseline.reference.review(census))
        return EngineStatus(baseline=baseline, counters=counters)

    def export(self) -> bytes:
        return export.pack(self._baseline, [shard.habits() for shard in self._shards])

    def save(self, file: IO[bytes]) -> None:
        writer = Writer(file, "engine")
        writer.value((self._router.state(), self._baseline.knowledge, self._shares))
        for shard in self._shards:
            shard.write(writer)

    @classmethod
    def load(cls, file: IO[bytes], detection: DetectionSettings, threads: int = 1) -> "Engine":
        reader = Reader(file, "engine")
        engine = cls(detection, threads)
        router, knowledge, engine._shares = reader.value(tuple[bytes, Knowledge, list[bytes]])
        engine._router = Router.restore(router, detection)
        engine._baseline = Baseline(knowledge, engine._baseline.profile)
        engine._shards = [Shard.read(reader, detection, number) for number in range(detection.shards)]
        return engine
