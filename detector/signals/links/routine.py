"""What ordinary software does all day: the ports that it polls, and the shapes of NTP, DNS and STUN."""

from typing import Any

import numpy as np

from stream_features.flows import SECOND
from stream_features.formats.protocols import UDP
from stream_features.kernels import inline, mix
from stream_features.networks import PRIVATE, network_bits
from stream_features.packing import contains
from stream_features.services import port_of, proto_of

NTP, DNS, DNS_OVER_TLS = 123, 53, 853
STUN = (3478, 19302)  # the second is Google's

# Services that are meant to stay connected: IMAP, chat and push, VPNs, and telephones.
_STANDING_PORTS = (143, 993, 5222, 5223, 5228, 5269, 8883, 500, 1194, 4500, 51820, 5060, 5061)
# With the web, other mail and SSH.
_EVERYDAY_PORTS = (*_STANDING_PORTS, 80, 443, 25, 110, 465, 587, 995, 22)
# An NTP packet: its payload, that with a signature, and as sensors count it who include headers.
_NTP_SIZES = (48, 62, 68, 76, 90)
_NTP_BURST = 8  # packets
_NTP_POLL = 16 * SECOND  # the shortest
_BINDING = 200  # bytes of a STUN request or its answer
_QUERY = 320  # bytes: the longest name, with its headers and options

# Google, Cloudflare, Quad9 and OpenDNS. Nobody can run a controller on these.
_RESOLVERS = (
    "8.8.8.8 8.8.4.4 1.1.1.1 1.0.0.1 9.9.9.9 149.112.112.112 208.67.222.222 208.67.220.220 "
    "2001:4860:4860::8888 2001:4860:4860::8844 2606:4700:4700::1111 2606:4700:4700::1001 "
    "2620:fe::fe 2620:fe::9 2620:119:35::35 2620:119:53::53"
)
_PRIVATE_BITS = np.array([network_bits(network) for network in PRIVATE], np.uint64)
_RESOLVER_BITS = np.array([network_bits(address)[:2] for address in _RESOLVERS.split()], np.uint64)


@inline
def is_everyday(service: int) -> bool:
    """Also true of flows without a port, which say nothing either way."""
    return port_of(service) < 0 or port_of(service) in _EVERYDAY_PORTS


@inline
def is_standing(service: int) -> bool:
    return port_of(service) in _STANDING_PORTS


@inline
def is_public_resolver(hi: int, lo: int) -> bool:
    found = False
    for index in range(len(_RESOLVER_BITS)):
        found |= hi == _RESOLVER_BITS[index, 0] and lo == _RESOLVER_BITS[index, 1]
    return found


@inline
def is_private(hi: int, lo: int) -> bool:
    found = False
    for index in range(len(_PRIVATE_BITS)):
        found |= contains(_PRIVATE_BITS[index], hi, lo)
    return found


@inline
def is_well_formed(flow: Any) -> bool:
    """Whether a flow to the port of NTP, DNS or STUN has that protocol's sizes."""
    port = port_of(flow.service)
    if port in STUN and proto_of(flow.service) == UDP:
        most = _BINDING * (1 + max(flow.duration, 0) // SECOND)
        is_padded = (max(flow.sent, 0) | max(flow.received, 0)) % 2 == 0  # as are all headers
        return is_padded and max(flow.sent, flow.received) <= most
    if port == NTP:
        packets = _NTP_BURST + max(flow.duration, 0) // _NTP_POLL
        return _whole_packets(flow.sent, packets) and _whole_packets(flow.received, packets)
    return port == DNS_OVER_TLS or (
        port == DNS and flow.sent <= _QUERY * (1 + max(flow.duration, 0) // SECOND)
    )


@inline
def _whole_packets(size: int, most: int) -> bool:
    found = size < 0
    for packet in _NTP_SIZES:
        found |= size % packet == 0 and size <= packet * most
    return found


@inline
def is_unicast(hi: Any, lo: Any) -> bool:
    """False also for addresses that never leave the segment: unspecified, loopback and link-local."""
    if hi:
        return hi >> np.uint64(54) < 0xFE80 >> 6
    first: Any = np.int64(lo >> np.uint64(24)) & 0xFF
    return 0 < first < 224 and first != 127 and np.int64(lo >> np.uint64(16)) & 0xFFFF != 0xA9FE


@inline
def network_key(hi: np.uint64, lo: np.uint64) -> np.uint64:
    """Of the /24, or in IPv6 the /48."""
    return mix(hi >> np.uint64(16), np.uint64(0) if hi else lo >> np.uint64(8))
