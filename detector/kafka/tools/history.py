"""What a service has written for its analysts, with each record's place and time."""

from collections.abc import AsyncIterator
from contextlib import closing
from typing import NamedTuple

from aiokafka import TopicPartition

from detector.config import Settings
from detector.kafka.client.connection import Unreachable
from detector.kafka.client.pieces import Joiner
from detector.kafka.client.reader import Cursor, RecordWaiter
from detector.kafka.client.topics import Topics
from detector.kafka.tools.link import _command, _decode, _reach
from detector.records.commands import Command
from detector.records.incident import Change
from detector.records.status import EngineStatus


class Written(NamedTuple):
    record: Command | Change | EngineStatus
    offset: int
    at: float  # seconds, by the writer's clock


async def read_history(settings: Settings, live: bool) -> AsyncIterator[Written | None]:
    """The retained commands, changes and statuses, each lot ended by None. If `live`, then the new."""
    topics = Topics(settings.kafka)
    names = topics.commands, topics.changes, topics.status
    async with _reach(settings, *names) as reader:
        commands, changes, _ = cursors = [Cursor(TopicPartition(name, 0), lenient=True) for name in names]
        joiner = Joiner()

        async def drain(some: list[Cursor]) -> AsyncIterator[Written]:
            async for cursor, message in reader.drain(some):
                record: Command | Change | EngineStatus | None
                if cursor is commands:
                    whole = joiner.add(message.key, message.value)
                    record = _command(whole[1]) if whole else None
                elif cursor is changes:
                    record = _decode(message.value, Change)
                else:
                    record = _decode(message.value, EngineStatus)
                if record:
                    yield Written(record, message.offset, message.timestamp / 1000)

        for cursor in cursors:
            async for written in drain([cursor]):
                yield written
            yield None
        with closing(RecordWaiter(reader)) as waiter:
            while live:
                await waiter.wait(cursors)
                async for written in drain(cursors):
                    yield written
                if any(now < before for cursor in cursors for before, now in cursor.jumps):
                    raise Unreachable("its topics were made anew")
