"""What every form of the feed says alike. An alert is one opening of an incident."""

from datetime import datetime
from typing import Any
from urllib.parse import quote

import msgspec

from detector.records.incident import Incident, telling
from detector.records.kinds import kind_of

_ALWAYS = (
    "Open the incident in the console, and read its reasons and sample flows.",
    "Answer it there, as expected or as a threat.",
)


def alert_id(incident: Incident) -> str:
    return f"{incident.id}/{incident.opening}"


def update_id(incident: Incident) -> str:
    """The same for every copy of one update, so that receivers can drop repeats."""
    return f"{alert_id(incident)}/{incident.revision}"


def raised_at(incident: Incident) -> datetime:
    return incident.reopened_at or incident.opened_at


def changed_at(incident: Incident) -> datetime:
    return max(raised_at(incident), incident.last_seen)


def kind(incident: Incident) -> str:
    return incident.reasons[0].kind if incident.reasons else "unusual"


def title(incident: Incident) -> str:
    """One of a few fixed names, so that a SIEM can group alerts by it."""
    return kind_of(kind(incident)).title


def link(incident: Incident, console_url: object) -> str | None:
    return f"{str(console_url).rstrip('/')}/incidents/{quote(incident.id, safe='')}" if console_url else None


def next_steps(incident: Incident) -> list[str]:
    """Those for its strongest reason, filled up from its others and then from those that always apply."""
    steps = dict.fromkeys(
        step for each in telling(incident.reasons) for step in kind_of(each.kind).next_steps
    )
    return [*steps, *_ALWAYS[: max(2 - len(steps), 0)]][:3]


def details(incident: Incident) -> dict[str, Any]:
    """Our own record, less the trail, which only the console's map can use."""
    record: dict[str, Any] = msgspec.to_builtins(incident)
    del record["trail"]
    return record
