"""What the roles of one worker share."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any, TypeVar

from aiokafka import TopicPartition

from detector.config import Settings
from detector.kafka.client.reader import Reader
from detector.kafka.client.topics import Topics
from detector.metrics import Metrics

T = TypeVar("T")

_SMALL_BATCH = 3 * 2**20  # about 10,000 flows, or 20 ms


@dataclass(frozen=True)
class Context:
    settings: Settings
    reader: Reader
    metrics: Metrics
    threads: Executor | None = None
    snapshot_turn: asyncio.Lock = field(default_factory=asyncio.Lock)  # one snapshot in memory at a time

    @property
    def topics(self) -> Topics:
        return Topics(self.settings.kafka)

    def compute(self, work: Callable[..., T], *arguments: Any) -> Awaitable[T]:
        """Runs `work` off the event loop, which must stay free for heartbeats."""
        return asyncio.get_running_loop().run_in_executor(self.threads, work, *arguments)

    async def compute_batch(self, size: int, work: Callable[[], T]) -> T:
        """A batch of few bytes runs right here: passing the GIL to and fro would cost a fifth of a core."""
        # An approximate index takes seconds to build, whichever batch is the first to need it.
        if size <= _SMALL_BATCH and self.settings.detection.index == "exact":
            return work()
        return await self.compute(work)

    def output(self, topic: str, shard: int = 0) -> TopicPartition:
        """A shard keeps to one partition of an output, so each host's records stay in order."""
        partitions = self.reader.partitions(topic)
        return partitions[shard % len(partitions)]


async def unless(event: asyncio.Event, work: Awaitable[T]) -> T | None:
    """The result of `work`, which is cancelled for None if the event comes first."""
    task, signal = asyncio.ensure_future(work), asyncio.ensure_future(event.wait())
    try:
        await asyncio.wait([task, signal], return_when=asyncio.FIRST_COMPLETED)
    finally:
        signal.cancel()
        if task.cancel():
            await asyncio.wait([task])
    return None if task.cancelled() else task.result()
