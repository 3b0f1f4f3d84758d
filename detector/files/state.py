"""A state folder: what one run hands to the next.

`state.db` (SQLite) holds incidents, commands and the marks of processed input, and names the engine's
snapshot. A run writes a new snapshot beside the old one and then commits once, so a crash at any point
leaves the old state or the new one. Between snapshots, a run that follows adds to a journal.
"""

from __future__ import annotations

import io
import os
import secrets
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from filelock import FileLock, Timeout

from detector.config.detection import DetectionSettings
from detector.disk import make_file, make_folder, mode_in, sync_folder
from detector.files import journal
from detector.records.commands import Command, Rebase
from detector.records.incident import Change, Incident
from detector.records.status import EngineStatus
from stream_features.errors import UserError

if TYPE_CHECKING:
    from detector.engine import Engine
    from detector.signals.batch import Batch

VERSION = 2  # version 1 lacks the journal, and its records lack fields that have defaults
_JOURNAL = "CREATE TABLE IF NOT EXISTS journal (seq INTEGER PRIMARY KEY, kind TEXT, content BLOB)"
_NEWS = "news"  # a mark that changes when the journal brings something that the console shows
_TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS head (generation INTEGER, detection TEXT, status BLOB);
CREATE TABLE IF NOT EXISTS incidents (id TEXT PRIMARY KEY, record BLOB);
CREATE TABLE IF NOT EXISTS commands (seq INTEGER PRIMARY KEY, id TEXT UNIQUE, record BLOB, applied INTEGER);
CREATE TABLE IF NOT EXISTS marks (key TEXT PRIMARY KEY, value BLOB);
PRAGMA user_version = {VERSION};
COMMIT;
"""


@dataclass
class Session:
    """The engine as it was loaded from a folder, until `StateFolder.commit` stores it again."""

    engine: Engine
    detection: DetectionSettings
    generation: int = 0  # 0 in a new folder
    last_detection: DetectionSettings | None = None
    last_status: EngineStatus | None = None
    changed: dict[str, Incident] = field(default_factory=dict)  # by commands
    applied: list[Command] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)  # command id -> why
    journal_bytes: int = 0  # that the snapshot lacks
    uncounted: list[Batch] = field(default_factory=list)  # of the journal: those that the history lacks

    def apply(self, command: Command) -> list[Change]:
        try:
            changes = self.engine.apply(command)
        except UserError as error:  # one bad command must not stop every later run
            self.refused[command.id] = str(error)
            return []
        self.applied.append(command)
        self.changed.update((change.incident.id, change.incident) for change in changes)
        return changes

    def notes(self) -> list[str]:
        """What the user should hear of: a forgotten --home would quietly teach the wrong baseline."""
        notes = [f"A waiting command was refused: {why}" for why in self.refused.values()]
        if self.last_detection and set(self.last_detection.home) != set(self.detection.home):
            before, now = (
                ", ".join(used.home) or "not set" for used in (self.last_detection, self.detection)
            )
            notes.append(f"Home was {before} in the last run and is {now} in this one.")
        return notes


class StateFolder:
    """Reading needs no lock and creates nothing: a folder that no run has used is empty."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self._database = self.path / "state.db"
        self._pulse = self.path / "follow.pulse"

    def incidents(self) -> list[Incident]:
        with self._reading() as db:
            rows = db.execute("SELECT record FROM incidents ORDER BY rowid")
            return [msgspec.json.decode(record, type=Incident) for (record,) in rows]

    def status(self) -> EngineStatus | None:
        with self._reading() as db:
            return _head(db)[2]

    def detection(self) -> DetectionSettings | None:
        """The settings of the last run."""
        with self._reading() as db:
            return _head(db)[1]

    def commands(self) -> list[Command]:
        """All that were sent, oldest first. An import drops its content once applied."""
        with self._reading() as db:
            return _commands(db, "TRUE")

    def pending(self) -> list[Command]:
        with self._reading() as db:
            return _commands(db, "NOT applied")

    def stamp(self) -> str:
        """Changes whenever the incidents, the status or the commands do."""
        with self._reading() as db:
            news = "SELECT value FROM marks WHERE key = ?"
            query = f"SELECT (SELECT generation FROM head), ({news}), count(*) FROM commands"
            return str(db.execute(query, (_NEWS,)).fetchone())

    def pulse(self) -> float | None:
        """When a run that follows last showed that it works. None unless the last run was such a one."""
        try:
            return self._pulse.stat().st_mtime
        except OSError:
            return None

    def beat(self) -> None:
        with suppress(OSError):  # the commits report a full disk
            make_file(self._pulse).touch()

    def end_pulse(self) -> None:
        with self._explained():
            self._pulse.unlink(missing_ok=True)

    def mark(self, key: str) -> bytes | None:
        with self._reading() as db:
            return _mark(db, key)

    def unmark(self, key: str) -> None:
        with self._writing() as db:
            db.execute("DELETE FROM marks WHERE key = ?", (key,))

    def snapshot_bytes(self) -> int:
        return sum(snapshot.stat().st_size for snapshot in self._snapshots())

    def send(self, command: Command, detection: DetectionSettings | None = None) -> None:
        """Applies the command now, or leaves it for a run: one that follows, or else the next.

        With `detection`, a folder that no run has used is started under those settings.
        """
        if not self._apply_now(detection, command):
            self._enqueue(command)
        # Senders that found the lock taken by each other must not wait for a run.
        while self.pending() and self._apply_now(detection):
            pass

    @contextmanager
    def open(self, detection: DetectionSettings, threads: int = 1, lock: bool = True) -> Iterator[Session]:
        """The stored engine, with waiting commands applied. Only the holder of the lock may commit."""
        with ExitStack() as held:
            if lock:
                with self._writing():  # starts a new folder, or refuses a damaged one
                    if not self._lock("run", held):
                        raise UserError(f"the state in {self.path} is in use by another run")
                # A command that is being applied makes a run wait; it must not make it fail.
                self._lock("engine", held, wait=True)
            yield self._load(detection, threads)

    def commit(
        self,
        session: Session,
        incidents: Iterable[Incident] | None = None,
        marks: Mapping[str, bytes] = {},
        skipped: Mapping[str, int] = {},
        rejected: Mapping[str, int] = {},
    ) -> None:
        """`incidents` are all that have changed, as they stand now. Without them the engine is asked."""
        if incidents is None:
            incidents = (*session.changed.values(), *session.engine.incidents())
        generation = session.generation + 1
        snapshot, status = self._snapshot(generation), session.engine.status()
        with self._explained():
            try:
                with make_file(snapshot).open("wb") as file:
                    session.engine.save(file)
                    file.flush()
                    os.fsync(file.fileno())
            except OSError:
                snapshot.unlink(missing_ok=True)  # the journal needs the room
                raise
            sync_folder(self.path)
        with self._storing(session, generation, status, incidents, marks, skipped, rejected) as db:
            db.execute("DELETE FROM journal")
        session.journal_bytes, session.last_detection = 0, session.detection
        for old in set(self._snapshots()) - {snapshot}:
            old.unlink()

    def advance(
        self,
        session: Session,
        entries: Sequence[journal.Entry] = (),
        marks: Mapping[str, bytes] = {},
        skipped: Mapping[str, int] = {},
        rejected: Mapping[str, int] = {},
        status: EngineStatus | None = None,
    ) -> None:
        """Commits without a snapshot: the commands that the session has applied, and then these entries.

        It needs an earlier `commit` under the same settings. One that fails may be tried again.
        """
        assert session.last_status
        if status or session.changed or session.applied or session.refused:
            marks = {**marks, _NEWS: secrets.token_bytes(8)}
        entries = [*map(journal.of_command, session.applied), *entries]
        status, incidents = status or session.last_status, session.changed.values()
        with self._storing(session, session.generation, status, incidents, marks, skipped, rejected) as db:
            db.executemany("INSERT INTO journal VALUES (NULL, ?, ?)", entries)
        session.journal_bytes += sum(len(entry.content) + 1 for entry in entries)

    @contextmanager
    def _storing(
        self,
        session: Session,
        generation: int,
        status: EngineStatus,
        incidents: Iterable[Incident],
        marks: Mapping[str, bytes],
        skipped: Mapping[str, int],
        rejected: Mapping[str, int],
    ) -> Iterator[sqlite3.Connection]:
        """One transaction. Once it has succeeded, the session starts afresh from it."""
        last = session.last_status
        status = msgspec.structs.replace(
            status,
            skipped=_sum(last.skipped if last else {}, skipped),
            rejected=_sum(last.rejected if last else {}, rejected),
        )
        with self._writing() as db:
            db.execute("DELETE FROM head")
            db.execute(_JOURNAL)
            db.execute(f"PRAGMA user_version = {VERSION}")
            head = (generation, session.detection.model_dump_json(), msgspec.json.encode(status))
            db.execute("INSERT INTO head VALUES (?, ?, ?)", head)
            records = ((incident.id, msgspec.json.encode(incident)) for incident in incidents)
            db.executemany("INSERT OR REPLACE INTO incidents VALUES (?, ?)", records)
            db.executemany("INSERT OR REPLACE INTO marks VALUES (?, ?)", marks.items())
            applied = ((msgspec.json.encode(_without_content(done)), done.id) for done in session.applied)
            db.executemany("UPDATE commands SET applied = TRUE, record = ? WHERE id = ?", applied)
            db.executemany("DELETE FROM commands WHERE id = ?", zip(session.refused))
            yield db
        session.generation, session.last_status = generation, status
        session.changed, session.applied, session.refused = {}, [], {}

    def _enqueue(self, command: Command) -> bool:
        """False if it was sent before."""
        with self._writing() as db:
            row = (command.id, msgspec.json.encode(command))
            return bool(db.execute("INSERT OR IGNORE INTO commands VALUES (NULL, ?, ?, FALSE)", row).rowcount)

    def _apply_now(self, detection: DetectionSettings | None, command: Command | None = None) -> bool:
        """False if there is no engine yet, or another process holds it."""
        if not (settings := self.detection() or detection):
            return False
        with ExitStack() as held:
            if not self._lock("engine", held):
                return False
            session = self._load(self.detection() or settings, threads=1)  # a run may just have ended
            if command and self._enqueue(command):
                session.apply(command)
            refusal = command and session.refused.get(command.id)
            # A journal holds flows that the history still lacks, which only a run can add to it.
            self.advance(session) if session.journal_bytes else self.commit(session)
        if refusal:
            raise UserError(refusal)
        return True

    def _lock(self, name: str, held: ExitStack, wait: bool = False) -> bool:
        with self._explained():
            make_folder(self.path)
            lock = FileLock(self.path / f"{name}.lock", mode=mode_in(self.path), blocking=wait)
            try:
                held.enter_context(lock)
            except Timeout:
                return False
        return True

    def _load(self, detection: DetectionSettings, threads: int) -> Session:
        from detector.engine import Engine  # slow to import, and the console only reads

        with ExitStack() as files:
            # No commit can pass an open read, so the snapshot cannot be replaced before it is opened.
            with self._reading() as db:
                if (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                    raise sqlite3.DatabaseError(" ".join(verdict.split()))
                generation, last_detection, last_status = _head(db)
                waiting, entries = _commands(db, "NOT applied"), _journal(db)
                watched = _mark(db, journal.WATCHED) if entries else None
                file = files.enter_context(self._snapshot(generation).open("rb")) if generation else None
            try:
                # The journal's results are out already, so it is repeated under the settings that gave them.
                first = last_detection if entries and last_detection else detection
                engine = Engine.load(file, first, threads) if file else Engine(first, threads)
                uncounted = journal.replay(engine, entries, watched)
                if first != detection or watched:
                    engine.save(copy := io.BytesIO())
                    copy.seek(0)
                    engine = Engine.load(copy, detection, threads)
            except UserError as error:
                raise self._refusal(error) from None
        session = Session(engine, detection, generation, last_detection, last_status, uncounted=uncounted)
        session.journal_bytes = sum(len(entry.content) + 1 for entry in entries)
        for command in waiting:
            session.apply(command)
        return session

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        with self._explained(), closing(self._connect(create=False)) as db:
            db.execute("BEGIN")
            yield db

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._explained(), closing(self._connect(create=True)) as db, db:
            yield db

    def _connect(self, create: bool) -> sqlite3.Connection:
        learned = any(self._snapshots())  # asked first: the database is always older than a snapshot
        if self._database.exists():
            with closing(sqlite3.connect(self._database, timeout=60)) as db:
                version = db.execute("PRAGMA user_version").fetchone()[0]
            if version > VERSION:
                raise self._refusal(f"a newer rhowatch wrote it (format {version}; this one reads {VERSION})")
            if version:
                return sqlite3.connect(self._database, timeout=60)
        if learned:
            raise self._refusal("state.db is missing or empty")
        if create:
            make_folder(self.path)
            make_file(self._database)  # SQLite gives its journal the same mode
        db = sqlite3.connect(self._database if create else ":memory:", timeout=60)
        db.executescript(_TABLES)
        return db

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, sqlite3.Error, msgspec.MsgspecError) as error:
            raise self._refusal(" ".join(str(error).split())) from None

    def _refusal(self, cause: object) -> UserError:
        return UserError(f"cannot use the state in {self.path}, which is left as it was: {cause}")

    def _snapshot(self, generation: int) -> Path:
        return self.path / f"engine-{generation}.snapshot"

    def _snapshots(self) -> Iterator[Path]:
        return self.path.glob("engine-*.snapshot")


def _head(db: sqlite3.Connection) -> tuple[int, DetectionSettings | None, EngineStatus | None]:
    for generation, detection, status in db.execute("SELECT generation, detection, status FROM head"):
        settings = DetectionSettings.from_stored(detection)
        return generation, settings, msgspec.json.decode(status, type=EngineStatus)
    return 0, None, None


def _mark(db: sqlite3.Connection, key: str) -> bytes | None:
    row = db.execute("SELECT value FROM marks WHERE key = ?", (key,)).fetchone()
    return row and row[0]


def _journal(db: sqlite3.Connection) -> list[journal.Entry]:
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'journal'").fetchone():
        return []
    return [journal.Entry(*row) for row in db.execute("SELECT kind, content FROM journal ORDER BY seq")]


def _commands(db: sqlite3.Connection, condition: str) -> list[Command]:
    decoder = msgspec.json.Decoder(Command)
    rows = db.execute(f"SELECT record FROM commands WHERE {condition} ORDER BY seq")
    return [decoder.decode(record) for (record,) in rows]


def _without_content(command: Command) -> Command:
    return msgspec.structs.replace(command, exported=b"") if isinstance(command, Rebase) else command


def _sum(first: Mapping[str, int], second: Mapping[str, int]) -> dict[str, int]:
    return {reason: first.get(reason, 0) + second.get(reason, 0) for reason in {**first, **second}}
