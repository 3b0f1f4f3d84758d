"""Awkward traffic against the usual, through the command, the library and Kafka."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from benchmarks import interfaces
from benchmarks.interfaces import Interface
from benchmarks.measure import Row, report
from benchmarks.service import own_broker
from benchmarks.traffic import HOUR, Usual, ipv4, probes, strangers, usual
from stream_features.flows import SECOND
from stream_features.networks import parse_network

COST = "CPU µs/flow"


def rows(scale: float = 1.0) -> list[Row]:
    traffic, count = usual(scale), round(1_000_000 * scale)
    interfaces.command([traffic.learning, traffic.learned], [traffic.home])  # compiles
    table = [
        *awkward("command", interfaces.command, traffic, count, repeats=3),
        *awkward("library", interfaces.library, traffic, count),
    ]
    with own_broker() as broker:
        return [*table, *awkward("Kafka", partial(interfaces.kafka, broker), traffic, count)]


def awkward(
    through: str, interface: Interface, traffic: Usual, count: int, repeats: int = 1
) -> Iterator[Row]:
    """Each cost is what the flows after the first hour add to the run."""
    normal = None
    home = [traffic.home, "fd00:db8:{}:{}::/64".format(*traffic.home.split("."))]
    for name, learning, learned in _shapes(traffic, count):
        before, after = (
            min((interface(parts, home) for _ in range(repeats)), key=lambda work: work.cpu)
            for parts in ([learning], [learning, learned])
        )
        cost = 1e6 * (after.cpu - before.cpu) / learned.height
        flagged = (after.counters.flagged - before.counters.flagged) / learned.height
        work = f"{through}: {name} ({flagged:.0%} flagged)"
        yield Row(work, cost, COST, "usual", normal, at_most=3 if normal else None)
        normal = normal or cost


def _shapes(traffic: Usual, count: int) -> Iterator[tuple[str, pl.DataFrame, pl.DataFrame]]:
    learning = traffic.learning
    learned = pl.concat(traffic.laps(count, after=learning.height))
    yield f"usual: {traffic.name}", learning, learned

    numbers, begin = np.arange(count), learning["start"][-1]
    home = int(parse_network(traffic.home).network_address)
    in_ten_minutes = pl.Series(begin + numbers * 600 * SECOND // count)
    address = ipv4(np.array([home + 77])).item()
    one = pl.lit(address)
    yield "one very busy host", learning, learned.with_columns(start=in_ten_minutes, host=one)
    yield f"{count:,} quiet hosts", learning, learned.with_columns(host=strangers(numbers))

    yield f"{count:,} links on one host", learning, learned.with_columns(host=one, peer=strangers(numbers))
    yield f"{count:,} hosts on one peer", learning, learned.with_columns(host=strangers(numbers), peer=one)
    in_a_minute = begin + numbers * 60 * SECOND // count
    yield "a target under flood", learning, probes(in_a_minute, strangers(numbers), address, 80)
    # One sensor has both directions between two hosts. Else some flows are copies, which give no event.
    pair = pl.col("host").hash() ^ pl.col("peer").hash()
    sensors = ("sensor-" + (pair % 200).cast(pl.String)).alias("sensor")
    yield "200 sensors", learning.with_columns(sensors), learned.with_columns(sensors)

    groups = pl.col("host", "peer").str.replace(
        r"^(\d+)\.(\d+)\.(\d+)\.(\d+)$", "fd00:db8:$1:$2:a1b2:c3d4:$3:$4"
    )
    yield "IPv6", learning.with_columns(groups), learned.with_columns(groups)

    delays = np.random.default_rng(0).integers(0, 600 * SECOND, count)
    yield "disorder of up to 10 min", learning, learned[np.argsort(learned["start"].to_numpy() + delays)]

    for hosts in (200, max(count // 200, 1)):  # the second fills every place for an incident
        sweeps = probes(in_ten_minutes.to_numpy(), ipv4(home + 1 + numbers % hosts), strangers(numbers), 445)
        yield f"{hosts:,} hosts sweeping", learning, sweeps

    hosts = max(count // 360, 1)  # each asks one peer the same thing every 10 s
    ticks = np.arange(hosts * 720)
    clockwork = probes(
        begin + ticks * HOUR // (hosts * 360), ipv4(home + 1 + ticks % hosts), "192.0.2.1", 443
    )
    yield "identical reference points", clockwork.head(hosts * 360), clockwork.tail(hosts * 360)


if __name__ == "__main__":
    report(rows, __doc__)
