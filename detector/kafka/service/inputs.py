"""Merges the input partitions by Kafka timestamp, so that flows stay in order while catching up."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
from aiokafka import TopicPartition

from detector.config.kafka import KafkaSettings
from detector.kafka.client.reader import Cursor, Reader

log = logging.getLogger(__name__)

# What all partitions together hold unpacked, and so the most in one round.
_MESSAGES = 80_000
_BYTES = 48 * 2**20
_QUEUED = np.dtype([("offset", np.int64), ("time", np.int64), ("size", np.int64)])


@dataclass(frozen=True)
class Messages:
    values: np.ndarray  # of bytes or None
    ids: pl.Series  # topic:partition:offset
    topics: np.ndarray  # each message's place in kafka.inputs
    oldest: int  # Kafka timestamp, in milliseconds
    size: int  # in bytes


class Queue:
    """The messages of one partition that are unpacked and not yet taken."""

    def __init__(self, cursor: Cursor, topic: int) -> None:
        self.cursor = cursor
        self.topic = topic
        self.rows = np.empty(0, _QUEUED)
        self.values = np.empty(0, object)

    @property
    def position(self) -> int:
        return int(self.rows["offset"][0]) if len(self.rows) else self.cursor.position

    def top_up(self, parts: int) -> bool:
        """Unpacks up to its part of a round, and says whether there is room for more."""
        room = max(_MESSAGES // parts, 1) - len(self.rows)
        free = _BYTES // parts - int(self.rows["size"].sum())
        if room <= 0 or free <= 0:
            return False
        offsets, times, values, size = [], [], [], 0
        for batch in self.cursor.batches():
            offsets += [record.offset for record in batch]
            times += [record.timestamp for record in batch]
            values += (unpacked := [record.value for record in batch])
            size += sum(map(len, filter(None, unpacked)))
            if len(values) >= room or size >= free:
                break
        if values:
            rows = np.empty(len(values), _QUEUED)
            rows["offset"], rows["time"], rows["size"] = offsets, times, size // len(rows)  # on average
            self.rows = np.concatenate([self.rows, rows])
            self.values = np.concatenate([self.values, np.fromiter(values, object, len(rows))])
            # No message waits behind a later one of its own partition whose timestamp is wrong.
            self.rows["time"] = np.minimum.accumulate(self.rows["time"][::-1])[::-1]
        return len(values) < room and size < free

    def take(self, horizon: float) -> tuple[np.ndarray, np.ndarray]:
        cut = int(np.searchsorted(self.rows["time"], horizon, side="right"))
        taken = self.rows[:cut], self.values[:cut]
        self.rows, self.values = self.rows[cut:], self.values[cut:].copy()
        return taken


class Inputs:
    def __init__(self, reader: Reader, kafka: KafkaSettings, saved: Mapping[str, Mapping[int, int]]) -> None:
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
            await self._reader.fetch([queue.cursor for queue in hungry])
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
            saved = self._saved.get(topic, {})
            # A partition added to a topic that is already being read has nothing old in it.
            from_end = self._kafka.start == "latest" and not saved and len(new) == len(partitions)
            offsets = await (self._reader.ends(new) if from_end else self._reader.starts(new))
            for partition in new:
                position = saved.get(partition.partition, offsets[partition])
                self._queues[partition] = Queue(Cursor(partition, position, lenient=True), number)

    def _note_jumps(self, cursor: Cursor) -> None:
        while cursor.jumps:
            wanted, first = cursor.jumps.pop()
            self._expired += max(first - wanted, 0)
            cause = "input expired before it was read" if first > wanted else "input topic was made anew"
            log.error(cause, extra={"partition": cursor.partition, "wanted": wanted, "first": first})


def merge(queues: list[Queue], horizon: float) -> Messages | None:
    if not queues:
        return None
    taken = [queue.take(horizon) for queue in queues]
    rows, values = (np.concatenate(column) for column in zip(*taken, strict=True))
    source = np.repeat(np.arange(len(queues)), [len(part) for part, _ in taken])
    if len(queues) > 1:
        # Within a millisecond the partitions take turns.
        turns = [np.arange(len(part)) - np.searchsorted(part["time"], part["time"]) for part, _ in taken]
        order = np.lexsort((np.concatenate(turns), rows["time"]))
        rows, values, source = rows[order], values[order], source[order]
    prefixes = pl.Series(["{}:{}:".format(*queue.cursor.partition) for queue in queues])
    ids = prefixes.gather(source) + pl.Series(np.ascontiguousarray(rows["offset"])).cast(pl.String)
    topics = np.array([queue.topic for queue in queues])[source]
    return Messages(values, ids.alias("id"), topics, int(rows["time"][0]), int(rows["size"].sum()))
