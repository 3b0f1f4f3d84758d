"""What every form of the feed says alike. An alert is one opening of an incident."""

from datetime import datetime
from typing import Any

import msgspec

from detector.records.incident import Incident
from detector.records.kinds import kind_of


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


def details(incident: Incident) -> dict[str, Any]:
    """Our own record, less the trail, which only the console's map can use."""
    record: dict[str, Any] = msgspec.to_builtins(incident)
    del record["trail"]
    return record
