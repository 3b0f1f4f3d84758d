"""What shards tell of their incidents, and what all then know. Times are flows', in microseconds."""

from msgspec import Struct

from detector.records.ties import Tie

MINUTE = 60_000_000
HOUR = 60 * MINUTE


class Deed(Struct, frozen=True, array_like=True, gc=False):
    """One thing that a host did, and what it could have in common with another's."""

    kind: str
    service: str
    peer: str  # empty where it is about many
    began: int
    until: int  # rounded up, so that a deed that goes on is seldom news
    domain: str = ""  # of the peer's name; under a popular domain, the whole name
    inside: bool = False
    new_peer: bool = False  # its network was not in use before
    rare_peer: bool = False  # few hosts use its network


class Note(Struct, frozen=True, array_like=True, gc=False):
    """An open incident. One that an analyst has set aside has no deeds."""

    incident: str
    opening: int
    opened: int
    host: str
    site: str | None
    home: bool
    deeds: tuple[Deed, ...]
    invited: Tie | None = None  # by which it took a story's id as it opened


class Reach(Struct, frozen=True, array_like=True, gc=False):
    """An incident's host got into a peer, or was trying to."""

    incident: str
    site: str | None
    peer: str
    service: str
    began: int
    until: int


class Notes(Struct, frozen=True, omit_defaults=True, gc=False):
    """One shard's news of one epoch."""

    notes: list[Note] = []
    reaches: list[Reach] = []


class Member(Struct, frozen=True, array_like=True, gc=False):
    note: Note
    heard: int  # by the clock
    story: str | None = None
    ties: tuple[Tie, ...] = ()


class StoredStories(Struct, frozen=True, omit_defaults=True, gc=False):
    members: dict[str, Member] = {}  # by incident, whether in a story or not
    reaches: list[Reach] = []  # oldest first
    changed: list[str] = []  # the members whose story or ties are new in this epoch
    swept: int = 0  # by the clock: when the old were last forgotten
