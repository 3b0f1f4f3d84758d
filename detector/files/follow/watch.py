"""Keeps up with the files that come, grow and go."""

import hashlib
import logging
import os
import re
import time
from collections.abc import Collection, Sequence
from pathlib import Path, PurePath

import msgspec

from detector.files.follow.finding import Found, find_files
from detector.files.follow.identity import Foreign, Identities, TooEarly
from detector.files.follow.logs import Document, Lines, Log, Place, Replaced
from detector.files.follow.tails import Tail
from detector.files.seen import Seen, file_mark
from stream_features.errors import UserError
from stream_features.formats import NAMES, ReadOptions
from stream_features.formats.folders import sensors_of
from stream_features.formats.streams import HEAD_BYTES

log = logging.getLogger(__name__)

_FOLLOWED = "followed"
_SHARE = 10  # looking at files takes at most a tenth of the time
_RETRY = 10  # seconds before another look at a file that failed, or that showed no flows
_MOST_OPEN = 128


class Followed(msgspec.Struct):
    since: dict[str, float] = {}  # by path: when it was first followed
    folders: list[str] = []  # one of each sensor


class Watch:
    def __init__(
        self, paths: Sequence[Path], options: ReadOptions, seen: Seen, shunned: Collection[str] = ()
    ) -> None:
        self._paths, self.seen, self._shunned = paths, seen, shunned
        self._followed = msgspec.json.decode(seen.mark(_FOLLOWED) or b"{}", type=Followed)
        for path in paths:
            self._followed.since.setdefault(os.path.abspath(path), time.time())
        seen.marks[_FOLLOWED] = msgspec.json.encode(self._followed)
        self.tails: dict[tuple[int, int], Tail] = {}  # by device and inode
        self.documents: dict[tuple[int, int], Document] = {}  # likewise
        self._identities = Identities(options, seen, self._is_open)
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
        documents = sum(document.found.stat.st_size for document in self.documents.values())
        return documents + sum(tail.unread_bytes for tail in self.tails.values())

    def look(self) -> None:
        if (began := time.monotonic()) >= self._next_search:
            files = self._search()
            found = list(files.values())
            self._next_search = began + _SHARE * (time.monotonic() - began)
            for document in [each for each in self.documents.values() if each.is_outdated(files)]:
                self.finish(document, Replaced())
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
        found = self.documents.pop(document.found.inode).found
        if not fault:
            self.seen.marks |= file_mark(Path(found.path), found.stat)
        elif not isinstance(fault, Replaced | FileNotFoundError):
            self._fault(found.path, fault)

    def keep(self, lines: Log) -> None:
        """Adds how far it has been read to the marks of the next commit."""
        if isinstance(lines, Lines):
            self.seen.marks[lines.key] = msgspec.json.encode(lines.place)

    def close(self) -> None:
        for tail in self.tails.values():
            tail.close()

    def _search(self) -> dict[str, Found]:
        found: dict[str, Found] = {}
        for path in self._paths:
            since = self._followed.since[os.path.abspath(path)] - 1  # a file's times are coarse
            files = find_files(path, self._shunned, self._fault)
            found |= {each.path: each for each in files if each.given or each.stat.st_mtime >= since}
        for memo in (self._stamps, self._foreign, self._not_before):
            for gone in memo.keys() - found.keys():
                del memo[gone]
        self._faults = {path: why for path, why in self._faults.items() if os.path.exists(path)}
        return found

    def _consider(self, found: Found) -> tuple[str, Place] | None:
        """Returns the place of a log that is new."""
        path, stat, stamp = found.path, found.stat, found.stamp
        if stamp == self._stamps.get(path) or time.monotonic() < self._not_before.get(path, 0):
            return None
        if (tail := self.tails.get(found.inode)) and self._is_still(tail, found):
            self._stamps[path] = stamp
            return None
        if found.inode in self.documents or self._is_foreign(path, stat):
            return None
        began, place = time.monotonic(), None
        try:
            marks = file_mark(Path(path), stat), self._foreign_mark(path, stat)
            was_read = path not in self._stamps and any(map(self.seen.is_marked, marks))
            place = None if was_read else self._look_into(found)
            self._faults.pop(path, None)
        except (TooEarly, FileNotFoundError):
            return None
        except OSError as error:  # it may pass without a change to the file
            self._fault(path, error.strerror)
            return None
        except UserError as error:
            self._fault(path, error)
        self._stamps[path] = stamp
        pause = _RETRY if path in self._foreign else min(_SHARE * (time.monotonic() - began), 1)
        self._not_before[path] = began + pause
        return (path, place) if place else None

    def _is_still(self, tail: Tail, found: Found) -> bool:
        """Whether the file, perhaps renamed, is read as before."""
        if (text := tail.plain_text) and text.read(0, len(tail.log.opening)) == tail.log.opening:
            tail.path, tail.stat = found.path, found.stat
            return True
        self._release((tail.stat.st_dev, tail.stat.st_ino), finished=False)
        return False

    def _is_foreign(self, path: str, now: os.stat_result) -> bool:
        """What is no log stays so as it grows, unless little of it had been seen."""
        then = self._foreign.get(path)
        return bool(then and then.st_ino == now.st_ino and now.st_size >= then.st_size >= HEAD_BYTES)

    def _foreign_mark(self, path: str, stat: os.stat_result) -> dict[str, bytes]:
        """It holds only as long as the known formats and the settings for input do."""
        return {f"foreign {key}": stamp + self._judge for key, stamp in file_mark(Path(path), stat).items()}

    def _look_into(self, found: Found) -> Place | None:
        path, stat = found.path, found.stat
        self._foreign.pop(path, None)
        try:
            held, is_new = self._identities.log_in(found)
        except Foreign as foreign:
            self._foreign[path] = stat
            if foreign.is_packed:  # a sensor's archive has thousands, which each start would look into again
                self.seen.marks |= self._foreign_mark(path, stat)
            if series(path) not in self._passed_over:
                self._passed_over.add(series(path))
                log.info("passed over, with others of its kind: it holds no flows", extra={"file": path})
            return None
        if isinstance(held, Lines):
            self.tails[found.inode] = Tail(path, stat, held)
        elif isinstance(held, Document):
            self.documents[found.inode] = held
        return held.place if held and is_new else None

    def _is_open(self, lines: Lines) -> bool:
        return any(tail.log is lines and tail.plain_text for tail in self.tails.values())

    def _name_sensors(self, fresh: list[tuple[str, Place]]) -> None:
        if not fresh:
            return
        folders = [os.path.dirname(os.path.abspath(path)) for path, _ in fresh]
        known = sorted({*self._followed.folders, *folders})
        sensors = dict(zip(known, sensors_of([PurePath(each, "log") for each in known]), strict=True))
        for folder, (_, place) in zip(folders, fresh, strict=True):
            place.sensor = sensors[folder]
        self._followed.folders = list({sensor: folder for folder, sensor in sensors.items()}.values())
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


def series(path: str) -> str:
    """The same for the files that one writer makes, one after another.

    >>> series("logs/conn.log"), series("logs/2026-03-02/conn.09:00:00-10:00:00.log.gz")
    ('conn', 'conn')
    """
    found = re.search(r"[^\W\d_]+(_[^\W\d_]+)*", os.path.basename(path))
    return found[0] if found else ""
