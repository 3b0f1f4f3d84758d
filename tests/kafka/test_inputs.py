import asyncio

import pytest
from aiokafka import AIOKafkaProducer, TopicPartition

from detector.kafka.client.reader import Reader
from detector.kafka.service import inputs
from detector.kafka.service.checkpoint import RouterCheckpoint
from detector.kafka.service.inputs import Inputs

NOW = 1_700_000_000_000


def produce(service, partitions):
    """`partitions` holds each one's timestamps, which are also the values."""

    async def run():
        async with AIOKafkaProducer(bootstrap_servers=service.address, max_batch_size=400) as producer:
            for number, times in enumerate(partitions):
                for time in times:
                    await producer.send(service.topic("flows"), b"%d" % time, None, number, NOW + time)

    service.create("flows", len(partitions))
    asyncio.run(run())


def take(service, saved=None, rounds=10**6):
    """The values of each round, and the positions after the last."""

    async def run():
        kafka, taken = service.settings.kafka, []
        async with Reader.open(kafka) as reader:
            await reader.client.set_topics(kafka.inputs)
            merged = Inputs(reader, kafka, RouterCheckpoint(state=b"", inputs={kafka.inputs[0]: saved or {}}))
            while len(taken) < rounds and (messages := await merged.take()):
                taken.append([int(value) for value in messages.values.to_pylist()])
            return taken, {number: position for (_, number), position in merged.positions.items()}

    return asyncio.run(run())


@pytest.fixture(autouse=True)
def small_rounds(monkeypatch):
    monkeypatch.setattr(inputs, "_MESSAGES", 200)


def test_a_quiet_partition_does_not_run_ahead_of_a_busy_one(service):
    busy, quiet = range(0, 6000, 2), range(1, 6000, 100)
    produce(service, [busy, quiet, []])
    first, positions = take(service, rounds=5)
    rest, _ = take(service, positions)
    assert len(rest) > 5
    assert [time for taken in first + rest for time in taken] == sorted([*busy, *quiet])


def test_a_timestamp_from_the_future_does_not_hold_up_its_partition(service):
    produce(service, [range(0, 2000, 2), [10**9, *range(1, 2000, 2)]])
    times = [time for taken in take(service)[0] for time in taken]
    assert [time for time in times if time != 10**9] == list(range(2000))


@pytest.mark.parametrize("compression", [None, "gzip", "snappy", "lz4", "zstd"])
def test_aborted_and_open_transactions_are_not_read_in_any_codec(service, compression):
    service.create("flows")
    partition = TopicPartition(service.topic("flows"), 0)

    async def run():
        options = {"bootstrap_servers": service.address, "compression_type": compression}
        async with (
            AIOKafkaProducer(transactional_id=f"{service.name}-a", **options) as one,
            AIOKafkaProducer(transactional_id=f"{service.name}-b", **options) as other,
        ):
            for number in range(3):
                for producer, value in [(one, 10 + number), (other, 20 + number)]:
                    await producer.begin_transaction()
                    await producer.send_and_wait(partition.topic, b"%0200d" % value)
                await (one.commit_transaction() if number % 2 else one.abort_transaction())
                await (other.abort_transaction() if number % 2 else other.commit_transaction())
            await other.begin_transaction()
            await other.send_and_wait(partition.topic, b"99")

    asyncio.run(run())
    expected = [int(record.value) for record in service.read("flows", 3)]
    assert take(service)[0] == [expected] == [[20, 11, 22]]
    assert take(service, {0: 5})[0] == [[22]]  # from inside an aborted transaction
