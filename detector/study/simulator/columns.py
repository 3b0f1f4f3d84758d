"""Flows as bare arrays while they are being made up, and the random laws that they follow."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

MINUTE, HOUR, DAY = 60, 3600, 86400  # the simulator counts in seconds
ICMP, TCP, UDP = 1, 6, 17
KB, MB, GB = 1e3, 1e6, 1e9


class FlowColumns(NamedTuple):
    """One array a column. Addresses are IPv4, as integers."""

    start: np.ndarray
    host: np.ndarray
    peer: np.ndarray
    proto: np.ndarray
    port: np.ndarray
    sent: np.ndarray
    received: np.ndarray
    duration: np.ndarray
    ipv6: np.ndarray  # goes between the IPv6 twins of its addresses

    def where(self, chosen: np.ndarray) -> "FlowColumns":
        return FlowColumns(*(column[chosen] for column in self))


def draft(
    rng: Generator,
    start: np.ndarray,
    host: ArrayLike,
    peer: ArrayLike,
    service: tuple[ArrayLike, ArrayLike],
    sent: ArrayLike,
    received: ArrayLike,
    duration: ArrayLike,
    *,
    spread: float = 0.0,
    ipv6: ArrayLike = False,
) -> FlowColumns:
    """Bytes and duration are medians, about which each flow varies log-normally by `spread`."""
    sizes = (scatter(rng, median, spread, len(start)) for median in (sent, received, duration))
    return FlowColumns(*np.broadcast_arrays(start, host, peer, *service, *sizes, ipv6))


def join(drafts: Iterable[FlowColumns]) -> FlowColumns:
    return FlowColumns(*map(np.concatenate, zip(*drafts, strict=True)))


def scatter(rng: Generator, median: ArrayLike, spread: float, count: int) -> np.ndarray:
    return np.asarray(median) * rng.lognormal(0, spread, count)


def heavy_tail(rng: Generator, least: float, most: float, alpha: float, count: int) -> np.ndarray:
    """Pareto between two bounds."""
    return least * (1 - rng.random(count) * (1 - (least / most) ** alpha)) ** (-1 / alpha)


def popular(rng: Generator, choices: int, count: int) -> np.ndarray:
    """Ranks by Zipf's law: 0 is the most common."""
    return ((choices + 1.0) ** rng.random(count)).astype(np.int64) - 1


def fan_out(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For `counts[i]` children of each parent i: every child's parent, and its place among its siblings."""
    counts = counts.astype(np.int64)
    parent = np.repeat(np.arange(len(counts)), counts)
    return parent, np.arange(len(parent)) - (counts.cumsum() - counts)[parent]


def microseconds(moment: datetime) -> int:
    """Since 1970. A time that names no zone is UTC."""
    zoned = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return (zoned - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)


def moment_at(time: int) -> datetime:
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=int(time))
