"""A row of `rhowatch hunt`."""

from datetime import datetime

from msgspec import Struct


class HuntRow(Struct, kw_only=True):
    """One link from a home host to an outside peer."""

    host: str
    host_name: str | None = None  # from its DHCP lease
    site: str | None = None
    machine: str | None = None  # as in an incident
    peer: str
    peer_name: str | None = None
    domain: str | None = None  # as in a reason: what an answer for it would hold for
    proto: str | None  # with the port, the commonest of late
    port: int | None
    first_seen: datetime
    last_seen: datetime
    flows: int
    bytes_sent: int | None  # null where the sensor does not say
    bytes_received: int | None
    score: float  # in doublings of suspicion; 0 raises an incident at sensitivity 1
    why: str
