"""How the sources of indicators fare."""

from typing import NamedTuple


class SourceStatus(NamedTuple):
    name: str
    indicators: int
    loaded: float  # when it last answered well, in seconds since 1970; 0 for never
    problem: str | None  # why its last reading failed
