"""Reads committed records a batch at a time, from positions that the caller keeps.

aiokafka's consumer builds a Python object for each record, and hides how far each partition is behind.
This speaks Fetch, ListOffsets and DeleteRecords over aiokafka's client instead.
"""

import asyncio
import logging
import struct
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from itertools import count
from typing import Any

from aiokafka import AIOKafkaClient, TopicPartition, errors
from aiokafka.client import ConnectionGroup
from aiokafka.protocol.admin import DeleteRecordsRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.memory_records import MemoryRecords

from detector.config.kafka import KafkaSettings
from detector.kafka.client import protocol
from detector.kafka.client.connection import REQUEST_TIMEOUT, connection, probe
from stream_features.errors import UserError

log = logging.getLogger(__name__)

Record = Any  # aiokafka's compiled record, with offset, timestamp, key and value
ByTopic = list[tuple[str, list[Any]]]
Answer = tuple[str, int, int, Any]  # topic, partition, error code, and what was asked for

_BATCH_HEAD = struct.Struct(">8xii")  # the bytes that follow the first twelve, and the leader's epoch
_READ_COMMITTED = 1
_EARLIEST, _LATEST = -2, -1
_FETCH_BYTES = 8 * 2**20
_LONG_POLL_MS = 5000
_SHARED = ConnectionGroup.DEFAULT  # the lane of requests that a broker answers at once


class Cursor:
    """A place in one partition, and what has been fetched from there on.

    If the records at that place are gone, a `lenient` cursor moves to the first one left.
    """

    def __init__(
        self, partition: TopicPartition, position: int = 0, *, lenient: bool = False, epoch: int = -1
    ) -> None:
        self.partition = partition
        self.position = position
        self.end = position  # of the committed records, at the last fetch
        self.lenient = lenient
        self.epoch = epoch  # of the leader that wrote the last batch unpacked
        self.jumps: list[tuple[int, int]] = []  # from, to
        self._content, self._at = b"", 0  # where the next batch begins
        self._fetched = MemoryRecords(b"")
        self._aborted: list[tuple[int, int]] = []  # producer and first offset, the earliest last
        self._aborting: set[int] = set()

    @property
    def has_fetched(self) -> bool:
        return bool(self._fetched.has_next())

    @property
    def meets_new_leader(self) -> bool:
        return self.has_fetched and _BATCH_HEAD.unpack_from(self._content, self._at)[1] != self.epoch

    @property
    def backlog(self) -> int:
        return max(self.end - self.position, 0)

    def load(self, content: bytes, end: int, aborted: Iterable[tuple[int, int]]) -> None:
        self._content, self._at = content, 0
        self._fetched, self.end = MemoryRecords(content), end
        self._aborted, self._aborting = sorted(aborted, key=lambda pair: -pair[1]), set()

    def batches(self, until: float = float("inf")) -> Iterator[list[Record]]:
        """Unpacks what was fetched, as far as the caller iterates."""
        for batch, _, first in self.committed(until):
            yield list(batch) if batch.base_offset >= first else [r for r in batch if r.offset >= first]

    def committed(self, until: float = float("inf")) -> Iterator[tuple[Any, memoryview, int]]:
        """Each batch with its bytes, and the least offset in it that is new."""
        while self.position < until and (batch := self._fetched.next_batch()) is not None:
            if not batch.validate_crc():
                raise errors.CorruptRecordException(f"bad checksum in {self.partition}")
            if not hasattr(batch, "base_offset"):
                raise UserError(f"{self.partition.topic} holds messages in a format older than Kafka 0.11")
            size, self.epoch = _BATCH_HEAD.unpack_from(self._content, self._at)
            content = memoryview(self._content)[self._at : self._at + 12 + size]
            self._at += len(content)
            while self._aborted and self._aborted[-1][1] < batch.next_offset:
                self._aborting.add(self._aborted.pop()[0])
            first, self.position = self.position, max(self.position, batch.next_offset)
            if batch.is_control_batch:
                if any(ControlRecord.parse(marker.key) == ABORT_MARKER for marker in batch):
                    self._aborting.discard(batch.producer_id)
            elif not (batch.is_transactional and batch.producer_id in self._aborting):
                yield batch, content, first


def _answers(response: Any, number_at: int = 0, code_at: int = 1) -> Iterator[Answer]:
    for topic, partitions, *_ in response.topics:
        for answer in partitions:
            yield topic, answer[number_at], answer[code_at], answer


class Reader:
    def __init__(self, client: AIOKafkaClient) -> None:
        self.client = client

    @classmethod
    @asynccontextmanager
    async def open(cls, kafka: KafkaSettings) -> AsyncIterator["Reader"]:
        await probe(kafka)
        client = AIOKafkaClient(**connection(kafka), metadata_max_age_ms=30_000)
        try:
            await client.bootstrap()
            yield cls(client)
        finally:
            await client.close()

    async def describe(self, topics: list[str] | None) -> dict[str, list[int]]:
        """For each of the topics that exists, the number of replicas of each partition. None asks for all."""
        request = MetadataRequest(topics, allow_auto_topic_creation=False)
        response = await self.client.send(self.client.get_random_node(), request)
        found = {}
        for code, name, _, partitions in response.topics:
            if errors.for_code(code) is errors.TopicAuthorizationFailedError:
                raise UserError(
                    f"not allowed to use the topic {name}: `rhowatch worker --check` lists the ACLs"
                )
            if partitions:
                found[name] = [len(replicas) for _, _, _, replicas, *_ in partitions]
        return found

    def partitions(self, topic: str) -> list[TopicPartition]:
        """Of a topic that the client tracks."""
        numbers = self.client.cluster.partitions_for_topic(topic)
        if not numbers:
            raise errors.UnknownTopicOrPartitionError(topic)
        return [TopicPartition(topic, number) for number in sorted(numbers)]

    async def starts(self, partitions: Iterable[TopicPartition]) -> dict[TopicPartition, int]:
        return await self._offsets(partitions, _EARLIEST)

    async def ends(self, partitions: Iterable[TopicPartition]) -> dict[TopicPartition, int]:
        return await self._offsets(partitions, _LATEST)

    async def end(self, partition: TopicPartition) -> int:
        return (await self.ends([partition]))[partition]

    async def identities(self, witness: TopicPartition) -> dict[int, tuple[str, int]]:
        """The topic's id and the leader's epoch for each partition, as the leader of this one has them."""

        def read(response: Any) -> Iterator[Answer]:
            if witness.partition in (found := protocol.identities(response)):
                yield witness.topic, witness.partition, errors.NoError.errno, found

        answers = await self._ask({witness: ()}, lambda _: protocol.IdentityRequest(witness.topic), read=read)
        return answers[witness]

    async def epoch_end(self, partition: TopicPartition, epoch: int) -> int | None:
        """Where the records of leaders after `epoch` begin, or else the log's end. None if unknown."""
        if epoch < 0:
            return None
        try:
            answers = await self._ask(
                {partition: ()},
                lambda _: protocol.EpochEndRequest(partition.topic, partition.partition, epoch),
                read=partial(_answers, number_at=1, code_at=0),
            )
        except (errors.IncompatibleBrokerVersion, NotImplementedError):
            return None
        *_, end = answers[partition]
        return end if end >= 0 else None

    async def fetch(
        self, cursors: Collection[Cursor], limit: int = _FETCH_BYTES, lane: int = _SHARED
    ) -> None:
        """Loads each cursor with its part of `limit` bytes. Only a waiter's lane waits for records."""
        if not cursors:
            return
        each, patience = max(limit // len(cursors), 2**18), 0 if lane == _SHARED else _LONG_POLL_MS
        answers = await self._ask(
            {cursor.partition: (cursor.position, each) for cursor in cursors},
            lambda topics: FetchRequest(patience, 1, 8 * _FETCH_BYTES, _READ_COMMITTED, topics),
            tolerated=errors.OffsetOutOfRangeError,
            lane=lane,
        )
        moved = []
        for cursor in cursors:
            _, code, _, end, _, aborted, *_, content = answers[cursor.partition]
            if not code:
                cursor.load(content, end, aborted or ())
            elif cursor.lenient:
                start = (await self.starts([cursor.partition]))[cursor.partition]
                cursor.jumps = [*cursor.jumps[-9:], (cursor.position, start)]
                cursor.position = start
                moved.append(cursor)
            else:
                topic, number = cursor.partition
                raise UserError(
                    f"state is missing: partition {number} of {topic} has no offset {cursor.position}"
                )
        await self.fetch(moved, limit)

    async def drain(self, cursors: Collection[Cursor]) -> AsyncGenerator[tuple[Cursor, Record], None]:
        """The records up to where each partition ends now."""
        await self.fetch(cursors)
        ends = {cursor: cursor.end for cursor in cursors}
        while ends:
            for cursor, end in ends.items():
                for batch in cursor.batches(end):
                    for record in batch:
                        yield cursor, record
            ends = {cursor: end for cursor, end in ends.items() if cursor.position < end}
            await self.fetch(ends)

    async def trim(self, before: Mapping[TopicPartition, int]) -> None:
        """Deletes the records before these offsets. A failure costs only disk, so it is only logged."""
        try:
            await self._ask(
                {partition: (offset,) for partition, offset in before.items()},
                lambda topics: DeleteRecordsRequest(topics, REQUEST_TIMEOUT * 1000),
                read=partial(_answers, code_at=2),
            )
        except errors.KafkaError as error:
            log.warning("cannot trim internal topics", extra={"cause": repr(error)})

    async def _offsets(self, partitions: Iterable[TopicPartition], which: int) -> dict[TopicPartition, int]:
        answers = await self._ask(
            dict.fromkeys(partitions, (which,)), lambda topics: OffsetRequest(-1, _READ_COMMITTED, topics)
        )
        return {partition: answer[3] for partition, answer in answers.items()}

    def by_leader(self, questions: Mapping[TopicPartition, tuple[int, ...]]) -> dict[int, ByTopic]:
        """Leaves out the partitions that have no leader."""
        nodes: dict[int, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
        for partition, question in questions.items():
            leader = self.client.cluster.leader_for_partition(partition)
            if leader is not None and leader >= 0:
                nodes[leader][partition.topic].append((partition.partition, *question))
        return {node: list(topics.items()) for node, topics in nodes.items()}

    async def _ask(
        self,
        questions: Mapping[TopicPartition, tuple[int, ...]],
        request: Callable[[ByTopic], Any],
        *,
        read: Callable[[Any], Iterable[Answer]] = _answers,
        tolerated: type[errors.KafkaError] = errors.NoError,
        lane: int = _SHARED,
    ) -> dict[TopicPartition, Any]:
        """Each partition's answer from its leader. Waits out an election or a restart."""
        answers: dict[TopicPartition, Any] = {}
        deadline = time.monotonic() + REQUEST_TIMEOUT
        pause = 0.05
        while True:
            unanswered = {
                partition: item for partition, item in questions.items() if partition not in answers
            }
            sent = [
                self.client.send(node, request(part), group=lane)
                for node, part in self.by_leader(unanswered).items()
            ]
            for response in await asyncio.gather(*sent, return_exceptions=True):
                if isinstance(response, BaseException):
                    if not getattr(response, "retriable", False):
                        raise response
                    continue
                for topic, number, code, answer in read(response):
                    error = errors.for_code(code)
                    if error in (errors.NoError, tolerated):
                        answers[TopicPartition(topic, number)] = answer
                    elif not error.retriable:
                        raise error(topic)
            if len(answers) == len(questions):
                return answers
            if time.monotonic() > deadline:
                raise errors.KafkaTimeoutError(f"no leader answers for {next(iter(unanswered)).topic}")
            await asyncio.sleep(pause)
            pause = min(2 * pause, 2)
            for partition in unanswered:
                self.client.add_topic(partition.topic)
            await self.client.force_metadata_update()


class RecordWaiter:
    """Waits for new records, on connections of its own: a broker serves each one a request at a time."""

    _lanes = count(100)

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._lane = next(self._lanes)
        self._polls: dict[int, asyncio.Task[None]] = {}

    async def wait(self, cursors: Iterable[Cursor]) -> None:
        """Returns when there is something past one of the cursors, or after a few seconds."""
        self._polls = {node: poll for node, poll in self._polls.items() if not poll.done()}
        questions = {cursor.partition: (cursor.position, 1) for cursor in cursors}
        for node, topics in self._reader.by_leader(questions).items():
            if node not in self._polls:
                self._polls[node] = asyncio.create_task(self._poll(node, topics))
        if self._polls:
            await asyncio.wait(self._polls.values(), return_when=asyncio.FIRST_COMPLETED)

    async def fetch(self, cursor: Cursor, limit: int) -> None:
        """Waits and fetches in one request."""
        await self._reader.fetch([cursor], limit, self._lane)

    def close(self) -> None:
        for poll in self._polls.values():
            poll.cancel()
        for node, lane in list(self._reader.client._conns):
            if lane == self._lane:
                self._reader.client._conns.pop((node, lane)).close()

    async def _poll(self, node: int, topics: ByTopic) -> None:
        request = FetchRequest(_LONG_POLL_MS, 1, 1, _READ_COMMITTED, topics)
        try:
            await self._reader.client.send(node, request, group=self._lane)
        except errors.KafkaError:
            await asyncio.sleep(0.1)  # the fetch that follows deals with it


class Latest:
    """The last value in each of some partitions."""

    def __init__(self, reader: Reader, partitions: Iterable[TopicPartition]) -> None:
        self._reader = reader
        self._cursors = [Cursor(partition, lenient=True) for partition in partitions]
        self._values: dict[TopicPartition, bytes] = {}

    async def read(self) -> dict[TopicPartition, bytes]:
        async for cursor, record in self._reader.drain(self._cursors):
            self._values[cursor.partition] = record.value
        return self._values
