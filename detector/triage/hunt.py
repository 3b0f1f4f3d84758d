"""The hunt list's answers. A link need have no incident to be called expected, or a threat."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace
from pydantic import Field, IPvAnyAddress

from detector.records.answers import covers, excuses
from detector.records.commands import Command, Suppress, Verdict
from detector.records.hunt import HuntRow
from detector.records.incident import Incident, Reason, incident_id
from detector.triage.actions import Note, Triage
from detector.triage.items import Entry
from detector.triage.search import validated
from detector.triage.store import Store
from detector.triage.wording import LINK
from stream_features.errors import UserError
from stream_features.networks import lies_within


class Lead(Struct):
    link: HuntRow
    incident: str | None  # the latest that tells of the link
    answer: Entry | None  # the latest in force

    @property
    def is_settled(self) -> bool:
        command = self.answer and self.answer.command
        return isinstance(command, Suppress) or getattr(command, "verdict", None) == "expected"


class LinkVerdict(Note):
    verdict: Literal["threat", "expected"]
    scope: Literal["peers", "every_host"] = "peers"
    host: IPvAnyAddress
    site: str | None = Field(None, max_length=1000)
    machine: str | None = Field(None, pattern="^[0-9a-f]{16}$")
    peer: IPvAnyAddress
    peer_name: str | None = Field(None, max_length=1000)
    domain: str | None = Field(None, max_length=253)
    proto: str | None = Field(None, max_length=20)
    port: int | None = Field(None, ge=0, le=65535)


def leads(store: Store, rows: Iterable[HuntRow]) -> list[Lead]:
    answers = [entry for entry in store.audit() if entry.undoable and entry.state != "overruled"]

    @cache
    def of_host(host: str, site: str | None) -> tuple[list[Incident], list[Entry]]:
        return store.of_host(host, site, limit=5), [e for e in answers if _may_concern(e.command, host)]

    def lead(row: HuntRow) -> Lead:
        (incidents, entries), reason = of_host(row.host, row.site), _reason(row)
        incident = next((each.id for each in incidents if _tells_of(each, row)), None)
        return Lead(row, incident, next((e for e in entries if _answers(e.command, row, reason)), None))

    return list(map(lead, rows))


async def judge_link(triage: Triage, fields: Mapping[str, Any]) -> Command:
    request = validated(LinkVerdict, fields)
    if request.verdict != "expected" and request.scope != "peers":
        raise UserError("scope: only the verdict expected has one")
    host, reason = str(request.host), _reason(request)
    return await triage.send(
        Verdict,
        **request.model_dump(include={"verdict", "scope", "site", "machine", "author", "comment"}),
        incident=LINK
        + incident_id(host, request.site, reason.domain or reason.peer, reason.proto, reason.port),
        opening=1,
        host=host,
        reasons=[reason],
    )


def _reason(link: HuntRow | LinkVerdict) -> Reason:
    """An answer for a beacon holds for a long session too."""
    return Reason(
        kind="beacon",
        text=f"calls {link.peer}",
        view="link",
        window=0,
        proto=link.proto,
        port=link.port,
        share=1,
        peer=str(link.peer),
        peer_name=link.peer_name,
        domain=link.domain,
    )


def _may_concern(command: Command, host: str) -> bool:
    if isinstance(command, Verdict):
        return command.verdict != "acknowledged" and (command.host == host or command.scope == "every_host")
    return isinstance(command, Suppress) and (not command.host or lies_within(host, command.host))


def _answers(command: Command, row: HuntRow, reason: Reason) -> bool:
    if isinstance(command, Verdict):  # a threat is about the same links as if it had been expected
        return excuses(replace(command, verdict="expected"), row.host, row.site, reason)
    return isinstance(command, Suppress) and covers(command, row.host, row.site, reason)


def _tells_of(incident: Incident, row: HuntRow) -> bool:
    links = (reason for reason in incident.reasons if reason.view == "link")
    return any(reason.peer == row.peer or (row.domain and reason.domain == row.domain) for reason in links)
