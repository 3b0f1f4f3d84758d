"""What a source hands to the store."""

from typing import Literal

from msgspec import Struct

from detector.records.commands import Command, StoryVerdict, Suppress, Verdict
from detector.records.incident import Incident
from detector.records.status import EngineStatus


class Entry(Struct, omit_defaults=True):
    """A line of the audit trail."""

    command: Command
    # "sent": the engine has not yet taken it. "lost": the source no longer holds it.
    # "overruled": a later verdict answers the same opening.
    state: Literal["sent", "accepted", "expired", "undone", "lost", "overruled"]
    target: Command | None = None  # what an undo takes back

    @property
    def undoable(self) -> bool:
        return isinstance(self.command, Suppress | Verdict | StoryVerdict) and self.state in (
            "sent",
            "accepted",
            "overruled",
        )


class Reported(Struct):
    status: EngineStatus
    at: float  # seconds since 1970


class AllCommands(Struct):
    """The source held these and no others, when it was asked."""

    ids: set[str]
    asked_at: float


class AllIncidents(Struct):
    """The source holds these and no others."""

    ids: set[str]


Item = Incident | Command | Entry | Reported | AllCommands | AllIncidents  # an Entry still waits
