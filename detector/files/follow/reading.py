"""What is new in all the logs, a batch at a time and in the order of time."""

from dataclasses import replace

import numpy as np
import polars as pl

from detector.files.follow.logs import Document, Log, Replaced
from detector.files.follow.tails import Tail
from detector.files.follow.watch import Watch, series
from stream_features.errors import UserError
from stream_features.formats import Decoded
from stream_features.formats.decoded import join
from stream_features.formats.order import BATCH_ROWS, ROTATION_OVERLAP

_PIECE_BYTES, _LEAST_PIECE = 8 << 20, 2 << 20  # the least holds the longest record
_MOST_PIECES = 64  # in one batch
_NEVER = np.iinfo(np.int64).max


class Reader:
    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._held: list[Log] = []  # those with flows that wait for an older log
        self.is_behind = False

    def read(self) -> Decoded:
        """Its marks are with the watch's `Seen`. No log gets ahead of another that has more to read."""
        self._watch.look()
        unread: dict[Log, list[Tail]] = {log: [] for log in self._held}
        unread |= {document: [] for document in self._watch.documents.values()}
        for tail in self._watch.tails.values():
            if tail.has_more:
                unread.setdefault(tail.log, []).append(tail)
        logs = sorted(unread, key=lambda log: (log.place.is_new, log.time))
        new = [log for log in logs if log.place.is_new]
        _follow_on(logs)

        accounts: list[Decoded] = []
        horizon, due, rows = _NEVER, [], 0
        for log in sorted(logs, key=lambda log: log.time):
            if log.time > horizon or rows >= BATCH_ROWS or len(accounts) >= _MOST_PIECES:
                horizon = min(horizon, log.time)
                break
            if not len(log.times):
                accounts.append(self._load(log, unread[log]))
                rows += len(log.times)
            if log in self._watch.documents.values() or any(tail.has_more for tail in unread[log]):
                horizon = min(horizon, int(log.times[-1]) if len(log.times) else log.time)
            due.append(log)

        taken = [log.take(horizon) for log in due]
        for log in due + new:
            self._watch.keep(log)
        self._held, self.is_behind = [log for log in unread if len(log.times)], horizon != _NEVER
        if not (taken := [(flows, times) for flows, times in taken if len(times)]):
            return join(accounts)
        flows = pl.concat([flows for flows, _ in taken], rechunk=True)
        if len(taken) > 1:
            flows = flows[np.concatenate([times for _, times in taken]).argsort(kind="stable")]
        return replace(join(accounts), flows=flows)

    def _load(self, log: Log, tails: list[Tail]) -> Decoded:
        if isinstance(log, Document):
            try:
                if account := log.load():
                    return account
                self._watch.finish(log)
            except (Replaced, OSError, UserError) as error:
                self._watch.finish(log, error)
        for tail in tails:
            try:
                return tail.load(max(_PIECE_BYTES // (1 + len(self._held)), _LEAST_PIECE))
            except (Replaced, OSError, UserError) as error:
                self._watch.lose(tail, error)
                tail.has_more = False
        return Decoded()


def _follow_on(logs: list[Log]) -> None:
    """A rotated log begins with flows that started before the last one ended. They still come after it."""
    latest: dict[tuple[str | None, str], tuple[int, int]] = {}  # by writer: its last log's start and time
    for log in logs:
        writer, start = (log.place.sensor, series(log.place.name)), log.time if log.place.is_new else 0
        if log.place.is_new and writer in latest:
            began, time = latest[writer]
            overlap = min(ROTATION_OVERLAP, start - began)
            log.place.time = max(start + overlap, min(time + 1, start + ROTATION_OVERLAP))
        latest[writer], log.place.is_new = (start, log.time), False
