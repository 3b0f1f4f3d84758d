"""The hunt list's answers. A link need have no incident to be called expected, or a threat."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace
from pydantic import Field, IPvAnyAddress

from detector.records.answers import covers, excuses
from detector.records.commands import Command, Suppress, Verdict
from detector.records.hunt import HuntRow
from detector.records.incident import Reason, incident_id
from detector.triage.actions import Note, Triage
from detector.triage.items import Entry
from detector.triage.search import validated
from detector.triage.store import Store
from detector.triage.wording import LINK
from stream_features.errors import UserError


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
    peer: IPvAnyAddress
    peer_name: str | None = Field(None, max_length=1000)
    domain: str | None = Field(None, max_length=253)
    proto: str | None = Field(None, max_length=20)
    port: int | None = Field(None, ge=0, le=65535)


def leads(store: Store, rows: Iterable[HuntRow]) -> list[Lead]:
    answers = [entry for entry in store.audit() if entry.undoable and entry.state != "overruled"]
    return [
        Lead(row, _incident_of(store, row), next((e for e in answers if _answers(e.command, row)), None))
        for row in rows
    ]


async def judge_link(triage: Triage, fields: Mapping[str, Any]) -> Command:
    request = validated(LinkVerdict, fields)
    if request.verdict != "expected" and request.scope != "peers":
        raise UserError("scope: only the verdict expected has one")
    host, reason = str(request.host), _reason(request)
    return await triage.send(
        Verdict,
        **request.model_dump(include={"verdict", "scope", "site", "author", "comment"}),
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


def _answers(command: Command, row: HuntRow) -> bool:
    if isinstance(command, Suppress):
        return covers(command, row.host, row.site, _reason(row))
    return (
        isinstance(command, Verdict)
        and command.verdict != "acknowledged"
        and (command.host == row.host or command.scope == "every_host")
        and excuses(replace(command, verdict="expected"), row.host, row.site, _reason(row))
    )


def _incident_of(store: Store, row: HuntRow) -> str | None:
    for incident in store.of_host(row.host, row.site, limit=5):
        links = (reason for reason in incident.reasons if reason.view == "link")
        if any(reason.peer == row.peer or (row.domain and reason.domain == row.domain) for reason in links):
            return incident.id
    return None
