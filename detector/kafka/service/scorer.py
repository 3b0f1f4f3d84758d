"""A scorer: owns one shard, and commits its events, incidents and summaries together with its position."""

import asyncio
import logging
import time
import uuid
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, closing
from functools import partial
from itertools import islice

import msgspec
from aiokafka import TopicPartition

from detector import feed
from detector.engine.events import to_json
from detector.kafka.client import pieces
from detector.kafka.client.reader import RecordWaiter
from detector.kafka.client.writer import Outbox, Writer
from detector.kafka.service import checkpoint
from detector.kafka.service.checkpoint import Checkpoints, Manifest, ShardCheckpoint
from detector.kafka.service.context import Context, unless
from detector.kafka.service.networks import Networks
from detector.kafka.service.replica import Replica, Step
from detector.kafka.service.totalling import Totalling
from detector.owners import with_owners
from detector.records.incident import Change

log = logging.getLogger(__name__)

_FLOWS_A_TRANSACTION = 30_000
_PIECES_A_TRANSACTION = 4
# A snapshot is due once replaying would take this long, or 20 times as long as the last snapshot did.
_REPLAY_SECONDS, _REPLAY_RATIO = 5, 20
_PACKING_PAUSE = 0.05  # seconds between looks at the log, while a snapshot is compressed
_REPLAY_EPOCHS = 48  # bounds the summaries that are kept


class Scorer:
    def __init__(self, context: Context, networks: Networks, number: int) -> None:
        self._context = context
        self._networks = networks
        self._number = number
        self._own = context.topics.checkpoint(number)
        self._totalling = Totalling(context)
        self._replay_seconds = self._snapshot_seconds = 0.0
        self._snapshot_at = time.monotonic()

    async def run(self, leaving: asyncio.Event, ready: Callable[[], None]) -> None:
        """Holds the shard until `leaving` is set, and leaves a snapshot of it."""
        try:
            # The writer first: until it has fenced the last owner, the checkpoint can still move.
            async with Writer.open(
                self._context.settings.kafka, f"shard-{self._number}", self._own
            ) as writer:
                self._writer = writer
                if not await unless(leaving, self._restore()):
                    return
                ready()
                with closing(RecordWaiter(self._context.reader)) as waiter:
                    await self._score_until(leaving, waiter)
                if self._has_changed:
                    await self._snapshot()
        finally:
            self._context.metrics.release(self._number)

    async def _restore(self) -> bool:
        context, number = self._context, self._number
        _, shards = await Checkpoints(context.reader, context.topics, [number]).read()
        restored = None
        with context.metrics.timed("restore"):
            if saved := shards.get(number):
                began = time.monotonic()
                self._manifest = saved.snapshot
                self._totalling.resume(saved.totals_from)
                restored = await Replica.restore(context, self._networks, number, saved, self._totalling.add)
                self._replica = await restored.with_current_settings()
                self._replay_seconds = time.monotonic() - began
            else:
                self._replica = await Replica.new(context, self._networks, number)
                await self._replica.fetch()  # fails if the log no longer has its beginning
        if restored and restored.doubtful:  # to tell twice is better than never
            self._pack_changes(outbox := self._writer.outbox(), restored.doubtful)
            await self._commit(outbox)
            restored.doubtful = []
        # The log after a snapshot is always scored under the snapshot's settings and code.
        if self._replica is not restored or self._replica.upgraded:
            await self._snapshot()
        self._report_lag()
        context.metrics.shard(number, self._replica.shard.counters())
        log.info("shard restored" if saved else "shard created", extra={"shard": number})
        return True

    async def _score_until(self, leaving: asyncio.Event, waiter: RecordWaiter) -> None:
        replica = self._replica
        while not leaving.is_set():
            # Shards come due together, and those whose turn it is not yet go on scoring.
            if self._snapshot_due() and not self._context.snapshot_turn.locked():
                await self._snapshot_while_scoring(leaving)
            if replica.can_step:
                await self._score()
            elif self._totalling.is_stranded:
                await self._commit(self._writer.outbox())
            elif replica.needs_network:
                await unless(leaving, replica.update_network())
            else:
                await unless(leaving, replica.fetch(waiter))
            self._report_lag()

    async def _score(self) -> None:
        replica, metrics = self._replica, self._context.metrics
        outbox, began = self._writer.outbox(), time.monotonic()
        steps: list[Step] = []
        while replica.can_step and sum(step.flows for step in steps) < _FLOWS_A_TRANSACTION:
            steps.append(await replica.step(then=partial(self._pack, outbox)))
        self._replay_seconds += time.monotonic() - began
        metrics.latency("score", time.monotonic() - began)
        with metrics.timed("commit"):
            await self._commit(outbox)
        for step in steps:
            metrics.scored(step.outcome.events, step.outcome.changes)
        metrics.latency("end_to_end", time.time() - steps[0].arrived / 1000)

    def _pack(self, outbox: Outbox, step: Step) -> None:
        context, settings = self._context, self._context.settings
        alerts = context.output(settings.kafka.alerts_topic, self._number)
        events = step.outcome.events
        if settings.feed.alerts == "flagged":
            events = events.filter("anomaly")
        if events.height:
            outbox.extend(alerts, to_json(events))
        self._pack_changes(outbox, step.outcome.changes)
        self._totalling.add(step)
        if step.outcome.summary is not None:
            self._networks.offer(outbox, self._number, step.epoch, step.outcome.summary)

    def _pack_changes(self, outbox: Outbox, changes: list[Change]) -> None:
        context, settings = self._context, self._context.settings
        for change in changes:
            change = Change(with_owners(change.incident, settings.owners.mmdb), change.announce)
            key = change.incident.id.encode()
            outbox.add(context.output(context.topics.changes), msgspec.json.encode(change), key)
            if change.announce:
                incidents = context.output(settings.kafka.incidents_topic, self._number)
                record = feed.encode(change.incident, settings.feed.format, settings.feed.console_url)
                outbox.add(incidents, record, key)

    async def _commit(self, outbox: Outbox) -> None:
        saved = ShardCheckpoint(
            snapshot=self._manifest,
            position=self._replica.position,
            counters=self._replica.shard.counters(),
            totalled=self._totalling.pack(outbox, self._replica.position, self._manifest.position),
        )
        outbox.add(self._own, checkpoint.encode(saved))
        await self._writer.commit(outbox)
        self._context.metrics.shard(self._number, saved.counters)

    @property
    def _has_changed(self) -> bool:
        return self._replica.position != self._manifest.position

    def _snapshot_due(self) -> bool:
        return self._has_changed and (
            self._replay_seconds >= max(_REPLAY_SECONDS, _REPLAY_RATIO * self._snapshot_seconds)
            or self._replica.network.epoch - self._manifest.epoch >= _REPLAY_EPOCHS
            or time.monotonic() - self._snapshot_at >= self._context.settings.kafka.snapshot_interval
        )

    async def _snapshot(self) -> None:
        async for _ in self._write_snapshot():
            pass

    async def _snapshot_while_scoring(self, leaving: asyncio.Event) -> None:
        replica = self._replica
        async with aclosing(self._write_snapshot()) as pauses:
            async for _ in pauses:
                if not replica.entries:
                    await replica.fetch()
                if replica.can_step and not leaving.is_set():
                    await self._score()

    async def _write_snapshot(self) -> AsyncGenerator[None, None]:
        """Pauses now and then, where the shard may score on."""
        context, replica = self._context, self._replica
        partition = TopicPartition(context.topics.snapshots, self._number)
        async with context.snapshot_turn:
            began = time.monotonic()
            # 1. All that these partitions hold now will be superseded.
            superseded = await context.reader.ends([partition, self._own])
            manifest = Manifest(
                name=uuid.uuid4().hex,
                offset=superseded[partition],
                position=replica.position,
                epoch=replica.network.epoch,
            )
            # 2. The pieces, a few at a time. Nothing refers to them yet.
            packing = await replica.begin_snapshot()
            self._snapshot_at, self._replay_seconds = time.monotonic(), 0
            while not (await asyncio.wait([packing], timeout=_PACKING_PAUSE))[0]:
                yield
            content = packing.result().getbuffer()
            unsent = pieces.split(manifest.name, content)
            while some := list(islice(unsent, _PIECES_A_TRANSACTION)):
                paused = time.monotonic()
                yield
                began += time.monotonic() - paused
                outbox = self._writer.outbox()
                for key, value in some:
                    outbox.add(partition, value, key)
                await self._writer.commit(outbox)
            # 3. The checkpoint that names them.
            self._manifest = manifest
            await self._commit(self._writer.outbox())
        self._snapshot_seconds = time.monotonic() - began
        context.metrics.latency("checkpoint", self._snapshot_seconds)
        context.metrics.checkpointed(len(content))
        # 4. Only now may the old snapshot and the log before the new one go.
        await context.reader.trim({**superseded, replica.cursor.partition: manifest.position})

    def _report_lag(self) -> None:
        self._context.metrics.lag(self._number, len(self._replica.entries) + self._replica.cursor.backlog)
