"""Who is the client, as far as one record shows. Pairing weighs that against the other direction's."""

from typing import NamedTuple

import numpy as np

from stream_features.formats.candidates import EITHER_END, FIRST_SEEN, SENDER, Candidates
from stream_features.formats.protocols import ACK, ICMP, ICMPV6, RST, SYN, TCP
from stream_features.networks import PRIVATE, network_bits

# How far a sender looks like a server. The same figures below 0 are for a client.
PERHAPS = 1  # by the lower port, or a public address
MANY_CLIENTS = 3  # added to that, for what pairing has seen it do
LIKELY = 5  # by a service's port
PLAINLY = 10  # by a service's port, against one that today's clients are given
SURELY = 100  # by its TCP flags or ICMP type

_SERVICES = [
    1080, 1194, 1433, 1434, 1521, 1701, 1723, 1812, 1813, 1883, 1900, 2055, 2181, 2375, 2376, 2379, 3128,
    3260, 3268, 3269, 3306, 3389, 3478, 3702, 4500, 4739, 4789, 5044, 5060, 5061, 5222, 5223, 5228, 5353,
    5355, 5432, 5601, 5671, 5672, 5900, 5985, 5986, 6343, 6379, 6443, 6667, 8000, 8008, 8080, 8443, 8883,
    8888, 9000, 9090, 9092, 9100, 9200, 9300, 9418, 10050, 10051, 10250, 11211, 27017, 41641, 44818, 47808,
    50051, 51820,
]  # fmt: skip
_LAST_SERVICE_RANK = 1023 + len(_SERVICES)
_FIRST_EPHEMERAL = 32768
# Of two ports, the one of lower rank is the server's. The last entry is for "no port".
_RANKS = np.arange(65537) + len(_SERVICES)
_RANKS[:1024] = np.arange(1024)
_RANKS[_SERVICES] = np.arange(1024, _LAST_SERVICE_RANK + 1)
_RANKS[2049] = 512  # NFS clients use the privileged ports above this
_RANKS[49664:49672] = _RANKS[_FIRST_EPHEMERAL - 1]  # Windows RPC, which yields to all but ephemeral ports
_RANKS[0] = _RANKS[-1]

_ICMP_REPLIES = np.isin(np.arange(257), [0, 3, 4, 5, 11, 12, 14, 16, 18])
_ICMPV6_REPLIES = np.isin(np.arange(257), [1, 2, 3, 4, 129, 136, 137])
NTP = 123
_GROUPS = ("224.0.0.0/3", "ff00::/8")  # multicast and broadcast, to which nothing replies
_NETWORKS = {text: np.array(network_bits(text), np.uint64) for text in (*PRIVATE, *_GROUPS)}


class Ends(NamedTuple):
    """One entry a record in every array. A negative number means that the record does not say."""

    host: np.ndarray
    peer: np.ndarray
    proto: np.ndarray
    src_port: np.ndarray
    port: np.ndarray
    tcp_flags: np.ndarray
    icmp_type: np.ndarray


def orient(candidates: Candidates) -> None:
    """Make the client the host of every two-way record."""
    if not candidates.direction.any():
        return
    direction = candidates.direction
    candidates.skip_icmp_errors(direction >= EITHER_END)
    direction[(direction == SENDER) & (candidates.bytes_received > 0)] = EITHER_END
    rows = np.flatnonzero((direction == FIRST_SEEN) | (direction == EITHER_END))
    if len(rows):
        ends = Ends(*(getattr(candidates, name)[rows] for name in Ends._fields))
        turned = np.where(direction[rows] == FIRST_SEEN, _serves(ends.src_port, ends.port), roles(ends) > 0)
        _turn(candidates, rows[turned])


def _serves(port: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Whether `port` is plainly a service's, and `other` its client's."""
    listed = (_RANKS[port] <= _LAST_SERVICE_RANK) & (port < _FIRST_EPHEMERAL)
    return listed & (other >= 1024) & (_RANKS[other] > _LAST_SERVICE_RANK)


def roles(ends: Ends) -> np.ndarray:
    """How far each record's sender looks like a server."""
    source, destination = _RANKS[ends.src_port], _RANKS[ends.port]
    role = np.sign(destination - source) * ((ends.port > 0) & (ends.src_port > 0))
    strength = np.where(np.maximum(ends.port, ends.src_port) >= _FIRST_EPHEMERAL, PLAINLY, LIKELY)
    role = np.where(
        _serves(ends.src_port, ends.port) | _serves(ends.port, ends.src_port), role * strength, role
    )
    same = np.flatnonzero((ends.port == NTP) & (ends.src_port == NTP))
    role[same] = PERHAPS * (_within(ends.peer[same], PRIVATE) & ~_within(ends.host[same], PRIVATE))

    # Flags outrank ports: a scan may come from port 53, and a closed port of any number answers it.
    flags = np.where((ends.proto == TCP) & (ends.tcp_flags > 0), ends.tcp_flags & 63, ACK)
    plain_client = (destination <= _LAST_SERVICE_RANK) & (ends.src_port >= _FIRST_EPHEMERAL)
    role[flags & ACK == 0] = -SURELY
    role[((flags & ~ACK == RST) | (flags == SYN | ACK)) & ~plain_client] = SURELY

    for proto, replies in ((ICMP, _ICMP_REPLIES), (ICMPV6, _ICMPV6_REPLIES)):
        rows = np.flatnonzero((ends.proto == proto) & (ends.icmp_type >= 0))
        role[rows] = np.where(replies[ends.icmp_type[rows]], SURELY, -SURELY)
    role[_within(ends.peer, _GROUPS)] = -SURELY
    return role


def _within(addresses: np.ndarray, networks: tuple[str, ...]) -> np.ndarray:
    inside = np.zeros(len(addresses), np.bool_)
    for hi, lo, mask_hi, mask_lo in map(_NETWORKS.__getitem__, networks):
        inside |= (addresses[:, 0] & mask_hi == hi) & (addresses[:, 1] & mask_lo == lo)
    return inside


def _turn(candidates: Candidates, rows: np.ndarray) -> None:
    if candidates.mac is not None:
        candidates.mac[rows] = 0
    for ours, theirs in (
        (candidates.host, candidates.peer),
        (candidates.src_port, candidates.port),
        (candidates.bytes_sent, candidates.bytes_received),
        (candidates.packets_sent, candidates.packets_received),
        (candidates.payload_sent, candidates.payload_received),
        (candidates.tcp_flags, candidates.reply_flags),
        (candidates.host_is_home, candidates.peer_is_home),
    ):
        ours[rows], theirs[rows] = theirs[rows], ours[rows]
