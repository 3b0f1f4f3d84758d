"""Opens what any release has stored or sent, as the current format."""

from collections.abc import Iterator
from typing import IO, Any

import msgspec

from detector.config.detection import DetectionSettings
from detector.engine import storage, version1


def read(file: IO[bytes], kind: str, detection: DetectionSettings | None = None) -> Iterator[storage.Section]:
    """A shard needs `detection`, for the suppressions in it."""
    if storage.read_version(file, kind) == 1:
        return version1.read(file, kind, detection)
    return storage.read_sections(file)


def message(value: Any) -> bytes:
    """A shard's summary, or an entry of its log."""
    return bytes([storage.VERSION]) + msgspec.msgpack.encode(value)


def summary_body(data: bytes) -> bytes | memoryview:
    if version1.is_summary(data):
        return version1.summary(data)
    storage.require_known(data[0], "a shard's summary")
    return memoryview(data)[1:]


def log_entry_body(data: bytes) -> bytes | memoryview:
    storage.require_known(data[0], "a routed batch")
    return version1.log_entry(data[1:]) if data[0] == 1 else memoryview(data)[1:]
