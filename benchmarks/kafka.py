"""The Kafka service, from `flows` to `alerts`, exactly once and after learning, beside two forwarders.

Starts its own broker, which needs Java and shares the machine. CPU time is the workers' (Linux only).
"""

import asyncio
import gc
import os
import signal
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
import polars as pl
from aiokafka import TopicPartition

from benchmarks.measure import Row, report
from benchmarks.traffic import usual
from detector.config import Settings
from detector.kafka.checkpoint import Checkpoints
from detector.kafka.reader import Cursor, Reader
from detector.kafka.replay import Sender
from detector.kafka.topics import Topics
from scripts.kafka_broker import Broker
from stream_features.formats import flow_batch, write_records
from tests.support.broker import Service, Worker


@dataclass(frozen=True)
class Traffic:
    name: str
    home: str
    learning: list[bytes]
    learned: list[bytes]


@dataclass(frozen=True)
class Speed:
    per_cpu_second: float
    per_second: float


class Named(msgspec.Struct):
    id: str


class Bench:
    """A service that has finished learning."""

    def __init__(self, service: Service, workers: list[Worker], traffic: Traffic) -> None:
        self.service, self._workers, self._traffic = service, workers, traffic
        self._settings: Settings = service.settings
        self.sent = 0
        asyncio.run(self._send(traffic.learning))
        asyncio.run(self._scored())

    def cpu_seconds(self, workers: list[Worker] | None = None) -> float:
        pids = [worker.process.pid for worker in workers or self._workers]
        stats = [Path(f"/proc/{pid}/stat").read_text().split() for pid in pids]
        return sum(int(stat[13]) + int(stat[14]) for stat in stats) / os.sysconf("SC_CLK_TCK")

    def backlog(self, count: int) -> Speed:
        """The workers are frozen while the flows are sent, so that the sender takes nothing from them."""
        self._signal(signal.SIGSTOP)
        asyncio.run(self._send(self._next(count)))
        cpu, began = self.cpu_seconds(), time.perf_counter()
        self._signal(signal.SIGCONT)
        asyncio.run(self._scored())
        return Speed(count / (self.cpu_seconds() - cpu), count / (time.perf_counter() - began))

    def router_alone(self, count: int) -> float:
        """Flows for each CPU-second of the one worker that holds no shard."""
        (router,) = (one for one in self._workers if "rhowatch_hosts{" not in one.get("/metrics"))
        before = self.cpu_seconds([router])
        self.backlog(count)
        return count / (self.cpu_seconds([router]) - before)

    async def latencies(self, rate: float, count: int) -> np.ndarray:
        """Seconds from when each flow is due to be sent until a read_committed consumer may read its event.

        The events are read only afterwards, since a reader would take its CPU from the service.
        """
        first, values = self.sent, self._next(count)
        async with Reader.open(self._settings.kafka) as reader:
            alerts = TopicPartition(self._settings.kafka.alerts_topic, 0)
            await reader.client.set_topics([alerts.topic])
            cursor, committed = Cursor(alerts, await reader.end(alerts)), []

            async def watch() -> None:
                while True:
                    committed.append((await reader.end(alerts), time.perf_counter()))
                    await asyncio.sleep(0.01)

            watching = asyncio.create_task(watch())
            async with self._sender() as sender:
                began = time.perf_counter()
                while sender.sent < count:
                    await sender.send(values[sender.sent : int((time.perf_counter() - began) * rate) + 1])
                    await asyncio.sleep(0.01)
            await self._scored()
            await asyncio.sleep(1)
            watching.cancel()
            decode = msgspec.json.Decoder(Named).decode
            events = [
                (r.offset, int(decode(r.value).id.split(":")[2])) async for _, r in reader.drain([cursor])
            ]
        assert len(events) == count
        (ends, moments), (offsets, flows) = np.array(committed).T, np.array(events).T
        return moments[np.searchsorted(ends, offsets, side="right")] - (began + (flows - first) / rate)

    def _next(self, count: int) -> list[bytes]:
        return self._traffic.learned[self.sent - len(self._traffic.learning) :][:count]

    def _signal(self, number: int) -> None:
        for worker in self._workers:
            worker.process.send_signal(number)

    @asynccontextmanager
    async def _sender(self) -> AsyncIterator[Sender]:
        plain = self._settings.kafka.model_copy(update={"compression": "none"})
        async with Sender.open(plain, plain.inputs[0]) as sender:
            yield sender
            self.sent += sender.sent

    async def _send(self, values: list[bytes]) -> None:
        async with self._sender() as sender:
            for first in range(0, len(values), 24_000):
                await sender.send(values[first : first + 24_000])

    async def _scored(self) -> None:
        topics, shards = Topics(self._settings.kafka), range(self._settings.detection.shards)
        async with Reader.open(self._settings.kafka) as reader, asyncio.timeout(600):
            checkpoints = Checkpoints(reader, topics, list(shards))
            while sum(shard.counters.flows for shard in (await checkpoints.read())[1].values()) < self.sent:
                await asyncio.sleep(0.05)


@contextmanager
def bench(
    broker: Broker, traffic: Traffic, workers: int = 1, partitions: int = 1, shards: int = 8, **kafka: object
) -> Iterator[Bench]:
    with TemporaryDirectory() as folder:
        service = Service(broker.address, Path(folder))
        service.configure(
            detection={"home": [traffic.home], "shards": shards, "memory_mb": 2048},
            kafka={"partitions": partitions, "session_timeout": 60, **kafka},
        )
        try:
            if workers > shards:
                started = [service.start_worker() for _ in range(workers)]
            else:
                started = service.start_workers(workers)
            yield Bench(service, started, traffic)
        finally:
            for worker in service.workers:
                worker.kill()
            mine = [name for name in service.admin(lambda admin: admin.list_topics()) if service.name in name]
            service.admin(lambda admin: admin.delete_topics(mine))


def forwarder(service: Service, kind: str, count: int) -> float:
    service.create(kind)
    arguments = [kind, service.address, service.topic("flows"), service.topic(kind), str(count)]
    command = [sys.executable, "-m", "benchmarks.kafka_peers", *arguments]
    return float(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=600).stdout)


def stored(broker: Broker, service: Service, kind: str) -> int:
    return sum(file.stat().st_size for file in broker.data.glob(f"{service.topic(kind)}-*/*.log*"))


def rows(scale: float = 1.0) -> list[Row]:
    count = max(round(600_000 * scale), 20_000)
    source = usual(max(scale, 0.1))
    laps = source.laps(source.learning.height + 2 * count + 100)
    values = [value for lap in laps for value in write_records(flow_batch(lap)).cast(pl.Binary).to_list()]
    traffic = Traffic(
        source.name, source.home, values[: source.learning.height], values[source.learning.height :]
    )
    gc.freeze()  # or the collector would walk these lists while flows are due
    # Trimmed segments stay on disk, so that their bytes can be counted.
    kept = {"log.segment.delete.delay.ms": "3600000"}
    with (
        TemporaryDirectory() as folder,
        Broker(Path(folder), properties=kept, java_options=["-Xmx1g"]) as broker,
    ):
        table = []
        with bench(broker, traffic) as one:
            usual_speed = one.backlog(count)
            table += _against_forwarders(one, traffic, usual_speed, count)
            table += _bytes(broker, one)
            table += _light_loads(one, usual_speed, count, seconds=max(10 * scale, 2))
        with bench(broker, traffic, partitions=48) as wide:
            ours, theirs = wide.backlog(count).per_cpu_second, usual_speed.per_cpu_second
            table.append(
                Row("Kafka, 48 input partitions", ours, "flows/CPU-s", "one", theirs, at_least=1 / 3)
            )
        with bench(broker, traffic, workers=2, shards=1) as apart:
            table.append(Row("Kafka, the router alone", apart.router_alone(count), "flows/CPU-s"))
        speeds = []
        for workers in (1, 2):
            with bench(broker, traffic, workers, threads=1) as several:
                speeds.append(several.backlog(count).per_second)
        return [*table, Row("Kafka, two workers of one thread", speeds[1], "flows/s", "one", speeds[0])]


def _against_forwarders(one: Bench, traffic: Traffic, speed: Speed, count: int) -> Iterator[Row]:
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


def _light_loads(one: Bench, full: Speed, count: int, seconds: float) -> Iterator[Row]:
    rate = full.per_second / 2
    waits = asyncio.run(one.latencies(rate, min(round(rate * seconds), count)))
    yield Row("Kafka, flow to alert at half load: median", float(np.median(waits)), "s")
    yield Row("Kafka, flow to alert at half load: p99", float(np.quantile(waits, 0.99)), "s", at_most=0.5)

    cpu, messages = one.cpu_seconds(), round(2 * seconds)
    waits = asyncio.run(one.latencies(4, messages))
    yield Row("Kafka, one message a poll: median wait", float(np.median(waits)), "s")
    yield Row("Kafka, one message a poll: CPU", 1000 * (one.cpu_seconds() - cpu) / messages, "ms each")

    time.sleep(2)  # for the group's offsets and the status
    cpu = one.cpu_seconds()
    time.sleep(seconds)
    yield Row("Kafka, idle worker", 100 * (one.cpu_seconds() - cpu) / seconds, "% of a core", at_most=2)


if __name__ == "__main__":
    report(rows, __doc__)
