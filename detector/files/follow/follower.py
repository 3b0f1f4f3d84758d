"""The rounds of a run that follows: read what is new, score it, commit, and only then tell."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import msgspec
import polars as pl

from detector.engine import Result
from detector.files import journal
from detector.files.follow.reading import Reader
from detector.files.follow.telling import News, Teller, log_changes
from detector.files.follow.upkeep import Every, Upkeep
from detector.files.follow.watch import Watch
from detector.files.scoring import all_rejected
from detector.files.seen import ALREADY_PROCESSED
from detector.files.state import Session, StateFolder
from detector.metrics import Metrics
from detector.records.incident import Change
from stream_features.errors import UserError
from stream_features.flows import SECOND
from stream_features.formats import Decoded
from stream_features.pairing.tables import WAIT

log = logging.getLogger(__name__)

T = TypeVar("T")

_UNTOLD = "untold"  # the mark that holds a round's news until they are told
_PAUSE = 0.5  # seconds from one round to the next, when nothing is left to read
_RETRY = 1.0


class Follower:
    def __init__(
        self,
        folder: StateFolder,
        session: Session,
        watch: Watch,
        teller: Teller,
        upkeep: Upkeep,
        metrics: Metrics,
        stopping: threading.Event,
    ) -> None:
        self._folder, self._session, self._watch, self._seen = folder, session, watch, watch.seen
        self._teller, self._metrics, self._stopping = teller, metrics, stopping
        self._reader, self._upkeep = Reader(watch), upkeep
        self._quiet = Every(WAIT / SECOND)  # without records the stream's clock stands still
        self._notes: set[str] = set()

    def run(self) -> None:
        """Until it is told to stop."""
        self._tell(msgspec.msgpack.decode(self._folder.mark(_UNTOLD) or b"\x80", type=News))
        self._start()
        log.info("following")
        while not self._stopping.is_set():
            began = time.monotonic()
            self._obey()
            self._read()
            self._configure()
            self._upkeep.tend()
            self._metrics.following(
                unread_bytes=self._watch.unread_bytes,
                unreadable_files=self._watch.unreadable,
                blocked_seconds=0,
            )
            if not self._reader.is_behind:
                self._stopping.wait(began + _PAUSE - time.monotonic())
        self._upkeep.finish()

    def _start(self) -> None:
        """The journal needs a snapshot before it, made under this run's settings."""
        session = self._session
        self._note(session.notes())
        changes = [Change(incident, True) for incident in session.changed.values()]
        # Answers that were applied while no run was up may have ended what the receivers think open.
        ended = [Change(each, False) for each in session.engine.incidents() if each.status != "open"]
        self._snapshot(changes + ended + (self._upkeep.configure() or []))

    def _configure(self) -> None:
        """The journal has no entry for a changed list, so a snapshot follows at once."""
        if (changes := self._upkeep.configure()) is not None:
            self._snapshot(changes)

    def _snapshot(self, changes: list[Change]) -> None:
        news = self._news({}, changes)
        self._insist(partial(self._upkeep.snapshot, self._marks(news)))
        self._done(news, changes)

    def _obey(self) -> None:
        session = self._session
        if commands := self._insist(self._folder.pending):
            changes = [change for command in commands for change in session.apply(command)]
            self._note(session.notes())
            news = self._news({}, changes)
            self._insist(
                partial(self._folder.advance, session, (), self._marks(news), status=self._upkeep.status())
            )
            self._done(news, changes)

    def _read(self) -> None:
        engine, metrics, began = self._session.engine, self._metrics, time.monotonic()
        with metrics.timed("decode"):
            batch = self._reader.read()
        self._note(batch.notes)
        if batch.flows.height:
            self._quiet.restart()
            entries = [journal.of_flows(batch.flows)]
            with metrics.timed("score"):
                result = engine.process(batch.flows)
        elif engine.waiting and self._quiet.is_due():
            entries, result = [journal.MINUTE], engine.wait()
        elif self._seen.marks:
            entries, result = [], None
        else:
            return
        self._commit(batch, entries, result)
        metrics.latency("end_to_end", time.monotonic() - began)

    def _commit(self, batch: Decoded, entries: list[journal.Entry], result: Result | None) -> None:
        events, changes = (result.events, result.changes) if result else (pl.DataFrame(), [])
        rejected = all_rejected(batch, *filter(None, [result]))
        skipped = Counter(batch.skipped) + Counter(result.skipped if result else {})
        reasons = dict(rejected["reason"].value_counts().rows())
        news = self._news({"events": events, "rejected": rejected}, changes)
        lasting = {why: count for why, count in skipped.items() if why != ALREADY_PROCESSED}
        with self._metrics.timed("commit"):
            self._insist(
                partial(self._folder.advance, self._session, entries, self._marks(news), lasting, reasons)
            )
        self._metrics.routed(events.height, skipped, reasons)
        self._done(news, changes)
        if result:
            self._metrics.scored(events)
            self._upkeep.count(result.batch)
        self._note([f"records are rejected as {reason}; --rejected FILE lists them" for reason in reasons])

    def _news(self, tables: dict[str, pl.DataFrame], changes: list[Change]) -> News:
        changes = self._upkeep.with_owners(changes)
        self._session.changed.update((change.incident.id, change.incident) for change in changes)
        return self._insist(partial(self._teller.prepare, tables, changes))

    def _marks(self, news: News) -> dict[str, bytes]:
        return self._seen.marks | ({_UNTOLD: msgspec.msgpack.encode(news)} if news else {})

    def _done(self, news: News, changes: list[Change]) -> None:
        self._seen.marks.clear()
        self._tell(news)
        self._metrics.changed(changes)
        log_changes(changes)

    def _tell(self, news: News) -> None:
        if news:
            self._insist(partial(self._teller.tell, news))
            self._insist(partial(self._folder.unmark, _UNTOLD))

    def _insist(self, work: Callable[[], T]) -> T:
        """On a full disk nothing more is read until there is room. The logs keep the flows meanwhile."""
        since = None
        while True:
            try:
                done = work()
            except UserError as error:
                if self._stopping.is_set():
                    raise
                if since is None:
                    since = time.monotonic()
                    log.error("cannot go on, and will keep trying", extra={"cause": str(error)})
                self._metrics.following(blocked_seconds=time.monotonic() - since)
                self._stopping.wait(_RETRY)
            else:
                if since is not None:
                    log.info("going on")
                return done

    def _note(self, notes: list[str]) -> None:
        for note in notes:
            if note not in self._notes and len(self._notes) < 10_000:
                self._notes.add(note)
                log.warning("note", extra={"note": note})
