"""Who is the client? Each record is judged alone, so the answer is the same however input is batched."""

import numpy as np

from stream_features.formats.candidates import EITHER_END, FIRST_SEEN, SENDER, Candidates
from stream_features.formats.protocols import ACK, ICMP, ICMPV6, RST, SYN, TCP
from stream_features.networks import PRIVATE, network_bits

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
_NTP = 123
_GROUPS = ("224.0.0.0/3", "ff00::/8")  # multicast and broadcast, to which nothing replies
_NETWORKS = {text: np.array(network_bits(text), np.uint64) for text in (*PRIVATE, *_GROUPS)}


def orient(candidates: Candidates) -> None:
    """Make the client the host of every record, and skip the replies that have a record of their own."""
    if not candidates.direction.any():
        return
    candidates.skip_icmp_errors(candidates.direction >= EITHER_END)
    source, destination = _RANKS[candidates.src_port], _RANKS[candidates.port]
    plainly = (source <= _LAST_SERVICE_RANK) & (candidates.port >= 1024) & (source < destination)
    plainly &= (destination > _LAST_SERVICE_RANK) & (candidates.src_port < _FIRST_EPHEMERAL)
    reply = _is_reply(candidates, source, destination) & (candidates.fates == 0)
    direction = np.where(
        (candidates.direction == SENDER) & (candidates.bytes_received > 0), EITHER_END, candidates.direction
    )
    candidates.skip(reply & (direction == SENDER), "reply")
    candidates.direction = direction
    _turn(
        candidates,
        np.flatnonzero((reply & (direction == EITHER_END)) | (plainly & (direction == FIRST_SEEN))),
    )


def _is_reply(candidates: Candidates, source: np.ndarray, destination: np.ndarray) -> np.ndarray:
    reply = (source < destination) & (candidates.port > 0)

    # NTP may use one port at both ends. Its servers tend to have public or low addresses.
    same = np.flatnonzero((candidates.port == _NTP) & (candidates.src_port == _NTP))
    if len(same):
        host, peer = candidates.host[same], candidates.peer[same]
        lower = np.where(host[:, 0] == peer[:, 0], host[:, 1] < peer[:, 1], host[:, 0] < peer[:, 0])
        private_host, private_peer = _within(host, PRIVATE), _within(peer, PRIVATE)
        reply[same] = np.where(private_host == private_peer, lower, private_peer)

    # Flags outrank ports: a scan may come from port 53, and a closed port of any number answers it.
    flags = np.where((candidates.proto == TCP) & (candidates.tcp_flags > 0), candidates.tcp_flags & 63, ACK)
    plain_client = (destination <= _LAST_SERVICE_RANK) & (candidates.src_port >= _FIRST_EPHEMERAL)
    reply |= (flags & ~ACK == RST) | ((flags == SYN | ACK) & ~plain_client)
    reply &= (flags & ACK > 0) | (flags == RST)

    reply |= (candidates.proto == ICMP) & _ICMP_REPLIES[candidates.icmp_type]
    reply |= (candidates.proto == ICMPV6) & _ICMPV6_REPLIES[candidates.icmp_type]
    return reply & ~_within(candidates.peer, _GROUPS)


def _within(addresses: np.ndarray, networks: tuple[str, ...]) -> np.ndarray:
    inside = np.zeros(len(addresses), np.bool_)
    for hi, lo, mask_hi, mask_lo in map(_NETWORKS.__getitem__, networks):
        inside |= (addresses[:, 0] & mask_hi == hi) & (addresses[:, 1] & mask_lo == lo)
    return inside


def _turn(candidates: Candidates, rows: np.ndarray) -> None:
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
