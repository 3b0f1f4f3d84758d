"""Keeps the tables within their memory, and to a month."""

import numpy as np

from detector.signals.links.recording import join_ring
from detector.signals.links.tables import DAY, MINUTE, MONTH, Store
from stream_features.kernels import kernel
from stream_features.table import Table, find, release, remove, size, used_rows


def expire(store: Store, clock: int) -> None:
    """Once a day, drops what has not been seen for a month."""
    state, day = store.state, clock // DAY
    if day // 30 != state["swept_day"][0] // 30:
        networks = used_rows(store.networks)
        networks["earlier_users"], networks["users"] = networks["users"], 0
        networks["callers"] &= networks["earlier_users"]
    state["swept_day"] = day
    if clock > MONTH:
        _sweep(store, clock, MONTH, 0.0)


def make_room(store: Store, clock: int) -> None:
    """Frees a quarter of every table. Scans go first, then the longest unused contacts.

    Only other links push a link out, and then the slightest goes.
    """
    idle, worth = MONTH, 0.0
    _sweep(store, clock, idle, worth)
    while _is_tight(store.links):
        worth = max(2 * worth, 1.0)
        _sweep(store, clock, idle, worth)
    while idle >= 0 and any(map(_is_tight, (store.contacts, store.networks, store.hosts))):
        idle = idle // 3 if idle > MINUTE else -1
        _sweep(store, clock, idle, worth)
        # A link that was forgotten must not come back as a new one.
        store.state["remembers_from"] = max(store.state["remembers_from"][0], clock - idle)


def _is_tight(table: Table) -> bool:
    return 4 * size(table) > 3 * (len(table.rows) - 1)


@kernel
def _sweep(store: Store, clock: int, idle: int, worth: float) -> None:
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
        if contact.key and not contact.link and (contact.bulk or clock - contact.seen > idle):
            remove(store.contacts, row)
    for row in range(1, store.networks.meta[0].used):
        network = store.networks.rows[row]
        # Its `seen` moves once a day, so one that is called must not be taken for unused sooner.
        if network.key and clock - network.seen > (
            2 * DAY + idle if network.callers and idle >= 0 else idle - 1
        ):
            remove(store.networks, row)
    for row in range(1, store.hosts.meta[0].used):
        host = store.hosts.rows[row]
        if host.key and not host.link and clock - host.seen > idle:
            remove(store.hosts, row)
