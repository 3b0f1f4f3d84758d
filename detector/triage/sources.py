"""Where the console hears from the engine and answers it: Kafka or a state folder."""

import asyncio
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

from msgspec import json

from detector.config import Settings
from detector.records.commands import Command
from detector.records.incident import Change
from detector.records.status import EngineStatus
from detector.triage.items import AllCommands, AllIncidents, Entry, Item, Reported
from stream_features.errors import UserError

POLL_SECONDS = 1.0


class Source(Protocol):
    name: str
    heartbeat: bool  # a status comes every few seconds, so silence is a fault
    silent: str  # these two are warnings, to be formatted with `name` and `span`
    idle: str

    def follow(self, live: bool = True) -> AsyncIterator[Item]:
        """All that is retained, and then, if live, whatever comes."""

    async def send(self, command: Command) -> None: ...


class KafkaSource:
    heartbeat = True
    silent = "No worker has reported for {span} through {name}"
    idle = "The workers run, but no flow has come through for {span}"

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.name = f"Kafka at {settings.kafka.brokers}"

    async def follow(self, live: bool = True) -> AsyncIterator[Item]:
        from detector.kafka.tools import link

        commands, incidents = AllCommands(set(), time.time()), AllIncidents(set())
        ends: list[Item | None] = [commands, incidents, None]  # of the lots that were retained
        waiting: dict[int, Command] = {}  # by offset
        taken = 0
        async for written in link.follow(self._settings, live):
            match written:
                case None:
                    if end := ends.pop(0):
                        yield end
                case Change(incident), _, _:
                    if ends:
                        incidents.ids.add(incident.id)
                    yield incident
                case EngineStatus() as status, _, at:
                    # A worker's clock may be wrong, so it dates only what was written before we listened.
                    yield Reported(status, min(at, time.time()) if ends else time.time())
                    taken = status.commands_taken
                case command, offset, _:
                    commands.ids.add(command.id)
                    waiting[offset] = command
                    yield Entry(command, "sent")
            while waiting and (oldest := next(iter(waiting))) < taken:
                yield waiting.pop(oldest)

    async def send(self, command: Command) -> None:
        from detector.kafka.tools import link

        await link.send(self._settings, command)


class FolderSource:
    heartbeat = False  # until a run follows
    silent = "The detector has not reported for {span} through {name}"
    idle = "The detector runs, but no flow has come through for {span}"

    def __init__(self, path: Path) -> None:
        from detector.files.state import StateFolder

        if not (path / "state.db").exists():
            raise UserError(f"{path} is not a state folder: `rhowatch detect PATH --state {path}` makes one")
        self._folder = StateFolder(path)
        self._sender = ThreadPoolExecutor(1)  # each thread that loads an engine keeps a heap of its own
        self.name = f"the state folder {path}"

    async def follow(self, live: bool = True) -> AsyncIterator[Item]:
        stamp = status = pulse = None
        known: dict[str, int] = {}
        while True:
            if is_new := stamp != (stamp := await asyncio.to_thread(self._folder.stamp)):
                for item in await asyncio.to_thread(self._read, known):
                    yield item
                status = await asyncio.to_thread(self._folder.status)
            if (pulse != (pulse := self._folder.pulse()) or is_new) and status:
                self.heartbeat = pulse is not None
                yield Reported(status, pulse or time.time())
            if not live:
                return
            await asyncio.sleep(POLL_SECONDS)

    def _read(self, known: dict[str, int]) -> list[Item]:
        """`known` has a hash of each incident as it was last read: an answer changes few of them."""
        now, folder = time.time(), self._folder
        commands, pending = folder.commands(), {command.id for command in folder.pending()}
        incidents = folder.incidents()
        before = dict(known)
        known.clear()
        known.update((incident.id, hash(json.encode(incident))) for incident in incidents)
        return [
            *(Entry(command, "sent") if command.id in pending else command for command in commands),
            AllCommands({command.id for command in commands}, now),
            *(incident for incident in incidents if known[incident.id] != before.get(incident.id)),
            AllIncidents(set(known)),
        ]

    async def send(self, command: Command) -> None:
        try:
            await asyncio.wrap_future(self._sender.submit(self._folder.send, command))
        except UserError:
            # If it was stored and only the engine could not be, it waits for the next run.
            if all(stored.id != command.id for stored in await asyncio.to_thread(self._folder.commands)):
                raise


def open_source(settings: Settings, state: Path | None) -> Source:
    return FolderSource(state) if state else KafkaSource(settings)
