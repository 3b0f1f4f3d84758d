"""What a user may say about input that its content does not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class ReadOptions:
    """The fields are the `[input]` settings of the same names, which docs/formats.md describes."""

    format: str | None = None
    timezone: str | None = None
    columns: Mapping[str, str | int] = field(default_factory=dict)
    header: Sequence[str] = ()
    date_order: Literal["dmy", "mdy"] | None = None
    year: int | None = None
    time_format: str | None = None
    duration_unit: Literal["s", "ms", "us", "ns"] | None = None
    one_way: bool | None = None
    sampling_rate: int = 1
    delta_reports: bool = False
    site: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "format", self.format and self.format.strip().lower())
