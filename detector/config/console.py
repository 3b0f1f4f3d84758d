"""The triage page."""

from detector.config.section import Section


class ConsoleSettings(Section):
    pass
