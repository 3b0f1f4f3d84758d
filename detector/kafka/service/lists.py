"""The router's indicators. Their last good lists lie in a topic, for whichever worker routes next."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from aiokafka import TopicPartition

from detector.engine import Router
from detector.indicators.watcher import Watcher
from detector.kafka.client.pieces import Joiner
from detector.kafka.client.reader import Cursor
from detector.kafka.client.writer import Writer
from detector.kafka.service.context import Context

log = logging.getLogger(__name__)


class Lists:
    def __init__(self, context: Context, watcher: Watcher) -> None:
        self._context, self._watcher = context, watcher

    async def update(self, router: Router, writer: Writer) -> None:
        """Between two of the router's transactions."""
        context, watcher = self._context, self._watcher
        if indicators := watcher.changed():
            router.watch(indicators)
        if watcher.has_unsaved:
            # All are written again, so that whatever lies before them can go.
            partition, outbox = _partition(context), writer.outbox()
            superseded = await context.reader.end(partition)
            for key, content in (await context.compute(watcher.unsaved, True)).items():
                outbox.add_pieces(partition, key, content)
            await writer.commit(outbox)
            await context.reader.trim({partition: superseded})
        statuses = watcher.statuses()
        context.metrics.indicators(statuses)
        for note in watcher.notes():
            is_failing = any(status.problem and status.problem in note for status in statuses)
            log.log(logging.ERROR if is_failing else logging.INFO, "indicators", extra={"note": note})


@asynccontextmanager
async def open_lists(context: Context) -> AsyncIterator[Lists]:
    with closing(await _watcher(context)) as watcher:
        await asyncio.to_thread(watcher.start)
        try:
            yield Lists(context, watcher)
        finally:
            context.metrics.indicators([])


async def _watcher(context: Context) -> Watcher:
    joiner, stored = Joiner(), {}
    partition = _partition(context)
    start = (await context.reader.starts([partition]))[partition]
    async for _, record in context.reader.drain([Cursor(partition, start)]):
        if whole := joiner.add(record.key, record.value):
            stored[whole[0]] = whole[1]
    return await context.compute(Watcher, context.settings.indicators, stored)


def _partition(context: Context) -> TopicPartition:
    return TopicPartition(context.topics.indicators, 0)
