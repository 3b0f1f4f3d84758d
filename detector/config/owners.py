"""Who owns an address, and where it is."""

from pathlib import Path

from detector.config.section import Section


class OwnerSettings(Section):
    mmdb: list[Path] = []
    """MMDB files with network owners or countries. For each fact, the first file that has it counts."""
