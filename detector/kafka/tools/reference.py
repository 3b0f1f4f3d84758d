"""Shows, exports and rebases what a running service has learned."""

import asyncio
from collections.abc import Iterator

from detector.config import Settings
from detector.kafka.tools import link
from detector.records.commands import Rebase
from detector.records.hunt import HuntRow
from detector.records.status import EngineStatus
from stream_features.errors import UserError


class KafkaBaseline:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def status(self) -> EngineStatus:
        status = asyncio.run(link.latest_status(self._settings))
        if status is None:
            raise UserError("no worker has reported to these brokers under this application's name")
        return status

    def export(self) -> bytes:
        return asyncio.run(link.export(self._settings))

    def hunt(self, limit: int | None) -> Iterator[HuntRow]:
        return asyncio.run(link.hunt(self._settings, limit))

    def send(self, command: Rebase) -> str:
        asyncio.run(link.send(self._settings, command))
        return "Sent; the workers apply it in order with the flows."
