"""A service, (protocol, destination port), as one number.

A service's window is kept apart for home peers, so that browsing does not hide a sweep of the intranet.
"""

from stream_features.formats.protocols import PROTOCOL_NAMES
from stream_features.kernels import inline

ALL_SERVICES = 0xFFFFFFFF  # what a host's own window is keyed by
INSIDE = 1 << 26  # set where the peer is a home host
UPDATE_SHARING = 7680  # the TCP port on which Windows tries other PCs for its updates
_PORT_BITS = 17
_NUMBERS = {name: number for number, name in PROTOCOL_NAMES.items()}


@inline
def service_code(proto: int, port: int) -> int:
    """-1 stands for a protocol or port that the sensor does not give."""
    return (proto + 1) << _PORT_BITS | (port + 1)


@inline
def port_of(service: int) -> int:
    return (service & ((1 << _PORT_BITS) - 1)) - 1


@inline
def proto_of(service: int) -> int:
    return (service % INSIDE >> _PORT_BITS) - 1


def protocol_name(number: int) -> str:
    return PROTOCOL_NAMES.get(number, str(number))


def split_service(service: int) -> tuple[str | None, int | None]:
    proto, port = proto_of(service), port_of(service)
    return (protocol_name(proto) if proto >= 0 else None, port if port >= 0 else None)


def join_service(proto: str | None, port: int | None, inside: bool = False) -> int:
    number = -1 if proto is None else _NUMBERS[proto] if proto in _NUMBERS else int(proto)
    return service_code(number, -1 if port is None else port) | INSIDE * inside


def service_text(service: int) -> str:
    """Such as "tcp/445" or "icmp"; empty where the sensor gives neither part."""
    proto, port = split_service(service)
    return (proto or "") if port is None else f"{proto}/{port}" if proto else f"port {port}"
