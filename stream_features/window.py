"""One sliding window: its flows in start order, and the sums that its features come from.

Entering and leaving cost O(1) for ordered flows, and a short walk for late ones. The sums are
integers, so they never drift.
"""

from typing import Any, NamedTuple

import numpy as np

from stream_features.kernels import inline, mix, record
from stream_features.prefetch import prefetch
from stream_features.table import Table, allocate, expect_bucket, find, insert, keyed, release, remove

HOST = keyed(
    flows="u4",
    latest="i8",  # start time: where all its windows end
    seen="i8",  # the clock at its last flow
    mean="f8",  # of log bytes
    squares="f8",  # their squared deviations, summed
    stray_start="i8",  # a flow with a doubtful time, kept until the next one confirms or refutes it
    stray_peer="u8",
    stray_service="u4",
    sized="u4",  # flows in `mean`
    held="i4",  # flows in its windows
    services="i4",  # in its own window
)
WINDOW = keyed(
    host="i4",
    gap_squares="u8",  # in µs²; an hour squared just fits
    spread="i8",  # Σ c·log2(c) over the categories' counts, in fixed point
    oldest="i4",
    newest="i4",
    count="u2",
    peers="u2",
    view_number="u1",
    tallied="?",
    truncated="?",  # it has dropped flows that would still be inside it
    answered="i1",  # of its latest flows: from −100, where all failed, to 100, where all carried an answer
)
MEMBER = record(start="i8", chain="i4", before="i4", peer="u8", service="u4", window="i4")
TALLY = keyed(count="i4")

HOST_VIEW, SERVICE_VIEW = 0, 1
MOST_FLOWS = 32768  # in one window
SCANNED = 6  # up to this many flows, counting by a scan is quicker and smaller than tallies
FIXED_POINT = 2.0**32
HINTS = 1 << 15


class Store(NamedTuple):
    """All the windows of one shard."""

    hosts: Table
    windows: Table
    members: Table
    tallies: Table
    lengths: Any  # int64[views]
    count_log_count: Any  # int64[MOST_FLOWS + 1]
    hints: Any  # int32[HINTS]: members near a given time; they change speed only, so they are not stored
    evicted: Any  # int64[1]: hosts


@inline
def enter(store: Store, row: int, start: int, peer: Any, service: Any) -> None:
    window, members = store.windows.rows[row], store.members.rows
    if window.count == SCANNED and not window.tallied:
        _tally_all(store, window)
    new = allocate(store.members)
    member = members[new]
    member.start, member.peer, member.service, member.window = start, peer, service, row
    _count(store, window, member, 1)

    before = np.int64(window.newest)
    if before and members[before].start > start:
        before = _place_of_late(store, row, new)
    after = members[before].chain if before else window.oldest
    member.before, member.chain = before, after
    if before:
        members[before].chain = new
        window.gap_squares += _square(start - members[before].start)
    else:
        window.oldest = new
    if after:
        members[after].before = new
        window.gap_squares += _square(members[after].start - start)
    else:
        window.newest = new
    if before and after:
        window.gap_squares -= _square(members[after].start - members[before].start)
    window.count += 1
    store.hosts.rows[window.host].held += 1


@inline
def drop_oldest(store: Store, row: int) -> None:
    window, members = store.windows.rows[row], store.members.rows
    oldest = np.int64(window.oldest)
    member = members[oldest]
    window.oldest = member.chain
    if member.chain:
        members[member.chain].before = 0
        prefetch(members, members[member.chain].chain)
        if window.tallied:
            expect_bucket(store.tallies, mix(window.key, members[member.chain].peer))
        window.gap_squares -= _square(members[member.chain].start - member.start)
    else:
        window.newest = 0
    _count(store, window, member, -1)
    window.count -= 1
    window.tallied = window.tallied and window.count > 0
    store.hosts.rows[window.host].held -= 1
    member.window = 0
    release(store.members, oldest)


@inline
def expire(store: Store, row: int, end: int) -> None:
    """Drops the flows outside (end − length, end]."""
    window, members = store.windows.rows[row], store.members.rows
    # A window that lies ahead of its host was filled by a clock that has since been put right.
    cutoff = max(members[window.newest].start, 0)
    if cutoff <= end:
        cutoff = end - store.lengths[window.view_number]
    while window.count and members[window.oldest].start <= cutoff:
        drop_oldest(store, row)
        window.truncated = False


@inline
def _square(gap: int) -> Any:
    return np.uint64(gap) * np.uint64(gap)


@inline
def _count(store: Store, window: Any, member: Any, change: int) -> None:
    """Counts a member, which is not linked in, into or out of the entropy's and the peers' sums."""
    by_service = window.view_number == HOST_VIEW
    same_peer = same_service = 0  # other members
    if window.tallied:
        same_peer = _tally(store.tallies, window.key, member.peer, change)
        if by_service:
            same_service = _tally(store.tallies, window.key, np.uint64(member.service), change)
    else:
        other = window.oldest
        while other:
            same_peer += store.members.rows[other].peer == member.peer
            same_service += store.members.rows[other].service == member.service
            other = store.members.rows[other].chain
    # Within one service, the peers are the categories.
    others = same_service if by_service else same_peer
    window.spread += change * (store.count_log_count[others + 1] - store.count_log_count[others])
    if same_peer == 0:
        window.peers += change
    if by_service and same_service == 0:
        store.hosts.rows[window.host].services += change


@inline
def _tally(tallies: Table, window_key: Any, item: Any, change: int) -> int:
    key = mix(window_key, item)
    row = find(tallies, key) or insert(tallies, key)
    tally = tallies.rows[row]
    tally.count += change
    others = tally.count - max(change, 0)
    if tally.count == 0:
        remove(tallies, row)
    return others


@inline
def _tally_all(store: Store, window: Any) -> None:
    window.tallied = True
    row = window.oldest
    while row:
        member = store.members.rows[row]
        _tally(store.tallies, window.key, member.peer, 1)
        if window.view_number == HOST_VIEW:
            _tally(store.tallies, window.key, np.uint64(member.service), 1)
        row = member.chain


@inline
def _place_of_late(store: Store, row: int, new: int) -> Any:
    """The last member that starts no later than the new one; 0 if there is none."""
    window, members = store.windows.rows[row], store.members.rows
    start = members[new].start
    place = np.int64(window.newest)
    if window.count > 4 * SCANNED:
        for slices in (32, 1024):
            slot = mix(row * slices, start * 1.0 / store.lengths[window.view_number] * slices) % np.uint64(
                HINTS
            )
            hint = store.hints[slot]
            nearer = abs(members[hint].start - start) < abs(members[place].start - start)
            if hint != new and members[hint].window == row and nearer:
                place = hint
            store.hints[slot] = new
    while members[place].chain and members[members[place].chain].start <= start:
        place = members[place].chain
    while place and members[place].start > start:
        place = members[place].before
    return place
