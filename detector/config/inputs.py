"""How input is read."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from detector.config.section import Section

if TYPE_CHECKING:
    from stream_features.formats import ReadOptions


class SourceSettings(Section):
    format: str | None = None
    """The input's format. By default it is recognised from the content."""
    timezone: str | None = None
    """The zone of times that name none, such as Europe/Prague. By default UTC, with a note."""
    columns: dict[str, int | str] = {}
    """For each field, its column's name, its dotted JSON key, or its column's number counted from 1."""
    header: list[str] = []
    """The names of the columns, for rows that come without a header."""
    date_order: Literal["dmy", "mdy"] | None = None
    """Whether 01/02/2024 starts with the day or the month. By default the content has to show it."""
    year: int | None = Field(default=None, ge=1980, le=2080)
    """The year of dates that have none."""
    time_format: str | None = None
    """A strptime format, for times in a spelling that is not recognised."""
    duration_unit: Literal["s", "ms", "us", "ns"] | None = None
    """The unit of durations. By default the format's own, and seconds in a mapped table."""
    one_way: bool | None = None
    """Whether each direction of a flow has its own record. By default as the format has it."""
    sampling_rate: int = Field(default=1, ge=1, le=1 << 32)
    """One packet in how many was sampled, for records that do not say."""
    delta_reports: bool = False
    """Whether Packetbeat's interim reports count only what is new, and so are no running totals."""
    site: str | None = Field(default=None, min_length=1, max_length=64)
    """The site of flows that name none."""


class InputSettings(SourceSettings):
    topics: dict[str, SourceSettings] = {}
    """For a Kafka topic, the settings that differ from those above."""

    def options(self, topic: str | None = None) -> "ReadOptions":
        from stream_features.formats import ReadOptions

        values = self.model_dump(exclude={"topics"})
        if topic in self.topics:
            values |= self.topics[topic].model_dump(exclude_unset=True)
        return ReadOptions(**values)
