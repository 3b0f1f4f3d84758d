"""Incidents, the audit trail and the latest status, in SQLite."""

import sqlite3
import time
import zlib
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, json
from msgspec.structs import replace

from detector.records.commands import Command, Rebase, Suppress, Undo, Verdict
from detector.records.incident import Incident
from detector.records.status import EngineStatus
from detector.triage.search import SEVERITIES, Search, rank
from stream_features.errors import UserError
from stream_features.networks import IPV4_MAPPED, parse_network

APPLICATION_ID = int.from_bytes(b"rhow")
VERSION = 1
COUNT_LIMIT = 1000  # matches are counted this far past the page

# Records lie apart from the columns that are searched, so that a scan reads little.
SCHEMA = f"""
BEGIN;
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
PRAGMA user_version = {VERSION};
COMMIT;
"""

STATUS_CONDITIONS = {
    "active": "status != 'suppressed' AND verdict IS NOT 'expected'",
    "all": "1",
    **{status: f"+status = '{status}'" for status in ("open", "closed", "suppressed")},
    **{verdict: f"verdict = '{verdict}'" for verdict in ("acknowledged", "threat", "expected")},
}


class Entry(Struct):
    """A line of the audit trail."""

    command: Command
    state: Literal["sent", "accepted", "expired", "undone"]  # "sent": the engine has not yet taken it

    @property
    def undoable(self) -> bool:
        return isinstance(self.command, Suppress | Verdict) and self.state in ("sent", "accepted")


Item = Incident | EngineStatus | Command | Entry  # an Entry is a command that still waits


class Found(Struct):
    incidents: list[Incident]
    total: int
    more: bool  # counting stopped at `total`


class Store:
    def __init__(self, path: Path | None = None) -> None:
        """Without a path it lives in memory."""
        try:
            if path and not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch(mode=0o600)
            self._db = sqlite3.connect(path or ":memory:")
            self._check_format(path)
            self._db.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON; PRAGMA cache_size = -65536"
            )
        except (OSError, sqlite3.Error) as error:
            raise UserError(f"cannot open the console's database {path}: {error}") from None

    def _check_format(self, path: Path | None) -> None:
        if not self._value("SELECT count(*) FROM sqlite_master"):
            self._db.executescript(SCHEMA)
        if self._value("PRAGMA application_id") != APPLICATION_ID:
            raise UserError(f"{path} is another program's database")
        if (version := self._value("PRAGMA user_version")) != VERSION:
            raise UserError(f"{path} has format {version}, and this rhowatch reads format {VERSION}")

    def commit(self) -> None:
        self._db.commit()

    def close(self) -> None:
        self._db.commit()
        self._db.close()

    def add(self, item: Item) -> None:
        """Sources repeat themselves after a restart, so adding anything twice changes nothing."""
        if isinstance(item, Incident):
            self._add_incident(item)
        elif isinstance(item, EngineStatus):
            self._db.execute("REPLACE INTO status VALUES (1, ?)", [json.encode(item)])
        elif isinstance(item, Entry):
            self._add_command(item.command, accepted=False)
        else:
            self._add_command(item, accepted=True)

    def _add_incident(self, incident: Incident) -> None:
        # The trail outlasts the engine's memory of an incident, so it has the last word on the verdict.
        if verdicts := self.verdicts(incident.id):
            standing = (entry.command for entry in verdicts if entry.undoable)
            incident = replace(incident, verdict=getattr(next(standing, None), "verdict", None))
        columns = _columns(incident)
        names = ", ".join(columns)
        values = ", ".join(f":{name}" for name in columns)
        written = self._db.execute(
            f"INSERT INTO incidents ({names}) VALUES ({values}) ON CONFLICT (id) DO UPDATE SET ({names}) = "
            f"({values}) WHERE (:revision, :last_seen) >= (revision, last_seen) RETURNING number",
            columns,
        ).fetchone()
        if written:
            record = zlib.compress(json.encode(incident), 1)
            self._db.execute("REPLACE INTO records VALUES (?, ?)", [written[0], record])

    def _add_command(self, command: Command, accepted: bool) -> None:
        if isinstance(command, Rebase):
            command = replace(command, exported=b"")
        subject = command.target if isinstance(command, Undo) else getattr(command, "incident", None)
        at = command.at.timestamp() if command.at else time.time()
        self._db.execute(
            "INSERT INTO commands VALUES (?, ?, ?, ?, ?, ?) "
            "ON CONFLICT (id) DO UPDATE SET accepted = max(accepted, excluded.accepted)",
            [command.id, command.__struct_config__.tag, at, subject, accepted, json.encode(command)],
        )
        if isinstance(command, Undo) and (undone := self.entry(command.target)):
            command = undone.command
        if isinstance(command, Verdict) and (incident := self.incident(command.incident)):
            self._add_incident(incident)

    def prune(self, days: int, most: int) -> None:
        # Age runs from the newest incident, so that an old capture can be triaged; the wall clock caps
        # that, so that one incident dated in the future cannot empty the store.
        newest = min(self._value("SELECT max(last_seen) FROM incidents") or 0, time.time())
        self._db.execute(
            "DELETE FROM incidents WHERE last_seen < ? AND status != 'open'", [newest - days * 86400]
        )
        if (excess := self.count() - most) > 0:
            self._db.execute(
                "DELETE FROM incidents WHERE number IN "
                "(SELECT number FROM incidents ORDER BY status = 'open', last_seen LIMIT ?)",
                [excess],
            )

    def status(self) -> EngineStatus | None:
        record = self._value("SELECT record FROM status")
        return json.decode(record, type=EngineStatus) if record else None

    def count(self) -> int:
        return int(self._value("SELECT count(*) FROM incidents"))

    def open_counts(self) -> dict[str, int]:
        """By severity, worst first."""
        counts = dict(
            self._db.execute(
                "SELECT severity, count(*) FROM incidents "
                "WHERE status = 'open' AND verdict IS NOT 'expected' GROUP BY severity"
            )
        )
        return {SEVERITIES[level]: counts.get(level, 0) for level in reversed(range(len(SEVERITIES)))}

    def incident(self, id: str) -> Incident | None:
        return next(self._load(self._numbers("id = ?", [id], "id", 1)), None)

    def of_same_host(self, incident: Incident, limit: int = 20) -> list[Incident]:
        values = [_address_range(incident.host)[0], incident.site, incident.id]
        return list(
            self._load(self._numbers("address = ? AND site IS ? AND id != ?", values, "last_seen", limit))
        )

    def search(self, search: Search) -> Found:
        end = search.offset + search.limit
        numbers = self._numbers(*_query(search), end + COUNT_LIMIT)
        more = len(numbers) == end + COUNT_LIMIT
        return Found(list(self._load(numbers[search.offset : end])), len(numbers), more)

    def every_match(self, search: Search) -> Iterator[Incident]:
        return self._load(self._numbers(*_query(search), -1))

    def entry(self, id: str) -> Entry | None:
        return next(iter(self._entries("id = ?", [id])), None)

    def verdicts(self, incident: str) -> list[Entry]:
        return self._entries("type = 'verdict' AND subject = ?", [incident])

    def suppressions(self) -> list[Entry]:
        """Those in force."""
        return [entry for entry in self._entries("type = 'suppress'", []) if entry.undoable]

    def rules_for(self, incident: Incident) -> list[Entry]:
        """The rule that muted it, and those in force that name its host, which act when it recurs."""
        host = ip_address(incident.host)
        return [
            entry
            for entry in self._entries("type = 'suppress'", [])
            if isinstance(rule := entry.command, Suppress)
            and (rule.id == incident.suppressed_by or (entry.undoable and _holds(rule.host, host)))
        ]

    def audit(self, limit: int = -1, offset: int = 0) -> list[Entry]:
        return self._entries("1", [], limit, offset)

    def _entries(self, condition: str, values: list[Any], limit: int = -1, offset: int = 0) -> list[Entry]:
        """Newest first."""
        rows = self._db.execute(
            "SELECT record, accepted, EXISTS (SELECT 1 FROM commands WHERE type = 'undo' AND subject = c.id) "
            f"FROM commands c WHERE {condition} ORDER BY at DESC, rowid DESC LIMIT ? OFFSET ?",
            [*values, limit, offset],
        )
        return [_entry(*row) for row in rows]

    def _numbers(self, condition: str, values: list[Any], order: str, limit: int) -> list[int]:
        sql = f"SELECT number FROM incidents WHERE {condition} ORDER BY {order} DESC, number DESC LIMIT ?"
        return [number for (number,) in self._db.execute(sql, [*values, limit])]

    def _load(self, numbers: list[int]) -> Iterator[Incident]:
        for number in numbers:
            if record := self._value("SELECT record FROM records WHERE number = ?", number):
                yield json.decode(zlib.decompress(record), type=Incident)

    def _value(self, sql: str, *values: Any) -> Any:
        row = self._db.execute(sql, values).fetchone()
        return row[0] if row else None


def _entry(record: bytes, accepted: int, undone: int) -> Entry:
    command = json.decode(record, type=Command)
    if undone:
        return Entry(command, "undone")
    if isinstance(command, Suppress) and command.expires and command.expires.timestamp() < time.time():
        return Entry(command, "expired")
    return Entry(command, "accepted" if accepted else "sent")


def _columns(incident: Incident) -> dict[str, Any]:
    asset = incident.asset
    words = [
        incident.id,
        incident.host,
        incident.site,
        incident.summary,
        *((asset.name, asset.role) if asset else ()),
        *(reason.kind for reason in incident.reasons),
        *(technique.id for technique in incident.techniques),
        *(count.name for count in incident.top_peers + incident.top_ports),
    ]
    return {
        "id": incident.id,
        "revision": incident.revision,
        "address": _address_range(incident.host)[0],
        "site": incident.site,
        "status": incident.status,
        "severity": SEVERITIES.index(incident.severity),
        "verdict": incident.verdict,
        "rank": rank(incident),
        "first_seen": incident.first_seen.timestamp(),
        "last_seen": incident.last_seen.timestamp(),
        "words": f" {' '.join(filter(None, words))} ".casefold(),
    }


def _address_range(text: str) -> tuple[bytes, bytes]:
    network = parse_network(text)
    first = int(network.network_address) | (IPV4_MAPPED if network.version == 4 else 0)
    return first.to_bytes(16), (first + network.num_addresses - 1).to_bytes(16)


def _holds(network: str | None, address: IPv4Address | IPv6Address) -> bool:
    return network is not None and address in parse_network(network)


def _query(search: Search) -> tuple[str, list[Any], str]:
    """A condition, its values, and the column to sort by."""
    terms: list[tuple[str, list[Any]]] = [_term(word) for word in dict.fromkeys(search.q.split())]
    if search.severity != "low":
        terms.append(("+severity >= ?", [SEVERITIES.index(search.severity)]))
    if search.since:
        terms.append(("+last_seen >= ?", [search.since.timestamp()]))
    if search.until:
        terms.append(("first_seen <= ?", [search.until.timestamp()]))
    # A "+" keeps SQLite off an index: where few rows may match, one pass in storage order is the quickest.
    scan = "+" if terms or search.status not in ("active", "all") else ""
    condition = " AND ".join([STATUS_CONDITIONS[search.status], *(sql for sql, _ in terms)])
    order = "rank" if search.sort == "rank" else "last_seen"
    return condition, [value for _, values in terms for value in values], scan + order


def _term(word: str) -> tuple[str, list[Any]]:
    try:
        network = parse_network(word)
    except ValueError:
        return "instr(words, ?)", [word.casefold()]
    if network.num_addresses == 1:
        return "instr(words, ?)", [f" {network.network_address} "]
    return "+address BETWEEN ? AND ?", list(_address_range(word))
