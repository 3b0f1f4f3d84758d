"""How other programs talk to a running service: its incidents and status out, commands in."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from typing import NamedTuple, TypeVar

import msgspec
from aiokafka import TopicPartition, errors

from detector.config import Settings
from detector.kafka.client.connection import Unreachable, describe
from detector.kafka.client.pieces import PIECE_BYTES, Joiner
from detector.kafka.client.reader import Cursor, Latest, Reader, RecordWaiter
from detector.kafka.client.topics import Topics
from detector.kafka.client.writer import Outbox, Writer, open_producer
from detector.records.commands import Command, Rebase
from detector.records.hunt import HuntRow
from detector.records.incident import Change
from detector.records.status import EngineStatus
from stream_features.errors import UserError

Record = TypeVar("Record")


class Written(NamedTuple):
    record: Command | Change | EngineStatus
    offset: int
    at: float  # seconds, by the writer's clock


async def follow(settings: Settings, live: bool = True) -> AsyncIterator[Written | None]:
    """The retained commands, changes and statuses, each lot ended by None. If `live`, then the new."""
    topics = Topics(settings.kafka)
    names = topics.commands, topics.changes, topics.status
    async with reach(settings, *names) as reader:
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


async def latest_status(settings: Settings) -> EngineStatus | None:
    partition = TopicPartition(Topics(settings.kafka).status, 0)
    async with reach(settings, partition.topic) as reader:
        value = (await Latest(reader, [partition]).read()).get(partition)
    return _decode(value, EngineStatus) if value else None


async def send(settings: Settings, command: Command) -> None:
    """Returns once the command is stored. It acts when a router reads it."""
    kafka, payload = settings.kafka, msgspec.json.encode(command)
    partition = TopicPartition(Topics(kafka).commands, 0)
    async with reach(settings, partition.topic), asyncio.timeout(120):
        if len(payload) <= PIECE_BYTES:
            async with open_producer(kafka) as producer:
                outbox = Outbox(producer)
                outbox.add(partition, payload)
                await outbox.send()
        else:  # the router must see all of its pieces or none
            async with Writer.open(kafka, "import", partition) as writer:
                outbox = writer.outbox()
                outbox.add_pieces(partition, uuid.uuid4().hex, payload)
                await writer.commit(outbox)


async def export(settings: Settings) -> bytes:
    """All that the service has learned by now, as `Engine.export` gives it."""
    from detector.kafka.tools.export import export_learned  # loads the engine

    async with _reach_shards(settings) as reader:
        return await export_learned(settings, reader)


async def hunt(settings: Settings, limit: int | None = None) -> Iterator[HuntRow]:
    """As `Engine.hunt` gives it."""
    from detector.kafka.tools.export import hunt_links

    async with _reach_shards(settings) as reader:
        return await hunt_links(settings, reader, limit)


def _reach_shards(settings: Settings) -> AbstractAsyncContextManager[Reader]:
    topics = Topics(settings.kafka)
    return reach(settings, topics.checkpoints, topics.snapshots, topics.routed, topics.shares)


@asynccontextmanager
async def reach(settings: Settings, *topics: str) -> AsyncIterator[Reader]:
    kafka = settings.kafka
    try:
        async with Reader.open(kafka) as reader:
            if len(await reader.describe(list(topics))) < len(topics):
                raise UserError(
                    f"no service named {kafka.name} has run on {kafka.brokers}: start `rhowatch worker`"
                )
            await reader.client.set_topics(list(topics))
            yield reader
    except (errors.KafkaError, OSError) as error:
        raise Unreachable(f"Kafka at {kafka.brokers} failed: {describe(error)}") from None


def _command(payload: bytes) -> Command | None:
    try:
        command = msgspec.json.decode(payload, type=Command)
    except msgspec.DecodeError:
        return None  # the router rejects it
    return msgspec.structs.replace(command, exported=b"") if isinstance(command, Rebase) else command


def _decode(value: bytes | None, kind: type[Record]) -> Record:
    try:
        return msgspec.json.decode(value or b"", type=kind)
    except msgspec.DecodeError as error:
        raise UserError(f"the service wrote a record that this rhowatch cannot read: {error}") from None
