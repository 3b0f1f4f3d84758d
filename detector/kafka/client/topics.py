"""The service's topics: their names, their settings, and making sure that they are there."""

import asyncio
import time
from dataclasses import dataclass, field, replace

from aiokafka import AIOKafkaClient, TopicPartition, errors
from aiokafka.protocol.admin import CreateTopicsRequest

from detector.config import Settings
from detector.config.kafka import KafkaSettings
from detector.kafka.client.configs import topic_configs
from detector.kafka.client.connection import REQUEST_TIMEOUT, Unreachable
from detector.kafka.client.coordinators import require_coordinators
from detector.kafka.client.reader import Reader
from detector.kafka.client.writer import BATCH_BYTES
from stream_features.errors import UserError

_DAY = 86_400_000
_REPLICAS = 3
# The workers delete what they no longer need, and the broker frees a segment at a time.
_TRIMMED = {
    "cleanup.policy": "delete",
    "retention.ms": "-1",
    "retention.bytes": "-1",
    "segment.bytes": str(50 * 2**20),  # the least that Confluent Cloud allows
}
_ESSENTIAL = ("cleanup.policy", "retention.ms", "retention.bytes")
_TUNING = ("segment.bytes", "segment.ms")
_CHANGES = {
    "cleanup.policy": "compact,delete",
    "min.compaction.lag.ms": str(7 * _DAY),
    "retention.ms": str(30 * _DAY),
    "segment.ms": str(_DAY),
}


class Topics:
    """The names of the internal topics."""

    ROUTER = 0  # its partition of `checkpoints`; shard n has partition n + 1

    def __init__(self, kafka: KafkaSettings) -> None:
        self.routed = f"{kafka.name}.routed"
        self.snapshots = f"{kafka.name}.snapshots"
        self.checkpoints = f"{kafka.name}.checkpoints"
        self.shares = f"{kafka.name}.shares"
        self.commands = f"{kafka.name}.commands"
        self.changes = f"{kafka.name}.changes"
        self.status = f"{kafka.name}.status"
        self.indicators = f"{kafka.name}.indicators"
        self.history = f"{kafka.name}.history"

    def checkpoint(self, shard: int | None) -> TopicPartition:
        """Where a shard, or with None the router, keeps its checkpoints."""
        return TopicPartition(self.checkpoints, self.ROUTER if shard is None else shard + 1)


@dataclass(frozen=True)
class Need:
    """One topic, as the worker would create it."""

    name: str
    purpose: str
    partitions: int
    operations: tuple[str, ...]  # that its ACL must allow
    configs: dict[str, str] = field(default_factory=dict)
    internal: bool = False  # then the number of partitions is binding


@dataclass(frozen=True)
class Found:
    partitions: int
    replication: int
    configs: dict[str, str]  # empty if we may not see them


def needs(settings: Settings) -> list[Need]:
    kafka, shards = settings.kafka, settings.detection.shards
    topics = Topics(kafka)
    read, write, trim = ("Read",), ("Write",), ("Read", "Write", "Delete")
    lists = Need(topics.indicators, "the last good indicators", 1, trim, _TRIMMED, internal=True)
    history = {
        "cleanup.policy": "delete",
        "retention.ms": str((settings.history.days + 1) * _DAY),
        "retention.bytes": str(settings.history.disk_mb << 20),
        "segment.bytes": _TRIMMED["segment.bytes"],
        "segment.ms": str(_DAY),
    }
    totals = Need(topics.history, "each link's totals", 1, read + write, history, internal=True)
    return [
        *(Need(topic, "input", kafka.partitions, read) for topic in kafka.inputs),
        Need(kafka.alerts_topic, "events", kafka.partitions, write),
        Need(kafka.incidents_topic, "the SOC feed", 1, write, {"retention.ms": str(30 * _DAY)}),
        Need(kafka.rejected_topic, "bad messages", 1, write),
        Need(topics.routed, "each shard's log", shards, trim, _TRIMMED, internal=True),
        Need(topics.snapshots, "each shard's state", shards, trim, _TRIMMED, internal=True),
        Need(topics.checkpoints, "positions", shards + 1, trim, _TRIMMED, internal=True),
        Need(topics.shares, "parts of the reference", 1, trim, _TRIMMED, internal=True),
        *([lists] if settings.indicators else []),
        Need(topics.commands, "analysts' commands", 1, read, _TRIMMED, internal=True),
        Need(topics.changes, "every incident's changes", 1, read + write, _CHANGES, internal=True),
        Need(topics.status, "the service's status", 1, ("Write", "Delete"), _TRIMMED, internal=True),
        *([totals] if settings.history.days else []),
    ]


async def survey(reader: Reader, wanted: list[Need]) -> dict[str, Found]:
    """Those of the topics that exist."""
    replicas = await reader.describe([need.name for need in wanted])
    configs = await topic_configs(reader.client, list(replicas), [*_ESSENTIAL, "max.message.bytes"])
    return {name: Found(len(counts), min(counts), configs.get(name, {})) for name, counts in replicas.items()}


def fault(need: Need, found: Found) -> str | None:
    """Why the topic would lose data or stall the service as it is."""
    if need.internal and found.partitions != need.partitions:
        return (
            f"{need.name} has {found.partitions} partitions, and these settings need {need.partitions}:"
            " keep detection.shards as it was, or start a new service under another kafka.name"
        )
    if "Write" in need.operations and int(found.configs.get("max.message.bytes", BATCH_BYTES)) < BATCH_BYTES:
        return f"{need.name} needs max.message.bytes={BATCH_BYTES} or more"
    if need.configs is _TRIMMED:
        for key in _ESSENTIAL:
            if found.configs.get(key, _TRIMMED[key]) != _TRIMMED[key]:
                return f"{need.name} needs {key}={_TRIMMED[key]}, or the broker would delete state in use"
    compacted = "compact" in found.configs.get("cleanup.policy", "")
    keyless = not need.internal or need.configs.get("cleanup.policy") == "delete"
    if compacted and keyless and "Write" in need.operations:
        return f"{need.name} needs cleanup.policy=delete, or the broker would drop or refuse records"
    return None


def require_fit(kafka: KafkaSettings, wanted: list[Need], found: dict[str, Found]) -> None:
    for need in wanted:
        if need.name in found and (problem := fault(need, found[need.name])):
            raise UserError(problem)
    if not kafka.create_topics and (missing := [need.name for need in wanted if need.name not in found]):
        raise UserError(f"missing topics: {', '.join(missing)}; `rhowatch worker --check` has their settings")


async def prepare(reader: Reader, kafka: KafkaSettings, wanted: list[Need]) -> None:
    """Creates the topics that are missing, once those that exist and the cluster are found fit."""
    found = await survey(reader, wanted)
    require_fit(kafka, wanted, found)
    # First, as a cluster whose brokers are still coming up would get too few replicas.
    await require_coordinators(reader.client, kafka)
    deadline = time.monotonic() + REQUEST_TIMEOUT
    while missing := [need for need in wanted if need.name not in found]:
        if time.monotonic() > deadline:
            raise Unreachable(f"the cluster did not create {missing[0].name} in {REQUEST_TIMEOUT} seconds")
        await create(reader, kafka, missing)
        await asyncio.sleep(0.1)
        found = await survey(reader, wanted)
        require_fit(kafka, wanted, found)
    await reader.client.set_topics(list(found))


async def create(reader: Reader, kafka: KafkaSettings, missing: list[Need], *, trial: bool = False) -> None:
    """A `trial` only raises what the cluster would refuse."""
    replicas = await replication(reader, kafka, missing[0])
    refusals = await _request_topics(reader.client, missing, replicas, trial)
    # A hosted cluster may have its own limits on segments, which only decide how soon disk is freed.
    untuned = [
        replace(need, configs={key: value for key, value in need.configs.items() if key not in _TUNING})
        for need in missing
        if isinstance(refusals.get(need.name), errors.PolicyViolationError | errors.InvalidConfigurationError)
    ]
    if untuned:
        for need in untuned:
            del refusals[need.name]
        refusals |= await _request_topics(reader.client, untuned, replicas, trial)
    for name, error in refusals.items():
        problem = f"cannot create the topic {name}: {error.args[0] or type(error).__name__}"
        if isinstance(error, errors.InvalidReplicationFactorError) and not kafka.replication:
            raise Unreachable(f"{problem} Start the brokers that are down, or set kafka.replication")
        if not isinstance(error, errors.TopicAlreadyExistsError) and not error.retriable:
            raise UserError(problem)


async def replication(reader: Reader, kafka: KafkaSettings, missing: Need) -> int:
    """Counts the brokers that are down too, which the cluster does not list."""
    client = reader.client
    if kafka.replication:
        return kafka.replication
    if (known := len(client.cluster.brokers())) >= _REPLICAS:
        return _REPLICAS
    # KRaft places replicas on any broker that has registered, so a trial tells how many have.
    for replicas in range(_REPLICAS, known, -1):
        if not await _request_topics(client, [replace(missing, configs={})], replicas, trial=True):
            return replicas
    # ZooKeeper forgets a broker that is down, but other topics still have replicas on it.
    others = (await reader.describe(None)).values()
    return min(max([known, *map(min, others)]), _REPLICAS)


async def _request_topics(
    client: AIOKafkaClient, wanted: list[Need], replicas: int, trial: bool
) -> dict[str, errors.KafkaError]:
    """The refusals."""
    topics: list[tuple[object, ...]] = [
        (need.name, need.partitions, replicas, [], list(need.configs.items())) for need in wanted
    ]
    request = CreateTopicsRequest(topics, timeout=REQUEST_TIMEOUT * 1000, validate_only=trial)
    response = await client.send(client.cluster.controller.nodeId, request)
    return {name: errors.for_code(code)(message) for name, code, message in response.topic_errors if code}
