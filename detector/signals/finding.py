"""What a signal has to say of one host."""

from typing import Any

from msgspec import Struct

from detector.records.incident import Count, Reason, Role, SampleFlow, TrailPoint
from detector.records.times import to_datetime
from stream_features.flows import SECOND
from stream_features.kernels import inline
from stream_features.services import protocol_name

_MOST_LAG = 3600 * SECOND
NETWORK = 0  # the host key of what concerns no one host

# What a table's row needs, so that `Context.host` can name its host.
HOST_FIELDS = {"host": "u8", "host_hi": "u8", "host_lo": "u8", "site": "u4", "home": "?"}


@inline
def note_host(row: Any, flow: Any) -> None:
    row.host, row.host_hi, row.host_lo = flow.host, flow.host_hi, flow.host_lo
    row.site, row.home = flow.site, flow.home


@inline
def time_of(flow: Any) -> int:
    """For an analyst's timeline. On a quiet network the stream's time lags by minutes, until flows agree."""
    return flow["start"] if 0 < flow["start"] - flow["now"] <= _MOST_LAG else flow["now"]


class Host(Struct, frozen=True, gc=False):
    key: int
    address: str
    site: str | None
    home: bool
    role: Role = "source"  # a target has a key of its own, and so incidents of its own
    # The shard fills these in, from DHCP.
    name: str | None = None
    machine: str | None = None


class Finding(Struct, kw_only=True, omit_defaults=True, gc=False):
    """It replaces the signal's earlier finding with the same host, `topic` and `began`.

    A host's findings of different kinds add up, and a sum of 1 opens an incident at sensitivity 1.
    """

    host: Host
    topic: int  # the signal's own key for what it is about
    began: int = 0  # by the clock, where one topic can start afresh
    weight: float
    until: int  # by the clock: from then on it keeps no incident open, unless it is given again
    reasons: list[Reason]  # strongest first, their shares summing to 1; none means "as before"
    first_seen: int
    last_seen: int
    found_at: int = 0  # the time, if that is long after its flows: its incident is then news all the same
    flows: int
    peers: list[Count] = []
    ports: list[Count] = []
    samples: list[SampleFlow] = []  # the incident keeps the latest few of all that it was given
    trail: list[TrailPoint] = []  # likewise
    news: int = 0  # raise it where the reasons may tell of a new behaviour, which the SOC then hears of
    rule: int = 0  # the `rule_key` of a suppression that muted its flows as they came
    alone: str | None = None  # it is an incident by itself, with this id, whatever its weight
    signal: str = ""  # filled in by the shard

    @property
    def identity(self) -> tuple[str, int, int]:
        return self.signal, self.topic, self.began


def sample_of(flow: dict[str, Any]) -> SampleFlow:
    """From `batch.flows.row(row, named=True)`."""
    fields: dict[str, Any] = {
        name: flow.get(name) for name in SampleFlow.__struct_fields__ if name not in ("ts", "proto")
    }
    proto = None if flow["proto"] is None else protocol_name(flow["proto"])
    return SampleFlow(ts=to_datetime(flow["start"]), proto=proto, **fields)
