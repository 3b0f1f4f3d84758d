"""The container of every stored state: a kind, a version, a header, then arrays in checked chunks."""

import struct
import zlib
from collections.abc import Iterable
from typing import IO, Any, TypeVar

import cramjam
import msgspec
import numpy as np

from detector.config.detection import DetectionSettings
from stream_features.errors import UserError

VERSION = 1
_OPENING = struct.Struct("<8s8sI")
_MAGIC = b"rhowatch"
_FRAME = struct.Struct("<III")  # bytes stored, bytes when unpacked, CRC-32 of those stored
_CHUNK = 1 << 20

T = TypeVar("T")


class StateError(UserError):
    """Stored state that cannot be used as it is."""


class FixedSettings(msgspec.Struct, frozen=True):
    """The settings that give stored state its meaning."""

    profile: str
    window: float
    shards: int

    @classmethod
    def of(cls, detection: DetectionSettings) -> "FixedSettings":
        return cls(detection.profile, detection.window, detection.shards)

    def require(
        self, detection: DetectionSettings, names: Iterable[str] = ("profile", "window", "shards")
    ) -> None:
        for name in names:
            if (stored := getattr(self, name)) != (wanted := getattr(detection, name)):
                raise StateError(
                    f"the state was made with detection.{name} = {stored}, not {wanted}: "
                    "set it back, or start a new state"
                )


class Writer:
    def __init__(self, file: IO[bytes], kind: str) -> None:
        self._file = file
        file.write(_OPENING.pack(_MAGIC, kind.encode(), VERSION))

    def value(self, value: Any) -> None:
        self._write(memoryview(msgspec.msgpack.encode(value)))

    def arrays(self, parts: Iterable[np.ndarray]) -> None:
        for part in parts:
            self._write(part.view(np.uint8).data)

    def _write(self, data: memoryview) -> None:
        # A chunk that is not full ends the item.
        for first in range(0, len(data) + 1, _CHUNK):
            chunk = data[first : first + _CHUNK]
            stored = bytes(cramjam.zstd.compress(chunk, level=1))
            self._file.write(_FRAME.pack(len(stored), len(chunk), zlib.crc32(stored)) + stored)


class Reader:
    def __init__(self, file: IO[bytes], kind: str) -> None:
        self._file = file
        magic, stored_kind, version = _OPENING.unpack(self._read(_OPENING.size))
        if magic != _MAGIC or stored_kind.rstrip(b"\0") != kind.encode():
            raise StateError(f"this is not a rhowatch {kind} file, or it is corrupt")
        if version != VERSION:
            raise StateError(
                f"the state has format version {version}, not {VERSION}: it needs a newer rhowatch"
            )

    def value(self, type_: type[T]) -> T:
        try:
            return msgspec.msgpack.decode(b"".join(self._chunks()), type=type_)
        except msgspec.DecodeError as error:
            raise StateError(f"the state is corrupt: {error}") from None

    def arrays(self, parts: Iterable[np.ndarray]) -> None:
        for part in parts:
            space = part.view(np.uint8).data
            for chunk in self._chunks():
                if len(chunk) > len(space):
                    raise StateError("the state does not fit in detection.memory_mb: raise it to what it was")
                space[: len(chunk)], space = chunk, space[len(chunk) :]
            if len(space):
                raise StateError("the state is corrupt: an array is cut short")

    def _chunks(self) -> Iterable[memoryview]:
        while True:
            stored_size, size, checksum = _FRAME.unpack(self._read(_FRAME.size))
            stored = self._read(min(stored_size, 2 * _CHUNK))
            if (
                zlib.crc32(stored) != checksum
                or len(chunk := memoryview(cramjam.zstd.decompress(stored))) != size
            ):
                raise StateError("the state is corrupt: a checksum does not match")
            yield chunk
            if size < _CHUNK:
                return

    def _read(self, size: int) -> bytes:
        data = self._file.read(size)
        if len(data) < size:
            raise StateError("the state is corrupt: it is cut short")
        return data
