"""Offers to the reservoir: one flow of each host and minute, however busy the host is."""

import math
from typing import Any

import numpy as np

from detector.signals.base import DAY
from detector.signals.density.habits import WAIT, is_among
from stream_features.flows import SECOND
from stream_features.kernels import brief_kernel, inline, mix, uniform
from stream_features.table import Table, find, insert, keyed, remove, room

OFFER = keyed(flows="u4", host="u8", point=("f4", (2, 5)), minute="i4", age="u1", home="?")
AGEING = 3 * DAY  # an offer this much newer is e times as likely to be kept

# A point further than this above its own ceilings is not normal, however many hosts offer one like it.
FARTHEST_NORMAL = 1.0

_MINUTE = 60 * SECOND
_AROUND = 10  # minutes


@inline
def offer(offers: Table, flow: Any, point: np.ndarray) -> None:
    minute = flow.clock // _MINUTE
    key = mix(flow.host, minute)
    row = find(offers, key)
    if not row:
        if room(offers) <= (0 if flow.home else len(offers.rows) // 2):
            return
        row = insert(offers, key)
    entry = offers.rows[row]
    entry.flows += 1
    if uniform(key, entry.flows) * entry.flows < 1:
        entry.host, entry.home, entry.minute = flow.host, flow.home, minute
        for view in range(2):
            for axis in range(5):
                entry.point[view, axis] = point[view, axis]


@inline
def _is_plausible(point: np.ndarray) -> bool:
    for view in range(2):
        squares = 0.0
        for axis in range(5):
            squares += max(np.float64(point[view, axis]), 0.0) ** 2
        if squares > FARTHEST_NORMAL**2:
            return False
    return True


def plausible(sample: np.ndarray) -> np.ndarray:
    """Which of these SAMPLE records may join the reference."""
    _mark_plausible(sample, marks := np.empty(len(sample), bool))
    return marks


@brief_kernel
def _mark_plausible(sample: np.ndarray, marks: np.ndarray) -> None:
    for row in range(len(sample)):
        marks[row] = _is_plausible(sample[row].point)


@inline
def _drop_ramps(offers: Table) -> None:
    """On its way to a point that is not plausible, a host passes some that are, and are no more normal."""
    for row in range(1, offers.meta[0].used):
        entry = offers.rows[row]
        if entry.key and not _is_plausible(entry.point):
            for minute in range(entry.minute - _AROUND, entry.minute + _AROUND + 1):
                near = find(offers, mix(entry.host, minute))
                if near and _is_plausible(offers.rows[near].point):
                    remove(offers, near)


@brief_kernel
def release_offers(offers: Table, held: np.ndarray, clock: int, learning: bool, out: np.ndarray) -> int:
    """Moves those that have waited into `out`, and drops those of held hosts. Returns how many moved."""
    count = 0
    _drop_ramps(offers)
    for row in range(1, offers.meta[0].used):
        entry = offers.rows[row]
        if not entry.key:
            continue
        entry.age += 1
        if is_among(held, entry.host):
            remove(offers, row)
        elif learning or entry.age > WAIT:
            out[count].priority = math.log(-math.log(uniform(entry.key, 0))) - clock / AGEING
            out[count].home = entry.home
            for view in range(2):
                for axis in range(5):
                    out[count].point[view, axis] = entry.point[view, axis]
            count += 1
            remove(offers, row)
    return count
