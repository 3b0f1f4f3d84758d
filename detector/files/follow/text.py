"""The text of an open log file, by offset, whether or not it is compressed."""

import json
import os
import re
from contextlib import suppress

from stream_features.formats.streams import DAMAGE, HEAD_BYTES, unpacked

# A record has a time or an address, and a header has neither. Zeek's has a time, but in a comment.
_FIRST_RECORD = re.compile(
    rb"^(?!#)[^\n]*?(?:\d:\d\d|\d{9}|\d\.\d{1,3}\.\d{1,3}\.\d|::)[^\n]*\n", re.MULTILINE
)
_GZIP = b"\x1f\x8b"
_CHUNK = 1 << 20


class Text:
    """It stays the same file when that is renamed or deleted."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._file = open(path, "rb")  # noqa: SIM115
        self._descriptor = self._file.fileno()
        self._unpacking = unpacked(self._file)
        self.is_packed = self._unpacking is not self._file
        self.is_whole = False  # a compressed file has been read to its proper end
        self._window, self._window_start = b"", 0
        self._hole = 0 if self.is_packed else self._leading_zeros()

    def close(self) -> None:
        self._file.close()

    def stat(self) -> os.stat_result:
        return os.fstat(self._descriptor)

    def read(self, offset: int, size: int) -> bytes:
        """In a compressed file, no offset may be less than the one before."""
        if not self.is_packed:
            return os.pread(self._descriptor, size, self._hole + offset)
        pieces, reached = (
            [self._window[offset - self._window_start :]],
            self._window_start + len(self._window),
        )
        with suppress(*DAMAGE):  # it is still being written
            while reached < offset + size and not self.is_whole:
                piece = self._unpacking.read1(_CHUNK)
                if reached + len(piece) > offset:
                    pieces.append(piece[max(offset - reached, 0) :])
                reached, self.is_whole = reached + len(piece), not piece
        self._window = b"".join(pieces)
        self._window_start = reached - len(self._window)
        return self._window[:size]

    def head(self) -> bytes:
        return self.read(0, HEAD_BYTES)

    def ends_at(self, offset: int) -> bool:
        """Whether gzip's own record of the length says so, which spares unpacking a log that was read."""
        if not self.is_packed or os.pread(self._descriptor, 2, 0) != _GZIP:
            return False
        length = os.pread(self._descriptor, 4, max(self.stat().st_size - 4, 0))
        return offset > 0 and int.from_bytes(length, "little") == offset % (1 << 32)

    def _leading_zeros(self) -> int:
        """A writer that does not append leaves them, when its log is cut to nothing under it."""
        at = 0
        if os.pread(self._descriptor, 8, 0) == bytes(8):
            while (chunk := os.pread(self._descriptor, _CHUNK, at)) and not chunk.strip(b"\0"):
                at += len(chunk)
            at += len(chunk) - len(chunk.lstrip(b"\0"))
        return at


def opening(head: bytes) -> bytes | None:
    """A log's text to the end of its first record. That tells it from every other, under any name."""
    found = _FIRST_RECORD.search(head, 0, head.rfind(b"\n") + 1)
    return head[: found.end()] if found else None


def is_object(line: bytes) -> bool:
    """Half a JSON record shows itself. Half a row may look whole."""
    try:
        return line.endswith(b"}") and isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False
