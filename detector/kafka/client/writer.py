"""Writes batches of records, and commits them so that all appear or none."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from aiokafka import AIOKafkaProducer, TopicPartition, errors
from aiokafka.producer.message_accumulator import BatchBuilder

from detector.config.kafka import KafkaSettings
from detector.kafka.client import pieces
from detector.kafka.client.connection import connection
from stream_features.errors import UserError

BATCH_BYTES = 1_000_000  # before compression; a broker takes a little more by default
TRANSACTION_TIMEOUT = 60  # seconds


class _Run(NamedTuple):
    """Records without keys, which are made into batches as they are sent."""

    values: list[pa.LargeBinaryArray]
    times: list[np.ndarray]


class Outbox:
    """Records to send, packed into batches. It may be filled in another thread."""

    def __init__(self, producer: AIOKafkaProducer, timestamp: int | None = None) -> None:
        self._producer = producer
        self._batches: dict[TopicPartition, list[BatchBuilder | _Run]] = defaultdict(list)
        self.timestamp = timestamp  # milliseconds; without it, the time of adding

    def add(
        self,
        partition: TopicPartition,
        value: bytes | None,
        key: bytes | None = None,
        headers: Sequence[tuple[str, bytes]] = (),
    ) -> None:
        record = {"timestamp": self.timestamp, "key": key, "value": value, "headers": list(headers)}
        batches = self._batches[partition]
        if not batches or isinstance(batches[-1], _Run) or batches[-1].append(**record) is None:
            batches.append(batch := self._producer.create_batch())
            batch.append(**record)

    def extend(self, partition: TopicPartition, values: Sequence[bytes] | pa.LargeBinaryArray) -> None:
        """Many records without keys."""
        batches = self._batches[partition]
        if not batches or not isinstance(batches[-1], _Run):
            batches.append(_Run([], []))
        batches[-1].values.append(pa.array(values, pa.large_binary()))
        batches[-1].times.append(np.full(len(values), self.timestamp or time.time_ns() // 1_000_000))

    def add_pieces(self, partition: TopicPartition, name: str, payload: bytes) -> None:
        for key, value in pieces.split(name, payload):
            self.add(partition, value, key)

    async def send(self) -> None:
        """Returns once the brokers have every batch, and raises if they refused one."""

        async def send_in_order(partition: TopicPartition, batches: list[BatchBuilder | _Run]) -> None:
            topic, number = partition
            for batch in chain.from_iterable(map(self._ready, batches)):
                try:
                    await (await self._producer.send_batch(batch, topic, partition=number))
                except errors.KafkaError as error:
                    error.add_note(f"while writing to {topic}")
                    raise

        sending = [send_in_order(partition, batches) for partition, batches in self._batches.items()]
        for outcome in await asyncio.gather(*sending, return_exceptions=True):
            if outcome is not None:
                raise outcome

    def _ready(self, batch: BatchBuilder | _Run) -> Iterable[BatchBuilder]:
        if not isinstance(batch, _Run):
            return [batch]
        from detector.kafka.client.batches import seal  # one that only sends answers needs no kernel

        compression, manager = (
            self._producer._message_accumulator._compression_type,
            self._producer._txn_manager,
        )
        values = pa.concat_arrays(batch.values) if len(batch.values) > 1 else batch.values[0]
        transactional = bool(manager and manager.transactional_id)
        return seal(values, np.concatenate(batch.times), BATCH_BYTES, compression, transactional)


@contextlib.asynccontextmanager
async def open_producer(kafka: KafkaSettings, **options: Any) -> AsyncIterator[AIOKafkaProducer]:
    producer = AIOKafkaProducer(
        **connection(kafka),
        enable_idempotence=True,
        compression_type=None if kafka.compression == "none" else kafka.compression,
        max_batch_size=BATCH_BYTES,
        **options,
    )
    try:
        async with _in_time("open a producer"):
            await producer.start()
        yield producer
    finally:
        await asyncio.shield(_discard(producer))  # one role's failure cancels the others as they close


@contextlib.asynccontextmanager
async def _in_time(what: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(TRANSACTION_TIMEOUT):
            yield
    except TimeoutError:
        raise TimeoutError(
            f"the cluster did not {what} in {TRANSACTION_TIMEOUT} seconds: too few replicas may be in sync"
        ) from None


async def _discard(producer: AIOKafkaProducer) -> None:
    # Nothing here is worth flushing, and `stop` alone would retry for as long as the brokers are away.
    sender = producer._sender.sender_task
    while sender and not sender.done():
        sender.cancel()
        await asyncio.wait([sender], timeout=0.05)
    producer._message_accumulator.fail_all(errors.ProducerClosed())
    await producer.stop()


class Writer:
    """The one writer under a transactional id. Opening it fences the one before and settles its transaction.

    After any error the outcome is unknown: discard it, with all that was computed since it was opened.
    """

    def __init__(self, producer: AIOKafkaProducer, group: str) -> None:
        self._producer = producer
        self._group = group

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, kafka: KafkaSettings, role: str, own: TopicPartition) -> AsyncIterator["Writer"]:
        """`own` is a partition that this role writes."""
        options = {"transaction_timeout_ms": TRANSACTION_TIMEOUT * 1000, "retry_backoff_ms": 50}
        async with open_producer(kafka, transactional_id=f"{kafka.name}.{role}", **options) as producer:
            writer = cls(producer, kafka.name)
            try:
                yield writer
            except UserError:
                # To a writer that was replaced without knowing it, state that its heir trimmed looks lost.
                async with writer._transaction():
                    await producer.send_and_wait(own.topic, b"", partition=own.partition)
                    await producer.abort_transaction()
                raise

    def outbox(self) -> Outbox:
        return Outbox(self._producer)

    async def commit(self, outbox: Outbox, offsets: Mapping[TopicPartition, int] | None = None) -> None:
        async with self._transaction():
            # 1. Every batch must be acknowledged first: aiokafka would commit over one that failed.
            await outbox.send()
            # 2. The group's offsets are for those who watch lag. The checkpoint is in the outbox.
            if offsets:
                await self._producer.send_offsets_to_transaction(dict(offsets), self._group)
            # 3. Only now does any of it become visible.
            await self._producer.commit_transaction()

    @contextlib.asynccontextmanager
    async def _transaction(self) -> AsyncIterator[None]:
        try:
            async with _in_time("finish a transaction"):
                await self._producer.begin_transaction()
                yield
        # aiokafka's ways to refuse a step once it has failed, as when it is fenced between two batches.
        except (AssertionError, errors.IllegalOperation) as error:
            raise errors.IllegalStateError("the producer has failed") from error
