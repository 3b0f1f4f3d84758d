"""Reads what a running service has learned, by rebuilding each shard in turn. Writes nothing."""

import asyncio
from collections.abc import Iterator

from detector.config import Settings
from detector.engine.export import pack
from detector.kafka.client.reader import Reader
from detector.kafka.service.checkpoint import Checkpoints
from detector.kafka.service.context import Context
from detector.kafka.service.networks import Networks
from detector.kafka.service.replica import Replica
from detector.metrics import Metrics
from detector.records.hunt import HuntRow
from detector.signals.links.hunt import hunt
from stream_features.errors import UserError

_ATTEMPTS = 5
_PATIENCE = 300  # seconds for one shard


async def export_learned(settings: Settings, reader: Reader) -> bytes:
    context, learned, networks = _context(settings, reader), [], []
    detection = context.settings.detection
    for number in range(detection.shards):
        replica = await _rebuild(context, number)
        learned.append(replica.shard.learned())
        networks.append(replica.network)
    return pack(detection, max(networks, key=lambda network: network.epoch), learned)


async def hunt_links(settings: Settings, reader: Reader, limit: int | None) -> Iterator[HuntRow]:
    context = _context(settings, reader)
    numbers = range(context.settings.detection.shards)
    return hunt([(await _rebuild(context, number)).shard.for_hunt() for number in numbers], limit)


def _context(settings: Settings, reader: Reader) -> Context:
    """With as many shards as the service has."""
    settings = settings.model_copy(deep=True)
    context = Context(settings, reader, Metrics())
    settings.detection.shards = len(reader.partitions(context.topics.routed))
    return context


async def _rebuild(context: Context, number: int) -> Replica:
    """Tries again, as the shard's owner may trim what is being read."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return await _restore(context, number)
        except UserError:
            await asyncio.sleep(0.5)
    return await _restore(context, number)


async def _restore(context: Context, number: int) -> Replica:
    _, shards = await Checkpoints(context.reader, context.topics, [number]).read()
    if number not in shards:
        raise UserError(f"shard {number} of {context.settings.kafka.name} has not started yet")
    networks = Networks(context, [number])
    following = asyncio.create_task(networks.follow())
    try:
        async with asyncio.timeout(_PATIENCE):
            replica = await Replica.restore(context, networks, number, shards[number])
            await replica.update_network()
            return replica
    except TimeoutError:
        raise UserError(f"shard {number} could not be rebuilt in {_PATIENCE} seconds") from None
    finally:
        following.cancel()
