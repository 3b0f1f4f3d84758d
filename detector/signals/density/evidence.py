"""Evidence for each host: its running sum, and enough of what happened to explain it."""

from typing import Any, NamedTuple

import numpy as np

from detector.signals.density.behaviours import (
    OF_ECHOES,
    count_item,
    focus_of,
    note_flow,
    note_window,
    top_fields,
)
from detector.signals.density.echoes import start_echo, take_echo
from detector.signals.density.grouping import HALF_LIFE, SUM_FIELDS, add_flag
from detector.signals.density.levels import BYTES, ENTROPY, PEERS, levels_of
from detector.signals.density.muting import matching_rule
from detector.signals.density.wording import leading_level
from detector.signals.finding import HOST_FIELDS, note_host
from stream_features.features import window_service
from stream_features.flows import REFUSED, SECOND
from stream_features.kernels import brief_kernel, inline, inner, kernel, mix, plain, record
from stream_features.services import INSIDE
from stream_features.table import Table, allocate, find, insert, keyed, release, remove, room

BEHAVIOURS = 10  # of one host
_MOST_MAJOR = 5  # so that a new behaviour always has a place to grow in
# Each piece of news is explained, so a host that does a thousand things must not tell of them by turns.
_PROMPT_NEWS, _NEWS_EVERY = 16, 60 * SECOND

EVIDENCE = keyed(
    **HOST_FIELDS,
    rule="u8",  # the key of the suppression that muted these flows, or 0
    **SUM_FIELDS,
    peak="f8",
    notice_at="f8",  # the peak at which the finding is next brought up to date
    noticed_peak="f8",
    began="i8",  # the clock when it became a finding
    first_seen="i8",
    last_seen="i8",
    flagged_at="i8",  # by the clock
    strong_at="i8",  # likewise
    muted_until="i8",  # the host's muted flows fill its windows until then
    flows="i8",
    failed="i8",
    opened_flows="i8",  # `flows` when it became a finding; 0 before
    noticed_flows="i8",
    news="i4",  # how many behaviours have become major
    noticed_news="i4",
    behaviours=("i4", BEHAVIOURS),  # their rows
    **top_fields("peer"),
    **top_fields("service"),
    # Its first flagged flow and its last.
    trail_time=("i8", 2),
    trail_rho=("i4", 2),
    trail_distance=("f4", 2),
    trail_point=("f4", (2, 5)),
    trail_view=("u1", 2),
    barred="?",  # it has had the evidence for a finding, and is none
    left_out="?",  # for lack of a place
)
LIMITS = record(threshold="f8", lengths=("i8", 2), places="i8", scanner_step="f8")
TALLY = record(open="i8", left_out="i8", scanner_bar="f8")  # the last is in doublings of the threshold

QUIET = 1800 * SECOND
_FIRST_SAMPLES = 3
_FAINT = 0.02  # of the threshold: evidence that is forgotten
_STRONG = 0.5  # of the threshold: evidence that keeps an incident open
# Home hosts seldom try one dead door after another inside. That counts more, until an incident is certain.
_PROBING, _PROBING_UNTIL = 10.0, 1.5


class Evidence(NamedTuple):
    hosts: Table
    behaviours: Table
    tally: Any  # TALLY[1]
    limits: Any  # LIMITS[1]


@kernel
def gather(
    evidence: Evidence,
    rules: np.ndarray,
    rows: np.ndarray,
    flows: np.ndarray,
    sizes: np.ndarray,
    features: np.ndarray,
    points: np.ndarray,
    pasts: np.ndarray,
    scores: np.ndarray,
) -> tuple[int, int]:
    """Adds the flagged flows among `rows`, and stops at one whose finding needs bringing up to date.

    Returns how many rows it took, and that finding's row in the table or 0.
    """
    hosts, limits = evidence.hosts, evidence.limits[0]
    for index in range(len(rows)):
        row = rows[index]
        flow, score = flows[row], scores[row]
        if not score.anomaly or flow.crowd:
            continue
        if min(room(hosts), room(evidence.behaviours)) < 4:
            _make_room(evidence, flow.clock)
        end = features[row, 0].end
        # A service's window is the more specific, so it names the flow where it is flagged.
        last_view = pasts.shape[1] - 1
        view = last_view if pasts[row, last_view] > 0 else 0
        score.rule = 1 + matching_rule(rules, flow, leading_level(points[row, view], view == 0))

        own = _entry(hosts, flow, np.uint64(0))
        place = _entry(hosts, flow, rules[score.rule - 1].key) if score.rule else own
        entry, distance, probing = hosts.rows[place], 0.0, False
        for view in range(last_view + 1):
            past, window, length = pasts[row, view], features[row, view], limits.lengths[view]
            if past > 0:
                level, service = (
                    leading_level(points[row, view], view == 0),
                    window_service(view, flow.service),
                )
                if level != BYTES and (score.rule or end < hosts.rows[own].muted_until):
                    echo = _behaviour(evidence, hosts.rows[own], service, plain(OF_ECHOES))
                    if score.rule:
                        start_echo(echo, end, length, window)
                        hosts.rows[own].muted_until = max(hosts.rows[own].muted_until, end + length)
                    elif take_echo(echo, end, length, window, view):
                        continue
                probes = _is_probe(flow, window, level, view)
                distance, probing = max(distance, past), probing or probes
                behaviour = _behaviour(evidence, entry, service, focus_of(level, view))
                behaviour.weight += past * (1 + past**2)
                note_window(behaviour, window, levels_of(window, flow), points[row, view])
                note_flow(behaviour, flow, sizes[0, row], sizes[1, row])
                _add(behaviour, end, past, probes)
                if behaviour.evidence >= limits.threshold and not behaviour.major:
                    _make_major(evidence, entry, behaviour)
        if distance > 0:
            _add(entry, end, distance, probing)
            _note(entry, flow, score, points[row, score.view_number])
            if _needs_notice(entry, limits, evidence.tally[0], flow.clock):
                return index + 1, place
    return len(rows), 0


@inner
def _entry(hosts: Table, flow: Any, rule: Any) -> int:
    key = mix(flow.host, rule)
    row = find(hosts, key) or insert(hosts, key)
    entry = hosts.rows[row]
    note_host(entry, flow)
    entry.rule, entry.flagged_at = rule, flow.clock
    return row


@inline
def _is_probe(flow: Any, window: Any, level: int, view: int) -> bool:
    doors = window.services if view == 0 else window.endpoints
    inside = flow.home and flow.peer_home and flow.outcome >= REFUSED
    return inside and level == (ENTROPY if view == 0 else PEERS) and window.flows <= 3 * doors


@inline
def _add(total: Any, time: int, distance: float, probing: bool) -> None:
    gain = add_flag(total, time, distance)
    if probing and total.evidence < _PROBING_UNTIL:
        total.evidence = min(total.evidence + (_PROBING - 1) * gain, _PROBING_UNTIL)


@inline
def _behaviour(evidence: Evidence, entry: Any, service: Any, focus: int) -> Any:
    """A new one takes the place of the slightest that is not major."""
    slightest, least = 0, np.inf
    for slot in range(BEHAVIOURS):
        row = entry.behaviours[slot]
        behaviour = evidence.behaviours.rows[row]
        if row and behaviour.service == service and behaviour.focus == focus:
            return behaviour
        weight = behaviour.weight + behaviour.echoes if row else -1.0
        if not behaviour.major and weight < least:
            slightest, least = slot, weight
    _drop_behaviour(evidence, entry, slightest)
    entry.behaviours[slightest] = allocate(evidence.behaviours)
    behaviour = evidence.behaviours.rows[entry.behaviours[slightest]]
    behaviour.service, behaviour.focus = service, focus
    return behaviour


@inline
def _drop_behaviour(evidence: Evidence, entry: Any, slot: int) -> None:
    if entry.behaviours[slot]:
        release(evidence.behaviours, entry.behaviours[slot])
        entry.behaviours[slot] = 0


@inline
def _make_major(evidence: Evidence, entry: Any, behaviour: Any) -> None:
    """Past a few, the stalest goes, unless no other has its focus. The incident keeps its reason."""
    rows, majors, once, twice = evidence.behaviours.rows, 0, 0, 0  # the last two have a bit for each focus
    for slot in range(BEHAVIOURS):
        other = rows[entry.behaviours[slot]]
        bit = plain(other.major) << plain(other.focus)
        majors, once, twice = majors + other.major, once | bit, twice | once & bit
    if majors == _MOST_MAJOR:
        is_due = entry.news < _PROMPT_NEWS + (behaviour.seen - entry.began) // _NEWS_EVERY
        if not is_due and once >> plain(behaviour.focus) & 1:
            return
        oldest, seen = 0, np.inf
        for slot in range(BEHAVIOURS):
            other = rows[entry.behaviours[slot]]
            if other.major and twice >> plain(other.focus) & 1 and other.seen < seen:
                oldest, seen = slot, other.seen
        _drop_behaviour(evidence, entry, oldest)
    behaviour.major = True
    entry.news += 1


@inline
def _note(entry: Any, flow: Any, score: Any, point: np.ndarray) -> None:
    entry.first_seen = min(entry.first_seen, flow.start) if entry.flows else flow.start
    entry.last_seen = max(entry.last_seen, flow.start)
    one = plain(1)
    count_item(entry.peer_items, entry.peer_counts, flow.peer_hi, flow.peer_lo, one)
    count_item(entry.service_items, entry.service_counts, np.uint64(0), np.uint64(flow.service % INSIDE), one)
    for end in range(min(entry.flows, 1), 2):
        entry.trail_time[end], entry.trail_view[end] = flow.start, score.view_number
        entry.trail_rho[end], entry.trail_distance[end] = score.rho, score.distance
        for axis in range(5):
            entry.trail_point[end, axis] = point[axis]
    entry.flows += 1
    entry.failed += flow.outcome >= REFUSED


@inline
def _needs_notice(entry: Any, limits: Any, tally: Any, clock: int) -> bool:
    entry.peak = max(entry.peak, entry.evidence)
    if entry.evidence >= _STRONG * limits.threshold:
        entry.strong_at = clock
    if not entry.opened_flows:
        if entry.evidence < limits.threshold or not _admit(entry, limits, tally):
            return False
        entry.opened_flows, entry.began = entry.flows, clock
    sampled = entry.flows >= entry.opened_flows + _FIRST_SAMPLES
    if entry.peak < entry.notice_at and sampled and entry.news == entry.noticed_news:
        return False
    entry.notice_at = 2.0 ** (np.floor(np.log2(entry.peak)) + 1)  # severities change at powers of two
    return True


@inline
def _admit(entry: Any, limits: Any, tally: Any) -> bool:
    """Whether evidence that has passed the threshold becomes a finding."""
    entry.barred = True
    # An outside scanner is in the roll-up. It must also stand out from those lately raised.
    scanner = not entry.home and not entry.rule and entry.failed >= 0.5 * entry.flows
    if scanner and entry.evidence < limits.threshold * 2**tally.scanner_bar:
        return False
    # However many outside or muted hosts attack, half of the places are left for the others.
    full = tally.open >= limits.places // (1 if entry.home and not entry.rule else 2)
    left_out = full and not entry.rule
    tally.left_out += np.int64(left_out) - np.int64(entry.left_out)
    entry.left_out, entry.barred = left_out, full
    if not full:
        tally.open += 1
        tally.scanner_bar += limits.scanner_step * scanner
    return not full


@inner
def _drop(evidence: Evidence, row: int) -> None:
    entry = evidence.hosts.rows[row]
    evidence.tally[0].open -= entry.opened_flows > 0
    for slot in range(BEHAVIOURS):
        _drop_behaviour(evidence, entry, slot)
    remove(evidence.hosts, row)


@inner
def _drop_faint(evidence: Evidence, clock: int, least: float, least_idle: int) -> None:
    for row in range(1, evidence.hosts.meta[0].used):
        entry = evidence.hosts.rows[row]
        if entry.key and not entry.opened_flows:
            idle = clock - entry.flagged_at
            if idle >= least_idle and entry.evidence * 0.5 ** (idle / HALF_LIFE) < least:
                _drop(evidence, row)


@inline
def _make_room(evidence: Evidence, clock: int) -> None:
    least, hosts, behaviours = _FAINT * evidence.limits[0].threshold, evidence.hosts, evidence.behaviours
    while room(hosts) < len(hosts.rows) // 4 or room(behaviours) < len(behaviours.rows) // 4:
        _drop_faint(evidence, clock, least, plain(0))
        least *= 2


@brief_kernel
def age(evidence: Evidence, clock: int) -> None:
    _drop_faint(evidence, clock, _FAINT * evidence.limits[0].threshold, plain(HALF_LIFE))


@brief_kernel
def discard(evidence: Evidence, row: int) -> None:
    _drop(evidence, row)
