"""What an analyst can do. The pages, the API and the command line all come through here."""

import secrets
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from detector.config.detection import Expiry, SuppressionRule
from detector.config.section import Section
from detector.records.commands import Command, Suppress, Undo, Verdict
from detector.records.incident import Incident
from detector.triage.items import Entry
from detector.triage.pivots import is_roll_up
from detector.triage.search import validated
from detector.triage.sources import Source
from detector.triage.store import Store
from detector.triage.units import parse_time
from detector.triage.wording import failure
from stream_features.errors import UserError

LATEST_EXPIRY = datetime.max.replace(tzinfo=UTC)


class NotFound(UserError):
    pass


class NotSent(UserError):
    pass


class Note(Section):
    author: str = Field("", max_length=100)
    comment: str = Field("", max_length=2000)


class VerdictRequest(Note):
    verdict: Literal["acknowledged", "threat", "expected"]


class SuppressRequest(Note, SuppressionRule):
    expires: Annotated[Expiry, BeforeValidator(partial(parse_time, ahead=True))] | None = None


class Triage:
    def __init__(self, store: Store, source: Source) -> None:
        self.store = store
        self.source = source

    async def catch_up(self) -> None:
        async for item in self.source.follow(live=False):
            self.store.add(item)

    def incident(self, id: str) -> Incident:
        if incident := self.store.incident(id):
            return incident
        raise NotFound(f"no incident has the id {id}")

    async def judge(self, id: str, fields: Mapping[str, Any]) -> Command:
        request = validated(VerdictRequest, fields)
        incident = self.incident(id)
        if request.verdict == "expected" and is_roll_up(incident):
            raise UserError(
                "a roll-up has no one host whose habit this could be: suppress its reason instead"
            )
        return await self._send(
            Verdict,
            **request.model_dump(),
            incident=incident.id,
            host=incident.host,
            site=incident.site,
            reasons=incident.reasons if request.verdict == "expected" else [],
        )

    async def suppress(self, fields: Mapping[str, Any]) -> Command:
        request = validated(SuppressRequest, fields)
        if request.expires and request.expires <= datetime.now(UTC):
            raise UserError(f"expires: {request.expires:%Y-%m-%d %H:%M %Z} has already passed")
        if request.expires and request.expires > LATEST_EXPIRY:
            raise UserError("expires: leave it out for a rule that never ends")
        return await self._send(Suppress, **request.model_dump())

    async def undo(self, id: str, fields: Mapping[str, Any]) -> Command:
        request = validated(Note, fields)
        entry = self.store.entry(id)
        if entry is None:
            hint = ": a rule from the configuration is removed there" if id.startswith("config-") else ""
            raise NotFound(f"no verdict or suppression has the id {id}{hint}")
        if entry.state in ("undone", "lost"):
            raise UserError(f"{id} is already {entry.state}")
        if not isinstance(entry.command, Suppress | Verdict):
            raise UserError(f"{id} is neither a verdict nor a suppression")
        return await self._send(Undo, **request.model_dump(), target=id)

    async def _send(self, kind: type[Command], **fields: Any) -> Command:
        command = kind(id=secrets.token_hex(6), at=datetime.now(UTC), **fields)
        try:
            await self.source.send(command)
        except (UserError, OSError) as error:
            raise NotSent(f"nothing was saved: {failure(error)}") from error
        self.store.add(Entry(command, "sent"))
        self.store.commit()
        return command
