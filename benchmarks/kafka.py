"""The Kafka service, from `flows` to `alerts`, exactly once and after learning, beside two forwarders."""

import asyncio
import gc
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import polars as pl

from benchmarks.measure import Row, report, stolen_time
from benchmarks.service import Bench, Speed, bench, messages, own_broker
from benchmarks.traffic import HOUR, Usual, sliced, strangers, usual
from scripts.kafka_broker import Broker
from tests.support.broker import Service

Next = Callable[[int], list[bytes]]  # that many more messages


@contextmanager
def learned(broker: Broker, traffic: Usual, **options: int) -> Iterator[tuple[Bench, Next]]:
    with bench(broker, [traffic.home], **options) as one:

        def more(count: int) -> list[bytes]:
            values = messages(traffic.laps(count, after=one.sent))
            gc.freeze()  # or the collector would walk this list while flows are due
            return values

        one.backlog(more(traffic.learning.height))
        yield one, more


def forwarder(service: Service, kind: str, count: int) -> float:
    service.create(kind)
    arguments = [kind, service.address, service.topic("flows"), service.topic(kind), str(count)]
    command = [sys.executable, "-m", "benchmarks.kafka_peers", *arguments]
    return float(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=600).stdout)


def stored(broker: Broker, service: Service, kind: str) -> int:
    return sum(file.stat().st_size for file in broker.data.glob(f"{service.topic(kind)}-*/*.log*"))


def rows(scale: float = 1.0) -> list[Row]:
    count, traffic = max(round(600_000 * scale), 20_000), usual(max(scale, 0.1))
    # Trimmed segments stay on disk, so that their bytes can be counted.
    with own_broker({"log.segment.delete.delay.ms": "3600000"}) as broker:
        table = []
        with learned(broker, traffic) as (one, more):
            usual_speed = one.backlog(more(count))
            table += _against_forwarders(one, traffic, usual_speed, count)
            table += _bytes(broker, one)
            table += _half_load(one, more, usual_speed.per_second / 2, seconds=max(60 * scale, 2))
            table += _light_loads(one, more, seconds=max(10 * scale, 2))
        table += _many_hosts(broker, traffic, round(1_000_000 * scale), seconds=max(60 * scale, 2))
        with learned(broker, traffic, partitions=48) as (wide, more):
            ours, theirs = wide.backlog(more(count)).per_cpu_second, usual_speed.per_cpu_second
            table.append(
                Row("Kafka, 48 input partitions", ours, "flows/CPU-s", "one", theirs, at_least=1 / 3)
            )
        with learned(broker, traffic, workers=2, shards=1) as (apart, more):
            table.append(Row("Kafka, the router alone", apart.router_alone(more(count)), "flows/CPU-s"))
        return [*table, *_two_workers(broker, traffic, count)]


def _many_hosts(broker: Broker, traffic: Usual, hosts: int, seconds: float) -> Iterator[Row]:
    """They take turns, each every 20 minutes, so that all stay in memory."""
    with learned(broker, traffic) as (one, _):

        def more(count: int) -> list[bytes]:
            turns = one.sent - traffic.learning.height + np.arange(count)
            flows = pl.concat(traffic.laps(count, after=one.sent)).with_columns(
                start=traffic.learning["start"][-1] + turns * (HOUR // 3 // hosts),
                host=strangers(turns % hosts),
            )
            values = messages(sliced([flows]))
            gc.freeze()
            return values

        speed = one.backlog(more(hosts))
        yield Row("Kafka, hosts in memory", one.scored(one.sent).hosts, "hosts", at_least=hosts)
        yield Row("  full load", speed.per_second, "flows/s")
        yield from _half_load(one, more, speed.per_second / 2, seconds)


def _two_workers(broker: Broker, traffic: Usual, count: int) -> Iterator[Row]:
    speeds = []
    for workers in (1, 2):
        with learned(broker, traffic, workers=workers, threads=1) as (several, more):
            speeds.append(several.backlog(more(count)))
    one, two = speeds
    yield Row("Kafka, two workers of one thread", two.per_second, "flows/s", "one", one.per_second)
    yield Row("  for their own CPU", two.per_cpu_second, "flows/CPU-s", "one", one.per_cpu_second)
    yield Row("  cores that they got", two.per_second / two.per_cpu_second, "cores")


def _against_forwarders(one: Bench, traffic: Usual, speed: Speed, count: int) -> Iterator[Row]:
    work, ours = f"Kafka to Kafka, exactly once, {traffic.name}", speed.per_cpu_second
    faust = forwarder(one.service, "faust", max(count // 12, 10_000))
    yield Row(work, ours, "flows/CPU-s", "faust agent, forwarding only", faust, at_least=12)
    bare = forwarder(one.service, "aiokafka", one.sent)
    yield Row(work, ours, "flows/CPU-s", "bare aiokafka loop, forwarding only", bare)
    yield Row("Kafka, full load on one worker", speed.per_second, "flows/s")


def _bytes(broker: Broker, one: Bench) -> Iterator[Row]:
    kinds = {"input, uncompressed": ["flows"], "alerts": ["alerts"], "routed": ["routed"]}
    for name, parts in (kinds | {"snapshots and shares": ["snapshots", "shares"]}).items():
        size = sum(stored(broker, one.service, kind) for kind in parts)
        yield Row(f"Kafka, written to the broker: {name}", size / one.sent, "B/flow")


def _half_load(one: Bench, more: Next, rate: float, seconds: float) -> Iterator[Row]:
    """A broker that has just started takes much of the cores to compile itself, so that time stands apart."""
    early = round(rate * seconds / 3)
    values = more(early + round(rate * seconds))
    with stolen_time(stolen := []):
        first, waits = np.split(asyncio.run(one.latencies(rate, values)), [early])
    yield Row(f"Kafka, the first {seconds / 3:.0f} s at half load: p99", float(np.quantile(first, 0.99)), "s")
    yield Row("Kafka, flow to alert at half load: median", float(np.median(waits)), "s")
    yield Row("Kafka, flow to alert at half load: p99", float(np.quantile(waits, 0.99)), "s", at_most=0.5)
    yield from stolen


def _light_loads(one: Bench, more: Next, seconds: float) -> Iterator[Row]:
    cpu, values = one.cpu_seconds(), more(round(2 * seconds))
    waits = asyncio.run(one.latencies(4, values))
    yield Row("Kafka, one message a poll: median wait", float(np.median(waits)), "s")
    yield Row("Kafka, one message a poll: CPU", 1000 * (one.cpu_seconds() - cpu) / len(values), "ms each")

    time.sleep(2)  # for the group's offsets and the status
    cpu = one.cpu_seconds()
    time.sleep(seconds)
    yield Row("Kafka, idle worker", 100 * (one.cpu_seconds() - cpu) / seconds, "% of a core", at_most=2)


if __name__ == "__main__":
    report(rows, __doc__)
