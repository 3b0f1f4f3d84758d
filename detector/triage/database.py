"""The tables of the console's database, and the steps from each format to the next."""

import sqlite3
from collections.abc import Callable
from pathlib import Path

from detector.disk import make_folder
from stream_features.errors import UserError

APPLICATION_ID = int.from_bytes(b"rhow")

# A new database takes the same steps as an old one. A step that was released is never changed.
STEPS = (
    # Records lie apart from the columns that are searched, so that a scan reads little.
    f"""
    CREATE TABLE incidents (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, revision INTEGER NOT NULL, address BLOB NOT NULL,
        site TEXT, status TEXT NOT NULL, severity INTEGER NOT NULL, verdict TEXT, rank REAL NOT NULL,
        first_seen REAL NOT NULL, last_seen REAL NOT NULL, words TEXT NOT NULL
    );
    CREATE INDEX by_rank ON incidents (rank);
    CREATE INDEX by_time ON incidents (last_seen);
    CREATE INDEX by_host ON incidents (address, last_seen);
    CREATE INDEX open_by_severity ON incidents (severity, verdict) WHERE status = 'open';
    CREATE TABLE records (
        number INTEGER PRIMARY KEY REFERENCES incidents ON DELETE CASCADE, record BLOB NOT NULL
    );
    CREATE TABLE commands (
        id TEXT PRIMARY KEY, type TEXT NOT NULL, at REAL NOT NULL, subject TEXT, accepted INTEGER NOT NULL,
        record BLOB NOT NULL
    );
    CREATE INDEX by_subject ON commands (subject);
    CREATE TABLE status (single INTEGER PRIMARY KEY, record BLOB NOT NULL);
    PRAGMA application_id = {APPLICATION_ID};
    """,
    """
    ALTER TABLE incidents ADD addresses TEXT NOT NULL DEFAULT '';
    ALTER TABLE commands ADD lost INTEGER NOT NULL DEFAULT FALSE;
    ALTER TABLE commands ADD heard_at REAL NOT NULL DEFAULT 0;
    ALTER TABLE status ADD flows INTEGER;
    ALTER TABLE status ADD reported_at REAL;
    ALTER TABLE status ADD flows_changed_at REAL;
    """,
    # A chapter is what a story needs of an incident. A verdict on a story is kept apart for each incident.
    """
    ALTER TABLE incidents ADD story TEXT;
    CREATE INDEX by_story ON incidents (story) WHERE story IS NOT NULL;
    CREATE TABLE chapters (
        number INTEGER PRIMARY KEY REFERENCES incidents ON DELETE CASCADE, story TEXT NOT NULL,
        record BLOB NOT NULL
    );
    CREATE INDEX chapters_by_story ON chapters (story);
    CREATE TABLE story_verdicts (
        incident TEXT NOT NULL, command TEXT NOT NULL, record BLOB NOT NULL, UNIQUE (incident, command)
    );
    CREATE INDEX by_command ON story_verdicts (command);
    """,
)
VERSION = len(STEPS)


def connect(path: Path | None) -> sqlite3.Connection:
    if path and not path.exists():
        make_folder(path.parent)
        path.touch(mode=0o600)
    return sqlite3.connect(path or ":memory:")


def bring_up_to_date(db: sqlite3.Connection, path: Path | None, index_anew: Callable[[], None]) -> None:
    """In one transaction, so a crash leaves the old format. `index_anew` refills the searched columns."""
    tables, application, version = db.execute(
        "SELECT (SELECT count(*) FROM sqlite_master), * FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if tables and application != APPLICATION_ID:
        raise UserError(f"{path} is another program's database")
    if version > VERSION:
        raise UserError(f"{path} has format {version}, and this rhowatch reads up to format {VERSION}")
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON; PRAGMA cache_size = -65536")
    if version < VERSION:
        with db:
            db.executescript(f"BEGIN; {''.join(STEPS[version:])} PRAGMA user_version = {VERSION};")
            index_anew()
