"""Incidents, the audit trail and the latest status, in SQLite."""

import sqlite3
import time
import zlib
from collections.abc import Iterator
from functools import cache
from itertools import count, islice
from pathlib import Path
from typing import Any

from msgspec import Struct, json
from msgspec.structs import replace

from detector.records.answers import covers, standing_verdict, teaching
from detector.records.commands import Command, Rebase, StoryVerdict, Suppress, Undo, Verdict
from detector.records.incident import Incident
from detector.records.status import EngineStatus
from detector.records.story import Story
from detector.triage import database, index
from detector.triage.items import AllCommands, AllIncidents, Entry, Item, Reported
from detector.triage.search import SEVERITIES, Search, rank
from detector.triage.stories import StoryTable
from stream_features.errors import UserError

COUNT_LIMIT = 1000  # matches are counted this far past the page
UNDONE = "EXISTS (SELECT 1 FROM commands WHERE type = 'undo' AND subject = c.id AND NOT lost)"

ANSWERED = (
    "SELECT 1 FROM commands WHERE subject = :id UNION ALL SELECT 1 FROM story_verdicts WHERE incident = :id"
)


class Found(Struct):
    incidents: list[Incident]
    total: int
    more: bool  # counting stopped at `total`


class Queue(Struct):
    incidents: list[Incident | Story]  # a story stands for all of its own
    total: int
    more: bool


class Store:
    def __init__(self, path: Path | None = None) -> None:
        """Without a path it lives in memory."""
        try:
            self._db = database.connect(path)
            self._stories = StoryTable(self._db)
            database.bring_up_to_date(self._db, path, self._index_anew)
            # A command's `accepted` is its place in the engine's order, or 0 while it waits.
            self._places = count(self._value("SELECT coalesce(max(accepted), 0) + 1 FROM commands"))
        except (OSError, sqlite3.Error) as error:
            raise UserError(f"cannot open the console's database {path}: {error}") from None

    def _index_anew(self) -> None:
        for incident in self._load(self._numbers("1", [], "number", -1)):
            self._write(incident)

    def commit(self) -> None:
        self._db.commit()

    def close(self) -> None:
        self._db.commit()
        self._db.close()

    def add(self, item: Item) -> None:
        """Sources repeat themselves after a restart, so adding anything twice changes nothing."""
        match item:
            case Incident():
                self._add_incident(item)
            case Reported():
                self._add_status(item)
            case AllCommands():
                self._lose_other_commands(item)
            case AllIncidents():
                self._end_other_incidents(item)
            case Entry():
                self._add_command(item.command, accepted=False)
            case _:
                self._add_command(item, accepted=True)

    def _add_status(self, reported: Reported) -> None:
        self._db.execute(
            "REPLACE INTO status VALUES (1, :record, :flows, :at, "
            "coalesce((SELECT flows_changed_at FROM status WHERE flows = :flows), :at))",
            {
                "record": json.encode(reported.status),
                "flows": reported.status.counters.flows,
                "at": reported.at,
            },
        )

    def _add_incident(self, incident: Incident) -> None:
        known = self._db.execute("SELECT revision, last_seen FROM incidents WHERE id = ?", [incident.id])
        if (incident.revision, incident.last_seen.timestamp()) >= (known.fetchone() or (0,)):
            self._write(incident, incident.revision)

    def _write(self, incident: Incident, revision: int | None = None) -> None:
        """`revision` is the least that may replace it. Without one, that stays as it is."""
        incident = self._judged(incident)
        columns = index.columns(incident)
        names, values = ", ".join(columns), ", ".join(f":{name}" for name in columns)
        (number,) = self._db.execute(
            f"INSERT INTO incidents ({names}, revision) VALUES ({values}, coalesce(:revision, 0)) "
            f"ON CONFLICT (id) DO UPDATE SET ({names}, revision) = ({values}, coalesce(:revision, revision)) "
            "RETURNING number",
            {**columns, "revision": revision},
        ).fetchone()
        self._keep(number, incident)

    def _keep(self, number: int, incident: Incident) -> None:
        self._db.execute(
            "REPLACE INTO records VALUES (?, ?)", [number, zlib.compress(json.encode(incident), 1)]
        )
        self._stories.write(number, incident)

    def _judged(self, incident: Incident) -> Incident:
        """The trail outlasts the engine's memory of an incident, so it has the last word on the verdict."""
        if not self._db.execute(ANSWERED, {"id": incident.id}).fetchone():
            return incident
        return replace(incident, verdict=standing_verdict(incident, self._verdicts_in_force(incident.id)))

    def _add_command(self, command: Command, accepted: bool) -> None:
        if isinstance(command, Rebase):
            command = replace(command, exported=b"")
        subject = command.target if isinstance(command, Undo) else getattr(command, "incident", None)
        is_known = bool(self._value("SELECT NOT lost FROM commands WHERE id = ?", command.id))
        if isinstance(command, StoryVerdict):
            rows = (
                (v.incident, command.id, json.encode(replace(v, id=command.id))) for v in command.verdicts
            )
            self._db.executemany(
                "INSERT OR IGNORE INTO story_verdicts VALUES (?, ?, ?)", () if is_known else rows
            )
            subject, command = command.story, replace(command, verdicts=[])
        at = command.at.timestamp() if command.at else time.time()
        self._db.execute(
            "INSERT INTO commands VALUES (?, ?, ?, ?, ?, ?, FALSE, ?) ON CONFLICT (id) "
            "DO UPDATE SET accepted = iif(accepted, accepted, excluded.accepted), lost = FALSE",
            [
                command.id,
                command.__struct_config__.tag,
                at,
                subject,
                next(self._places) if accepted else 0,
                json.encode(command),
                time.time(),
            ],
        )
        self._follow(command, is_known)

    def _follow(self, command: Command, is_known: bool = False) -> None:
        """Brings the incidents that a command bears on into line with the trail."""
        if isinstance(command, Undo) and (undone := self.entry(command.target)):
            command = undone.command
        ids = [command.incident] if isinstance(command, Verdict) else []
        if isinstance(command, StoryVerdict) and not is_known:  # a source repeats it at each change
            rows = self._db.execute("SELECT incident FROM story_verdicts WHERE command = ?", [command.id])
            ids = [id for (id,) in rows]
        for incident in filter(None, map(self.incident, ids)):
            self._set_verdict(incident, self._judged(incident))

    def _set_verdict(self, old: Incident, new: Incident) -> None:
        if new.verdict != old.verdict:
            (number,) = self._db.execute(
                "UPDATE incidents SET verdict = ?, rank = ? WHERE id = ? RETURNING number",
                [new.verdict, rank(new), new.id],
            ).fetchone()
            self._keep(number, new)

    def _lose_other_commands(self, held: AllCommands) -> None:
        lost = self._db.execute(
            "UPDATE commands SET lost = TRUE, accepted = FALSE "
            "WHERE NOT lost AND heard_at < ? AND id NOT IN (SELECT value FROM json_each(?)) RETURNING record",
            [held.asked_at, json.encode(held.ids).decode()],
        ).fetchall()
        for (record,) in lost:
            self._follow(json.decode(record, type=Command))
        if lost:  # a source that began anew counts revisions anew, and may raise the same incidents
            self._db.execute("UPDATE incidents SET revision = 0")

    def _end_other_incidents(self, held: AllIncidents) -> None:
        """No engine will ever close them."""
        for (id,) in self._db.execute("SELECT id FROM incidents WHERE status = 'open'").fetchall():
            if id not in held.ids and (incident := self.incident(id)):
                self._write(replace(incident, status="closed"), revision=0)

    def prune(self, days: int, most: int) -> None:
        changes = self._db.total_changes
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
        if self._db.total_changes != changes:
            self._stories.forget()

    def status(self) -> EngineStatus | None:
        record = self._value("SELECT record FROM status")
        return json.decode(record, type=EngineStatus) if record else None

    def status_times(self) -> tuple[float, float] | None:
        """When the last status was reported, and when its count of flows last changed."""
        return self._db.execute(
            "SELECT reported_at, flows_changed_at FROM status WHERE reported_at"
        ).fetchone()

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
        return self.of_host(incident.host, incident.site, limit, but=incident.id)

    def of_host(self, host: str, site: str | None, limit: int, but: str = "") -> list[Incident]:
        """The latest first."""
        values = [index.address_bytes(host), site, but]
        return list(
            self._load(self._numbers("address = ? AND site IS ? AND id != ?", values, "last_seen", limit))
        )

    def search(self, search: Search) -> Found:
        end = search.offset + search.limit
        numbers = self._numbers(*index.query(search), end + COUNT_LIMIT)
        more = len(numbers) == end + COUNT_LIMIT
        return Found(list(self._load(numbers[search.offset : end])), len(numbers), more)

    def queue(self, search: Search) -> Queue:
        """A story is one row, in the place of its best match. A search for words finds single incidents."""
        if search.q:
            found = self.search(search)
            return Queue([*found.incidents], found.total, found.more)
        (condition, values, order), end = index.query(search), search.offset + search.limit
        alone = self._db.execute(
            f"SELECT {order}, number, NULL FROM incidents WHERE +story IS NULL AND {condition} "
            f"ORDER BY {order} DESC, number DESC LIMIT ?",
            [*values, end + COUNT_LIMIT],
        ).fetchall()
        places = sorted([*alone, *self._best_matches(search)], reverse=True)[: end + COUNT_LIMIT]
        rows = [
            (story and self._stories.get(story)) or next(self._load([number]))
            for _, number, story in places[search.offset : end]
        ]
        return Queue(rows, len(places), len(places) == end + COUNT_LIMIT)

    def story(self, id: str) -> Story | None:
        return self._stories.find(id)

    def stories(self, search: Search, offset: int = 0, limit: int | None = None) -> Iterator[Story]:
        """Those with an incident that matches."""
        told = (self._stories.get(story) for *_, story in sorted(self._best_matches(search), reverse=True))
        return islice(filter(None, told), offset, limit and offset + limit)

    def _best_matches(self, search: Search) -> list[tuple[float, int, str]]:
        """For each story: what that incident is sorted by, its number, and the story's id."""
        condition, values, order = index.query(search)
        return self._db.execute(
            f"SELECT max({order}), number, story FROM incidents INDEXED BY by_story "
            f"WHERE story IS NOT NULL AND {condition} GROUP BY story",
            values,
        ).fetchall()

    def every_match(self, search: Search) -> Iterator[Incident]:
        return self._load(self._numbers(*index.query(search), -1))

    def entry(self, id: str) -> Entry | None:
        return next(iter(self._entries("id = ?", [id])), None)

    def verdicts(self, id: str) -> list[Entry]:
        """On an incident or a story."""
        return self._entries(
            "subject = ? AND type != 'undo' OR id IN (SELECT command FROM story_verdicts WHERE incident = ?)",
            [id, id],
        )

    def suppressions(self) -> list[Entry]:
        """Those in force."""
        return [entry for entry in self._entries("type = 'suppress'", []) if entry.undoable]

    def rules_for(self, incident: Incident) -> list[Entry]:
        """The rule that muted it, and those in force that cover any of it, which act when it recurs."""

        def bears_on_it(rule: Suppress) -> bool:
            return any(covers(rule, incident.host, incident.site, reason) for reason in incident.reasons)

        return [
            entry
            for entry in self._entries("type = 'suppress'", [])
            if isinstance(rule := entry.command, Suppress)
            and (rule.id == incident.suppressed_by or (entry.undoable and bears_on_it(rule)))
        ]

    def audit(self, limit: int = -1, offset: int = 0) -> list[Entry]:
        return self._entries("1", [], limit, offset)

    def _entries(self, condition: str, values: list[Any], limit: int = -1, offset: int = 0) -> list[Entry]:
        """Newest first."""
        rows = self._db.execute(
            f"SELECT record, accepted, lost, {UNDONE}, "
            "(SELECT record FROM commands WHERE c.type = 'undo' AND id = c.subject) "
            f"FROM commands c WHERE {condition} ORDER BY at DESC, rowid DESC LIMIT ? OFFSET ?",
            [*values, limit, offset],
        )
        entries = [_entry(*row) for row in rows]
        lessons = cache(lambda incident: {each.id for each in teaching(self._verdicts_in_force(incident))})
        for entry in entries:
            match entry:
                case Entry(Verdict(id=id, verdict="threat" | "expected", incident=incident), "accepted"):
                    entry.state = "accepted" if id in lessons(incident) else "overruled"
        return entries

    def _verdicts_in_force(self, incident: str) -> list[Verdict]:
        """In the order in which the engine takes them, whatever their senders' clocks said."""
        rows = self._db.execute(
            "SELECT v.record FROM ("
            "SELECT id AS command, record FROM commands WHERE type = 'verdict' AND subject = :incident "
            "UNION ALL SELECT command, record FROM story_verdicts WHERE incident = :incident"
            f") v JOIN commands c ON c.id = v.command WHERE NOT lost AND NOT {UNDONE} "
            "ORDER BY NOT accepted, accepted, c.rowid",
            {"incident": incident},
        )
        return [json.decode(record, type=Verdict) for (record,) in rows]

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


def _entry(record: bytes, accepted: int, lost: int, undone: int, target: bytes | None) -> Entry:
    command = json.decode(record, type=Command)
    entry = Entry(command, "accepted" if accepted else "sent")
    if target:
        entry.target = json.decode(target, type=Command)
    if undone:
        entry.state = "undone"
    elif lost:
        entry.state = "lost"
    elif isinstance(command, Suppress) and command.expires and command.expires.timestamp() < time.time():
        entry.state = "expired"
    return entry
