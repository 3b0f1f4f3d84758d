"""Takes a log of changes to one receiver, at least once. The driver keeps the log, and the place in it."""

import logging
import time
from dataclasses import dataclass
from typing import get_args

import aiohttp

from detector.config.feed import FeedSettings
from detector.feed.alert import alert_id
from detector.feed.alertmanager import Alertmanager
from detector.feed.notifier import Notifier
from detector.feed.paging import Pager
from detector.feed.receiver import Receiver, Refused, Undelivered
from detector.feed.webhook import Webhook
from detector.metrics import Delivery, Metrics
from detector.records.incident import Incident

log = logging.getLogger(__name__)

FIRST_RETRY = 0.5  # seconds
_MOST_WAITING = 200  # in memory: the rest of a long outage's changes stay in the log
_MOST_OVERTAKEN = 20  # a receiver that fails half the time all but never fails one notice this often


def receivers(feed: FeedSettings, session: aiohttp.ClientSession) -> list[Receiver]:
    return [
        *([Alertmanager(feed, session)] if feed.alertmanagers else []),
        *([Webhook(feed, session)] if feed.webhook else []),
        *(Notifier(name, feed) for name in feed.notify),
    ]


@dataclass(eq=False)
class _Notice:
    offset: int
    incident: Incident
    attempts: int = 0
    overtaken: int = 0  # times that it failed just before a later one was taken


class Courier:
    """Notices go in order. When the first fails, a later one is tried as well: only that tells a receiver
    that is down, which must get them all, from one that will never take the first.
    """

    def __init__(self, feed: FeedSettings, receiver: Receiver, metrics: Metrics) -> None:
        self._feed, self._receiver, self._metrics = feed, receiver, metrics
        self.name = receiver.name
        self.cause: str | None = None  # of the last failure
        for outcome in get_args(Delivery):
            metrics.delivery(self.name, outcome, 0)
        self.restart()

    def restart(self) -> None:
        """The log will be shown again from its start."""
        self._receiver.forget()
        self._pager = Pager(self._feed.max_age)
        self._waiting: list[_Notice] = []
        self._next = 0
        self._failing_since: float | None = None
        self._retry_at = 0.0
        self._metrics.delivery_wait(self.name, 0)

    @property
    def waiting(self) -> list[int]:
        return [notice.offset for notice in self._waiting]

    @property
    def position(self) -> int:
        """Every change before this offset has been dealt with."""
        return self._waiting[0].offset if self._waiting else self._next

    @property
    def is_full(self) -> bool:
        return len(self._waiting) >= _MOST_WAITING

    @property
    def is_resting(self) -> bool:
        return time.monotonic() < self._retry_at

    def take(self, offset: int, incident: Incident, written_at: float, done: bool) -> None:
        """The next change in the log. One that is `done` only shows what the receiver has been told."""
        self._next = offset + 1
        judgement = self._pager.judge(incident, written_at)
        if judgement == "stale" and not done:
            self._report("stale", incident, "its last flow is older than feed.max_age")
        if judgement == "joined":
            self._receiver.joined(incident)
        if judgement != "tell" or not self._receiver.wants(incident):
            return
        if done:
            self._receiver.recall(incident)
        else:
            if self._receiver.latest_only:
                self._waiting = [old for old in self._waiting if alert_id(old.incident) != alert_id(incident)]
            self._waiting.append(_Notice(offset, incident))
            self._retry_at = min(self._retry_at, time.monotonic() + FIRST_RETRY)

    async def send(self) -> bool:
        """Sends the next notice, or with none waiting whatever must be repeated. True if fewer now wait."""
        count = len(self._waiting)
        if not self.is_resting:
            first = self._waiting[0] if self._waiting else None
            failure = await self._attempt(first)
            if failure and not (first and await self._overtake(first, failure)):
                # Waiting for as long as it has failed doubles the pause each time.
                now = time.monotonic()
                self._failing_since = self._failing_since or now
                self._retry_at = now + min(max(now - self._failing_since, FIRST_RETRY), self._feed.resend)
            else:
                self._failing_since = None
        failing = 0 if self._failing_since is None else time.monotonic() - self._failing_since
        self._metrics.delivery_wait(self.name, failing)
        return len(self._waiting) < count

    async def _overtake(self, first: _Notice, failure: Undelivered) -> bool:
        """Whether the receiver has taken a later notice instead."""
        # An incident's own updates keep their order, unless the earlier one is to be given up.
        rivals: dict[str, _Notice] = {}
        for notice in self._waiting[1:]:
            if failure.is_objection or notice.incident.id != first.incident.id:
                rivals.setdefault(notice.incident.id, notice)
        later = min(rivals.values(), key=lambda notice: notice.attempts, default=None)
        if not later or await self._attempt(later):
            return False
        first.overtaken += 1
        if failure.is_objection or first.overtaken >= _MOST_OVERTAKEN:
            self._waiting.remove(first)
            self._report("refused", first.incident, f"{failure}, while later notices were taken")
        return True

    async def _attempt(self, notice: _Notice | None) -> Undelivered | None:
        incident = notice.incident if notice else None
        try:
            await (self._receiver.send(incident) if incident else self._receiver.refresh())
        except Undelivered as failure:
            if notice:
                notice.attempts += 1
            self._report("failed", incident, str(failure))
            return failure
        except Refused as refusal:
            self._report("refused", incident, str(refusal))
        else:
            self._metrics.delivery(self.name, "delivered", int(bool(notice)))
        if notice:
            self._waiting.remove(notice)
        return None

    def _report(self, outcome: Delivery, incident: Incident | None, cause: str) -> None:
        self._metrics.delivery(self.name, outcome)
        self.cause = self.cause if outcome == "stale" else cause
        facts = {"receiver": self.name, "outcome": outcome, "incident": incident and incident.id}
        log.warning("not delivered", extra=facts | {"cause": cause})
