"""Input from a pipe, which may never end: Ctrl-C ends it, and a slow one is told from a fast one."""

import io
import os
import select
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import IO, Any

from detector.files.outputs import STANDARD
from stream_features.formats import Input

_TICK = 0.1  # seconds
_TICKS, _IDLE_TICKS = 20, 15  # a pipe is live once it was empty at most of the last looks...
_TRICKLE = 8 << 20  # ...and brought fewer bytes than this meanwhile
_DRAIN = 1.0  # seconds for which what was sent before the signal is still read


@dataclass
class Pipes:
    """Shared by the pipes of one run."""

    on_live: Callable[[], None] | None = None  # is called once, from another thread
    is_open: bool = False
    stopped_by: int = 0  # a signal's number
    _stopped_at: float = field(default=float("inf"), repr=False)

    def stop(self, signal: int) -> None:
        self.stopped_by, self._stopped_at = signal, time.monotonic()

    def adopt(self, source: Input) -> Input:
        if source.size is not None or (source.path == STANDARD and os.path.isfile(0)):
            return source
        return _PipeInput(**{each.name: getattr(source, each.name) for each in fields(source)}, pipes=self)

    @property
    def is_drained(self) -> bool:
        return time.monotonic() > self._stopped_at + _DRAIN


@dataclass(kw_only=True)
class _PipeInput(Input):
    pipes: Pipes

    def _open(self) -> IO[bytes]:
        return io.BufferedReader(_Pipe(super()._open(), self.pipes))


class _Pipe(io.RawIOBase):
    def __init__(self, file: IO[bytes], pipes: Pipes) -> None:
        self._file, self._pipes, self._descriptor = file, pipes, file.fileno()
        self._read, self._is_in_a_line = 0, False

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def close(self) -> None:
        super().close()
        self._file.close()

    def readinto(self, buffer: Any) -> int:
        pipes = self._pipes
        while not (pipes.is_drained or self._has_more(_TICK) or pipes.stopped_by):
            pass
        if pipes.is_drained or not self._has_more():
            if self._is_in_a_line:
                raise EOFError  # half a row may look whole
            return 0
        count = os.readv(self._descriptor, [buffer])
        self._is_in_a_line = bool(count) and buffer[count - 1] != ord("\n")
        if count and not self._read:
            pipes.is_open = True
            if pipes.on_live:
                threading.Thread(target=self._watch, args=[pipes.on_live], daemon=True).start()
        self._read += count
        return count

    def _has_more(self, wait: float = 0) -> bool:
        return bool(select.select([self._descriptor], [], [], wait)[0])

    def _watch(self, on_live: Callable[[], None]) -> None:
        """A file that is piped in keeps the pipe full, or at least brings much. A sensor does neither."""
        looks: deque[tuple[bool, int]] = deque(maxlen=_TICKS)
        while not self.closed:
            try:
                looks.append((not self._has_more(), self._read))
            except OSError:  # it was closed just now
                return
            if sum(empty for empty, _ in looks) >= _IDLE_TICKS and self._read - looks[0][1] < _TRICKLE:
                return on_live()
            time.sleep(_TICK)
