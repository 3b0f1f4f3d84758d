"""The history and the hunt list, as the console keeps them at hand."""

import asyncio
import logging
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from detector.console.follower import RETRY_SECONDS
from detector.records.history import Lookup, Profile
from detector.records.hunt import HuntRow
from detector.records.status import EngineStatus
from detector.triage.past import Listing, Past
from detector.triage.search import validated
from detector.triage.wording import failure
from stream_features.errors import UserError

if TYPE_CHECKING:
    from detector.history.terms import Terms

MOST_LEADS = 500
HUNT_SECONDS = 60  # the least between two rankings, which load all of the engine's state

log = logging.getLogger(__name__)


class Question(Listing):
    q: str = Field("", max_length=2000)
    """Addresses, networks and domains, with spaces or commas between them."""
    name: str = Field("", max_length=2000)
    """One name exactly as the history has it, which need not be a sound domain."""
    sort: Literal["newest", "flows", "bytes"] = "flows"
    limit: int = Field(20, ge=1, le=1000)

    def terms(self) -> "Terms":
        from detector.history.terms import Terms
        from detector.triage.lookup import typed_terms

        if texts := [*typed_terms(self.q.replace(",", " ").split()), *filter(None, [self.name])]:
            return Terms(texts)
        raise UserError("q: give an address, a network or a domain")


class Lookups:
    """Searches run one at a time, off the event loop. A page that is fetched again costs nothing."""

    def __init__(self, past: Past) -> None:
        self._past = past
        self._thread = ThreadPoolExecutor(1)
        self._profile = lru_cache(16)(self._new_profile)
        self.warning: str | None = None

    async def run(self) -> None:
        """Keeps the copy of a Kafka service's history up to date."""
        while True:
            self.warning = "The history is still being read"
            try:
                await self._past.update()
                self.warning = None
                return await self._past.update(live=True)
            except Exception as error:
                self.warning = f"The history is not up to date: {failure(error)}"
                if not isinstance(error, UserError):
                    log.exception(self.warning)
            await asyncio.sleep(5 * RETRY_SECONDS)

    async def lookup(self, fields: Mapping[str, str]) -> Lookup:
        question = validated(Question, fields)
        return await asyncio.wrap_future(
            self._thread.submit(lambda: self._past.lookup(question.terms(), question))
        )

    async def profile(self, question: Question) -> Profile:
        def work() -> Profile:
            return self._profile(question.model_dump_json(), self._past.history.saved())

        return await asyncio.wrap_future(self._thread.submit(work))

    def _new_profile(self, asked: str, index: bytes | None) -> Profile:
        question = Question.model_validate_json(asked)
        return self._past.profile(question.terms(), question)


class Hunter:
    """Ranks the links only while somebody looks at them."""

    def __init__(self, past: Past) -> None:
        self._past = past
        self._ranking: asyncio.Task[None] | None = None
        self._due = 0.0
        self._flows: int | None = None
        self.rows: list[HuntRow] | None = None
        self.ranked_at: datetime | None = None
        self.error: str | None = None

    def refresh(self, status: EngineStatus | None) -> asyncio.Task[None]:
        """A detector that has had no flow since the last time is not asked again."""
        flows = status.counters.flows if status else None
        is_stale = (flows != self._flows or self.error) and time.monotonic() >= self._due
        if not self._ranking or (self._ranking.done() and is_stale):
            self._flows, self._ranking = flows, asyncio.create_task(self._rank())
        return self._ranking

    async def _rank(self) -> None:
        began = time.monotonic()
        try:
            self.rows, self.error = await asyncio.to_thread(self._past.hunt, MOST_LEADS), None
            self.ranked_at = datetime.now(UTC)
        except UserError as error:
            self.error = failure(error)
        pause = RETRY_SECONDS if self.error else HUNT_SECONDS
        self._due = time.monotonic() + max(pause, 10 * (time.monotonic() - began))
