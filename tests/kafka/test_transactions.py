"""What the commit protocol assumes of aiokafka and the broker."""

import asyncio

import pytest
from aiokafka import AIOKafkaProducer, TopicPartition, errors

from detector.kafka.client.writer import Writer


def producer(service):
    return AIOKafkaProducer(bootstrap_servers=service.address, transactional_id=service.name)


def values(service, count, **options):
    return [record.value for record in service.read("out", count, **options)]


def test_aborted_records_are_hidden_and_offsets_commit_with_the_records(service):
    service.create("out")
    partition = TopicPartition(service.topic("out"), 0)

    async def run():
        async with producer(service) as writer:
            for value, offset, end in [(b"kept", 7, "commit"), (b"dropped", 9, "abort")]:
                await writer.begin_transaction()
                await writer.send_and_wait(partition.topic, value)
                await writer.send_offsets_to_transaction({partition: offset}, service.name)
                await getattr(writer, f"{end}_transaction")()

    asyncio.run(run())
    assert values(service, 2, isolation="read_uncommitted") == [b"kept", b"dropped"]
    assert values(service, 1) == [b"kept"]
    offsets = service.admin(lambda client: client.list_consumer_group_offsets(service.name))
    assert offsets[partition].offset == 7


@pytest.mark.parametrize("next_step", ["commit", "send"])
def test_a_new_producer_aborts_and_fences_the_old_one(service, next_step):
    service.create("out")
    topic = service.topic("out")

    async def run():
        async with producer(service) as zombie:
            await zombie.begin_transaction()
            await zombie.send_and_wait(topic, b"zombie")
            async with producer(service) as heir, heir.transaction():
                await heir.send_and_wait(topic, b"heir")
            with pytest.raises(errors.ProducerFenced):
                await (
                    zombie.commit_transaction()
                    if next_step == "commit"
                    else zombie.send_and_wait(topic, b"z")
                )

    asyncio.run(run())
    assert values(service, 1) == [b"heir"]


def test_aiokafka_commits_over_a_failed_batch_so_every_batch_must_be_awaited(service):
    service.create("out", configs={"max.message.bytes": "1000"})
    topic = service.topic("out")

    async def run():
        async with producer(service) as writer:
            async with writer.transaction():
                await writer.send_and_wait(topic, b"small")
                refused = await writer.send(topic, bytes(2000))
            assert isinstance(refused.exception(), errors.MessageSizeTooLargeError)

    asyncio.run(run())
    assert values(service, 1) == [b"small"]


def test_a_writer_that_is_fenced_between_two_batches_fails_as_a_kafka_client_does(service):
    service.create("out")
    partition = TopicPartition(service.topic("out"), 0)

    async def run():
        async with Writer.open(service.settings.kafka, "role", partition) as zombie:
            outbox = zombie.outbox()
            outbox.add(partition, b"late")
            send = outbox.send

            async def fenced_first():
                async with Writer.open(service.settings.kafka, "role", partition):
                    with pytest.raises(errors.KafkaError):
                        await zombie._producer.send_and_wait(partition.topic, b"early", partition=0)
                await send()

            outbox.send = fenced_first
            with pytest.raises(errors.KafkaError):
                await zombie.commit(outbox)

    asyncio.run(run())
