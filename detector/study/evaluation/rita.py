"""RITA's scoring of a pair of addresses, as a baseline for `beacon` and `long_session`.

It follows the formulas and default settings of RITA 5 (Active Countermeasures), for what flows alone can
give: beacons, long connections, strobes, prevalence and first sight. RITA also reads names, HTTP headers and
threat feeds, and so does better than this where there are such logs.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
import polars as pl

from detector.study.evaluation.alarms import HOST
from detector.study.evaluation.run import Run
from stream_features.flows import SECOND

RITA = "RITA's scoring"
HOUR, DAY = 3600, 86400
_FEWEST_TIMES = 4
_STROBE = DAY  # flows in a day
# What a beacon's score and a pair's seconds of connection are worth, between these marks.
_BEACON_MARKS, _LONG_MARKS = (0.5, 0.7, 0.9, 1.0), (HOUR, 4 * HOUR, 8 * HOUR, 12 * HOUR)
_WORTH = (0.2, 0.4, 0.6, 0.8)
_MODIFIER = 0.15


def beacon_score(times: np.ndarray, sizes: np.ndarray, begin: int, end: int) -> float:
    """From 0 to 1, for a pair's sorted start times in whole seconds and its bytes sent, in a window."""
    gaps = np.diff(times)
    if len(gaps := gaps[gaps > 0]) < _FEWEST_TIMES - 1:
        return 0.0
    bars = np.histogram(times, 24, (begin, end))[0]
    parts = _sameness(gaps, 1.0), _sameness(sizes, 0.0), _flatness(bars), _coverage(times, bars, end - begin)
    return float(np.mean(parts))


def _sameness(values: np.ndarray, if_nil: float) -> float:
    """The mean of symmetry, by Bowley's skewness, and of narrowness, by the median absolute deviation."""
    values, half = np.sort(values), len(values) // 2
    low, middle, high = np.median(values[:half]), np.median(values), np.median(values[-half:])
    skew = (low + high - 2 * middle) / (high - low) if high - low >= 10 and low < middle < high else 0
    narrow = max(1 - np.median(abs(values - middle)) / middle, 0) if middle >= 1 else if_nil
    return float(1 - abs(skew) + narrow) / 2


def _flatness(bars: np.ndarray) -> float:
    """How even the bars are, or else how well two heights account for them."""
    even, filled = max(1 - bars.std() / bars.mean(), 0), bars[bars > 0]
    if len(filled) < 11:
        return even
    heights = np.bincount(filled // int(np.ceil(0.05 * bars.max())))
    return max(even, min(np.sort(heights)[-2:].sum() / (len(filled) - 1), 1))


def _coverage(times: np.ndarray, bars: np.ndarray, length: int) -> float:
    if np.count_nonzero(bars) < 6:
        return 0.0
    empty = np.flatnonzero(np.concatenate([[0], bars, bars, [0]]) == 0)  # a run may wrap around
    return min(max((times[-1] - times[0]) / length, (np.diff(empty).max() - 1) / 12), 1.0)


class Rita:
    """Scores a capture's flows from home hosts to others, over the day before any moment."""

    def __init__(self, batches: Sequence[pl.DataFrame], home: pl.Series) -> None:
        self._home, self.threshold = home.implode(), 0.0
        self._flows = self._outgoing(pl.concat(batches, rechunk=False))
        self._begin, self._end = self._flows.select(pl.min("time"), end=pl.max("time") + 1).row(0)

    @classmethod
    def beside(cls, batches: Sequence[pl.DataFrame], ours: Run) -> Self:
        """Set to accuse as many home hosts falsely as our run over the same flows did."""
        rita = cls(batches, ours.hosts.filter("home")["host"])
        rita.allow(len(ours.falsely_accused(home=True)), ours.innocent["host"])
        return rita

    def peaks(self) -> pl.DataFrame:
        """Each pair's highest score, looking once a day and at the capture's end. Highest first."""
        ends = [*range(self._begin + DAY, self._end, DAY), self._end] if self._flows.height else [0]
        scores = pl.concat(self._scores(self._flows, self._flows.clear(), end) for end in ends)
        return scores.group_by("host", "peer").agg(pl.max("score")).sort("score", "host", descending=True)

    def allow(self, false_alarms: int, innocent: pl.Series) -> None:
        """Takes the lowest threshold that no more than so many innocent hosts pass."""
        peaks = self.peaks().filter(
            pl.col("host").is_in(innocent.implode()), pl.col("host").is_first_distinct()
        )
        self.threshold = float(peaks["score"][false_alarms]) if false_alarms < peaks.height else 0.0

    def delay(self, attack: pl.DataFrame, within: float) -> float | None:
        """Seconds until a pair of these added flows passes. It looks every hour, and when time is up."""
        flows = self._outgoing(attack)
        if flows.is_empty() or self._flows.is_empty():
            return None
        start = flows["time"][0]
        last = min(start + round(within), self._end)
        for end in [*range(start + HOUR, last, HOUR), last]:
            if (self._scores(flows, self._flows, end)["score"] > self.threshold).any():
                return end - start
        return None

    def _outgoing(self, flows: pl.DataFrame) -> pl.DataFrame:
        peer = pl.concat_str("site", "peer", separator="/", ignore_nulls=True)
        return (
            flows.filter(
                HOST.is_in(self._home), ~peer.is_in(self._home), pl.col("peer_is_home").ne_missing(True)
            )
            .select(
                HOST,
                "peer",
                time=pl.col("start") // SECOND,
                seconds=pl.col("duration").fill_null(0) / SECOND,
                size=pl.col("bytes_sent").fill_null(0),
            )
            .sort("time", maintain_order=True)
        )

    def _scores(self, flows: pl.DataFrame, others: pl.DataFrame, end: int) -> pl.DataFrame:
        """Of the pairs in `flows`. The others count towards prevalence and first sight."""
        begin = max(end - DAY, self._begin or 0)
        past = pl.concat([flows, others]).filter(pl.col("time") < end)
        recent = pl.col("time") >= begin
        hosts = past.filter(recent)["host"].n_unique()
        peers = (
            past.join(flows, on="peer", how="semi")
            .group_by("peer")
            .agg(share=pl.col("host").filter(recent).n_unique() / hosts, age=end - pl.min("time"))
        )
        pairs = (
            flows.filter(recent, pl.col("time") < end)
            .group_by("host", "peer")
            .agg("time", "size", pl.min_horizontal("seconds", end - pl.col("time")).sum())
            .filter((pl.col("time").list.n_unique() >= _FEWEST_TIMES) | (pl.col("seconds") >= HOUR))
            .join(peers, on="peer")
        )
        rows = []
        for host, peer, times, sizes, seconds, share, age in pairs.iter_rows():
            beacon = (
                1.0 if len(times) >= _STROBE else beacon_score(np.array(times), np.array(sizes), begin, end)
            )
            score = max(
                np.interp(beacon, _BEACON_MARKS, _WORTH, 0), np.interp(seconds, _LONG_MARKS, _WORTH, 0)
            )
            modifiers = (share <= 0.02) - (share >= 0.5) + (age <= 7 * DAY) - (age >= 30 * DAY)
            rows.append((host, peer, score + _MODIFIER * modifiers))
        return pl.DataFrame(rows, {"host": pl.String, "peer": pl.String, "score": pl.Float64}, orient="row")
