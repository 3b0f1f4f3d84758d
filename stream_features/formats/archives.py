"""The files in a zip or tar archive. They are unpacked end to end into one temporary file without a name."""

import io
import os
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from stream_features.formats.limits import MAX_ARCHIVE_FILES, most_unpacked
from stream_features.formats.spool import temporary_space
from stream_features.formats.streams import DAMAGE, ZIP, Unreadable, too_large, unpacked

_PIECE_BYTES = 1 << 20
_DAMAGE = (*DAMAGE, ValueError, RuntimeError, tarfile.TarError, zipfile.BadZipFile)


class Member(NamedTuple):
    name: PurePosixPath  # only ever shown, so it may point anywhere
    offset: int
    size: int
    fault: str | None = None


class Archive:
    """It takes room on disk only from `open` until every member in `wanted` is released."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.wanted: set[Member] = set()
        self._content: IO[bytes] | None = None
        self._limit = most_unpacked(path.stat().st_size)
        self.members = self._unpack()

    def open(self, member: Member) -> IO[bytes]:
        if not self._content and self._unpack() != self.members:
            raise Unreadable("changed while it was being read")
        assert self._content
        return io.BufferedReader(_Part(self._content, member))

    def release(self, member: Member) -> None:
        self.wanted.discard(member)
        if not self.wanted:
            self.close()

    def close(self) -> None:
        if self._content:
            self._content.close()
        self._content = None

    def _unpack(self) -> list[Member]:
        with temporary_space():
            self._content = tempfile.TemporaryFile()  # noqa: SIM115
        members: list[Member] = []
        try:
            for name, content in self._entries():
                members.append(self._copy(PurePosixPath(name.lstrip("/")), content, self._content))
        except _DAMAGE as error:
            fault = f"is damaged or cut short ({error})"
            if not members:
                raise Unreadable(fault) from None
            members[-1] = members[-1]._replace(fault=members[-1].fault or f"ends an archive that {fault}")
        return members

    def _entries(self) -> Iterator[tuple[str, IO[bytes] | str]]:
        """Each file's name, and its content or why that cannot be had."""
        with self.path.open("rb") as file:
            entries = _zipped(file) if file.peek(8).startswith(ZIP) else _tarred(unpacked(file), self._limit)
            for number, (name, content) in enumerate(entries):
                if number == MAX_ARCHIVE_FILES:
                    raise Unreadable(f"has more than {MAX_ARCHIVE_FILES:,} entries; unpack it first")
                hidden = any(part[0] == "." and part != ".." for part in PurePosixPath(name).parts)
                if content is not None and not hidden:
                    yield name, content

    def _copy(self, name: PurePosixPath, content: Any, target: IO[bytes]) -> Member:
        offset = target.tell()
        if isinstance(content, str):
            return Member(name, offset, 0, content)
        fault = None
        try:
            while piece := content.read1(_PIECE_BYTES):
                if target.tell() + len(piece) > self._limit:
                    raise too_large(self._limit)
                with temporary_space():
                    target.write(piece)
                    target.flush()
        except _DAMAGE as error:
            fault = f"is damaged or cut short ({error})"
        return Member(name, offset, target.tell() - offset, fault)


def _zipped(file: IO[bytes]) -> Iterator[tuple[str, IO[bytes] | str | None]]:
    with zipfile.ZipFile(file) as archive:
        if "[Content_Types].xml" in archive.namelist():
            raise Unreadable("is a workbook or another Office document; save it as CSV")
        for entry in archive.infolist():
            try:
                yield entry.filename, None if entry.is_dir() else archive.open(entry)
            except _DAMAGE as error:
                yield (
                    entry.filename,
                    "needs a password" if entry.flag_bits & 1 else f"cannot be unpacked ({error})",
                )


def _tarred(file: IO[bytes], limit: int) -> Iterator[tuple[str, IO[bytes] | None]]:
    counted: Any = _Counted(file, limit)
    with tarfile.open(fileobj=counted, mode="r|", tarinfo=_StrictEntry) as archive:
        for entry in archive:
            yield entry.name, archive.extractfile(entry) if entry.isfile() else None
    while counted.read(_PIECE_BYTES):  # the compression's checksum comes last
        pass


class _StrictEntry(tarfile.TarInfo):
    """By itself, tarfile takes a damaged header for the archive's end."""

    @classmethod
    def frombuf(cls, buf: Any, encoding: str, errors: str) -> Any:
        try:
            return super().frombuf(buf, encoding, errors)
        except tarfile.HeaderError as error:
            if buf == bytes(tarfile.BLOCKSIZE):
                raise
            raise tarfile.ReadError(error) from None


class _Counted:
    """Holds to the limit what tarfile reads by itself: headers, and the files that are passed over."""

    def __init__(self, file: Any, limit: int) -> None:
        self._file, self._limit, self._count = file, limit, 0

    def read(self, size: int) -> bytes:
        piece = self._file.read1(size)
        self._count += len(piece)
        if self._count > self._limit:
            raise too_large(self._limit)
        return piece


class _Part(io.RawIOBase):
    def __init__(self, whole: IO[bytes], member: Member) -> None:
        self._whole, self._member, self._at = whole, member, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(offset + (0, self._at, self._member.size)[whence], 0)
        return self._at

    def readinto(self, buffer: Any) -> int:
        size = max(min(len(buffer), self._member.size - self._at), 0)
        piece = os.pread(self._whole.fileno(), size, self._member.offset + self._at)
        buffer[: len(piece)] = piece
        self._at += len(piece)
        return len(piece)
