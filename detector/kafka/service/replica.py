"""A shard in memory, and how to rebuild it: load its snapshot, then replay its log to its checkpoint."""

import asyncio
import io
from collections import deque
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Self

import msgspec
from aiokafka import TopicPartition

from detector.config.detection import DetectionSettings
from detector.engine import LogEntry, Network, Outcome, Shard
from detector.kafka.client.pieces import Joiner, label
from detector.kafka.client.reader import Cursor, RecordWaiter
from detector.kafka.service.checkpoint import Manifest, ShardCheckpoint
from detector.kafka.service.context import Context
from detector.kafka.service.networks import Networks
from detector.records.incident import Change
from stream_features.errors import UserError
from stream_features.kernel_cache import sources_digest

_FETCH_BYTES = 2**20  # compressed, so some tens of thousands of flows
_FLOWS_A_STEP = 20_000
_WRITER = "written_by"  # stands among a snapshot's settings


@dataclass(frozen=True)
class Entry:
    """One entry of the log."""

    payload: bytes
    arrived: int  # the Kafka timestamp of the oldest input that was routed with it
    next_position: int


@dataclass(frozen=True)
class Step:
    """What came of one or more entries in a row."""

    outcome: Outcome
    epoch: int
    flows: int
    arrived: int


class Replica:
    def __init__(
        self,
        context: Context,
        networks: Networks,
        number: int,
        detection: DetectionSettings,
        state: tuple[Shard, Network],
        position: int,
    ) -> None:
        self._context = context
        self._networks = networks
        self.number = number
        self.shard, self.network = state
        self.position = position  # in the log: all before it is in the shard
        self.cursor = Cursor(TopicPartition(context.topics.routed, number), position)
        self.entries: deque[Entry] = deque()
        # Other code wrote its snapshot, so the replay may have found what that code never published.
        self.upgraded = False
        self.doubtful: list[Change] = []
        self._joiner = Joiner()
        self._settings = detection.model_dump_json().encode()
        self._upcoming = networks.after(number, self.network, self._settings)

    @classmethod
    async def new(cls, context: Context, networks: Networks, number: int) -> Self:
        detection = context.settings.detection
        state = await context.compute(lambda: (Shard(detection, number), Network.of(detection)))
        return cls(context, networks, number, detection, state, 0)

    @classmethod
    async def restore(
        cls,
        context: Context,
        networks: Networks,
        number: int,
        saved: ShardCheckpoint,
        untotalled: Callable[[Step], None] = lambda _: None,
    ) -> Self:
        """As it was at the checkpoint, and under the settings of that time, as only they lead there.

        `untotalled` sees the steps whose totals are not yet in the history.
        """
        snapshot = await _read_snapshot(context, number, saved.snapshot)
        try:
            detection = DetectionSettings.from_stored(line := snapshot.readline())
        except ValueError:
            raise UserError(f"the snapshot of shard {number} is corrupt, or from a newer rhowatch") from None
        state = await context.compute(Shard.load, snapshot, detection, number)
        snapshot.close()
        replica = cls(context, networks, number, detection, state, saved.snapshot.position)
        replica.upgraded = msgspec.json.decode(line).get(_WRITER) != sources_digest()
        while replica.position < saved.position:
            if replica.entries and replica.entries[0].next_position <= saved.position:
                if replica.entries[0].next_position <= saved.totals_from:
                    step = await replica.step(until=saved.totals_from)
                else:
                    step = await replica.step(until=saved.position, then=untotalled)
                replica.doubtful += step.outcome.changes if replica.upgraded else []
            elif replica.cursor.position < saved.position:
                await replica.fetch()
            else:
                raise UserError(f"the log of shard {number} in {context.topics.routed} has been altered")
        return replica

    async def with_current_settings(self) -> Self:
        """Itself, if they are the ones that it has."""
        context, detection = self._context, self._context.settings.detection
        if detection.model_dump_json().encode() == self._settings:
            return self
        snapshot = await (await self.begin_snapshot())
        snapshot.readline()
        state = await context.compute(Shard.load, snapshot, detection, self.number)
        return type(self)(context, self._networks, self.number, detection, state, self.position)

    async def begin_snapshot(self) -> asyncio.Future[io.BytesIO]:
        """A line with the settings, then the shard and its network. The shard may go on meanwhile."""
        line = msgspec.json.encode(msgspec.json.decode(self._settings) | {_WRITER: sources_digest()})
        save, file = await self._context.compute(self.shard.saver, self.network), io.BytesIO()

        def pack() -> io.BytesIO:
            file.write(line + b"\n")
            save(file)
            file.seek(0)
            return file

        return asyncio.ensure_future(self._context.compute(pack))

    async def fetch(self, waiter: RecordWaiter | None = None) -> None:
        """With a waiter, it waits a few seconds for the log to grow."""
        if waiter:
            await waiter.fetch(self.cursor, _FETCH_BYTES)
        else:
            await self._context.reader.fetch([self.cursor], _FETCH_BYTES)
        for batch in self.cursor.batches():
            for record in batch:
                if whole := self._joiner.add(record.key, record.value):
                    self.entries.append(Entry(whole[1], int(whole[0] or 0), record.offset + 1))

    @property
    def needs_network(self) -> bool:
        return self.network.epoch != self.shard.epoch

    @property
    def can_step(self) -> bool:
        """Without waiting for the log or for other shards."""
        return bool(self.entries) and (not self.needs_network or self._upcoming.done())

    async def update_network(self) -> None:
        if self.needs_network:
            self.network = await asyncio.shield(self._upcoming)
            self._upcoming = self._networks.after(self.number, self.network, self._settings)

    async def step(self, until: float = float("inf"), then: Callable[[Step], None] = lambda _: None) -> Step:
        """Scores the next entries, up to the end of their epoch or the position `until` at most.

        `then` runs on the same thread, so that it does not queue behind the other shards' steps.
        """

        def work() -> Step:
            then(step := self._score(until))
            return step

        await self.update_network()
        return await self._context.compute_batch(sum(len(entry.payload) for entry in self.entries), work)

    def _score(self, until: float) -> Step:
        arrived, flows = self.entries[0].arrived, 0
        log_entries: list[LogEntry] = []
        while self.entries and self.position < until and flows < _FLOWS_A_STEP:
            log_entry = LogEntry.decode(self.entries[0].payload)
            if log_entries and log_entry.commands:
                break
            log_entries.append(log_entry)
            flows += len(log_entry.flows)
            self.position = self.entries.popleft().next_position
            if log_entry.closes:
                break
        return Step(
            self.shard.process(LogEntry.join(log_entries), self.network),
            log_entries[0].epoch,
            flows,
            arrived,
        )


async def _read_snapshot(context: Context, number: int, manifest: Manifest) -> io.BytesIO:
    file, expected = io.BytesIO(), 0
    cursor = Cursor(TopicPartition(context.topics.snapshots, number), manifest.offset)
    async with aclosing(context.reader.drain([cursor])) as records:
        async for _, record in records:
            name, index, count = label(record.key)
            if (name, index) == (manifest.name, expected):
                file.write(record.value or b"")
                expected += 1
                if expected == count:
                    file.seek(0)
                    return file
    raise UserError(f"the snapshot of shard {number} in {context.topics.snapshots} is incomplete")
