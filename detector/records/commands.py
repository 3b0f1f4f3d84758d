"""What an analyst can tell the engine. Commands join the flows' log, so they replay like flows."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from detector.records.incident import Asset, Reason, Word


class BaseCommand(Struct, kw_only=True, tag_field="type"):
    id: str  # unique: a command seen twice acts once
    at: datetime | None = None
    author: str = ""
    comment: str = ""


class Suppress(BaseCommand, tag="suppress"):
    """Mutes the flagged flows that match every field given."""

    host: str | None = None  # an address or a network
    peer: str | None = None  # likewise
    domain: str | None = None  # the peer's name, or one that it lies under
    site: str | None = None
    port: int | None = None
    reason: str | None = None  # a kind
    expires: datetime | None = None  # compared with the flow's start


class Verdict(BaseCommand, tag="verdict"):
    """An analyst's word on one opening of an incident.

    What it teaches lasts until it is undone: `reasons` are excused if "expected", and never learned if a
    "threat". `scope` says where they are expected: of this host with the peers seen, of this host with any
    peer, or of every host of its site with the peers seen.
    """

    verdict: Word
    incident: str
    host: str
    site: str | None = None
    machine: str | None = None  # the incident's
    reasons: list[Reason] = []
    opening: int | None = None  # by default the current one
    scope: Literal["peers", "any_peer", "every_host"] = "peers"


class StoryVerdict(BaseCommand, tag="story_verdict"):
    """One word on the incidents of a story. Their verdicts have its id, so one undo takes back all."""

    verdict: Word
    story: str
    verdicts: list[Verdict]


class Undo(BaseCommand, tag="undo"):
    target: str  # the id of a suppression or a verdict


class Rebase(BaseCommand, tag="rebase"):
    """Acts on all that was learned: the reference, the ceilings and the habits."""

    action: Literal["freeze", "unfreeze", "reset", "import"]
    exported: bytes = b""  # for "import": the content of an exported file


class Configure(BaseCommand, tag="configure"):
    """From the router, when the settings have changed, so that a replay sees what the first run saw."""

    assets: dict[str, Asset] = {}  # by network


class PastContact(Struct, kw_only=True):
    host: str
    site: str | None
    machine: str | None = None  # as in an incident: the one that had the address then
    home: bool
    first_seen: int  # microseconds
    last_seen: int
    weight: float
    reason: Reason


class Recall(BaseCommand, tag="recall"):
    """From a driver: what the history holds of indicators that have just been listed."""

    contacts: list[PastContact]


Command = Suppress | Verdict | StoryVerdict | Undo | Rebase
Logged = Command | Configure | Recall
