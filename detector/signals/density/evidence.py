"""Evidence for each host: its running sum, and enough of what happened to explain it."""

from typing import Any

import numpy as np

from detector.signals.density.grouping import HALF_LIFE, SUM_FIELDS, add_flag
from detector.signals.density.levels import BYTES, levels_of
from detector.signals.density.muting import matching_rule
from detector.signals.density.wording import leading_level
from detector.signals.finding import HOST_FIELDS, note_host
from stream_features.features import window_service
from stream_features.flows import SECOND
from stream_features.kernels import inline, inner, kernel, mix, record
from stream_features.services import INSIDE
from stream_features.table import Table, find, insert, keyed, remove, room

STRANDS = 6  # a strand is one window's part in the evidence
TOP = 8

EVIDENCE = keyed(
    **HOST_FIELDS,
    rule="u8",  # the key of the suppression that muted these flows, or 0
    **SUM_FIELDS,
    peak="f8",
    notice_at="f8",  # the peak at which the incident is next brought up to date
    noticed_peak="f8",
    began="i8",  # the clock when it opened
    first_seen="i8",
    last_seen="i8",
    flagged_at="i8",  # by the clock
    strong_at="i8",  # likewise
    echo_until="i8",  # muted flows fill the host's own window until then...
    echoes="i8",  # ...and each excuses one other flow there, so that a few cannot hide many
    flows="i8",
    opened_flows="i8",  # `flows` when it opened; 0 before
    noticed_flows="i8",
    strand_service=("u4", STRANDS),
    strand_weight=("f4", STRANDS),
    strand_levels=("f4", (STRANDS, 5)),  # the peaks
    strand_point=("f4", (STRANDS, 5)),  # likewise
    strand_inside=("u1", STRANDS),  # the peak of bytes went to a home peer
    # Space-saving counters: an item's true count lies between count − error and count.
    peer_items=("u8", (TOP, 2)),
    peer_counts=("i4", (TOP, 2)),
    service_items=("u8", (TOP, 2)),
    service_counts=("i4", (TOP, 2)),
    # Its first flagged flow and its last.
    trail_time=("i8", 2),
    trail_rho=("i4", 2),
    trail_distance=("f4", 2),
    trail_point=("f4", (2, 5)),
    trail_view=("u1", 2),
)
GAUGE = record(threshold="f8", echo="i8", places="i8")

_FIRST_SAMPLES = 3
_FAINT = 0.02  # of the threshold: evidence that is forgotten
_STRONG = 0.5  # of the threshold: evidence that keeps an incident open
QUIET = 1800 * SECOND


@kernel
def gather(
    table: Table,
    gauges: np.ndarray,
    opened: np.ndarray,
    rules: np.ndarray,
    rows: np.ndarray,
    flows: np.ndarray,
    features: np.ndarray,
    points: np.ndarray,
    pasts: np.ndarray,
    scores: np.ndarray,
) -> tuple[int, int]:
    """Adds the flagged flows among `rows`, and stops at one whose incident needs bringing up to date.

    Returns how many rows it took, and that incident's row in the table or 0.
    """
    gauge = gauges[0]
    for index in range(len(rows)):
        row = rows[index]
        flow, score = flows[row], scores[row]
        if not score.anomaly:
            continue
        if room(table) < 2:
            _make_room(table, gauge, flow.clock)
        end = features[row, 0].end
        # A service's window is the more specific, so it names the flow where it is flagged.
        last_view = pasts.shape[1] - 1
        view = last_view if pasts[row, last_view] > 0 else 0
        score.rule = 1 + matching_rule(rules, flow, leading_level(points[row, view], view == 0))

        own = _entry(table, flow, np.uint64(0))
        first_view, place = 0, own
        if score.rule:
            place = _entry(table, flow, rules[score.rule - 1].key)
            if pasts[row, 0] > 0 and leading_level(points[row, 0], True) != BYTES:
                echoes = table.rows[own].echoes if end < table.rows[own].echo_until else 0
                table.rows[own].echoes = min(echoes + 1, int(features[row, 0].flows))
                table.rows[own].echo_until = end + gauge.echo
        elif end < table.rows[own].echo_until and table.rows[own].echoes:
            table.rows[own].echoes -= 1
            first_view = 1
        entry = table.rows[place]

        distance = 0.0
        for view in range(first_view, last_view + 1):
            past = pasts[row, view]
            if past > 0:
                distance = max(distance, past)
                service = window_service(view, flow.service)
                _add_to_strand(
                    entry, service, past, levels_of(features[row, view], flow), points[row, view], flow
                )
        if distance > 0:
            add_flag(entry, end, distance)
            _note(entry, flow, score, points[row, score.view_number])
            if _needs_notice(entry, gauge, opened, flow.clock):
                return index + 1, place
    return len(rows), 0


@inner
def _entry(table: Table, flow: Any, rule: Any) -> int:
    key = mix(flow.host, rule)
    row = find(table, key) or insert(table, key)
    entry = table.rows[row]
    note_host(entry, flow)
    entry.rule, entry.flagged_at = rule, flow.clock
    return row


@inline
def _add_to_strand(
    entry: Any, service: Any, weight: float, levels: Any, point: np.ndarray, flow: Any
) -> None:
    strand = 0
    for other in range(STRANDS):
        if entry.strand_weight[other] > 0 and entry.strand_service[other] == service:
            strand = other
            break
        if entry.strand_weight[other] < entry.strand_weight[strand]:
            strand = other
    fresh = entry.strand_weight[strand] == 0 or entry.strand_service[strand] != service
    if fresh or levels[BYTES] > entry.strand_levels[strand, BYTES]:
        entry.strand_inside[strand] = flow.peer_home
    entry.strand_service[strand] = service
    entry.strand_weight[strand] = weight * (1 + weight**2) + (0 if fresh else entry.strand_weight[strand])
    for axis in range(5):
        entry.strand_levels[strand, axis] = max(
            levels[axis], 0 if fresh else entry.strand_levels[strand, axis]
        )
        entry.strand_point[strand, axis] = max(point[axis], 0 if fresh else entry.strand_point[strand, axis])


@inline
def _note(entry: Any, flow: Any, score: Any, point: np.ndarray) -> None:
    entry.first_seen = min(entry.first_seen, flow.start) if entry.flows else flow.start
    entry.last_seen = max(entry.last_seen, flow.start)
    _count(entry.peer_items, entry.peer_counts, flow.peer_hi, flow.peer_lo)
    _count(entry.service_items, entry.service_counts, np.uint64(0), np.uint64(flow.service % INSIDE))
    for end in range(min(entry.flows, 1), 2):
        entry.trail_time[end], entry.trail_view[end] = flow.start, score.view_number
        entry.trail_rho[end], entry.trail_distance[end] = score.rho, score.distance
        for axis in range(5):
            entry.trail_point[end, axis] = point[axis]
    entry.flows += 1


@inner
def _count(items: np.ndarray, counts: np.ndarray, hi: Any, lo: Any) -> None:
    least = 0
    for slot in range(TOP):
        if counts[slot, 0] and items[slot, 0] == hi and items[slot, 1] == lo:
            counts[slot, 0] += 1
            return
        if counts[slot, 0] < counts[least, 0]:
            least = slot
    items[least, 0], items[least, 1] = hi, lo
    counts[least, 1] = counts[least, 0]
    counts[least, 0] += 1


@inline
def _needs_notice(entry: Any, gauge: Any, opened: np.ndarray, clock: int) -> bool:
    entry.peak = max(entry.peak, entry.evidence)
    if entry.evidence >= _STRONG * gauge.threshold:
        entry.strong_at = clock
    if not entry.opened_flows:
        # However many outside or muted hosts attack, half of the places are left for the others.
        places = gauge.places // (1 if entry.home and not entry.rule else 2)
        if entry.evidence < gauge.threshold or opened[0] >= places:
            return False
        opened[0] += 1
        entry.began = clock
        entry.opened_flows = entry.flows
    if entry.peak < entry.notice_at and entry.flows >= entry.opened_flows + _FIRST_SAMPLES:
        return False
    entry.notice_at = 2.0 ** (np.floor(np.log2(entry.peak)) + 1)  # severities change at powers of two
    return True


@inner
def _drop_faint(table: Table, clock: int, least: float, least_idle: int) -> None:
    for row in range(1, table.meta[0].used):
        entry = table.rows[row]
        if entry.key and not entry.opened_flows:
            idle = clock - entry.flagged_at
            if idle >= least_idle and entry.evidence * 0.5 ** (idle / HALF_LIFE) < least:
                remove(table, row)


@inline
def _make_room(table: Table, gauge: Any, clock: int) -> None:
    least = _FAINT * gauge.threshold
    while room(table) < len(table.rows) // 4:
        _drop_faint(table, clock, least, 0)
        least *= 2


@kernel
def age(table: Table, gauges: np.ndarray, clock: int) -> None:
    _drop_faint(table, clock, _FAINT * gauges[0].threshold, HALF_LIFE)


@kernel
def discard(table: Table, opened: np.ndarray, row: int) -> None:
    opened[0] -= table.rows[row].opened_flows > 0
    remove(table, row)
