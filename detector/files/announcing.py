"""Who hears of a run's incidents, and when: at its end, or as they come once its input proves to be live."""

import logging
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

from detector.config.feed import FeedSettings
from detector.files.outputs import PendingOutput, is_stream
from detector.records.incident import Change, Incident


class Announcer:
    """Use it as a context. Without `notify` no receiver hears anything."""

    def __init__(self, feed: FeedSettings, state: Path | None = None, notify: bool = False) -> None:
        self._feed, self._state = feed, state
        self._held, self._lock = ExitStack(), threading.Lock()
        self.output: PendingOutput | None = None
        self._is_live = False
        self._untold: dict[str, list[Incident]] = {}  # by id: as it last was while open, and as it is
        self._written: dict[str, Incident] = {}
        self._notices = None
        self.has_lost = False  # notices that no later run can send
        if notify and feed.has_receivers:
            from detector.files.notices import Notices  # only those who have receivers pay for aiohttp
            from detector.metrics import Metrics

            logging.getLogger("detector.feed").addHandler(logging.NullHandler())  # the summary tells of it
            self._metrics = Metrics()
            self._notices = Notices(feed, state, self._metrics)

    def __enter__(self) -> "Announcer":
        if self._notices:
            self._held.enter_context(self._notices)
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def go_live(self) -> None:
        with self._lock:
            self._is_live = True
            self._tell()

    def add(self, changes: Iterable[Change]) -> None:
        with self._lock:
            for change in changes:
                if change.announce or change.incident.id in self._untold or self._is_live:
                    self._hold(change.incident)
            if self._is_live:
                self._tell()

    def write(self, incidents: Sequence[Incident]) -> None:
        """The final states, less those that are out already."""
        with self._lock:
            self._is_live = False
            self._write([incident for incident in incidents if self._written.get(incident.id) != incident])

    def notify(self, incidents: Sequence[Incident]) -> list[str]:
        """Sends what is left, and returns what the user should know of it."""
        if not self._notices:
            return []
        with self._lock:
            for incident in incidents:
                self._hold(incident)
            self._notices.add(self._take(), time.time())
        couriers, notes = self._notices.finish(), []
        for courier in couriers:
            sent, refused = (self._metrics.delivered(courier.name, how) for how in ("delivered", "refused"))
            notes += [f"Notices sent to {courier.name}: {sent:,}."] * bool(sent)
            notes += [f"Notices that {courier.name} refused: {refused:,} ({courier.cause})."] * bool(refused)
            if courier.waiting:
                fate = (
                    "wait for the next run"
                    if self._state
                    else "are lost, as there is no --state to keep them"
                )
                notes.append(f"Notices to {courier.name} failed ({courier.cause}), and {fate}.")
                self.has_lost |= not self._state
        if stale := max(self._metrics.delivered(courier.name, "stale") for courier in couriers):
            notes.append(
                f"Incidents that were sent to nobody, as their last flows are over {self._feed.max_age:,.0f} "
                f"seconds old: {stale:,}. Raise feed.max_age to have such ones sent."
            )
        return notes

    def _hold(self, incident: Incident) -> None:
        was_open = [old for old in self._untold.get(incident.id, []) if old.status == "open"]
        self._untold[incident.id] = [incident] if incident.status == "open" else [*was_open, incident]

    def _take(self) -> list[Incident]:
        untold, self._untold = self._untold, {}
        return [incident for states in untold.values() for incident in states]

    def _tell(self) -> None:
        incidents = self._take()
        if self._notices:
            self._notices.add(incidents, time.time())
        if self.output and is_stream(self.output.target):
            revisions = {each.id: old.revision for each in incidents if (old := self._written.get(each.id))}
            self._write([each for each in incidents if each.revision != revisions.get(each.id)])

    def _write(self, incidents: Sequence[Incident]) -> None:
        if self.output:
            from detector.feed import encode

            feed = self._feed
            self.output.write(
                b"".join(encode(each, feed.format, feed.console_url) + b"\n" for each in incidents)
            )
            self._written.update((incident.id, incident) for incident in incidents)
