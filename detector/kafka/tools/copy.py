"""A copy of a service's history in a local folder, built from its topic. Several processes may share one."""

import asyncio
import os
import zlib
from contextlib import closing
from pathlib import Path

from aiokafka import TopicPartition
from filelock import AsyncFileLock

from detector.config import Settings
from detector.disk import make_folder, mode_in, sync_folder, write_durably
from detector.history.files import Index
from detector.history.store import PART_ROWS, Store
from detector.history.totals import added_up, decode, decode_all
from detector.kafka.client.reader import Cursor, Reader, RecordWaiter
from detector.kafka.client.topics import Topics
from detector.kafka.tools.link import reach
from stream_features.errors import UserError

_PAUSE_SECONDS = 3  # so that the shards' records are stored together
_MESSAGES_A_LOT = 5000


class HistoryCopy:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._partition = TopicPartition(Topics(settings.kafka).history, 0)
        self.folder = settings.history.folder or _default_folder(settings)
        self._index = self.folder / "index.json"

    def saved(self) -> bytes | None:
        return self._index.read_bytes() if self._index.exists() else None

    async def update(self, live: bool = False) -> None:
        """Up to where the topic ends now. If `live`, it then goes on."""
        async with reach(self._settings, self._partition.topic) as reader:
            with closing(RecordWaiter(reader)) as waiter:
                cursor = await self._catch_up(reader)
                while live:
                    await asyncio.sleep(_PAUSE_SECONDS)
                    await waiter.wait([cursor])
                    cursor = await self._catch_up(reader)

    async def _catch_up(self, reader: Reader) -> Cursor:
        try:
            make_folder(self.folder)
            lock = await AsyncFileLock(self.folder / "lock", mode=mode_in(self.folder)).acquire()
        except OSError as error:
            raise self._refusal(error) from None
        async with lock:
            partition, index = self._partition, Index.decode(self.saved())
            topic, _ = (await reader.identities(partition))[partition.partition]
            end = await reader.end(partition)
            if topic != index.topic or end < index.offset:  # made anew, or cut back
                index = Index(topic=topic)
            elif end == index.offset:
                return Cursor(partition, end)
            cursor = Cursor(partition, index.offset, lenient=True)
            await self._copy(reader, cursor, Store(self.folder, self._settings.history, index))
            return cursor

    async def _copy(self, reader: Reader, cursor: Cursor, store: Store) -> None:
        messages, size = list[bytes](), 0
        async for _, record in reader.drain([cursor]):
            if cursor.jumps:  # the broker has dropped what came before
                store.index.cut_at(decode(record.value).until)
                cursor.jumps = []
            messages.append(record.value)
            size += len(record.value)
            if size >= 16 * PART_ROWS or len(messages) >= _MESSAGES_A_LOT:  # a total takes over 16 bytes
                await asyncio.to_thread(self._commit, store, messages, record.offset + 1)
                messages, size = [], 0
        await asyncio.to_thread(self._commit, store, messages, cursor.position)

    def _commit(self, store: Store, messages: list[bytes], offset: int) -> None:
        if messages:
            totals = decode_all(messages)
            store.add([totals._replace(rows=added_up(totals.rows))])
        store.index.offset = offset
        try:
            write_durably(draft := self._index.with_suffix(".draft"), store.prepare())
            draft.replace(self._index)
            sync_folder(self.folder)
        except OSError as error:
            raise self._refusal(error) from None
        store.sweep()

    def _refusal(self, error: OSError) -> UserError:
        return UserError(f"cannot keep the history in {self.folder}: {error.strerror}; set history.folder")


def _default_folder(settings: Settings) -> Path:
    kafka, database = settings.kafka, settings.console.database
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "rhowatch"
    service = f"{kafka.name}-{zlib.crc32(kafka.brokers.encode()):08x}"
    return (database.parent if database else cache) / f"history-{service}"
