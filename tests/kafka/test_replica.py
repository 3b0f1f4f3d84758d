import asyncio

import msgspec

from detector.kafka.client.reader import Reader
from detector.kafka.service.checkpoint import Checkpoints
from detector.kafka.service.context import Context
from detector.kafka.service.networks import Networks
from detector.kafka.service.replica import Replica
from detector.metrics import Metrics
from tests.support.traffic import office_flows, records


def test_a_restore_replays_nothing_past_a_checkpoint_inside_a_kafka_batch(service):
    values = records(office_flows()[:3000])
    service.send(values)  # beforehand, so that several epochs are routed together
    worker = service.start_worker()
    service.read("alerts", len(values))
    worker.kill()
    positions = [record.offset + 1 for record in service.read("routed") if record.partition == 0]
    assert positions[:2] == [1, 2]

    async def restored_positions():
        async with Reader.open(service.settings.kafka) as reader:
            context, reached = Context(service.settings, reader, Metrics()), []
            saved = (await Checkpoints(reader, context.topics, [0]).read())[1][0]
            for position in positions[:2]:
                earlier = msgspec.structs.replace(saved, position=position)
                reached.append((await Replica.restore(context, Networks(context, [0]), 0, earlier)).position)
            return reached

    assert asyncio.run(restored_positions()) == positions[:2]
