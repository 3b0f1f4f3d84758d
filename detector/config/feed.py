"""The SOC feed and its delivery."""

from detector.config.section import Section


class FeedSettings(Section):
    pass
