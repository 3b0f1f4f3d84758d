"""Keeps up with the files that come, grow and go, and knows which log each of them holds."""

import hashlib
import logging
import os
import re
import time
from collections.abc import Collection, Sequence
from contextlib import closing
from pathlib import Path, PurePath
from weakref import WeakValueDictionary

import msgspec

from detector.files.follow.finding import Found, find_files
from detector.files.follow.logs import Document, Lines, Log, Place, Replaced, flows_of, reader_of
from detector.files.follow.tails import Tail
from detector.files.follow.text import Text, is_object, opening
from detector.files.seen import Seen, file_mark
from stream_features.errors import UserError
from stream_features.formats import NAMES, Input, ReadOptions, find_inputs
from stream_features.formats.folders import sensors_of
from stream_features.formats.inputs import settled
from stream_features.formats.streams import HEAD_BYTES, Unreadable
from stream_features.formats.text import TextReader

log = logging.getLogger(__name__)

_FOLLOWED = "followed"
_SETTLED = 1.0  # seconds without a change before a file is read that has to be read whole
_COMPRESSING = 5  # seconds without a change, after which a log's compressed copy is finished
_SHARE = 10  # looking at files takes at most a tenth of the time
_RETRY = 10  # seconds
_MOST_OPEN = 128
_FLOWS_FOR_AN_ORDER = 200
_NO_TEXT = (b"PAR1", b"PK\x03\x04", b"\xff\xfe", b"\xfe\xff")


class Followed(msgspec.Struct):
    since: dict[str, float] = {}  # by path: when it was first followed
    folders: list[str] = []  # that have held logs


class Watch:
    def __init__(
        self, paths: Sequence[Path], options: ReadOptions, seen: Seen, shunned: Collection[str] = ()
    ) -> None:
        self._paths, self._options, self.seen, self._shunned = paths, options, seen, shunned
        self._followed = msgspec.json.decode(seen.mark(_FOLLOWED) or b"{}", type=Followed)
        for path in paths:
            self._followed.since.setdefault(os.path.abspath(path), time.time())
        seen.marks[_FOLLOWED] = msgspec.json.encode(self._followed)
        self.tails: dict[tuple[int, int], Tail] = {}  # by device and inode
        self.documents: dict[str, tuple[Document, os.stat_result]] = {}  # by path
        self._logs = WeakValueDictionary[str, Lines]()
        self._stamps: dict[str, tuple[int, ...]] = {}  # of each file, when it was last looked into
        self._foreign: dict[str, os.stat_result] = {}
        self._passed_over: set[str] = set()
        self._not_before: dict[str, float] = {}
        self._faults: dict[str, str] = {}
        self._next_search = 0.0
        self._judge = hashlib.blake2b(repr((NAMES, options)).encode(), digest_size=8).digest()

    @property
    def unreadable(self) -> int:
        return len(self._faults)

    @property
    def unread_bytes(self) -> int:
        """A compressed file counts whole until it has been read."""
        documents = sum(stat.st_size for _, stat in self.documents.values())
        return documents + sum(tail.unread_bytes for tail in self.tails.values())

    def look(self) -> None:
        if (began := time.monotonic()) >= self._next_search:
            found = self._search()
            self._next_search = began + _SHARE * (time.monotonic() - began)
            fresh = [new for each in found if (new := self._consider(each))]
            self._name_sensors(fresh)
            self._note_successors(found)
        for key, tail in list(self.tails.items()):
            tail.look()
            if tail.is_spent:
                self._release(key)
        held = sorted(
            (tail for tail in self.tails.values() if tail.text), key=lambda tail: tail.stat.st_mtime
        )
        for tail in held[:-_MOST_OPEN]:
            tail.close()

    def lose(self, tail: Tail, cause: Exception) -> None:
        """The file is not what it was. What it has become, and where its log went, the next search shows."""
        self._release((tail.stat.st_dev, tail.stat.st_ino), finished=False)
        self._stamps.pop(tail.path, None)
        if isinstance(cause, Replaced | FileNotFoundError):
            return
        self._fault(tail.path, getattr(cause, "strerror", cause))
        self._not_before[tail.path] = time.monotonic() + _RETRY

    def finish(self, document: Document, fault: Exception | None = None) -> None:
        _, stat = self.documents.pop(document.key)
        if fault:
            self._fault(document.key, fault)
        else:
            self.seen.marks |= file_mark(Path(document.key), stat)

    def keep(self, lines: Log) -> None:
        """Adds how far it has been read to the marks of the next commit."""
        if isinstance(lines, Lines):
            self.seen.marks[lines.key] = msgspec.json.encode(lines.place)

    def close(self) -> None:
        for tail in self.tails.values():
            tail.close()

    def _search(self) -> list[Found]:
        found: dict[str, Found] = {}
        for path in self._paths:
            since = self._followed.since[os.path.abspath(path)] - 1  # a file's times are coarse
            files = find_files(path, self._shunned, self._fault)
            found |= {each.path: each for each in files if each.given or each.stat.st_mtime >= since}
        for memo in (self._stamps, self._foreign, self._not_before):
            for gone in memo.keys() - found.keys():
                del memo[gone]
        self._faults = {path: why for path, why in self._faults.items() if os.path.exists(path)}
        return list(found.values())

    def _consider(self, found: Found) -> tuple[str, Place] | None:
        """Returns the place of a log that is new."""
        path, stat, _, by_name = found
        stamp = stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        if stamp == self._stamps.get(path) or time.monotonic() < self._not_before.get(path, 0):
            return None
        if (tail := self.tails.get((stat.st_dev, stat.st_ino))) and self._is_still(tail, found):
            self._stamps[path] = stamp
            return None
        if path in self.documents or self._is_foreign(path, stat):
            return None
        began, place = time.monotonic(), None
        try:
            marks = file_mark(Path(path), stat), self._foreign_mark(path, stat)
            was_read = path not in self._stamps and any(map(self.seen.is_marked, marks))
            place = None if was_read else self._look_into(path, stat, by_name)
            self._faults.pop(path, None)
        except (_TooEarly, FileNotFoundError):
            return None
        except OSError as error:  # it may pass without a change to the file
            self._fault(path, error.strerror)
            return None
        except UserError as error:
            self._fault(path, error)
        self._stamps[path] = stamp
        self._not_before[path] = began + min(_SHARE * (time.monotonic() - began), 1)
        return (path, place) if place else None

    def _is_still(self, tail: Tail, found: Found) -> bool:
        """Whether the file, perhaps renamed, is read as before."""
        if (
            tail.text
            and not tail.text.is_packed
            and tail.text.read(0, len(tail.log.opening)) == tail.log.opening
        ):
            tail.path, tail.stat = found.path, found.stat
            return True
        self._release((tail.stat.st_dev, tail.stat.st_ino), finished=False)
        return False

    def _is_foreign(self, path: str, now: os.stat_result) -> bool:
        """What is no log stays so as it grows, unless little of it had been seen."""
        then = self._foreign.get(path)
        if not then or then.st_ino != now.st_ino or now.st_size < then.st_size:
            return False
        return then.st_size >= HEAD_BYTES or now.st_size < 2 * then.st_size

    def _foreign_mark(self, path: str, stat: os.stat_result) -> dict[str, bytes]:
        """It holds only as long as the known formats and the settings for input do."""
        return {f"foreign {key}": stamp + self._judge for key, stamp in file_mark(Path(path), stat).items()}

    def _look_into(self, path: str, stat: os.stat_result, by_name: bool) -> Place | None:
        with closing(Text(path)) as text:
            head = text.head()
            is_text = not head.startswith(_NO_TEXT) and b"\0" not in head[:512]
            first = opening(head) if is_text else None
            key, lines = self._known_log(first, text, stat) if first else ("", None)
        if lines:
            self.tails[stat.st_dev, stat.st_ino] = Tail(path, stat, lines)
            return None
        if is_text and not (first or text.is_whole or self._is_document(head)):
            return None  # its first record is still to come
        is_settled = not 0 <= time.time() - stat.st_ctime < _SETTLED
        if not (first or is_settled):
            raise _TooEarly
        inputs = find_inputs([path], self._options, by_name) if head else []
        readable = [each for each in inputs if not each.problem]
        if not readable:
            if faults := [each.problem for each in inputs if each.problem and not each.problem.foreign]:
                raise UserError(f"it {faults[0]}")
            if series(path) not in self._passed_over and head:
                self._passed_over.add(series(path))
                log.info("passed over, with others of its kind: it holds no flows", extra={"file": path})
            if first or len(head) >= HEAD_BYTES:
                self._foreign[path] = stat
            if text.is_packed:  # a sensor's archive has thousands, which each start would look into again
                self.seen.marks |= self._foreign_mark(path, stat)
            return None
        source = readable[0]
        if first and head.count(b"\n") < _FLOWS_FOR_AN_ORDER and len(head) < HEAD_BYTES:
            source.newest_first = False  # a new log's first few flows may run backwards by chance
        place = Place(source.name, date_order=source.date_order)
        new: Log
        if first and self._has_lines(source, head):
            new = self._logs[key] = Lines(key, place, self.seen, self._options, first)
            self.tails[stat.st_dev, stat.st_ino] = Tail(path, stat, new)
        elif is_settled:
            inputs = find_inputs([path], self._options, by_name)  # an archive's members are read once
            new = Document(path, inputs, place, self.seen, self._options)
            self.documents[path] = new, stat
        else:
            raise _TooEarly
        new.begin_at(source.start, source.of_names)
        place.known = self.seen.known(flows_of(readable, self._options))
        return place

    def _is_document(self, head: bytes) -> bool:
        """Of a text in which no line with a record has ended."""
        try:
            return is_object(head) or not TextReader(head, self._options).has_lines
        except Unreadable:
            return len(head) >= HEAD_BYTES

    def _has_lines(self, source: Input, head: bytes) -> bool:
        if source.archive or source.newest_first:
            return False
        try:
            return reader_of(head, settled(self._options, source.date_order)).has_lines
        except Unreadable:
            return False

    def _known_log(self, first: bytes, text: Text, stat: os.stat_result) -> tuple[str, Lines | None]:
        """The log that has this opening and this text, or else the key for a new one."""
        key = f"log {hashlib.blake2b(first, digest_size=12).hexdigest()}"
        while lines := self._logs.get(key) or self._stored_log(key, first, text):
            if text.is_packed and 0 <= time.time() - stat.st_ctime < _COMPRESSING and self._is_held(lines):
                raise _TooEarly  # unpacking it again and again would hold up the new log
            if lines.is_in(text):
                return key, lines
            key += "+"
        return key, None

    def _is_held(self, lines: Lines) -> bool:
        return any(
            tail.log is lines and tail.text and not tail.text.is_packed for tail in self.tails.values()
        )

    def _stored_log(self, key: str, first: bytes, text: Text) -> Lines | None:
        if not (stored := self.seen.mark(key)):
            return None
        place = msgspec.json.decode(stored, type=Place)
        if not self.seen.ends_with(place.trail):  # a run without --follow may have read on
            source = Input(Path(text.path), text.stat().st_size, date_order=place.date_order)
            place.known = max(place.known, self.seen.known(flows_of([source], self._options)))
        lines = self._logs[key] = Lines(key, place, self.seen, self._options, first)
        return lines

    def _name_sensors(self, fresh: list[tuple[str, Place]]) -> None:
        folders = [os.path.dirname(os.path.abspath(path)) for path, _ in fresh]
        known = self._followed.folders = sorted({*self._followed.folders, *folders})
        if fresh:
            sensors = dict(zip(known, sensors_of([PurePath(each, "log") for each in known]), strict=True))
            for folder, (_, place) in zip(folders, fresh, strict=True):
                place.sensor = sensors[folder]
            self.seen.marks[_FOLLOWED] = msgspec.json.encode(self._followed)

    def _note_successors(self, found: list[Found]) -> None:
        if unfinished := [tail for tail in self.tails.values() if tail.is_cut_short]:
            newest: dict[tuple[str, str], float] = {}
            for path, stat, *_ in found:
                writer = os.path.dirname(path), series(path)
                newest[writer] = max(newest.get(writer, 0), stat.st_mtime)
            for tail in unfinished:
                writer = os.path.dirname(tail.path), series(tail.path)
                tail.is_superseded = newest.get(writer, 0) > tail.stat.st_mtime

    def _release(self, key: tuple[int, int], finished: bool = True) -> None:
        tail = self.tails.pop(key)
        tail.close()
        if finished:
            self.seen.marks |= file_mark(Path(tail.path), tail.stat)

    def _fault(self, path: str, cause: object) -> None:
        if self._faults.get(path) != str(cause):
            self._faults[path] = str(cause)
            log.warning("cannot read", extra={"file": path, "cause": str(cause)})


class _TooEarly(Exception):
    """The file is still being written, and is looked into again at the next search."""


def series(path: str) -> str:
    """The same for the files that one writer makes, one after another.

    >>> series("logs/conn.log"), series("logs/2026-03-02/conn.09:00:00-10:00:00.log.gz")
    ('conn', 'conn')
    """
    found = re.search(r"[^\W\d_]+(_[^\W\d_]+)*", os.path.basename(path))
    return found[0] if found else ""
