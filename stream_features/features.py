"""The five features of each flow, in each view.

A flow is scored on arrival. It takes its place in its host's windows, which end at the host's latest
start time. A flow older than a window is scored without entering it. A stray, whose time is far from
both the stream's and its host's, is scored as if alone, and enters only when the host's next flow
agrees with it.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from stream_features.clock import TOLERANCE
from stream_features.eviction import is_full, tidy
from stream_features.flows import ANSWERED, REFUSED, SECOND
from stream_features.formats.protocols import TCP
from stream_features.kernels import brief_kernel, inline, kernel, mix, plain, record
from stream_features.prefetch import prefetch
from stream_features.services import ALL_SERVICES, INSIDE, proto_of
from stream_features.table import Table, expect, find, insert, new_table, row_bytes, size, warm
from stream_features.window import (
    FIXED_POINT,
    HINTS,
    HOST,
    HOST_VIEW,
    MEMBER,
    MOST_FLOWS,
    TALLY,
    WINDOW,
    Store,
    drop_oldest,
    enter,
    expire,
)

NAMES = ("rate", "entropy", "gap_variance", "endpoints", "z")
VIEWS = ("host", "service")
SIGMA_FLOOR = 1.0
_LATEST = 16  # flows: about as many make a window's `answered`
_HANDSHAKE_BYTES = 300

FEATURES = record(
    end="i8",  # of the window
    rate="f4",
    entropy="f4",
    gap_variance="f4",
    endpoints="f4",
    z="f4",
    flows="f4",  # rate × length
    mean_gap="f4",
    host_flows="u2",  # how many the host has had, up to 65,535
    services="u2",  # in the host's own window
    answered="i1",  # see WINDOW
    truncated="?",
    late="?",
)

# Rows for each host that the budget allows: room for three flows, each on its own service.
_ROWS = ((HOST, 1), (WINDOW, 4), (MEMBER, 6), (TALLY, 6))


class Windows:
    """The sliding windows of many hosts, within `budget` bytes.

    `lengths` gives the seconds in a host's window and, optionally, in a (host, service) window.
    """

    def __init__(self, lengths: Sequence[float], budget: int) -> None:
        hosts = max(budget // sum(row_bytes(dtype) * rows for dtype, rows in _ROWS), 256)
        tables = [new_table(dtype, hosts * rows) for dtype, rows in _ROWS]
        self.store = Store(
            *tables,
            lengths=np.array([round(length * SECOND) for length in lengths], np.int64),  # type: ignore[misc]
            count_log_count=_count_log_count(),
            hints=np.zeros(HINTS, np.int32),
            evicted=np.zeros(1, np.int64),
        )

    def update(self, flows: np.ndarray, rows: np.ndarray, features: np.ndarray) -> None:
        """Takes in flows[rows], in that order, and fills features[rows, views]."""
        while (done := _update(self.store, flows, rows, features)) < len(rows):
            rows = rows[done:]
            tidy(self.store, flows["clock"][rows[0]], True)

    def tidy(self, clock: int) -> None:
        tidy(self.store, clock, False)

    @property
    def hosts(self) -> int:
        return size(self.store.hosts)

    @property
    def evicted(self) -> int:
        return int(self.store.evicted[0])

    def stored(self) -> dict[str, Table | np.ndarray]:
        return {
            name: getattr(self.store, name) for name in ("evicted", "hosts", "windows", "members", "tallies")
        }


@cache
def _count_log_count() -> np.ndarray:
    counts = np.arange(MOST_FLOWS + 1)
    # Rounded coarsely enough that the last bit of a machine's logarithm does not show in stored sums.
    return np.round(counts * np.log2(np.maximum(counts, 1)) * 2**20).astype(np.int64) * int(
        FIXED_POINT / 2**20
    )


@inline
def window_service(view: int, service: Any) -> Any:
    return np.uint32(ALL_SERVICES if view == HOST_VIEW else service)


@brief_kernel
def window_key(host: np.uint64, service: np.uint32) -> np.uint64:
    return mix(host, service)


@kernel
def _update(store: Store, flows: np.ndarray, rows: np.ndarray, features: np.ndarray) -> int:
    """Returns how many rows it took before the store was full."""
    warm(store.members, len(rows))
    has_many_tallies = not warm(store.tallies, len(rows) // 8)
    for done in range(len(rows)):
        if is_full(store):
            return done
        if done + 12 < len(rows):
            # Most of the time would go to waiting for memory.
            prefetch(flows, rows[done + 12])
            prefetch(features, rows[done + 4])
            far, near = flows[rows[done + 8]], flows[rows[done + 4]]
            every = np.uint32(ALL_SERVICES)
            expect(store.hosts, far.host, near.host)
            whole = window_key(far.host, every), window_key(near.host, every)
            own = window_key(far.host, far.service), window_key(near.host, near.service)
            for keys in (whole, own):
                expect(store.windows, keys[0], keys[1])
                if has_many_tallies:
                    expect(store.tallies, mix(keys[0], far.peer), mix(keys[1], near.peer))
        flow, out = flows[rows[done]], features[rows[done]]
        host_row = find(store.hosts, flow.host) or insert(store.hosts, flow.host)
        host = store.hosts.rows[host_row]
        host.seen = flow.clock
        z = _z_score(host, flow.log_bytes)

        ahead = flow.start > max(flow.now, host.latest) + TOLERANCE
        host_is_ahead = host.latest > max(flow.now, flow.start) + TOLERANCE
        stray = ahead or (host_is_ahead and abs(flow.start - flow.now) <= TOLERANCE)
        confirmed = host.stray_start > 0 and flow.start >= host.stray_start - TOLERANCE
        if host.stray_start < host.latest:  # it would turn the host's time back, which takes two strays
            confirmed = confirmed and stray
        if stray and not confirmed:
            host.stray_start, host.stray_peer, host.stray_service = flow.start, flow.peer, flow.service
            for view in range(len(store.lengths)):
                _describe_alone(out[view], store.lengths[view], max(host.latest, flow.now))
        else:
            if confirmed:
                host.latest = host.stray_start if stray else max(host.latest, host.stray_start)
                _add(store, host_row, host.stray_start, host.stray_peer, host.stray_service, plain(0), out)
            host.stray_start = 0
            _add(store, host_row, flow.start, flow.peer, flow.service, _fate(flow), out)
            _learn_size(host, flow.log_bytes)
        for view in range(len(store.lengths)):
            out[view].z, out[view].host_flows = z, min(host.flows, 0xFFFF)
    return len(rows)


@inline
def _add(
    store: Store, host_row: int, start: int, peer: Any, service: Any, fate: int, out: np.ndarray
) -> None:
    host = store.hosts.rows[host_row]
    host.latest = max(host.latest, start)
    host.flows = min(host.flows + 1, 0xFFFFFFFF)
    most = min(MOST_FLOWS, len(store.members.rows) // 16)
    for view in range(len(store.lengths)):
        key = window_key(host.key, window_service(view, service))
        row = find(store.windows, key) or insert(store.windows, key)
        window = store.windows.rows[row]
        window.host, window.view_number = host_row, view
        expire(store, row, host.latest)
        late = start <= host.latest - store.lengths[view]
        if not late:
            if window.count >= most or (host.held >= 4 * most and window.count >= most // 16):
                drop_oldest(store, row)
                window.truncated = True
            enter(store, row, start, peer, np.uint32(service % INSIDE))
            # Rounded away from zero, or it would never arrive.
            step, flows = np.int32(fate - window.answered), np.int32(min(window.count, _LATEST))
            window.answered += (abs(step) + flows - 1) // flows * np.sign(step) if step else 0
        _describe(store, window, host.latest, out[view])
        out[view].late, out[view].services = late, host.services


@inline
def _fate(flow: Any) -> int:
    """An open port answers a scan too, but then nothing is said."""
    if flow.outcome >= REFUSED:
        return -100
    spoke = proto_of(flow.service) != TCP or max(flow.sent, flow.received) > _HANDSHAKE_BYTES
    return 100 if flow.outcome == ANSWERED and spoke else 0


@inline
def _describe(store: Store, window: Any, end: int, out: Any) -> None:
    count: Any = np.int64(window.count)
    gaps = count - 1
    length = store.lengths[window.view_number] / SECOND
    span = (store.members.rows[window.newest].start - store.members.rows[window.oldest].start) / SECOND
    rate = gaps / span if window.truncated and span > 0 else count / length
    out.end, out.rate, out.flows, out.endpoints = end, rate, rate * length, window.peers
    out.answered, out.truncated = window.answered, window.truncated
    out.entropy = (store.count_log_count[count] - window.spread) / (max(count, 1) * FIXED_POINT)
    out.mean_gap = span / max(gaps, 1)
    out.gap_variance = (
        max(window.gap_squares / SECOND**2 - span**2 / gaps, 0.0) / (gaps - 1) if gaps > 1 else 0.0
    )


@inline
def _describe_alone(out: Any, length: int, end: int) -> None:
    out.end, out.rate, out.flows, out.endpoints = end, SECOND / length, 1, 1
    out.entropy = out.gap_variance = out.mean_gap = 0
    out.late, out.truncated, out.services, out.answered = False, False, 1, 0


@inline
def _z_score(host: Any, log_bytes: float) -> float:
    if log_bytes < 0 or host.sized == 0:
        return 0.0
    return (log_bytes - host.mean) / max(math.sqrt(host.squares / host.sized), SIGMA_FLOOR)


@inline
def _learn_size(host: Any, log_bytes: float) -> None:
    if log_bytes < 0:
        return
    if host.sized == 1 << 31:
        host.sized, host.squares = host.sized // 2, host.squares / 2
    host.sized += 1
    deviation = log_bytes - host.mean
    host.mean += deviation / host.sized
    host.squares += deviation * (log_bytes - host.mean)
