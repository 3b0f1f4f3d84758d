"""How many hosts, over all shards, do a thing.

A host votes for a key once in each period of two weeks. Hosts are disjoint over shards, so votes add up, and
as they lapse after two periods, none ever has to be taken back.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from detector.signals.base import DAY
from stream_features.kernels import inner, record
from stream_features.rows import Rows, read_all

PERIOD = 14 * DAY
MOST_KEYS = 16_384  # every snapshot holds them all
KEY = np.dtype("u8")
COUNT = record(key="u8", now="i4", before="i4")


class Ballot(Struct, frozen=True):
    """One shard's votes of one epoch."""

    keys: Rows


class Votes(Struct, frozen=True):
    counts: Rows = Rows()  # COUNT, in the order of their keys
    period: int = 0


def counted(votes: Votes, ballots: Sequence[Ballot], clock: int) -> Votes:
    period = clock // PERIOD
    if not ballots and period == votes.period:
        return votes
    counts = votes.counts.read(COUNT).copy()
    if period != votes.period:
        counts = counts[counts["now"] > 0]
        counts["before"], counts["now"] = counts["now"], 0
    keys, more = np.unique(read_all([ballot.keys for ballot in ballots], KEY), return_counts=True)
    new = np.setdiff1d(keys, counts["key"], assume_unique=True)
    if len(new):
        blank = np.zeros(len(new), COUNT)
        blank["key"] = new
        counts = np.insert(counts, np.searchsorted(counts["key"], new), blank)
    counts["now"][np.searchsorted(counts["key"], keys)] += more
    if len(counts) > MOST_KEYS:
        # Those with fewest votes go. Among equals the newly voted stay, so that a new server can catch up.
        rank = 2 * np.maximum(counts["now"], counts["before"]) + np.isin(counts["key"], keys)
        counts = counts[np.sort(np.argsort(-rank, kind="stable")[:MOST_KEYS])]
    return Votes(Rows.of(counts), period)


@inner
def voters(counts: np.ndarray, key: Any) -> int:
    low, high = 0, len(counts)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if counts[middle]["key"] < key else (low, middle)
    if low == len(counts) or counts[low]["key"] != key:
        return 0
    return max(counts[low]["now"], counts[low]["before"])
