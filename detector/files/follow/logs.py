"""A log: records in the order in which they were written, in whichever file they now are."""

import io
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import msgspec
import numpy as np
import polars as pl

from detector.files.follow.finding import Found
from detector.files.follow.text import Text
from detector.files.seen import ALREADY_PROCESSED, Seen, Trail
from stream_features.flows import SECOND, logged_at
from stream_features.formats import Decoded, Input, NoFlows, ReadOptions, find_inputs, read_flows
from stream_features.formats.decoded import join
from stream_features.formats.inputs import settled
from stream_features.formats.streams import HEAD_BYTES
from stream_features.formats.text import TextReader

_TAIL_BYTES = 256
_NEIGHBOURS = 9  # whose median time a record takes, so that one wrong time moves nothing
_NAMES_LEAD = 60 * SECOND  # a log of names goes before the flows that it could name


class Place(msgspec.Struct):
    """How far a log has been read. It is stored in the same commit as what came of that."""

    name: str  # as first seen, which its events' ids keep
    sensor: str | None = None
    tag: str = ""
    date_order: str | None = None
    is_new: bool = True  # until it has been put after its writer's previous log
    time: int = 0  # of the last flow given
    offset: int = 0  # in its text: every record before this has been given
    line: int = 0
    tail: bytes = b""  # the text before the offset, by which a copy is told from another log
    end: int = 0  # of the piece from the offset on, if only some of its flows have been given
    given: int = 0  # those flows
    known: int = 0  # how many of its first flows another run has scored
    trail: Trail = msgspec.field(default_factory=Trail)


class Log:
    """Holds the flows of one piece until it is their turn."""

    def __init__(self, key: str, place: Place, seen: Seen, options: ReadOptions) -> None:
        self.key, self.place, self._seen, self._options = key, place, seen, options
        self.rows, self.times = Decoded().flows, np.empty(0, np.int64)

    @property
    def time(self) -> int:
        """No flow that is still to come is before this."""
        return int(self.times[0]) if len(self.times) else self.place.time

    def begin_at(self, start: int | None, of_names: bool) -> None:
        self.place.time = max((start or 0) - _NAMES_LEAD * of_names, 0)

    def take(self, horizon: int) -> tuple[pl.DataFrame, np.ndarray]:
        count = int(self.times.searchsorted(horizon, "right"))
        rows, times = self.rows.head(count), self.times[:count]
        self.rows, self.times = self.rows.slice(count), self.times[count:]
        self._seen.extend(self.place.trail, rows)
        self.place.time = int(times[-1]) if count else self.place.time
        self._given(count)
        return rows, times

    def _hold(self, piece: Decoded) -> Decoded:
        """Keeps the piece's flows, and returns the account of its other records."""
        place = self.place
        known = min(max(place.known - place.trail.count, 0), piece.flows.height)
        place.trail.advance(piece.flows.head(known))
        code = pl.lit(zlib.crc32(self.key.encode()) or 1, pl.UInt32)  # two logs may hold the same record
        self.rows = piece.flows.slice(known).with_columns(file_code=code)
        medians = pl.Series(logged_at(self.rows)).rolling_median(_NEIGHBOURS, min_samples=1).to_numpy()
        lead = _NAMES_LEAD * (self.rows["about"].null_count() == 0)
        self.times = np.maximum.accumulate(np.maximum(medians.astype(np.int64) - lead, place.time))
        self._given(known)
        skipped = piece.skipped | ({ALREADY_PROCESSED: known} if known else {})
        return Decoded(skipped=skipped, rejected=piece.rejected, notes=piece.notes)

    def _given(self, count: int) -> None:
        pass


class Replaced(Exception):
    """The file does not hold this log, or not any more."""


class Document(Log):
    """A file that cannot be read by lines. Each time that it changes it is read anew, less what is known."""

    def __init__(self, found: Found, place: Place, seen: Seen, options: ReadOptions) -> None:
        super().__init__(found.path, place, seen, options)
        self.found = found
        self._batches: Iterator[Decoded] | None = None

    def load(self) -> Decoded | None:
        """The account of its next piece, or None at its end. Raises Replaced."""
        if self._batches is None:  # it may have waited long for its turn
            if not self.found.is_unchanged():
                raise Replaced
            self.place.known = self._seen.known(self._read())
            self._batches = self._read()
        piece = next(self._batches, None)
        was_read = self.place.trail.count < self.place.known
        account = piece and self._hold(piece)
        return Decoded() if account and was_read and self.rows.is_empty() else account

    def is_outdated(self, files: Mapping[str, Found]) -> bool:
        """Whether its file has changed before its turn came."""
        now = files.get(self.found.path)
        return self._batches is None and (now is None or now.stamp != self.found.stamp)

    def _read(self) -> Iterator[Decoded]:
        return flows_of(find_inputs([self.key], self._options, self.found.by_name), self._options)


class Lines(Log):
    """A log with a record on each line, read on from where it was left."""

    def __init__(self, key: str, place: Place, seen: Seen, options: ReadOptions, opening: bytes) -> None:
        super().__init__(key, place, seen, settled(options, place.date_order))
        self.opening = opening
        self._reader: TextReader | None = None
        self._after = 0, b""  # the line and the tail that follow the piece held

    def is_in(self, text: Text) -> bool:
        """Also of a copy that does not reach as far as the log has been read."""
        offset, tail = self.place.offset, self.place.tail
        return text.ends_at(offset) or tail.startswith(text.read(offset - len(tail), len(tail)))

    def unread(self, text: Text, size: int) -> bytes:
        """What follows in this file, as it is."""
        place = self.place
        if text.ends_at(place.offset):
            return b""
        size = place.end - place.offset if place.end else size
        data = text.read(place.offset - len(place.tail), len(place.tail) + size)
        # The opening is looked at last: the file may be cut, and written anew, at any moment.
        cut = not text.is_packed and text.read(0, len(self.opening)) != self.opening
        if cut or not place.tail.startswith(data[: len(place.tail)]):
            raise Replaced
        data = data[len(place.tail) :]
        return data if place.offset + len(data) >= place.end else b""

    def recognise(self, head: bytes) -> None:
        # A new log's first lines may not show all that its head will.
        if self._reader is None or self.place.offset < HEAD_BYTES:
            self._reader = reader_of(head, self._options)

    def load(self, data: bytes) -> Decoded:
        """Takes the text that follows as its next piece, and returns the account of it."""
        place = self.place
        assert self._reader
        self._reader.resume(place.line, place.tag)
        source = _Piece(Path(place.name), len(data), sensor=place.sensor, data=data, text_reader=self._reader)
        piece = join(list(flows_of([source], self._options)))
        if place.end:  # before a restart, some of it was given, and the account of it
            piece = Decoded(piece.flows.slice(place.given))
        place.end, place.tag = place.offset + len(data), self._reader.tag
        self._after = place.line + data.count(b"\n"), (place.tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        return self._hold(piece)

    def _given(self, count: int) -> None:
        place = self.place
        place.given += count
        if place.end and self.rows.is_empty():
            place.offset, place.end, place.given = place.end, 0, 0
            place.line, place.tail = self._after


@dataclass(kw_only=True)
class _Piece(Input):
    data: bytes
    text_reader: TextReader

    def reader(self, head: bytes, options: ReadOptions) -> TextReader:
        return self.text_reader

    def _open(self) -> IO[bytes]:
        return io.BufferedReader(io.BytesIO(self.data))


def reader_of(head: bytes, options: ReadOptions) -> TextReader:
    return TextReader(head[: head.rfind(b"\n") + 1].removeprefix(b"\xef\xbb\xbf"), options)


def flows_of(inputs: list[Input], options: ReadOptions) -> Iterator[Decoded]:
    with suppress(NoFlows):
        yield from read_flows(map(replace, inputs), options)
