"""When a waiting flow goes out, and which of its ends is the host."""

from typing import Any

import numpy as np

from stream_features.flows import SECOND
from stream_features.formats.orient import LIKELY, PERHAPS, PLAINLY, SURELY
from stream_features.formats.outcome import outcome_of
from stream_features.formats.protocols import ACK, FIN, PSH, RST, SYN, TCP
from stream_features.kernels import inline, inner, uniform
from stream_features.packing import BLUR
from stream_features.pairing.queue import first_due, in_line, pop, push
from stream_features.pairing.sockets import note_call, socket_lean
from stream_features.pairing.tables import BYTES, PACKETS, WAIT, Store
from stream_features.prefetch import prefetch
from stream_features.table import expect, find, release

IDLE = 300 * SECOND  # an open TCP session that is silent for longer has ended, as in Zeek
_LONG = 30 * SECOND
_HOUR = 3600 * SECOND
_ONE_SIDED = 16


@inline
def is_coarse(manner: Any) -> bool:
    return manner.coarse >= 8


@inner
def spread(key: np.uint64, start: int, length: int) -> int:
    return int(uniform(key, start) * max(length, 0))


@inner
def remember(known: Any, start: int, end: int, observer: int, client: int) -> None:
    if known.gone and known.observer == observer:
        start, end = min(start, known.start), max(end, known.end)
    known.start, known.end, known.observer, known.client, known.gone = start, end, observer, client, True


@inline
def visit(store: Store, time: int, full: bool, flush: bool, out: Any) -> bool:
    """Deals with the flow that is due first, and says whether it filled `out`."""
    state = store.state[0]
    due, row = first_due(store).time, first_due(store).flow
    pop(store)
    _expect_next(store)
    flow = store.flows.rows[row]
    waits = flow.ticket > 0
    # However long a flood lasts, the flows that go on keep up to three quarters of the room.
    stays = waits and not flush and (not full or 4 * state.lasting < 3 * state.queued)
    stays = stays and time < flow.touched + _patience(store, row)
    tells = waits and (flow.news or not stays)
    if tells:
        tell(store, row, max(time - due, 0), not stays, out)
    if stays:
        push(store, max(time + WAIT, state.last_due if full else 0), row)
    else:
        state.weight -= flow.weight
        release(store.flows, row)
    return tells


@inline
def _expect_next(store: Store) -> None:
    """A flow has waited a minute, so its rows have left the cache. The heap's next few lie at its top."""
    for place in range(-1, min(store.state[0].queued - store.span[0].count, 7)):
        row = in_line(store, 12).flow if place < 0 else store.queue[place].flow
        prefetch(store.flows.rows, row)
        prefetch(store.sides, 2 * row)
        prefetch(store.sides, 2 * row + 1)
    far, near = store.flows.rows[in_line(store, 6).flow], store.flows.rows[in_line(store, 3).flow]
    expect(store.known, far.identity, near.identity)


@inline
def _patience(store: Store, row: int) -> int:
    """How long after its last record another may come. 0 for a flow that looks finished."""
    flow, one, other = store.flows.rows[row], store.sides[2 * row], store.sides[2 * row + 1]
    manner, flags, span = store.manners[flow.sensor], one.flags | other.flags, flow.end - flow.start
    if flow.two_way and not flow.sampled:
        # The sensor will say when it ends, and Zeek's conn_long reports after one hour and then after 12.
        return _HOUR + 12 * min(span, 6 * _HOUR)
    finished = WAIT if flow.told else 0  # the other direction's last part may be on its way
    if flags & (FIN | RST):
        return finished
    if flow.sampled or is_coarse(manner):
        return 2 * (WAIT + manner.interval) if max(one.parts, other.parts) > 1 else finished
    length = max(one.end - one.last_start, other.end - other.last_start)
    if flags:
        talks = flags & PSH or (flags & ACK and span >= _LONG)
        return IDLE + min(length, _HOUR) if talks else finished
    # Without flags, only its length says that an active timeout may have cut it.
    return 2 * WAIT + min(length, _HOUR) if span >= _LONG else finished


@inline
def _client(store: Store, row: int) -> int:
    """0 or 1, for the side that opened the flow."""
    flow = store.flows.rows[row]
    first, second = store.sides[2 * row + flow.opener], store.sides[2 * row + 1 - flow.opener]
    if flow.two_way:
        return flow.opener
    manner = store.manners[flow.sensor]
    session = flow.proto == TCP and _is_session(first)
    if not second.parts:
        manner.one_sided = min(manner.one_sided + 4 * session, 4 * _ONE_SIDED)
        # A reflection attack is made of replies, so one is its sender's flow unless a request may be unseen.
        unseen = flow.sampled or manner.one_sided >= _ONE_SIDED or (session and first.flags & SYN)
        if not unseen:
            note_call(store, flow.proto, first)
        return flow.opener ^ (first.role >= LIKELY and unseen > 0)
    manner.one_sided = max(manner.one_sided - session, 0)
    lean = np.int64(first.role) - second.role
    timed = first.start != second.start and first.observer == second.observer and not flow.sampled
    opened = first.flags & second.flags & SYN or (not first.flags and abs(lean) < 2 * PLAINLY)
    if abs(lean) < SURELY // 2 and timed and opened and not is_coarse(manner):
        lean = first.start - second.start
    elif max(abs(first.role), abs(second.role)) <= PERHAPS:
        lean = socket_lean(store, flow.proto, first, second) or lean
    return flow.opener ^ (lean > 0)


@inline
def _is_session(side: Any) -> bool:
    """Whether this side of a TCP flow must have had answers."""
    if side.flags:
        return side.flags & (SYN | ACK) == SYN | ACK and side.flags & (PSH | FIN) > 0
    return side.counts[PACKETS] > 5 and side.counts[BYTES] > 100 * side.counts[PACKETS]


@inner
def tell(store: Store, row: int, overdue: int, last: bool, out: Any) -> None:
    """Fills `out` with the flow as it stands, on the clock of the moment at which it was due."""
    state, flow = store.state[0], store.flows.rows[row]
    if not flow.told:
        flow.client = _client(store, row)
    client, server = store.sides[2 * row + flow.client], store.sides[2 * row + 1 - flow.client]
    manner = store.manners[flow.sensor]
    state.told_clock = out.clock = max(state.clock - overdue, state.told_clock)
    out.now, out.start, out.shift = state.now - (state.clock - out.clock), flow.start, flow.shift
    out.duration = flow.end - flow.start if flow.timed or flow.end > flow.start else -1
    out.blur = 0
    if is_coarse(manner) and not flow.two_way:
        opener = store.sides[2 * row + flow.opener]
        length = min(opener.end - opener.start, manner.interval)
        out.shift += spread(flow.identity, opener.start, length)
        out.blur = round(length / (BLUR * SECOND))
        out.duration = out.duration if max(client.parts, server.parts) > 1 else -1
    out.serial, out.turned = flow.serial, flow.namer != flow.client
    out.interim, out.continued, out.unchanged = not last, flow.told, False
    for count in range(6):
        side, unit = client if count < 3 else server, count % 3
        out.counts[count], out.told[count] = side.counts[unit] - 1, side.told[unit] - 1
        side.told[unit] = side.counts[unit]
    if not (flow.two_way or server.parts or flow.sampled or manner.one_sided >= _ONE_SIDED):
        silent = not (flow.proto == TCP and (_is_session(client) or client.flags & (ACK | PSH) == ACK | PSH))
        for unit in range(3):
            out.counts[3 + unit] = 0 if silent and out.counts[unit] >= 0 else -1
    out.outcome = client.outcome or outcome_of(
        flow.proto, client.flags, server.flags, out.counts[3 + BYTES], out.counts[3 + PACKETS]
    )
    state.lasting += (not last) - flow.told
    flow.told, flow.news = True, False
    if last:
        flow.ticket, state.waiting = 0, state.waiting - 1
        known = store.known.rows[find(store.known, flow.identity)]
        if known.key:
            remember(known, flow.start + flow.shift, flow.end + flow.shift, flow.observer, flow.client)
            if known.flow == row:
                waits = store.flows.rows[flow.earlier].ticket == flow.earlier_ticket
                known.flow = flow.earlier if waits else 0
