"""Which flows count, towards which sums, and against which limits."""

from typing import Any

import numpy as np

from detector.signals.sums.habits import is_crowded
from detector.signals.sums.rows import MARGIN, add, new_sum, usual_day
from detector.signals.sums.votes import voters
from stream_features.kernels import brief_kernel, inline, inner, mix, uniform
from stream_features.networks import IPV4_MAPPED
from stream_features.services import port_of
from stream_features.table import Table, find, room

MB, GB = 1e6, 1e9

# A home host's uploads to one network, and to all for which it has no excuse.
# Downloads from one home server, by a home host and by an outsider.
UPLOAD, UPLOADS, DOWNLOAD, TAKEN_OUT = range(4)
# The limits of an hour and a day, for a sum with no habit and no cohort.
_LEAST = np.array([(250 * MB, 250 * MB), (350 * MB, 1 * GB), (10 * GB, 20 * GB), (1 * GB, 2 * GB)])
_SHARED = 10  # times those, where data leaves the network by a way that other hosts use too
_COHORT_MARGIN = 8  # over a level, so 4 to 8 times what the hosts at that level reach
_FEWEST_VOTERS = 3

LEVELS = MB * 2.0 ** np.arange(24)  # of a day's bytes; a sum votes for each that it reaches
_FILE_SERVICES = (445, 2049)  # SMB and NFS
_BULKY = 50 * MB  # a flow
_LEAST_COUNTED = 64_000
_LEAST_FIRST = 1 * MB


@brief_kernel
def add_flows(
    sums: Table, states: np.ndarray, counts: np.ndarray, flows: np.ndarray, rows: np.ndarray
) -> tuple[int, int, int]:
    """Stops after a flow with urgent news. Returns how many rows it took, and the sums with news, or 0."""
    for taken in range(len(rows)):
        flow = flows[rows[taken]]
        count, back = (flow.received, flow.sent) if flow.peer_home else (flow.sent, flow.received)
        if flow.peer_home and port_of(flow.service) in _FILE_SERVICES:
            back = 0  # ransomware writes back all that it reads
        # Calls, games and swarms go both ways.
        if count <= 2 * max(back, 0) or not (flow.home or flow.peer_home):
            continue
        # A small flow stands for as many as it takes to make a large one, and counts that much less often.
        # Sums stay right on average, and most flows touch no table.
        draw = uniform(flow.host ^ flow.peer, flow.start + count)
        if count >= draw * _LEAST_COUNTED:
            link, host = _add_flow(sums, states[0], counts, flow, count, draw)
            if link or host:
                return taken + 1, link, host
    return len(rows), 0, 0


@inner
def _add_flow(sums: Table, state: Any, counts: np.ndarray, flow: Any, count: int, draw: float) -> Any:
    subject = UPLOAD if not flow.peer_home else DOWNLOAD if flow.home else TAKEN_OUT
    cohort = mix(mix(flow.peer, flow.site) if flow.peer_home else _network(flow), subject)
    key, amount = mix(flow.host, cohort), float(max(count, _LEAST_COUNTED))
    place = find(sums, key)
    if not place:
        state.crowded |= is_crowded(sums)
        # A row is earned in the same way. Outsiders leave the last rows to home hosts.
        if count < draw * _LEAST_FIRST or room(sums) < (2 if flow.home else len(sums.rows) // 8 + 2):
            return 0, 0
        place, amount = new_sum(sums, key, np.int64(subject), flow), max(amount, _LEAST_FIRST)
    link = sums.rows[place]
    link.cohort, link.similar = cohort, _similar(counts, cohort)
    leeway = _SHARED if link.similar and subject != DOWNLOAD else 1
    # A gateway sends much to ever new peers, so a link may do what its host's odd uploads come to.
    own = find(sums, flow.host)
    host, margin = sums.rows[own], MARGIN * (subject == UPLOAD)
    similar = _COHORT_MARGIN * link.similar
    link.least_hour = max(leeway * _LEAST[subject, 0], similar, margin * host.usual_hour)
    link.least_day = max(leeway * _LEAST[subject, 1], similar, margin * usual_day(host, state))
    # The density rule judges the size of each flow that goes out, so the largest is left to it.
    is_whole, is_new = subject == UPLOAD and not flow.interim, np.int64(not flow.continued)
    bulky = _BULKY if is_whole else np.inf
    urgent = add(link, state, flow, amount, is_new, is_whole, bulky)

    is_excused = link.similar > 0 or MARGIN * link.usual_hour > link.least_hour
    if subject != UPLOAD or is_excused or link.weight >= 1:
        return place * urgent, 0
    if not own and room(sums):
        own = new_sum(sums, flow.host, np.int64(UPLOADS), flow)
    if not own:
        return place * urgent, 0
    host = sums.rows[own]
    host.least_hour, host.least_day = _LEAST[UPLOADS, 0], _LEAST[UPLOADS, 1]
    also_urgent = add(host, state, flow, amount, is_new, is_whole, bulky)
    host.due &= host.day > 1.25 * link.day  # or it only repeats the link
    return place * urgent, own * (also_urgent and host.due)


@inline
def _network(flow: Any) -> np.uint64:
    """The peer's /24 or /48, as a store answers from several addresses."""
    if flow.peer_hi == 0 and flow.peer_lo >> np.uint64(32) == IPV4_MAPPED >> 32:
        return flow.peer_lo >> np.uint64(8)
    return mix(flow.peer_hi >> np.uint64(16), 0)


@inline
def _similar(counts: np.ndarray, cohort: np.uint64) -> float:
    """The highest level that a tenth of the peer's users reach, and three at least; or 0."""
    enough, reached = _FEWEST_VOTERS, 0.0
    for level in range(len(LEVELS)):
        hosts = voters(counts, cohort + np.uint64(level))
        if hosts < enough:
            break
        enough, reached = max(enough, hosts // 10), LEVELS[level]
    return reached
