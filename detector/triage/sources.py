"""Where the console hears from the engine and answers it: Kafka or a state folder."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Protocol

from detector.config import Settings
from detector.records.commands import Command
from detector.triage.store import Entry, Item
from stream_features.errors import UserError

POLL_SECONDS = 1.0


class Source(Protocol):
    name: str
    heartbeat: bool  # a status comes every few seconds, so silence is a fault

    def follow(self, live: bool = True) -> AsyncIterator[Item]:
        """All that is retained, and then, if live, whatever comes."""

    async def send(self, command: Command) -> None: ...


class KafkaSource:
    heartbeat = True

    def __init__(self, settings: Settings) -> None:
        from detector.kafka.tools import link

        self._link = link
        self._settings = settings
        self.name = f"Kafka at {settings.kafka.brokers}"

    def follow(self, live: bool = True) -> AsyncIterator[Item]:
        return self._link.follow(self._settings, live=live)

    async def send(self, command: Command) -> None:
        await self._link.send(self._settings, command)


class FolderSource:
    heartbeat = False

    def __init__(self, path: Path) -> None:
        from detector.files.state import StateFolder

        if not (path / "state.db").exists():
            raise UserError(f"{path} is not a state folder: `rhowatch detect PATH --state {path}` makes one")
        self._folder = StateFolder(path)
        self.name = f"the state folder {path}"

    async def follow(self, live: bool = True) -> AsyncIterator[Item]:
        stamp = None
        while True:
            if stamp != (stamp := await asyncio.to_thread(self._folder.stamp)):
                for item in await asyncio.to_thread(self._read):
                    yield item
            if not live:
                return
            await asyncio.sleep(POLL_SECONDS)

    def _read(self) -> list[Item]:
        commands, status = self._folder.commands(), self._folder.status()
        pending = {command.id for command in self._folder.pending()}
        sent = [Entry(command, "sent") if command.id in pending else command for command in commands]
        return [*sent, *self._folder.incidents(), *([status] if status else [])]

    async def send(self, command: Command) -> None:
        await asyncio.to_thread(self._folder.send, command)


def open_source(settings: Settings, state: Path | None) -> Source:
    return FolderSource(state) if state else KafkaSource(settings)
