"""The story record: incidents that belong to one intrusion."""

import re
from datetime import datetime
from typing import Literal

from msgspec import Struct

from detector.records.incident import Severity, Word

STORY_ID = re.compile(r"s\d+-[0-9a-f]{16}")


class Step(Struct, kw_only=True):
    """One line of a story's timeline."""

    stage: str  # of an attack, such as "Lateral movement"
    kind: str  # of reason, or "reached"
    at: datetime
    incident: str  # of the first host that did it
    host: str
    text: str  # what that host did
    others: int = 0  # hosts that did the like, where they are too many for a line each


class Edge(Struct, frozen=True, kw_only=True):
    kind: Literal["reached", "together", "peer"]  # the first two lie between hosts
    source: str  # an address
    target: str  # an address, a name, or such as "14 more hosts"
    label: str


class Story(Struct, kw_only=True):
    id: str
    incidents: list[str]  # in the order in which they began, as are the hosts
    hosts: list[str]
    first_host: str
    severity: Severity  # of its worst incident
    summary: str
    status: Literal["open", "closed"]  # open while any of its incidents is
    verdict: Word | None  # that all its incidents have
    first_seen: datetime
    last_seen: datetime
    timeline: list[Step]  # in the order of the stages of an attack
    graph: list[Edge]


def story_id(incident: str, opening: int) -> str:
    """A story is named after the incident that was raised first."""
    return f"s{opening}-{incident}"


def founder_of(story: str) -> str:
    """That incident, which leads to the story even once it has merged into another."""
    return story.partition("-")[2]
