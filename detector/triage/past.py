"""The history and the hunt list of a state folder or a Kafka service.

The libraries that search it are slow to import, so they wait for the first search.
"""

from __future__ import annotations

from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from detector import owners
from detector.config import Settings
from detector.config.section import Section
from detector.records.history import Lookup, Profile
from detector.records.hunt import HuntRow
from detector.triage.sources import open_source

if TYPE_CHECKING:
    from detector.history.search import History
    from detector.history.terms import Terms
    from detector.kafka.tools.copy import HistoryCopy


class Listing(Section):
    sort: Literal["newest", "flows", "bytes"] = "newest"
    limit: int | None = Field(default=None, ge=1)
    offset: int = Field(default=0, ge=0, le=10**9)


class Past:
    def __init__(self, settings: Settings, state: Path | None) -> None:
        self._settings, self._state = settings, state
        owners.check(settings.owners.mmdb)
        self.name = open_source(settings, state).name

    @cached_property
    def _copy(self) -> HistoryCopy:
        from detector.kafka.tools.copy import HistoryCopy

        return HistoryCopy(self._settings)

    @cached_property
    def history(self) -> History:
        from detector.files.state import StateFolder
        from detector.history.files import IN_STATE
        from detector.history.search import History

        if self._state:
            return History(self._state / IN_STATE, partial(StateFolder(self._state).mark, IN_STATE))
        return History(self._copy.folder, self._copy.saved)

    async def update(self, live: bool = False) -> None:
        """A state folder's history is always as new as its state."""
        if not self._state and self._settings.history.days:
            await self._copy.update(live)

    def lookup(self, terms: Terms, listing: Listing) -> Lookup:
        from detector.history.answers import lookup

        answer = partial(lookup, order=listing.sort, limit=listing.limit, offset=listing.offset)
        return self.history.ask(terms, answer)

    def profile(self, terms: Terms, listing: Listing) -> Profile:
        from detector.history.answers import profile

        found = self.history.ask(terms, partial(profile, order=listing.sort, limit=listing.limit))
        rows = (*found.called.rows, *found.callers.rows, *found.new.rows)
        for address in {*terms.texts[:1], *(end for row in rows for end in (row.host, row.peer) if end)}:
            if owner := owners.owner_of(address, self._settings.owners.mmdb):
                found.owners[address] = owner
        return found

    def hunt(self, limit: int | None) -> list[HuntRow]:
        """Loads the engine's state, which takes seconds."""
        if self._state:
            from detector.files.baseline import FolderBaseline

            return list(FolderBaseline(self._state, self._settings).hunt(limit))
        from detector.kafka.tools.reference import KafkaBaseline

        return list(KafkaBaseline(self._settings).hunt(limit))
