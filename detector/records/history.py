"""What the history answers."""

from datetime import datetime

from msgspec import Struct

from detector.records.incident import Owner


class LookupRow(Struct, kw_only=True):
    """One link's totals. With no `peer`, the host only asked DNS for the name."""

    host: str
    site: str | None = None
    peer: str | None
    peer_name: str | None = None  # the latest
    proto: str | None
    port: int | None
    first_seen: datetime
    last_seen: datetime
    flows: int
    bytes_sent: int | None  # by the host; null where the sensor does not say
    bytes_received: int | None
    lookups: int = 0
    matched: str  # the term that found it


class Searched(Struct, kw_only=True):
    """What an answer covers. The times are null while the history is empty."""

    terms: list[str]
    since: datetime | None
    until: datetime | None


class Links(Struct, kw_only=True):
    """The first few of `total` links."""

    rows: list[LookupRow]
    total: int
    hosts: int
    peers: int


class Lookup(Links, kw_only=True):
    searched: Searched


class Hour(Struct, kw_only=True):
    start: datetime
    flows: int
    bytes: int  # both ways


class Service(Struct, kw_only=True):
    proto: str | None
    port: int | None
    offered: bool  # others called it there; otherwise it called others
    others: int  # how many
    flows: int
    bytes: int
    first_seen: datetime


class Profile(Struct, kw_only=True):
    """All that the history knows of an address, a network or a domain."""

    searched: Searched
    first_seen: datetime | None = None
    last_seen: datetime | None = None
    hours: list[Hour]  # those with traffic
    called: Links  # that it began
    callers: Links  # that others began
    services: list[Service]
    new_since: datetime | None = None
    new: Links  # first seen after `new_since`
    owners: dict[str, Owner] = {}  # of the addresses above, by the MMDB files in the settings
