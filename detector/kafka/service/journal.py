"""Keeps the router's waiting flows beside its checkpoints: a snapshot now and then, and each round's steps.

Reading the input again would not do, as a session waits for days and partitions merge differently each time.
All of it is written in the round's own transaction, before the checkpoint that it belongs to.
"""

from aiokafka import TopicPartition

from detector.engine import Router
from detector.kafka.client.pieces import Joiner
from detector.kafka.client.reader import Cursor, Reader
from detector.kafka.client.writer import Outbox
from detector.kafka.service.checkpoint import RouterCheckpoint
from detector.kafka.service.context import Context
from stream_features.errors import UserError

_SNAPSHOT, _STEP = "snapshot", "step"
_LEAST_BYTES = 4 << 20


class Journal:
    def __init__(self, context: Context, saved: RouterCheckpoint) -> None:
        self._context = context
        self._partition = context.topics.checkpoint(None)
        self.start = saved.journal  # the offset before which nothing is needed; None if no flow ever waited
        self._room = 0  # bytes until the next snapshot. The first is at once, as the settings may be new

    async def write(self, router: Router, outbox: Outbox, snapshot: bool = False) -> bool:
        """Adds what the checkpoint will need, and says whether that was a snapshot."""
        if self.start is None and not router.has_paired:
            return False
        if snapshot or self._room <= 0:
            self.start = await self._context.reader.end(self._partition)
            content = await self._context.compute(router.snapshot)
            outbox.add_pieces(self._partition, _SNAPSHOT, content)
            self._room = max(2 * len(content), _LEAST_BYTES)
            return True
        for step in router.take_journal():
            outbox.add_pieces(self._partition, _STEP, step)
            self._room -= len(step)
        return False

    def count(self, checkpoint: bytes) -> None:
        """Checkpoints cannot be trimmed away either until there is a new snapshot."""
        self._room -= len(checkpoint)


async def restore_router(context: Context, saved: RouterCheckpoint) -> Router:
    detection = context.settings.detection
    if saved.journal is None:
        return Router.restore(saved.state, detection)
    snapshot, steps = await _read(context.reader, context.topics.checkpoint(None), saved.journal)
    return await context.compute(Router.restore, saved.state, detection, snapshot, steps)


async def _read(reader: Reader, partition: TopicPartition, start: int) -> tuple[bytes, list[bytes]]:
    joiner, snapshot, steps = Joiner(), b"", list[bytes]()
    async for _, record in reader.drain([Cursor(partition, start)]):
        name, content = joiner.add(record.key, record.value) or ("", b"")
        if name == _SNAPSHOT:
            snapshot, steps = content, []
        elif name == _STEP:
            steps.append(content)
    if not snapshot:
        raise UserError(f"{partition.topic} has lost the flows that waited in the router")
    return snapshot, steps
