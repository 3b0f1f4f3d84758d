"""Keeps the tables within their memory, and to a month."""

from typing import NamedTuple

import numpy as np

from detector.signals.links.recording import join_ring
from detector.signals.links.tables import DAY, MINUTE, MONTH, Store
from stream_features.kernels import kernel
from stream_features.table import Table, find, release, remove, size, used_rows


class _Idle(NamedTuple):
    """For how many seconds a row of each table may go unused."""

    contacts: int = MONTH
    networks: int = MONTH
    hosts: int = MONTH
    places: int = MONTH


def expire(store: Store, clock: int) -> None:
    """Once a day, drops what has not been seen for a month."""
    state, day = store.state, clock // DAY
    if day // 30 != state["swept_day"][0] // 30:
        networks = used_rows(store.networks)
        networks["earlier_users"], networks["users"] = networks["users"], 0
        networks["callers"] &= networks["earlier_users"]
    state["swept_day"] = day
    if clock > MONTH:
        _sweep(store, clock, _Idle(), 0.0)


def make_room(store: Store, clock: int) -> None:
    """Frees a quarter of every table. Scans go first, then the longest unused contacts.

    Only other links push a link out, and then the slightest goes.
    """
    idle, worth = dict.fromkeys(_Idle._fields, MONTH), 0.0
    while True:
        _sweep(store, clock, _Idle(**idle), worth)
        if _is_tight(store.links):
            worth = max(2 * worth, 1.0)
        elif tight := [name for name in idle if idle[name] >= 0 and _is_tight(getattr(store, name))]:
            idle |= {name: idle[name] // 3 if idle[name] > MINUTE else -1 for name in tight}
        else:
            break
    # A link that was forgotten must not come back as a new one.
    store.state["remembers_from"] = max(store.state["remembers_from"][0], clock - idle["contacts"])


def _is_tight(table: Table) -> bool:
    return 4 * size(table) > 3 * (len(table.rows) - 1)


@kernel
def _sweep(store: Store, clock: int, idle: _Idle, worth: float) -> None:
    """Drops links of less than `worth`, and whatever else is `idle` and belongs to no link."""
    state, links = store.state[0], store.links.rows
    state.first_due = 0
    for row in range(1, store.hosts.meta[0].used):
        store.hosts.rows[row].link = 0
    for row in range(1, store.links.meta[0].used):
        link = links[row]
        if not link.network:
            continue
        silence = clock - link.seen
        if silence > MONTH or (link.beats + link.held / (4 * MINUTE)) / (1 + silence / DAY) < worth:
            remove(store.contacts, link.contact)
            link.network = np.uint64(0)
            release(store.links, row)
            continue
        join_ring(links, store.hosts.rows[find(store.hosts, link.host)], row)
        if link.due:
            link.next_due, state.first_due = state.first_due, row
    for row in range(1, store.contacts.meta[0].used):
        contact = store.contacts.rows[row]
        if contact.key and not contact.link and (contact.bulk or clock - contact.seen > idle.contacts):
            remove(store.contacts, row)
    for row in range(1, store.networks.meta[0].used):
        network = store.networks.rows[row]
        # Its `seen` moves only once a day, and one that is shared or called is worth that wait.
        users = network.users | network.earlier_users
        grace = 2 * DAY if idle.networks >= 0 and (network.callers or users & (users - np.uint64(1))) else -1
        if network.key and clock - network.seen > idle.networks + grace:
            remove(store.networks, row)
    for row in range(1, store.hosts.meta[0].used):
        host = store.hosts.rows[row]
        if host.key and not host.link and clock - host.seen > idle.hosts:
            remove(store.hosts, row)
    for row in range(1, store.places.meta[0].used):
        if store.places.rows[row].key and clock - store.places.rows[row].seen > idle.places:
            remove(store.places, row)
