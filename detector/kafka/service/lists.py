"""The router's indicators. Their last good lists lie in a topic, for whichever worker routes next."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

import polars as pl
from aiokafka import TopicPartition

from detector.config.detection import DetectionSettings
from detector.engine import Engine, Router
from detector.history.recall import CHECKED
from detector.indicators.reading import read_content
from detector.indicators.watcher import Watcher
from detector.kafka.client.pieces import Joiner
from detector.kafka.client.reader import Cursor
from detector.kafka.client.writer import Writer
from detector.kafka.service.context import Context
from detector.kafka.service.recalling import Recalling
from detector.signals.indicators.matching import Indicators
from stream_features.flows import SECOND
from stream_features.formats import flow_batch

log = logging.getLogger(__name__)


class Lists:
    def __init__(self, context: Context, watcher: Watcher, recalling: Recalling) -> None:
        self._context, self._watcher, self._recalling = context, watcher, recalling

    async def update(self, router: Router, writer: Writer) -> None:
        """Between two of the router's transactions."""
        context, watcher = self._context, self._watcher
        if indicators := watcher.changed():
            router.watch(indicators)
            await self._recalling.want(indicators.frame)
        has_checked, recalled = self._recalling.finished()
        if watcher.has_unsaved or has_checked:
            # All are written again, so that whatever lies before them can go.
            partition, outbox = _partition(context), writer.outbox()
            superseded = await context.reader.end(partition)
            for key, content in (await context.compute(watcher.unsaved, True)).items():
                outbox.add_pieces(partition, key, content)
            outbox.add_pieces(partition, CHECKED, self._recalling.checked or b"")
            for shard, entry in router.command(recalled).log_entries() if recalled else ():
                now = str(time.time_ns() // 1_000_000)
                outbox.add_pieces(TopicPartition(context.topics.routed, shard), now, entry.encode())
            await writer.commit(outbox)
            await context.reader.trim({partition: superseded})
        statuses = watcher.statuses()
        context.metrics.indicators(statuses)
        for note in watcher.notes():
            is_failing = any(status.problem and status.problem in note for status in statuses)
            log.log(logging.ERROR if is_failing else logging.INFO, "indicators", extra={"note": note})


@asynccontextmanager
async def open_lists(context: Context) -> AsyncIterator[Lists]:
    stored = await _stored(context)
    watcher = await context.compute(Watcher, context.settings.indicators, stored)
    with closing(watcher), closing(Recalling(context, stored.get(CHECKED))) as recalling:
        await asyncio.to_thread(watcher.start)
        try:
            yield Lists(context, watcher, recalling)
        finally:
            context.metrics.indicators([])


async def _stored(context: Context) -> dict[str, bytes]:
    joiner, stored = Joiner(), {}
    partition = _partition(context)
    start = (await context.reader.starts([partition]))[partition]
    async for _, record in context.reader.drain([Cursor(partition, start)]):
        if whole := joiner.add(record.key, record.value):
            stored[whole[0]] = whole[1]
    return stored


def warm_up() -> None:
    """Ten minutes of hits. Compiling at the first real one would stall the worker's heartbeats."""
    engine = Engine(DetectionSettings(shards=1, memory_mb=32))
    engine.watch(Indicators(read_content(b"192.0.2.9\nlisted.example", "list").frame))
    starts = [(1_800_000_000 + second) * SECOND for second in range(0, 600, 10)]
    engine.process(
        flow_batch(pl.DataFrame({"start": starts, "id": "", "host": "10.0.0.1", "peer": "192.0.2.9"}))
    )


def _partition(context: Context) -> TopicPartition:
    return TopicPartition(context.topics.indicators, 0)
