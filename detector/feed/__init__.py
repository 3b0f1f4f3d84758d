"""The SOC feed: an incident as our own JSON, an ECS alert or an OCSF Detection Finding."""

import msgspec

from detector.config.feed import FeedFormat
from detector.feed.ecs import to_ecs
from detector.feed.ocsf import to_ocsf
from detector.records.incident import Incident


def encode(incident: Incident, format: FeedFormat = "json") -> bytes:
    """One line of JSON, without the line end."""
    if format == "json":
        return msgspec.json.encode(incident)
    return msgspec.json.encode(_without_gaps({"ecs": to_ecs, "ocsf": to_ocsf}[format](incident)))


def _without_gaps(value: object) -> object:
    """Both standards leave out what is not known, where our own record says null."""
    if isinstance(value, list):
        return [_without_gaps(item) for item in value]
    if isinstance(value, dict):
        members = {name: _without_gaps(member) for name, member in value.items()}
        return {name: member for name, member in members.items() if member not in (None, [], {})}
    return value
