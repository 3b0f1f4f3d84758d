"""Counts of incidents and stories, from their changes."""

from collections import deque
from collections.abc import Iterable
from itertools import product
from typing import get_args

from prometheus_client import CollectorRegistry, Counter

from detector.records.incident import Change, Incident, Role, Severity, Status
from detector.records.kinds import KINDS
from detector.records.story import story_id


class IncidentCounts:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"rhowatch_{name}", meaning, labels, registry=registry)

        self._changes = counter("incident_changes", "Records on the SOC feed.", "status", "severity")
        self._opened = counter("incidents_opened", "By their strongest reason.", "kind", "role")
        self._stories = counter("stories", "Stories that began.")
        self._joins = counter("story_joins", "Incidents that became part of a story.")
        self._in_stories = deque[tuple[str, int]](maxlen=10_000)

        # A series that is born above zero hides its first rise from rate().
        for status, severity in product(get_args(Status), get_args(Severity)):
            self._changes.labels(status, severity)
        for kind, role in product(KINDS, get_args(Role)):
            self._opened.labels(kind, role)

    def count(self, changes: Iterable[Change]) -> None:
        for incident in (change.incident for change in changes if change.announce):
            self._changes.labels(incident.status, incident.severity).inc()
            if incident.status == "open" and incident.revision == incident.opening_revision:
                self._opened.labels(
                    incident.reasons[0].kind if incident.reasons else "unusual", incident.role
                ).inc()
            self._count_story(incident)

    def _count_story(self, incident: Incident) -> None:
        alert = incident.id, incident.opening
        if incident.story and alert not in self._in_stories:
            self._in_stories.append(alert)
            self._joins.inc()
            self._stories.inc(incident.story == story_id(*alert))
