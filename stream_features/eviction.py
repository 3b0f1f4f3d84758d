"""Keeps a store of windows within its memory."""

import numpy as np

from stream_features.flows import SECOND
from stream_features.kernels import inline, inner, kernel
from stream_features.prefetch import prefetch
from stream_features.table import Table, expect, remove, room
from stream_features.window import HOST_VIEW, MOST_FLOWS, SCANNED, Store, drop_oldest, expire

ESTABLISHED = 8  # flows
_MINUTE = 60 * SECOND
_HOUR = 60 * _MINUTE
_WEEK = 168 * _HOUR
_LATE_ARRIVALS = 30 * _MINUTE  # how long a quiet host's windows wait for flows that are logged late
_ONE_FLOW = 8 * (SCANNED + 2)  # the most rows that one flow takes from any table

# What is given up under pressure, in order, until a quarter of every table is free. A host stays if
# it was seen within `idle` and has had `flows`. A service's window stays if it holds `least` flows.
# Every window is cut down to `most`.
_LADDER = np.array(
    [
        # idle, flows, least, most
        (_WEEK, 0, 0, MOST_FLOWS),
        (_WEEK, ESTABLISHED, 0, MOST_FLOWS),
        (_WEEK, ESTABLISHED, 3, MOST_FLOWS),
        (_WEEK, ESTABLISHED, 3, 2048),
        (_HOUR, ESTABLISHED, 3, 2048),
        (_HOUR, 4 * ESTABLISHED, 3, 256),
        (10 * _MINUTE, 16 * ESTABLISHED, 8, 32),
        (_MINUTE, 128 * ESTABLISHED, 8, 8),
        (-1, 0, 0, 0),
    ],
    np.int64,
)


@inline
def is_full(store: Store) -> bool:
    return min(room(store.hosts), room(store.windows), room(store.members), room(store.tallies)) < _ONE_FLOW


@inline
def _roomy(table: Table) -> bool:
    return room(table) >= max(len(table.rows) // 4, _ONE_FLOW)


@kernel
def tidy(store: Store, clock: int, pressed: bool) -> None:
    """Drops what has expired and, when `pressed`, as much more as it takes. Costs O(rows in use)."""
    for rung in range(len(_LADDER)):
        _sweep(store, clock, _LADDER[rung, 0], _LADDER[rung, 1], _LADDER[rung, 2], _LADDER[rung, 3])
        if not pressed or (
            _roomy(store.hosts) and _roomy(store.windows) and _roomy(store.members) and _roomy(store.tallies)
        ):
            return


@inline
def _has_lapsed(host: np.record, clock: int) -> bool:
    return clock - host.seen > (_WEEK if host.flows >= ESTABLISHED else 2 * _HOUR)


@inline
def _leaves(host: np.record, clock: int, idle: int, flows: int) -> bool:
    return _has_lapsed(host, clock) or clock - host.seen > idle or host.flows < flows


@inner
def _sweep(store: Store, clock: int, idle: int, flows: int, least: int, most: int) -> None:
    windows = store.windows.rows
    for row in range(1, store.windows.meta[0].used):
        window, ahead = windows[row], windows[min(row + 8, len(windows) - 1)]
        expect(store.windows, windows[min(row + 16, len(windows) - 1)].key, ahead.key)
        prefetch(store.hosts.rows, ahead.host)
        prefetch(store.members.rows, ahead.oldest)
        prefetch(store.members.rows, ahead.newest)
        if not window.key:
            continue
        host = store.hosts.rows[window.host]
        expire(store, row, host.latest)
        stale = clock - host.seen > store.lengths[window.view_number] + _LATE_ARRIVALS
        slight = window.view_number != HOST_VIEW and window.count < least
        keep = 0 if stale or slight or _leaves(host, clock, idle, flows) else most
        while window.count > keep:
            drop_oldest(store, row)
            window.truncated = True
        if not window.count:
            remove(store.windows, row)
    for row in range(1, store.hosts.meta[0].used):
        host = store.hosts.rows[row]
        if host.key and _leaves(host, clock, idle, flows):
            store.evicted[0] += not _has_lapsed(host, clock)
            remove(store.hosts, row)
