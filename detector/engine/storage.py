"""The container of every stored state: a kind, a version, then named sections in checked chunks.

A section is a value, or an array with the names and types of its fields.
"""

import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any, TypeVar

import cramjam
import msgspec
import numpy as np

from detector.config.detection import DetectionSettings
from stream_features.errors import StateError
from stream_features.rows import Rows, copy_of, layout_of
from stream_features.table import Table, used_parts, whole_parts

VERSION = 2
_OPENING = struct.Struct("<8s8sI")
_MAGIC = b"rhowatch"
_FRAME = struct.Struct("<III")  # bytes stored, bytes when unpacked, CRC-32 of those stored
_CHUNK = 1 << 20

T = TypeVar("T")
Section = tuple[str, Rows | bytes]  # as it is read: an array, or a value as MessagePack


class TooLarge(StateError):
    def __init__(self, section: str) -> None:
        super().__init__("the state does not fit in detection.memory_mb: raise it to what it was")
        self.section = section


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


def write(file: IO[bytes], kind: str, sections: Iterable[tuple[str, Any]]) -> None:
    """A section is a table, an array, or anything that msgspec can encode."""
    file.write(_OPENING.pack(_MAGIC, kind.encode(), VERSION))
    for name, content in _flattened(sections):
        is_array = isinstance(content, np.ndarray)
        _write_item(file, msgspec.msgpack.encode([name, layout_of(content.dtype) if is_array else None]))
        _write_item(file, content.view(np.uint8).data if is_array else msgspec.msgpack.encode(content))
    _write_item(file, b"")


def copied(sections: Iterable[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """As they are now, to be written while their owner goes on."""
    return [
        (name, copy_of(part))
        if isinstance(part, np.ndarray)
        else (name, msgspec.Raw(msgspec.msgpack.encode(part)))
        for name, part in _flattened(sections)
    ]


def _flattened(sections: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    for name, content in sections:
        if isinstance(content, Table):
            yield from ((f"{name}.{part}", array) for part, array in used_parts(content).items())
        else:
            yield name, content


def _write_item(file: IO[bytes], data: bytes | memoryview) -> None:
    # A chunk that is not full ends the item.
    for first in range(0, len(data) + 1, _CHUNK):
        chunk = data[first : first + _CHUNK]
        stored = bytes(cramjam.zstd.compress(chunk, level=1))
        file.write(_FRAME.pack(len(stored), len(chunk), zlib.crc32(stored)) + stored)


def read_version(file: IO[bytes], kind: str) -> int:
    magic, stored_kind, version = _OPENING.unpack(_read(file, _OPENING.size))
    if magic != _MAGIC or stored_kind.rstrip(b"\0") != kind.encode() or not version:
        raise StateError(f"this is not a rhowatch {kind} file, or it is corrupt")
    require_known(version, "the state")
    return version


def require_known(version: int, what: str) -> None:
    if version > VERSION:
        raise StateError(f"{what} has format version {version}, not {VERSION}: it needs a newer rhowatch")


def read_sections(file: IO[bytes]) -> Iterator[Section]:
    while label := read_item(file):
        name, layout = decode(label, tuple[str, str | None])
        yield name, Rows(layout, read_item(file)) if layout else bytes(read_item(file))


def read_item(file: IO[bytes]) -> bytearray:
    item = bytearray()
    while True:
        stored_size, size, checksum = _FRAME.unpack(_read(file, _FRAME.size))
        stored = _read(file, min(stored_size, 2 * _CHUNK))
        if (
            zlib.crc32(stored) != checksum
            or len(chunk := memoryview(cramjam.zstd.decompress(stored))) != size
        ):
            raise StateError("the state is corrupt: a checksum does not match")
        item += chunk
        if size < _CHUNK:
            return item


def _read(file: IO[bytes], size: int) -> bytes:
    data = file.read(size)
    if len(data) < size:
        raise StateError("the state is corrupt: it is cut short")
    return data


def decode(data: Any, type_: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(data, type=type_)
    except msgspec.DecodeError as error:
        raise StateError(f"the state is corrupt: {error}") from None


def take(sections: dict[str, Any], name: str, type_: type[T]) -> T:
    """Removes a value that must be there."""
    if name not in sections:
        raise StateError(f"the state is corrupt: it lacks the section {name}")
    return decode(sections.pop(name), type_)


def fill(targets: Mapping[str, Table | np.ndarray], sections: Mapping[str, Any]) -> None:
    """Copies arrays into blank targets. A target with no section stays blank."""
    arrays: dict[str, np.ndarray] = {}
    for name, target in targets.items():
        if isinstance(target, Table):
            arrays |= {f"{name}.{part}": array for part, array in whole_parts(target).items()}
        else:
            arrays[name] = target
    for name, rows in sections.items():
        if name not in arrays:
            raise StateError(f"the state has an unknown section, {name}: it needs a newer rhowatch")
        array = rows.read(arrays[name].dtype)
        array, beyond = array[: len(arrays[name])], array[len(arrays[name]) :]
        if beyond.view(np.uint8).any() or (len(beyond) and name not in targets):
            raise TooLarge(name)
        arrays[name].view(np.uint8)[: array.nbytes] = array.view(np.uint8)
