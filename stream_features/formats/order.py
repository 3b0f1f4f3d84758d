"""Inputs as one stream in the order of time, with bounded memory and few open files.

A file's records keep their own order, which is the order in which its sensor wrote them. Each gets a time
that never goes back: the greatest median of nine neighbours' `logged_at` so far. Files are merged by that.
Where a format has no order, each record goes by its own `logged_at`.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np
import polars as pl

from stream_features.flows import SCHEMA, SECOND, gathered, logged_at
from stream_features.formats.decoded import Decoded, join
from stream_features.formats.digests import DIGESTED, REMEMBERED, record_digests, repeats
from stream_features.formats.inputs import Input
from stream_features.formats.limits import LATEST
from stream_features.formats.resets import Reset, placed
from stream_features.formats.spool import Spool

# A rotated log begins with flows that started before the last one ended. That much overlap is no merge.
ROTATION_OVERLAP = 300 * SECOND
MOST_OPEN = 32
POOL_ROWS = 1 << 18
BATCH_ROWS = 1 << 16
_RUN_ROWS = 1 << 10
_REACH = 4  # neighbours on each side
_ROWS_A_FILE = 1 << 40
_KEPT = [*DIGESTED, "_time"]
NEVER = 2 * LATEST  # after the end of any flow

Sift = Callable[[Iterator[Decoded]], Iterator[Decoded]]  # takes some flows out of one input's batches
Position = tuple[int, int]  # a time, and a place that is unique to one row of one file


def oldest_first(batches: Iterable[Decoded], spool: Spool, sift: Sift) -> Iterator[Decoded]:
    """An input that begins with its newest rows, backwards, unless its end shows that it ran forwards."""
    tickets, middles = [], []
    for batch in batches:
        if batch.flows.height:
            tickets.append(spool.put(_indexed(batch)))
            middles.append(np.median(batch.flows["start"].to_numpy()))
        yield _without_flows(batch)
    if middles and middles[-1] > middles[0]:
        yield from (as_batch(spool.get(ticket)) for ticket in tickets)
    else:
        # An export that has grown has its new rows on top, so its old ones are known only this way round.
        yield from sift(as_batch(spool.get(ticket).reverse()) for ticket in reversed(tickets))


def timed_rows(batches: Iterator[Decoded], accounts: list[Decoded]) -> Iterator[pl.DataFrame]:
    """The rows, with their `_time`. What else the batches tell is added to `accounts`."""
    file = _File(0, 0, batches, None)
    for batch in batches:
        accounts.append(_without_flows(batch))
        yield file.timed(batch) if batch.flows.height else NO_ROWS
    yield file.timed(None)


class Merge:
    """`inputs` are in the order of their `start`."""

    def __init__(self, inputs: Sequence[Input], spool: Spool) -> None:
        self._inputs, self._spool = inputs, spool
        self._open: set[_File] = set()
        self._queue: list[tuple[Position, int, _File | _Run]] = []
        self._tiebreak = count()
        self._pool: list[pl.DataFrame] = []
        self._accounts: list[Decoded] = []
        self._held = self._fresh = 0

    def open_files(self) -> int:
        return len(self._open)

    def batches(self, read: Callable[[Input], Iterator[Decoded]]) -> Iterator[Decoded]:
        latest: dict[str | None, _File] = {}
        for rank, (start, source) in enumerate(placed(self._inputs)):
            batches = read(source)
            if source.unordered:
                self._enqueue(_UnorderedFile(start if rank else 0, rank, batches, None, source.live))
            else:
                before = latest.get(source.sensor)
                latest[source.sensor] = _File(start, rank, batches, before, source.live, Reset())
                self._enqueue(latest[source.sensor])
        while self._queue:
            position, _, lowest = self._queue[0]
            if lowest.finished or position != lowest.position:
                heapq.heappop(self._queue)
                if not lowest.finished:
                    self._enqueue(lowest)
            elif self._fresh > max(BATCH_ROWS // 2, self._held // 2):
                yield from self._release(position)
            elif isinstance(lowest, _Run):
                self._add(lowest.advance())
            else:
                self._advance(self._next_to_read(lowest))
        yield from self._release((NEVER + 1, 0))

    def _enqueue(self, source: "_File | _Run") -> None:
        heapq.heappush(self._queue, (source.position, next(self._tiebreak), source))

    def _next_to_read(self, wanted: "_File") -> "_File":
        if len(self._open) > MOST_OPEN:  # one is read to its end, and its rows wait in the pool
            return max(self._open, key=lambda file: file.rank)
        if before := wanted.before:
            # Whether the two overlap shows only when the earlier one has been read far enough.
            limit = wanted.start + min(ROTATION_OVERLAP, wanted.start - before.start)
            if before.time <= limit:
                if not before.finished:
                    return before
                wanted.follow(before)
            wanted.before = None
        return wanted

    def _advance(self, file: "_File") -> None:
        self._open.add(file)
        batch = next(file.batches, None)
        if batch is None:
            self._open.remove(file)
        else:
            self._accounts.append(_without_flows(batch))
            self._fresh += batch.rejected.height + 1
        if batch is None or batch.flows.height:
            rows = file.timed(batch)
            if (copies := file.copies(rows)).any():
                self._accounts.append(Decoded(skipped={"copy": int(copies.sum())}))
                rows = rows.filter(~copies)
            self._add(rows)

    def _add(self, rows: pl.DataFrame) -> None:
        self._pool.append(rows)
        self._fresh += rows.height

    def _release(self, horizon: Position) -> Iterator[Decoded]:
        """The rows before `horizon`, which nothing that is still unread can precede."""
        account = replace(join(self._accounts), flows=_NO_FLOWS.clone())
        rows = pl.concat([NO_ROWS, *self._pool])
        times, places = rows["_time"].to_numpy(), rows["_place"].to_numpy()
        if (np.diff(times) < 0).any() or (np.diff(places) < 0).any():
            order = np.lexsort((places, times))
            rows, times, places = gathered(rows, order), times[order], places[order]
        ripe = int(((times < horizon[0]) | (times == horizon[0]) & (places < horizon[1])).sum())
        waiting = rows.slice(ripe)
        if waiting.height > POOL_ROWS:
            self._enqueue(_Run(waiting, self._spool))
            waiting = NO_ROWS
        self._pool, self._held, self._accounts, self._fresh = [waiting], waiting.height, [], 0
        for at in range(0, max(ripe, 1), BATCH_ROWS):
            batch = as_batch(rows.slice(at, min(BATCH_ROWS, ripe - at)).rechunk())
            yield batch if at else replace(account, flows=batch.flows, index=batch.index)


class _File:
    def __init__(
        self,
        start: int,
        rank: int,
        batches: Iterator[Decoded],
        before: "_File | None",
        live: bool = False,
        reset: Reset | None = None,
    ) -> None:
        self.rank, self.batches, self._live, self._reset = rank, batches, live, reset
        self.before = before  # the same sensor's previous file, until it is known whether they overlap
        self.start = self.time = start
        self.finished = False
        self._place = rank * _ROWS_A_FILE
        self._behind = np.zeros(_REACH, np.int64)
        self._untimed = _indexed(Decoded())  # the last rows, whose neighbours are still to come
        # An export may begin with the rows that the last one ended with.
        self._last_rows: pl.DataFrame | None = None  # kept if another file may follow
        self._earlier_rows, self._overlap_ends = np.empty(0, np.uint64), -1
        if before:
            before._last_rows = NO_ROWS[_KEPT]

    def follow(self, before: "_File") -> None:
        self.time = max(self.time, before.time)
        if before._last_rows is not None:
            self._earlier_rows = record_digests(before._last_rows)
            self._overlap_ends = before.time + ROTATION_OVERLAP

    def copies(self, rows: pl.DataFrame) -> np.ndarray:
        """Which of its next timed rows the file before it has given."""
        if self._last_rows is not None and rows.height:
            kept = self._last_rows.vstack(rows[_KEPT]).tail(REMEMBERED)
            self._last_rows = kept.slice(
                kept["_time"].search_sorted(self.time - 2 * ROTATION_OVERLAP, "left")
            )
        return repeats(rows, rows["_time"].to_numpy() <= self._overlap_ends, self._earlier_rows)

    @property
    def position(self) -> Position:
        """No row that is still to come is before this."""
        return self.time, self._place

    def timed(self, batch: Decoded | None) -> pl.DataFrame:
        """The rows whose times are known with this batch, which is None at the file's end."""
        self.finished = batch is None
        rows = self._untimed.vstack(_indexed(batch)) if batch else self._untimed
        beyond = np.full(_REACH * self.finished, NEVER)
        starts = np.concatenate([self._behind, logged_at(rows, self._live), beyond])
        medians = self._reset.mended(_medians(starts), self.time) if self._reset else _medians(starts)
        times = np.maximum.accumulate(np.append(self.time, medians))
        known = len(medians)
        places = np.arange(self._place, self._place + known)
        self.time, self._place = int(times[-1]), self._place + known
        self._behind = starts[known : known + _REACH].copy()
        self._untimed = NO_ROWS if self.finished else rows.slice(known)
        return rows.head(known).hstack([pl.Series("_time", times[1:]), pl.Series("_place", places)])


class _UnorderedFile(_File):
    """Its `time` stays at its start, so its rows wait in the pool until it has been read."""

    def timed(self, batch: Decoded | None) -> pl.DataFrame:
        self.finished = batch is None
        if batch is None:
            return NO_ROWS
        times = np.maximum(logged_at(batch.flows, self._live), self.time)
        places = np.arange(self._place, self._place + len(times))
        self._place += len(times)
        return _indexed(batch).hstack([pl.Series("_time", times), pl.Series("_place", places)])


class _Run:
    """Sorted rows that the pool had no room for."""

    def __init__(self, rows: pl.DataFrame, spool: Spool) -> None:
        self._spool = spool
        pieces = rows.iter_slices(_RUN_ROWS)
        self._pieces = [((piece["_time"][0], piece["_place"][0]), spool.put(piece)) for piece in pieces][::-1]

    @property
    def finished(self) -> bool:
        return not self._pieces

    @property
    def position(self) -> Position:
        return self._pieces[-1][0]

    def advance(self) -> pl.DataFrame:
        return self._spool.get(self._pieces.pop()[1])


_NO_FLOWS = SCHEMA.to_frame()
NO_ROWS = pl.DataFrame(schema={**SCHEMA, "_index": pl.Int64, "_time": pl.Int64, "_place": pl.Int64})


def _medians(times: np.ndarray) -> np.ndarray:
    """Of each that has all its neighbours."""
    if (times[1:] >= times[:-1]).all():
        return times[_REACH:-_REACH]
    return pl.Series(times).rolling_median(2 * _REACH + 1).to_numpy()[2 * _REACH :].astype(np.int64)


def _indexed(batch: Decoded) -> pl.DataFrame:
    return batch.flows.hstack([pl.Series("_index", batch.index, pl.Int64)])


def as_batch(rows: pl.DataFrame) -> Decoded:
    return Decoded(rows.drop("_index", "_time", "_place", strict=False), rows["_index"].to_numpy())


def _without_flows(batch: Decoded) -> Decoded:
    return replace(batch, flows=_NO_FLOWS.clone(), index=np.empty(0, np.int64))
