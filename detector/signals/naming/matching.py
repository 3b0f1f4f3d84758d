"""Learns from the rows that give names, and names the flows."""

from typing import Any

import numpy as np

from detector.signals.naming.tables import HEARD, OF_A_HOST, PIECE, ROW_NEEDS, SEVERAL, SLOTS, USED, Store
from stream_features.flows import A_FLOW, A_LEASE, A_LOOKUP, A_NAME, RELAYED, SECOND
from stream_features.kernels import inline, inner, kernel, mix, plain
from stream_features.packing import CLAIMED, PROXIED, RESOLVED
from stream_features.prefetch import later, prefetch
from stream_features.table import Table, expect, find, insert, room, warm

REMEMBERED = 86400 * SECOND  # after a pair's last lookup or flow, as programs keep addresses past their TTL
ROUNDING = SECOND
SLACK = 60 * SECOND  # between the times of one connection's records
LOGGED_LATE = 600 * SECOND  # Suricata may date a request when its connection times out
_NONE = np.uint64(0)


@kernel
def name_rows(
    store: Store,
    records: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    given: Any,
    spelled: np.ndarray,
    ends: np.ndarray,
) -> int:
    """Takes rows until a table is full or a host is renamed, and returns how many.

    `given` is a `Given`. The text of the nth row's name, if it is a flow, goes to
    `spelled[ends[n]:ends[n + 1]]`.
    """
    state = store.state[0]
    warm(store.texts, len(rows))
    for index in range(len(rows)):
        row, end = rows[index], ends[index]
        flow = records[row]
        _look_ahead(store, records, rows, index, starts, given)
        if flow.about == A_FLOW:
            state.serial += state.serial > 0
            host = store.hosts.rows[find(store.hosts, flow.host)]
            if host.key:
                host.worth = USED
            end = _name_flow(store, flow, starts[row], spelled, end)
        elif flow.name or flow.about == A_LEASE:
            if min(room(store.texts), room(store.pairs), room(store.ties), room(store.hosts)) < ROW_NEEDS:
                return index
            if flow.about == A_LEASE and _overtakes(store, flow, records, rows[:index]):
                return index
            state.serial += 1
            _learn(store, flow, starts[row], given, row)
        else:
            state.serial += state.serial > 0
        ends[index + 1] = end
    return len(rows)


@inline
def _look_ahead(
    store: Store, records: np.ndarray, rows: np.ndarray, index: int, starts: np.ndarray, given: Any
) -> None:
    """In steps, as each load gives the address of the next."""
    farthest, farther = later(rows, index, 20), later(rows, index, 14)
    prefetch(records, farthest)
    prefetch(starts, farthest)
    if len(given.name_ends):
        prefetch(given.name_ends, farthest)
        prefetch(given.answer_ends, farthest)
        prefetch(given.answers, given.answer_ends[farther])
    far, near = later(rows, index, 8), later(rows, index, 4)
    keys = _pair_key(records[far], given, far), _pair_key(records[near], given, near)
    expect(store.pairs, keys[0], keys[1])
    expect(store.ties, mix(keys[0], records[far].src_port), mix(keys[1], records[near].src_port))
    expect(store.texts, records[far].name, records[near].name)


@inline
def _pair_key(flow: Any, given: Any, row: int) -> np.uint64:
    """Of a lookup, that of its first answer."""
    if flow.about == A_LOOKUP and given.answer_ends[row] < len(given.answers):
        at = given.answer_ends[row]
        return mix(flow.host, mix(given.answers[at, 0], given.answers[at, 1]))
    return mix(flow.host, flow.peer)


@inline
def _overtakes(store: Store, lease: Any, records: np.ndarray, earlier: np.ndarray) -> bool:
    """Whether it changes what is known of a host whose earlier rows the signals have yet to see."""
    own = store.hosts.rows[find(store.hosts, lease.host)]
    if own.address != lease.host_lo or (lease.name and own.name != lease.name):
        for row in earlier:
            if records[row].host == lease.host and records[row].about != A_LEASE:
                return True
    return False


@inline
def _learn(store: Store, flow: Any, time: int, given: Any, row: int) -> None:
    first, last = given.answer_ends[row], given.answer_ends[row + 1]
    if flow.about == A_LOOKUP and last > first:
        for at in range(first, last):
            _take_answer(store, flow, mix(given.answers[at, 0], given.answers[at, 1]), time)
    elif flow.about == A_NAME:
        _take_claim(store, flow, time)
    elif flow.about == A_LEASE:
        own = store.hosts.rows[_entry(store.hosts, flow.host, store.state[0].serial)]
        own.name, own.address = flow.name or own.name, flow.host_lo
    else:
        return
    begin, size = given.name_ends[row], given.name_ends[row + 1] - given.name_ends[row]
    for done in range(0, size, PIECE):
        piece = store.texts.rows[_entry(store.texts, piece_key(flow.name, done), store.state[0].serial)]
        piece.worth = OF_A_HOST if flow.about == A_LEASE else piece.worth
        piece.domain, piece.standing = flow.domain, flow.standing
        if not piece.size:
            piece.size = size
            for at in range(min(PIECE, size - done)):
                piece.text[at] = given.text[begin + done + at]


@inline
def piece_key(name: np.uint64, place: int) -> np.uint64:
    return mix(name, place) if place else name


@inner
def _entry(table: Table, key: np.uint64, serial: int) -> int:
    row = find(table, key) or insert(table, key)
    table.rows[row].seen = serial
    return row


@inline
def _pair(store: Store, key: np.uint64, time: int) -> Any:
    pair = store.pairs.rows[_entry(store.pairs, key, store.state[0].serial)]
    if time - pair.latest > REMEMBERED:
        pair.claimed = _NONE
        for slot in range(SLOTS):
            pair.names[slot], pair.lasts[slot] = _NONE, 0
    pair.latest = max(pair.latest, time)
    return pair


@inline
def _take_answer(store: Store, lookup: Any, peer: np.uint64, time: int) -> None:
    pair, slot = _pair(store, mix(lookup.host, peer), time), 0
    for other in range(SLOTS):
        if pair.names[other] == lookup.name:
            slot = other
            break
        slot = other if pair.lasts[other] < pair.lasts[slot] else slot
    if pair.names[slot] != lookup.name:
        if pair.names[slot]:
            _entry(store.ties, mix(pair.key, pair.names[slot]), store.state[0].serial)
        pair.names[slot], pair.firsts[slot], pair.lasts[slot] = lookup.name, time, time
    pair.firsts[slot], pair.lasts[slot] = min(pair.firsts[slot], time), max(pair.lasts[slot], time)
    pair.ttls[slot] = max(lookup.duration, 0) // SECOND


@inline
def _take_claim(store: Store, claim: Any, time: int) -> None:
    pair, is_relayed = _pair(store, mix(claim.host, claim.peer), time), claim.outcome == RELAYED
    # An inside peer may be a proxy whose requests are not logged.
    is_only = pair.claimed in (_NONE, claim.name) and not is_relayed and not claim.peer_home
    pair.claimed = claim.name if is_only else SEVERAL
    claim.named = PROXIED if is_relayed else RESOLVED if _was_answered(store, pair, claim.name) else CLAIMED
    if claim.src_port:
        tie = store.ties.rows[_entry(store.ties, mix(pair.key, claim.src_port), store.state[0].serial)]
        # A connection's first name stands, but what it asked of a proxy outranks what it said inside.
        if not tie.name or abs(time - tie.time) > SLACK or is_relayed > tie.relayed:
            tie.name, tie.time, tie.relayed = claim.name, time, is_relayed


@inner
def _was_answered(store: Store, pair: Any, name: np.uint64) -> bool:
    for slot in range(SLOTS):
        if pair.names[slot] == name:
            return True
    return find(store.ties, mix(pair.key, name)) > 0


@inline
def _name_flow(store: Store, flow: Any, start: int, spelled: np.ndarray, end: int) -> int:
    flow.name, flow.domain, flow.standing, flow.named = _NONE, _NONE, 0, 0
    state, row = store.state[0], find(store.pairs, mix(flow.host, flow.peer))
    pair, finish = store.pairs.rows[row], start + max(flow.duration, 0)
    if not row or start - pair.latest > REMEMBERED:
        return end
    worth = USED if flow.home else HEARD  # or a flood from outside would push out what home hosts use
    pair.seen, pair.worth, pair.latest = state.serial, worth, max(pair.latest, finish)

    tie = store.ties.rows[find(store.ties, mix(pair.key, flow.src_port))]
    if tie.name and start - SLACK <= tie.time and (flow.duration < 0 or tie.time <= finish + LOGGED_LATE):
        name = tie.name
        how = PROXIED if tie.relayed else RESOLVED if _was_answered(store, pair, name) else CLAIMED
        if flow.interim:
            tie.seen, tie.worth = state.serial, worth
        else:  # the port may be used again
            tie.name, tie.seen, tie.worth = _NONE, 0, HEARD
    else:
        name, how = _likeliest(pair, start, finish), RESOLVED
        if not name and pair.claimed != SEVERAL:
            name, how = pair.claimed, CLAIMED

    first = store.texts.rows[find(store.texts, name)]
    size = plain(first.size)
    for done in range(0, size, PIECE):
        piece = store.texts.rows[find(store.texts, piece_key(name, done))]
        if not piece.key:
            return end
        piece.seen, piece.worth = state.serial, max(piece.worth, worth)
        for at in range(min(PIECE, size - done)):
            spelled[end + done + at] = piece.text[at]
    if size:
        flow.name, flow.domain, flow.standing, flow.named = name, first.domain, first.standing, how
        if how != PROXIED:
            _show(state, pair, name, how)
    return end + size


@inline
def _likeliest(pair: Any, start: int, finish: int) -> np.uint64:
    """The last name asked for whose answer was still good, else the last, else one asked during the flow."""
    name, best = _NONE, -1
    for slot in range(SLOTS):
        asked = pair.lasts[slot] if pair.lasts[slot] <= start + ROUNDING else pair.firsts[slot]
        is_good = start <= asked + pair.ttls[slot] * SECOND + ROUNDING
        # Within the rounding, a lookup before the flow outranks one after it.
        rank = start - ROUNDING if asked > start else asked
        rank = rank + (is_good << 60) if asked <= start + ROUNDING else 0 if asked <= finish else -1
        if pair.names[slot] and rank > best:
            name, best = pair.names[slot], rank
    return name


@inline
def _show(state: Any, pair: Any, name: np.uint64, how: int) -> None:
    if (name != pair.shown or how != pair.shown_how) and pair.since <= state.epoch_began:
        pair.before, pair.before_how = pair.shown, pair.shown_how
        pair.shown, pair.shown_how, pair.since = name, how, state.serial
