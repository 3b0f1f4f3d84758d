"""Harmless traffic that looks like an attack the moment it starts, and the ceilings that it gets.

A sweep has many peers on one port, a port scan many ports of one peer, and most flows of either fail.
- A swarm, as in calls and file sharing, has a port for each peer.
- Transfers, as in passive FTP, have a port each, and all are answered.
- A pool, as of time servers, has a few dozen outside peers on one UDP port, and all answer.
- Retries, as while a server is down, all fail and go to one port of a few home peers or resolvers.
- A stream, as of a radio, fetches one large piece after another, like clockwork.
"""

import math
from typing import Any

from detector.signals.density.habits import SEVERAL
from detector.signals.density.levels import BITS, ENTROPY, MOST_REGULAR, PEERS, from_plain
from detector.signals.links.routine import is_public_resolver
from stream_features.flows import REFUSED
from stream_features.formats.protocols import UDP
from stream_features.kernels import inline
from stream_features.services import port_of, proto_of
from stream_features.window import HOST_VIEW, SERVICE_VIEW

SWARM = tuple(from_plain(flows=600, bits=9, regularity=0, peers=500, sent=0).tolist())
TRANSFERS = tuple(from_plain(flows=1200, bits=11, regularity=0, peers=1, sent=0).tolist())
POOL = tuple(from_plain(flows=600, bits=6, regularity=MOST_REGULAR, peers=64, sent=0).tolist())
RETRIES = tuple(from_plain(flows=1800, bits=0, regularity=MOST_REGULAR, peers=1, sent=0).tolist())
STREAM = tuple(from_plain(flows=1, bits=0, regularity=MOST_REGULAR, peers=1, sent=0).tolist())

_NEARLY_ALL = 80  # of a window's `answered`
_DNS = 53
_LEAST_BITS = 3.0
_THREE_PEERS = 1.6  # bits
_SHORTEST_RETRY = 1 / 3  # seconds, on average
_HANDSHAKE = 600  # bytes: a first packet with all its repeats
_MOST_PORTS_A_PEER = 3.0
_LEAST_PIECE = 32_000  # bytes
_FIRST_UNPRIVILEGED = 1024
_FIRST_DYNAMIC = 49152  # from here on IANA assigns no service, so there is none to sweep for


@inline
def has_swarm_shape(bits: Any, peers: Any) -> Any:
    return (bits >= _LEAST_BITS) & (2.0**bits <= _MOST_PORTS_A_PEER * peers)


@inline
def is_in_swarm(features: Any, flow: Any, view: int) -> bool:
    """Whether the swarm's ceiling holds for this flow's window. `features` has a record for each view."""
    shaped = has_swarm_shape(features[HOST_VIEW].entropy, features[HOST_VIEW].endpoints)
    if view == HOST_VIEW:
        # Trying a new port of a home peer is probing, whatever else the host does.
        return shaped and (not flow.peer_home or features[SERVICE_VIEW].flows > SEVERAL - 0.5)
    if flow.peer_home or features[SERVICE_VIEW].answered < -_NEARLY_ALL:
        return False
    return port_of(flow.service) >= (_FIRST_UNPRIVILEGED if shaped else _FIRST_DYNAMIC)


@inline
def is_in_transfers(window: Any, view: int) -> bool:
    return view == HOST_VIEW and window.answered > _NEARLY_ALL and window.entropy >= _LEAST_BITS


@inline
def is_in_pool(window: Any, flow: Any, view: int) -> bool:
    outside_udp = not flow.peer_home and proto_of(flow.service) == UDP and port_of(flow.service) != _DNS
    return view == SERVICE_VIEW and flow.home and outside_udp and window.answered > _NEARLY_ALL


@inline
def is_in_stream(flow: Any) -> bool:
    """By the bytes as logged, on which all sensors agree."""
    sent = flow.sent + flow.sent_headers
    return flow.home and not flow.peer_home and flow.received >= max(_LEAST_PIECE, 10 * sent)


@inline
def is_retry(window: Any, flow: Any, view: int) -> bool:
    """Where the sensor counts no replies, a small flow only seems to fail."""
    failed = flow.outcome >= REFUSED and flow.received >= 0 and flow.sent <= _HANDSHAKE
    is_patient = window.entropy <= _THREE_PEERS and window.mean_gap >= _SHORTEST_RETRY
    if not (view == SERVICE_VIEW and failed and flow.home and is_patient):
        return False
    return flow.peer_home or is_public_resolver(flow.peer_hi, flow.peer_lo)


@inline
def habit_of_entropy(habit: Any, peers: float) -> float:
    """In a host's window. Ports that it used in a swarm excuse only as many as its peers now account for."""
    if has_swarm_shape(habit[ENTROPY] * BITS, math.exp(habit[PEERS])):
        return min(habit[ENTROPY], math.log2(_MOST_PORTS_A_PEER * max(peers, 1)) / BITS)
    return habit[ENTROPY]
