"""Offers to the reservoir: one flow of each host and minute, however busy the host is."""

import math
from typing import Any

import numpy as np

from detector.signals.base import DAY
from detector.signals.density.habits import WAIT, is_among
from stream_features.flows import SECOND
from stream_features.kernels import inline, kernel, mix, uniform
from stream_features.table import Table, find, insert, keyed, remove, room

OFFER = keyed(flows="u4", host="u8", point=("f4", (2, 5)), age="u1", home="?")
AGEING = 3 * DAY  # an offer this much newer is e times as likely to be kept

_MINUTE = 60 * SECOND


@inline
def offer(offers: Table, flow: Any, point: np.ndarray) -> None:
    key = mix(flow.host, flow.clock // _MINUTE)
    row = find(offers, key)
    if not row:
        if room(offers) <= (0 if flow.home else len(offers.rows) // 2):
            return
        row = insert(offers, key)
    entry = offers.rows[row]
    entry.flows += 1
    if uniform(key, entry.flows) * entry.flows < 1:
        entry.host, entry.home = flow.host, flow.home
        for view in range(2):
            for axis in range(5):
                entry.point[view, axis] = point[view, axis]


@kernel
def release_offers(offers: Table, held: np.ndarray, clock: int, learning: bool, out: np.ndarray) -> int:
    """Moves those that have waited into `out`, and drops those of held hosts. Returns how many moved."""
    count = 0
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
