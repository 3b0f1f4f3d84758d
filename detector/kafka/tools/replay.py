"""Sends flows to a topic as our own JSON records: a capture, or a simulated office that runs on live."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from pathlib import Path

import numpy as np
import polars as pl
from aiokafka import AIOKafkaProducer, TopicPartition, errors

from detector.config import Settings
from detector.config.kafka import KafkaSettings
from detector.kafka.client.connection import Unreachable, describe, probe
from detector.kafka.client.reader import Reader
from detector.kafka.client.topics import Need, prepare
from detector.kafka.client.writer import Outbox, open_producer
from stream_features.flows import SECOND
from stream_features.formats import Decoded, find_inputs, read_flows, write_records

_FLOWS_A_REQUEST = 4000
_FLOWS_A_MILLISECOND = 500  # the router merges partitions by Kafka timestamp, so these keep the order
_PATIENCE = 60  # seconds without the brokers
_LONGEST_GAP = 10  # seconds of waiting for the next flow of a capture
_TICK = 0.02

Timed = tuple[pl.DataFrame, np.ndarray]  # flows, and the wall-clock second at which each is due


class Replay:
    def __init__(self, settings: Settings, topic: str) -> None:
        self._settings = settings
        self._topic = topic
        self._sender: Sender | None = None
        self._left_out: Counter[str] = Counter()
        self._notes: list[str] = []
        self._has_names = False

    @property
    def sent(self) -> int:
        return self._sender.sent if self._sender else 0

    async def capture(self, paths: list[Path], speed: float) -> None:
        options = self._settings.input.options()
        inputs = find_inputs(paths, options)
        async with Sender.open(self._settings.kafka, self._topic) as self._sender:
            await self._sender.play(at_speed(map(self._account, read_flows(inputs, options)), speed))

    async def demo(self) -> None:
        """Runs until it is cancelled. A topic that has been written gets no history."""
        from detector.kafka.tools.demo import office

        async with Sender.open(self._settings.kafka, self._topic) as self._sender:
            await self._sender.play(office(history=self._sender.was_empty))

    def summary(self) -> str:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in self._left_out.most_common())
        left_out = [f"Left out: {reasons}."] if reasons else []
        sent = f"{self.sent:,} {'flows and names' if self._has_names else 'flows'}"
        return "\n".join([f"Sent {sent} to {self._topic}.", *left_out, *self._notes])

    def _account(self, decoded: Decoded) -> pl.DataFrame:
        self._left_out.update(decoded.skipped)
        self._left_out.update(dict(decoded.rejected["reason"].value_counts().iter_rows()))
        self._notes += decoded.notes
        self._has_names |= decoded.flows["about"].count() > 0
        return decoded.flows


class Sender:
    """Deals flows out over a topic's partitions in turn."""

    def __init__(self, producer: AIOKafkaProducer, partitions: list[TopicPartition], was_empty: bool) -> None:
        self._producer = producer
        self._partitions = partitions
        self._timestamp = 0
        self.was_empty = was_empty
        self.sent = 0

    @classmethod
    @asynccontextmanager
    async def open(cls, kafka: KafkaSettings, topic: str) -> AsyncIterator["Sender"]:
        """Creates the topic if it is missing."""
        await _wait_for_brokers(kafka)
        try:
            async with Reader.open(kafka) as reader:
                await prepare(reader, kafka, [Need(topic, "input", kafka.partitions, ("Write",))])
                partitions = reader.partitions(topic)
                was_empty = not any((await reader.ends(partitions)).values())
            async with open_producer(kafka) as producer:
                yield cls(producer, partitions, was_empty)
        except (errors.KafkaError, TimeoutError) as error:
            raise Unreachable(f"cannot write to {topic} at {kafka.brokers}: {describe(error)}") from None

    async def play(self, batches: Iterable[Timed]) -> None:
        for flows, due in batches:
            records, done = write_records(flows).cast(pl.Binary), 0
            while done < len(records):
                ripe = min(int(np.searchsorted(due, time.time(), side="right")), done + _FLOWS_A_REQUEST)
                if ripe > done:
                    await self.send(records[done:ripe].to_list())
                if ripe < len(records) and due[ripe] > time.time():
                    await asyncio.sleep(max(due[ripe] - time.time(), _TICK))
                done = ripe

    async def send(self, values: list[bytes]) -> None:
        outbox, count = Outbox(self._producer), len(self._partitions)
        step = max(_FLOWS_A_MILLISECOND // count, 1) * count
        for first in range(0, len(values), step):
            outbox.timestamp = self._timestamp = max(time.time_ns() // 1_000_000, self._timestamp + 1)
            for turn in range(count):
                partition = self._partitions[(self.sent + turn) % count]
                outbox.extend(partition, values[first + turn : first + step : count])
        async with asyncio.timeout(_PATIENCE):
            await outbox.send()
        self.sent += len(values)


async def _wait_for_brokers(kafka: KafkaSettings) -> None:
    """For a few seconds, as they may have been started along with us."""
    for _ in range(10):
        try:
            return await probe(kafka)
        except Unreachable:
            await asyncio.sleep(1)


def at_speed(batches: Iterable[pl.DataFrame], speed: float) -> Iterator[Timed]:
    """`speed` is a multiple of real time; at 0 every flow is due at once."""
    clock = moment = None
    for flows in batches:
        if not speed or not flows.height:
            yield flows, np.zeros(flows.height)
            continue
        # A median, so that one flow with a wrong time does not hurry all the rest.
        times = flows["start"].rolling_median(5, min_samples=1, center=True).cum_max().to_numpy() / SECOND
        clock, moment = (times[0], time.time()) if clock is None else (clock, moment)
        times = np.maximum(times, clock)
        due = moment + np.minimum(np.diff(times, prepend=clock) / speed, _LONGEST_GAP).cumsum()
        clock, moment = times[-1], due[-1]
        yield flows, due
