"""Turns a host's evidence into the parts of a finding that an analyst reads."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import numpy as np

from detector.records.incident import MINOR, Count, Measure, Reason, TrailPoint, is_echo
from detector.records.times import to_datetime
from detector.signals.density.behaviours import OF_BYTES, OF_PORTS
from detector.signals.density.grouping import HALF_LIFE
from detector.signals.density.levels import BYTES, ENTROPY, FLOWS, PEERS, UNITS, to_plain
from detector.signals.density.profile import Learner, Reference
from detector.signals.density.wording import KINDS, Deed, leading_level, sentence
from detector.signals.ranges import Network, peer_networks, within
from stream_features.features import NAMES, VIEWS
from stream_features.networks import address_text
from stream_features.services import ALL_SERVICES, service_text, split_service

_NEARLY_ALL, _AN_AIM = 0.9, 0.05  # of a behaviour's flows or bytes


def reasons_of(
    entry: np.void, behaviours: np.ndarray, learner: Learner, reference: Reference
) -> list[Reason]:
    own = [
        behaviours[row]
        for row in entry["behaviours"].tolist()
        if row and not _is_bygone(behaviours[row], entry)
    ]
    total = sum(behaviour["weight"] for behaviour in own)
    reasons = [
        _reason(entry, behaviour, float(behaviour["weight"] / total), learner, reference)
        for behaviour in own
        if behaviour["major"] or behaviour["weight"] >= total * MINOR / 10
    ]
    return sorted(reasons, key=lambda reason: (is_echo(reason, reasons), -reason.share))


def _is_bygone(behaviour: np.void, entry: np.void) -> bool:
    """It was over well before the finding began, and played next to no part in it."""
    half_lives = (entry["began"] - behaviour["seen"]) / HALF_LIFE
    if behaviour["major"] or half_lives < 1:
        return False
    return behaviour["evidence"] * 0.5**half_lives < 2 * MINOR * entry["peak"]


def _reason(
    entry: np.void, behaviour: np.void, share: float, learner: Learner, reference: Reference
) -> Reason:
    service, inside, home = int(behaviour["service"]), bool(behaviour["largest_inside"]), bool(entry["home"])
    view, focus, point = int(service != ALL_SERVICES), int(behaviour["focus"]), behaviour["point"]
    level = BYTES if focus == OF_BYTES else ENTROPY if focus == OF_PORTS else leading_level(point, False)
    habit = learner.usual(int(entry["host"]), service)
    value = to_plain(behaviour["levels"], inside)
    value[FLOWS], value[PEERS] = float(round(behaviour["most_flows"])), float(behaviour["most_peers"])
    value[BYTES] = float(behaviour["largest"])
    usual = None if habit is None else to_plain(habit, inside)
    similar, built_in = to_plain(reference.similar(service, home), inside), reference.built_in(service, home)
    squares = point * point
    shares = (squares / max(squares.sum(), 1e-12)).tolist()

    flows, sent = int(behaviour["flows"]), int(behaviour["sent"])
    peers = _top(behaviour["peer_items"], behaviour["peer_counts"], address_text, 1 if view else None)
    main_peer, to_main = peers[0]
    in_all = sum(behaviour["peer_counts"][:, 0].tolist())
    peer = main_peer if 2 * to_main > in_all else None
    # Whatever else the host does meanwhile is flagged in its own window too.
    aims = [] if view else [(name, count) for name, count in peers if count >= _AN_AIM * in_all]
    aims = peers[:1] if aims and to_main >= _NEARLY_ALL * in_all else aims
    is_aimed = sum(count for _, count in aims) >= _NEARLY_ALL * in_all
    networks = [] if is_aimed else peer_networks(behaviour, among_others=not view)
    answered = _answered(behaviour, networks) if level == PEERS else []
    deed = Deed(
        level=level,
        service=service,
        window=reference.profile.lengths[view],
        value=value,
        flows_then=round(behaviour["flows_then"]),
        peers_then=int(behaviour["peers_then"]),
        ports=int(behaviour["most_ports"]),
        overflowed=bool(behaviour["overflowed"]),
        flagged=flows,
        sent=sent,
        peer=peer,
        only_peer=to_main == in_all,
        answered=answered if view and 2 * entry["failed"] > entry["flows"] else [],
    )
    proto, port = split_service(service) if view else (None, None)
    names: Any = zip(NAMES, UNITS, strict=True)
    return Reason(
        kind=KINDS[level],
        text=sentence(deed, usual, similar, built_in[level]),
        view=VIEWS[view],
        window=deed.window,
        proto=proto,
        port=port,
        inside=bool(view and inside),
        share=round(share, 3),
        major=bool(behaviour["major"]),
        levels=behaviour["levels"].tolist(),
        measures=[
            Measure(
                feature=feature,
                unit=unit,
                value=value[axis],
                usual=usual[axis] if usual else None,
                similar=similar[axis],
                built_in=built_in[axis],
                share=round(shares[axis], 3),
            )
            for axis, (feature, unit) in enumerate(names)
        ],
        peer=peer,
        peer_ranges=sorted(name for name, _ in aims) if is_aimed else list(map(str, networks)),
        answered=answered,
        flows=flows,
        bytes_sent=sent,
        bytes_received=int(behaviour["received"]),
        amount=sent if level == BYTES else None,
    )


def _answered(behaviour: np.void, networks: list[Network]) -> list[str]:
    peers = behaviour["answered"][: behaviour["answers"]].tolist()
    return [address_text(hi, lo) for hi, lo in within(networks, peers)]


def top_peers(entry: np.void) -> list[Count]:
    top = _top(entry["peer_items"], entry["peer_counts"], address_text)
    return [Count(name=name, flows=flows) for name, flows in top]


def top_ports(entry: np.void) -> list[Count]:
    top = _top(entry["service_items"], entry["service_counts"], lambda _, service: service_text(service))
    return [Count(name=name, flows=flows) for name, flows in top if name]


def _top(
    items: np.ndarray, counts: np.ndarray, name: Callable[[int, int], str], most: int | None = None
) -> list[tuple[str, int]]:
    """Each with the count that is certain, highest first."""
    pairs = zip(items.tolist(), counts.tolist(), strict=True)
    top = sorted(
        [(item, count - error) for item, (count, error) in pairs if count], key=itemgetter(1), reverse=True
    )
    return [(name(*item), count) for item, count in top[:most]]


def trail_ends(entry: np.void) -> list[TrailPoint]:
    """Its first flagged flow and its last."""
    fields = (entry[f"trail_{name}"].tolist() for name in ("time", "rho", "distance", "view", "point"))
    return [
        TrailPoint(
            ts=to_datetime(time),
            rho=rho,
            distance=round(distance, 3),
            view=VIEWS[view],
            point=[round(coordinate, 3) for coordinate in point],
        )
        for time, rho, distance, view, point in zip(*fields, strict=True)
    ]
