"""Takes flows into the tables."""

import math
from typing import Any

import numpy as np

from detector.signals.finding import note_host
from detector.signals.links.following import followed, is_relayed, note_name
from detector.signals.links.routine import NTP, is_unicast, is_well_formed, network_key
from detector.signals.links.tables import (
    CHART_HOURS,
    COMMON,
    DAY,
    HOUR,
    LEAST_HELD,
    MINUTE,
    TIMED_OVER,
    Store,
    has_lasted,
)
from stream_features.clock import TOLERANCE
from stream_features.domains import owner_of
from stream_features.flows import REFUSED, SECOND
from stream_features.kernels import inline, inner, kernel, mix
from stream_features.packing import CLAIMED, RESOLVED
from stream_features.prefetch import prefetch
from stream_features.services import port_of
from stream_features.table import Table, allocate, expect, find, insert, likely, room

LONG = 25 * MINUTE  # a shorter flow is no session. Many exporters cut flows at half an hour.
SIZE_FLOOR = 64.0  # bytes added to a size, so that a few more or less do not look like a change

_EARNING_CALLS = 3  # a minute or more apart
_ONE_CALL = 0.5  # seconds within which flows belong together
_MEMORY = 64  # values over which a trend or a share is taken
_SCAN = 256  # new contacts of one host in an epoch
_SETTLED = 8  # votes for one service
_MOST_SPLITS = 4  # of one host's flows to one peer; the last link takes all further services
_MOST_ROWS = 4  # that a named flow adds to one table


@kernel
def record_flows(store: Store, flows: np.ndarray, rows: np.ndarray, with_names: bool | None) -> int:
    """Returns how many rows it took before a table was full, or up to a flow that is wanted as a sample.

    Where `with_names` is None, the code for names is not compiled, and it stops before a flow that has one.
    """
    contacts, links, networks, hosts = store.contacts, store.links, store.networks, store.hosts
    places, state = store.places, store.state[0]
    for done in range(len(rows)):
        if done + 24 < len(rows):
            prefetch(flows, rows[done + 24])
            far, near, soon = flows[rows[done + 16]], flows[rows[done + 8]], flows[rows[done + 3]]
            expect(contacts, mix(far.host, far.peer), mix(near.host, near.peer))
            key = mix(soon.host, soon.peer)
            if with_names is not None:
                _expect_names(store, far, near)
                key = _named_key(soon, _likely_owner(soon)) if soon.name else key
            if soon.home:
                prefetch(links.rows, likely(contacts, key).link)
        flow = flows[rows[done]]
        if not flow.home:
            continue
        needs = _MOST_ROWS if flow.name else 1
        if min(room(contacts), room(links), room(networks), room(hosts), room(places)) < needs:
            return done
        if with_names is None and flow.name:
            return done
        # Flows inside count too: a server that has never gone out is still well known.
        host, clock = hosts.rows[find(hosts, flow.host) or insert(hosts, flow.host)], flow.clock // SECOND
        host.born, host.seen = host.born or clock + 1, clock
        owner = followed(flow) if with_names is not None and flow.name else np.uint64(0)
        if (flow.peer_home and not owner) or not is_unicast(flow.peer_hi, flow.peer_lo):
            continue
        key = address = mix(flow.host, flow.peer)
        used = network = network_key(flow.peer_hi, flow.peer_lo)
        today, born, is_peer, is_varied = clock // DAY % 0xFFFF + 1, 0, True, False
        if with_names is not None and owner:
            host.resolves |= flow.named == RESOLVED
            key, is_peer = _named_key(flow, owner), is_relayed(flow)
            # Anyone can claim a name, so only its users at the same network vouch for a claim.
            used = mix(owner, network) if flow.named == CLAIMED else owner
            if not is_peer:
                born, is_varied = _visit(store, host, flow, owner, network, today)

        while True:
            contact_row = _contact_for(contacts, links.rows, key, flow.service)
            contact = contacts.rows[contact_row]
            is_peer &= contact.key == key
            if not contact.calls and contact.key == key:
                contact.born = born if key != address else places.rows[find(places, address)].born
            if not contact.link and _earns_a_row(state, host, contact, flow, is_peer):
                contact.link = row = allocate(links)
                link = links.rows[row]
                link.contact, link.network, link.follows_name = contact_row, used, key != address
                _promote(state, host, contact, link, flow)
                join_ring(links.rows, host, row)
            link = links.rows[contact.link]
            if with_names is not None and flow.name and contact.link:
                note_name(link, flow, host.resolves)
            lasts = contact.link > 0 and _take(state, host, contact, link, flow)

            # A scan uses no network, and so vouches for none.
            if contact.counted_day != today and (lasts or not (flow.outcome >= REFUSED or contact.bulk)):
                contact.counted_day = today
                _count_user(networks, link.network or used, contact.born, flow, lasts)
            # A controller that changes its name and keeps its address is one link too.
            if lasts or not is_varied:
                break
            key, used, is_varied = address, network, False
        if state.sampled:
            return done + 1
    return len(rows)


@inline
def _named_key(flow: Any, owner: np.uint64) -> np.uint64:
    return mix(flow.host, mix(owner, flow.named == CLAIMED))


@inline
def _likely_owner(flow: Any) -> np.uint64:
    return owner_of(flow.name, flow.domain, flow.standing)


@inline
def _expect_names(store: Store, far: Any, near: Any) -> None:
    if far.name or near.name:
        far_owner, near_owner = _likely_owner(far), _likely_owner(near)
        expect(store.places, mix(far.host, far.peer), mix(near.host, near.peer))
        expect(store.contacts, _named_key(far, far_owner), _named_key(near, near_owner))
        networks = network_key(far.peer_hi, far.peer_lo), network_key(near.peer_hi, near.peer_lo)
        expect(store.networks, far_owner, near_owner)
        expect(store.networks, mix(far_owner, networks[0]), mix(near_owner, networks[1]))


@inline
def _contact_for(contacts: Table, links: np.ndarray, key: np.uint64, service: Any) -> int:
    """A raised link keeps to its service, or an answer for that would hide calls on any other."""
    row = find(contacts, key)
    for _ in range(_MOST_SPLITS):
        link = links[contacts.rows[row].link]
        if link.service == service or not link.raised or link.votes < _SETTLED:
            break
        key = mix(key, _MOST_SPLITS)
        row = find(contacts, key)
    return row or insert(contacts, key)


@inline
def _visit(store: Store, host: Any, flow: Any, owner: np.uint64, network: np.uint64, today: int) -> Any:
    """Notes the address of a flow that follows a name.

    Returns since when the host had called it without one, or 0, and whether it has had several owners' names.
    """
    contacts, places, address = store.contacts, store.places, mix(flow.host, flow.peer)
    place, born, tag = places.rows[find(places, address) or insert(places, address)], 0, np.uint32(owner)
    place.seen = flow.clock // SECOND
    if not place.born:
        unnamed = contacts.rows[find(contacts, address)]
        born = max(unnamed.born, 1) if unnamed.calls else 0
        place.born, place.owner = born or place.seen + 1, tag
        host.peers += not born
    place.varied |= place.owner != tag
    if place.counted_day != today and flow.outcome < REFUSED:
        place.counted_day = today
        for key in (network, mix(owner, network)):
            _count_user(store.networks, key, place.born, flow, np.bool_(False))
    return born, place.varied


@inner
def _count_user(networks: Table, key: np.uint64, born: int, flow: Any, lasts: Any) -> None:
    network = networks.rows[find(networks, key) or insert(networks, key)]
    network.born = min(network.born, born) if network.seen else born
    network.seen, bit = flow.clock // SECOND + 1, np.uint64(1) << (flow.host >> np.uint64(58))
    network.users |= bit
    network.callers |= bit * np.uint64(lasts)


@inner
def _earns_a_row(state: Any, host: Any, contact: Any, flow: Any, is_peer: bool) -> bool:
    """Unless it does, the contact counts the flow."""
    contact.seen = flow.clock // SECOND
    if not contact.calls:
        contact.first, contact.called, contact.calls = flow.start, flow.start, 1
        age = min(max(flow.now - flow.start, 0), max(flow.duration, 0)) // SECOND
        is_peer &= not contact.born
        contact.born = min(contact.born or contact.seen, contact.seen - age)
        host.new_contacts = 1 + host.new_contacts * (host.counted == state.epoch)
        contact.bulk = host.new_contacts > _SCAN and flow.service == host.service
        host.peers = min(
            host.peers + (is_peer and port_of(flow.service) != NTP and not contact.bulk), 1 << 30
        )
        host.counted, host.service = state.epoch, flow.service
    elif abs(flow.start - contact.called) >= MINUTE * SECOND and not flow.continued:
        contact.called, contact.calls, contact.bulk = flow.start, contact.calls + 1, False
    if contact.calls >= _EARNING_CALLS or _is_session(flow):
        return True
    contact.flows += not flow.continued
    contact.sent += max(flow.sent, 0) + flow.sent_headers
    contact.received += max(flow.received, 0) + flow.received_headers
    return False


@inline
def _is_session(flow: Any) -> bool:
    return flow.duration >= LONG * SECOND and flow.outcome < REFUSED


@inner
def _promote(state: Any, host: Any, contact: Any, link: Any, flow: Any) -> None:
    note_host(link, flow)
    link.topic, link.peer_hi, link.peer_lo = contact.key, flow.peer_hi, flow.peer_lo
    link.first, link.born, link.beats = contact.first, contact.born, contact.calls
    link.flows, link.sent, link.received = contact.flows, contact.sent, contact.received
    link.called = link.woke = flow.start
    link.unseen_for = max(contact.born - state.remembers_from, 0) if state.epoch else 0
    link.host_known_for = min(max(contact.born - host.born, 0), link.unseen_for)
    link.hour = min(contact.first, flow.start) // (HOUR * SECOND)
    link.hourly[link.hour % CHART_HOURS] = min(contact.flows, 0xFFFF)


@inline
def join_ring(links: np.ndarray, host: Any, row: int) -> None:
    host.link = host.link or row
    links[row].sibling = links[host.link].sibling
    links[host.link].sibling = row


@inner
def _take(state: Any, host: Any, contact: Any, link: Any, flow: Any) -> bool:
    """Returns whether the link has lasted. If so it becomes due for scoring, unless it rests."""
    link.seen, link.host_peers, had_lasted = flow.clock // SECOND, host.peers, has_lasted(link)
    link.host_hi, link.host_lo = flow.host_hi, flow.host_lo  # its old address may be another's by now
    if link.wants_sample or (link.held < LEAST_HELD <= flow.duration / SECOND and link.users <= COMMON):
        link.wants_sample, state.sampled = False, contact.link
    _add_up(link, flow)
    if not (flow.continued and link.votes):
        _note_call(link, flow)
    if not has_lasted(link):
        return False
    contact.counted_day *= had_lasted  # its network has a new caller
    if _is_session(flow) and not flow.interim:
        link.due_at = link.seen
    if not link.due and link.seen >= link.due_at:
        link.due, link.next_due, state.first_due = True, state.first_due, contact.link
    return True


@inline
def _add_up(link: Any, flow: Any) -> None:
    end = flow.start + max(flow.duration, 0)
    # No log is an hour late, and none tells of the future: then one of the two times is wrong.
    if link.called > min(end + HOUR * SECOND, max(end, flow.now) + TOLERANCE):
        link.called = link.woke = link.last = link.held_since = link.held_until = flow.start
        link.hour = flow.start // (HOUR * SECOND)
    else:
        link.first = min(link.first, flow.start)
    link.last = max(link.last, end)
    link.sent += max(flow.sent, 0) + flow.sent_headers
    link.received += max(flow.received, 0) + flow.received_headers
    link.knows_sent |= flow.sent >= 0
    link.knows_received |= flow.received >= 0
    if _is_session(flow):
        if (
            flow.start < link.held_since
            or flow.start > link.held_until + 5 * MINUTE * SECOND
            or not link.held
        ):
            link.held_since = flow.start
        added = max(end - max(flow.start, link.held_until), 0)
        link.held = max(link.held + added / SECOND, flow.duration / SECOND)
        link.held_until = max(link.held_until, end)


@inline
def _note_call(link: Any, flow: Any) -> None:
    link.flows += not flow.continued
    link.mixed |= link.votes > 0 and flow.service != link.service
    link.votes = min(link.votes + (1 if flow.service == link.service else -1), 16)
    if link.votes <= 0:
        link.service, link.votes = flow.service, 1
    chart(link, flow.start // (HOUR * SECOND))
    gap = (flow.start - link.called) / SECOND
    link.called = max(link.called, flow.start)
    link.beats += min(max(gap, 0), MINUTE) / MINUTE
    if abs(gap) < _ONE_CALL and link.sent_sizes.count:
        link.company += 1 / min(link.sent_sizes.count, _MEMORY)
        return
    _observe(link.sent_sizes, max(flow.sent, 0) + SIZE_FLOOR)
    _observe(link.received_sizes, max(flow.received, 0) + SIZE_FLOOR)
    weight = 1 / min(link.sent_sizes.count, _MEMORY)
    link.company += (1 - link.company) * weight
    link.unanswered += ((flow.outcome >= REFUSED) - link.unanswered) * weight
    link.well_formed += (is_well_formed(flow) - link.well_formed) * weight
    link.blur = flow.blur
    if gap >= _ONE_CALL and flow.blur:
        _observe_blurred(link, gap)
    elif gap >= _ONE_CALL:
        _observe(link.gaps, gap)
    if gap >= MINUTE:
        _observe(link.wakes, (flow.start - link.woke) / SECOND)
        link.woke = flow.start


@inner
def _observe_blurred(link: Any, gap: float) -> None:
    """Made-up moments make any link look uneven, so its gaps are averaged over two intervals or more."""
    calls, seconds = link.untimed_calls + 1, link.untimed_for + gap
    if seconds < TIMED_OVER * link.blur:
        link.untimed_calls, link.untimed_for = calls, round(seconds)
    else:
        _observe(link.gaps, seconds / calls)
        link.untimed_calls = link.untimed_for = 0


@inner
def _observe(trend: Any, amount: float) -> None:
    """No single value counts as more than fourfold, so a night's sleep or one large reply changes little."""
    value = math.log2(amount)
    if trend.count:
        miss = min(abs(value - trend.last), abs(value - trend.before_last), 2.0)
        trend.scatter += (miss - trend.scatter) / min(trend.count, _MEMORY)
        trend.level += min(max(value - trend.level, -2.0), 2.0) / min(trend.count + 1, _MEMORY)
    else:
        trend.level = trend.last = value
    trend.count, trend.before_last, trend.last = min(trend.count + 1, 2.0**20), trend.last, value


@inline
def chart(link: Any, hour: int) -> None:
    for passed in range(max(link.hour, hour - CHART_HOURS), hour):
        link.hourly[(passed + 1) % CHART_HOURS] = 0
    link.hour = max(link.hour, hour)
    if link.hour - hour < CHART_HOURS:
        link.hourly[hour % CHART_HOURS] = min(link.hourly[hour % CHART_HOURS] + 1, 0xFFFF)
