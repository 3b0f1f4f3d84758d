"""One thing that a host does: the flagged flows of one of its windows that have one shape."""

from typing import Any

import numpy as np

from detector.signals.density.echoes import ECHO_FIELDS
from detector.signals.density.grouping import SUM_FIELDS
from detector.signals.density.levels import BYTES, ENTROPY
from detector.signals.ranges import RANGE_FIELDS, note_peer
from stream_features.flows import ANSWERED
from stream_features.kernels import inline, inner, record

TOP = 8
MOST_ANSWERED = 5
# Uploads and port scans are kept apart from the rest, or a host's earlier sweep would drown them.
OF_FLOWS, OF_BYTES, OF_PORTS = range(3)
OF_ECHOES = 3  # no behaviour: its row only keeps a window's echo


def top_fields(name: str) -> dict[str, Any]:
    """Space-saving counters: an item's true count lies between count − error and count."""
    return {f"{name}_items": ("u8", (TOP, 2)), f"{name}_counts": ("i8", (TOP, 2))}


BEHAVIOUR = record(
    weight="f8",  # its part in the host's evidence
    chain="i4",
    service="u4",
    **SUM_FIELDS,
    **ECHO_FIELDS,
    seen="i8",  # by the clock
    flows="i8",
    sent="f8",  # bytes in all; sums may pass 63 bits
    received="f8",
    largest="i8",  # bytes sent in one flow
    **top_fields("peer"),  # by bytes in an upload, else by flows
    **RANGE_FIELDS,
    answered=("u8", (MOST_ANSWERED, 2)),
    # The peaks of its window.
    levels=("f4", 5),
    point=("f4", 5),
    most_flows="f4",
    peers_then="u2",
    most_peers="u2",
    most_ports="u2",
    flows_then="f4",
    overflowed="?",  # the window could not hold `most_flows`, which follows from their rate
    largest_inside="?",
    answers="u1",
    focus="u1",
    major="?",  # it would have opened an incident by itself
)


@inline
def focus_of(level: int, view: int) -> int:
    return OF_BYTES if level == BYTES else OF_PORTS if level == ENTROPY and view == 0 else OF_FLOWS


@inline
def note_window(behaviour: Any, window: Any, levels: Any, point: np.ndarray) -> None:
    """Figures that one sentence gives together are taken at one moment."""
    for axis in range(5):
        behaviour.levels[axis] = max(levels[axis], behaviour.levels[axis])
        behaviour.point[axis] = max(point[axis], behaviour.point[axis])
    if window.flows > behaviour.most_flows:
        behaviour.most_flows, behaviour.peers_then = window.flows, window.endpoints
        behaviour.overflowed = window.truncated
    if window.services > behaviour.most_ports:
        behaviour.most_ports, behaviour.flows_then = window.services, window.flows
    behaviour.most_peers = max(behaviour.most_peers, window.endpoints)


@inline
def note_flow(behaviour: Any, flow: Any, sent: int, received: int) -> None:
    hi, lo, first = flow.peer_hi, flow.peer_lo, behaviour.flows == 0
    behaviour.flows, behaviour.seen = behaviour.flows + 1, flow.clock
    behaviour.sent += sent
    behaviour.received += received
    if first or sent > behaviour.largest:
        behaviour.largest, behaviour.largest_inside = sent, flow.peer_home
    weight = min(max(sent, 1), 1 << 48) if behaviour.focus == OF_BYTES else 1
    count_item(behaviour.peer_items, behaviour.peer_counts, hi, lo, weight)
    behaviour.merged |= note_peer(behaviour.ranges, behaviour.range_flows, hi, lo)
    if flow.outcome == ANSWERED and behaviour.answers < MOST_ANSWERED:
        for slot in range(behaviour.answers):
            if behaviour.answered[slot, 0] == hi and behaviour.answered[slot, 1] == lo:
                return
        behaviour.answered[behaviour.answers, 0], behaviour.answered[behaviour.answers, 1] = hi, lo
        behaviour.answers += 1


@inner
def count_item(items: np.ndarray, counts: np.ndarray, hi: Any, lo: Any, weight: int) -> None:
    least = 0
    for slot in range(TOP):
        if counts[slot, 0] and items[slot, 0] == hi and items[slot, 1] == lo:
            counts[slot, 0] += weight
            return
        if counts[slot, 0] < counts[least, 0]:
            least = slot
    items[least, 0], items[least, 1] = hi, lo
    counts[least, 1] = counts[least, 0]
    counts[least, 0] += weight
