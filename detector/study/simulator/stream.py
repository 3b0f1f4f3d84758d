"""Streams of flow batches: the office's own, with attacks laid over it, and in a sensor's order."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from math import ceil

import numpy as np
import polars as pl

from detector.study.simulator import lookalikes, people, servers
from detector.study.simulator.attacks import Attack
from detector.study.simulator.batch import to_batch, twin_bits
from detector.study.simulator.columns import HOUR, FlowColumns, join, microseconds
from detector.study.simulator.office import Office
from detector.study.simulator.rhythm import Day, Hour
from stream_features.flows import SECOND

_END = pl.col("start") + pl.col("duration").fill_null(0)


def simulate(
    seed: int,
    hosts: int = 100,
    start: datetime = datetime(2026, 3, 2),  # a Monday
    hours: float = 24,
    attacks: Sequence[Attack] = (),
) -> Iterator[pl.DataFrame]:
    """An office's flows in order of start, about an hour a batch. `label` is null, or the attack's kind.

    The office keeps the hours of `start`'s zone. Its flows depend on the seed, the number of hosts and the
    time alone, so two stretches of the same office fit together, and attacks change none of them.
    """
    begin = microseconds(start)
    end = begin + round(hours * HOUR * SECOND)
    ahead = (start.utcoffset() or timedelta()) // timedelta(microseconds=1)
    hostile = [attack.flows(seed).filter(pl.col("start").is_between(begin, end - 1)) for attack in attacks]
    return overlay(_office_flows(Office(seed, hosts), begin, end, ahead), hostile)


def overlay(batches: Iterable[pl.DataFrame], extra: Sequence[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Puts each extra flow before the first flow that starts later. The others keep their order."""
    if not extra:
        yield from batches
        return
    waiting = pl.concat(extra).sort("start", maintain_order=True)
    for flows in batches:
        reached = flows["start"].cum_max().to_numpy()
        place = np.searchsorted(reached, waiting["start"].to_numpy(), side="right")
        due = int(np.searchsorted(place, flows.height))
        order = np.insert(np.arange(flows.height), place[:due], flows.height + np.arange(due))
        yield pl.concat([flows, waiting[:due]])[order] if due else flows
        waiting = waiting[due:]
    if waiting.height:
        yield waiting


def in_end_order(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Flows that come in order of start, as a sensor would log them: each when it ends."""
    running = None
    for flows in batches:
        if flows.height:
            now = flows["start"].max()
            held = (flows if running is None else pl.concat([running, flows])).sort(_END, maintain_order=True)
            running = held.filter(_END.gt(now))
            yield held.filter(_END.le(now))
    if running is not None and running.height:
        yield running


def _office_flows(office: Office, begin: int, end: int, ahead: int) -> Iterator[pl.DataFrame]:
    first, beyond = (begin + ahead) // (HOUR * SECOND), ceil((end + ahead) / (HOUR * SECOND))
    running_on: list[FlowColumns] = []
    # Nothing begins a flow more than two hours after its own hour.
    for number in range(first - 2, beyond):
        hour = Hour(Day(office, number // 24), number)
        drafts = join([*running_on, _begun_in(hour)])
        later = drafts.start >= hour.begin + HOUR
        running_on = [drafts.where(later)]
        if number >= first:
            now = drafts.where(np.flatnonzero(~later)[np.argsort(drafts.start[~later], kind="stable")])
            hosts, peers = twin_bits(now.host, now.ipv6), twin_bits(now.peer, now.ipv6)
            flows = to_batch(hour.rng, now, hosts, peers, f"sim:{number}", -ahead)
            flows = flows.filter(pl.col("start").is_between(begin, end - 1))
            if flows.height:
                yield flows


def _begun_in(hour: Hour) -> FlowColumns:
    asked = join(flows for activity in people.ACTIVITIES for flows in activity(hour))
    parts = [asked]
    if len(hour.office.servers):
        parts += servers.knock_on(hour, asked)
        parts += (flows for activity in servers.ACTIVITIES for flows in activity(hour))
    everything = join([*parts, *(flows for activity in lookalikes.ACTIVITIES for flows in activity(hour))])
    return everything.where(everything.host != everything.peer)  # a sensor does not see those
