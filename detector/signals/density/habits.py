"""Habits: the most that one window of one host has shown, and how far that may rise."""

import math
from typing import Any

import numpy as np

from detector.signals.base import DAY, EPOCH
from detector.signals.density.cohorts import cohort_of
from detector.signals.density.echoes import ECHO_FIELDS
from detector.signals.density.levels import REGULARITY
from stream_features.kernels import brief_kernel, inline, kernel
from stream_features.table import Table, find, insert, keyed, remove, room

WAIT = 2  # whole epochs before a level becomes a habit: time for an incident to open and stop that
SEVERAL = 3  # flows in a window before it gets a habit

HABIT = keyed(
    service="u4",
    host="u8",
    host_hi="u8",
    host_lo="u8",
    seen="i8",  # by the clock
    **ECHO_FIELDS,  # of expected flows or retries, by the clock
    habit=("f4", 5),
    anchor=("f4", 5),  # follows the habit slowly, and holds it back
    waiting=("f4", (WAIT + 1, 5)),  # the peaks of this epoch and of those before it
    epochs="u2",  # that it has learned from
    home="?",
    founding="?",  # it was there while the network was first learned
    retried="?",  # its echo is of retries
)

_FADE = math.log(2) / (28 * DAY)  # halves in four weeks
_HEADROOM = math.log(3)
_FIRST_DAY_HEADROOM = math.log(30)  # what was learned at night says little about the day
_ANCHOR_RISE = math.log(2) / DAY
_FORGOTTEN = 90 * DAY


@inline
def habit_for(habits: Table, key: Any, flow: Any, service: Any, deserved: bool) -> int:
    """The window's row, or 0. Outside hosts leave half of the table to home hosts."""
    row = find(habits, key)
    if not row and deserved and room(habits) > (0 if flow.home else len(habits.rows) // 2):
        row = insert(habits, key)
        habit = habits.rows[row]
        habit.host, habit.host_hi, habit.host_lo = flow.host, flow.host_hi, flow.host_lo
        habit.service, habit.home = service, flow.home
    return row


@inline
def is_among(sorted_keys: np.ndarray, key: Any) -> bool:
    low, high = 0, len(sorted_keys)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if sorted_keys[middle] < key else (low, middle)
    return low < len(sorted_keys) and sorted_keys[low] == key


@brief_kernel
def settle(
    habits: Table,
    rulings: Table,
    cohorts: np.ndarray,
    held: np.ndarray,
    clock: int,
    learning: bool,
    provisional: bool,
) -> None:
    """Ends an epoch: habits fade a little, and the peaks that have waited long enough raise them."""
    for row in range(1, habits.meta[0].used):
        habit = habits.rows[row]
        if not habit.key:
            continue
        active = clock - habit.seen < DAY
        if active and (is_among(held, habit.host) or rulings.rows[find(rulings, habit.key)].barred):
            habit.waiting[:] = 0
        if habit.waiting[WAIT, 0] > 0:
            _rise(
                habit, cohorts[cohort_of(cohorts, habit.service, habit.home)].ceiling, learning, provisional
            )
        waits = clock < habit.echo_until
        for axis in range(5):
            habit.habit[axis] = max(habit.habit[axis] - _FADE * EPOCH, 0)
            habit.anchor[axis] = min(habit.anchor[axis] + _ANCHOR_RISE * EPOCH, habit.habit[axis])
            for age in range(WAIT, 0, -1):
                habit.waiting[age, axis] = habit.waiting[age - 1, axis]
                waits = waits or habit.waiting[age, axis] > 0
            habit.waiting[0, axis] = 0
        if not waits and (habit.epochs == 0 or clock - habit.seen > _FORGOTTEN):
            remove(habits, row)


@inline
def _rise(habit: Any, cohort: np.ndarray, learning: bool, provisional: bool) -> None:
    habit.epochs = min(habit.epochs + 1, 0xFFFF)
    habit.founding = habit.founding or learning
    for axis in range(5):
        peak = habit.waiting[WAIT, axis]
        habit.anchor[axis] = max(habit.anchor[axis], min(peak, cohort[axis]))
        if learning or axis == REGULARITY:
            habit.anchor[axis] = max(habit.anchor[axis], peak)
        headroom = _FIRST_DAY_HEADROOM if provisional and habit.founding else _HEADROOM
        habit.habit[axis] = max(habit.habit[axis], min(peak, habit.anchor[axis] + headroom))


@kernel
def thin_out(habits: Table, clock: int) -> None:
    """Keeps a quarter of each zone's room free, by dropping the least proven and longest idle habits."""
    epochs = 0
    while True:
        outside = 0
        for row in range(1, habits.meta[0].used):
            outside += habits.rows[row].key != 0 and not habits.rows[row].home
        crowded, outside_crowded = room(habits) < len(habits.rows) // 4, outside > 3 * len(habits.rows) // 8
        if not (crowded or outside_crowded):
            return
        for row in range(1, habits.meta[0].used):
            habit = habits.rows[row]
            worth = habit.epochs * (4.0 if habit.home else 1.0) / (1 + (clock - habit.seen) / DAY)
            if habit.key and worth <= epochs and (crowded or not habit.home):
                remove(habits, row)
        epochs = 2 * epochs + 1
