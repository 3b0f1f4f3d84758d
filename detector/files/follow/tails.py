"""A file that holds a log of lines, and when its last line may be taken."""

import os
import time

from detector.files.follow.logs import Lines, Replaced
from detector.files.follow.text import Text, is_object
from stream_features.formats import Decoded
from stream_features.formats.streams import HEAD_BYTES

_SETTLED = 10  # seconds without a change, after which nobody is filling in a file
_LINGER = 60  # seconds for which a deleted file is watched: its writer may not know yet
_IDLE = 3600


class Tail:
    """It is held open while it may grow, so that nothing is missed when it is renamed or deleted."""

    def __init__(self, path: str, stat: os.stat_result, log: Lines) -> None:
        self.path, self.stat, self.log = path, stat, log
        self.text: Text | None = None
        self.has_more = True  # as far as is known
        self.is_superseded = False  # its writer has gone on to another file
        self._ending = b""  # of its last line, while that has no line feed
        self._size, self._changed_at = stat.st_size, stat.st_mtime

    @property
    def plain_text(self) -> Text | None:
        return self.text if self.text and not self.text.is_packed else None

    @property
    def is_cut_short(self) -> bool:
        return bool(self._ending)

    @property
    def unread_bytes(self) -> int:
        read = self.log.place.offset if self.plain_text else 0
        return max(self._size - read, 0) * self.has_more

    @property
    def is_done(self) -> bool:
        return not (self.has_more or self._ending or len(self.log.times))

    @property
    def is_spent(self) -> bool:
        """Nothing more is to be expected of it."""
        if not self.is_done:
            return False
        return not self.text or self._quiet > (_IDLE if self.text.stat().st_nlink else _LINGER)

    @property
    def _quiet(self) -> float:
        return time.time() - self._changed_at

    @property
    def _is_abandoned(self) -> bool:
        deleted = bool(self.text and not self.text.stat().st_nlink)
        # Half a JSON record is of no use, so there is no hurry to give up on its other half.
        patience = _IDLE if self._ending.startswith(b"{") and not deleted else _LINGER
        return (deleted or self.is_superseded) and self._quiet > patience

    def look(self) -> None:
        """Notices whether it has changed."""
        stat = self.text.stat() if self.text else None
        if stat and (stat.st_size, stat.st_mtime) != (self._size, self._changed_at):
            self._size, self._changed_at, self.has_more = stat.st_size, stat.st_mtime, True
        self.has_more |= self.is_cut_short and (self._is_abandoned or b"\0" in self._ending)

    def load(self, size: int) -> Decoded:
        """Gives the log its next whole lines. Raises Replaced."""
        text, log = self._opened(), self.log
        data = log.unread(text, size)
        self.has_more = len(data) >= size or bool(log.place.end and data)
        if not log.place.end:
            whole = self._whole(data, text)
            data, self._ending = data[:whole], b"" if self.has_more and whole else data[whole:]
            self.has_more &= bool(whole)
        if text.is_packed and not self.has_more:
            self._ending = b""  # more of it will show as a change of the file
            self.close()
        return log.load(data) if data else Decoded()

    def close(self) -> None:
        if self.text:
            self.text.close()
        self.text = None

    def _whole(self, data: bytes, text: Text) -> int:
        """How much of it is finished records."""
        # A download in several parts has zeros where one is still to come.
        gap = data.find(b"\0") if 0 <= self._quiet < _SETTLED and not text.is_packed else -1
        end = data.rfind(b"\n", 0, len(data) if gap < 0 else gap) + 1
        if gap >= 0 or (end and self.has_more):
            return end
        is_endless = self.has_more  # a line as long as a piece is rejected by its length
        ended = text.is_whole if text.is_packed else self._is_abandoned
        return len(data) if is_endless or ended or is_object(data[end:]) else end

    def _opened(self) -> Text:
        is_new = not self.text
        text = self.text = self.text or Text(self.path)
        if is_new or (not text.is_packed and self.log.place.offset < HEAD_BYTES):
            if not (head := text.head()).startswith(self.log.opening):
                raise Replaced
            self.log.recognise(head)
        return text
