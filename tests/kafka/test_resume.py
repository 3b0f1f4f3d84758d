"""Input whose offsets come round again: a topic that is made anew, and a log that the broker cuts back."""

import asyncio
from contextlib import contextmanager

import pytest

from detector.kafka.client import protocol
from detector.kafka.client.reader import Reader
from detector.kafka.service import checkpoint, inputs
from detector.kafka.service.checkpoint import RouterCheckpoint
from detector.kafka.service.inputs import Inputs
from tests.support.broker import Service, new_broker, wait_until
from tests.support.traffic import office_flows, records


class Reading:
    """The router's inputs, stepped by hand. `stop` keeps only the checkpoint."""

    def __init__(self, service, runner):
        self.kafka, self.runner = service.settings.kafka, runner
        self.saved = RouterCheckpoint(state=b"")
        self.opened = None
        self.ids = []

    def take(self, rounds=10**6):
        async def run():
            if not self.opened:
                self.opened = Reader.open(self.kafka)
                reader = await self.opened.__aenter__()
                await reader.client.set_topics(self.kafka.inputs)
                self.inputs = Inputs(reader, self.kafka, self.saved)
            values = []
            for _ in range(rounds):
                if not (messages := await self.inputs.take()):
                    break
                values += [value.decode() for value in messages.values.to_pylist()]
                self.ids.extend(messages.ids)
            return values

        return self.runner.run(run())

    def stop(self):
        if self.opened:
            self.saved.inputs = checkpoint.updated(self.saved.inputs, self.inputs.positions)
            self.saved.origins = checkpoint.updated(self.saved.origins, self.inputs.origins)
            self.runner.run(self.opened.__aexit__(None, None, None))
            self.opened = None


@contextmanager
def reading(service):
    with asyncio.Runner() as runner:
        made = Reading(service, runner)
        yield made
        made.stop()
    assert len(set(made.ids)) == len(made.ids)


def send(service, word, count):
    values = [f"{word}{number}" for number in range(count)]
    service.send(values)
    return values


def recreate(service, partitions=1):
    def listed():
        return service.topic("flows") in service.admin(lambda client: client.list_topics())

    service.admin(lambda client: client.delete_topics([service.topic("flows")]))
    wait_until(lambda: not listed())
    service.create("flows", partitions)
    wait_until(listed)


@pytest.mark.parametrize("stopped", [True, False])
def test_a_topic_made_anew_is_read_whole_however_long_it_is(service, stopped):
    with reading(service) as router:
        for word, count in [("first", 30), ("longer", 45), ("as long", 45), ("shorter", 10)]:
            values = send(service, word, count)
            assert router.take() == values
            if stopped:
                router.stop()
            recreate(service)
    assert (router.ids[0], router.ids[-1]) == (f"{service.name}.flows:0:0", f"{service.name}.flows@4:0:9")


def test_a_partition_that_goes_and_comes_back_repeats_no_id(service):
    service.create("flows", 2)
    with reading(service) as router:
        for word, partitions in [("two", 1), ("one", 2), ("two again", 1)]:
            values = send(service, word, 20)
            assert sorted(router.take()) == sorted(values)
            router.stop()
            recreate(service, partitions)


def test_what_was_read_ahead_of_a_deleted_topic_is_not_dropped(service, monkeypatch):
    monkeypatch.setattr(inputs, "_MESSAGES", 30)
    service.create("flows", 2)
    old = [value for word in "abcd" for value in send(service, word, 20)]
    with reading(service) as router:
        early = router.take(rounds=1)
        monkeypatch.undo()
        recreate(service, 2)
        new = send(service, "new", 200)
        # All of the old topic came with the first fetch.
        assert len(early) < len(old) and sorted(early + router.take()) == sorted(old + new)


@pytest.mark.parametrize("lacking", ["checkpoint", "broker"])
def test_without_a_topic_id_reading_goes_on_and_a_shorter_topic_is_read_whole(service, monkeypatch, lacking):
    if lacking == "broker":
        monkeypatch.setattr(protocol.IdentityRequest, "_CLASSES", (protocol.MetadataRequest_v4,))
    with reading(service) as router:
        for word in ("first", "more", "anew"):
            values = send(service, word, 20)
            assert router.take() == values
            router.stop()
            if lacking == "checkpoint":
                router.saved.origins = {}  # as in version 1
            if word == "more":
                recreate(service)


def test_a_log_that_lost_its_tail_is_read_on_from_the_cut(tmp_path):
    """As after a power cut. Each service has its own topic, and all share one restart."""
    cases = [(stopped, regrown) for stopped in (True, False) for regrown in (5, 20, 50)]
    with new_broker(tmp_path / "kafka") as broker, asyncio.Runner() as runner:
        services = [Service(broker.address, tmp_path) for _ in range(len(cases) + 1)]
        routers, lengths = [Reading(service, runner) for service in services], {}
        for service, router in zip(services, routers, strict=True):
            kept = send(service, "kept", 30)
            (segment,) = broker.data.glob(f"{service.topic('flows')}-0/*.log")
            lengths[segment] = segment.stat().st_size
            lost = send(service, "lost", 20)
            assert router.take() == kept + lost
        lengths.popitem()  # the last topic only gets a new leader
        broker.stop(kill=True)
        for segment, length in lengths.items():
            with segment.open("r+b") as file:
                file.truncate(length)
        broker.start()
        for service, router, (stopped, regrown) in zip(services, routers, [*cases, (False, 5)], strict=True):
            if stopped:
                router.stop()
            values = send(service, "new", regrown)
            assert router.take() == values
            router.stop()
    firsts = [router.ids[50].partition(".")[2] for router in routers]
    assert firsts == [*["flows@2:0:30"] * len(cases), "flows:0:50"]


def test_a_worker_scores_every_flow_of_a_topic_made_anew_under_new_ids(service):
    values = records(office_flows()[:1200])
    service.send(values[:300])
    worker = service.start_worker()
    service.read("alerts", 300)
    assert worker.stop() == 0
    recreate(service)
    service.send(values[300:750])
    assert "made anew (0), with 450 messages waiting" in " ".join(
        service.run("worker", "--check").stdout.split()
    )
    worker = service.start_worker()
    service.read("alerts", 750)
    recreate(service)
    service.send(values[750:])  # as many again, so the offset alone does not move
    ids = [event["id"] for event in service.read_json("alerts", 1200)]
    assert len(set(ids)) == len(ids) == 1200
    assert worker.log().count("input topic was made anew") == 2
