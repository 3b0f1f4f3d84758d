"""Keeps the store in step with its source, and knows when it cannot."""

import asyncio
import logging
import time

from detector.config.console import ConsoleSettings
from detector.triage.sources import Source
from detector.triage.store import Store
from detector.triage.units import span
from detector.triage.wording import failure
from stream_features.errors import UserError

RETRY_SECONDS = 2
SILENCE_SECONDS = 30
IDLE_SECONDS = 120
TURN_SECONDS = 0.01  # the longest that a backlog may keep a page waiting

log = logging.getLogger(__name__)


class Follower:
    def __init__(self, store: Store, source: Source, settings: ConsoleSettings) -> None:
        self._store = store
        self._source = source
        self._settings = settings
        self._started = time.time()
        self.error: str | None = None

    def warning(self) -> str | None:
        """Why what is shown may be out of date."""
        if self.error:
            return f"Cannot read {self._source.name}: {self.error}"
        if not self._source.heartbeat:
            return None
        silence, idle = (time.time() - at for at in self._store.status_times() or [self._started] * 2)
        if silence > SILENCE_SECONDS:
            return self._source.silent.format(span=span(silence), name=self._source.name)
        if idle > IDLE_SECONDS:
            return self._source.idle.format(span=span(idle))
        return None

    async def run(self) -> None:
        while True:
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._read())
                    tasks.create_task(self._tidy())
            except* Exception as errors:
                error = errors.exceptions[0]
                if self.error != (text := failure(error)):
                    self.error = text
                    log.warning(self.warning(), exc_info=None if isinstance(error, UserError) else error)
            await asyncio.sleep(RETRY_SECONDS)

    async def _read(self) -> None:
        turn = time.monotonic()
        async for item in self._source.follow():
            self._store.add(item)
            self.error = None
            if time.monotonic() - turn > TURN_SECONDS:
                await asyncio.sleep(0.001)
                turn = time.monotonic()

    async def _tidy(self) -> None:
        while True:
            await asyncio.sleep(1)
            self._store.prune(self._settings.retention_days, self._settings.max_incidents)
            self._store.commit()
