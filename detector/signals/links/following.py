"""When a link follows a name rather than an address."""

from typing import Any

import numpy as np

from detector.signals.links.routine import DNS, NTP, is_public_resolver
from stream_features.domains import LOCAL, is_popular, owner_of
from stream_features.kernels import inline, inner
from stream_features.packing import CLAIMED, PROXIED
from stream_features.services import port_of

_PROXY_PORTS = (1080, 3128, 8080, 8118)  # where TLS to a home host is taken to pass through it


@inline
def is_relayed(flow: Any) -> bool:
    return flow.named == PROXIED or (
        flow.peer_home and flow.named == CLAIMED and port_of(flow.service) in _PROXY_PORTS
    )


@inner
def followed(flow: Any) -> np.uint64:
    """The hash of whoever owns a flow's name, or 0 where its address says more."""
    owner, none = owner_of(flow.name, flow.domain, flow.standing), np.uint64(0)
    if is_relayed(flow):
        return none if flow.domain and flow.standing & LOCAL else owner or flow.name
    # A forged name would hide the flow among real ones. Time and name service are judged server by server.
    is_forgeable = flow.named == CLAIMED and is_popular(flow.standing)
    is_routine = port_of(flow.service) in (NTP, DNS) or is_public_resolver(flow.peer_hi, flow.peer_lo)
    return none if flow.peer_home or is_forgeable or is_routine else owner


@inner
def note_name(link: Any, flow: Any, host_resolves: bool) -> None:
    link.addresses |= np.uint64(1) << (flow.peer >> np.uint64(58))
    link.name_votes = min(link.name_votes + (1 if flow.name == link.name else -1), 16)
    if link.name_votes <= 0:
        link.name, link.name_votes = flow.name, 1
    if flow.name == link.name:
        link.owner = owner_of(flow.name, flow.domain, flow.standing) or flow.name
        link.standing, link.named = flow.standing, flow.named
        link.peer_hi, link.peer_lo = flow.peer_hi, flow.peer_lo
        is_claim = flow.named == CLAIMED and is_popular(flow.standing) and not link.follows_name
        link.doubted = is_claim and host_resolves
