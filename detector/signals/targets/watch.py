"""The router's watch on targets: the load of each busy one in a window, against its habit.

It counts records as they come, before they are paired. Its state goes into every checkpoint on Kafka, so a
target must earn a row, and keeps it only while it is busy or has a habit that lifts its limit.
"""

from typing import Any, NamedTuple

import numpy as np

from detector.signals.base import DAY
from detector.signals.targets import loads
from detector.signals.targets.loads import ATTEMPT, CALLS, FAILED, LANES, LOAD, NO_LOGIN, RUNNING, SESSION
from detector.signals.targets.reports import (
    FLOOD,
    GOES_ON,
    GROWN,
    LET_IN,
    MINUTE,
    RULES,
    SPRAY,
    SUSPECTED,
    WAVE,
    network_of,
)
from stream_features.flows import A_FLOW, A_TARGET
from stream_features.kernels import inline, inner, kernel, mix, plain, record
from stream_features.sensors import MOST_SENSORS
from stream_features.services import service_code
from stream_features.table import Table, find, insert, keyed, new_table, remove, room

_TARGETS, _CELLS, _BUCKETS = 1024, 512, 32
_FULL = 65535  # a bucket that holds all that one source may add
MOST_REPORTS = 8  # from one record
_HALF_LIFE = 14 * DAY
_USUAL_PACE, _SUSPECT = 0.25, 0.5  # of the limit, in a window
_FEW_BACKWARDS = 16  # flows, which do not yet make their host look like a scanner
_TRIES_A_SESSION = 3  # a client that asks for a password connects before it logs in, and people mistype
_MOST_NARROWER = 2  # attacks that begin together in one network; any more are one on the network

_TARGET = keyed(
    rule="u1",
    narrower="u1",
    lane="u1",  # of the last record that stood out
    strong="?",  # this window is part of an attack
    was_strong="?",
    window="i8",  # when it began, by the clock
    began="i8",  # the start of the first record that stood out, or 0
    since="i8",  # by the clock, when the attack was raised
    until="i8",
    narrower_until="i8",
    # Since the last report.
    bytes="i8",
    packets="i8",
    flows="i4",
    unreported="f4",
    pressure="f4",  # this window's load over its limits
    told="f4",  # the pressure at which the attack has next grown
    leader="u2",  # in a network, the host or /24 that has had most of that pressure, and by how much
    lead="f4",
    filled="i4",  # the sum of the buckets
    # How the window's records lie in time. A backlog or an exporter's timeouts put minutes into one window.
    mean="f4",
    deviation="f4",
    load=("f4", LANES),
    credit=("f4", LANES),
    peak=("f4", LANES),  # of this period
    waiting=("f4", LANES),  # of the last
    habit=("f4", LANES),
    buckets=("u2", _BUCKETS),  # pressure by a hash of the source
)
# The target that leads in its cell, and by how much.
_CELL = record(tag="u2", window="u2", lead="f4")


class Store(NamedTuple):
    targets: Table
    cells: Any  # for short windows, then for long ones
    heard: Any  # the minute in which each sensor was first heard, from 1
    load: Any  # of the record at hand; no state


def new_store() -> Store:
    cells, heard = np.zeros(2 * _CELLS, _CELL), np.zeros(MOST_SENSORS, np.int32)
    return Store(new_table(_TARGET, _TARGETS), cells, heard, np.zeros(1, LOAD))


@kernel
def watch(
    store: Store,
    flows: np.ndarray,
    manners: np.ndarray,
    sensors: np.ndarray,
    first: int,
    reports: np.ndarray,
    causes: np.ndarray,
) -> tuple[int, int]:
    """Takes records from `first` until `reports` is full. Returns the next, and how many reports it made."""
    load, made = store.load[0], plain(0)
    for index in range(first, len(flows)):
        flow, manner = flows[index], manners[index]
        if made + MOST_REPORTS > len(reports):
            return index, made
        if not store.heard[sensors[index]]:
            store.heard[sensors[index]] = flow.clock // MINUTE + 1
        if flow.about != A_FLOW or not (flow.home or flow.peer_home) or not loads.weigh(flow, manner, load):
            continue
        age, before = flow.clock - (store.heard[sensors[index]] - 1) * MINUTE, made
        inside, probe, taken = flow.home and flow.peer_home, min(load.lanes[FAILED], 1.0), False
        if not manner & RUNNING:
            made, taken = _count(store, flow, plain(FLOOD), 1 if inside else 3, age, reports, made)
        login = 0.0 if flow.home else loads.login_weight(flow.service)
        shape = loads.login_shape(flow) if login else NO_LOGIN
        tries = shape == ATTEMPT and loads.is_whole(flow, manner) and not load.lanes[FAILED]
        if not taken and not inside and (tries or shape == SESSION or probe):
            for lane in range(LANES):
                load.lanes[lane] = 0
            load.lanes[FAILED] = login * tries if shape else probe  # a session is no load
            load.credit[FAILED] = _TRIES_A_SESSION * login * (shape == SESSION and not manner & RUNNING)
            rule, levels = (plain(SPRAY), 3) if shape else (plain(WAVE), 1)
            made, _ = _count(store, flow, rule, levels, age, reports, made)
        for report in range(before, made):
            causes[report] = index
    return len(flows), made


@inline
def _key(flow: Any, load: Any, rule: int) -> np.uint64:
    hi, lo = network_of(load.target_hi, load.target_lo, RULES[rule].level)
    port = load.port if SPRAY <= rule < WAVE else 0
    return mix(hi * np.uint64(0x9E3779B97F4A7C15) ^ lo, np.int64(flow.site) << 24 | port << 4 | rule)


@inner
def _count(
    store: Store, flow: Any, first: int, levels: int, age: int, reports: np.ndarray, made: int
) -> tuple[int, bool]:
    """Counts a record for its host and its networks, or only for the widest that is under attack.

    Returns how many reports there are, and whether it was part of an attack.
    """
    rows, load = store.targets.rows, store.load[0]
    # No time that lies ahead of the stream can move a window on.
    time = flow.clock - max(flow.now - flow.start - max(flow.duration, 0), 0)
    narrowest, widest, attacked = first, first + levels - 1, False
    for rule in range(widest, first - 1, -1):
        if not attacked and rows[find(store.targets, _key(flow, load, rule))].until > flow.clock:
            narrowest, widest, attacked = rule, rule, True
    weight = 0.0
    for lane in range(LANES):
        weight = max(weight, load.lanes[lane], min(load.credit[lane], 1.0) * (first == FLOOD))
    wide = wider = plain(0)
    for rule in range(widest, narrowest - 1, -1):
        key = _key(flow, load, rule)
        row = find(store.targets, key)
        if not row and weight and _earns_row(store.cells, key, rule, flow.clock, weight):
            row = _admit(store.targets, key, rule, time, flow.clock)
        if not row:
            wide, wider = plain(0), wide
            continue
        target, young = rows[row], age < RULES[rule].warm_up
        if time >= target.window + RULES[rule].window:
            _next_window(target, time, flow.clock, young)
        lane, alarm = _add(target, load, time, young)
        news, raised = -1, target.until > flow.clock
        if not weight:
            news = LET_IN if raised else -1
        elif lane < 0 or not _stands_out(target, flow, load, lane, time, young):
            pass
        elif alarm >= 1 and not raised:
            for place in (wide, wider):
                if place and _takes_over(rows[place], target, lane, flow.clock, young):
                    target = rows[place]
            target.began = target.began or flow.start
            target.since, target.until = flow.clock, flow.clock + RULES[target.rule].lasts
            target.strong, target.told, news = True, 2, GROWN
        else:
            news = _news(target, load, lane, alarm, flow.clock)
        if news >= 0:
            _report(reports[made], target, flow, load, max(lane, 0), news)
            made += 1
        if news == GROWN:
            return made, True
        wide, wider = row, wide
    return made, attacked


@inline
def _earns_row(cells: np.ndarray, key: Any, rule: int, clock: int, weight: float) -> bool:
    cell = cells[np.int64(key >> np.uint64(16)) % _CELLS + _CELLS * (rule >= SPRAY)]
    tag, window = np.uint16(key), np.uint16(clock // RULES[rule].window)
    weight = min(weight, 8.0)  # a few large flows are no crowd
    if cell.window != window or cell.lead <= 0:
        cell.tag, cell.window, cell.lead = tag, window, 0
    # Another target counts little against the leader, or several busy ones would keep each other out.
    cell.lead += weight if cell.tag == tag else -weight / 4
    if cell.tag != tag or cell.lead < RULES[rule].gate:
        return False
    cell.lead = 0
    return True


@inner
def _admit(targets: Table, key: Any, rule: int, time: int, clock: int) -> int:
    """The newcomer takes a row that is of no more use, or that of the least if there is no room."""
    least, worst = np.inf, 0
    for row in range(1, targets.meta[0].used):
        target = targets.rows[row]
        own, idle = RULES[target.rule], time - target.window
        most = 0.0
        for lane in range(LANES):
            most = max(most, target.habit[lane], target.waiting[lane], target.peak[lane], target.load[lane])
        worth = most * own.times / own.floor / (1 + max(idle, 0) / _HALF_LIFE)
        if worth < 1 and idle > 2 * own.window:
            worth = 0
        if target.key and target.until <= clock and worth < least:
            least, worst = worth, row
    if worst and (not least or not room(targets)):
        remove(targets, worst)
    if not room(targets):
        return 0
    row = insert(targets, key)
    targets.rows[row].rule, targets.rows[row].window = rule, time
    return row


@inline
def _limit(target: Any, lane: int, young: bool) -> float:
    rule = RULES[target.rule]
    limit = max(rule.floor, rule.times * target.habit[lane])
    if not young:
        return limit
    # Until there is a habit, only what no busy server would receive is an attack.
    return limit * (np.inf if lane == CALLS or rule.level == 2 else 2 if target.rule < SPRAY else 4)


@inline
def _shared_load(target: Any, lane: int, young: bool) -> float:
    """With no source counting for more than its part, so that one loud source teaches no habit."""
    limit = _limit(target, lane, young)
    most = target.filled / _FULL / RULES[target.rule].sources * limit if limit < np.inf else limit
    return min(target.load[lane], most)


@inline
def _stretch(target: Any) -> float:
    """How many windows' time its records cover."""
    return max(4 * target.deviation / max(target.pressure, 1e-9), 1.0)


@inner
def _next_window(target: Any, time: int, clock: int, young: bool) -> None:
    """A peak becomes a habit after a whole period: a morning's rise is followed, and an attack's is not."""
    rule, stretch = RULES[target.rule], _stretch(target)
    raised = target.until > clock
    endless = raised and clock - target.since > DAY
    fade = np.exp2(-(time - target.window) / _HALF_LIFE)
    for lane in range(LANES):
        target.peak[lane] = max(target.peak[lane], _shared_load(target, lane, young) / stretch)
        if target.strong and not endless:
            target.peak[lane] = target.waiting[lane] = 0
        period = max(rule.window, MINUTE if lane == CALLS else 5 * MINUTE)
        for _ in range(2 if young else min(time // period - target.window // period, 2)):
            target.habit[lane] = max(target.habit[lane], target.waiting[lane])
            target.waiting[lane], target.peak[lane] = target.peak[lane], 0
        target.habit[lane] *= fade
        target.credit[lane] = max(target.credit[lane] - target.load[lane], 0) / 2
        target.load[lane] = 0
    for bucket in range(_BUCKETS):
        target.buckets[bucket] = 0
    target.window, target.was_strong, target.strong = time, target.strong and raised, False
    target.filled = target.lead = target.pressure = target.mean = target.deviation = 0
    if not target.was_strong:
        target.began = target.bytes = target.packets = target.flows = target.unreported = 0


@inline
def _add(target: Any, load: Any, time: int, young: bool) -> tuple[int, float]:
    """The lane on which the record weighs most, or -1, and how near its window is to an attack there."""
    rule, heaviest, pressure, excess = RULES[target.rule], -1, 0.0, 0.0
    for lane in range(LANES):
        target.credit[lane] += load.credit[lane]
        if load.lanes[lane]:
            limit = _limit(target, lane, young)
            target.load[lane] += load.lanes[lane]
            pressure = max(pressure, load.lanes[lane] / limit)
            own = (target.load[lane] - target.credit[lane]) / limit
            if own > excess:
                heaviest, excess = lane, own
    if not pressure:
        return -1, 0.0
    bucket = np.int64(mix(load.source_hi, load.source_lo) >> np.uint64(32)) % _BUCKETS
    gain = min(int(min(pressure * rule.sources, 1.0) * _FULL) + 1, _FULL - np.int64(target.buckets[bucket]))
    target.buckets[bucket] += gain
    target.filled += gain
    target.pressure += pressure
    offset = (time - target.window) / rule.window - target.mean
    target.mean += offset * pressure / target.pressure
    target.deviation += abs(offset) * pressure * (1 - pressure / target.pressure)
    if rule.level and target.rule != WAVE:
        hi, lo = network_of(load.target_hi, load.target_lo, rule.level - 1)
        part = np.uint16(mix(hi, lo))
        target.leader = part if target.lead <= 0 else target.leader
        target.lead += pressure if part == target.leader else -pressure
        if 2 * target.lead > target.pressure:  # that part is judged by its own habit
            return heaviest, 0.0
    return heaviest, min(target.filled / _FULL / rule.sources, excess / _stretch(target))


@inline
def _stands_out(target: Any, flow: Any, load: Any, lane: int, time: int, young: bool) -> bool:
    """Whether the record's lane is ahead of its usual pace. Only such records count as an attack's."""
    limit, elapsed = _limit(target, lane, young), (time - target.window) / RULES[target.rule].window
    ahead = target.load[lane] - target.credit[lane] > limit * (_USUAL_PACE * max(elapsed, 0.0) + 0.02)
    stale = (lane != target.lane and target.flows < 16) if ahead else lane == target.lane
    if stale and not (target.strong or target.was_strong):
        target.began = target.bytes = target.packets = target.flows = target.unreported = 0
    if ahead:
        target.lane, target.began = lane, target.began or flow.start
        target.unreported += load.lanes[lane] / limit
        target.flows += 1
        target.packets += min(load.packets, 1 << 40)
        target.bytes += min(max(load.size, 0), 1 << 46)
    return ahead


@inline
def _takes_over(network: Any, target: Any, lane: int, clock: int, young: bool) -> bool:
    """Whether an attack on `target` is rather one on its network."""
    if network.rule == target.rule + 1:
        network.narrower = min(network.narrower * (clock < network.narrower_until) + 1, 255)
        network.narrower_until = clock + 2 * MINUTE
        if network.narrower > _MOST_NARROWER:
            return True
    beyond_habit = _shared_load(network, lane, young) - network.habit[lane]
    return beyond_habit >= RULES[target.rule].wider * target.load[lane]


@inline
def _news(target: Any, load: Any, lane: int, alarm: float, clock: int) -> int:
    """What a report on this record would say, or -1 if none is due."""
    rule, raised = RULES[target.rule], target.until > clock
    if raised and alarm >= _SUSPECT:
        target.strong, target.until = True, clock + rule.lasts
        if target.pressure >= target.told * _stretch(target):
            target.told = 2 * target.pressure / _stretch(target)
            return GROWN
    if target.unreported * rule.samples < max(target.pressure, rule.samples / 128):
        return -1
    if raised and (target.strong or target.was_strong):
        return GOES_ON
    unasked = target.load[lane] - target.credit[lane] - 2 * target.habit[lane]
    backwards = load.backwards and unasked > _FEW_BACKWARDS and target.filled > _FULL // 4 and not rule.level
    return SUSPECTED if (alarm >= _SUSPECT or backwards) and target.rule != WAVE else -1


@inner
def _report(report: Any, target: Any, flow: Any, load: Any, lane: int, news: int) -> None:
    hi, lo = network_of(load.target_hi, load.target_lo, RULES[target.rule].level)
    report.host = mix(mix(mix(hi, lo), np.int64(flow.site)), A_TARGET)
    report.about, report.site = A_TARGET, flow.site
    report.start, report.clock, report.now, report.duration = flow.start, flow.clock, flow.now, flow.duration
    report.host_hi, report.host_lo = load.target_hi, load.target_lo
    report.peer_hi, report.peer_lo = load.source_hi, load.source_lo
    report.service, report.src_port = service_code(load.proto, load.port), max(load.src_port, 0)
    report.rule, report.lane, report.news, report.tcp_flags = target.rule, lane, news, load.flags
    report.began = target.began
    report.pressure, report.usual = target.pressure / _stretch(target), target.habit[lane]
    if news == LET_IN:
        report.bytes = flow.received + flow.received_headers
    else:
        report.flows, report.all_packets, report.bytes = target.flows, target.packets, target.bytes
        target.bytes = target.packets = target.flows = target.unreported = 0
