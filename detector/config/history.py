"""The history: who talked to whom, hour by hour."""

from pathlib import Path

from pydantic import Field

from detector.config.section import Section


class HistorySettings(Section):
    days: int = Field(default=30, ge=0, le=3650)
    """How many days of traffic are kept, besides the current one. 0 keeps nothing."""
    disk_mb: int = Field(default=4096, ge=64, le=2**30)
    """The most that its files take. Past that, the oldest go early."""
    folder: Path | None = None
    """For Kafka: where the console and `lookup` keep their copy of the topic."""
