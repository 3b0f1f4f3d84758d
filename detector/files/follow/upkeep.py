"""What a run that follows does now and then: its lists, its status, the history and snapshots."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from detector import owners
from detector.config import Settings
from detector.config.assets import read_assets
from detector.files import journal
from detector.files.scoring import with_owners
from detector.files.state import Session, StateFolder
from detector.history.files import IN_STATE, Index
from detector.history.recorder import Recorder
from detector.indicators.supply import Supply
from detector.metrics import Metrics
from detector.records.incident import Change
from detector.records.status import EngineStatus
from detector.signals.batch import Batch
from stream_features.errors import UserError
from stream_features.flows import SECOND

log = logging.getLogger(__name__)

_MOST_JOURNAL = 64 << 20  # bytes. With the time between snapshots, it bounds the work of a restart.
_SNAPSHOT, _HISTORY, _STATUS, _LISTS, _RETRY = 600, 15, 3, 2, 30  # seconds


class Every:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.restart()

    def restart(self) -> None:
        self._due = time.monotonic() + self._seconds

    @property
    def is_past(self) -> bool:
        return time.monotonic() >= self._due

    def is_due(self) -> bool:
        if due := self.is_past:
            self.restart()
        return due


class Upkeep:
    """Nothing here is lost if it fails, as the journal holds the flows. So a failure holds up no round."""

    def __init__(
        self, folder: StateFolder, session: Session, settings: Settings, supply: Supply, metrics: Metrics
    ) -> None:
        self._folder, self._session, self._settings, self._metrics = folder, session, settings, metrics
        self._supply, self._watched = supply, supply.indicators
        self._unsaved: dict[str, bytes] = {journal.WATCHED: b""}  # marks for the next snapshot
        self._history = Recorder(folder.path, folder.mark, settings.history, settings.detection.memory_mb)
        self._snapshots, self._counts, self._statuses, self._lists = map(
            Every, (_SNAPSHOT, _HISTORY, _STATUS, _LISTS)
        )
        self._uncounted = self._unreported = False
        self._assets_stamp: tuple[int, ...] | None = None
        self._resting_until = 0.0
        self._failing_since: float | None = None
        self._fault = ""
        while session.uncounted:
            self.count(session.uncounted.pop(0))

    def configure(self) -> list[Change] | None:
        """Gives the engine the lists that have changed. None if none has."""
        if self._assets_stamp is not None and not self._lists.is_due():
            return None
        has_changed, changes = self._give_indicators(), self._give_assets()
        return [*(changes or []), *self._recall()] if has_changed else changes

    def _recall(self) -> list[Change]:
        """After a failure the indicators still count as new, at the next change or start."""
        with self._or_later():
            if self._watched and (command := self._history.recall(self._watched.frame)):
                changes = self._session.engine.apply(command)
                self._session.changed.update((change.incident.id, change.incident) for change in changes)
                return changes
        return []

    def with_owners(self, changes: list[Change]) -> list[Change]:
        return with_owners(changes, self._settings.owners.mmdb)

    def _give_indicators(self) -> bool:
        supply = self._supply
        try:
            for note in supply.update(self._session.engine):
                log.info("indicators", extra={"note": note})
        except UserError as error:
            self._warn("the indicators are in use, but not kept", error)
        self._metrics.indicators(supply.statuses())
        if not supply.indicators or supply.indicators is self._watched:
            return False
        self._watched = supply.indicators
        self._unsaved[journal.WATCHED] = journal.of_indicators(supply.indicators)
        return True

    def _give_assets(self) -> list[Change] | None:
        path, is_first = self._settings.detection.assets, self._assets_stamp is None
        stamp: tuple[int, ...] = ()
        with suppress(OSError):
            stamp = (path.stat().st_ino, path.stat().st_ctime_ns) if path else ()
        if stamp == self._assets_stamp:
            return None
        self._assets_stamp = stamp
        try:
            return self._session.engine.configure(read_assets(path))
        except UserError as error:
            if is_first:
                raise
            self._warn("the last asset list stays", error)
            return None

    def count(self, batch: Batch) -> None:
        self._uncounted = self._unreported = True
        with self._or_later():
            self._history.add(batch)

    def tend(self) -> None:
        session, since = self._session, self._failing_since
        self._folder.beat()
        self._metrics.following(unsaved_seconds=time.monotonic() - since if since else 0)
        if self._unreported and self._statuses.is_due():
            with self._or_later():
                self._folder.advance(session, status=self.status())
        if time.monotonic() < self._resting_until:
            return
        with self._or_later():
            if session.journal_bytes > _MOST_JOURNAL or (session.journal_bytes and self._snapshots.is_past):
                self.snapshot()
            if self._uncounted and self._counts.is_past:
                self._folder.advance(session, [journal.COUNTED], self._history.prepare())
                self._counted()
            self._failing_since = None

    def finish(self) -> None:
        if self._session.journal_bytes:
            with self._or_later():
                self.snapshot()

    def snapshot(self, marks: Mapping[str, bytes] = {}) -> None:
        session = self._session
        with self._metrics.timed("checkpoint"):
            held = (
                owners.with_owners(each, self._settings.owners.mmdb) for each in session.engine.incidents()
            )
            marks = {**marks, **self._unsaved, **self._history.prepare()}
            self._folder.commit(session, [*session.changed.values(), *held], marks)
        self._unsaved = {}
        self._metrics.checkpointed(self._folder.snapshot_bytes())
        self._snapshots.restart()
        self._report(session.last_status)
        with self._or_later():
            self._counted()

    def status(self) -> EngineStatus:
        status = self._session.engine.status()
        self._report(status)
        return status

    def _report(self, status: EngineStatus | None) -> None:
        assert status
        self._unreported = False
        self._metrics.shard(0, status.counters)
        self._metrics.baseline(status.baseline)
        self._metrics.input(status)

    def _counted(self) -> None:
        if self._uncounted:
            self._metrics.totalled()
        self._counts.restart()
        self._uncounted = False
        self._history.committed()
        index = Index.decode(self._folder.mark(IN_STATE))
        first, last = index.period() or (0, 0)
        size = sum(part.size for part in index.parts)
        self._metrics.following(history_bytes=size, history_seconds=(last - first) / SECOND)

    @contextmanager
    def _or_later(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            self._failing_since = self._failing_since or time.monotonic()
            self._resting_until = time.monotonic() + _RETRY
            self._warn("the journal keeps what could not be saved", error)

    def _warn(self, message: str, error: UserError) -> None:
        if self._fault != str(error):
            self._fault = str(error)
            log.warning(message, extra={"cause": self._fault})
