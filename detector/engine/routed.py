"""What the router gives: rows and commands, cut into epochs, and ready to be dealt to the shards."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from detector.engine.log import LogEntry
from detector.records.commands import Logged
from stream_features.kernels import brief_kernel
from stream_features.packing import FLOW

NONE_REJECTED = pl.DataFrame(
    schema={"id": pl.String, "reason": pl.String, "detail": pl.String, "index": pl.UInt32}
)


class Step(NamedTuple):
    """The part of a batch that lies in one epoch."""

    epoch: int
    rows: slice
    end_clock: int | None = None
    commands: tuple[Logged, ...] = ()


@dataclass(frozen=True)
class Routed:
    shards: int
    steps: list[Step]
    flows: pl.DataFrame = field(default_factory=pl.DataFrame)
    records: np.ndarray = field(default_factory=lambda: np.zeros(0, FLOW))
    rejected: pl.DataFrame = field(default_factory=NONE_REJECTED.clone)
    skipped: dict[str, int] = field(default_factory=dict)  # records that are no flows of their own
    whole: pl.DataFrame = field(default_factory=pl.DataFrame)  # `flows`, with every column

    def deal(self, step: Step) -> list[np.ndarray]:
        """Each shard's rows, in input order."""
        rows, ends = np.empty(step.rows.stop - step.rows.start, np.int64), np.zeros(self.shards, np.int64)
        _deal(self.records, step.rows.start, rows, ends)
        return [rows[first:end] for first, end in pairwise([0, *ends.tolist()])]

    def log_entries(self) -> list[tuple[int, LogEntry]]:
        return [entry for step in self.steps for entry in self._entries(step)]

    def _entries(self, step: Step) -> Iterator[tuple[int, LogEntry]]:
        dealt = self.deal(step)
        order = np.concatenate(dealt)
        flows = self.flows[order] if len(order) else self.flows
        records, first = self.records.take(order), 0
        for shard, rows in enumerate(dealt):
            if len(rows) or step.commands or step.end_clock is not None:
                own = flows.slice(first, len(rows)), records[first : first + len(rows)]
                yield shard, LogEntry(step.epoch, *own, step.end_clock, list(step.commands))
            first += len(rows)


@brief_kernel
def _deal(records: np.ndarray, first: int, rows: np.ndarray, ends: np.ndarray) -> None:
    """A counting sort by shard, of as many rows from `first` on as `rows` takes."""
    shards = np.uint64(len(ends))
    for row in range(first, first + len(rows)):
        ends[records[row].host % shards] += 1
    taken = 0
    for shard in range(len(ends)):
        ends[shard], taken = taken, taken + ends[shard]
    for row in range(first, first + len(rows)):
        shard = records[row].host % shards
        rows[ends[shard]] = row
        ends[shard] += 1
