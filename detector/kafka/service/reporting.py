"""The chores that need every role's checkpoint. They fall to the worker that holds shard 0."""

import asyncio
import time

import msgspec
from aiokafka import TopicPartition

from detector.engine.router import input_status
from detector.kafka.client.writer import Outbox, open_producer
from detector.kafka.service.checkpoint import Checkpoints, RouterCheckpoint
from detector.kafka.service.context import Context
from detector.kafka.service.networks import Networks
from detector.records.status import EngineStatus, total

_EVERY = 1  # seconds
_HEARTBEAT = 10  # an unchanged status is repeated, so that readers can tell idle from dead
_KEPT = 30  # statuses


async def report_status(context: Context, networks: Networks) -> None:
    """Publishes the service's status, and trims the shares."""
    reader, shard_count = context.reader, context.settings.detection.shards
    checkpoints = Checkpoints(reader, context.topics, [None, *range(shard_count)])
    partition = TopicPartition(context.topics.status, 0)
    published, published_at, count = None, 0.0, 0
    async with open_producer(context.settings.kafka) as producer:
        while True:
            router, shards = await checkpoints.read()
            baseline = await networks.status()
            if not (router and len(shards) == shard_count and baseline):
                await asyncio.sleep(0.5)
                continue
            await networks.trim(min(shard.snapshot.epoch for shard in shards.values()))
            unscored = max(router.flows - sum(shard.counters.flows for shard in shards.values()), 0)
            sensors, waiting = input_status(router.state)
            status = EngineStatus(
                sensors=sensors,
                waiting=waiting,
                baseline=baseline,
                counters=total(shard.counters for shard in shards.values()),
                skipped=router.skipped,
                rejected=router.rejected,
                commands_taken=router.commands,
                lag=unscored + await _unrouted(context, router),
            )
            context.metrics.input(status)
            if status != published or time.monotonic() - published_at >= _HEARTBEAT:
                if count % _KEPT == 0:
                    await reader.trim({partition: max(await reader.end(partition) - 1, 0)})
                outbox = Outbox(producer)
                outbox.add(partition, msgspec.json.encode(status))
                await outbox.send()
                published, published_at, count = status, time.monotonic(), count + 1
            await asyncio.sleep(_EVERY)


async def _unrouted(context: Context, router: RouterCheckpoint) -> int:
    reader = context.reader
    ends = await reader.ends(
        part for topic in context.settings.kafka.inputs for part in reader.partitions(topic)
    )
    return sum(
        max(end - router.inputs.get(topic, {}).get(number, end), 0) for (topic, number), end in ends.items()
    )
