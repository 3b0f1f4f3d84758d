"""Puts the records of name logs among the flows, each before any flow that it could name.

Time alone would not do: a TLS record is a little younger than its flow, and flows are logged out of order.
The flows keep the order that they have without the names.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from stream_features.flows import SECOND, gathered
from stream_features.formats.decoded import Decoded, join
from stream_features.formats.order import NEVER, NO_ROWS, as_batch, timed_rows

LEAD = 15 * SECOND  # how long after a flow's start its name may come
_STRAY = 3600 * SECOND  # a flow further ahead of its neighbours has a wrong time
_OVERTAKEN = 1024  # the most rows that a late name passes
_WORTH_A_BATCH, _MOST_READS = 1 << 14, 16


def among_flows(logs: Sequence[Iterator[Decoded]], flows: Iterator[Decoded]) -> Iterator[Decoded]:
    accounts: list[Decoded] = []
    pools, reach = [_Pool(timed_rows(log, accounts)) for log in logs], np.zeros(1, np.int64)

    def woven(rows: pl.DataFrame, reaches: np.ndarray, bounds: list[int]) -> Iterator[Decoded]:
        parts = [*map(_Pool.take, pools, bounds), (rows, reaches)]
        if any(len(dues) for _, dues in parts[:-1]):
            order = np.concatenate([dues for _, dues in parts]).argsort(kind="stable")
            rows = gathered(pl.concat([part for part, _ in parts]), order)
        if rows.height or accounts:
            batch, account = as_batch(rows), join(accounts)
            accounts.clear()
            yield replace(account, flows=batch.flows, index=batch.index)

    def until(rows: pl.DataFrame, reaches: np.ndarray, last: int) -> Iterator[Decoded]:
        while (lowest := min(pools, key=lambda pool: pool.horizon)).horizon <= last:
            if (
                len(accounts) > _MOST_READS
                or sum(pool.ripe(lowest.horizon) for pool in pools) >= _WORTH_A_BATCH
            ):
                # Of rows that are due together, those of an earlier log go first, read or not.
                bounds = [lowest.horizon - (place > pools.index(lowest)) for place in range(len(pools))]
                ripe = int(reaches.searchsorted(lowest.horizon))
                yield from woven(rows.head(ripe), reaches[:ripe], bounds)
                rows, reaches = rows.slice(ripe), reaches[ripe:]
            lowest.read()
        yield from woven(rows, reaches, [last] * len(pools))

    for rows in timed_rows(flows, accounts):
        starts = np.minimum(rows["start"].to_numpy(), rows["_time"].to_numpy() + _STRAY)
        reach = np.maximum.accumulate(np.append(reach[-1], starts))
        yield from until(rows, reach[1:], int(reach[-1]))
    yield from until(NO_ROWS, reach[:0], NEVER)


class _Pool:
    """The rows of one log that have been read, with the start of the flows before which each is due."""

    def __init__(self, batches: Iterator[pl.DataFrame]) -> None:
        self._batches, self._rows, self._dues = batches, NO_ROWS, np.empty(0, np.int64)
        self._times = np.zeros(_OVERTAKEN, np.int64)
        self.horizon = -LEAD  # no unread row is due before this

    def read(self) -> None:
        if (rows := next(self._batches, None)) is None:
            self.horizon = NEVER + 1
            return
        times = np.append(self._times, rows["_time"].to_numpy())
        dues = np.clip(rows["start"].to_numpy(), times[:-_OVERTAKEN], times[_OVERTAKEN:]) - LEAD
        self._rows, self._dues = self._rows.vstack(rows), np.append(self._dues, dues)
        if (np.diff(self._dues) < 0).any():
            order = self._dues.argsort(kind="stable")
            self._rows, self._dues = gathered(self._rows, order), self._dues[order]
        self._times = times[-_OVERTAKEN:]
        self.horizon = int(self._times[0]) - LEAD

    def ripe(self, bound: int) -> int:
        return int(self._dues.searchsorted(bound, "right"))

    def take(self, bound: int) -> tuple[pl.DataFrame, np.ndarray]:
        count = self.ripe(bound)
        taken = self._rows.head(count), self._dues[:count]
        self._rows, self._dues = self._rows.slice(count), self._dues[count:]
        return taken
