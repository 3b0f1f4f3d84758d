"""Delivers incidents from the changes topic to Alertmanager and a webhook, at least once.

Each receiver has a consumer group of its own, so one that is down holds up nobody else. The topic has
one partition, so the group chooses one worker to deliver, and its offset says what has been delivered.
"""

import asyncio
import logging
import time
from collections import deque
from typing import Any, get_args

import aiohttp
import msgspec
from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition, errors

from detector.config import Settings
from detector.feed.alertmanager import Alertmanager
from detector.feed.paging import Pager
from detector.feed.receiver import Receiver, Refused, Undelivered
from detector.feed.webhook import Webhook
from detector.kafka.client.connection import connection
from detector.kafka.client.topics import Topics
from detector.metrics import Delivery, Metrics
from detector.records.incident import Change, Incident

log = logging.getLogger(__name__)

_POLL_MS = 250
_CHANGES_A_POLL = 200  # decoded without yielding to the scorers
_FIRST_RETRY = 0.5  # seconds


async def deliver(settings: Settings, metrics: Metrics) -> None:
    """Runs until it is cancelled, or returns at once if no receiver is set."""
    feed = settings.feed
    async with aiohttp.ClientSession(trust_env=True) as session, asyncio.TaskGroup() as tasks:
        if feed.alertmanagers:
            tasks.create_task(_Courier(settings, metrics, Alertmanager(feed, session)).run())
        if feed.webhook:
            tasks.create_task(_Courier(settings, metrics, Webhook(feed, session)).run())


class _Courier(ConsumerRebalanceListener):
    """Takes the changes to one receiver, in order, while the group says that it is this worker's turn."""

    def __init__(self, settings: Settings, metrics: Metrics, receiver: Receiver) -> None:
        kafka = settings.kafka
        self._feed, self._metrics, self._receiver = settings.feed, metrics, receiver
        self._partition = TopicPartition(Topics(kafka).changes, 0)
        self._consumer = AIOKafkaConsumer(
            **connection(kafka),
            group_id=f"{kafka.name}.delivery-{receiver.name}",
            isolation_level="read_committed",
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            session_timeout_ms=int(kafka.session_timeout * 1000),
            heartbeat_interval_ms=int(kafka.session_timeout * 100),
        )
        self._reassigned = False
        self._pager = Pager(self._feed.max_age)
        self._delivered_before: int | None = None  # the offset at the takeover, until the replay reaches it
        self._waiting: deque[tuple[int, Incident]] = deque()
        self._failing_since: float | None = None
        self._retry_at = 0.0

    def on_partitions_revoked(self, revoked: Any) -> None:
        self._reassigned = True

    def on_partitions_assigned(self, assigned: Any) -> None:
        self._reassigned = True

    async def run(self) -> None:
        for outcome in get_args(Delivery):
            self._metrics.delivery(self._receiver.name, outcome, 0)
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
                    await asyncio.sleep(_FIRST_RETRY)
        finally:
            await self._consumer.stop()

    async def _round(self) -> None:
        if self._reassigned:
            await self._take_over()
        may_send = time.monotonic() >= self._retry_at
        if not (self._waiting and may_send):
            await self._read()
        if may_send and not self._reassigned and self._delivered_before is None:
            await self._send()
        failing = 0 if self._failing_since is None else time.monotonic() - self._failing_since
        self._metrics.delivery_wait(self._receiver.name, failing)

    async def _take_over(self) -> None:
        """Starts a silent replay of what was delivered, to learn which incidents receivers know of."""
        self._reassigned, self._delivered_before = False, None
        self._pager = Pager(self._feed.max_age)
        self._waiting.clear()
        self._receiver.forget()
        if self._partition not in self._consumer.assignment():
            self._failing_since = None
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
        log.info("delivering", extra={"receiver": self._receiver.name, "offset": delivered})

    async def _read(self) -> None:
        # Polling keeps our place in the group. Pausing leaves a long outage's changes in Kafka.
        (self._consumer.pause if self._waiting else self._consumer.resume)(*self._consumer.assignment())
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
        judgement = self._pager.judge(incident, written_at=record.timestamp / 1000)
        if record.offset < (self._delivered_before or 0):
            if judgement == "tell":
                self._receiver.recall(incident)
        elif judgement == "tell":
            self._waiting.append((record.offset, incident))
        elif judgement == "stale":
            self._report("stale", incident, "its last flow is older than feed.max_age")

    async def _send(self) -> None:
        """Sends the next notice, or with none waiting whatever must be repeated."""
        offset, incident = self._waiting[0] if self._waiting else (0, None)
        try:
            await (self._receiver.send(incident) if incident else self._receiver.refresh())
        except Undelivered as error:
            # Waiting for as long as it has failed doubles the pause each time.
            now = time.monotonic()
            self._failing_since = self._failing_since or now
            self._retry_at = now + min(max(now - self._failing_since, _FIRST_RETRY), self._feed.resend)
            self._report("failed", incident, str(error))
            return
        except Refused as error:
            self._report("refused", incident, str(error))
        else:
            if incident:
                self._metrics.delivery(self._receiver.name, "delivered")
        self._failing_since = None
        if incident:
            self._waiting.popleft()
            await self._consumer.commit({self._partition: offset + 1})

    def _report(self, outcome: Delivery, incident: Incident | None, cause: str) -> None:
        name = self._receiver.name
        self._metrics.delivery(name, outcome)
        facts = {"receiver": name, "outcome": outcome, "incident": incident and incident.id, "cause": cause}
        log.warning("not delivered", extra=facts)
