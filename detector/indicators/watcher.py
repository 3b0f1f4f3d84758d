"""Keeps the lists in the settings up to date, each in a thread of its own, so that none waits for another."""

import hashlib
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import polars as pl

from detector.config.indicators import IndicatorFeed, IndicatorSettings
from detector.indicators import misp
from detector.indicators.entries import SCHEMA
from detector.indicators.kept import Kept, PartlyFetched
from detector.indicators.reading import read_indicators
from detector.records.indicators import SourceStatus
from detector.signals.indicators.matching import Indicators
from stream_features.errors import UserError
from stream_features.kernel_cache import sources_digest

FILES_EVERY = 2.0  # seconds
SETTLES_IN = 1.0  # a file that has changed more lately may be half written
_FIRST_RETRY = _FIRST_WAIT = 30


@dataclass
class _Source:
    name: str
    key: str  # under which its list is kept: the same place gives the same key
    refresh: Callable[[Kept], Kept]
    every: float
    is_file: bool
    kept: Kept | None = None
    problem: str | None = None
    unsaved: bool = False
    tried: threading.Event = field(default_factory=threading.Event)


class Watcher:
    """After `start`, hand whatever `changed` gives to `Engine.watch`, between batches.

    `stored` is what `unsaved` gave in earlier runs. With `once`, each source is read one time.
    """

    def __init__(
        self, settings: IndicatorSettings, stored: Mapping[str, bytes] | None = None, once: bool = False
    ) -> None:
        self._sources = [*map(_file, dict.fromkeys(settings.files)), *map(_feed, settings.feeds.items())]
        self._once, self._stopping = once, threading.Event()
        self._building, self._handing = threading.Lock(), threading.Lock()
        self._started = False
        self._next: Indicators | None = None
        self._notes: list[str] = []
        for source in self._sources:
            try:
                source.kept = Kept.decode(stored[source.key]) if stored and source.key in stored else None
            except UserError as error:
                self._note(source, str(error))

    @property
    def keys(self) -> list[str]:
        return [source.key for source in self._sources]

    def start(self) -> None:
        """Waits for the first lists. A service waits for a feed only briefly, and only if it has none.

        Raises UserError for a file that has never been read: its name is probably mistyped.
        """
        for source in self._sources:
            threading.Thread(target=self._keep_up, args=[source], name="indicators", daemon=True).start()
        try:
            deadline = time.monotonic() + _FIRST_WAIT
            for source in self._sources:
                if self._once or source.is_file:
                    source.tried.wait()
                elif source.kept is None:
                    source.tried.wait(deadline - time.monotonic())
                if self._stopping.is_set():
                    return
                if source.is_file and source.kept is None:
                    raise UserError(source.problem)
            self._started = True
            self._build()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """A fetch that is under way is left to end by itself."""
        self._stopping.set()
        for source in self._sources:
            source.tried.set()

    def changed(self) -> Indicators | None:
        """All lists as one, if any has changed since the last call. It never waits."""
        with self._handing:
            indicators, self._next = self._next, None
        return indicators

    def notes(self) -> list[str]:
        """What the user should hear of, since the last call."""
        with self._handing:
            notes, self._notes = self._notes, []
        return notes

    def statuses(self) -> list[SourceStatus]:
        return [
            SourceStatus(source.name, kept.frame.height, kept.loaded, source.problem)
            for source in self._sources
            for kept in [source.kept or Kept()]
        ]

    @property
    def has_unsaved(self) -> bool:
        return any(source.unsaved for source in self._sources)

    def unsaved(self, everything: bool = False) -> dict[str, bytes]:
        """The lists that have changed since the last call, under keys that can be the names of files."""
        chosen = [source for source in self._sources if everything or source.unsaved]
        for source in chosen:
            source.unsaved = False
        return {source.key: source.kept.encode() for source in chosen if source.kept}

    def _keep_up(self, source: _Source) -> None:
        retry = _FIRST_RETRY
        while not self._stopping.is_set():
            try:
                self._refresh(source)
            finally:
                source.tried.set()
            pause, retry = (
                (min(retry, source.every), 2 * retry) if source.problem else (source.every, _FIRST_RETRY)
            )
            if self._once or self._stopping.wait(pause):
                return

    def _refresh(self, source: _Source) -> None:
        old, problem = source.kept or Kept(), None
        try:
            new = replace(source.refresh(old), loaded=time.time())
        except PartlyFetched as error:
            new, problem = replace(error.kept, loaded=old.loaded), str(error)
        except Exception as error:  # whatever a source sends, the thread must live on
            # The text of an unforeseen error could hold a URL.
            new, problem = old, str(error) if isinstance(error, UserError) else type(error).__name__
        is_new = new.frame is not old.frame and not new.frame.equals(old.frame)
        is_first = not source.tried.is_set()
        if new is not old:
            source.kept = new if is_new else replace(new, frame=old.frame)
            source.unsaved |= is_new or new.marks != old.marks or not old.loaded
        if problem and problem != source.problem:
            count = new.frame.height
            self._note(
                source,
                f"{problem}; " + (f"its last list, of {count:,}, stays" if count else "it has no list"),
            )
        elif not problem and (is_new or is_first or source.problem):
            self._note(source, f"{(count := new.frame.height):,} indicator{'s' * (count != 1)}", *new.notes)
        source.problem = problem
        if is_new and self._started:
            self._build()

    def _note(self, source: _Source, *texts: str) -> None:
        with self._handing:
            self._notes = [*self._notes[-1000:], *(f"{source.name}: {text}" for text in texts)]

    def _build(self) -> None:
        with self._building:
            frames = [source.kept.frame for source in self._sources if source.kept]
            indicators = Indicators(pl.concat([SCHEMA.to_frame(), *frames], rechunk=False))
            with self._handing:
                self._next = indicators


def _file(path: Path) -> _Source:
    failures: dict[str, UserError] = {}  # so that a broken file is not read again and again

    def refresh(kept: Kept) -> Kept:
        if (stamp := _settled_stamp(path)) == kept.marks.get("stamp"):
            return kept
        if stamp in failures:
            raise failures[stamp].with_traceback(None)
        try:
            found = read_indicators(path)
        except UserError as error:
            failures.clear()
            failures[stamp] = error
            raise
        return Kept(found.frame, found.notes(), {"stamp": stamp})

    return _Source(str(path), _key("file", str(path.absolute())), refresh, FILES_EVERY, is_file=True)


def _settled_stamp(path: Path) -> str:
    """It changes with the file, and with its readers. That of a missing file is empty."""
    with suppress(OSError):
        file = path / misp.MANIFEST if path.is_dir() else path
        for _ in range(10):
            stat = file.stat()
            if not 0 <= (age := time.time() - stat.st_mtime) < SETTLES_IN or not file.is_file():
                break
            time.sleep(SETTLES_IN - age)
        return f"{stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {sources_digest()}"
    return ""


def _feed(named: tuple[str, IndicatorFeed]) -> _Source:
    from detector.indicators.feeds import fetch  # only those who have feeds pay for aiohttp

    name, feed = named
    url = feed.url.get_secret_value()
    # Without the query and the user, so that a new password keeps the list and no key derives from one.
    key = _key(feed.kind, name, f"{url.host}:{url.port}{url.path}")
    return _Source(name, key, partial(fetch, name, feed), feed.every, is_file=False)


def _key(*parts: str) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]
