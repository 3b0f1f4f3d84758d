"""Which flow a record belongs to."""

from typing import Any

import numpy as np

from stream_features.clock import TOLERANCE
from stream_features.flows import ANSWERED, INTERIM, LAST_PART, PART, SECOND, WHOLE
from stream_features.formats.orient import MANY_CLIENTS, PERHAPS
from stream_features.formats.protocols import ACK, FIN, RST, SYN
from stream_features.kernels import inline, inner, kernel
from stream_features.pairing.known import know
from stream_features.pairing.lags import is_lagging_copy
from stream_features.pairing.queue import first_due, push
from stream_features.pairing.tables import BYTES, FLOW_BYTES, FLUSH, ONE_WAY, PACKETS, TICK, WAIT, Store
from stream_features.pairing.telling import IDLE, is_coarse, remember, spread, tell, visit
from stream_features.table import allocate, expect

# For how many records two-way flows are remembered, after a sign that they may come twice.
WATCH_FILES, WATCH_SENSORS = 1 << 12, 1 << 20

_OTHER_HALF = 30 * SECOND  # how far the times of two directions may lie apart
_ROUND_TRIP = SECOND // 10
_ROUNDING = 2 * SECOND
_SHORTEST_PART = 5 * SECOND
_GENERATIONS = 64
_MOST = 10**18
_NEW, _JOINS, _COPY = range(3)


@kernel
def join(store: Store, records: np.ndarray, first: int, rows: np.ndarray) -> tuple[int, int]:
    """Takes records from `first` until `rows` is full. Returns the next record, and how many rows it made."""
    state, index, made = store.state[0], first, 0
    while index < len(records) and made < len(rows):
        record, rows[made].cause = records[index], index
        state.clock, state.now = record.clock, record.now
        time = record.clock + state.idle
        full = record.kind == FLUSH or state.weight + record.weight > len(store.queue) * FLOW_BYTES
        if state.queued and (full or first_due(store).time <= time):
            made += visit(store, time, full, record.kind == FLUSH, rows[made])
            continue
        if index + 8 < len(records):
            far, near = records[index + 8], records[index + 4]
            expect(store.known, far.key, near.key)
            for place in range(2):
                expect(store.known, far.senders[place], near.senders[place])
        if record.kind < TICK:
            made += _take(store, record, time, rows[made])
        index += 1
    return index, made


@inline
def _take(store: Store, record: Any, time: int, out: Any) -> bool:
    """Says whether it filled `out`."""
    state = store.state[0]
    _watch(state, record)
    if record.kind == WHOLE and not state.watch and not state.queued:
        _pass_on(state, record, out)
        return True
    if record.print:
        twin = store.known.rows[know(store, record.print)]
        if twin.gone and twin.observer != record.file:
            state.copies += 1
            return False
        twin.gone, twin.observer = True, record.file
    if record.kind == ONE_WAY:
        _learn_manner(store, record)
    known = store.known.rows[know(store, record.key)]
    row = _nearest(store, known.flow, record)
    fate = _fate(store, row, record) if row else _NEW
    if fate == _NEW:
        fate = _late_fate(known, record)
        if fate == _NEW and record.has_ports and _lags(store, known, row, record):
            fate = _COPY
        row = 0
    state.copies += fate == _COPY
    state.joined += fate == _JOINS
    if fate == _COPY or (fate == _JOINS and not row):
        return False
    last = record.kind in (WHOLE, LAST_PART)
    if last and not row:
        start = record.start + record.shift
        remember(known, start, start + max(record.duration, 0), record.observer, record.side)
        _pass_on(state, record, out)
        return True
    row = row or _open(store, known, record, time)
    _add(store, row, record, time)
    if last:
        tell(store, row, 0, True, out)
    return last


@inline
def _watch(state: Any, record: Any) -> None:
    state.watch = max(state.watch - 1, 0)
    if record.kind == INTERIM or record.among_others or (record.observer != state.observer and record.serial):
        state.watch = WATCH_SENSORS
    elif record.file != state.file or record.observer != state.observer:
        state.watch = max(state.watch, WATCH_FILES)
    state.observer, state.file = record.observer, record.file


@inner
def _pass_on(state: Any, record: Any, out: Any) -> None:
    out.serial, out.clock, out.now, out.shift = record.serial, record.clock, record.now, record.shift
    out.start, out.duration, out.outcome = record.start, record.duration, record.outcome
    out.turned = out.interim = out.continued = False
    out.unchanged, out.blur, state.told_clock = True, 0, record.clock
    for count in range(6):
        out.counts[count], out.told[count] = record.counts[count], -1


@inline
def _learn_manner(store: Store, record: Any) -> None:
    manner = store.manners[record.sensor]
    if record.counts[PACKETS] == 1:
        # One packet takes no time, so a duration beside it is that of the interval.
        bounds = record.duration >= 2 * _SHORTEST_PART and not record.start % SECOND
        manner.coarse = min(manner.coarse + 1, 32) if bounds else max(manner.coarse - 1, 0)
        if bounds:
            manner.interval = min(max(record.duration, manner.interval - manner.interval // 1024), 15 * WAIT)
    for place in range(2):
        if record.senders[place]:
            sender = store.known.rows[know(store, record.senders[place])]
            sender.partners |= record.partners[place]
            others = sender.partners
            for _ in range(12):
                others &= others - np.uint64(others > 0)
            if others and abs(record.role) <= PERHAPS:
                record.role += MANY_CLIENTS


@inner
def _start_for(flow: Any, record: Any) -> int:
    """The record's start by the flow's clock. A shift may have been found between the two."""
    shifted = record.start + record.shift - flow.shift
    return shifted if abs(shifted - flow.start) < abs(record.start - flow.start) else record.start


@inline
def _nearest(store: Store, newest: int, record: Any) -> Any:
    """Of the waiting flows between the same two ports, the one that started nearest to the record."""
    flows, row = store.flows.rows, np.int64(newest)
    for _ in range(_GENERATIONS):
        flow = flows[row]
        if not flow.earlier or flows[flow.earlier].ticket != flow.earlier_ticket:
            break
        start = _start_for(flow, record)
        # Questions in quick succession, as a resolver's A and AAAA, are answered in turn.
        in_turn = record.observer == flow.observer and not store.sides[2 * flow.earlier + record.side].parts
        if abs(start - flows[flow.earlier].start) >= abs(start - flow.start) + in_turn * _ROUND_TRIP:
            break
        row = np.int64(flow.earlier)
    return row


@inline
def _fate(store: Store, row: int, record: Any) -> int:
    flow, own = store.flows.rows[row], store.sides[2 * row + record.side]
    start = _start_for(flow, record)
    end = start + max(record.duration, 0)
    elsewhere = record.observer != flow.observer
    slack = TOLERANCE if elsewhere and record.has_ports else _OTHER_HALF
    overlaps = start <= flow.end + slack and end >= flow.start - slack
    if flow.two_way or record.kind != ONE_WAY:
        if elsewhere or not flow.two_way or record.kind == ONE_WAY:
            # Another sensor's last word is as good as any, and need not be waited for.
            return _NEW if not overlaps else _JOINS if record.kind == WHOLE else _COPY
        return _JOINS if record.kind >= PART or abs(start - flow.start) <= _ROUNDING else _NEW
    if not own.parts:
        return _JOINS if overlaps else _NEW
    if record.observer != own.observer:
        return _COPY if overlaps else _NEW
    if start == own.start and end == own.end and record.counts[BYTES] == own.counts[BYTES]:
        # An exporter that watches both ways through its interfaces sees each packet twice.
        return _COPY if record.has_ports and start % SECOND else _NEW
    # The exporter has cut a flow that was still active. One that it saw end stays ended.
    length = own.end - own.last_start
    cut = length >= _SHORTEST_PART and -_ROUNDING <= start - own.end <= min(length, WAIT)
    if record.flags & SYN:
        return _JOINS if cut and own.flags & (FIN | RST | ACK) == ACK else _NEW
    if record.flags:
        return _NEW if record.flags & RST and record.flags == own.flags else _JOINS
    return _JOINS if cut or flow.sampled or is_coarse(store.manners[flow.sensor]) else _NEW


@inline
def _late_fate(known: Any, record: Any) -> int:
    """For a record that is of no waiting flow: it may be of one that has gone out."""
    if not known.gone:
        return _NEW
    start, shifted = record.start, record.start + record.shift
    if abs(shifted - known.end) < abs(start - known.end):
        start = shifted
    if record.observer != known.observer:
        slack = TOLERANCE if record.has_ports else SECOND
        return _COPY if known.start - slack <= start <= known.end + slack else _NEW
    if record.kind == INTERIM:
        return _JOINS if known.start - _ROUNDING <= start <= known.end else _NEW
    straggles = IDLE if record.flags and not record.flags & SYN else _ROUNDING
    is_reply = record.kind == ONE_WAY and record.side != known.client and record.role >= 0
    return _JOINS if is_reply and known.start - _ROUNDING <= start <= known.end + straggles else _NEW


@inline
def _lags(store: Store, known: Any, row: int, record: Any) -> bool:
    flow, manner, start = store.flows.rows[row], store.manners[record.sensor], record.start + record.shift
    if known.gone and known.observer != record.observer:
        return is_lagging_copy(manner, start, known.start, max(known.end, flow.end + flow.shift))
    is_elsewhere = row > 0 and flow.observer != record.observer
    return is_elsewhere and is_lagging_copy(manner, start, flow.start + flow.shift, flow.end + flow.shift)


@inline
def _open(store: Store, known: Any, record: Any, time: int) -> int:
    state, row = store.state[0], allocate(store.flows)
    flow, manner = store.flows.rows[row], store.manners[record.sensor]
    store.sides[2 * row] = store.sides[2 * row + 1] = store.sides[0]
    due = time + WAIT
    if record.kind == ONE_WAY and is_coarse(manner):
        # Each flow gets a moment of its interval, and they go out in that order, after the next interval.
        due += min(max(record.start + record.shift - record.now, -manner.interval), manner.interval)
        due += manner.interval + spread(record.key, record.start, record.duration)
    push(store, due, row)
    flow.earlier, flow.earlier_ticket = known.flow, store.flows.rows[known.flow].ticket
    flow.ticket, flow.identity, known.flow = state.tickets, record.key, row
    flow.start = flow.end = record.start
    flow.shift, flow.observer, flow.sensor = record.shift, record.observer, record.sensor
    flow.proto, flow.opener, flow.sampled = record.proto, record.side, record.sampled
    flow.two_way = record.kind != ONE_WAY
    state.waiting += 1
    return row


@inline
def _add(store: Store, row: int, record: Any, time: int) -> None:
    flow, own = store.flows.rows[row], store.sides[2 * row + record.side]
    start = _start_for(flow, record)
    end = start + max(record.duration, 0)
    other = store.sides[2 * row + 1 - record.side]
    leads = not other.parts or record.role < other.role or (record.role == other.role and start < other.start)
    if record.kind == WHOLE or (leads and not own.parts):
        store.state[0].weight += record.weight - flow.weight
        flow.serial, flow.namer, flow.weight = record.serial, record.side, record.weight
    if record.kind == WHOLE:  # it knows who opened the flow
        flow.opener, flow.client, flow.two_way = record.side, record.side, True
        flow.observer = record.observer  # so what the first sensor still sends is a copy
    if not own.parts:
        own.start, own.end, own.observer, own.role = start, end, record.observer, record.role
        own.socket = record.socket
    own.parts, own.flags = own.parts + 1, own.flags | record.flags
    own.last_start, own.end = start, max(own.end, end)
    if record.outcome and (own.outcome != ANSWERED or record.kind == WHOLE):
        own.outcome = record.outcome
    flow.start, flow.end = min(flow.start, start), max(flow.end, end)
    flow.touched, flow.news, flow.timed = time, True, flow.timed or record.duration >= 0
    for count in range(6):
        # Counts are kept one above their value, so that a blank row knows none.
        counts, unit = store.sides[2 * row + (record.side ^ (count >= 3))].counts, count % 3
        given = record.counts[count]
        if record.kind == INTERIM:
            counts[unit] = max(counts[unit], given + 1)
        elif given >= 0:
            counts[unit] = given + 1 if record.kind == WHOLE else min(max(counts[unit], 1) + given, _MOST)
