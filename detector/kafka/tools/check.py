"""`rhowatch worker --check`: what a worker needs of the cluster and would do to it. Changes no topic."""

from aiokafka import errors
from rich.console import Console
from rich.table import Table

from detector.config import Settings
from detector.kafka.client import topics
from detector.kafka.client.connection import Unreachable, describe
from detector.kafka.client.coordinators import require_coordinators
from detector.kafka.client.reader import Reader
from detector.kafka.client.topics import Found, Need, Topics
from detector.kafka.service.checkpoint import Checkpoints, Origin, RouterCheckpoint
from detector.kafka.service.resume import resume


async def check(settings: Settings, console: Console) -> None:
    """Raises what would stop a worker. The needs are shown first, as they may be why we are not let in."""
    kafka, wanted = settings.kafka, topics.needs(settings)
    console.print(_needs(wanted), "", _acls(settings, wanted), "")
    try:
        async with Reader.open(kafka) as reader:
            found = await topics.survey(reader, wanted)
            await reader.client.set_topics(list(found))
            missing = [need for need in wanted if need.name not in found]
            replicas = await topics.replication(reader, kafka, missing[0]) if missing else 0
            console.print(_findings(settings, wanted, found, replicas), "")
            topics.require_fit(kafka, wanted, found)
            await require_coordinators(reader.client, kafka)
            if missing:
                await topics.create(reader, kafka, missing, trial=True)
            saved = None
            if Topics(kafka).checkpoints in found:
                saved, _ = await Checkpoints(reader, Topics(kafka), [None]).read()
            for topic in kafka.inputs:
                console.print(
                    await _start(reader, settings, topic, saved) if topic in found else f"{topic}: new"
                )
    except (errors.KafkaError, OSError) as error:
        raise Unreachable(f"Kafka at {kafka.brokers} failed: {describe(error)}") from None
    console.print("A worker can start. No topic was changed, so the rights to write were not tried.")


def _needs(wanted: list[Need]) -> Table:
    table = Table("topic", "holds", "partitions", "settings", box=None, pad_edge=False)
    for need in wanted:
        configs = " ".join(f"{key}={value}" for key, value in need.configs.items()) or "the broker's"
        table.add_row(need.name, need.purpose, str(need.partitions) if need.internal else "any", configs)
    return table


def _acls(settings: Settings, wanted: list[Need]) -> Table:
    name, create = settings.kafka.name, ["Create"] if settings.kafka.create_topics else []
    table = Table("ACL for", "name", "operations", box=None, pad_edge=False)
    for need in wanted:
        table.add_row("topic", need.name, ", ".join([*need.operations, "DescribeConfigs", *create]))
    table.add_row("group", name, "Read")
    table.add_row("group (prefixed)", f"{name}.", "Read")
    table.add_row("transactional id (prefixed)", f"{name}.", "Write")
    return table


def _findings(settings: Settings, wanted: list[Need], found: dict[str, Found], replicas: int) -> Table:
    table = Table("topic", "partitions", "replicas", "retention.ms", "", box=None, pad_edge=False)
    for need in wanted:
        if there := found.get(need.name):
            verdict = "UNFIT" if topics.fault(need, there) else "exists"
            row = there.partitions, there.replication, there.configs.get("retention.ms", "hidden"), verdict
        else:
            verdict = "would be created" if settings.kafka.create_topics else "MISSING"
            row = need.partitions, replicas, need.configs.get("retention.ms", "the broker's"), verdict
        table.add_row(need.name, *map(str, row))
    return table


async def _start(reader: Reader, settings: Settings, topic: str, saved: RouterCheckpoint | None) -> str:
    partitions = reader.partitions(topic)
    starts, ends = await reader.starts(partitions), await reader.ends(partitions)
    resumed = saved.inputs.get(topic, {}) if saved else {}
    origin = "its checkpoint" if resumed else f"the {settings.kafka.start} offsets"
    default = ends if settings.kafka.start == "latest" and not resumed else starts
    offsets, origins = dict(default), saved.origins.get(topic, {}) if saved else {}
    for part in partitions:
        if (number := part.partition) in resumed:
            position, _, upset = await resume(reader, part, resumed[number], origins.get(number, Origin()))
            offsets[part] = max(position, starts[part])
            origin = f"where its new messages begin, as the {upset}" if upset else origin
    waiting = sum(max(ends[part] - offset, 0) for part, offset in offsets.items())
    listed = ", ".join(str(offsets[part]) for part in partitions)
    return f"{topic}: would start from {origin} ({listed}), with {waiting:,} messages waiting"
