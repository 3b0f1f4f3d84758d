"""The router: decodes the input once, and writes each shard's log. One is active at a time."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass, field
from functools import partial

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa
from aiokafka import TopicPartition

from detector.config.assets import read_assets
from detector.engine import Routed, Router
from detector.kafka.client.pieces import PIECE_BYTES, Joiner
from detector.kafka.client.reader import Cursor, RecordWaiter
from detector.kafka.client.writer import Outbox, Writer
from detector.kafka.service import checkpoint
from detector.kafka.service.checkpoint import Checkpoints, RouterCheckpoint
from detector.kafka.service.context import Context, unless
from detector.kafka.service.inputs import Inputs, Messages
from detector.kafka.service.journal import Journal, restore_router
from detector.kafka.service.lists import Lists, open_lists
from detector.records.commands import Command
from stream_features.errors import UserError
from stream_features.flows import SECOND
from stream_features.formats import MessageDecoder
from stream_features.packing import makes_event
from stream_features.pairing import WAIT

log = logging.getLogger(__name__)

_GROUP_OFFSETS_EVERY = 2  # seconds
_TRIM_EVERY = 60
_DOUBT_AFTER = 10_000  # records
QUIET = WAIT / SECOND  # without records the stream's clock stands still, so the wall's takes over


@dataclass
class Round:
    """What one transaction holds."""

    outbox: Outbox
    flows: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    rejected: Counter[str] = field(default_factory=Counter)


async def route(context: Context, leaving: asyncio.Event, ready: Callable[[], None]) -> None:
    """Holds the role until `leaving` is set."""
    opening = Writer.open(context.settings.kafka, "router", context.topics.checkpoint(None))
    async with opening as writer, AsyncExitStack() as held:
        saved = await _last_checkpoint(context)
        stage = RouterStage(context, writer, saved, await restore_router(context, saved))
        if context.settings.indicators:
            stage.lists = await unless(leaving, held.enter_async_context(open_lists(context)))
        try:
            await stage.run(leaving, ready)
        finally:
            context.metrics.release(None)


async def _last_checkpoint(context: Context) -> RouterCheckpoint:
    reader, topics = context.reader, context.topics
    saved, _ = await Checkpoints(reader, topics, [None]).read()
    if saved:
        return saved
    if any((await reader.ends(reader.partitions(topics.routed))).values()):
        raise UserError(
            f"{topics.routed} has been written, but {topics.checkpoints} has lost the router's place"
        )
    return RouterCheckpoint(state=Router(context.settings.detection).state())


class RouterStage:
    def __init__(self, context: Context, writer: Writer, saved: RouterCheckpoint, router: Router) -> None:
        settings, topics = context.settings, context.topics
        self._context = context
        self._writer = writer
        self._saved = saved
        self._router, self._journal = router, Journal(context, saved)
        self.lists: Lists | None = None
        self._heard = time.monotonic()  # when a record last came, or a quiet minute ended
        self._decoders = [MessageDecoder(settings.input.options(topic)) for topic in settings.kafka.inputs]
        self._inputs = Inputs(context.reader, settings.kafka, saved)
        self._commands = Cursor(TopicPartition(topics.commands, 0), saved.commands)
        self._shards = Checkpoints(context.reader, topics, list(range(settings.detection.shards)))
        self._routed = 0  # records, by this owner
        self._scored = 0  # flows, when the shards were last asked
        self._group_offsets: dict[TopicPartition, int] = {}
        self._group_offsets_due = self._trim_due = 0.0

    async def run(self, leaving: asyncio.Event, ready: Callable[[], None]) -> None:
        # A first checkpoint fixes where the service starts, before anything else is written.
        await self._inputs.find_partitions()
        first = Round(self._writer.outbox())
        configured = self._router.configure(read_assets(self._context.settings.detection.assets))
        self._ship(configured, time.time_ns() // 1_000_000, first)
        await self._commit(first)
        if self.lists:
            await self.lists.update(self._router, self._writer)
        ready()
        with closing(RecordWaiter(self._context.reader)) as waiter:
            while not leaving.is_set():
                began = time.monotonic()
                if await self._step():
                    pause = began + self._context.settings.kafka.commit_interval - time.monotonic()
                    await unless(leaving, self._hold_back(0 if self._inputs.backlog else pause))
                else:
                    await unless(leaving, waiter.wait([self._commands, *self._inputs.cursors]))
        if self._router.has_paired:
            # A successor may be a newer release, and should not have to repeat this one's steps.
            await self._commit(Round(self._writer.outbox()), snapshot=True)

    async def _step(self) -> bool:
        """Routes what has arrived, and says whether anything had."""
        context = self._context
        this = Round(self._writer.outbox())
        before = self._place
        messages, commands = await asyncio.gather(self._inputs.take(), self._take_commands())
        if self.lists:
            await self.lists.update(self._router, self._writer)
        for position, payload in commands:
            await context.compute(self._route_command, position, payload, this)
        if messages:
            await context.compute_batch(messages.size, partial(self._route_messages, messages, this))
        moved = before != self._place
        if self._router.waiting and time.monotonic() - self._heard >= QUIET:
            self._heard, moved = time.monotonic(), True
            self._ship(await context.compute(self._router.wait), time.time_ns() // 1_000_000, this)
        if moved or self._due_group_offsets():
            await self._commit(this)
        context.metrics.lag(None, self._inputs.backlog)
        return moved

    @property
    def _place(self) -> object:
        """The same offset in a topic that was made anew is another place."""
        return self._inputs.positions, self._inputs.origins, self._commands.position

    async def _hold_back(self, pause: float) -> None:
        """Backpressure: what the scorers cannot take yet stays in the input."""
        await asyncio.sleep(pause)
        while self._too_far_ahead():
            _, shards = await self._shards.read()
            self._scored = sum(shard.counters.flows for shard in shards.values())
            if self._too_far_ahead():
                await asyncio.sleep(0.1)
                self._context.metrics.lag(None, await self._inputs.measure_backlog())

    def _too_far_ahead(self) -> bool:
        return self._saved.flows - self._scored >= self._context.settings.kafka.max_backlog

    async def _take_commands(self) -> list[tuple[str, bytes]]:
        joiner, commands = Joiner(), []
        async for cursor, record in self._context.reader.drain([self._commands]):
            if whole := joiner.add(record.key, record.value):
                commands.append((f"{cursor.partition.topic}:0:{record.offset}", whole[1]))
        return commands

    def _route_command(self, position: str, payload: bytes, this: Round) -> None:
        try:
            routed = self._router.command(msgspec.json.decode(payload, type=Command))
        except (msgspec.DecodeError, UserError) as error:
            log.warning("command refused", extra={"position": position, "cause": str(error)})
            self._reject(payload, position, "command", str(error), this)
        else:
            self._ship(routed, time.time_ns() // 1_000_000, this)

    def _route_messages(self, messages: Messages, this: Round) -> None:
        with self._context.metrics.timed("decode"):
            flows, origins = self._decode(messages, this)
        with self._context.metrics.timed("route"):
            routed = self._router.route(flows)
            self._heard = time.monotonic() if flows.height else self._heard
            self._reject_all(routed.rejected, messages.values, origins, this)
            self._ship(routed, messages.oldest, this)
        before, self._routed = self._routed, self._routed + flows.height
        if before < _DOUBT_AFTER <= self._routed:
            for doubt in self._router.doubts():
                log.warning(doubt, extra={"records": self._routed})

    def _decode(self, messages: Messages, this: Round) -> tuple[pl.DataFrame, np.ndarray]:
        """The flows in the messages' order, and the message that each came from."""
        parts = []
        for topic in np.flatnonzero(np.bincount(messages.topics)):
            places = np.flatnonzero(messages.topics == topic)
            values, ids = messages.values, messages.ids
            if len(places) < len(ids):
                values, ids = values.take(places), ids.gather(places)
            decoded = self._decoders[topic].decode(values, ids)
            this.skipped.update(decoded.skipped)
            self._reject_all(decoded.rejected, messages.values, places, this)
            if len(inputs := self._context.settings.kafka.inputs) > 1:
                decoded.flows = decoded.flows.with_columns(pl.col("sensor").fill_null(inputs[topic]))
            parts.append((decoded.flows, places[decoded.index]))
        if len(parts) == 1:
            return parts[0]
        origins = np.concatenate([places for _, places in parts])
        order = np.argsort(origins, kind="stable")
        return pl.concat([flows for flows, _ in parts])[order], origins[order]

    def _ship(self, routed: Routed, arrived: int, this: Round) -> None:
        for shard, log_entry in routed.log_entries():
            partition = TopicPartition(self._context.topics.routed, shard)
            this.outbox.add_pieces(partition, str(arrived), log_entry.encode())
        this.flows += int(makes_event(routed.records).sum())
        this.skipped.update(routed.skipped)

    def _reject_all(
        self, rejected: pl.DataFrame, values: pa.LargeBinaryArray, places: np.ndarray, this: Round
    ) -> None:
        # A message can hold many flows, and its bytes go with the first of them that is rejected.
        carried, columns = set(), map(rejected.get_column, ("id", "reason", "detail", "index"))
        for position, reason, detail, index in zip(*columns, strict=True):
            place = places[index]
            self._reject(
                None if place in carried else values[place].as_py(), position, reason, detail or "", this
            )
            carried.add(place)

    def _reject(self, value: bytes | None, position: str, reason: str, detail: str, this: Round) -> None:
        headers = {"position": position, "reason": reason, "detail": detail[:1000]}
        if value and len(value) > PIECE_BYTES:
            headers["cut_from"] = str(len(value))
        this.outbox.add(
            self._context.output(self._context.settings.kafka.rejected_topic),
            value and value[:PIECE_BYTES],
            position.encode(),
            [(name, text.encode(errors="replace")) for name, text in headers.items()],
        )
        this.rejected[reason] += 1

    def _due_group_offsets(self) -> dict[TopicPartition, int] | None:
        positions = self._inputs.positions
        due = time.monotonic() >= self._group_offsets_due and positions != self._group_offsets
        return positions if due else None

    async def _commit(self, this: Round, snapshot: bool = False) -> None:
        context, own = self._context, self._context.topics.checkpoint(None)
        if expired := self._inputs.take_expired():
            this.skipped["expired"] += expired
        renewed = await self._journal.write(self._router, this.outbox, snapshot)
        saved = RouterCheckpoint(
            state=self._router.state(waiting_too=False),
            journal=self._journal.start,
            inputs=checkpoint.updated(self._saved.inputs, self._inputs.positions),
            origins=checkpoint.updated(self._saved.origins, self._inputs.origins),
            commands=self._commands.position,
            flows=self._saved.flows + this.flows,
            skipped=dict(Counter(self._saved.skipped) + this.skipped),
            rejected=dict(Counter(self._saved.rejected) + this.rejected),
        )
        this.outbox.add(own, encoded := checkpoint.encode(saved))
        self._journal.count(encoded)
        superseded = saved.journal if renewed else None
        if saved.journal is None and time.monotonic() >= self._trim_due:
            superseded = await context.reader.end(own)
        offsets = self._due_group_offsets()
        with context.metrics.timed("commit"):
            await self._writer.commit(this.outbox, offsets)
        self._saved = saved
        context.metrics.routed(this.flows, this.skipped, this.rejected)
        if offsets:
            self._group_offsets, self._group_offsets_due = offsets, time.monotonic() + _GROUP_OFFSETS_EVERY
        if superseded is not None:
            self._trim_due = time.monotonic() + _TRIM_EVERY
            await context.reader.trim({own: superseded})
