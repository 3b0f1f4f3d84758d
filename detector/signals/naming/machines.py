"""Which machine is behind a home address, so that its rows keep one key when its address changes.

A machine's key is that of the first address that it leased, unless another had that one before. So nothing
changes for a host that stays where it is, and no state has to move between shards.
"""

from typing import Any

import numpy as np
import polars as pl

from detector.signals.naming.tables import HEARD, KEPT, ROW_NEEDS, USED, make_room
from stream_features.flows import A_FLOW, A_LEASE, A_LOOKUP, A_TARGET, SECOND, filled
from stream_features.kernels import inline, inner, kernel, mix, record
from stream_features.packing import FLOW, host_key
from stream_features.table import Table, find, insert, keyed, new_table, room, row_bytes, size

_MINUTE, _HOUR, _DAY = 60 * SECOND, 3600 * SECOND, 86400 * SECOND
_FEW_ADDRESSES = 3  # changes of unleased IPv4 address in an hour; a MAC address with more is a router's
_FEW_BIRTHS, _BURST = 16, 10 * _MINUTE  # likewise for new IPv6 addresses in one network
_HANDOVER = 2 * _MINUTE  # after which a machine opens flows only from its newest and its stable address
_MARKS_MATTER = np.uint64(1 << 63)  # a key that is there once a host that may not be home has made a lookup

# Of an address, of a MAC address, or of a MAC address in one /64. One that marks a home has only its key.
ENTRY = keyed(
    **KEPT,
    host="u8",  # the key that its rows get
    owner="u8",  # the key of the row that it belongs to
    other="u8",  # an IPv4 address's last holder; a MAC's last unleased address; a /64's stable address
    lease="u8",  # a MAC's latest
    since="i8",  # when an address, or a /64's newest, came to its holder
    until="i8",  # the end of an address's lease; for the others, of their being taken for a router's
    counted="i8",  # since when
    count="i4",
    left="?",  # the address's holder has leased another
)
_TELLING = ("start", "clock", "duration", "host_hi", "host_lo", "site", "about", "home")
# A row that changed the table. Taking the same ones again makes the same table.
CHANGE = record(**{name: FLOW[name] for name in _TELLING}, mac="i8")


class Machines:
    def __init__(self, budget: int) -> None:
        self.table = new_table(ENTRY, max(budget // row_bytes(ENTRY), 4 * ROW_NEEDS))
        self.journal: list[np.ndarray] | None = None  # if a list, it is given every CHANGE

    @property
    def is_used(self) -> bool:
        return size(self.table) > 0

    def follow(self, records: np.ndarray, macs: pl.Series) -> None:
        """Learns from the FLOWs in order, and sets their `host`, and `home` in those that give names."""
        is_lookup = records["about"] == A_LOOKUP
        if macs.count() or self.is_used or (is_lookup.any() and not records["home"][is_lookup].all()):
            changed = np.flatnonzero(self._take(records, numbers := filled(macs, 0)))
            if self.journal is not None and len(changed):
                self.journal.append(changes := np.zeros(len(changed), CHANGE))
                changes["mac"] = numbers[changed]
                for name in _TELLING:
                    changes[name] = records[name][changed]

    def repeat(self, changes: np.ndarray) -> None:
        records = np.zeros(len(changes), FLOW)
        for name in _TELLING:
            records[name] = changes[name]
        self._take(records, changes["mac"].copy())

    def _take(self, records: np.ndarray, macs: np.ndarray) -> np.ndarray:
        changed, done = np.zeros(len(records), np.bool_), 0
        while (done := _follow(self.table, records, macs, done, changed)) < len(records):
            make_room(self.table)
        return changed


@kernel
def _follow(table: Table, records: np.ndarray, macs: np.ndarray, first: int, changed: np.ndarray) -> int:
    """Goes on until the table is full, and returns the next row."""
    for row in range(first, len(records)):
        if room(table) < ROW_NEEDS:
            return row
        flow = records[row]
        if flow.about == A_TARGET:
            continue
        key, is_ipv4 = host_key(flow.host_hi, flow.host_lo, np.int64(flow.site)), flow.host_hi == 0
        mac, count = mix(macs[row], flow.site), table.meta[0].count
        if macs[row] and flow.about == A_LEASE:
            _take_lease(table, flow, key, mac)
            changed[row] = True
        elif macs[row] and flow.about == A_FLOW and is_ipv4:
            changed[row] = _suspect_router(table, flow, key, mac)
        elif macs[row] and flow.about == A_FLOW and flow.home:
            changed[row] = _tie(table, flow, key, mac)
        if flow.about == A_LOOKUP and not flow.home:
            _keep(table, _MARKS_MATTER, flow.clock)
        if find(table, _MARKS_MATTER):
            _share_marks(table, flow, key)
        changed[row] |= table.meta[0].count != count
        address = table.rows[find(table, key)]
        if address.key:
            owner = table.rows[find(table, address.owner)]
            machine = owner if is_ipv4 else table.rows[find(table, owner.owner)]
            if is_ipv4:
                flow.host = _holder(address, flow.start)
            elif owner.key and flow.start > max(owner.until, machine.until):
                flow.host = machine.host or owner.host
            if flow.about == A_FLOW and (flow.clock - address.seen > _HOUR or address.worth == HEARD):
                for entry in (address, owner, machine):
                    if entry.key:
                        entry.seen, entry.worth, changed[row] = flow.clock, USED, True
    return len(records)


@inner
def _row(table: Table, key: np.uint64, clock: int) -> int:
    row = find(table, key)
    if not row:
        row = insert(table, key)
        table.rows[row].seen = clock
    return row


@inline
def _keep(table: Table, key: np.uint64, clock: int) -> None:
    table.rows[_row(table, key, clock)].worth = USED


@inline
def _share_marks(table: Table, flow: Any, key: np.uint64) -> None:
    """Sensors mark a public address as home only in its flows."""
    if flow.about != A_FLOW:
        peer = host_key(flow.peer_hi, flow.peer_lo, np.int64(flow.site))
        flow.home |= find(table, mix(key, _MARKS_MATTER)) > 0
        flow.peer_home |= find(table, mix(peer, _MARKS_MATTER)) > 0
    elif flow.home:
        _keep(table, mix(key, _MARKS_MATTER), flow.clock)


@inline
def _holder(address: Any, time: int) -> np.uint64:
    """A flow may be logged after its address has passed on, and the next holder may have no lease."""
    if time < address.since:
        return address.other
    return mix(address.key, address.since) if address.left and time > address.until else address.host


@inline
def _take_lease(table: Table, lease: Any, key: np.uint64, mac: np.uint64) -> None:
    address, machine = table.rows[_row(table, key, lease.clock)], table.rows[_row(table, mac, lease.clock)]
    if not machine.host:
        machine.host = address.host if address.owner == mac else mix(mac, 1) if address.owner else key
    if address.owner != mac or (address.left and lease.start > address.until):
        address.other = _holder(address, lease.start) if address.owner else key
        address.host, address.owner, address.since = machine.host, mac, lease.start - SECOND
    last = table.rows[find(table, machine.lease)]
    if last.owner == mac:
        last.left = True
    address.left, address.until = False, lease.start + (lease.duration if lease.duration >= 0 else _DAY)
    machine.lease, machine.seen, address.seen = key, lease.clock, lease.clock


@inline
def _suspect_router(table: Table, flow: Any, key: np.uint64, mac: np.uint64) -> bool:
    """Behind a router all hosts have its MAC address. Says whether it changed an entry."""
    is_makeshift = flow.host_lo & 0xFFFFFFFF == 0 or flow.host_lo >> 16 & 0xFFFF == 0xA9FE
    machine = table.rows[_row(table, mac, flow.clock)]
    if is_makeshift or machine.other == key or _is_known_router(machine, flow.start):
        return False
    if table.rows[find(table, key)].owner == mac:
        return False
    machine.other = key
    if _count(machine, flow.start, _HOUR) > _FEW_ADDRESSES:
        _mark_router(machine, flow)
    return True


@inline
def _tie(table: Table, flow: Any, key: np.uint64, mac: np.uint64) -> bool:
    """Of an IPv6 address. A machine's addresses follow each other, and a router's hosts take turns."""
    if table.rows[find(table, mac)].until > flow.start:
        return False
    network = table.rows[_row(table, mix(mac, flow.host_hi), flow.clock)]
    address = table.rows[_row(table, key, flow.clock)]
    network.host, network.owner = network.host or key, mac
    if not find(table, address.owner):
        address.owner, address.since = network.key, max(flow.start, network.since + 1)
        network.since, network.other = address.since, 0
        if _count(network, flow.start, _BURST) > _FEW_BIRTHS:
            _mark_router(network, flow)
        return True
    is_old = address.owner == network.key and address.since < network.since < flow.start - _HANDOVER
    if not is_old or network.other == key or _is_known_router(network, flow.start):
        return False
    if network.other:
        _mark_router(network, flow)
    network.other = key
    return True


@inline
def _count(entry: Any, time: int, span: int) -> int:
    if time - entry.counted > span:
        entry.counted, entry.count = time, 0
    entry.count += 1
    return entry.count


@inline
def _is_known_router(entry: Any, time: int) -> bool:
    """The evidence is looked at again only once an hour."""
    return entry.until - time > _DAY - _HOUR


@inline
def _mark_router(entry: Any, flow: Any) -> None:
    entry.until, entry.seen, entry.worth = flow.start + _DAY, flow.clock, USED
