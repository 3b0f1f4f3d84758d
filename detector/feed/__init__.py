"""The SOC feed: an incident as our own JSON, an ECS alert or an OCSF Detection Finding."""

import msgspec

from detector.config.feed import FeedFormat
from detector.feed import alert
from detector.feed.ecs import to_ecs
from detector.feed.ocsf import to_ocsf
from detector.records import incident as records


class Incident(records.Incident, kw_only=True):
    """An incident, with what its reader needs to go on from it."""

    next_steps: list[str] = []
    console_url: str | None = None  # its page, where feed.console_url is set


def encode(incident: records.Incident, format: FeedFormat = "json", console_url: object = None) -> bytes:
    """One line of JSON, without the line end."""
    steps, link = alert.next_steps(incident), alert.link(incident, console_url)
    if format == "json":
        fields = msgspec.structs.asdict(incident)
        return msgspec.json.encode(Incident(**fields, next_steps=steps, console_url=link))
    if format == "ecs":
        record = to_ecs(incident)
        record["event"]["url"], record["rhowatch"]["next_steps"] = link, steps
    else:
        record = to_ocsf(incident)
        record["finding_info"]["src_url"], record["remediation"] = link, {"desc": "\n".join(steps)}
    return msgspec.json.encode(_without_gaps(record))


def _without_gaps(value: object) -> object:
    """Both standards leave out what is not known, where our own record says null."""
    if isinstance(value, list):
        return [_without_gaps(item) for item in value]
    if isinstance(value, dict):
        members = {name: _without_gaps(member) for name, member in value.items()}
        return {name: member for name, member in members.items() if member not in (None, [], {})}
    return value
