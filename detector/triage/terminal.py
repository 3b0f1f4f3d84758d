"""The triage on a terminal. It reads the source anew each time, so no console need be running."""

import asyncio
import sys
from collections.abc import Coroutine, Mapping
from typing import Any

import msgspec

from detector.files.summary import Printer, also, print_timeline
from detector.records.commands import Command
from detector.records.story import STORY_ID
from detector.triage.actions import Triage
from detector.triage.search import Search, validated
from detector.triage.sources import Source
from detector.triage.store import Store
from detector.triage.units import moment
from detector.triage.wording import VERDICTS, action, site_doubt
from stream_features.errors import UserError

Fields = Mapping[str, Any]


class Terminal:
    def __init__(self, source: Source) -> None:
        self._triage = Triage(Store(), source)
        self._out = Printer(sys.stdout)

    def incidents(self, fields: Fields, as_json: bool) -> None:
        search = validated(Search, fields)
        incident = None
        for incident in self._read().every_match(search):
            reopened = incident.status == "open" and incident.opening > 1
            state = " ".join(filter(None, ["reopened" if reopened else incident.status, incident.verdict]))
            cells = [incident.id, f"{incident.severity:8}", f"{state:10}", moment(incident.last_seen)]
            site = incident.site and f"[{incident.site}]"
            self._print(incident, as_json, *cells, site, incident.summary + also(incident))
        if incident is None and search.q:
            hint = "`rhowatch lookup` says what an address, a network or a domain has done."
            Printer(sys.stderr).line(f"No incident matches {search.q} with --status {search.status}. {hint}")

    def stories(self, fields: Fields, as_json: bool) -> None:
        search = validated(Search, fields)
        stories = list(self._read().stories(search))
        for story in stories:
            state = " ".join(filter(None, [story.status, story.verdict]))
            cells = [story.id, f"{story.severity:8}", f"{state:10}", moment(story.last_seen)]
            self._print(story, as_json, *cells, story.summary)
            if not as_json:
                print_timeline(self._out, story)
        if not (stories or as_json):
            self._out.line("No story matches. `rhowatch incidents` lists the incidents that stand alone too.")

    def audit(self, only_suppressions: bool, as_json: bool) -> None:
        store = self._read()
        for entry in store.suppressions() if only_suppressions else store.audit():
            command = entry.command
            cells = [
                command.id,
                moment(command.at) if command.at else None,
                f"{entry.state:8}",
                command.author,
            ]
            self._print(
                entry,
                as_json,
                *cells,
                action(command, entry.target),
                command.comment and f"({command.comment})",
            )

    def judge(self, incident: str, fields: Fields) -> None:
        self._read()
        if STORY_ID.fullmatch(incident):
            if fields.get("scope", "peers") != "peers":
                raise UserError("scope: a story is expected of its own hosts, with the peers seen")
            return self._send(self._triage.judge_story(incident, {**fields, "scope": None}))
        self._send(self._triage.judge(incident, fields))
        if (standing := self._triage.incident(incident).verdict) and standing != fields["verdict"]:
            self._out.line(f"The verdict {VERDICTS[standing]} still stands: to take that back, undo it.")

    def suppress(self, fields: Fields) -> None:
        if fields["incident"] or fields["site"]:
            self._read()
        self._send(self._triage.suppress(fields))
        if doubt := site_doubt(fields["site"], self._triage.store.status()):
            Printer(sys.stderr).line(doubt, "yellow")

    def undo(self, id: str, fields: Fields) -> None:
        self._read()
        self._send(self._triage.undo(id, fields))

    def _read(self) -> Store:
        asyncio.run(self._triage.catch_up())
        return self._triage.store

    def _send(self, sending: Coroutine[None, None, Command]) -> None:
        command = asyncio.run(sending)
        entry = self._triage.store.entry(command.id)
        self._out.line(f"{command.id}  {action(command, entry.target if entry else None)}")

    def _print(self, record: object, as_json: bool, *cells: str | None) -> None:
        if as_json:
            sys.stdout.buffer.write(msgspec.json.encode(record) + b"\n")
        else:
            self._out.line("  ".join(filter(None, cells)))
