"""A Kafka service on its own broker, which needs Java. CPU and memory are the workers' (Linux only)."""

import asyncio
import os
import re
import signal
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
import polars as pl
from aiokafka import TopicPartition

from detector.kafka.client.reader import Cursor, Reader
from detector.kafka.client.topics import Topics
from detector.kafka.service.checkpoint import Checkpoints
from detector.kafka.tools.replay import Sender
from detector.records.status import Counters, total
from scripts.kafka_broker import Broker
from stream_features.formats import flow_batch, write_records
from tests.support.broker import Service, Worker

_TICK = 0.02  # seconds between two sends, and between two looks at the output; both add to a latency
_A_REQUEST = 24_000


@dataclass(frozen=True)
class Speed:
    per_cpu_second: float
    per_second: float


class Named(msgspec.Struct):
    id: str


def messages(batches: Iterable[pl.DataFrame]) -> list[bytes]:
    return [
        value for flows in batches for value in write_records(flow_batch(flows)).cast(pl.Binary).to_list()
    ]


class Bench:
    def __init__(self, service: Service, workers: list[Worker]) -> None:
        self.service, self._workers = service, workers
        self._kafka = service.settings.kafka
        self.sent = 0

    def cpu_seconds(self, workers: list[Worker] | None = None) -> float:
        pids = [worker.process.pid for worker in workers or self._workers]
        stats = [Path(f"/proc/{pid}/stat").read_text().split() for pid in pids]
        return sum(int(stat[13]) + int(stat[14]) for stat in stats) / os.sysconf("SC_CLK_TCK")

    def peak_mib(self) -> float:
        statuses = "".join(Path(f"/proc/{worker.process.pid}/status").read_text() for worker in self._workers)
        return sum(map(int, re.findall(r"VmHWM:\s*(\d+)", statuses))) / 1024

    def send(self, values: list[bytes]) -> None:
        async def run() -> None:
            async with self._sender() as sender:
                for first in range(0, len(values), _A_REQUEST):
                    await sender.send(values[first : first + _A_REQUEST])

        asyncio.run(run())

    def scored(self, flows: int) -> Counters:
        """Waits until at least that many are."""
        return asyncio.run(self._scored(flows))

    def backlog(self, values: list[bytes]) -> Speed:
        """The workers are frozen while the flows are sent, so that the sender takes nothing from them."""
        self._signal(signal.SIGSTOP)
        self.send(values)
        cpu, began = self.cpu_seconds(), time.perf_counter()
        self._signal(signal.SIGCONT)
        self.scored(self.sent)
        return Speed(len(values) / (self.cpu_seconds() - cpu), len(values) / (time.perf_counter() - began))

    def router_alone(self, values: list[bytes]) -> float:
        """Flows for each CPU-second of the one worker that holds no shard."""
        (router,) = (one for one in self._workers if "rhowatch_hosts{" not in one.get("/metrics"))
        before = self.cpu_seconds([router])
        self.backlog(values)
        return len(values) / (self.cpu_seconds([router]) - before)

    async def latencies(self, rate: float, values: list[bytes]) -> np.ndarray:
        """Seconds from when each flow is due to be sent until a read_committed consumer may read its event.

        The events are read only afterwards, since a reader would take its CPU from the service.
        """
        first, count = self.sent, len(values)
        async with Reader.open(self._kafka) as reader:
            alerts = TopicPartition(self._kafka.alerts_topic, 0)
            await reader.client.set_topics([alerts.topic])
            cursor, committed = Cursor(alerts, await reader.end(alerts)), []

            async def watch() -> None:
                while True:
                    committed.append((await reader.end(alerts), time.perf_counter()))
                    await asyncio.sleep(_TICK)

            watching = asyncio.create_task(watch())
            async with self._sender() as sender:
                began = time.perf_counter()
                while sender.sent < count:
                    await sender.send(values[sender.sent : int((time.perf_counter() - began) * rate) + 1])
                    await asyncio.sleep(_TICK)
            await self._scored(self.sent)
            await asyncio.sleep(1)
            watching.cancel()
            decode = msgspec.json.Decoder(Named).decode
            events = [
                (r.offset, int(decode(r.value).id.split(":")[2])) async for _, r in reader.drain([cursor])
            ]
        assert len(events) == count
        (ends, moments), (offsets, flows) = np.array(committed).T, np.array(events).T
        return moments[np.searchsorted(ends, offsets, side="right")] - (began + (flows - first) / rate)

    def _signal(self, number: int) -> None:
        for worker in self._workers:
            worker.process.send_signal(number)

    @asynccontextmanager
    async def _sender(self) -> AsyncIterator[Sender]:
        plain = self._kafka.model_copy(update={"compression": "none"})
        async with Sender.open(plain, plain.inputs[0]) as sender:
            yield sender
            self.sent += sender.sent

    async def _scored(self, flows: int) -> Counters:
        shards = list(range(self.service.settings.detection.shards))
        async with Reader.open(self._kafka) as reader, asyncio.timeout(600):
            checkpoints = Checkpoints(reader, Topics(self._kafka), shards)
            while (
                sums := total(one.counters for one in (await checkpoints.read())[1].values())
            ).flows < flows:
                await asyncio.sleep(0.05)
            return sums


@contextmanager
def own_broker(properties: dict[str, str] | None = None) -> Iterator[Broker]:
    with (
        TemporaryDirectory() as folder,
        Broker(Path(folder), properties=properties, java_options=["-Xmx1g"]) as broker,
    ):
        yield broker


@contextmanager
def bench(
    broker: Broker, home: Sequence[str], workers: int = 1, shards: int = 8, **kafka: object
) -> Iterator[Bench]:
    with TemporaryDirectory() as folder:
        service = Service(broker.address, Path(folder))
        service.configure(
            detection={"home": list(home), "shards": shards, "memory_mb": 2048},
            kafka={"session_timeout": 60, **kafka},
            history=None,  # only names the console's copy, and the first release would refuse it
        )
        try:
            if workers > shards:
                started = [service.start_worker() for _ in range(workers)]
            else:
                started = service.start_workers(workers)
            yield Bench(service, started)
        finally:
            for worker in service.workers:
                worker.kill()
            mine = [name for name in service.admin(lambda admin: admin.list_topics()) if service.name in name]
            service.admin(lambda admin: admin.delete_topics(mine))
