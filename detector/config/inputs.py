"""How input is read."""

from detector.config.section import Section


class InputSettings(Section):
    pass
