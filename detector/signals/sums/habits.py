"""What is done to all sums at once: learning from them, moving them on by an hour, and making room."""

import numpy as np

from detector.signals.sums.rows import MARGIN
from stream_features.kernels import brief_kernel, inline
from stream_features.table import Table, remove, size, used_rows

_FADE = 0.5 ** (1 / (28 * 24))  # an hour's. A habit halves in four weeks, so a weekly job is remembered.
_A_DAY = np.uint64(2**24 - 1)
_HOURS = np.arange(48, dtype=np.uint64)


def learn(sums: np.ndarray, held: np.ndarray) -> np.ndarray:
    """A habit is the most that a window held, once it has passed. Returns the day's learned amounts."""
    sums["tainted"] |= np.isin(sums["host"], held) * _A_DAY
    clean = np.where(sums["tainted"][:, None] >> _HOURS & np.uint64(1), 0, sums["hourly"])
    sums["usual_hour"] = np.maximum(_FADE * sums["usual_hour"], clean[:, 1])
    sums["usual_day"] = np.maximum(_FADE * sums["usual_day"], clean[:, 24:].sum(axis=1))
    return clean[:, 1:25].sum(axis=1)


def begin_hour(sums: np.ndarray) -> None:
    for name in ("hourly", "hourly_flows", "largest"):
        hours = sums[name]
        hours[:, 1:], hours[:, 0] = hours[:, :-1], 0
    sums["tainted"] <<= np.uint64(1)


def importance(sums: np.ndarray) -> np.ndarray:
    """From 1 up, a row's amounts or its habit reach its limit."""
    most = np.maximum(sums["hourly"].sum(axis=1), np.maximum(MARGIN * sums["usual_day"], sums["raised_day"]))
    return most / np.maximum(sums["least_hour"], 1)


@inline
def is_crowded(table: Table) -> bool:
    return 4 * table.meta[0]["count"] > 3 * (len(table.rows) - 1)


def drop(table: Table, chosen: np.ndarray) -> None:
    """`chosen` marks some of the used rows."""
    if len(places := np.flatnonzero(chosen & (used_rows(table)["key"] != 0))):
        remove_all(table, places)


def remove_all(table: Table, places: np.ndarray) -> None:
    _remove_all(table._replace(rows=table.links), places)  # one compiled kernel serves every table


def drop_least(table: Table, worth: np.ndarray) -> None:
    """A third of the rows."""
    order = np.argsort(np.where(used_rows(table)["key"] != 0, worth, np.inf), kind="stable")
    chosen = np.zeros(len(worth), np.bool_)
    chosen[order[: size(table) // 3 + 1]] = True
    drop(table, chosen)


@brief_kernel
def _remove_all(table: Table, places: np.ndarray) -> None:
    for place in places:
        remove(table, place)
