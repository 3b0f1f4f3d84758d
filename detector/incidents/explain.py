"""Turns a host's evidence into the parts of an incident that an analyst reads."""

from collections.abc import Callable, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any, get_args

import numpy as np

from detector.records.incident import Asset, Count, Measure, Reason, SampleFlow, Severity, TrailPoint
from detector.records.times import to_datetime
from detector.signals.density.levels import UNITS, to_plain
from detector.signals.density.profile import Learner, Reference
from detector.signals.density.wording import KINDS, leading_level, sentence
from stream_features.features import NAMES, VIEWS
from stream_features.networks import address_text
from stream_features.services import ALL_SERVICES, protocol_name, service_text, split_service

MINOR = 0.05  # of the evidence
_SEVERITIES = get_args(Severity)
_SEVERITY_STARTS = (2, 8, 32)  # the scores at which medium, high and critical begin


def reasons_of(entry: np.void, learner: Learner, reference: Reference) -> list[Reason]:
    weights = entry["strand_weight"]
    reasons = [
        _reason(entry, strand, share, learner, reference)
        for strand, share in enumerate((weights / weights.sum()).tolist())
        if share >= MINOR / 10
    ]
    return sorted(reasons, key=lambda reason: -reason.share * (0.2 if is_echo(reason, reasons) else 1))


def is_echo(reason: Reason, reasons: Sequence[Reason]) -> bool:
    """A host's own window only repeats what its services' windows show, unless it spreads over ports."""
    by_service = any(other.view != VIEWS[0] and other.share >= MINOR for other in reasons)
    return by_service and reason.view == VIEWS[0] and reason.kind != "port_scan"


def telling(reasons: Sequence[Reason]) -> list[Reason]:
    return [reason for reason in reasons if reason.share >= MINOR and not is_echo(reason, reasons)]


def _reason(entry: np.void, strand: int, share: float, learner: Learner, reference: Reference) -> Reason:
    service, inside = int(entry["strand_service"][strand]), bool(entry["strand_inside"][strand])
    view = int(service != ALL_SERVICES)
    window = reference.profile.lengths[view]
    levels, point = entry["strand_levels"][strand], entry["strand_point"][strand]
    habit = learner.usual(int(entry["host"]), service)
    value = to_plain(levels, inside)
    usual = None if habit is None else to_plain(habit, inside)
    similar = to_plain(reference.similar(service, bool(entry["home"])), inside)
    squares = point * point
    shares = (squares / max(squares.sum(), 1e-12)).tolist()
    level = leading_level(point, view == 0)
    proto, port = split_service(service) if view else (None, None)
    names: Any = zip(NAMES, UNITS, strict=True)
    return Reason(
        kind=KINDS[level],
        text=sentence(level, service, window, value, usual, similar),
        view=VIEWS[view],
        window=window,
        proto=proto,
        port=port,
        inside=bool(view and inside),
        share=round(share, 3),
        levels=levels.tolist(),
        measures=[
            Measure(
                feature=feature,
                unit=unit,
                value=value[axis],
                usual=usual[axis] if usual else None,
                similar=similar[axis],
                share=round(shares[axis], 3),
            )
            for axis, (feature, unit) in enumerate(names)
        ],
    )


def summary_of(host: str, site: str | None, asset: Asset | None, reasons: Sequence[Reason]) -> str:
    name = f"{asset.name} ({host})" if asset and asset.name else host
    return f"{name}{f' at {site}' if site else ''} {reasons[0].text}"


def severity_of(score: float, home: bool, asset: Asset | None) -> Severity:
    rank = sum(score >= start for start in _SEVERITY_STARTS) - (not home)
    rank += asset is not None and asset.criticality in ("high", "critical")
    return _SEVERITIES[min(max(rank, 0), len(_SEVERITY_STARTS))]


def top_peers(entry: np.void) -> list[Count]:
    return _top(entry["peer_items"], entry["peer_counts"], address_text)


def top_ports(entry: np.void) -> list[Count]:
    top = _top(entry["service_items"], entry["service_counts"], lambda _, service: service_text(service))
    return [count for count in top if count.name]


def _top(items: np.ndarray, counts: np.ndarray, name: Callable[[int, int], str]) -> list[Count]:
    pairs = zip(items.tolist(), counts.tolist(), strict=True)
    top = [Count(name=name(hi, lo), flows=count - error) for (hi, lo), (count, error) in pairs if count]
    return sorted(top, key=attrgetter("flows"), reverse=True)


def trail_ends(entry: np.void, after: datetime | None) -> list[TrailPoint]:
    """Its first flagged flow and its last, where they are later than `after`."""
    return [
        TrailPoint(
            ts=moment,
            rho=int(entry["trail_rho"][end]),
            distance=round(float(entry["trail_distance"][end]), 3),
            view=VIEWS[entry["trail_view"][end]],
            point=[round(coordinate, 3) for coordinate in entry["trail_point"][end].tolist()],
        )
        for end, moment in enumerate(map(to_datetime, entry["trail_time"].tolist()))
        if not after or moment > after
    ]


def sample_of(flow: dict[str, Any]) -> SampleFlow:
    """From a row of a flow batch."""
    fields = {name: flow[name] for name in SampleFlow.__struct_fields__ if name not in ("ts", "proto")}
    proto = None if flow["proto"] is None else protocol_name(flow["proto"])
    return SampleFlow(ts=to_datetime(flow["start"]), proto=proto, **fields)
