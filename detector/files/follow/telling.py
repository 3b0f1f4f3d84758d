"""What a round has for the outputs and the receivers. It is committed first, and then told."""

import logging
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import polars as pl

from detector.config.feed import FeedSettings
from detector.engine.events import to_ndjson
from detector.feed import alert, encode
from detector.files.follow.appended import Addition, Appended
from detector.files.notices import Notices
from detector.records.incident import Change, Incident

log = logging.getLogger(__name__)


class News(msgspec.Struct):
    at: float = 0
    additions: dict[str, Addition] = {}  # by the output's flag
    incidents: list[Incident] = []

    def __bool__(self) -> bool:
        return bool(self.additions or self.incidents)


class Teller:
    def __init__(self, outputs: Mapping[str, Path], feed: FeedSettings, notices: Notices | None) -> None:
        self._outputs = {name: Appended(path) for name, path in outputs.items()}
        self._feed, self._notices = feed, notices

    def prepare(self, tables: Mapping[str, pl.DataFrame], changes: Sequence[Change]) -> News:
        feed, contents = self._feed, {}
        for name in self._outputs:
            if name == "incidents":
                announced = (change.incident for change in changes if change.announce)
                contents[name] = b"".join(
                    encode(each, feed.format, feed.console_url) + b"\n" for each in announced
                )
            elif name in tables and tables[name].height:
                contents[name] = to_ndjson(tables[name])
        additions = {name: self._outputs[name].plan(content) for name, content in contents.items() if content}
        return News(time.time(), additions, [change.incident for change in changes if self._notices])

    def tell(self, news: News) -> None:
        """Takes out of `news` what has been told, so that one which fails may be tried again."""
        if self._notices and news.incidents:
            self._notices.add(news.incidents, news.at)
        news.incidents = []
        for name, addition in list(news.additions.items()):
            if addition.inode:
                addition.write()
            elif name in self._outputs:
                self._outputs[name].pour(addition)
            del news.additions[name]


def log_changes(changes: Sequence[Change]) -> None:
    for incident in (change.incident for change in changes if change.announce):
        facts = {
            "incident": alert.alert_id(incident),
            "status": incident.status,
            "severity": incident.severity,
        }
        log.info("incident", extra=facts | {"summary": incident.summary})
