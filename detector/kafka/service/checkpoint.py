"""What the router and each shard commit with their output: all that a successor needs to carry on."""

from collections.abc import Mapping
from typing import TypeVar

import msgspec
from aiokafka import TopicPartition
from msgspec import Struct

from detector.kafka.client.reader import Latest, Reader
from detector.kafka.client.topics import Topics
from detector.records.status import Counters
from stream_features.errors import UserError

VERSION = 2  # of these records, and of how the other internal topics are laid out


class Checkpoint(Struct, kw_only=True):
    version: int = VERSION


class Origin(Struct, kw_only=True, frozen=True):
    """Which log an input partition's offset belongs to. Version 1 did not record it."""

    topic_id: str = ""
    epoch: int = -1  # of the leader that wrote the last batch read
    generation: int = 1  # rises whenever offsets come round again, so that events' ids never do


class RouterCheckpoint(Checkpoint, kw_only=True):
    state: bytes  # without the flows that wait
    journal: int | None = None  # in this partition: at or before the snapshot of those
    inputs: dict[str, dict[int, int]] = {}  # the next offset, by topic and partition
    origins: dict[str, dict[int, Origin]] = {}
    commands: int = 0  # the next offset
    flows: int = 0  # sent to all shards, ever
    skipped: dict[str, int] = {}
    rejected: dict[str, int] = {}


class Manifest(Struct, kw_only=True):
    """Where a snapshot lies, and where the logs must be read from to bring it up to date."""

    name: str
    offset: int  # in the shard's partition of the snapshots, at or before the first piece
    position: int  # in the shard's log
    epoch: int  # of the baseline in it, which needs the shares from epoch - 1 on


class ShardCheckpoint(Checkpoint, kw_only=True):
    snapshot: Manifest
    position: int  # in the shard's log: the output of all before it is committed
    counters: Counters
    totalled: int | None = None  # likewise for the history's totals, which version 1 did not keep

    @property
    def totals_from(self) -> int:
        return self.position if self.totalled is None else self.totalled


Kind = TypeVar("Kind", bound=Checkpoint)
Value = TypeVar("Value")


def updated(
    saved: dict[str, dict[int, Value]], now: Mapping[TopicPartition, Value]
) -> dict[str, dict[int, Value]]:
    """Keeps the partitions that are not being read, as they may be again."""
    merged = {topic: dict(values) for topic, values in saved.items()}
    for (topic, number), value in now.items():
        merged.setdefault(topic, {})[number] = value
    return merged


def encode(checkpoint: Checkpoint) -> bytes:
    return msgspec.json.encode(checkpoint)


class Checkpoints:
    """The latest checkpoints of some roles: shards by number, and the router as None."""

    def __init__(self, reader: Reader, topics: Topics, roles: list[int | None]) -> None:
        self._topics = topics
        self._roles = roles
        self._latest = Latest(reader, map(topics.checkpoint, roles))

    async def read(self) -> tuple[RouterCheckpoint | None, dict[int, ShardCheckpoint]]:
        values = await self._latest.read()
        router, shards = None, {}
        for role in self._roles:
            if (partition := self._topics.checkpoint(role)) not in values:
                continue
            if role is None:
                router = self._decode(values[partition], RouterCheckpoint, "the router")
            else:
                shards[role] = self._decode(values[partition], ShardCheckpoint, f"shard {role}")
        return router, shards

    def _decode(self, value: bytes | None, kind: type[Kind], owner: str) -> Kind:
        what = f"the checkpoint of {owner} in {self._topics.checkpoints}"
        try:
            if msgspec.json.decode(value or b"", type=Checkpoint).version > VERSION:
                raise UserError(f"{what} was written by a newer rhowatch")
            return msgspec.json.decode(value or b"", type=kind)
        except msgspec.DecodeError as error:
            raise UserError(f"{what} is corrupt: {error}") from None
