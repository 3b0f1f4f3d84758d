"""Which log a file holds: one that is known, under whatever name, or a new one."""

import hashlib
import os
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from weakref import WeakValueDictionary

import msgspec

from detector.files.follow.finding import Found
from detector.files.follow.logs import Document, Lines, Log, Place, flows_of, reader_of
from detector.files.follow.text import Text, is_object, opening
from detector.files.seen import Seen
from stream_features.errors import UserError
from stream_features.formats import Input, ReadOptions, find_inputs
from stream_features.formats.inputs import settled
from stream_features.formats.streams import HEAD_BYTES, Unreadable
from stream_features.formats.text import TextReader

_SETTLED = 1.0  # seconds without a change before a file is read that has to be read whole
_COMPRESSING = 5  # seconds without a change, after which a log's compressed copy is finished
_FLOWS_FOR_AN_ORDER = 200
_NO_TEXT = (b"PAR1", b"PK\x03\x04", b"\xff\xfe", b"\xfe\xff")


class TooEarly(Exception):
    """The file is being written or moved, and should be looked into again soon."""


class Foreign(Exception):
    """The file holds no flows."""

    def __init__(self, is_packed: bool) -> None:
        self.is_packed = is_packed


class Identities:
    def __init__(self, options: ReadOptions, seen: Seen, is_open: Callable[[Lines], bool]) -> None:
        """`is_open` says whether a log is being read from a plain file."""
        self._options, self._seen, self._is_open = options, seen, is_open
        self._logs = WeakValueDictionary[str, Lines]()

    def log_in(self, found: Found) -> tuple[Log | None, bool]:
        """Also whether it is new. None until its first record is there. Raises Foreign or TooEarly."""
        with closing(Text(found.path)) as text:
            head = text.head()
            is_text = not head.startswith(_NO_TEXT) and b"\0" not in head[:512]
            first = opening(head) if is_text else None
            key, known = self._known(first, text, found) if first else ("", None)
        if known or (is_text and not (first or text.is_whole or self._is_document(head))):
            return known, False
        if not first and _is_fresh(found, _SETTLED):
            raise TooEarly
        inputs = find_inputs([found.path], self._options, found.by_name)
        for archive in {each.archive for each in inputs if each.archive}:
            archive.close()
        if not (readable := [each for each in inputs if not each.problem]):
            faults = [each.problem for each in inputs if each.problem and not each.problem.foreign]
            raise UserError(f"it {faults[0]}") if faults else Foreign(text.is_packed)
        source = readable[0]
        source.unordered &= text.is_packed  # a log that may grow cannot be sorted
        if first and head.count(b"\n") < _FLOWS_FOR_AN_ORDER and len(head) < HEAD_BYTES:
            source.newest_first = False  # a new log's first few flows may run backwards by chance
        place = Place(source.name, date_order=source.date_order)
        new: Log
        if first and self._has_lines(source, head):
            place.known = self._count_known(readable, found)
            new = self._logs[key] = Lines(key, place, self._seen, self._options, first)
        elif _is_fresh(found, _SETTLED):
            raise TooEarly
        else:
            new = Document(found, place, self._seen, self._options)
        new.begin_at(source.start, source.of_names)
        return new, True

    def _known(self, first: bytes, text: Text, found: Found) -> tuple[str, Lines | None]:
        """The log that has this opening and this text, or else the key for a new one."""
        key = f"log {hashlib.blake2b(first, digest_size=12).hexdigest()}"
        while lines := self._logs.get(key) or self._stored(key, first, found):
            if text.is_packed and _is_fresh(found, _COMPRESSING) and self._is_open(lines):
                raise TooEarly  # unpacking it again and again would hold up the new log
            if lines.is_in(text):
                return key, lines
            key += "+"
        return key, None

    def _stored(self, key: str, first: bytes, found: Found) -> Lines | None:
        if not (stored := self._seen.mark(key)):
            return None
        place = msgspec.json.decode(stored, type=Place)
        if not self._seen.ends_with(place.trail):  # a run without --follow may have read on
            source = Input(Path(found.path), found.stat.st_size, date_order=place.date_order)
            place.known = max(place.known, self._count_known([source], found))
        lines = self._logs[key] = Lines(key, place, self._seen, self._options, first)
        return lines

    def _count_known(self, inputs: list[Input], found: Found) -> int:
        count = self._seen.known(flows_of(inputs, self._options))
        if os.stat(found.path).st_ino != found.stat.st_ino:  # then another file was counted
            raise TooEarly
        return count

    def _is_document(self, head: bytes) -> bool:
        """Of a text in which no line with a record has ended."""
        try:
            return is_object(head) or not TextReader(head, self._options).has_lines
        except Unreadable:
            return len(head) >= HEAD_BYTES

    def _has_lines(self, source: Input, head: bytes) -> bool:
        if source.archive or source.newest_first or source.unordered:
            return False
        try:
            return reader_of(head, settled(self._options, source.date_order)).has_lines
        except Unreadable:
            return False


def _is_fresh(found: Found, seconds: float) -> bool:
    return 0 <= time.time() - found.stat.st_ctime < seconds
