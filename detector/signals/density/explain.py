"""Turns a host's evidence into the parts of an incident that an analyst reads."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np

from detector.records.incident import MINOR, Count, Measure, Reason, TrailPoint, is_echo
from detector.records.times import to_datetime
from detector.signals.density.levels import UNITS, to_plain
from detector.signals.density.profile import Learner, Reference
from detector.signals.density.wording import KINDS, leading_level, sentence
from stream_features.features import NAMES, VIEWS
from stream_features.networks import address_text
from stream_features.services import ALL_SERVICES, service_text, split_service


def reasons_of(entry: np.void, learner: Learner, reference: Reference) -> list[Reason]:
    weights = entry["strand_weight"]
    reasons = [
        _reason(entry, strand, share, learner, reference)
        for strand, share in enumerate((weights / weights.sum()).tolist())
        if share >= MINOR / 10
    ]
    return sorted(reasons, key=lambda reason: -reason.share * (0.2 if is_echo(reason, reasons) else 1))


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


def top_peers(entry: np.void) -> list[Count]:
    return _top(entry["peer_items"], entry["peer_counts"], address_text)


def top_ports(entry: np.void) -> list[Count]:
    top = _top(entry["service_items"], entry["service_counts"], lambda _, service: service_text(service))
    return [count for count in top if count.name]


def _top(items: np.ndarray, counts: np.ndarray, name: Callable[[int, int], str]) -> list[Count]:
    pairs = zip(items.tolist(), counts.tolist(), strict=True)
    top = [Count(name=name(hi, lo), flows=count - error) for (hi, lo), (count, error) in pairs if count]
    return sorted(top, key=attrgetter("flows"), reverse=True)


def trail_ends(entry: np.void) -> list[TrailPoint]:
    """Its first flagged flow and its last."""
    return [
        TrailPoint(
            ts=moment,
            rho=int(entry["trail_rho"][end]),
            distance=round(float(entry["trail_distance"][end]), 3),
            view=VIEWS[entry["trail_view"][end]],
            point=[round(coordinate, 3) for coordinate in entry["trail_point"][end].tolist()],
        )
        for end, moment in enumerate(map(to_datetime, entry["trail_time"].tolist()))
    ]
