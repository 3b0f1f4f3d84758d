"""Turns a host's findings into the incident that an analyst reads."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import get_args

from msgspec.structs import replace

from detector.incidents.victims import is_important, victim_of, victim_text
from detector.records.incident import (
    SEVERITY_STARTS,
    Asset,
    Count,
    Incident,
    Reason,
    Severity,
    TrailPoint,
    behaviour,
    telling,
)
from detector.records.kinds import kind_of, techniques_for
from detector.records.times import to_datetime
from detector.signals.finding import Finding

_SEVERITIES = get_args(Severity)
_MOST_SAMPLES = 10
_MOST_TRAIL = 48
_MOST_COUNTS = 8


def weight_of(findings: Iterable[Finding]) -> float:
    """Different kinds add up. Findings of one kind mostly tell of one thing, so the weightiest counts."""
    by_kind: dict[str, float] = {}
    for finding in findings:
        kind = finding.reasons[0].kind
        by_kind[kind] = max(by_kind.get(kind, 0), finding.weight)
    return sum(by_kind.values())


def noted(old: Incident, findings: Sequence[Finding], latest: Finding) -> Incident:
    """With its score, and the latest finding's samples and trail."""
    score = max(old.score, int(weight_of(findings) * 100) / 100)
    samples = [*old.samples, *(sample for sample in latest.samples if sample not in old.samples)]
    return replace(
        old,
        host=latest.host.address,
        machine=latest.host.machine,
        last_seen=max(old.last_seen, to_datetime(latest.last_seen)),
        score=score,
        severity=_severity(score, old),
        samples=samples[-_MOST_SAMPLES:],
        trail=_extended(old.trail, latest.trail),
    )


def explained(
    old: Incident, findings: Sequence[Finding], earlier_flows: int, assets: dict[str, Asset]
) -> Incident:
    reasons, asset = _reasons(findings), old.asset or Asset()
    if not asset.name and (name := next((f.host.name for f in findings[::-1] if f.host.name), None)):
        old = replace(old, asset=replace(asset, name=name))
    old = replace(old, reasons=reasons, victim=victim_of(reasons, assets))
    return replace(
        old,
        severity=_severity(old.score, old),
        summary=_summary(old, reasons[0]) + _listed(reasons),
        techniques=techniques_for(telling(reasons), old.home),
        flows=earlier_flows + _flows(findings),
        top_peers=_top([finding.peers for finding in findings]),
        top_ports=_top([finding.ports for finding in findings]),
    )


def _reasons(findings: Sequence[Finding]) -> list[Reason]:
    if len(findings) == 1:
        return findings[0].reasons
    total = sum(finding.weight for finding in findings) or 1
    reasons: dict[tuple, Reason] = {}
    for finding in sorted(findings, key=lambda finding: -finding.weight):
        told = telling(finding.reasons)
        for reason in finding.reasons:  # the others too, as a verdict teaches the levels of all
            share, major = (
                round(reason.share * finding.weight / total, 3),
                finding.weight >= 1 and reason in told,
            )
            reasons.setdefault(behaviour(reason), replace(reason, share=share, major=major))
    # The density rule counts a sweep to its end, so another signal's glimpse of it adds nothing.
    swept = {(r.proto, r.port) for r in reasons.values() if r.kind == "sweep" and r.levels and r.major}
    kept = (r for r in reasons.values() if r.levels or r.kind != "sweep" or (r.proto, r.port) not in swept)
    return sorted(kept, key=lambda reason: (not kind_of(reason.kind).grave, not reason.major))


def _flows(findings: Sequence[Finding]) -> int:
    """At least so many: two signals that name one service may have counted the same flows."""
    total, counted_by = 0, dict[str, str]()
    for finding in sorted(findings, key=lambda finding: -finding.flows):
        if all(counted_by.setdefault(port.name, finding.signal) == finding.signal for port in finding.ports):
            total += finding.flows
    return total


def _summary(incident: Incident, reason: Reason) -> str:
    kind, asset = kind_of(reason.kind), incident.asset
    if kind.roll_up:
        return f"{kind.title}: {incident.host} {reason.text}"
    name = f"{asset.name} ({incident.host})" if asset and asset.name else incident.host
    victim = f". {victim_text(incident.victim)}" if incident.victim else ""
    return f"{name}{f' at {incident.site}' if incident.site else ''} {reason.text}{victim}"


def _listed(reasons: Sequence[Reason]) -> str:
    """An indicator is too telling to be left out of the one line that lists show."""
    listings = [reason.indicator for reason in reasons if reason.indicator]
    return (
        f"; {listings[0].value} is listed by {listings[0].source}"
        if listings and not reasons[0].indicator
        else ""
    )


def _severity(score: float, incident: Incident) -> Severity:
    rank = sum(score >= start for start in SEVERITY_STARTS) - (not incident.home)
    grave = any(kind_of(reason.kind).grave for reason in incident.reasons)
    rank = max(rank, _SEVERITIES.index("high" if grave else "low"))
    rank += is_important(incident.asset) + (incident.victim is not None)
    return _SEVERITIES[min(rank, len(SEVERITY_STARTS))]


def _top(parts: Sequence[list[Count]]) -> list[Count]:
    if len(parts) == 1:
        return parts[0]
    flows = Counter[str]()
    for part in parts:  # two signals may have counted the same flows, so counts cannot be added
        flows |= Counter({count.name: count.flows for count in part})
    return [Count(name=name, flows=count) for name, count in flows.most_common(_MOST_COUNTS)]


def _extended(trail: list[TrailPoint], ends: list[TrailPoint]) -> list[TrailPoint]:
    for point in ends:
        if not trail or point.ts > trail[-1].ts:
            trail = [*(trail if len(trail) < _MOST_TRAIL else _thinned(trail)), point]
    return trail


def _thinned(trail: list[TrailPoint]) -> list[TrailPoint]:
    """The first point, then the farther of each pair, so that the peak stays."""
    pairs = (trail[first : first + 2] for first in range(1, len(trail), 2))
    return [trail[0], *(max(pair, key=lambda point: point.distance) for pair in pairs)]
