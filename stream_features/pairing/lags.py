"""Copies from a sensor whose clock is wrong, which show by coming with the same ports at one steady lag."""

from typing import Any

from stream_features.flows import SECOND
from stream_features.kernels import inner

SURE = 8  # votes
_MOST_VOTES = 64
_JITTER = 2 * SECOND


@inner
def is_lagging_copy(manner: Any, start: int, first: int, last: int) -> bool:
    """For a record between the same ports as another sensor's flows from `first` to `last`."""
    fits = first - _JITTER <= start - manner.lag <= last + _JITTER
    if abs(start - first - manner.lag) <= _JITTER:
        manner.lag, manner.lag_votes = start - first, min(manner.lag_votes + 1, _MOST_VOTES)
    elif not fits and manner.lag_votes:
        manner.lag_votes -= 1
    elif not fits:
        manner.lag = start - first
    return fits and manner.lag_votes >= SURE
