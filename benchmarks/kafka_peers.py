"""Two programs that only forward a topic. Each prints its messages per CPU-second, start-up aside.

python -m benchmarks.kafka_peers faust|aiokafka BROKERS SOURCE TARGET COUNT
"""

import asyncio
import os
import sys
import tempfile
import time

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer


class Meter:
    """Counts from the first tenth on, and ends the process at the last message."""

    def __init__(self, count: int) -> None:
        self._count, self._seen = count, 0
        self._began: tuple[int, float] | None = None

    def add(self, messages: int) -> None:
        self._seen += messages
        if self._began and self._seen >= self._count:
            print((self._seen - self._began[0]) / (time.process_time() - self._began[1]), flush=True)
            os._exit(0)
        if not self._began and self._seen >= self._count // 10:
            self._began = self._seen, time.process_time()


async def faust_agent(brokers: str, source: str, target: str, meter: Meter) -> None:
    """At least once, with raw bytes and no web server: the least that faust can do."""
    import aiokafka.util
    import faust

    # faust 0.15.3 imports this name, which aiokafka 0.15 dropped. It calls it only for a fixed api_version.
    vars(aiokafka.util).setdefault("parse_kafka_version", None)

    with tempfile.TemporaryDirectory() as folder:
        app = faust.App(
            target,
            broker=f"kafka://{brokers}",
            datadir=folder,
            web_enabled=False,
            value_serializer="raw",
            producer_linger=0.05,
            producer_max_batch_size=2**19,
            stream_recovery_delay=0,
        )
        out = app.topic(target)

        @app.agent(app.topic(source))
        async def forward(stream: faust.StreamT) -> None:
            async for value in stream:
                await out.send(value=value)
                meter.add(1)

        app.finalize()
        await app.start()
        await asyncio.Event().wait()


async def aiokafka_loop(brokers: str, source: str, target: str, meter: Meter) -> None:
    """Exactly once, compressed, in the largest batches: the floor for a service on aiokafka's clients."""
    reading = {"auto_offset_reset": "earliest", "max_partition_fetch_bytes": 2**21}
    writing = {"transactional_id": target, "max_batch_size": 1_000_000, "compression_type": "snappy"}
    async with (
        AIOKafkaConsumer(source, bootstrap_servers=brokers, **reading) as consumer,
        AIOKafkaProducer(bootstrap_servers=brokers, **writing) as producer,
    ):
        while True:
            for partition, records in (await consumer.getmany(timeout_ms=1000)).items():
                async with producer.transaction():
                    batches = [producer.create_batch()]
                    for record in records:
                        while not batches[-1].append(timestamp=None, key=None, value=record.value):
                            batches.append(producer.create_batch())
                    await asyncio.gather(
                        *[await producer.send_batch(b, target, partition=0) for b in batches]
                    )
                    await producer.send_offsets_to_transaction({partition: records[-1].offset + 1}, target)
                meter.add(len(records))


if __name__ == "__main__":
    kind, *arguments, count = sys.argv[1:]
    asyncio.run({"faust": faust_agent, "aiokafka": aiokafka_loop}[kind](*arguments, Meter(int(count))))
