"""Outputs that grow. An addition is first stored in the state, so that no crash loses or repeats it."""

import os
import sys
from contextlib import suppress
from itertools import chain
from pathlib import Path

import cramjam
from msgspec import Struct

from detector.files.outputs import explained, is_stdout, is_stream


class Addition(Struct):
    path: str
    inode: int  # 0 for a pipe or a device
    start: int
    packed: bytes

    @property
    def content(self) -> bytes:
        return bytes(cramjam.lz4.decompress(self.packed))

    def write(self) -> None:
        """Whatever of it the file lacks. Nothing is ever taken back, as others may have read it."""
        content = self.content
        with explained(self.path), self._file().open("a+b", buffering=0) as file:
            found, written = os.fstat(file.fileno()), os.pread(file.fileno(), len(content), self.start)
            if found.st_ino != self.inode or found.st_size < self.start or not content.startswith(written):
                self.inode, self.start, written = found.st_ino, found.st_size, b""  # it was emptied for room
            rest = memoryview(content)[len(written) :]
            while rest:
                rest = rest[file.write(rest) :]
            os.fsync(file.fileno())

    def _file(self) -> Path:
        """Under the name that it may have been rotated to."""
        path = Path(self.path)
        for other in chain([path], path.parent.iterdir()):
            with suppress(OSError):
                if other.stat().st_ino == self.inode and other.name.startswith(path.stem):
                    return other
        return path


class Appended:
    """A file is opened anew for each addition, so it can be rotated without a signal."""

    def __init__(self, path: Path) -> None:
        self.path = path if is_stream(path) else path.resolve()
        with explained(path):
            self._stream = sys.stdout.buffer if is_stdout(path) else path.open("ab")
        self._is_stream = is_stream(path)
        if not self._is_stream:
            self._stream.close()

    def plan(self, content: bytes) -> Addition:
        packed = bytes(cramjam.lz4.compress(content))
        if self._is_stream:
            return Addition(str(self.path), 0, 0, packed)
        with explained(self.path), self.path.open("ab") as file:
            found = os.fstat(file.fileno())
        return Addition(str(self.path), found.st_ino, found.st_size, packed)

    def pour(self, addition: Addition) -> None:
        """Into a pipe or a device, which cannot say what it has had."""
        with explained(self.path):
            self._stream.write(addition.content)
            self._stream.flush()
