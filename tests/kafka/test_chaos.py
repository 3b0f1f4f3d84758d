"""Real workers and a real broker are killed, frozen, added and restarted while flows arrive."""

import asyncio
import os
import random
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from pathlib import Path

import msgspec
import polars as pl
import pytest
from aiokafka.errors import KafkaError

from detector.engine import Engine
from detector.incidents.stories.telling import stories_of
from detector.kafka.tools.replay import Sender
from detector.records.story import Story
from tests.support.broker import RHOWATCH, Service, new_broker, new_cluster, wait_until
from tests.support.history import assert_history
from tests.support.targets import with_crowds
from tests.support.traffic import (
    SCANNER,
    SWEEPER,
    assert_undisturbed,
    by_id,
    decoded,
    office_flows,
    one_way_office,
    records,
    with_worm,
)

FAULTS = ("kill", "freeze", "scale", "restart_broker")
SEED = int(os.environ.get("CHAOS_SEED", "1"))


class Feeder(threading.Thread):
    """Trickles the messages that have been released, through one producer that retries."""

    def __init__(self, service, values, rounds):
        super().__init__(daemon=True)
        self._service, self._values = service, values
        self._a_round = -(-len(values) // rounds)
        self._released = 0
        self.sent = 0

    def release_round(self):
        self._released += self._a_round

    def run(self):
        asyncio.run(self._feed())

    async def _feed(self):
        async with Sender.open(self._service.settings.kafka, self._service.topic("flows")) as sender:
            while self.sent < len(self._values):
                await sender.send(
                    self._values[self.sent : min(self.sent + self._a_round // 40, self._released)]
                )
                self.sent = sender.sent
                await asyncio.sleep(0.03)


class Chaos:
    def __init__(self, broker, service, seed, command=RHOWATCH):
        self._broker, self._service, self._command = broker, service, command
        self._random = random.Random(seed)
        self._workers = []
        service.configure(
            detection={"shards": 3},
            kafka={"session_timeout": 2, "snapshot_interval": 0.7, "commit_interval": 0.02},
        )

    def run(self, values, faults, workers=2):
        feeder = Feeder(self._service, values, len(faults))
        feeder.start()
        for _ in range(workers):
            self._add()
        for fault in faults:
            self._settle()
            self._let_flows_in(feeder)
            print(f"{fault} with {len(self._workers)} workers after {feeder.sent} flows")
            getattr(self, fault)()
        self._settle()
        feeder.join(120)
        assert feeder.sent == len(values)

    def kill(self):
        self._pick().kill()
        self._add()

    def freeze(self):
        worker = self._pick()
        worker.process.send_signal(signal.SIGSTOP)
        if not self._workers:
            self._add()
        self._settle()  # the group has evicted it, and the others have its roles
        worker.process.send_signal(signal.SIGCONT)
        self._workers.append(worker)

    def scale(self):
        wanted = self._random.choice([count for count in (1, 2, 3) if count != len(self._workers)])
        while len(self._workers) < wanted:
            self._add()
        while len(self._workers) > wanted:
            assert self._pick().stop() == 0

    def restart_broker(self):
        self._broker.stop(kill=self._random.random() < 0.5)
        self._broker.start()

    def _let_flows_in(self, feeder):
        """Returns while they are being scored, so that the fault lands among transactions."""

        def events():
            return sum(worker.metric("events_total") for worker in self._workers)

        before = events()
        feeder.release_round()
        wait_until(lambda: events() > before, "the round's first events")
        time.sleep(self._random.uniform(0, 0.6))

    def _add(self):
        self._workers.append(self._service.start_worker(wait=False, command=self._command))

    def _pick(self):
        return self._workers.pop(self._random.randrange(len(self._workers)))

    def _settle(self):
        def settled():
            for worker in self._workers:
                assert worker.process.poll() is None, f"a worker ended by itself:\n{worker.log()}"
            return self._members() == len(self._workers) and all(w.get("/readyz") for w in self._workers)

        wait_until(settled, "the group to settle")

    def _members(self):
        """None while the group is changing, or its coordinator is away."""
        try:
            (response,) = self._service.admin(
                lambda client: client.describe_consumer_groups([self._service.name])
            )
        except KafkaError:
            return None
        code, _, state, _, _, members, *_ = response.groups[0]
        return len(members) if not code and state in ("Stable", "Empty") else None


@pytest.fixture
def own(tmp_path):
    with new_broker(tmp_path / "kafka") as broker, Service(broker.address, tmp_path) as service:
        yield broker, service


def assert_nothing_lost_or_repeated(service, count, partitions):
    events = by_id(service.read_json("alerts", count))
    topic = service.topic("flows")
    assert len(events.keys() ^ {f"{topic}:{n % partitions}:{n // partitions}" for n in range(count)}) == 0
    histories = defaultdict(list)
    for incident in service.read_json("incidents"):
        histories[incident["id"]].append(incident)
    for history in histories.values():
        assert [incident["revision"] for incident in history] == list(range(1, len(history) + 1))
    ends = {history[0]["host"]: history[-1]["status"] for history in histories.values()}
    assert (ends[SWEEPER], ends[SCANNER]) == ("closed", "open")


def seeded_faults(rounds):
    faults = [FAULTS[number % len(FAULTS)] for number in range(rounds)]
    random.Random(SEED).shuffle(faults)
    return faults


def test_each_kind_of_fault_changes_nothing(own):
    flows, infected = with_worm(with_crowds(office_flows()))
    Chaos(*own, SEED).run(values := records(flows), seeded_faults(4))
    assert_undisturbed(own[1], values)
    unanswered = pl.when("one_way").then(0).otherwise("bytes_received")  # as pairing finds the flood
    assert_history(own[1], decoded(own[1], values).with_columns(bytes_received=unanswered))

    engine = Engine(own[1].settings.detection)
    engine.process(decoded(own[1], values))
    assert sum(incident.role == "target" for incident in engine.incidents()) == 2
    (story,) = stories_of(engine.incidents())
    listed = subprocess.check_output([*RHOWATCH, "stories", "--json", "--config", own[1].config])
    assert story.hosts == infected and msgspec.json.decode(listed, type=Story) == story


@pytest.mark.long
@pytest.mark.timeout(3600)
@pytest.mark.parametrize(("rounds", "hours"), [(6, 2.5), (50, 8)])
def test_rounds_on_one_way_records(own, rounds, hours):
    values = records(one_way_office(hours))
    Chaos(*own, SEED).run(values, seeded_faults(rounds))
    assert_undisturbed(own[1], values)


def test_the_check_fails_when_output_and_checkpoint_commit_apart(broker, service):
    values = records(office_flows())
    broken = (sys.executable, Path(__file__).with_name("sabotage.py"))
    chaos = Chaos(broker, service, SEED, broken)
    service.configure(kafka={"snapshot_interval": 300})
    chaos.run(values, ["kill"], workers=1)
    service.read("alerts", len(values) + 1)
    with pytest.raises(AssertionError, match="events are repeated"):
        assert_undisturbed(service, values)


@pytest.mark.long
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("partitions", [1, 6])
def test_fifty_rounds(own, partitions):
    values = records(with_worm(with_crowds(office_flows(hours=8)))[0])
    own[1].create("flows", partitions)
    Chaos(*own, SEED).run(values, seeded_faults(50))
    assert_nothing_lost_or_repeated(own[1], len(values), partitions)
    if partitions == 1:
        assert_undisturbed(own[1], values)


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_each_of_three_brokers_is_killed_in_turn_and_scoring_goes_on_without_it(tmp_path):
    values = records(office_flows())
    with (
        new_cluster(tmp_path / "kafka") as brokers,
        Service(",".join(broker.address for broker in brokers), tmp_path) as service,
    ):
        workers = service.start_workers(2)
        feeder = Feeder(service, values, len(brokers))
        feeder.start()
        for number, broker in enumerate(brokers):
            feeder.release_round()
            time.sleep(0.5)
            broker.stop(kill=True)
            due = (number + 1) * len(values) // len(brokers)
            wait_until(lambda due=due: feeder.sent >= due, "the round to be sent")
            service.read("alerts", due)
            broker.start()
            wait_until(lambda: in_sync(service), "the broker to catch up")
        assert_undisturbed(service, values)
        assert [worker.stop() for worker in workers] == [0, 0]


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_a_service_first_started_while_a_broker_is_down_outlives_the_loss_of_another(tmp_path):
    values = records(office_flows())
    half = len(values) // 2
    with (
        new_cluster(tmp_path / "kafka") as brokers,
        Service(",".join(broker.address for broker in brokers), tmp_path) as service,
    ):
        brokers[0].stop()
        service.start_worker()
        service.send(values[:half])
        service.read("alerts", half)
        brokers[0].start()
        wait_until(lambda: in_sync(service), "three replicas of every topic")
        brokers[1].stop()
        service.send(values[half:])
        assert_undisturbed(service, values)


def in_sync(service):
    topics = service.admin(lambda client: client.describe_topics())
    return all(len(partition["isr"]) == 3 for topic in topics for partition in topic["partitions"])
