"""How flows are scored and incidents raised."""

import re
from datetime import UTC, date, datetime, time
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from detector.config.section import Section
from detector.records.kinds import KINDS
from stream_features.networks import parse_network


def _network(text: str) -> str:
    return str(parse_network(text))


def _domain(text: str) -> str:
    name = text.strip().lower().removeprefix("*").strip(".")
    name = name if name.isascii() else name.encode("idna").decode()
    if len(name) > 253 or not re.fullmatch(r"([\w-]{1,63}\.)*(?!\d+$)[\w-]{1,63}", name):
        raise ValueError("a domain is a name such as example.com; an address is a peer")
    return name


def _kind(name: str) -> str:
    if name not in KINDS:
        raise ValueError(f"a reason is one of {', '.join(KINDS)}")
    return name


def _end_of_day(value: Any) -> Any:
    if isinstance(value, str) and len(value) == len("2027-01-31"):
        value = date.fromisoformat(value)
    return datetime.combine(value, time.max) if type(value) is date else value


def _zoned(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


Network = Annotated[str, AfterValidator(_network)]
Expiry = Annotated[datetime, BeforeValidator(_end_of_day), AfterValidator(_zoned)]


class SuppressionRule(Section):
    """Mutes the flagged flows that match every field given."""

    host: Network | None = None
    """An address, or a network in CIDR form."""
    peer: Network | None = None
    """Likewise, for the destination."""
    domain: Annotated[str, AfterValidator(_domain)] | None = None
    """The peer's name, or one that it lies under."""
    site: str | None = Field(default=None, min_length=1)
    """Without it, the rule holds at every site."""
    port: int | None = Field(default=None, ge=0, le=65535)
    reason: Annotated[str, AfterValidator(_kind)] | None = None
    comment: str = ""
    expires: Expiry | None = None
    """UTC unless it says otherwise. A date means the end of that day."""

    @model_validator(mode="after")
    def _matches_something(self) -> Self:
        if (self.host, self.peer, self.domain, self.site, self.port, self.reason) == (None,) * 6:
            raise ValueError("a suppression needs a host, peer, domain, site, port or reason")
        return self


class DetectionSettings(Section):
    profile: Literal["default", "paper"] = "default"
    home: list[Network] = []
    """Your own networks. Without them: the sensor's marks, else the private ranges."""
    sensitivity: float = Field(default=1.0, ge=0.1, le=10)
    """2 raises an incident on half the evidence, 0.5 on twice as much."""
    window: float = Field(default=60, ge=1, le=3600)
    """Seconds in a host's window."""
    flag_rate: float = Field(default=0.01, gt=0, le=0.2)
    """The share of normal flows that ε aims to flag, with hosts weighted equally."""
    epsilon: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """ε, the radius within which reference points are counted. By default it is learned."""
    min_pts: int | None = Field(default=None, ge=1, le=1000)
    """MinPts: a flow with fewer reference points within ε is flagged. By default the profile's own."""
    index: Literal["exact", "pynndescent"] = "exact"
    shards: int = Field(default=8, ge=1, le=256)
    """The most cores or workers that can share the scoring. Fixed for the life of a state."""
    memory_mb: int = Field(default=2048, ge=32, le=65536)
    """The most that all shards together hold."""
    assets: Path | None = None
    """A CSV file with the columns address, name, role and criticality."""
    suppress: list[SuppressionRule] = []

    @classmethod
    def from_stored(cls, text: str | bytes) -> Self:
        """Settings that a state was written under. Those that no longer exist are dropped."""
        stored = msgspec.json.decode(text, type=dict[str, Any])
        return cls.model_validate({key: stored[key] for key in stored.keys() & cls.model_fields.keys()})
