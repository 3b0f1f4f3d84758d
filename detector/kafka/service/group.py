"""Spreads the roles over the workers with a consumer group. A role is a partition of the checkpoints.

The group only says who should hold a role. That no two act on it at once is the work of fencing.
"""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment

from detector.config.kafka import KafkaSettings
from detector.kafka.client.connection import connection
from detector.kafka.client.topics import Topics

_HANDOVER_SECONDS = 120  # for a worker to write its snapshots when the roles are dealt again
_ROUTER_WEIGHT = 0.4  # its work, as a part of all the shards' together


def deal(shards: int, workers: int) -> list[list[int]]:
    """Each worker's partitions of the checkpoints. The one with the router gets fewer shards."""
    hands: list[list[int]] = [[Topics.ROUTER], *([] for _ in range(workers - 1))]
    loads = [_ROUTER_WEIGHT * shards] + [0.0] * (workers - 1)
    for shard in range(shards):
        lightest = loads.index(min(loads))
        hands[lightest].append(shard + 1)
        loads[lightest] += 1
    return hands


class _Assignor(RoundRobinPartitionAssignor):
    name = "rhowatch"

    @classmethod
    def assign(cls, cluster: Any, members: Mapping[str, Any]) -> dict[str, ConsumerProtocolMemberAssignment]:
        (topic,) = next(iter(members.values())).subscription
        hands = deal(len(cluster.partitions_for_topic(topic)) - 1, len(members))
        return {
            member: ConsumerProtocolMemberAssignment(cls.version, [(topic, hand)], b"")
            for member, hand in zip(sorted(members), hands, strict=True)
        }


@dataclass
class Roles:
    router: bool
    shards: list[int]
    leaving: asyncio.Event = field(default_factory=asyncio.Event)  # they are wanted back
    released: asyncio.Event = field(default_factory=asyncio.Event)  # set by the holder


class Membership(ConsumerRebalanceListener):
    def __init__(self, consumer: AIOKafkaConsumer) -> None:
        self._consumer = consumer
        self._dealt: asyncio.Queue[Roles] = asyncio.Queue()
        self._current: Roles | None = None
        self._closed = False

    @classmethod
    @asynccontextmanager
    async def join(cls, kafka: KafkaSettings) -> AsyncIterator["Membership"]:
        session = int(kafka.session_timeout * 1000)
        consumer = AIOKafkaConsumer(
            **connection(kafka) | {"request_timeout_ms": _HANDOVER_SECONDS * 1000 + session},
            group_id=kafka.name,
            partition_assignment_strategy=[_Assignor],
            enable_auto_commit=False,
            session_timeout_ms=session,
            heartbeat_interval_ms=min(session // 5, 1000),
            rebalance_timeout_ms=_HANDOVER_SECONDS * 1000,
            consumer_timeout_ms=60_000,
        )
        membership = cls(consumer)
        try:
            await consumer.start()
            consumer.subscribe([Topics(kafka).checkpoints], listener=membership)
            yield membership
        finally:
            membership._closed = True
            if membership._current:
                membership._current.released.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(consumer.stop(), 5)

    async def next_roles(self) -> Roles:
        return await self._dealt.get()

    async def watch(self) -> None:
        """Must be running. Raises what goes wrong in the group."""
        while True:
            await self._consumer.getone()

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        self._consumer.pause(*assigned)
        numbers = sorted(number for _, number in assigned)
        self._current = Roles(Topics.ROUTER in numbers, [n - 1 for n in numbers if n != Topics.ROUTER])
        self._dealt.put_nowait(self._current)

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        if self._current and not self._closed:
            self._current.leaving.set()
            await self._current.released.wait()
