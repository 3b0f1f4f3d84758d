"""The default profile's levels, ceilings and evidence, slow and obvious, from docs/detection.md."""

import math
from collections import Counter

import numpy as np

MINUTE, DAY = 60e6, 86_400e6


def levels(starts, categories, peers, sent, outside):
    """`sent` is the last flow's."""
    gaps = np.diff(np.sort(starts))
    variation = gaps.std(ddof=1) / gaps.mean() if len(starts) >= 10 and gaps.any() else 1
    bits = -sum(n / len(starts) * math.log2(n / len(starts)) for n in Counter(categories).values())
    return [
        math.log(max(len(starts), 1)),
        bits / 2,
        min(max(-math.log(variation or 1e-9), 0), 3),
        math.log(max(len(set(peers)), 1)),
        0 if sent is None else math.log((1 + sent) * (1000 if outside else 1)) / 1.5,
    ]


class Habit:
    """Of one window."""

    def __init__(self):
        self.habit, self.anchor, self.waiting = np.zeros(5), np.zeros(5), [None, None, None]
        self.formed = self.founding = False

    def note(self, levels):
        self.waiting[0] = np.maximum(levels, 0 if self.waiting[0] is None else self.waiting[0])

    def end_epoch(self, cohort, held, learning, provisional):
        if held:
            self.waiting = [None, None, None]
        if (peak := self.waiting.pop()) is not None:
            self.formed, self.founding = True, self.founding or learning
            self.anchor = np.maximum(self.anchor, peak if learning else np.minimum(peak, cohort))
            self.anchor[2] = max(self.anchor[2], peak[2])  # regularity is learned at once
            headroom = math.log(30 if provisional and self.founding else 3)
            self.habit = np.maximum(self.habit, np.minimum(peak, self.anchor + headroom))
        self.habit = np.maximum(self.habit - math.log(2) * 5 * MINUTE / (28 * DAY), 0)
        self.anchor = np.minimum(self.anchor + math.log(2) * 5 * MINUTE / DAY, self.habit)
        self.waiting.insert(0, None)


def cohort(habits, built_in, capped, own=None):
    """`capped`: its peers are home hosts, or it stands for all rare services.

    A service that few use is measured with the rare ones, but keeps its `own` built-in ceiling.
    """
    own = built_in if own is None else own
    if len(habits) < 20:
        return np.array(own)
    most = np.maximum(np.quantile(habits, 0.5, axis=0, method="lower"), built_in) + math.log(3)
    ceiling = np.minimum(np.quantile(habits, 0.9, axis=0, method="lower"), most)
    for axis in (1, 3) * capped:
        ceiling[axis] = min(ceiling[axis], own[axis] + math.log(4))
    return np.maximum(ceiling, own)


def evidence(flags):
    """The sum after each of one host's flags: (the end of its window, its distance, whether it probes)."""
    sums, total, bucket, distances = [], 0.0, None, []

    def worth():
        worst = min(max(distances, default=0), 8)
        return worst * (len(distances) ** 0.5 + 2 * worst**2) / 60

    for end, distance, probes in flags:
        if end // 10_000_000 != bucket:
            total *= 0.5 ** (max(end // 10_000_000 - (bucket or 0), 0) / 60)
            bucket, distances = end // 10_000_000, []
        before = worth()
        distances.append(distance)
        total += worth() - before
        if probes and total < 1.5:
            total = min(total + 9 * (worth() - before), 1.5)
        sums.append(total)
    return sums
