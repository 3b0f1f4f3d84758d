"""A made-up incident, sent to the receivers to show that they are set up right."""

import asyncio
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime

import aiohttp
from msgspec.structs import replace

from detector.config.feed import FeedSettings
from detector.feed.courier import receivers
from detector.feed.receiver import Receiver, Refused, Undelivered
from detector.records.incident import Incident, Reason, Severity
from stream_features.errors import UserError

_TEXT = "This is a test from rhowatch. Nothing has happened, and the console has no such incident."


async def send_trial(
    feed: FeedSettings, names: Sequence[str], severity: Severity | None
) -> dict[str, tuple[bool, str]]:
    """For each receiver, whether all is well, and what happened."""
    async with aiohttp.ClientSession(trust_env=True) as session:
        known = {receiver.name: receiver for receiver in receivers(feed, session)}
        if not known:
            raise UserError("no receiver is set: give feed.notify, feed.webhook or feed.alertmanagers")
        if unknown := [name for name in names if name not in known]:
            raise UserError(f"there is no receiver {unknown[0]!r}; the settings have {', '.join(known)}")
        incident, chosen = _made_up(), list(dict.fromkeys(names or known))
        least = {name: notify.severity for name, notify in feed.notify.items()}
        sends = (
            _send(known[name], replace(incident, severity=severity or least.get(name, "low")))
            for name in chosen
        )
        return dict(zip(chosen, await asyncio.gather(*sends), strict=True))


async def _send(receiver: Receiver, incident: Incident) -> tuple[bool, str]:
    if not receiver.wants(incident):
        return True, f"not sent, as {incident.severity} is below its severity"
    try:
        await receiver.send(incident)
    except (Undelivered, Refused) as failure:
        return False, f"failed: {failure}"
    return True, f"sent, as {incident.severity}"


def _made_up() -> Incident:
    now = datetime.now(UTC)
    return Incident(
        id=f"test-{secrets.token_hex(4)}",
        revision=1,
        opening=1,
        host="192.0.2.1",
        home=True,
        status="open",
        provisional=False,
        first_seen=now,
        opened_at=now,
        last_seen=now,
        score=1,
        severity="low",
        summary=_TEXT,
        reasons=[Reason(kind="test", text=_TEXT, view="test", window=0, proto=None, port=None, share=1)],
        techniques=[],
        flows=0,
        min_pts=0,
        top_peers=[],
        top_ports=[],
        samples=[],
        trail=[],
    )
