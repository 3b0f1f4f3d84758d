"""What a shard keeps of each attack on one of its targets: totals, a chart, and the latest reports."""

from typing import Any

import numpy as np

from detector.signals.targets.reports import GROWN, LET_IN, MINUTE, RULES, SPRAY, SUSPECTED, WAVE
from stream_features.flows import SECOND
from stream_features.kernels import inline, inner, kernel, mix, record
from stream_features.services import port_of
from stream_features.table import Table, find, insert, keyed, remove, room

KEPT, STEPS = 512, 48
QUIET = 15 * MINUTE  # an attack that pauses for less is the same one
_TRIES = 2  # by one source, before its session counts. Anyone may mistype once.

SAMPLE = record(
    source_hi="u8",
    source_lo="u8",
    target_hi="u8",
    target_lo="u8",
    service="u4",
    src_port="u2",
    lane="u1",
    tcp_flags="u1",
)
ATTACK = keyed(
    host="u8",
    site="u4",
    rule="u1",
    raised="?",
    due="?",  # it has grown since it was last told
    began="i8",  # by the clock
    until="i8",
    first_seen="i8",
    last_seen="i8",
    suspected="i8",  # the `began` of its first report
    flows="i8",
    packets="i8",
    bytes="i8",
    reports="i8",
    pressure="f4",
    usual="f4",
    step="i8",
    peak="f8",  # the highest step so far, for each second of it
    chart=("i8", STEPS),  # packets for a flood, attempts for a spray
    let_in=("u8", (4, 2)),  # the sources that went on to a session
    **{name: (SAMPLE[name], KEPT) for name in SAMPLE.names or ()},
)


@kernel
def take_reports(attacks: Table, reports: np.ndarray, rows: np.ndarray) -> tuple[int, int]:
    """Stops at a report that must be told at once. Returns how many it took, and its attack's row or 0."""
    for index in range(len(rows)):
        report = reports[rows[index]]
        if report.rule == WAVE:  # the roll-up of probes tells of it
            continue
        key = mix(report.host, np.int64(report.rule) << 20 | (report.rule >= SPRAY) * port_of(report.service))
        row = find(attacks, key)
        attack = attacks.rows[row]
        if report.news == LET_IN:
            if attack.raised and _note_session(attack, report):
                return index + 1, row
            continue
        if row and not attack.raised and attack.suspected != report.began:
            remove(attacks, row)
            row = 0
        if attack.raised and report.news == SUSPECTED and report.rule >= SPRAY:
            continue
        row = row or _begin(attacks, key, report)
        if row:
            _add(attacks.rows[row], report)
            if report.news == GROWN:
                return index + 1, row
    return len(rows), 0


@inner
def _begin(attacks: Table, key: Any, report: Any) -> int:
    """Where there is no room, a mere suspicion goes first, and never takes the place of an attack."""
    if not room(attacks):
        least = 1
        for row in range(2, len(attacks.rows)):
            one, other = attacks.rows[row], attacks.rows[least]
            least = row if (one.raised, one.until) < (other.raised, other.until) else least
        if attacks.rows[least].raised and report.news != GROWN:
            return 0
        remove(attacks, least)
    row = insert(attacks, key)
    attack = attacks.rows[row]
    attack.host, attack.site, attack.rule = report.host, report.site, report.rule
    attack.suspected, attack.until = report.began, report.clock + RULES[report.rule].window
    attack.first_seen = attack.last_seen = min(report.began, report.start)
    attack.step = MINUTE if report.rule >= SPRAY else SECOND
    return row


@inline
def _add(attack: Any, report: Any) -> None:
    if report.news != SUSPECTED:
        attack.began = attack.began if attack.raised else report.clock
        attack.raised, attack.due = True, True
        attack.until = report.clock + max(QUIET, RULES[report.rule].lasts)
        if report.pressure > attack.pressure:
            attack.pressure, attack.usual = report.pressure, report.usual
    attack.flows += report.flows
    attack.packets += report.all_packets
    attack.bytes += report.bytes
    # A wrong time in one record must not stretch the attack.
    start = min(max(report.start, attack.first_seen), max(report.now + MINUTE, attack.first_seen))
    end = start + min(max(report.duration, 0), 5 * MINUTE) * (report.all_packets > 10 * report.flows)
    # Its totals came since the last report, which for the first is seconds or minutes.
    since = min(max(report.began, attack.last_seen), start)
    attack.last_seen = max(attack.last_seen, end)
    amount = report.flows if report.rule >= SPRAY else report.all_packets
    _chart(attack, since - attack.first_seen, end - attack.first_seen, amount)
    at = attack.reports % KEPT
    attack.source_hi[at], attack.source_lo[at] = report.peer_hi, report.peer_lo
    attack.target_hi[at], attack.target_lo[at] = report.host_hi, report.host_lo
    attack.service[at], attack.src_port[at] = report.service, report.src_port
    attack.lane[at], attack.tcp_flags[at] = report.lane, report.tcp_flags
    attack.reports += 1


@inline
def _chart(attack: Any, start: int, end: int, amount: int) -> None:
    while end >= STEPS * attack.step:
        for place in range(STEPS):
            attack.peak = max(attack.peak, attack.chart[place] * SECOND / attack.step)
        for place in range(STEPS):
            pair = 2 * place < STEPS
            attack.chart[place] = attack.chart[2 * place] + attack.chart[2 * place + 1] if pair else 0
        attack.step *= 2
    drawn = 0
    for place in range(start // attack.step, end // attack.step + 1):
        due = round(amount * min(((place + 1) * attack.step - start) / (end - start + 1), 1.0))
        attack.chart[place] += due - drawn
        drawn = due


@inline
def _note_session(attack: Any, report: Any) -> bool:
    """Whether it is news that this source had a session. In IPv6 a source is its /64."""
    tries = 0
    for place in range(min(attack.reports, KEPT)):
        same_low = report.peer_hi > 0 or attack.source_lo[place] == report.peer_lo
        tries += attack.source_hi[place] == report.peer_hi and same_low
    for place in range(len(attack.let_in) * (tries >= _TRIES)):
        hi, lo = attack.let_in[place, 0], attack.let_in[place, 1]
        if (hi, lo) == (report.peer_hi, report.peer_lo):
            break
        if not hi and not lo:
            attack.let_in[place, 0], attack.let_in[place, 1] = report.peer_hi, report.peer_lo
            return True
    return False
