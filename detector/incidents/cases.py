"""An incident's life: it opens, changes, closes, and reopens when the same behaviour recurs."""

import hashlib
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from detector.incidents import explain
from detector.incidents.techniques import techniques_for
from detector.records.incident import Change, Incident, Reason, SampleFlow, TrailPoint
from detector.records.times import to_datetime

_MOST_SAMPLES = 10
_MOST_TRAIL = 48


class Case(Struct):
    """An incident, and what the shard needs to carry it on."""

    incident: Incident
    host: int
    earlier_flows: int = 0  # from before it last opened
    closed_at: int = 0  # by the clock


def incident_id(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()


def is_recurrence(incident: Incident, reasons: list[Reason]) -> bool:
    return _behaviour(reasons[0]) in map(_behaviour, incident.reasons)


def _behaviour(reason: Reason) -> tuple:
    # Nearly every incident shows in the host's own window, so there the shape must match.
    return (reason.kind,) if reason.view == "host" else (reason.proto, reason.port, reason.inside)


def blank_incident(
    id_: str, host: str, home: bool, first_seen: int, opened_at: int, **fields: Any
) -> Incident:
    """At revision 0 and closed, so that the change which opens it is announced."""
    return Incident(
        id=id_,
        revision=0,
        opening=1,
        host=host,
        home=home,
        status="closed",
        first_seen=to_datetime(first_seen),
        opened_at=to_datetime(opened_at),
        last_seen=to_datetime(first_seen),
        score=0,
        severity="low",
        summary="",
        reasons=[],
        techniques=[],
        flows=0,
        top_peers=[],
        top_ports=[],
        samples=[],
        trail=[],
        **fields,
    )


def noted(old: Incident, entry: np.void, sample: SampleFlow | None = None) -> Incident:
    """With its latest score, sample and trail point."""
    score = max(old.score, int(entry["peak"] * 100) / 100)
    samples = [*old.samples, sample] if sample else old.samples
    return replace(
        old,
        last_seen=max(old.last_seen, to_datetime(entry["last_seen"])),
        score=score,
        severity=explain.severity_of(score, old.home, old.asset),
        samples=samples[-_MOST_SAMPLES:],
        trail=_extended(old.trail, explain.trail_ends(entry, old.trail[-1].ts if old.trail else None)),
    )


def explained(old: Incident, entry: np.void, reasons: list[Reason], earlier_flows: int) -> Incident:
    return replace(
        old,
        summary=explain.summary_of(old.host, old.site, old.asset, reasons),
        reasons=reasons,
        techniques=techniques_for(explain.telling(reasons), old.home),
        flows=earlier_flows + int(entry["flows"]),
        top_peers=explain.top_peers(entry),
        top_ports=explain.top_ports(entry),
    )


def _extended(trail: list[TrailPoint], ends: list[TrailPoint]) -> list[TrailPoint]:
    for point in ends:
        if not trail or point.ts > trail[-1].ts:
            trail = [*(trail if len(trail) < _MOST_TRAIL else _thinned(trail)), point]
    return trail


def _thinned(trail: list[TrailPoint]) -> list[TrailPoint]:
    """The first point, then the farther of each pair, so that the peak stays."""
    pairs = (trail[first : first + 2] for first in range(1, len(trail), 2))
    return [trail[0], *(max(pair, key=lambda point: point.distance) for pair in pairs)]


def revise(case: Case, incident: Incident, announce: bool = False) -> Change:
    """Makes `incident` the case's own, with a new revision where its status or severity has changed."""
    old = case.incident
    announce = announce or (old.status, old.severity) != (incident.status, incident.severity)
    incident = replace(incident, revision=old.revision + announce)
    if incident.status == "open" and old.status != "open" and old.revision:
        incident = replace(
            incident,
            opening=old.opening + 1,
            opening_revision=incident.revision,
            reopened_at=incident.last_seen,
        )
    case.incident = incident
    return Change(incident, announce)
