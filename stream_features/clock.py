"""The stream's clock, which no single timestamp can move.

`now` is the running maximum of the median of the last few start times. `clock` counts traffic: it starts
at 0 and follows `now`, but never goes back and counts a gap as an hour at most. So an outage or a sensor
with a wrong date cannot age the state away. `sensors.py` decides whose records it follows.
"""

from typing import Any

import numpy as np

from stream_features.flows import SECOND
from stream_features.kernels import inline, inner, record

TOLERANCE = 300 * SECOND  # a flow further ahead of `now` is a stray
RECENT = 9

_LONGEST_GAP = 3600 * SECOND
_BEHIND_RUN = 500

CLOCK = record(
    seen="i8",
    now="i8",
    clock="i8",
    behind_run="i8",
    behind_since="i8",
    taken_back="i8",  # how far `now` was last turned back
    recent=("i8", RECENT),
)


@inline
def advance(state: Any, start: int) -> None:
    if not state.seen:
        # Extremes on alternate sides fill the empty places, which leaves the lower median of the rest.
        for place in range(RECENT):
            state.recent[place] = 2**62 if place % 2 else -(2**62)
    state.recent[state.seen % RECENT] = start
    state.seen += 1
    median = median_of_nine(state.recent)
    if state.seen <= RECENT:
        state.now = median
    elif median >= state.now - TOLERANCE:
        step = max(median - state.now, 0)
        # A sensor that runs ahead may win the median again and again. Its lead counts only once.
        if step >= state.taken_back:
            step, state.taken_back = step - state.taken_back, 0
        state.clock += min(step, _LONGEST_GAP)
        state.now = max(state.now, median)
        state.behind_run = 0
    else:
        # A stream that goes on steadily behind `now` was right, and what moved `now` was wrong.
        state.behind_since = min(state.behind_since, median) if state.behind_run else median
        state.behind_run += 1
        if state.behind_run >= _BEHIND_RUN and median - state.behind_since >= TOLERANCE:
            state.now, state.behind_run, state.taken_back = median, 0, state.now - median


@inner
def median_of_nine(v: np.ndarray) -> int:
    """Split in three triples: the middle of the greatest low, the middle middle and the least high."""
    low = max(min(v[0], v[1], v[2]), min(v[3], v[4], v[5]), min(v[6], v[7], v[8]))
    high = min(max(v[0], v[1], v[2]), max(v[3], v[4], v[5]), max(v[6], v[7], v[8]))
    middle = _middle(_middle(v[0], v[1], v[2]), _middle(v[3], v[4], v[5]), _middle(v[6], v[7], v[8]))
    return _middle(low, middle, high)


@inline
def _middle(a: int, b: int, c: int) -> int:
    return max(min(a, b), min(max(a, b), c))
