"""Scanning from outside never stops, so its probes are counted for one roll-up a week.

A probe is an unanswered flow from an outside host to a home one. A scanner that stands out from the rest
still gets an incident of its own, like any other host.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from detector.signals.density.profile import DAY
from stream_features.kernels import kernel, record
from stream_features.table import Table, clear, find, insert, keyed, new_table, room, stored_parts, used_rows

_PROBER = keyed(hi="u8", lo="u8", probes="i8")
_TOTAL = record(probes="i8", first="i8", last="i8")
_PROBERS = 8192  # counted by one shard in an epoch
_SHARED = 16
_REMEMBERED = 256
_PERIOD = 7 * DAY


class Probes(Struct, frozen=True):
    total: int = 0
    first: int = 0
    last: int = 0
    heaviest: list[tuple[int, int, int]] = []  # probes at least, then the address's halves
    since: int = 0  # by the clock


class ProbeCounter:
    """One shard's probes in the current epoch."""

    def __init__(self) -> None:
        self._table = new_table(_PROBER, _PROBERS)
        self._totals = np.zeros(1, _TOTAL)

    def count(self, flows: np.ndarray, rows: np.ndarray) -> None:
        _count(self._table, self._totals, flows, rows)

    def end_epoch(self) -> Probes | None:
        total, first, last = self._totals[0].item()
        if not total:
            return None
        probers = used_rows(self._table)[1:]
        probers = probers.take(np.argsort(-probers["probes"], kind="stable")[:_SHARED])
        clear(self._table)
        self._totals[0] = 0
        return Probes(total, first, last, [(probes, hi, lo) for _, _, hi, lo, probes in probers.tolist()])

    def stored_parts(self) -> Iterator[np.ndarray]:
        yield self._totals
        yield from stored_parts(self._table)


@kernel
def _count(table: Table, totals: np.ndarray, flows: np.ndarray, rows: np.ndarray) -> None:
    total = totals[0]
    for index in rows:
        flow = flows[index]
        if flow.unanswered and flow.peer_home and not flow.home:
            total.first = total.first if total.probes else flow.now
            total.last = flow.now
            total.probes += 1
            row = find(table, flow.host)
            if row or room(table):
                prober = table.rows[row or insert(table, flow.host)]
                prober.hi, prober.lo = flow.host_hi, flow.host_lo
                prober.probes += 1


def merged(running: Probes, epoch: Sequence[Probes], clock: int) -> Probes:
    if not running.total or clock - running.since >= _PERIOD:
        running = Probes(since=clock)
    if not epoch:
        return running
    counts = {(hi, lo): probes for probes, hi, lo in running.heaviest}
    for part in epoch:
        for probes, hi, lo in part.heaviest:
            counts[hi, lo] = counts.get((hi, lo), 0) + probes
    return Probes(
        running.total + sum(part.total for part in epoch),
        running.first or min(part.first for part in epoch),
        max(running.last, *(part.last for part in epoch)),
        sorted(((probes, *address) for address, probes in counts.items()), reverse=True)[:_REMEMBERED],
        running.since,
    )
