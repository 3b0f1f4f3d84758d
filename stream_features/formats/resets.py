"""Where the records of a clock that was reset belong, in files that have no times of arrival.

By their own times they would come years before all others, and their attacks would be learned as normal.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_low

import numpy as np

from stream_features.flows import SECOND
from stream_features.formats.inputs import Input

_RESET_BEFORE = 1_041_379_200 * SECOND  # 2003: devices fall back to 1970, 1993, 2000 or 2002
_YEAR = 365 * 86400 * SECOND


def placed(inputs: Sequence[Input]) -> list[tuple[int, Input]]:
    """Each input with the time from which it is merged, in that order."""
    starts = [source.start or 0 for source in inputs]
    present = [start for start in starts if start >= _RESET_BEFORE]
    if present:
        reset = [n for n, start in enumerate(starts) if start and _is_reset(start, min(present))]
        for sensor in {inputs[n].sensor for n in reset}:
            own = [each.start for each in inputs if each.sensor == sensor and each.start]
            first = min(own)
            gap = _gap(own, present)
            for n in (n for n in reset if inputs[n].sensor == sensor):
                starts[n] = gap + starts[n] - first
    return sorted(zip(starts, inputs, strict=True), key=lambda pair: pair[0])


def _gap(starts: list[int], everyone: list[int]) -> int:
    """When the longest stretch begins for which a sensor has no file with right times."""
    if not (own := [start for start in starts if start >= _RESET_BEFORE]):
        return min(everyone)
    period = median_low([step for step in np.diff(starts).tolist() if step < _YEAR] or [1])
    begins = [min(everyone), *(start + period for start in own)]
    ends = [*own, max(everyone) + period]
    return max((end - begin, begin) for begin, end in zip(begins, ends, strict=True))[1]


def _is_reset(time: int | np.ndarray, reached: int | np.ndarray) -> bool | np.ndarray:
    return (time < _RESET_BEFORE) & (reached - time > _YEAR)


@dataclass
class Reset:
    """One sensor's times that have fallen back go on from where it was."""

    first: int = -1
    shift: int = 0

    def mended(self, times: np.ndarray, reached: int) -> np.ndarray:
        if times.min(initial=_RESET_BEFORE) >= _RESET_BEFORE:
            return times
        before = np.maximum.accumulate(np.append(reached, times))[:-1]
        fallen = np.asarray(_is_reset(times, before))
        if self.first < 0 and fallen.any():
            row = int(fallen.argmax())
            self.first, self.shift = int(times[row]), int(before[row] - times[row])
        return np.where(fallen & (np.abs(times - self.first) < _YEAR), times + self.shift, times)
