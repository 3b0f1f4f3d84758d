"""Remembers who has used which peer in which way, and weighs each first time."""

from typing import Any, NamedTuple

import numpy as np

from detector.signals.sums.habits import is_crowded
from detector.signals.sums.rows import EPOCHS_AN_HOUR, WARM_UP, YOUTH, add, new_sum
from detector.signals.sums.votes import voters
from stream_features.flows import REFUSED, UNANSWERED
from stream_features.formats.protocols import TCP, UDP
from stream_features.kernels import brief_kernel, inline, inner, kernel, mix, record
from stream_features.services import UPDATE_SHARING, port_of, proto_of
from stream_features.table import Table, find, insert, keyed, room

# The ways of using a peer, as bits.
SMB, RPC, RDP, WINRM, SSH, VNC, TELNET, DIRECTORY, DEVICE, OTHER_PORT = (1 << bit for bit in range(10))
_UNWEIGHED = DIRECTORY | DEVICE  # they only tell what the peer is
_PORTS = {
    SMB: (139, 445),
    RPC: (135,),
    RDP: (3389,),
    WINRM: (5985, 5986),
    SSH: (22,),
    VNC: (5900,),
    TELNET: (23,),
    DIRECTORY: (53, 88, 389),
    DEVICE: (515, 554, 631, 9100),  # printers and cameras
}
_WAYS = np.zeros(9102, np.uint16)  # by port; the last stands for all others
for _way, _ports in _PORTS.items():
    _WAYS[list(_ports)] = _way
_LOGINS = RDP | WINRM | SSH | VNC | TELNET

ENTERED, TRIED = range(2)  # the subjects of a host's two sums
LEAST_HOUR, LEAST_DAY = 3.5, 11.5  # peers
_FEW = 3  # clients; a peer with fewer is no server
_SSH_WORTH = 0.4  # it is an everyday tool for many who are not administrators
_OTHER_PORT_WORTH = 0.2  # of a failed attempt; one that gets through is everyday use
_FIRST_CLIENT_PORT = 32768  # a failed flow to one is a reply that was taken for a request
_FURTHER_WAY = 0.25  # into a peer that the host has only just entered
_LEAST_WORTH = 0.1
_WIDE = 16  # peers entered; such a host goes everywhere, and its visit makes no peer a server
# Where a quarter of the hosts enter such peers, as desks that share folders do, the limits are higher.
_ROAMING, _FEWEST_ROAMERS, _MESHED = 2, 5, 4  # peers, hosts, and times the limits
_KEEPS_AT_IT = EPOCHS_AN_HOUR // 2
# Keys to vote for. Four times a way's bit is the key of those who roam in that way.
_EVERY_HOST, _ROAMERS, DISOWNED = np.uint64(1), np.uint64(2), np.uint64(3)
_SWEEPING = 256  # peers tried in an hour; from there on they are not remembered
_HANDSHAKE = 600  # bytes: a SYN with all its repeats
_BARE = 60  # bytes: one packet with no payload, such as a SYN or the reset that answers it
_NARROW = 8  # peers of any kind
_SETTLED = 2 * EPOCHS_AN_HOUR

HOST = keyed(
    born="i4",  # times are the signal's age, in epochs
    seen="i4",
    peers="u8",  # a bit for each hash
    ways="u2",  # in which it has ever entered a peer
    period="i4",  # in which it has voted, from 1
    entered="f4",  # the worth of its first flows in that period
    roamed="u2",  # the ways of those
    roams_since="i4",
    is_roamer="?",
    disowned="?",  # its vote as a roamer is cancelled, as it was called a threat
)
LINK = keyed(seen="i4", first="i4", period="i4", entered="u2", tried="u2", voted="u2", carried="u2")
# A host got into a peer that is no server. Stories ask for these, once the host has an incident.
ENTRY = record(host="u8", peer_hi="u8", peer_lo="u8", start="i8", service="u4")


class Store(NamedTuple):
    hosts: Table
    links: Table
    sums: Table
    state: np.ndarray
    ballot: np.ndarray
    entries: np.ndarray  # a ring of the latest
    entry_count: np.ndarray  # ever


@brief_kernel
def note_flows(store: Store, counts: np.ndarray, flows: np.ndarray, rows: np.ndarray) -> tuple[int, int, int]:
    """Stops after a flow with urgent news.

    Returns how many rows it took, the sum with news or 0, and for a device's first login its peer's clients.
    """
    state, hosts = store.state[0], store.hosts
    for taken in range(len(rows)):
        flow = flows[rows[taken]]
        if not flow.home:
            continue
        place = find(hosts, flow.host)
        if not place:
            state.crowded |= is_crowded(hosts)
            if not room(hosts):
                continue
            place = insert(hosts, flow.host)
            hosts.rows[place].born = state.age
        host = hosts.rows[place]
        host.seen = state.age
        if host.period <= state.period and _vote(store, _EVERY_HOST):
            host.period, host.entered, host.roamed = state.period + 1, 0, 0
            host.is_roamer = host.disowned = False
        host.peers |= np.uint64(1) << (flow.peer & np.uint64(63))
        way = _way_of(flow) if flow.peer_home else 0
        if way:
            news, clients = _note_link(store, counts, host, flow, way)
            if news or clients:
                return taken + 1, news, clients
    return len(rows), 0, 0


@kernel
def weigh_in_hindsight(sums: np.ndarray, counts: np.ndarray) -> None:
    """At first every peer looked rare. Scales each sum by how rare its latest peers have turned out."""
    for place in range(len(sums)):
        row, peers, rarity = sums[place], 0, 0.0
        for slot in range(len(row.peer_epoch)):
            if row.peer_epoch[slot]:
                peer = mix(mix(row.peer_hi[slot], row.peer_lo[slot]), row.site)
                rarity += _rarity(voters(counts, peer + np.uint64(_way_at(row.peer_service[slot]))))
                peers += 1
        row.hourly[0] *= rarity / max(peers, 1)


def is_login(service: int) -> bool:
    return bool(_way_at(service) & _LOGINS)


def keys_of_clients(peer: int) -> list[int]:
    """Those under which the peer's clients vote, for each way in."""
    return [(peer + way) % 2**64 for way in _PORTS if not way & _UNWEIGHED]


def has_known_users(service: int) -> bool:
    return bool(_way_at(service))


@inline
def _rarity(clients: int) -> float:
    return min(1.0, (_FEW / (clients + 1)) ** 2)


@inline
def _way_at(service: int) -> Any:
    return np.int64(_WAYS[min(port_of(service), len(_WAYS) - 1)])


@inline
def _way_of(flow: Any) -> int:
    way, port = _way_at(flow.service), port_of(flow.service)
    if not way and proto_of(flow.service) == TCP and 0 < port < _FIRST_CLIENT_PORT:
        way = OTHER_PORT * (port != UPDATE_SHARING)
    is_to_itself = flow.host_lo == flow.peer_lo and flow.host_hi == flow.peer_hi
    return 0 if is_to_itself or (proto_of(flow.service) == UDP and not way & _UNWEIGHED) else way


@inline
def _note_link(store: Store, counts: np.ndarray, host: Any, flow: Any, way: int) -> Any:
    state, links = store.state[0], store.links
    # A flow that carried more than a handshake got through, even where the sensor missed the reply.
    is_silent = flow.outcome in (REFUSED, UNANSWERED) or (flow.received == 0 and not flow.continued)
    is_probe = 0 < flow.sent <= _BARE and 0 < flow.received <= _BARE and not flow.continued
    failed = is_probe or (is_silent and flow.sent <= _HANDSHAKE)
    key, subject = mix(flow.host, flow.peer), TRIED if failed else ENTERED
    place = find(links, key)
    if not place:
        state.crowded |= is_crowded(links)
        if room(links) <= (failed or way == OTHER_PORT) * (len(links.rows) // 8):
            return 0, 0
        if failed and (way & _UNWEIGHED or _tried_lately(store, flow) > _SWEEPING):
            return 0, 0
        place = insert(links, key)
        links.rows[place].first = -EPOCHS_AN_HOUR
    link, peer = links.rows[place], mix(flow.peer, flow.site)
    link.seen = state.age
    if way == OTHER_PORT and (link.entered or not failed):  # a known peer that fails is down
        link.entered |= way
        return 0, 0
    if link.period != state.period:
        link.period, link.voted = state.period, 0
    if not (failed or link.voted & way) and host.entered < _WIDE and _vote(store, peer + np.uint64(way)):
        link.voted |= way
    if way & _UNWEIGHED:
        return 0, 0
    if not (failed or link.carried & way or 0 <= flow.sent <= _HANDSHAKE):
        link.carried |= way
        is_new = not link.entered & way or state.age - link.first < EPOCHS_AN_HOUR
        is_rare = is_new and state.age >= WARM_UP and voters(counts, peer + np.uint64(way)) <= _FEW
        if is_rare and not (_is_meshed(counts) and _is_roamed(counts, way)):
            _note_entry(store, flow)
    if (link.entered | link.tried * failed) & way:
        return 0, 0

    clients = voters(counts, peer + np.uint64(way))
    earlier = link.tried if failed else link.entered & ~OTHER_PORT
    earlier *= state.age - link.first < EPOCHS_AN_HOUR
    worth = _SSH_WORTH if way == SSH else _OTHER_PORT_WORTH if way == OTHER_PORT else 1.0
    worth = _rarity(clients) * (min(worth, _FURTHER_WAY) if earlier & ~OTHER_PORT else worth)
    link.first, hub = state.age, 0
    if failed:
        link.tried |= way
    else:
        if way & _LOGINS and not host.ways & _LOGINS and _is_device(counts, host, flow, state.age):
            hub = max(voters(counts, peer + np.uint64(DIRECTORY)), voters(counts, peer + np.uint64(SMB)))
            hub *= hub >= max(_FEW, 4 * clients)  # a terminal server is there to be logged in to
        link.entered |= way
        host.ways |= way
        if state.age >= WARM_UP:  # at first no peer is known for a server
            _note_roaming(store, host, flow, way, worth, clients)

    key = mix(flow.host, subject)
    own = find(store.sums, key)
    state.crowded |= is_crowded(store.sums)
    if worth < _LEAST_WORTH or not (own or room(store.sums)):
        return 0, hub
    own = own or new_sum(store.sums, key, np.int64(subject), flow)
    row = store.sums.rows[own]
    leeway = _MESHED if not failed and _is_meshed(counts) else 1
    worth *= 1 if leeway == 1 or _is_roamed(counts, way) else leeway  # shared folders excuse no remote shell
    # In the first days every link is new, so a day's count says nothing.
    row.least_hour, row.least_day = leeway * LEAST_HOUR, leeway * LEAST_DAY if state.age >= YOUTH else np.inf
    # Failed attempts always wait, as they may be the start of a loud sweep.
    return own * add(row, state, flow, worth, np.int64(not earlier), False, 0.0 if failed else np.inf), hub


@inline
def _note_roaming(store: Store, host: Any, flow: Any, way: int, worth: float, clients: int) -> None:
    """A worm must not pass for desks that share folders: they do not sweep, and they keep at it."""
    age = store.state[0].age
    host.roams_since = host.roams_since if host.entered >= 1 else age
    host.entered += worth
    if _tried_lately(store, flow) >= LEAST_HOUR:
        return
    if not host.is_roamer and host.entered >= _ROAMING and age - host.roams_since >= _KEEPS_AT_IT:
        host.is_roamer = _vote(store, _ROAMERS)
    if clients < _FEW and not host.roamed & way and _vote(store, np.uint64(4 * way)):
        host.roamed |= way


@inner
def _is_meshed(counts: np.ndarray) -> bool:
    roamers = voters(counts, _ROAMERS) - voters(counts, DISOWNED)
    return roamers >= max(_FEWEST_ROAMERS, voters(counts, _EVERY_HOST) // 4)


@inner
def _is_roamed(counts: np.ndarray, way: int) -> bool:
    return voters(counts, np.uint64(4 * way)) >= max(_FEW, voters(counts, _EVERY_HOST) // 10)


@inline
def _note_entry(store: Store, flow: Any) -> None:
    entry = store.entries[store.entry_count[0] % len(store.entries)]
    entry.host, entry.peer_hi, entry.peer_lo = flow.host, flow.peer_hi, flow.peer_lo
    entry.start, entry.service = flow.start, flow.service
    store.entry_count[0] += 1


@inline
def _vote(store: Store, key: np.uint64) -> bool:
    """Returns whether there was room."""
    state = store.state[0]
    if state.votes == len(store.ballot):
        return False
    store.ballot[state.votes] = key
    state.votes += 1
    return True


@inline
def _tried_lately(store: Store, flow: Any) -> float:
    tried = store.sums.rows[find(store.sums, mix(flow.host, TRIED))]
    return tried.hour * (store.state[0].age - tried.epoch < EPOCHS_AN_HOUR)


@inline
def _is_device(counts: np.ndarray, host: Any, flow: Any, age: int) -> bool:
    """Others print to it or watch it, or it has been there for hours with a handful of peers."""
    peers = np.int64(0)
    for bit in range(64):
        peers += np.int64(host.peers >> np.uint64(bit) & np.uint64(1))
    own_address = mix(mix(flow.host_hi, flow.host_lo), flow.site)
    is_narrow = 1 < peers <= _NARROW and age - host.born >= _SETTLED
    return bool(is_narrow) or voters(counts, own_address + np.uint64(DEVICE)) > 0
