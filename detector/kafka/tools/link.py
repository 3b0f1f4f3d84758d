"""How other programs talk to a running service: its incidents and status out, commands in."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from typing import TypeVar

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
from detector.records.incident import Change, Incident
from detector.records.status import EngineStatus
from stream_features.errors import UserError

Record = TypeVar("Record")


async def follow(settings: Settings, live: bool = True) -> AsyncIterator[Incident | EngineStatus | Command]:
    """All commands, each retained state of each incident, and the latest status. If `live`, then the new."""
    topics = Topics(settings.kafka)
    async with _reach(settings, topics.commands, topics.changes, topics.status) as reader:
        _, changes, statuses = cursors = [
            Cursor(TopicPartition(topic, 0), lenient=True)
            for topic in (topics.commands, topics.changes, topics.status)
        ]
        joiner = Joiner()
        with closing(RecordWaiter(reader)) as waiter:
            while True:
                latest = None
                async for cursor, record in reader.drain(cursors):
                    if cursor is changes:
                        yield _decode(record.value, Change).incident
                    elif cursor is statuses:
                        latest = record.value
                    elif (whole := joiner.add(record.key, record.value)) and (command := _command(whole[1])):
                        yield command
                if latest:
                    yield _decode(latest, EngineStatus)
                if not live:
                    return
                await waiter.wait(cursors)


async def latest_status(settings: Settings) -> EngineStatus | None:
    partition = TopicPartition(Topics(settings.kafka).status, 0)
    async with _reach(settings, partition.topic) as reader:
        value = (await Latest(reader, [partition]).read()).get(partition)
    return _decode(value, EngineStatus) if value else None


async def send(settings: Settings, command: Command) -> None:
    """Returns once the command is stored. It acts when a router reads it."""
    kafka, payload = settings.kafka, msgspec.json.encode(command)
    partition = TopicPartition(Topics(kafka).commands, 0)
    async with _reach(settings, partition.topic), asyncio.timeout(120):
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
    return _reach(settings, topics.checkpoints, topics.snapshots, topics.routed, topics.shares)


@asynccontextmanager
async def _reach(settings: Settings, *topics: str) -> AsyncIterator[Reader]:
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
