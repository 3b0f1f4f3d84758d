"""The JSON API. The pages' own buttons call it too."""

import asyncio
from collections.abc import Mapping
from itertools import islice
from typing import Any

import msgspec
from aiohttp import web
from pydantic import Field

from detector.config.section import Section
from detector.console.follower import Follower
from detector.console.history import Hunter, Lookups, Question
from detector.triage.actions import Triage
from detector.triage.export import csv_lines
from detector.triage.hunt import judge_link, leads
from detector.triage.search import Search, validated
from stream_features.errors import UserError


class Paging(Section):
    limit: int = Field(100, ge=1, le=1000)
    offset: int = Field(0, ge=0, le=10**9)


def reply(body: Any, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, content_type="application/json")


class Api:
    def __init__(self, triage: Triage, follower: Follower, lookups: Lookups, hunter: Hunter) -> None:
        self._lookups, self._hunter = lookups, hunter
        self._triage = triage
        self._store = triage.store
        self._follower = follower

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/healthz", self.health),
            web.get("/api/v1/status", self.status),
            web.get("/api/v1/incidents", self.incidents),
            web.get("/api/v1/incidents.csv", self.export),
            web.get("/api/v1/incidents/{id}", self.incident),
            web.post("/api/v1/incidents/{id}/verdict", self.judge),
            web.get("/api/v1/lookup", self.lookup),
            web.get("/api/v1/profile", self.profile),
            web.get("/api/v1/hunt", self.hunt),
            web.post("/api/v1/hunt/verdict", self.judge_link),
            web.get("/api/v1/suppressions", self.suppressions),
            web.post("/api/v1/suppressions", self.suppress),
            web.get("/api/v1/commands", self.audit),
            web.post("/api/v1/commands/{id}/undo", self.undo),
        ]

    async def health(self, request: web.Request) -> web.Response:
        return reply({"ok": not self._follower.error}, 503 if self._follower.error else 200)

    async def status(self, request: web.Request) -> web.Response:
        return reply({"engine": self._store.status(), "warning": self._follower.warning()})

    async def incidents(self, request: web.Request) -> web.Response:
        return reply(self._store.search(validated(Search, request.query)))

    async def export(self, request: web.Request) -> web.StreamResponse:
        lines = csv_lines(self._store.every_match(validated(Search, request.query)))
        response = web.StreamResponse(headers={"Content-Disposition": 'attachment; filename="incidents.csv"'})
        response.content_type, response.charset = "text/csv", "utf-8"
        await response.prepare(request)
        await response.write("\N{BYTE ORDER MARK}".encode())  # or Excel takes it for a local code page
        while chunk := "".join(islice(lines, 100)):
            await response.write(chunk.encode())
            await asyncio.sleep(0)
        return response

    async def incident(self, request: web.Request) -> web.Response:
        return reply(self._triage.incident(request.match_info["id"]))

    async def judge(self, request: web.Request) -> web.Response:
        return reply(await self._triage.judge(request.match_info["id"], await fields_of(request)), 202)

    async def lookup(self, request: web.Request) -> web.Response:
        return self._from_history(
            await self._lookups.lookup({"sort": "newest", "limit": "100", **request.query})
        )

    async def profile(self, request: web.Request) -> web.Response:
        return self._from_history(await self._lookups.profile(validated(Question, request.query)))

    def _from_history(self, answer: msgspec.Struct) -> web.Response:
        return reply(msgspec.structs.asdict(answer) | {"warning": self._lookups.warning})

    async def hunt(self, request: web.Request) -> web.Response:
        paging, hunter = validated(Paging, request.query), self._hunter
        await asyncio.shield(hunter.refresh(self._store.status()))
        if hunter.error or hunter.rows is None:
            return reply({"error": hunter.error}, 503)
        rows = hunter.rows[paging.offset : paging.offset + paging.limit]
        return reply(
            {"leads": leads(self._store, rows), "total": len(hunter.rows), "ranked_at": hunter.ranked_at}
        )

    async def judge_link(self, request: web.Request) -> web.Response:
        return reply(await judge_link(self._triage, await fields_of(request)), 202)

    async def suppressions(self, request: web.Request) -> web.Response:
        return reply({"suppressions": self._store.suppressions()})

    async def suppress(self, request: web.Request) -> web.Response:
        return reply(await self._triage.suppress(await fields_of(request)), 202)

    async def audit(self, request: web.Request) -> web.Response:
        paging = validated(Paging, request.query)
        return reply({"commands": self._store.audit(paging.limit, paging.offset)})

    async def undo(self, request: web.Request) -> web.Response:
        return reply(await self._triage.undo(request.match_info["id"], await fields_of(request)), 202)


async def fields_of(request: web.Request) -> Mapping[str, Any]:
    # No form on another site can send this type, whatever headers its browser leaves out.
    if request.content_type != "application/json":
        raise web.HTTPUnsupportedMediaType(text="send the header Content-Type: application/json")
    try:
        return msgspec.json.decode(await request.read() or b"{}", type=dict[str, str | int | None])
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UserError(f"the body must be one flat JSON object: {error}") from None
