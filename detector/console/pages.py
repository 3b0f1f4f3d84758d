"""The console's pages. A browser keeps one live by fetching it again and swapping what has changed."""

from typing import Any, Literal

from aiohttp import web

from detector.config.detection import SuppressionRule
from detector.console.api import Paging
from detector.console.follower import Follower
from detector.console.guard import Guard
from detector.console.history import Hunter, Lookups, Question
from detector.console.stories import StoryRoutes
from detector.console.views import render
from detector.records.incident import Incident
from detector.triage.actions import Triage
from detector.triage.hunt import leads
from detector.triage.period import nothing_found
from detector.triage.search import Search, validated
from stream_features.errors import UserError


class HuntPaging(Paging):
    status: Literal["active", "all"] = "active"


def page(template: str, code: int = 200, **context: Any) -> web.Response:
    return web.Response(text=render(template, **context), status=code, content_type="text/html")


class Pages:
    def __init__(
        self,
        triage: Triage,
        follower: Follower,
        guard: Guard,
        rules: list[SuppressionRule],
        lookups: Lookups,
        hunter: Hunter,
    ) -> None:
        self._lookups, self._hunter = lookups, hunter
        self._triage = triage
        self._store = triage.store
        self._follower = follower
        self._guard = guard
        self._rules = rules

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/", self.queue),
            web.get("/incidents/{id}", self.incident),
            web.get("/lookup", self.lookup),
            web.get("/hunt", self.hunt),
            *StoryRoutes(self._triage, self._page).routes(),
            web.get("/suppressions", self.suppressions),
            web.get("/audit", self.audit),
            web.get("/status", self.status),
            web.post("/session", self.sign_in),
            web.delete("/session", self.sign_out),
        ]

    def _page(self, name: str, request: web.Request, code: int = 200, **context: Any) -> web.Response:
        return page(
            f"{name}.html",
            code,
            url=request.rel_url,
            status=self._store.status(),
            warning=self._follower.warning(),
            live=self._triage.source.heartbeat,
            signed_in=self._guard.needs_token,
            **context,
        )

    async def queue(self, request: web.Request) -> web.Response:
        try:
            search, problem = validated(Search, request.query), None
        except UserError as error:
            search, problem = Search(), str(error)
        return self._page(
            "queue",
            request,
            400 if problem else 200,
            search=search,
            problem=problem,
            found=None if problem else self._store.queue(search),
            stored=self._store.count(),
            counts=self._store.open_counts(),
        )

    async def incident(self, request: web.Request) -> web.Response:
        incident = self._triage.incident(request.match_info["id"])
        return self._page(
            "incident",
            request,
            incident=incident,
            offer=self._triage.offer(incident),
            others=self._store.of_same_host(incident),
            entries=self._store.rules_for(incident) + self._store.verdicts(incident.id),
        )

    async def lookup(self, request: web.Request) -> web.Response:
        found: dict[str, Any] = {"profile": None, "problem": None, "behind": self._lookups.warning}
        try:
            question = validated(Question, request.query)
            if question.q.strip() or question.name:
                profile = await self._lookups.profile(question)
                found.update(
                    profile=profile, question=question, incidents=self._naming(profile.searched.terms)
                )
                found.update(nothing=nothing_found(profile.searched, self._triage.source.name))
        except UserError as error:
            found.update(problem=str(error))
        return self._page("lookup", request, 400 if found["problem"] else 200, **found)

    def _naming(self, terms: list[str]) -> list[Incident]:
        searches = (Search(q=term[-200:], status="all", limit=20) for term in terms[:10])
        found = {each.id: each for search in searches for each in self._store.search(search).incidents}
        return list(found.values())

    async def hunt(self, request: web.Request) -> web.Response:
        paging, hunter = validated(HuntPaging, request.query), self._hunter
        hunter.refresh(self._store.status())
        every = leads(self._store, hunter.rows or [])
        shown = [lead for lead in every if paging.status == "all" or not lead.is_settled]
        return self._page(
            "hunt", request, hunter=hunter, leads=shown, hidden=len(every) - len(shown), paging=paging
        )

    async def suppressions(self, request: web.Request) -> web.Response:
        return self._page("suppressions", request, entries=self._store.suppressions(), rules=self._rules)

    async def audit(self, request: web.Request) -> web.Response:
        paging = validated(Paging, request.query)
        entries = self._store.audit(paging.limit + 1, paging.offset)
        return self._page("audit", request, entries=entries, paging=paging)

    async def status(self, request: web.Request) -> web.Response:
        return self._page("status", request, source=self._triage.source.name, stored=self._store.count())

    async def sign_in(self, request: web.Request) -> web.Response:
        response = web.Response(status=204)
        self._guard.sign_in(request, response)
        return response

    async def sign_out(self, request: web.Request) -> web.Response:
        response = web.Response(status=204)
        self._guard.sign_out(request, response)
        return response
