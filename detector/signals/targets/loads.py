"""What one record adds to the load on a home host. A flow is a load of 1, and so are 40 unwanted packets."""

from typing import Any

import numpy as np

from stream_features.flows import REFUSED, SECOND
from stream_features.formats.protocols import FIN, ICMP, ICMPV6, PSH, SYN, TCP
from stream_features.kernels import inline, inner, record
from stream_features.services import port_of, proto_of

WINDOW = 10 * SECOND

# The lanes, each with its own habit. The last two hold one-way records that may be replies or
# acknowledgements, so what the host sends is set against them.
CALLS, FAILED, STRAY_TCP, STRAY = range(4)
LANES = 4

# A record's manner is one number: these bits, then a byte of TCP flags or ICMP type, then its sampling.
ONE_WAY, RUNNING = 1, 2
FLAGS_AT, SAMPLING_AT = 8, 16

# What a flow to a login service looks like.
NO_LOGIN, ATTEMPT, SESSION = range(3)

LOAD = record(
    lanes=("f8", LANES),
    credit=("f8", LANES),
    target_hi="u8",
    target_lo="u8",
    source_hi="u8",
    source_lo="u8",
    packets="i8",
    size="i8",  # bytes
    proto="i8",
    port="i8",  # the target's
    src_port="i8",
    flags="i8",
    backwards="?",  # the sensor took the target for the client, though it sent nothing
)

_PACKETS_A_FLOW = 40
_BARE_FLOW, _BARE_PACKET, _BARE_TRIES = 120, 80, 3  # bytes, bytes and packets
_INSIDE = 0.1  # of a home host's failed flow. Every client retries when a server is down.
_UDP_CREDIT, _TCP_CREDIT = 10, 1.5  # packets that may come for each one sent
_HTTPS = 443

# How much an attempt counts, by port. Mail clients log in every few minutes, and from anywhere.
_LOGINS = np.zeros(6000, np.float32)
_LOGINS[[21, 22, 23, 445, 1433, 2222, 3306, 3389, 5432, 5900, 5985, 5986]] = 1
_LOGINS[[110, 143, 465, 587, 993, 995]] = 0.2
_LONGEST_ATTEMPT, _LARGEST_ATTEMPT = 120 * SECOND, 30_000
_SHORTEST_PART = 30 * SECOND
_LONG_SESSION, _LIVE_SESSION, _LARGE_DOWNLOAD = 300 * SECOND, 5000, 1_000_000


@inline
def login_weight(service: int) -> float:
    port = port_of(service)
    return _LOGINS[port] if 0 <= port < len(_LOGINS) and proto_of(service) in (TCP, -1) else 0.0


@inner
def login_shape(flow: Any) -> int:
    """For a flow from outside to a login service. An attempt is answered, short and small."""
    sent, received = flow.sent + flow.sent_headers, flow.received + flow.received_headers
    if flow.outcome >= REFUSED or 0 <= sent <= _BARE_FLOW:
        return NO_LOGIN
    if received >= _LARGE_DOWNLOAD or (flow.duration >= _LONG_SESSION and not 0 <= sent < _LIVE_SESSION):
        return SESSION
    brief = flow.duration <= _LONGEST_ATTEMPT and max(sent, received) <= _LARGEST_ATTEMPT
    return ATTEMPT if brief and not 0 <= flow.packets <= 2 else NO_LOGIN


@inline
def is_whole(flow: Any, manner: int) -> bool:
    """Whether a short record may be all of its flow. An idle session's parts are short and small too."""
    if manner & RUNNING or manner >> SAMPLING_AT > 1:
        return False
    flags = manner >> FLAGS_AT & 63
    return not manner & ONE_WAY or (flags & SYN > 0 if flags else flow.duration < _SHORTEST_PART)


@inline
def is_backwards(flow: Any) -> bool:
    """Whether its host sent nothing. Some sensors take whoever has the service's port for the server."""
    if flow.received <= 0 or flow.packets > 0 or flow.sent + flow.sent_headers > 0:
        return False
    # Where bytes are only payload, a server that speaks first looks the same.
    return flow.packets == 0 or flow.sent < 0 or proto_of(flow.service) != TCP or flow.received <= _BARE_FLOW


@inline
def _serves(port: int, other: int) -> bool:
    return 0 < port < 1024 <= other or 0 < port < 32768 <= other


@inner
def weigh(flow: Any, manner: int, load: Any) -> bool:
    """Fills `load`, and says whether it has any. The flow has at least one end at home."""
    scale, backwards = max(manner >> SAMPLING_AT, 1), is_backwards(flow)
    one_way = manner & ONE_WAY or backwards or (scale > 1 and flow.received <= 0)
    from_home, to_home = (flow.peer_home, flow.home) if backwards else (flow.home, flow.peer_home)
    if from_home and not one_way and (flow.outcome < REFUSED or not to_home):
        return False
    load.backwards, load.proto, load.flags = backwards, proto_of(flow.service), manner >> FLAGS_AT & 255
    port, src_port = port_of(flow.service), np.int64(flow.src_port)
    load.port, load.src_port = (src_port, port) if backwards else (port, src_port)
    if to_home == backwards:
        load.target_hi, load.target_lo = flow.host_hi, flow.host_lo
        load.source_hi, load.source_lo = flow.peer_hi, flow.peer_lo
    else:
        load.target_hi, load.target_lo = flow.peer_hi, flow.peer_lo
        load.source_hi, load.source_lo = flow.host_hi, flow.host_lo
    load.size = flow.received if backwards else flow.sent + flow.sent_headers
    load.packets = flow.packets if flow.packets > 0 else max(load.size // 1000, scale)
    for lane in range(LANES):
        load.lanes[lane] = load.credit[lane] = 0
    share = WINDOW / max(flow.duration, WINDOW)  # of a long flow, only a window's worth
    by_packets = max(load.packets / _PACKETS_A_FLOW, 1.0) * share
    if not to_home:
        return _credit(load, by_packets, share)
    if one_way:
        _sort_one_way(load, scale, by_packets, share)
    elif _is_unwanted(flow, load):
        load.lanes[FAILED] = by_packets
    else:
        load.lanes[CALLS] = share
    if from_home:
        load.lanes[CALLS] = load.lanes[STRAY_TCP] = load.lanes[STRAY] = 0
        load.lanes[FAILED] *= _INSIDE / scale
    return load.lanes[CALLS] + load.lanes[FAILED] + load.lanes[STRAY_TCP] + load.lanes[STRAY] > 0


@inline
def _is_unwanted(flow: Any, load: Any) -> bool:
    if load.proto == TCP:
        return flow.outcome >= REFUSED or 0 <= load.size <= _BARE_FLOW
    return flow.outcome >= REFUSED or 0 <= 20 * flow.received < load.size


@inline
def _sort_one_way(load: Any, scale: int, by_packets: float, share: float) -> None:
    flags, reply = load.flags & 63, _serves(load.src_port, load.port)
    # Behind NAT a client's port may be as low as that of RDP or a database.
    login = load.proto == TCP and 0 <= load.port < len(_LOGINS) and _LOGINS[load.port] > 0 and not reply
    calls = _serves(load.port, load.src_port) or login or _is_echo(load)
    # Downloads have far more packets than most floods, and a sensor may not see what asks for them.
    stray = share if load.src_port == _HTTPS else by_packets
    if load.proto != TCP:
        load.lanes[STRAY] = stray
    elif flags & (PSH | FIN) or load.size > _BARE_PACKET * load.packets:
        pass
    elif flags == SYN or (not flags and not reply and scale == 1 and load.packets <= _BARE_TRIES):
        load.lanes[FAILED], calls = by_packets, False
    else:
        load.lanes[STRAY_TCP] = stray
    load.lanes[CALLS] = share * calls


@inline
def _is_echo(load: Any) -> bool:
    return (load.proto == ICMP and load.flags == 8) or (load.proto == ICMPV6 and load.flags == 128)


@inline
def _credit(load: Any, by_packets: float, share: float) -> bool:
    """What a home host sends asks for something back, unless it only refuses or accepts a call."""
    asks = load.flags & 63 == SYN or (not load.flags and _serves(load.port, load.src_port))
    if load.proto == TCP and (asks or load.flags & PSH or load.size > _BARE_PACKET * load.packets):
        load.credit[STRAY_TCP] = _TCP_CREDIT * by_packets
    elif load.proto != TCP and (load.proto not in (ICMP, ICMPV6) or _is_echo(load)):
        load.credit[STRAY] = max(_UDP_CREDIT * load.packets / _PACKETS_A_FLOW, 1.0) * share
    else:
        return False
    return True
