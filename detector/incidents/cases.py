"""An incident's life: it opens, changes, closes, and reopens when the same behaviour recurs."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from detector.incidents.stories.notes import Note
from detector.records.incident import Change, Incident, Opening, Reason, behaviour
from detector.records.times import to_datetime
from detector.signals.finding import Finding

_MOST_EARLIER = 9  # beside the first


class Case(Struct):
    """An incident, and what the shard needs to carry it on."""

    incident: Incident
    host: int
    findings: list[Finding] = []  # since it last opened; none once it is over
    earlier_flows: int = 0  # from before that
    told: list[str] = []  # the behaviours that the SOC has heard of in this opening
    closed_at: int = 0  # by the clock
    note: Note | None = None  # for stories
    noted: bool = False  # the other shards have been sent it


def is_recurrence(incident: Incident, reasons: Sequence[Reason]) -> bool:
    return behaviour(reasons[0]) in map(behaviour, incident.reasons)


def begin_again(case: Case, muted: bool) -> Incident:
    """The incident with a clean slate, and how it stood among its earlier openings."""
    old = case.incident
    past = Opening(
        opening=old.opening,
        opened_at=old.reopened_at or old.opened_at,
        last_seen=old.last_seen,
        score=old.score,
        severity=old.severity,
        summary=old.summary,
        flows=old.flows - case.earlier_flows,
        verdict=old.verdict,
    )
    case.earlier_flows, case.told = old.flows, []
    earlier = [*old.earlier, past]
    return replace(
        old,
        opening=old.opening + muted,  # `revise` counts only the openings that the SOC hears of
        verdict=None,
        score=0,
        samples=[],
        trail=[],
        earlier=[earlier[0], *earlier[1:][-_MOST_EARLIER:]],
    )


def new_case(id_: str, finding: Finding, provisional: bool, min_pts: int) -> Case:
    """At revision 0 and closed, so that the change which opens it is announced."""
    incident = Incident(
        id=id_,
        revision=0,
        opening=1,
        host=finding.host.address,
        site=finding.host.site,
        home=finding.host.home,
        role=finding.host.role,
        status="closed",
        provisional=provisional,
        first_seen=to_datetime(finding.first_seen),
        opened_at=to_datetime(max(finding.last_seen, finding.found_at)),
        last_seen=to_datetime(finding.first_seen),
        score=0,
        severity="low",
        summary="",
        reasons=[],
        techniques=[],
        flows=0,
        min_pts=min_pts,
        top_peers=[],
        top_ports=[],
        samples=[],
        trail=[],
    )
    return Case(incident, finding.host.key)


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
