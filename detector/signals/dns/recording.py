"""Takes lookups into the tables. docs/dns.md gives the reasons for the numbers."""

from typing import Any

import numpy as np

from detector.signals.dns.spelling import ADDRESS, data_in, label_data
from detector.signals.dns.tables import EXAMPLES, FEWEST_NAMES, GENERATED, RECURSIVE, REGISTERS, TUNNEL, Store
from detector.signals.finding import note_host
from detector.signals.links.recording import chart
from detector.signals.links.routine import is_public_resolver, is_unicast
from detector.signals.links.tables import DAY, HOUR, MINUTE
from detector.signals.naming.lateness import IN_STEP
from stream_features.domains import DOT, LOCAL, POPULAR, RENTED, REPUTATION, domain_begins
from stream_features.flows import A_FLOW, A_LOOKUP, ANSWERED, REFUSED, SECOND
from stream_features.kernels import inline, inner, kernel, mix
from stream_features.packing import contains
from stream_features.prefetch import later, prefetch
from stream_features.services import port_of
from stream_features.table import Table, expect, find, insert, room

_SEVERAL = 3.5  # names, from which a host counts among those that use a domain this way
_SOME = 2.0  # evidence of generated domains, from which a host explains its resolver's

_NEIGHBOURS = (137, 5353, 5355)  # NetBIOS, mDNS and LLMNR, which Zeek logs as DNS
_PROMISING = 12.0  # characters of data, with which a first name earns a row
_MACHINE = 20.0  # characters of data in the name of one's own machine, of which NetBIOS allows 15
_WORDS = 0.25  # of a random domain
_FORGIVEN = 0.1  # for each new domain that exists


@kernel
def record_lookups(
    store: Store,
    flows: np.ndarray,
    rows: np.ndarray,
    given: Any,
    home: np.ndarray,
    first: int,
    sensitivity: float,
    sampled: np.ndarray,
) -> int:
    """From rows[first] on, until a table is full. `sampled` gets the keys of those that want the row.

    `given` is a `Given`, and `home` has the `network_bits` of each network that is not on the Internet.
    """
    contacts, domains, hosts, resolvers = store.contacts, store.domains, store.hosts, store.resolvers
    state = store.state[0]
    for index in range(first, len(rows)):
        at = rows[index]
        _look_ahead(contacts, flows, rows, index, given)
        flow = flows[at]
        if not (flow.home and flow.name):
            continue
        if flow.about == A_FLOW:
            host_row, row = find(hosts, flow.host), find(domains, mix(flow.host, flow.domain))
            hosts.rows[host_row].flows += host_row > 0
            domains.rows[row].flows += row > 0
            continue
        if port_of(flow.service) in _NEIGHBOURS or not is_unicast(flow.peer_hi, flow.peer_lo):
            continue
        if flow.now - flow.start > DAY * SECOND:  # from a log that reaches further back than the flows
            continue
        if min(room(contacts), room(domains), room(hosts), room(resolvers)) == 0:
            return index
        clock, is_answered = flow.clock // SECOND, flow.outcome in (ANSWERED, REFUSED)
        if flow.peer_home and is_answered:
            key = mix(flow.peer, flow.site)
            _tell(state, resolvers.rows[find(resolvers, key) or insert(resolvers, key)], clock, DAY)
        host = hosts.rows[find(hosts, flow.host) or insert(hosts, flow.host)]
        is_public = flow.domain != 0 and flow.standing & LOCAL == 0
        direct = _is_direct(host, flow, flow.domain if is_public else np.uint64(0))
        if not (is_public or direct):
            continue

        # A tunnel straight to its own server needs no real domain.
        domain = flow.domain if is_public else flow.peer
        name = given.text[given.name_ends[at] : given.name_ends[at + 1]]
        answers = given.answers[given.answer_ends[at] : given.answer_ends[at + 1]]
        key, split = mix(flow.host, domain), domain_begins(name, domain)
        contact = contacts.rows[find(contacts, key) or insert(contacts, key)]
        # Only the first answer counts: a name that is missing later says nothing of its domain.
        if is_public and is_answered and not contact.is_settled:
            contact.is_settled = True
            if _take_domain(state, host, flow, name, split):
                is_enough = host.evidence * sensitivity >= GENERATED
                sampled[index, 0] = host.key * np.uint64(_note(state, host, flow, direct, is_enough))
        tag = np.uint32(flow.name >> np.uint64(32))
        is_another = contact.seen > 0 and contact.name != tag and flow.standing & POPULAR == 0
        contact.seen, contact.name = clock + 1, tag

        data = data_in(name[: max(split - is_public, 0)], flow.outcome != ANSWERED)
        host.address_checks += data == ADDRESS and is_public
        contact.is_own |= len(answers) > 0 and flow.peer_home and _lies_in(home, answers[0])
        if contact.is_own and not direct:
            data -= _MACHINE
        row = find(domains, key)
        if data > 0 and (row or data >= _PROMISING or is_another):
            under = domains.rows[row or insert(domains, key)]
            under.domain, under.domain_size = domain, len(name) - split
            _take_name(state, under, flow, name, data, direct)
            # Its flow, if there was one, passes without the name. So a CDN would look like a tunnel.
            under.flows += len(answers) > 0 and flow.now > 0 and abs(flow.now - flow.start) > IN_STEP
            is_enough = under.evidence * sensitivity >= TUNNEL and under.count >= FEWEST_NAMES
            sampled[index, 1] = key * np.uint64(_note(state, under, flow, direct, is_enough))
    return len(rows)


@inline
def _look_ahead(contacts: Table, flows: np.ndarray, rows: np.ndarray, index: int, given: Any) -> None:
    farthest, far, near = later(rows, index, 18), later(rows, index, 12), later(rows, index, 6)
    prefetch(flows, farthest)
    if len(given.name_ends):
        prefetch(given.name_ends, farthest)
        prefetch(given.answer_ends, farthest)
        prefetch(given.text, given.name_ends[far])
        prefetch(given.text, given.name_ends[far + 1])
        prefetch(given.answers, given.answer_ends[far])
    expect(contacts, mix(flows[far].host, flows[far].domain), mix(flows[near].host, flows[near].domain))


@inline
def _lies_in(networks: np.ndarray, address: np.ndarray) -> bool:
    found = False
    for place in range(len(networks)):
        found |= contains(networks[place], address[0], address[1])
    return found


@inline
def _take_domain(state: Any, host: Any, flow: Any, name: np.ndarray, split: int) -> bool:
    """One that is new to the host. Returns whether it adds to the evidence, which halves in a day."""
    host.domains += flow.outcome == ANSWERED
    time = flow.start // SECOND  # as lookups move no clock
    weight = 0.0 if flow.standing & (POPULAR | REPUTATION) else _generated(name, split, flow.standing)
    if flow.outcome == ANSWERED:
        host.evidence = max(host.evidence - _FORGIVEN, 0.0)
        if weight == 1 and host.evidence >= _SOME and time - host.failed_at < MINUTE:
            _copy_end(name[split:], host.examples[EXAMPLES])
    if flow.outcome == ANSWERED or not weight:
        return False
    host.evidence *= 0.5 ** (max(time - host.failed_at, 0) / DAY)
    if host.evidence < _WORDS / 8:
        host.count, host.first = 0, 0
        for place in range(len(host.examples)):
            host.examples[place, 0] = 0
    host.evidence, host.count, host.failed_at = host.evidence + weight, host.count + 1, time
    _copy_end(name[split:], host.examples[np.int64(host.count) % EXAMPLES])
    if host.evidence >= _SOME:
        _tell(state, host, flow.clock // SECOND, HOUR)
    return True


@inline
def _take_name(state: Any, under: Any, flow: Any, name: np.ndarray, data: float, direct: bool) -> None:
    under.lookups += flow.about == A_LOOKUP
    added = _count_name(under, flow.name)
    if added:
        under.carried += added * data
        under.evidence += added * data * _credit(flow.standing, direct)
        under.doubted = direct and flow.standing & (POPULAR | REPUTATION) > 0
        _copy_end(name, under.example)
    if under.count >= _SEVERAL and (under.carried >= TUNNEL / 16 or not flow.standing & POPULAR):
        _tell(state, under, flow.clock // SECOND, DAY)


@inline
def _is_direct(host: Any, flow: Any, domain: np.uint64) -> bool:
    """Whether the server may be the other end of a tunnel, rather than a resolver."""
    host.seen = flow.clock // SECOND
    if flow.peer_home or is_public_resolver(flow.peer_hi, flow.peer_lo):
        return False
    if host.day != host.seen // DAY:
        host.day, host.servers, host.server_count = host.seen // DAY, 0, host.server_count // 2
    bit = np.uint64(1) << (flow.peer >> np.uint64(58))
    host.server_count += not host.servers & bit
    host.servers |= bit
    is_usual = False
    for place in range(len(host.usual)):
        is_usual |= host.usual[place] == flow.peer
    if domain:
        if not is_usual and host.last_server == flow.peer and host.last_domain != domain:
            for place in range(len(host.usual) - 1, 0, -1):
                host.usual[place] = host.usual[place - 1]
            host.usual[0], is_usual = flow.peer, True
        host.last_server, host.last_domain = flow.peer, domain
    return not is_usual and host.server_count < RECURSIVE


@inline
def _credit(standing: int, direct: bool) -> float:
    """Through a resolver, names reach only the domain's owner. Sent straight, they can be forged."""
    if standing & REPUTATION:
        return 1 / 256 if direct else 0.0
    if standing & POPULAR:
        return 1 / 8 if direct else 1 / 4096
    return 1.0


@inner
def _generated(text: np.ndarray, split: int, standing: int) -> float:
    """How much a name looks generated, up to 1: a random domain with nothing before it but `www`."""
    stop = split
    while stop < len(text) and text[stop] != DOT:
        stop += 1
    size = stop - split
    randomness = (label_data(text, split, stop) / size - 0.4) / 0.35 if size >= 6 else 0.0
    weight = _WORDS + (1 - _WORDS) * min(max(randomness, 0.0), 1.0)
    return weight * (0.25 if split > 4 else 1.0) * (0.25 if standing & RENTED else 1.0)


@inline
def _count_name(under: Any, name: np.uint64) -> float:
    """How many distinct names this one stands for: the inverse of the chance that it changed a register.

    So the sum is unbiased, and no repetition adds to it (Cohen's historic inverse probability).
    """
    place, rank = np.int64(name % np.uint64(REGISTERS)), 1
    while rank < 40 and not name >> np.uint64(64 - rank) & np.uint64(1):
        rank += 1
    before = np.int64(under.registers[place])
    if rank <= before:
        return 0.0
    added = REGISTERS / (REGISTERS - under.filled)
    under.registers[place], under.count = rank, under.count + added
    under.filled += 1 / (1 << before) - 1 / (1 << rank)
    return added


@inline
def _tell(state: Any, row: Any, clock: int, every: int) -> None:
    if not row.told or clock - row.told >= every:
        row.told, row.to_tell, state.any_to_tell = clock + 1, True, True


@inline
def _note(state: Any, case: Any, flow: Any, direct: bool, is_enough: bool) -> bool:
    """Returns whether the lookup is wanted as a sample."""
    note_host(case, flow)
    case.first, case.last = min(case.first or flow.start, flow.start), max(case.last, flow.start)
    case.seen, case.service, case.direct = flow.clock // SECOND, flow.service, direct
    case.peer_hi, case.peer_lo, case.inside = flow.peer_hi, flow.peer_lo, flow.peer_home
    if flow.about == A_LOOKUP:
        chart(case, flow.now // (HOUR * SECOND))
    is_wanted = is_enough and not case.due
    case.due |= is_enough
    state.any_due |= is_enough
    return is_wanted


@inner
def _copy_end(text: np.ndarray, place: np.ndarray) -> None:
    begin = max(len(text) - len(place), 0)
    for at in range(len(place)):
        place[at] = text[begin + at] if begin + at < len(text) else 0
