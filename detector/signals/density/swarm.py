"""Peer-to-peer programs, such as calls and file sharing, reach hundreds of peers the moment they start.

Their shape is not a scan's: a sweep has many peers on one port, a port scan many ports of one peer, and a
swarm a port for each peer. A host that shows this shape gets a swarm's ceiling.
"""

import math
from typing import Any

from detector.signals.density.habits import SEVERAL
from detector.signals.density.levels import BITS, ENTROPY, PEERS, from_plain
from stream_features.kernels import inline
from stream_features.services import port_of
from stream_features.window import HOST_VIEW, SERVICE_VIEW

SWARM = tuple(from_plain(flows=600, bits=9, regularity=0, peers=500, sent=0).tolist())

_LEAST_BITS = 3.0
_MOST_PORTS_A_PEER = 3.0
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
    return not flow.peer_home and port_of(flow.service) >= (_FIRST_UNPRIVILEGED if shaped else _FIRST_DYNAMIC)


@inline
def habit_of_entropy(habit: Any, peers: float) -> float:
    """In a host's window. Ports that it used in a swarm excuse only as many as its peers now account for."""
    if has_swarm_shape(habit[ENTROPY] * BITS, math.exp(habit[PEERS])):
        return min(habit[ENTROPY], math.log2(_MOST_PORTS_A_PEER * max(peers, 1)) / BITS)
    return habit[ENTROPY]
