"""Where a host's peers lie, as a few ranges of addresses, however many they are."""

from typing import Any, NamedTuple

import numpy as np

from stream_features.kernels import inline, inner
from stream_features.networks import network_text

_MOST = 8
_BLOCK = 256  # addresses
_MOST_NETWORKS = 4  # for one range
_STRAY = 0.05  # of the flows

# In order, with one to spare. Each is its first address's halves, then its last's.
RANGE_FIELDS = {"ranges": ("u8", (_MOST + 1, 4)), "range_flows": ("i8", _MOST + 1), "merged": "?"}


class Network(NamedTuple):
    address: int  # any in it
    free_bits: int

    def __str__(self) -> str:
        return network_text(*self)


@inner
def note_peer(ranges: np.ndarray, flows: np.ndarray, hi: Any, lo: Any) -> bool:
    """Returns whether the two nearest ranges had to become one."""
    place = 0
    while flows[place] and (ranges[place, 2], ranges[place, 3]) < (hi, lo):
        place += 1
    if flows[place] and (ranges[place, 0], ranges[place, 1]) <= (hi, lo):
        flows[place] += 1
        return False
    for slot in range(_MOST, place, -1):
        _move(ranges, flows, slot - 1, slot)
    ranges[place, 0], ranges[place, 1], ranges[place, 2], ranges[place, 3], flows[place] = hi, lo, hi, lo, 1
    if not flows[_MOST]:
        return False
    nearest, least = 0, np.inf
    for slot in range(_MOST):
        high, low = ranges[slot + 1, 0] - ranges[slot, 2], ranges[slot + 1, 1] - ranges[slot, 3]
        if high * 2.0**64 + low < least:
            nearest, least = slot, high * 2.0**64 + low
    ranges[nearest, 2], ranges[nearest, 3] = ranges[nearest + 1, 2], ranges[nearest + 1, 3]
    flows[nearest] += flows[nearest + 1]
    for slot in range(nearest + 1, _MOST):
        _move(ranges, flows, slot + 1, slot)
    flows[_MOST] = 0
    return True


@inline
def _move(ranges: np.ndarray, flows: np.ndarray, source: int, target: int) -> None:
    flows[target] = flows[source]
    for part in range(4):
        ranges[target, part] = ranges[source, part]


def peer_networks(row: np.void, among_others: bool = False) -> list[Network]:
    """Addresses where they are few, and else whole blocks, less the odd peer that lies apart.

    An attack draws in some of the host's ordinary flows, which must not widen an answer to it. Where it is
    `among_others` of all services, they fill whole ranges.
    """
    spans: list[list[int]] = []  # first, last, flows
    for (a, b, c, d), flows in zip(row["ranges"].tolist(), row["range_flows"].tolist(), strict=True):
        if not flows:
            break
        if row["merged"] and spans and (a << 64 | b) // _BLOCK <= spans[-1][1] // _BLOCK + 1:
            spans[-1][1:] = c << 64 | d, spans[-1][2] + flows
        else:
            spans.append([a << 64 | b, c << 64 | d, flows])
    spare = _STRAY * sum(flows for _, _, flows in spans)
    for span in sorted(spans, key=lambda span: span[2]):
        if (among_others or span[0] == span[1]) and (spare := spare - span[2]) >= 0:
            spans.remove(span)
    return [network for first, last, _ in spans for network in _networks(first, last)]


def within(networks: list[Network], peers: list[list[int]]) -> list[list[int]]:
    """Those of the peers, each an address's halves, that lie in one of the networks."""
    prefixes = {(free, address >> free) for address, free in networks}
    sizes = {free for free, _ in prefixes}
    return [
        [hi, lo] for hi, lo in peers if not prefixes.isdisjoint([(n, (hi << 64 | lo) >> n) for n in sizes])
    ]


def _networks(first: int, last: int) -> list[Network]:
    if first != last:
        first, last = first // _BLOCK * _BLOCK, last | (_BLOCK - 1)
        free = (first ^ last).bit_length()
        middle = last >> free - 1 << free - 1  # each bit of the distance to either end takes a network
        if (middle - first).bit_count() + (last + 1 - middle).bit_count() > _MOST_NETWORKS:
            return [Network(first, free)]  # peers this scattered are as good as anywhere between
    parts, at = list[Network](), first
    while at <= last:
        # The largest network that begins here and fits. `ipaddress` would work out all of a hundred.
        parts.append(Network(at, min(at & -at or 1 << 128, last + 1 - at).bit_length() - 1))
        at += 1 << parts[-1].free_bits
    return parts
