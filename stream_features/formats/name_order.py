"""Puts the records of name logs among the flows, each before any flow that it could name.

Time alone would not do: a TLS record is a little younger than its flow, and flows are logged out of order.
The flows keep the order that they have without the names.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from stream_features.flows import SECOND
from stream_features.formats.decoded import Decoded, join
from stream_features.formats.order import NEVER, NO_ROWS, as_batch, timed_rows

LEAD = 15 * SECOND  # how long after a flow's start its name may come
_STRAY = 3600 * SECOND  # a flow further ahead of its neighbours has a wrong time
_OVERTAKEN = 1024  # the most rows that a late name passes


def among_flows(names: Iterator[Decoded], flows: Iterator[Decoded]) -> Iterator[Decoded]:
    accounts: list[Decoded] = []
    pool, reach = _Pool(timed_rows(names, accounts)), np.zeros(1, np.int64)

    def woven(rows: pl.DataFrame, reaches: np.ndarray, bound: int) -> Iterator[Decoded]:
        due, dues = pool.take(bound)
        if due.height:
            rows = due.vstack(rows)[np.concatenate([dues, reaches]).argsort(kind="stable")]
        if rows.height or accounts:
            batch, account = as_batch(rows), join(accounts)
            accounts.clear()
            yield replace(account, flows=batch.flows, index=batch.index)

    def until(rows: pl.DataFrame, reaches: np.ndarray, last: int) -> Iterator[Decoded]:
        while pool.horizon <= last:
            ripe = int(reaches.searchsorted(pool.horizon))
            yield from woven(rows.head(ripe), reaches[:ripe], pool.horizon)
            rows, reaches = rows.slice(ripe), reaches[ripe:]
            pool.read()
        yield from woven(rows, reaches, last)

    for rows in timed_rows(flows, accounts):
        starts = np.minimum(rows["start"].to_numpy(), rows["_time"].to_numpy() + _STRAY)
        reach = np.maximum.accumulate(np.append(reach[-1], starts))
        yield from until(rows, reach[1:], int(reach[-1]))
    yield from until(NO_ROWS, reach[:0], NEVER)


class _Pool:
    """Name rows that have been read, with the start of the flows before which each is due."""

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
        self._times = times[-_OVERTAKEN:]
        self.horizon = int(self._times[0]) - LEAD

    def take(self, bound: int) -> tuple[pl.DataFrame, np.ndarray]:
        is_due = self._dues <= bound
        if not is_due.any():
            return NO_ROWS, self._dues[:0]
        taken = self._rows.filter(is_due), self._dues[is_due]
        self._rows, self._dues = self._rows.filter(~is_due), self._dues[~is_due]
        return taken
