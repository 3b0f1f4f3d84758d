"""The router's check of new indicators against the history. With no disk, it reads the topic through."""

import asyncio
import logging
import time

import polars as pl
from aiokafka import TopicPartition

from detector.history.recall import Check
from detector.history.search import FOUND, found_in
from detector.history.terms import Terms
from detector.history.totals import decode_all
from detector.kafka.client.reader import Cursor
from detector.kafka.service.checkpoint import Checkpoints
from detector.kafka.service.context import Context
from detector.records.commands import Recall
from stream_features.errors import UserError

log = logging.getLogger(__name__)

_LOT_BYTES, _LOT_MESSAGES = 2 << 20, 1000
_REST = 10  # times as long as the last reading took, so that a busy feed costs a tenth of a core at most
_MOST_FOUND = 500_000  # totals; past that, the latest are kept


class Recalling:
    def __init__(self, context: Context, checked: bytes | None) -> None:
        self.checked = checked  # to be stored in the transaction that holds the command
        self._context = context
        self._waiting: tuple[pl.DataFrame, int] | None = None  # with the flows routed before them
        self._task: asyncio.Task[tuple[bytes, Recall | None]] | None = None
        self._rested_at = 0.0

    async def want(self, indicators: pl.DataFrame) -> None:
        """Before the router routes a flow under them."""
        context = self._context
        if context.settings.history.days:
            router, _ = await Checkpoints(context.reader, context.topics, [None]).read()
            self._waiting = indicators, router.flows if router else 0

    def finished(self) -> tuple[bool, Recall | None]:
        """Whether a check has just ended, and what it found. It never waits."""
        if self._task and self._task.done():
            task, self._task = self._task, None
            self.checked, command = task.result()
            return True, command
        if not self._task and self._waiting is not None and time.monotonic() >= self._rested_at:
            self._task, self._waiting = asyncio.create_task(self._check(*self._waiting)), None
        return False, None

    def close(self) -> None:
        if self._task:
            self._task.cancel()

    async def _check(self, indicators: pl.DataFrame, routed: int) -> tuple[bytes, Recall | None]:
        check = await asyncio.to_thread(Check, indicators, self.checked)
        if not (check and routed):
            return check.checked, None
        await self._until_totalled(routed)
        began = time.monotonic()
        try:
            found = await self._read(await asyncio.to_thread(check.terms))
        except UserError as error:  # detection must go on
            log.error("new indicators were not checked against the history", extra={"cause": str(error)})
            return self.checked or b"", None
        self._rested_at = time.monotonic() + _REST * (time.monotonic() - began)
        return check.checked, await asyncio.to_thread(check.outcome, found.lazy())

    async def _until_totalled(self, routed: int) -> None:
        context = self._context
        checkpoints = Checkpoints(
            context.reader, context.topics, list(range(context.settings.detection.shards))
        )
        _, shards = await checkpoints.read()
        while sum(shard.counters.flows for shard in shards.values()) < routed:
            await asyncio.sleep(1)
            _, shards = await checkpoints.read()
        reached = {number: shard.position for number, shard in shards.items()}
        while any(shards[number].totals_from < position for number, position in reached.items()):
            await asyncio.sleep(1)
            _, shards = await checkpoints.read()

    async def _read(self, terms: Terms) -> pl.DataFrame:
        context, found = self._context, pl.DataFrame(schema=FOUND)
        messages, size = list[bytes](), 0
        cursor = Cursor(TopicPartition(context.topics.history, 0), lenient=True)
        async for _, record in context.reader.drain([cursor]):
            if size >= _LOT_BYTES or len(messages) >= _LOT_MESSAGES:
                found = await asyncio.to_thread(self._sift, found, messages, terms)
                messages, size = [], 0
            messages.append(record.value)
            size += len(record.value)
        return await asyncio.to_thread(self._sift, found, messages, terms) if messages else found

    def _sift(self, found: pl.DataFrame, messages: list[bytes], terms: Terms) -> pl.DataFrame:
        return pl.concat([found, found_in(decode_all(messages).rows, terms)]).tail(_MOST_FOUND)
