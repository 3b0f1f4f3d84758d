"""Delivers incidents from the changes topic to the receivers, at least once.

Each receiver has a consumer group of its own, so one that is down holds up nobody else. The topic has
one partition, so the group chooses one worker to deliver, and its offset says what has been delivered.
"""

import asyncio
import logging
import time
from typing import Any

import aiohttp
import msgspec
from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition, errors

from detector.config import Settings
from detector.feed.courier import FIRST_RETRY, Courier, receivers
from detector.kafka.client.connection import connection
from detector.kafka.client.topics import Topics
from detector.metrics import Metrics
from detector.records.incident import Change

log = logging.getLogger(__name__)

_POLL_MS = 250
_CHANGES_A_POLL = 200  # decoded without yielding to the scorers


async def deliver(settings: Settings, metrics: Metrics) -> None:
    """Runs until it is cancelled, or returns at once if no receiver is set."""
    feed = settings.feed
    async with aiohttp.ClientSession(trust_env=True) as session, asyncio.TaskGroup() as tasks:
        for receiver in receivers(feed, session):
            tasks.create_task(_Member(settings, Courier(feed, receiver, metrics)).run())


class _Member(ConsumerRebalanceListener):
    """Gives a courier the changes, while its receiver's group says that it is this worker's turn."""

    def __init__(self, settings: Settings, courier: Courier) -> None:
        kafka = settings.kafka
        self._feed, self._courier = settings.feed, courier
        self._partition = TopicPartition(Topics(kafka).changes, 0)
        self._consumer = AIOKafkaConsumer(
            **connection(kafka),
            group_id=f"{kafka.name}.delivery-{courier.name}",
            isolation_level="read_committed",
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            session_timeout_ms=int(kafka.session_timeout * 1000),
            heartbeat_interval_ms=int(kafka.session_timeout * 100),
        )
        self._reassigned = False
        self._delivered_before: int | None = None  # the offset at the takeover, until the replay reaches it

    def on_partitions_revoked(self, revoked: Any) -> None:
        self._reassigned = True

    def on_partitions_assigned(self, assigned: Any) -> None:
        self._reassigned = True

    async def run(self) -> None:
        self._consumer.subscribe([self._partition.topic], listener=self)
        try:
            await self._consumer.start()
            while True:
                try:
                    await self._round()
                except errors.KafkaError as error:
                    # A rebalance can take the partition away during any call.
                    log.warning("delivery starts afresh", extra={"cause": repr(error)})
                    self._reassigned = True
                    await asyncio.sleep(FIRST_RETRY)
        finally:
            await self._consumer.stop()

    async def _round(self) -> None:
        if self._reassigned:
            await self._take_over()
        courier = self._courier
        replaying = self._delivered_before is not None
        if replaying or courier.is_resting or not courier.waiting:
            await self._read()
        if not self._reassigned and self._delivered_before is None and await courier.send():
            await self._consumer.commit({self._partition: courier.position})

    async def _take_over(self) -> None:
        """Starts a silent replay of what was delivered, to learn which incidents receivers know of."""
        self._reassigned, self._delivered_before = False, None
        self._courier.restart()
        if self._partition not in self._consumer.assignment():
            return
        end = (await self._consumer.end_offsets([self._partition]))[self._partition]
        delivered = await self._consumer.committed(self._partition)
        if delivered is None:
            # A receiver that is added to a running service is not sent the past month.
            since = max(int((time.time() - self._feed.max_age) * 1000), 0)
            first = (await self._consumer.offsets_for_times({self._partition: since}))[self._partition]
            delivered = first.offset if first else end
            await self._consumer.commit({self._partition: delivered})
        await self._consumer.seek_to_beginning(self._partition)
        self._delivered_before = delivered
        log.info("delivering", extra={"receiver": self._courier.name, "offset": delivered})

    async def _read(self) -> None:
        # Polling keeps our place in the group. Pausing leaves a long outage's changes in Kafka.
        full = self._courier.is_full
        (self._consumer.pause if full else self._consumer.resume)(*self._consumer.assignment())
        polled = await self._consumer.getmany(timeout_ms=_POLL_MS, max_records=_CHANGES_A_POLL)
        if self._reassigned:
            return
        for record in polled.get(self._partition, ()):
            self._sift(record)
        replaying_to = self._delivered_before
        if replaying_to is not None and await self._consumer.position(self._partition) >= replaying_to:
            self._delivered_before = None

    def _sift(self, record: Any) -> None:
        try:
            incident = msgspec.json.decode(record.value or b"", type=Change).incident
        except msgspec.DecodeError as error:
            log.error("unreadable change", extra={"offset": record.offset, "cause": str(error)})
            return
        done = record.offset < (self._delivered_before or 0)
        self._courier.take(record.offset, incident, record.timestamp / 1000, done)
