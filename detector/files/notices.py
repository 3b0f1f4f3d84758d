"""Delivers a run's incidents to the receivers. In a state folder, `notices.db` keeps them until then."""

import asyncio
import json
import logging
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import aiohttp
import msgspec

from detector.config.feed import FeedSettings
from detector.disk import make_file
from detector.feed import alert
from detector.feed.courier import Courier, receivers
from detector.metrics import Metrics
from detector.records.incident import Incident
from stream_features.errors import UserError

log = logging.getLogger(__name__)

VERSION = 1
_TABLES = f"""
CREATE TABLE IF NOT EXISTS changes (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT UNIQUE, incident TEXT, open INTEGER, at REAL, record BLOB
);
CREATE INDEX IF NOT EXISTS of_incident ON changes (incident);
CREATE TABLE IF NOT EXISTS receivers (name TEXT PRIMARY KEY, read INTEGER, waiting TEXT);
PRAGMA user_version = {VERSION};
"""
_POLL = 0.1  # seconds
_PATIENCE = 5  # seconds for which a run that has ended waits for a receiver that fails
_KEPT = 86400  # seconds for which a change that all have had is kept, to know it if it is given again


class Notices:
    """A log of changes, and a thread that takes it to each receiver. Use it as a context."""

    def __init__(self, feed: FeedSettings, state: Path | None, metrics: Metrics | None = None) -> None:
        self._feed, self._metrics = feed, metrics or Metrics()
        self._path = state / "notices.db" if state else ":memory:"
        self._lock, self._stopping = threading.Lock(), threading.Event()
        self._deadline = 0.0
        self._couriers: list[Courier] = []
        self._thread = threading.Thread(target=lambda: asyncio.run(self._deliver()), daemon=True)
        try:
            if isinstance(self._path, Path):
                make_file(self._path)
            self._db = sqlite3.connect(self._path, check_same_thread=False)
        except (OSError, sqlite3.Error) as error:
            raise self._refusal(error) from None
        with self._database() as db:
            if (version := db.execute("PRAGMA user_version").fetchone()[0]) > VERSION:
                raise self._refusal(f"a newer rhowatch wrote it (format {version})")
            if not version:
                db.executescript(_TABLES)

    def __enter__(self) -> "Notices":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join(_PATIENCE)

    def add(self, incidents: Iterable[Incident], at: float) -> None:
        """Their states at that time, in order. One that is given again is passed over."""
        with self._database() as db:
            for each in incidents:
                # One that is too old to page may go on into the present without a new revision.
                is_open = each.status == "open"
                is_fresh = is_open and at - alert.changed_at(each).timestamp() <= self._feed.max_age
                key = f"{alert.update_id(each)} {is_fresh}"
                known = [
                    old for (old,) in db.execute("SELECT key FROM changes WHERE incident = ?", (each.id,))
                ]
                if key not in known and (known or is_open):
                    row = key, each.id, is_open, at, msgspec.json.encode(each)
                    db.execute("INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?)", row)

    def finish(self) -> list[Courier]:
        """Waits until each receiver has had all, or has failed for a while."""
        self._deadline = time.monotonic() + _PATIENCE
        self._thread.join()
        return self._couriers

    async def _deliver(self) -> None:
        async with aiohttp.ClientSession(trust_env=True) as session:
            self._couriers = [
                Courier(self._feed, each, self._metrics) for each in receivers(self._feed, session)
            ]
            await asyncio.gather(*map(self._keep_carrying, self._couriers))

    async def _keep_carrying(self, courier: Courier) -> None:
        while not self._stopping.is_set():
            try:
                return await self._carry(courier)
            except Exception:
                log.exception("delivery failed, and will start again")
                if self._deadline:
                    raise
                await asyncio.sleep(_PATIENCE)

    async def _carry(self, courier: Courier) -> None:
        """Shows the courier the log from its start, so that it knows what its receiver has been told."""
        courier.restart()
        saved, (had, lacks), read, sent_at = None, self._progress(courier.name), 0, 0.0
        while not self._stopping.is_set():
            deadline = self._deadline
            changes = [] if courier.is_full and read >= had else self._changes(after=read)
            for read, at, record in changes:
                done = read <= had and read not in lacks
                courier.take(read, msgspec.json.decode(record, type=Incident), at, done)
            sent = not changes and await courier.send()
            if (
                not changes
                and saved != (progress := (read, courier.waiting))
                and self._save(courier.name, *progress)
            ):
                saved = progress
            if changes or sent:
                sent_at = time.monotonic()
                await asyncio.sleep(0)
            elif deadline and (not courier.waiting or time.monotonic() > max(deadline, sent_at + _PATIENCE)):
                return
            else:
                await asyncio.sleep(_POLL)

    def _changes(self, after: int) -> list[tuple[int, float, bytes]]:
        with self._database() as db:
            query = "SELECT seq, at, record FROM changes WHERE seq > ? ORDER BY seq LIMIT 200"
            return db.execute(query, (after,)).fetchall()

    def _progress(self, name: str) -> tuple[int, set[int]]:
        """The last change that it has been shown, and those that it has not taken."""
        with self._database() as db:
            for read, waiting in db.execute("SELECT read, waiting FROM receivers WHERE name = ?", (name,)):
                return read, set(json.loads(waiting))
            # A receiver that is added later is not sent the past.
            past = time.time() - self._feed.max_age
            return db.execute("SELECT coalesce(max(seq), 0) FROM changes WHERE at < ?", (past,)).fetchone()[
                0
            ], set()

    def _save(self, name: str, read: int, waiting: list[int]) -> bool:
        """On a full disk notices still go out, and their place is saved later."""
        try:
            with self._database() as db:
                db.execute(
                    "INSERT OR REPLACE INTO receivers VALUES (?, ?, ?)", (name, read, json.dumps(waiting))
                )
                db.execute(
                    "DELETE FROM changes WHERE seq < ? AND at < ? AND "
                    "(NOT open OR seq NOT IN (SELECT max(seq) FROM changes GROUP BY incident))",
                    (min(courier.position for courier in self._couriers), time.time() - _KEPT),
                )
        except UserError:
            return False
        return True

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._db:
                yield self._db
        except sqlite3.Error as error:
            raise self._refusal(error) from None

    def _refusal(self, cause: object) -> UserError:
        return UserError(f"cannot keep notices in {self._path}: {cause}")
