"""Incidents as Alertmanager alerts, which live only for as long as they are repeated."""

import asyncio
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

import aiohttp
import msgspec

from detector.config.feed import FeedSettings
from detector.feed import alert
from detector.feed.receiver import Receiver, Undelivered, post
from detector.records.incident import Incident

_LEASE = 900  # seconds for which an alert outlives its last repeat: enough to restart the workers
_SKEW = 30  # seconds by which our clock may be ahead of Alertmanager's
_ALERTS_A_POST = 200


@dataclass
class _Alert:
    incident: Incident
    labels: dict[str, str]
    fired_at: float | None = None  # when Alertmanager first took it
    hold: float | None = None  # once it has ended: seconds after `fired_at` at which to resolve it
    due: float = 0

    def resolves_at(self) -> float:
        if self.hold is None or self.fired_at is None:
            return float("inf")
        return self.fired_at + self.hold


class Alertmanager(Receiver):
    name = "alertmanager"

    def __init__(self, feed: FeedSettings, session: aiohttp.ClientSession) -> None:
        self._feed = feed
        self._session = session
        self._firing: dict[str, _Alert] = {}
        self._ending: list[_Alert] = []
        self._stories: dict[str, str | None] = {}  # that open incidents have joined since they were told

    async def send(self, incident: Incident) -> None:
        before = self._firing.get(incident.id)
        if before and (incident.status != "open" or _labels(incident, before) != before.labels):
            # Alertmanager tells nobody of an alert that is resolved before its group is flushed, as
            # would happen after an outage. One that gives way to another severity need not wait.
            superseded = incident.status == "open" and incident.opening == before.incident.opening
            before.hold = 0 if superseded else self._feed.min_firing
            before.due = 0
            self._ending.append(before)
        self.recall(incident)
        await self.refresh()

    def recall(self, incident: Incident) -> None:
        before = self._firing.pop(incident.id, None)
        if incident.status == "open":
            self._firing[incident.id] = _Alert(incident, _labels(incident, before))
        else:
            self._stories.pop(incident.id, None)

    def joined(self, incident: Incident) -> None:
        self._stories[incident.id] = incident.story
        if held := self._firing.get(incident.id):
            held.due = 0

    def forget(self) -> None:
        # The ending alerts stay: whoever takes over will not know of them.
        self._firing.clear()
        self._stories.clear()

    async def refresh(self) -> None:
        now = time.time()
        firing = {_identity(held) for held in self._firing.values()} if self._ending else set()
        self._ending = [held for held in self._ending if _identity(held) not in firing]
        due = [held for held in (*self._firing.values(), *self._ending) if held.due <= now]
        for start in range(0, len(due), _ALERTS_A_POST):
            chunk = due[start : start + _ALERTS_A_POST]
            await self._post([self._describe(held, now) for held in chunk])
            resolved = {id(held) for held in chunk if held.resolves_at() <= now}
            self._ending = [held for held in self._ending if id(held) not in resolved]
            for held in chunk:
                held.fired_at = held.fired_at or now
                held.due = min(now + self._feed.resend, held.resolves_at())

    async def _post(self, alerts: list[dict[str, Any]]) -> None:
        """To every member at once. One that takes them is enough, and repeats reach the others later."""
        body = msgspec.json.encode(alerts)
        urls = [f"{str(url).rstrip('/')}/api/v2/alerts" for url in self._feed.alertmanagers]
        posts = (post(self._session, url, body, {}) for url in urls)
        failures = [error for error in await asyncio.gather(*posts, return_exceptions=True) if error]
        if len(failures) == len(urls):
            raise Undelivered("; ".join(map(str, failures)))

    def _describe(self, held: _Alert, now: float) -> dict[str, Any]:
        incident = held.incident
        lease = max(_LEASE, 4 * self._feed.resend)
        ends = now - _SKEW if held.resolves_at() <= now else now + lease
        # A sensor's clock may be ahead, and an alert that ends before it starts is refused.
        starts = min(alert.raised_at(incident).timestamp(), now - 2 * _SKEW)
        described = {
            "labels": held.labels,
            "annotations": {
                "title": alert.title(incident),
                "summary": incident.summary,
                "description": "\n".join(reason.text for reason in incident.reasons),
                "techniques": ", ".join(technique.id for technique in incident.techniques),
                "asset": (incident.asset and incident.asset.name) or "",
                "story": self._stories.get(incident.id) or incident.story or "",
            },
            "startsAt": datetime.fromtimestamp(starts, UTC),
            "endsAt": datetime.fromtimestamp(ends, UTC),
        }
        if console := self._feed.console_url:
            described["generatorURL"] = f"{str(console).rstrip('/')}/incidents/{quote(incident.id, safe='')}"
        return described


def _labels(incident: Incident, before: _Alert | None) -> dict[str, str]:
    """Other labels are another alert, which pages. So an alert keeps the story that it fired with."""
    labels = {
        "alertname": "RhowatchIncident",
        "incident": incident.id,
        "opening": str(incident.opening),
        "severity": incident.severity,
        "host": incident.host,
        **({"role": "target"} if incident.role == "target" else {}),  # so that no route blocks a victim
    }
    if before and labels.items() <= before.labels.items():
        return before.labels
    return labels | {name: value for name in ("site", "story") if (value := getattr(incident, name))}


def _identity(held: _Alert) -> tuple[str, ...]:
    return tuple(held.labels.values())
