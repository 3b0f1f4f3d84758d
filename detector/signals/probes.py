"""Scanning from outside never stops, so its probes are counted for one roll-up a week.

A probe is an unanswered or refused flow from an outside host to a home one. A scanner that stands out from
the rest still gets an incident of its own, unless it comes in a wave. The flows of a flood are no probes.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from detector.config.detection import DetectionSettings
from detector.records.incident import Count, Reason, incident_id
from detector.signals.base import DAY, EPOCH, Context, Signal, Stage, Stored
from detector.signals.batch import Batch
from detector.signals.finding import NETWORK, Finding, Host
from stream_features.flows import REFUSED, SECOND
from stream_features.kernels import brief_kernel, inline, record
from stream_features.networks import address_text
from stream_features.packing import IN_ATTACK
from stream_features.table import Table, clear, find, insert, keyed, new_table, room, size, used_rows

_PROBER = keyed(hi="u8", lo="u8", probes="i8", began="i8")
# `told` is the total in the roll-up. `attacked` is the clock at the last flow of a flood.
_TOTAL = record(probes="i8", first="i8", last="i8", told="i8", attacked="i8")
_ONSET = 30 * SECOND  # for how long a flood may pass for probes
_PROBERS = 8192  # counted by one shard in an epoch
_SHARED = 16
_REMEMBERED = 256
_SHOWN = 8
_FEWEST_PROBES = 200
_FEWEST_SCANNERS = 20
PERIOD = 7 * DAY


class Tally(Struct, frozen=True):
    total: int = 0
    first: int = 0
    last: int = 0
    heaviest: list[tuple[int, int, int]] = []  # probes at least, then the address's halves
    since: int = 0  # by the clock


class Probes(Signal):
    name = "probes"
    memory = 0
    Summary = Known = Tally

    def __init__(self, detection: DetectionSettings, shard: int, budget: int) -> None:
        super().__init__(detection, shard, budget)
        self._probers = new_table(_PROBER, _PROBERS)
        self._totals = np.zeros(1, _TOTAL)

    def stored(self) -> Stored:
        return {"totals": self._totals, "probers": self._probers}

    def update(self, batch: Batch, rows: np.ndarray, context: Context) -> Iterable[tuple[int, Finding]]:
        _count(self._probers, self._totals, batch.records, rows)
        return ()

    def end_epoch(self, clock: int, held: np.ndarray, context: Context) -> tuple[Any, Iterable[Finding]]:
        total, first, last, told, attacked = self._totals[0].item()
        known, findings = context.known, []
        if (
            self.shard == NETWORK % self.detection.shards
            and not context.stage.learning
            and known.total != told
            and known.total >= _FEWEST_PROBES
            and len(known.heaviest) >= _FEWEST_SCANNERS
        ):
            findings, told = [_roll_up(known)], known.total
        self._totals[0] = 0, 0, 0, told, attacked
        if not size(self._probers):
            return None, findings
        probers = used_rows(self._probers)[1:]
        probers = probers.take(np.argsort(-probers["probes"], kind="stable")[:_SHARED])
        clear(self._probers)
        heaviest = [(count, hi, lo) for _, _, hi, lo, count, _ in probers.tolist() if count]
        return Tally(total, first, last, heaviest) if total else None, findings

    def forget(self) -> None:
        """A count is not learned."""

    @classmethod
    def merge(
        cls, known: Tally, summaries: Sequence[Tally], clock: int, stage: Stage, detection: DetectionSettings
    ) -> Tally:
        if not known.total or clock - known.since >= PERIOD:
            known = Tally(since=clock)
        if not summaries:
            return known
        counts = {(hi, lo): probes for probes, hi, lo in known.heaviest}
        for part in summaries:
            for probes, hi, lo in part.heaviest:
                counts[hi, lo] = counts.get((hi, lo), 0) + probes
        return Tally(
            known.total + sum(part.total for part in summaries),
            known.first or min(part.first for part in summaries),
            max(known.last, *(part.last for part in summaries)),
            sorted(((probes, *address) for address, probes in counts.items()), reverse=True)[:_REMEMBERED],
            known.since,
        )

    @classmethod
    def rebased(cls, known: Tally, imported: Tally, clock_shift: int, detection: DetectionSettings) -> Tally:
        return known


@brief_kernel
def _count(table: Table, totals: np.ndarray, flows: np.ndarray, rows: np.ndarray) -> None:
    total = totals[0]
    for index in rows:
        flow = flows[index]
        if flow.outcome < REFUSED or not flow.peer_home or flow.home or flow.interim:
            continue
        if flow.crowd == IN_ATTACK:
            if not total.attacked or flow.clock > total.attacked + 2 * _ONSET:
                _take_back(table, total, flow.clock - _ONSET)
            total.attacked = flow.clock + 1
        else:
            total.first = total.first if total.probes else flow.now
            total.last = flow.now
            total.probes += 1
            row = find(table, flow.host)
            if row or room(table):
                prober = table.rows[row or insert(table, flow.host)]
                prober.hi, prober.lo = flow.host_hi, flow.host_lo
                prober.began = prober.began if row else flow.clock
                prober.probes += 1


@inline
def _take_back(table: Table, total: Any, since: int) -> None:
    """The sources that came just before a flood was known are taken to be its own."""
    for row in range(1, table.meta[0].used):
        prober = table.rows[row]
        if prober.began >= since:
            total.probes, prober.probes = total.probes - prober.probes, 0


def _roll_up(tally: Tally) -> Finding:
    top = [Count(name=address_text(hi, lo), flows=count) for count, hi, lo in tally.heaviest[:_SHOWN]]
    others = " and ".join(f"{count.name} ({count.flows:,})" for count in top[1:3])
    part = f"at least {top[0].flows:,} of {tally.total:,}"
    reason = Reason(
        kind="background_scan",
        text=f"sent {part} failed probes from outside, ahead of {others}",
        view="host",
        window=float(max((tally.last - tally.first) // SECOND, 1)),
        proto=None,
        port=None,
        share=1,
        measures=[],
    )
    return Finding(
        host=Host(NETWORK, top[0].name, None, False),
        topic=0,
        alone=incident_id("scanning", tally.first),
        weight=0,
        until=tally.since + PERIOD + 2 * EPOCH,  # the count is known two epochs late
        reasons=[reason],
        first_seen=tally.first,
        last_seen=tally.last,
        flows=tally.total,
        peers=top,
    )
