"""The router, every shard and the network stage in one process."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby, islice
from operator import itemgetter
from typing import IO, NamedTuple

import numpy as np
import polars as pl
from msgspec.structs import replace

from detector.config.detection import DetectionSettings
from detector.engine import export, formats, outlook, storage
from detector.engine.network import Network, StoredNetwork
from detector.engine.routed import Routed, Step
from detector.engine.router import Router
from detector.engine.shard import Shard
from detector.engine.storage import take
from detector.records.commands import Command, Recall
from detector.records.hunt import HuntRow
from detector.records.incident import Asset, Change, Incident
from detector.records.status import EngineStatus, total
from detector.signals.batch import Batch
from detector.signals.indicators.matching import Indicators
from detector.signals.links.hunt import hunt
from stream_features.errors import StateError
from stream_features.rows import joined

Observer = Callable[[pl.DataFrame, Batch, pl.DataFrame], None]
_WORTH_THREADS = 8192  # flows in a step
_FLOWS_A_CHANGE = 200  # that take as long. Explaining is Python, which threads only slow down.


class Result(NamedTuple):
    events: pl.DataFrame  # in input order, but for flows that waited for more records
    rejected: pl.DataFrame
    changes: list[Change]
    skipped: dict[str, int]  # records that are no flows of their own
    batch: Batch


class Engine:
    """Turns batches of flows into events and changes to incidents, with no I/O and no wall clock.

    The same flows in the same order give the same results, wherever batches are cut, however many threads
    run, and across `save` and `load`. `observe(flows, batch, events)` sees each batch's working.
    """

    def __init__(
        self, detection: DetectionSettings, threads: int = 1, observe: Observer | None = None
    ) -> None:
        self.detection, self._observe = detection, observe
        self._pool = ThreadPoolExecutor(threads) if threads > 1 else None
        self._router = Router(detection)
        self._shards = [Shard(detection, number) for number in range(detection.shards)]
        self._network = Network.of(detection)
        self._summaries: list[bytes] = []  # of the last epoch that ended
        self._changes = 0  # in the last step

    @property
    def learning(self) -> bool:
        return self._network.stage.learning

    @property
    def waiting(self) -> int:
        """The flows that wait for more of their records."""
        return self._router.waiting

    def doubts(self) -> list[str]:
        return self._router.doubts()

    def be_brief(self) -> None:
        """From now on an open incident is explained anew only once an epoch. Its final state is the same."""
        for shard in self._shards:
            shard.signals.brief = True

    def process(self, flows: pl.DataFrame) -> Result:
        return self._result(self._router.route(flows))

    def wait(self) -> Result:
        """A minute has passed without a record."""
        return self._result(self._router.wait())

    def flush(self) -> Result:
        """Ends the flows that wait for more records, as the input has ended."""
        return self._result(self._router.flush())

    def _result(self, routed: Routed) -> Result:
        batch, changes = self._run(routed)
        events = self._shards[0].events(batch)  # they all have the same rules
        if self._observe:
            self._observe(routed.whole, batch, events)
        return Result(events, routed.rejected, changes, routed.skipped, batch)

    def apply(self, command: Command | Recall) -> list[Change]:
        return self._run(self._router.command(command))[1]

    def configure(self, assets: dict[str, Asset]) -> list[Change]:
        """Brings open incidents into line with the asset list, and with the suppressions in the settings."""
        return self._run(self._router.configure(assets))[1]

    def watch(self, indicators: Indicators) -> None:
        """Replaces the indicators for all later flows. They are no part of what `save` stores."""
        self._router.watch(indicators)

    def _run(self, routed: Routed) -> tuple[Batch, list[Change]]:
        batch = self._shards[0].new_batch(routed.flows, routed.records)
        return batch, [
            change for step in routed.steps for change in self._step(batch, step, routed.deal(step))
        ]

    def _step(self, batch: Batch, step: Step, dealt: list[np.ndarray]) -> list[Change]:
        def work(shard: Shard, rows: np.ndarray) -> tuple[list[tuple[int, Change]], bytes | None]:
            return shard.step(step.commands, batch, rows, step.end_clock, self._network)

        worth_threads = step.rows.stop - step.rows.start >= _WORTH_THREADS + _FLOWS_A_CHANGE * self._changes
        done = list((self._pool.map if self._pool and worth_threads else map)(work, self._shards, dealt))
        self._changes = sum(len(changes) for changes, _ in done)
        if step.end_clock is not None:
            self._network = self._network.advance(self._summaries)
            self._summaries = [summary for _, summary in done if summary]
        return [
            change
            for _, change in sorted((pair for changes, _ in done for pair in changes), key=itemgetter(0))
        ]

    def incidents(self) -> list[Incident]:
        """Those that are live or could still reopen, as they stand now."""
        return outlook.incidents(self._shards, self._network, self._summaries)

    def hunt(self, limit: int | None = None) -> Iterator[HuntRow]:
        """Every link that has lasted, highest score first."""
        return hunt([shard.for_hunt() for shard in self._shards], limit)

    def status(self) -> EngineStatus:
        counters = total(shard.counters() for shard in self._shards)
        baseline = self._network.status()
        if baseline.learning:  # a capture too short to learn from can still show who stands out
            census = joined([shard.density.early_census() for shard in self._shards])
            reference = self._network.baseline.reference(self._shards[0].density.profile)
            baseline = replace(baseline, review=reference.review(census))
        return EngineStatus(
            baseline=baseline, counters=counters, sensors=self._router.sensors(), waiting=self.waiting
        )

    def export(self) -> bytes:
        return export.pack(self.detection, self._network, [shard.learned() for shard in self._shards])

    def save(self, file: IO[bytes]) -> None:
        head = {
            "router": self._router.state(),
            "network": self._network.stored(),
            "summaries": self._summaries,
        }
        shards = [
            (f"{n}/{name}", part) for n, shard in enumerate(self._shards) for name, part in shard.sections()
        ]
        storage.write(file, "engine", [*head.items(), *shards])

    @classmethod
    def load(cls, file: IO[bytes], detection: DetectionSettings, threads: int = 1) -> "Engine":
        engine, sections = cls(detection, threads), formats.read(file, "engine", detection)
        head = dict(islice(sections, 3))
        engine._router = Router.restore(take(head, "router", bytes), detection)
        engine._network = Network.of(detection, take(head, "network", StoredNetwork))
        engine._summaries = take(head, "summaries", list[bytes])
        # One shard at a time, so that the whole state is never in memory twice.
        engine._shards = [
            Shard.restore({name.partition("/")[2]: part for name, part in own}, detection, number)
            for number, (_, own) in enumerate(groupby(sections, lambda section: section[0].partition("/")[0]))
        ]
        if len(engine._shards) != detection.shards:
            raise StateError("the state is corrupt: it lacks a shard")
        return engine
