"""Builds each epoch's network from all shards' summaries, once for all the shards of a worker."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing, suppress

from aiokafka import TopicPartition

from detector.engine import Network
from detector.kafka.client.pieces import Joiner
from detector.kafka.client.reader import Cursor, RecordWaiter
from detector.kafka.client.writer import Outbox
from detector.kafka.service.context import Context
from detector.records.status import BaselineStatus

log = logging.getLogger(__name__)

_COMPLAIN_AFTER = 120  # seconds
_REPORT_EVERY = 1


class Networks:
    """`follow` must be running. Holds only what the given shards may still ask for."""

    def __init__(self, context: Context, shards: Iterable[int]) -> None:
        self._context = context
        self._partition = TopicPartition(context.topics.shares, 0)
        self._reached = dict.fromkeys(shards, 0)  # the epoch of each shard's network
        self._summaries: dict[int, dict[int, bytes]] = defaultdict(dict)  # by epoch and shard
        self._first_offsets: dict[int, int] = {}  # by epoch
        self._arrived = asyncio.Condition()
        self._builds: dict[tuple[int, bytes], asyncio.Task[Network]] = {}
        self._newest: Network | None = None  # that a shard has reached

    def offer(self, outbox: Outbox, shard: int, epoch: int, summary: bytes) -> None:
        outbox.add_pieces(self._partition, f"{epoch}/{shard}", summary)

    def after(self, shard: int, network: Network, settings: bytes) -> asyncio.Task[Network]:
        """The next network, which is built as soon as it can be. `settings` are those in `network`."""
        self._reached[shard] = network.epoch
        if network.epoch == max(self._reached.values()):
            self._newest = network
        oldest = min(self._reached.values())
        for epoch in [epoch for epoch in self._summaries if epoch < oldest - 1]:
            del self._summaries[epoch]
        for key in [key for key in self._builds if key[0] < oldest]:
            self._builds.pop(key).cancel()
        if (network.epoch, settings) not in self._builds:
            self._builds[network.epoch, settings] = asyncio.create_task(self._build(network))
        return self._builds[network.epoch, settings]

    async def follow(self) -> None:
        reader = self._context.reader
        cursor, joiner = Cursor(self._partition, lenient=True), Joiner()
        try:
            with closing(RecordWaiter(reader)) as waiter:
                while True:
                    async for _, record in reader.drain([cursor]):
                        with suppress(ValueError, AttributeError):  # a record that is not ours
                            self._take(joiner, record.offset, record.key, record.value)
                    async with self._arrived:
                        self._arrived.notify_all()
                    await waiter.wait([cursor])
        finally:
            for build in self._builds.values():
                build.cancel()

    async def status(self) -> BaselineStatus | None:
        return await self._context.compute(self._newest.status) if self._newest else None

    async def report(self) -> None:
        """Keeps the metrics current. A status costs milliseconds, and a backlog has many epochs a second."""
        while True:
            if status := await self.status():
                self._context.metrics.baseline(status)
            await asyncio.sleep(_REPORT_EVERY)

    async def trim(self, oldest: int) -> None:
        """Deletes the summaries that no network of epoch `oldest` or later needs."""
        if oldest - 1 in self._first_offsets and min(self._first_offsets) < oldest - 1:
            self._first_offsets = {
                epoch: at for epoch, at in self._first_offsets.items() if epoch >= oldest - 1
            }
            await self._context.reader.trim({self._partition: min(self._first_offsets.values())})

    def _take(self, joiner: Joiner, offset: int, key: bytes, value: bytes) -> None:
        epoch, shard = map(int, key.split(b"/")[:2])
        if 0 in self._reached:  # whose worker does the trimming
            self._first_offsets.setdefault(epoch, offset)
        whole = joiner.add(key, value)
        if whole and epoch >= min(self._reached.values()) - 1:
            self._summaries[epoch].setdefault(shard, whole[1])

    async def _build(self, network: Network) -> Network:
        summaries = await self._all_summaries(network.epoch - 1) if network.epoch else []
        with self._context.metrics.timed("reference"):
            return await self._context.compute(network.advance, summaries)

    async def _all_summaries(self, epoch: int) -> list[bytes]:
        shards = range(self._context.settings.detection.shards)
        complain_at = time.monotonic() + _COMPLAIN_AFTER
        async with self._arrived:
            while missing := [shard for shard in shards if shard not in self._summaries[epoch]]:
                if time.monotonic() > complain_at:
                    log.warning("waiting for other shards", extra={"epoch": epoch, "shards": missing})
                    complain_at += _COMPLAIN_AFTER
                await self._arrived.wait()
            return [self._summaries[epoch][shard] for shard in shards]
