import asyncio
import threading

import pytest

from detector.kafka.client import pieces
from detector.kafka.client.reader import Reader
from detector.kafka.client.topics import needs, prepare
from detector.kafka.service import context as contexts
from detector.kafka.service.context import Context
from detector.kafka.service.networks import Networks
from detector.kafka.service.router import route
from detector.kafka.service.scorer import Scorer
from detector.metrics import Metrics
from tests.support.broker import PATIENCE
from tests.support.history import assert_history
from tests.support.traffic import assert_undisturbed, decoded, office_flows, records


class Crash(Exception):
    pass


async def serve(settings):
    async with Reader.open(settings.kafka) as reader, asyncio.timeout(PATIENCE), asyncio.TaskGroup() as tasks:
        await prepare(reader, settings.kafka, needs(settings))
        context, never = Context(settings, reader, Metrics()), asyncio.Event()
        networks = Networks(context, [0])
        tasks.create_task(networks.follow())
        tasks.create_task(route(context, never, lambda: None))
        tasks.create_task(Scorer(context, networks, 0).run(never, lambda: None))


@pytest.mark.parametrize("named", [True, False], ids=["just after", "in the middle"])
def test_a_shard_scores_while_its_snapshot_is_written_and_survives_a_crash(service, monkeypatch, named):
    service.configure(detection={"shards": 1}, kafka={"snapshot_interval": 0.001})
    values = records(office_flows())
    service.send(values)
    monkeypatch.setattr(pieces, "PIECE_BYTES", 4000)
    commit = Scorer._commit

    async def commit_and_crash(self, outbox):
        is_last_step = not outbox._batches
        await commit(self, outbox)
        is_behind = self._context.snapshot_turn.locked() and self._manifest.position < self._replica.position
        if is_behind and is_last_step == named:
            raise Crash

    monkeypatch.setattr(Scorer, "_commit", commit_and_crash)
    with pytest.RaisesGroup(Crash):
        asyncio.run(serve(service.settings))
    assert 0 < len(service.read("alerts")) < len(values)
    service.start_worker()
    assert_undisturbed(service, values)
    assert_history(service, decoded(service, values))


@pytest.mark.parametrize(
    ("size", "index", "on_the_loop"),
    [(1, "exact", True), (contexts._SMALL_BATCH + 1, "exact", False), (1, "pynndescent", False)],
)
def test_only_quick_work_runs_on_the_event_loop(service, size, index, on_the_loop):
    service.configure(detection={"index": index})
    work = Context(service.settings, None, Metrics()).compute_batch(size, threading.current_thread)
    assert (asyncio.run(work) is threading.current_thread()) == on_the_loop
