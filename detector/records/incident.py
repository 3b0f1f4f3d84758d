"""The incident record, as written to files and topics."""

import hashlib
from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct

Feature = Literal["rate", "entropy", "gap_variance", "endpoints", "z"]
Severity = Literal["low", "medium", "high", "critical"]
Status = Literal["open", "closed", "suppressed"]

SEVERITY_STARTS = (2, 8, 32)  # the scores at which medium, high and critical begin
MINOR = 0.05  # of the evidence


class Measure(Struct, kw_only=True):
    """One feature at its peak against its ceilings, in plain units."""

    feature: Feature
    unit: Literal["flows", "bits", "regularity", "peers", "bytes"]
    value: float
    usual: float | None  # the habit; null where the host has none
    similar: float  # what its cohort commonly reaches
    share: float  # of the distance, 0 to 1


class Reason(Struct, kw_only=True):
    """What one window of the host did."""

    kind: str  # see `kinds`
    text: str
    view: str  # "host" or "service"
    window: float  # seconds
    proto: str | None  # null in the host view
    port: int | None
    inside: bool = False  # the service's peers are home hosts
    share: float  # of the incident's evidence, 0 to 1
    measures: list[Measure]
    levels: list[float] = []  # the same peaks on the engine's own scale, for a verdict to learn from


class Technique(Struct, kw_only=True):
    """An ATT&CK technique that the shape of the traffic suggests. A hint, not a finding."""

    id: str
    name: str
    tactic: str
    url: str


class Count(Struct, kw_only=True):
    name: str  # an address, or a service such as "tcp/445"
    flows: int  # at least this many


class SampleFlow(Struct, kw_only=True):
    id: str
    ts: datetime
    peer: str
    proto: str | None = None
    port: int | None = None
    src_port: int | None = None
    bytes_sent: int | None = None
    bytes_received: int | None = None
    uid: str | None = None
    flow_id: str | None = None
    community_id: str | None = None


class TrailPoint(Struct, kw_only=True):
    """Where the host stood at one moment."""

    ts: datetime
    rho: int
    distance: float
    view: str
    point: list[float]  # five coordinates, in the space of that view's reference


class Asset(Struct, kw_only=True):
    name: str | None = None
    role: str | None = None
    criticality: Severity | None = None


class Incident(Struct, kw_only=True):
    id: str
    revision: int  # rises by one with each change of status or severity
    opening: int  # 1, and one more each time it reopens
    opening_revision: int = 1  # the revision at which this opening began
    host: str
    site: str | None = None
    home: bool
    asset: Asset | None = None
    status: Status
    provisional: bool  # raised on the first day of learning
    first_seen: datetime
    opened_at: datetime  # when it was first raised
    reopened_at: datetime | None = None
    last_seen: datetime
    score: float  # peak evidence; 1 is the threshold at sensitivity 1
    severity: Severity
    summary: str
    reasons: list[Reason]  # strongest first
    techniques: list[Technique]
    flows: int  # flagged
    min_pts: int
    top_peers: list[Count]
    top_ports: list[Count]
    samples: list[SampleFlow]
    trail: list[TrailPoint]
    verdict: Literal["acknowledged", "threat", "expected"] | None = None
    suppressed_by: str | None = None  # the rule's id


class Change(Struct):
    """An incident's new state. Only a change of status or severity is announced to the SOC feed."""

    incident: Incident
    announce: bool


def incident_id(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()


def is_echo(reason: Reason, reasons: Sequence[Reason]) -> bool:
    """A host's own window only repeats what its services' windows show, unless it spreads over ports."""
    by_service = any(other.view == "service" and other.share >= MINOR for other in reasons)
    return by_service and reason.view == "host" and reason.kind != "port_scan"


def telling(reasons: Sequence[Reason]) -> list[Reason]:
    """Those that say something of their own."""
    return [reason for reason in reasons if reason.share >= MINOR and not is_echo(reason, reasons)]
