"""Stores a running service's topics in a file, and puts them back at the same offsets.

`python -m tests.stored.topics tests/stored/NAME/topics.msgpack`, once for each new format version.
"""

import asyncio
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from aiokafka import TopicPartition

from detector.kafka.client import topics
from detector.kafka.client.reader import Cursor, Reader
from detector.kafka.client.writer import Writer
from detector.kafka.tools import link
from detector.records.commands import Suppress, Verdict
from tests.stored.make import SETTINGS, lines
from tests.support.broker import Service, new_broker, wait_until
from tests.support.engine import HOST, OTHER, calm, sweep


def stored_service(address, folder, name):
    service = Service(address, folder, f"stored-{name}")
    service.configure(detection=SETTINGS)
    return service


async def dump(settings):
    """Each partition's name, number, start, end and records. The input and outputs are left empty."""
    async with Reader.open(settings.kafka) as reader:
        needs, stored = topics.needs(settings), []
        await topics.prepare(reader, settings.kafka, needs)
        for need in needs:
            for partition in reader.partitions(need.name):
                cursors = [Cursor(partition, lenient=True)] if need.internal else []
                records = [(r.offset, r.key, r.value) async for _, r in reader.drain(cursors)]
                end = await reader.end(partition)
                start = (await reader.starts([partition]))[partition] if need.internal else end
                stored.append((*partition, start, end, records))
        return msgspec.msgpack.encode(stored)


async def load(settings, content):
    kafka = settings.kafka
    async with Reader.open(kafka) as reader:
        await topics.prepare(reader, kafka, topics.needs(settings))
        async with Writer.open(kafka, "load", topics.Topics(kafka).checkpoint(None)) as writer:
            for topic, number, start, end, records in msgspec.msgpack.decode(content):
                partition, outbox = TopicPartition(topic, number), writer.outbox()
                kept = {offset: (value, key) for offset, key, value in records}
                # An offset with no record is where a transaction ended.
                for offset in range(end):
                    if offset < start or offset in kept:
                        outbox.add(partition, *kept.get(offset, (b"",)))
                    else:
                        await writer.commit(outbox)
                        outbox = writer.outbox()
                if outbox._batches:
                    await writer.commit(outbox)
                await reader.trim({partition: start})


def make(file):
    """The second worker is killed, so that each shard has a snapshot and a log to replay."""
    with TemporaryDirectory() as name, new_broker(Path(name)) as broker:
        service = stored_service(broker.address, Path(name), file.parent.name)
        flows = lines(calm(0, 65, hosts=4), sweep(61, count=200)).splitlines()
        worker = service.start_worker()
        service.send(flows[:-100])
        incident = service.read_json("incidents", 1)[0]["id"]
        worker.stop()
        worker = service.start_worker()
        service.send(flows[-100:])
        service.read("alerts", len(flows))
        for command in (
            Suppress(id="rule", host=OTHER, comment="our scanner"),
            Verdict(id="word", verdict="threat", incident=incident, host=HOST, comment="confirmed"),
        ):
            asyncio.run(link.send(service.settings, command))
        wait_until(lambda: b'"verdict":"threat"' in service.read("changes")[-1].value, "the verdict")
        worker.kill()
        file.write_bytes(asyncio.run(dump(service.settings)))


if __name__ == "__main__":
    make(Path(sys.argv[1]))
