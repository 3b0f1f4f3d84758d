"""What an incident says of its own part in a story."""

from datetime import datetime
from typing import Literal

from msgspec import Struct


class Tie(Struct, frozen=True, kw_only=True):
    """Why an incident belongs with another."""

    # The other host reached this one; they share a controller; they began the same thing; it is this host.
    kind: Literal["reached", "controller", "together", "host"]
    incident: str  # the other one
    host: str  # likewise
    what: str = ""  # the service, the controller, or the thing that both did
    at: datetime  # when this host began what ties it
    since: datetime  # when the other did


class Part(Struct, frozen=True, kw_only=True):
    began: dict[str, datetime]  # by kind of reason
    ties: list[Tie]  # one of each kind at most; a story's first incident may have none
