"""A file or a pipe as blocks of text, whatever it is packed in."""

import bz2
import codecs
import gzip
import io
import lzma
import select
import time
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from itertools import chain
from typing import IO, Any

import polars as pl
import pyarrow as pa

from stream_features.errors import UserError
from stream_features.formats.frames import HEAD_ROWS, as_text
from stream_features.formats.options import ReadOptions
from stream_features.formats.spans import PADDING

HEAD_BYTES = 128 << 10
BLOCK_BYTES = 16 << 20
ZIP = b"PK\x03\x04"
_MOST_SHARES = 16
_PIECE_BYTES = 256 << 10
_HOLD_SECONDS = 0.5  # the longest that a pipe's text waits for more

# A view is of whole lines, and its `obj` goes on for at least as many bytes as PADDING has.
Block = bytes | memoryview

_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: io.BufferedReader(pa.CompressedInputStream(file, "zstd")),
}
DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError)
_CAPTURES = (b"\xd4\xc3\xb2\xa1", b"\xa1\xb2\xc3\xd4", b"\x4d\x3c\xb2\xa1", b"\xa1\xb2\x3c\x4d", b"\n\r\r\n")
_NFDUMP = b"\x0c\xa5"


class Unreadable(UserError):
    """A whole input gives no flows. The message follows the input's name."""

    def __init__(self, problem: str, foreign: bool = False) -> None:
        super().__init__(problem)
        self.foreign = foreign  # it is not meant to hold flows, as dns.log is not


class IsArchive(Unreadable):
    def __init__(self) -> None:
        super().__init__("is an archive, which is read only from a file of its own; unpack it first")


class IsCapture(Exception):
    """Its flows take long to make, so it is not looked into. The argument is its first bytes."""


def too_large(limit: int) -> Unreadable:
    return Unreadable(f"unpacks to more than {limit:,} bytes, the limit for its size; unpack it first")


def unpacked(file: Any) -> Any:
    """The content of a file that may be compressed."""
    magic = file.peek(8)
    return next((unpack(file) for start, unpack in _UNPACKERS.items() if magic.startswith(start)), file)


def _sends_more(pipe: Any, due: float) -> bool:
    wait = due - time.monotonic()
    return wait > 0 and bool(select.select([pipe], [], [], wait)[0])


def _whole_lines(block: bytes, file: io.BufferedReader) -> Block:
    """Leaves an unfinished line to be read again, which spares the reader from copying the next block."""
    end = block.rfind(b"\n") + 1
    if not end or len(block) - end < len(PADDING):
        return block
    file.seek(end - len(block), io.SEEK_CUR)
    return memoryview(block)[:end]


class Stream:
    def __init__(
        self, open_file: Callable[[], IO[bytes]], options: ReadOptions, shares: Callable[[], int] = lambda: 1
    ) -> None:
        """`shares` tells how many streams are being read side by side, each with smaller blocks."""
        self._open, self._options, self._shares = open_file, options, shares
        self.position = 0  # on disk
        self.fault: str | None = None  # why the content ended early
        self.first_line = 1

    def blocks(self, only_text: bool = False) -> Generator[Any, None, None]:
        """A short first block of bytes and then full `Block`s, or what a slow pipe has sent so far."""
        with ExitStack() as stack:
            try:
                file: Any = stack.enter_context(self._open())
                magic = file.peek(8)
            except OSError as error:
                raise Unreadable(f"cannot be opened: {error.strerror}") from None
            if magic.startswith(b"PAR1"):
                self.first_line = 0  # so that rows count from 1
                yield from as_text(self._parquet(file), self._options)
                return
            blocks = self._blocks(file, unpacked(file))
            head = next(blocks, b"")
            if head.startswith(ZIP) or head.startswith((b"ustar\0", b"ustar  \0"), 257):
                raise IsArchive
            if head.startswith(_NFDUMP):
                raise Unreadable("is nfdump's binary format; pipe in `nfdump -o csv -r` of it")
            if head.startswith(_CAPTURES):
                if only_text:
                    raise IsCapture(head)
                from stream_features.formats.packets import flow_table

                blocks = self._blocks(file, stack.enter_context(flow_table(self, file)))
                head = next(blocks, b"")
            blocks = chain([head.removeprefix(codecs.BOM_UTF8)], blocks)
            if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                blocks = (text.encode() for text in codecs.iterdecode(blocks, "utf-16", "replace"))
            yield from blocks

    def _blocks(self, file: Any, content: Any) -> Iterator[Any]:
        wanted, size, live, due = HEAD_BYTES, 0, not file.seekable(), 0.0
        pieces: list[bytes] = []
        on_disk = content is file and not live and isinstance(getattr(file, "raw", None), io.FileIO)
        is_head = True
        try:
            while piece := content.read1(
                min(wanted if content is file and not live else _PIECE_BYTES, wanted - size)
            ):
                due = due if pieces else time.monotonic() + _HOLD_SECONDS
                pieces.append(piece)
                size += len(piece)
                self.position = self.position + len(piece) if live else file.tell()
                if size >= wanted or (live and not _sends_more(file, due)):
                    block = b"".join(pieces)
                    yield _whole_lines(block, file) if on_disk and not is_head else block
                    is_head = False
                    wanted, pieces, size = BLOCK_BYTES // min(self._shares() or 1, _MOST_SHARES), [], 0
        except EOFError:
            self.fault = "is cut short"
        except DAMAGE as error:
            self.fault = f"is damaged or cut short ({error})"
        if pieces:
            yield b"".join(pieces)

    def _parquet(self, file: Any) -> Iterator[pl.DataFrame]:
        import pyarrow.parquet

        try:
            size, rows = file.seek(0, io.SEEK_END), 0
            table = pyarrow.parquet.ParquetFile(file)
            for batch in table.iter_batches(32_768, use_threads=False):
                rows += batch.num_rows
                self.position = size * rows // table.metadata.num_rows
                frame = pl.DataFrame(batch)
                yield from (frame[:HEAD_ROWS], frame[HEAD_ROWS:]) if rows == batch.num_rows else [frame]
        except (OSError, ValueError, pa.ArrowException, pl.exceptions.PolarsError) as error:
            self.fault = f"is a damaged or incomplete Parquet file ({str(error).splitlines()[0]})"
