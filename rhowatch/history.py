"""What `rhowatch lookup` and the console know of the past."""

import asyncio
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from detector.config.source import source_settings
from detector.history.terms import Terms
from detector.records.history import Lookup, Profile
from detector.records.hunt import HuntRow
from detector.triage.lookup import terms_and_files
from detector.triage.past import Listing, Past
from detector.triage.search import validated

Term = str | os.PathLike[str] | Iterable[str]


class History:
    """Of a state folder, or of the Kafka service that `brokers` or `config` names.

    A term is an address, a network, a domain, a file of indicators, or a collection of these.
    Lists are sorted by "newest", "flows" or "bytes".
    """

    def __init__(
        self, state: str | Path | None = None, brokers: str | None = None, config: str | Path | None = None
    ) -> None:
        folder = Path(state) if state else None
        self._past = Past(source_settings(folder, brokers, Path(config) if config else None), folder)
        self._thread = ThreadPoolExecutor(1)  # a notebook's own thread has an event loop already

    def lookup(self, *terms: Term, sort: str = "newest", limit: int | None = None) -> Lookup:
        """Every link that has one of the terms at either end."""
        return self._past.lookup(self._ready(terms), validated(Listing, {"sort": sort, "limit": limit}))

    def profile(self, *terms: Term, sort: str = "flows", limit: int | None = 20) -> Profile:
        """Their activity by the hour, their peers, callers and services, and what is new."""
        return self._past.profile(self._ready(terms), validated(Listing, {"sort": sort, "limit": limit}))

    def hunt(self, limit: int | None = None) -> list[HuntRow]:
        """The links to outside peers, those most like a controller's first."""
        return self._thread.submit(self._past.hunt, limit).result()

    def _ready(self, terms: tuple[Term, ...]) -> Terms:
        lots = ([term] if isinstance(term, str | os.PathLike) else term for term in terms)
        wanted, _ = terms_and_files(term for lot in lots for term in lot)
        self._thread.submit(asyncio.run, self._past.update()).result()
        return wanted
