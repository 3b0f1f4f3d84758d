"""A story's page, and its part of the API."""

from collections.abc import Callable

from aiohttp import web

from detector.console.api import fields_of, reply
from detector.triage.actions import Triage
from detector.triage.search import Search, validated

LISTED = 50  # of its incidents; the queue lists them all


class StoryRoutes:
    def __init__(self, triage: Triage, page: Callable[..., web.Response]) -> None:
        self._triage, self._page = triage, page

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/stories/{id}", self.page),
            web.get("/api/v1/stories", self.stories),
            web.get("/api/v1/stories/{id}", self.story),
            web.post("/api/v1/stories/{id}/verdict", self.judge),
        ]

    async def page(self, request: web.Request) -> web.Response:
        story, store = self._triage.story(request.match_info["id"]), self._triage.store
        incidents = store.search(Search(q=story.id, status="all", limit=LISTED)).incidents
        return self._page(
            "story", request, story=story, incidents=incidents, entries=store.verdicts(story.id)
        )

    async def stories(self, request: web.Request) -> web.Response:
        search = validated(Search, request.query)
        return reply({"stories": list(self._triage.store.stories(search, search.offset, search.limit))})

    async def story(self, request: web.Request) -> web.Response:
        return reply(self._triage.story(request.match_info["id"]))

    async def judge(self, request: web.Request) -> web.Response:
        return reply(await self._triage.judge_story(request.match_info["id"], await fields_of(request)), 202)
