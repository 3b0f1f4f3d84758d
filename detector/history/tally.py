"""Adds flows up by link and hour, in memory."""

from typing import Any

import numpy as np
import polars as pl

from detector.history.totals import ASKED, COMPLETE, HOST_IS_HOME, HOUR, PEER_IS_HOME, Totals
from detector.signals.batch import Batch
from stream_features.flows import A_FLOW, A_LOOKUP
from stream_features.kernels import inline, kernel, mix, record
from stream_features.packing import FLOW, host_key
from stream_features.prefetch import prefetch
from stream_features.services import INSIDE

_TOTAL = record(
    key="u8",
    machine="u8",
    host_hi="u8",
    host_lo="u8",
    peer_hi="u8",
    peer_lo="u8",
    first="i8",
    last="i8",
    sent="i8",  # -1 until a flow says
    received="i8",
    flows="u4",
    service="i4",
    home="u1",
    named="?",
)
_TEXTS = ("site", "peer_name")


class Tally:
    """Holds `capacity` totals, a power of two. Those that no longer fit wait in `full` to be taken."""

    def __init__(self, capacity: int) -> None:
        self.full: list[Totals] = []
        self._totals = np.empty(capacity, _TOTAL)
        self._slots = np.zeros(2 * capacity, np.int32)  # a hash table of places in `_totals`, from 1
        self._texts: dict[str, list[pl.Series]] = {name: [] for name in _TEXTS}
        self._count = self._since = self._until = self._clock = 0

    def __bool__(self) -> bool:
        return bool(self._count or self.full)

    def add(self, batch: Batch) -> None:
        flows, row = batch.records, 0
        if not len(flows):
            return
        founders, keys = np.empty(len(flows), np.uint32), np.empty(len(flows), np.uint64)
        _fill_keys(flows, keys)
        self._until, self._clock = int(flows["now"][-1]), int(flows["clock"][-1])
        while row < len(flows):
            if not (before := self._count):
                self._since = int(flows["now"][row])
            row, self._count = _count(
                flows, keys, batch.sizes, row, self._slots, self._totals, before, founders
            )
            new = founders[: self._count - before]
            if batch.has_sites:
                self._pad("site", before).append(batch.flows["site"][new])
            if self._totals["named"][before : self._count].any():
                self._pad("peer_name", before).append(_names(batch, new))
            if self._count == len(self._totals):
                self._close()

    def take(self) -> list[Totals]:
        """All that was added since the last call."""
        if self._count:
            self._close()
        return self.take_full()

    def take_full(self) -> list[Totals]:
        taken, self.full = self.full, []
        return taken

    def _pad(self, name: str, length: int) -> list[pl.Series]:
        """Batches that had no such text have left their totals without one."""
        pieces = self._texts[name]
        if len(pieces) > 64:
            pieces[:] = [pl.concat(pieces, rechunk=True)]
        if missing := length - sum(map(len, pieces)):
            pieces.append(pl.Series(name, dtype=pl.String).clear(missing))
        return pieces

    def _close(self) -> None:
        totals = self._totals[: self._count]
        columns = {name: totals[name].copy() for name in COMPLETE if name in (_TOTAL.names or ())}
        rows = pl.DataFrame(columns).with_columns(
            *(pl.concat(self._pad(name, self._count), rechunk=True) for name in _TEXTS),
            *(pl.when(pl.col(way) >= 0).then(way) for way in ("sent", "received")),
            span=totals["last"] - totals["first"],
        )
        self.full.append(
            Totals(rows.select(COMPLETE.names()).cast(COMPLETE), self._since, self._until, self._clock)
        )
        self._slots[:], self._count, self._texts = 0, 0, {name: [] for name in _TEXTS}


def warm_up() -> None:
    """Compiles the kernel."""
    flows = pl.DataFrame(dict.fromkeys(("site", "bytes_sent", "bytes_received"), 0)).with_columns(site=None)
    Tally(2).add(Batch(flows, np.zeros(1, FLOW), 0))


def _names(batch: Batch, rows: np.ndarray) -> pl.Series:
    names = batch.names.of_flows()[rows]
    if batch.names.are_given:  # as a lookup's is
        names = names.zip_with(names.is_not_null(), batch.flows["peer_name"][rows])
    return names


@kernel
def _fill_keys(flows: np.ndarray, keys: np.ndarray) -> None:
    for row in range(len(flows)):
        keys[row] = _key(flows[row])


@kernel
def _count(
    flows: np.ndarray,
    keys: np.ndarray,
    sizes: np.ndarray,
    row: int,
    slots: np.ndarray,
    totals: np.ndarray,
    count: int,
    founders: np.ndarray,
) -> tuple[int, int]:
    """Goes on from `row` until `totals` is full, and gives the row and the count that it reached.

    `founders` gets the row that began each new total.
    """
    before, mask = count, len(slots) - 1
    while row < len(flows) and count < len(totals):
        if row + 16 < len(flows):
            prefetch(slots, _slot(keys[row + 16], mask))
            prefetch(totals, slots[_slot(keys[row + 8], mask)] - 1)
        flow = flows[row]
        asked = flow.about == A_LOOKUP
        if flow.about == A_FLOW or (asked and flow.name):
            key, (service, time, end) = keys[row], _service_and_times(flow)
            slot = _slot(key, mask)
            while slots[slot] and totals[slots[slot] - 1].key != key:
                slot = (slot + 1) & mask
            if not slots[slot]:
                total = totals[count]
                total.key, total.host_hi, total.host_lo = key, flow.host_hi, flow.host_lo
                is_own = flow.host == host_key(flow.host_hi, flow.host_lo, np.int64(flow.site))
                total.machine = np.uint64(0) if is_own else flow.host
                total.peer_hi = np.uint64(ASKED) if asked else flow.peer_hi
                total.peer_lo = (flow.domain or flow.name) if asked else flow.peer_lo
                total.service, total.first, total.last = service, time, end
                total.flows, total.sent, total.received, total.named = 0, -1, -1, flow.name != 0
                total.home = HOST_IS_HOME * flow.home + PEER_IS_HOME * flow.peer_home
                founders[count - before] = row
                slots[slot] = count = count + 1
            total = totals[slots[slot] - 1]
            total.first, total.last = min(total.first, time), max(total.last, end)
            total.flows += not flow.continued
            if flow.sent >= 0 and not asked:
                total.sent = _plus(total.sent, flow.continued, sizes[0, row], flow.sent + flow.sent_headers)
            if flow.received >= 0 and not asked:
                fresh = flow.received + flow.received_headers
                total.received = _plus(total.received, flow.continued, sizes[1, row], fresh)
        row += 1
    return row, count


@inline
def _service_and_times(flow: Any) -> tuple[int, int, int]:
    asked = flow.about == A_LOOKUP
    end = flow.start + (0 if asked else max(flow.duration, 0))  # a lookup's is its TTL
    # What a session adds as it goes on belongs to the hour in which it did so.
    return 0 if asked else flow.service & ~INSIDE, end if flow.continued else flow.start, end


@inline
def _key(flow: Any) -> np.uint64:
    service, time, _ = _service_and_times(flow)
    host = mix(mix(flow.host_hi, flow.host_lo), flow.host)  # each holder of an address apart
    link = mix(mix(host, np.uint64(0) if flow.about == A_LOOKUP else flow.peer), flow.name)
    return mix(link, np.uint64(time // HOUR * INSIDE + service))


@inline
def _slot(key: np.uint64, mask: int) -> Any:
    return np.int64(key >> np.uint64(1)) & mask


@inline
def _plus(total: int, continued: bool, logged: int, fresh: int) -> int:
    """The bytes logged for a session that goes on include those of its earlier rows."""
    return max(total, 0) + (fresh if continued else logged)
