"""Merges the input partitions by Kafka timestamp, so that flows stay in order while catching up."""

import logging
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
from aiokafka import TopicPartition
from msgspec.structs import replace

from detector.config.kafka import KafkaSettings
from detector.kafka.client.batches import opened, unpack
from detector.kafka.client.reader import Cursor, Reader
from detector.kafka.service.checkpoint import Origin, RouterCheckpoint
from detector.kafka.service.resume import resume

log = logging.getLogger(__name__)

# What all partitions together hold unpacked, and so the most in one round.
_MESSAGES = 80_000
_BYTES = 48 * 2**20
_QUEUED = np.dtype([("offset", np.int64), ("time", np.int64)])
_NO_VALUES = pa.array([], pa.large_binary())


@dataclass(frozen=True)
class Messages:
    values: pa.LargeBinaryArray
    ids: pl.Series  # topic:partition:offset, with @generation after the topic from the second on
    topics: np.ndarray  # each message's place in kafka.inputs
    oldest: int  # Kafka timestamp, in milliseconds
    size: int  # in bytes


class Queue:
    """The messages of one partition that are unpacked and not yet taken."""

    def __init__(self, partition: TopicPartition, topic: int, position: int, origin: Origin) -> None:
        self.partition = partition
        self.topic = topic
        self.identity: tuple[str, int] | None = (
            None  # the topic's id and the leader's epoch, when last checked
        )
        self.seek(position, origin)
        self.rows = np.empty(0, _QUEUED)
        self.values = _NO_VALUES

    @property
    def position(self) -> int:
        return int(self.rows["offset"][0]) if len(self.rows) else self.cursor.position

    @property
    def origin(self) -> Origin:
        return replace(self._origin, epoch=self.cursor.epoch)

    @property
    def id_prefix(self) -> str:
        topic, number = self.partition
        generation = self._origin.generation
        return f"{topic}:{number}:" if generation == 1 else f"{topic}@{generation}:{number}:"

    def seek(self, position: int, origin: Origin) -> None:
        """Drops what is fetched, and keeps what is unpacked."""
        self.cursor = Cursor(self.partition, position, lenient=True, epoch=origin.epoch)
        self._origin = origin

    def top_up(self, parts: int) -> bool:
        """Unpacks up to its part of a round, and says whether there is room for more."""
        room = max(_MESSAGES // parts, 1) - len(self.rows)
        free = _BYTES // parts - self.values.nbytes
        if room <= 0 or free <= 0:
            return False
        batches, count, size = [], 0, 0
        for _, content, first in self.cursor.committed():
            batches.append(batch := opened(content, first))
            count, size = count + batch.records, size + len(batch.body)
            if count >= room or size >= free:
                break
        if batches:
            offsets, times, values = unpack(batches)
            rows = np.empty(len(values), _QUEUED)
            rows["offset"], rows["time"] = offsets, times
            self.values = pa.concat_arrays([self.values, values]) if len(self.rows) else values
            self.rows = np.concatenate([self.rows, rows])
            # No message waits behind a later one of its own partition whose timestamp is wrong.
            self.rows["time"] = np.minimum.accumulate(self.rows["time"][::-1])[::-1]
        return count < room and size < free

    def take(self, horizon: float) -> tuple[np.ndarray, pa.LargeBinaryArray]:
        cut = int(np.searchsorted(self.rows["time"], horizon, side="right"))
        taken = self.rows[:cut], self.values[:cut]
        self.rows, self.values = self.rows[cut:], self.values[cut:] if cut < len(self.rows) else _NO_VALUES
        return taken


class Inputs:
    def __init__(self, reader: Reader, kafka: KafkaSettings, saved: RouterCheckpoint) -> None:
        self._reader = reader
        self._kafka = kafka
        self._saved = saved
        self._queues: dict[TopicPartition, Queue] = {}
        self._expired = 0

    @property
    def cursors(self) -> list[Cursor]:
        return [queue.cursor for queue in self._queues.values()]

    @property
    def positions(self) -> dict[TopicPartition, int]:
        return {partition: queue.position for partition, queue in self._queues.items()}

    @property
    def origins(self) -> dict[TopicPartition, Origin]:
        return {partition: queue.origin for partition, queue in self._queues.items()}

    @property
    def backlog(self) -> int:
        return sum(len(queue.rows) + queue.cursor.backlog for queue in self._queues.values())

    async def measure_backlog(self) -> int:
        """For when nothing is being taken."""
        ends = await self._reader.ends(self._queues)
        return sum(max(ends[partition] - position, 0) for partition, position in self.positions.items())

    def take_expired(self) -> int:
        """How many more offsets the broker has deleted before they were read."""
        expired, self._expired = self._expired, 0
        return expired

    async def take(self) -> Messages | None:
        """The messages that nothing still unread in another partition precedes."""
        await self.find_partitions()
        queues, parts = list(self._queues.values()), len(self._queues)
        hungry = [queue for queue in queues if queue.top_up(parts)]
        fetched = set(hungry)
        while hungry:
            await self._fetch(hungry)
            for queue in hungry:
                queue.top_up(parts)
                self._note_jumps(queue.cursor)
            hungry = [queue for queue in hungry if queue.cursor.backlog and not len(queue.rows)]
        unfinished = [queue for queue in queues if queue.cursor.backlog or queue not in fetched]
        horizon = min((q.rows["time"][-1] for q in unfinished if len(q.rows)), default=np.iinfo(np.int64).max)
        return merge([queue for queue in queues if len(queue.rows)], horizon)

    async def find_partitions(self) -> None:
        for number, topic in enumerate(self._kafka.inputs):
            partitions = self._reader.partitions(topic)
            new = [partition for partition in partitions if partition not in self._queues]
            if not new:
                continue
            saved = self._saved.inputs.get(topic, {})
            origins = self._saved.origins.get(topic, {})
            topic_id, _ = (await self._reader.identities(new[0]))[new[0].partition]
            # A partition added to a topic that is already being read has nothing old in it.
            from_end = self._kafka.start == "latest" and not saved and len(new) == len(partitions)
            offsets = await (self._reader.ends(new) if from_end else self._reader.starts(new))
            for partition in new:
                position, origin = offsets[partition], Origin(topic_id=topic_id)
                if partition.partition in saved:
                    position, origin = saved[partition.partition], origins.get(partition.partition, Origin())
                self._queues[partition] = Queue(partition, number, position, origin)

    async def _fetch(self, queues: list[Queue]) -> None:
        """Keeps only what follows, in the same log, on what was read before."""
        while queues:
            positions = {queue: queue.cursor.position for queue in queues}
            await self._reader.fetch([queue.cursor for queue in queues])
            # Asked after the fetch, so that a topic made anew in between cannot pass for the old one.
            witnesses = {queue.topic: queue.partition for queue in queues}
            identities = {topic: await self._reader.identities(part) for topic, part in witnesses.items()}
            queues = [
                queue
                for queue, position in positions.items()
                if await self._verify(queue, position, identities[queue.topic].get(queue.partition.partition))
            ]

    async def _verify(self, queue: Queue, position: int, identity: tuple[str, int] | None) -> bool:
        """Checks what was fetched from `position`, and says whether the queue must fetch again."""
        cursor = queue.cursor
        thrown_back = cursor.position < position
        if identity == queue.identity and not thrown_back and not cursor.meets_new_leader:
            return False
        first, origin, upset = await resume(self._reader, queue.partition, position, queue.origin)
        if upset and len(queue.rows):  # these exist nowhere else now, so they go first, under their own ids
            queue.seek(position, queue.origin)
            queue.identity = None
            return False
        queue.identity = identity
        if upset:
            log.error(upset, extra={"partition": queue.partition, "wanted": position, "first": first})
        if moved := thrown_back or origin != queue.origin:
            queue.seek(first, origin)
        return moved

    def _note_jumps(self, cursor: Cursor) -> None:
        while cursor.jumps:
            wanted, first = cursor.jumps.pop()
            self._expired += first - wanted
            facts = {"partition": cursor.partition, "wanted": wanted, "first": first}
            log.error("input expired before it was read", extra=facts)


def merge(queues: list[Queue], horizon: float) -> Messages | None:
    if not queues:
        return None
    taken = [queue.take(horizon) for queue in queues]
    rows, values = np.concatenate([part for part, _ in taken]), taken[0][1]
    source = np.repeat(np.arange(len(queues)), [len(part) for part, _ in taken])
    if len(queues) > 1:
        # Within a millisecond the partitions take turns.
        turns = [np.arange(len(part)) - np.searchsorted(part["time"], part["time"]) for part, _ in taken]
        order = np.lexsort((np.concatenate(turns), rows["time"]))
        values = pa.concat_arrays([part for _, part in taken]).take(order)
        rows, source = rows[order], source[order]
    prefixes = pl.Series([queue.id_prefix for queue in queues])
    ids = prefixes.gather(source) + pl.Series(np.ascontiguousarray(rows["offset"])).cast(pl.String)
    topics = np.array([queue.topic for queue in queues])[source]
    return Messages(values, ids.alias("id"), topics, int(rows["time"][0]), values.nbytes)
