"""The incident record, as written to files and topics."""

import hashlib
from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct

from detector.records.ties import Part

Feature = Literal["rate", "entropy", "gap_variance", "endpoints", "z"]
Severity = Literal["low", "medium", "high", "critical"]
Status = Literal["open", "closed", "suppressed"]
Role = Literal["source", "target"]
Word = Literal["acknowledged", "threat", "expected"]

SEVERITY_STARTS = (2, 8, 32)  # the scores at which medium, high and critical begin
MINOR = 0.05  # of the evidence


# No record here can be part of a cycle, so the collector need not walk them.
class Measure(Struct, kw_only=True, gc=False):
    """One feature at its peak against its ceilings, in plain units."""

    feature: Feature
    unit: Literal["flows", "bits", "regularity", "peers", "bytes"]
    value: float
    usual: float | None  # the habit; null where the host has none
    similar: float  # what its cohort commonly reaches...
    built_in: bool = False  # ...or the limit that stands in for it, where that is higher
    share: float  # of the distance, 0 to 1


class Count(Struct, kw_only=True, gc=False):
    name: str  # an address, or a service such as "tcp/445"
    flows: int  # at least this many


class Chart(Struct, kw_only=True, gc=False):
    """Values in equal steps of time."""

    title: str
    unit: str  # such as "flows" or "bytes"
    start: datetime
    step: float  # seconds
    values: list[float]
    usual: float | None = None  # a line to compare them with


class Listing(Struct, kw_only=True, gc=False):
    """What a list says of a peer. All of it is the source's own text."""

    value: str  # the address, network or domain that is listed
    source: str
    labels: list[str] = []
    confidence: int | None = None  # 0 to 100


class Reason(Struct, kw_only=True, gc=False):
    """One thing that the host did."""

    kind: str  # see `kinds`
    text: str
    view: str  # "host" or "service" for the density rule's windows; other signals name their own
    window: float  # seconds
    proto: str | None  # null where it is about no one service
    port: int | None
    inside: bool = False  # the service's peers are home hosts
    share: float  # of the incident's evidence, 0 to 1
    major: bool = False  # it counts however small its share is
    measures: list[Measure] = []
    levels: list[float] = []  # the same peaks on the engine's own scale, for a verdict to learn from
    chart: Chart | None = None
    peer: str | None = None  # the one that it is mostly about
    peer_name: str | None = None  # the name that the host used for it
    domain: str | None = None  # that name's, for answers to go by: where it is sure, and fits all peers
    peer_ranges: list[str] = []  # addresses or networks that hold its peers, where `peer` is not the only one
    indicator: Listing | None = None
    answered: list[str] = []  # of a sweep: the first peers that answered
    flows: int | None = None  # in all, as are the bytes
    bytes_sent: int | None = None
    bytes_received: int | None = None
    networks: list[Count] = []  # of an attack by many: where a sample of its flows came from
    filter: str | None = None  # a pcap filter that matches such an attack
    served: bool = False  # its flows were answered, as a crowd's are
    amount: float | None = None  # "Expected" excuses a few times this much; null where size is no matter


class Technique(Struct, kw_only=True, gc=False):
    """An ATT&CK technique that the shape of the traffic suggests. A hint, not a finding."""

    id: str
    name: str
    tactic: str
    url: str


class SampleFlow(Struct, kw_only=True, gc=False):
    id: str
    ts: datetime
    peer: str
    peer_name: str | None = None
    proto: str | None = None
    port: int | None = None
    src_port: int | None = None
    bytes_sent: int | None = None
    bytes_received: int | None = None
    uid: str | None = None
    flow_id: str | None = None
    community_id: str | None = None


class TrailPoint(Struct, kw_only=True, gc=False):
    """Where the host stood at one moment."""

    ts: datetime
    rho: int
    distance: float
    view: str
    point: list[float]  # five coordinates, in the space of that view's reference


class Asset(Struct, kw_only=True, gc=False):
    name: str | None = None
    role: str | None = None
    criticality: Severity | None = None


class Owner(Struct, kw_only=True, gc=False):
    """Of an address, by the MMDB files in the settings."""

    asn: int | None = None
    organization: str | None = None
    country: str | None = None  # ISO 3166, two letters


class Victim(Struct, kw_only=True, gc=False):
    address: str
    asset: Asset


class Opening(Struct, kw_only=True, gc=False):
    """How an incident stood before it recurred."""

    opening: int
    opened_at: datetime
    last_seen: datetime
    score: float
    severity: Severity
    summary: str
    flows: int
    verdict: Word | None = None


class Incident(Struct, kw_only=True, gc=False):
    id: str
    revision: int  # rises by one with each change of status, severity or story, and each new behaviour
    opening: int  # 1, and one more each time it reopens
    opening_revision: int = 1  # the revision at which this opening began
    host: str
    site: str | None = None
    machine: str | None = None  # an id, where leases show that it is not the first to have had this address
    home: bool
    role: Role = "source"  # "target" where `host` is the one attacked
    story: str | None = None  # the id of the intrusion that it is part of
    part: Part | None = None  # in that story
    asset: Asset | None = None
    victim: Victim | None = None  # an asset of high or critical importance that the host has attacked
    status: Status
    provisional: bool  # raised on the first day of learning
    first_seen: datetime
    opened_at: datetime  # when it was first raised
    reopened_at: datetime | None = None
    last_seen: datetime
    score: float  # this opening's peak evidence; 1 is the threshold at sensitivity 1
    severity: Severity
    summary: str
    reasons: list[Reason]  # strongest first
    techniques: list[Technique]
    flows: int  # that gave evidence, at least
    min_pts: int
    top_peers: list[Count]
    owners: dict[str, Owner] = {}  # of its peers and its host, by address; added outside the engine
    top_ports: list[Count]
    samples: list[SampleFlow]
    trail: list[TrailPoint]
    verdict: Word | None = None  # on this opening
    suppressed_by: str | None = None  # the rule's id
    earlier: list[Opening] = []  # the first and the latest few, oldest first


class Change(Struct, gc=False):
    """An incident's new state. Only a new revision is announced to the SOC feed."""

    incident: Incident
    announce: bool


def incident_id(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()


def is_echo(reason: Reason, reasons: Sequence[Reason]) -> bool:
    """A host's own window only repeats what its services' windows show, unless it spreads over ports."""
    return (reason.view == "host" and reason.kind != "port_scan") and any(
        other.view == "service" and _counts(other) and (other.kind == "upload") == (reason.kind == "upload")
        for other in reasons
    )


def _counts(reason: Reason) -> bool:
    return reason.major or reason.share >= MINOR


def telling(reasons: Sequence[Reason]) -> list[Reason]:
    """Those that say something of their own. There is always one."""
    return [reason for reason in reasons if _counts(reason) and not is_echo(reason, reasons)] or [
        *reasons[:1]
    ]


def behaviour(reason: Reason) -> tuple:
    """The same for two reasons that tell of the same thing."""
    if reason.view == "host":  # nearly every incident shows there, so the shape must match
        return (reason.kind,)
    if reason.view == "service":  # as an attack grows, its shape may pass from a burst to a sweep
        return reason.proto, reason.port, reason.inside, reason.kind == "upload"
    return reason.view, reason.kind, reason.proto, reason.port, reason.domain or reason.peer
