"""Clusters that are not as a worker would wish: too small, partly down, or with rules of their own."""

import asyncio
import os
import subprocess

import pytest
from aiokafka.protocol.transaction import InitProducerIdRequest_v0
from rich.console import Console

from detector.kafka.client import coordinators, topics
from detector.kafka.client.configs import topic_configs
from detector.kafka.client.connection import Unreachable
from detector.kafka.client.reader import Reader
from detector.kafka.service.worker import Worker
from detector.kafka.tools.check import check
from detector.metrics import Metrics
from scripts.kafka_broker import fetch_jars
from stream_features.errors import UserError
from tests.support.broker import Service, new_broker
from tests.support.needs import program

# Confluent Cloud's least segment, and settings that it lets users change. A topic's name can forbid more.
POLICY = """
import java.util.*;
import org.apache.kafka.common.errors.PolicyViolationException;
public class Policy implements org.apache.kafka.server.policy.CreateTopicPolicy {
  public void validate(RequestMetadata topic) {
    topic.configs().forEach((key, value) -> {
      if (!key.matches("cleanup.policy|(min|max).compaction.lag.ms|(retention|segment).(bytes|ms)")
          || key.equals("segment.bytes") && Long.parseLong(value) < 52428800
          || topic.topic().startsWith("no-" + key.split("[.]")[0]))
        throw new PolicyViolationException(key + " is against the rules");
    });
  }
  public void configure(Map<String, ?> settings) {}
  public void close() {}
}
"""


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """Two brokers, one down, with a policy and Kafka's default of three replicas for its own topics."""
    folder = tmp_path_factory.mktemp("awkward")
    (folder / "Policy.java").write_text(POLICY)
    compiler = [program("java"), "-m", "jdk.compiler/com.sun.tools.javac.Main"]
    jars = os.pathsep.join(map(str, fetch_jars()))
    subprocess.run([*compiler, "-proc:none", "-cp", jars, folder / "Policy.java"], check=True)
    properties = {
        "create.topic.policy.class.name": "Policy",
        "transaction.state.log.replication.factor": 3,
        "offsets.topic.replication.factor": 3,
    }
    with new_broker(folder / "up", properties=properties, plugins=[folder]) as broker:
        other = new_broker(folder / "down")
        other.configure(
            {
                "node.id": 2,
                "process.roles": "broker",
                "listeners": f"PLAINTEXT://{other.address}",
                "controller.quorum.voters": f"1@127.0.0.1:{broker.ports['CONTROLLER']}",
            }
        )
        other.start()
        other.stop()
        yield broker


def create(service):
    """The replicas of all topics, and the size of the log's segments."""

    async def run():
        settings, log = service.settings, service.topic("routed")
        async with Reader.open(settings.kafka) as reader:
            assert len(reader.client.cluster.brokers()) == 1
            wanted = topics.needs(settings)
            await topics.create(reader, settings.kafka, wanted)
            while len(found := await topics.survey(reader, wanted)) < len(wanted):
                await asyncio.sleep(0.1)
            topics.require_fit(settings.kafka, wanted, found)
            segment = (await topic_configs(reader.client, [log], ["segment.bytes"]))[log]["segment.bytes"]
            return {there.replication for there in found.values()}, int(segment)

    return asyncio.run(run())


def run_check(service):
    asyncio.run(check(service.settings, Console(quiet=True)))


def test_topics_get_a_replica_on_the_broker_that_is_down_and_segments_that_confluent_allows(
    awkward, tmp_path
):
    assert create(Service(awkward.address, tmp_path)) == ({2}, 50 * 2**20)


def test_segments_give_way_to_a_policy_and_retention_does_not(awkward, tmp_path):
    assert create(Service(awkward.address, tmp_path, "no-segment")) == ({2}, 2**30)
    with pytest.raises(
        UserError, match=r"cannot create the topic no-retention.*retention.* against the rules"
    ):
        create(Service(awkward.address, tmp_path, "no-retention"))


def test_check_and_the_worker_name_what_stops_transactions(awkward, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(coordinators, "PATIENCE", 0.5)
    service = Service(awkward.address, tmp_path)
    cause = "cannot run transactions.*Brokers up: 1.*transaction.state.log.replication.factor=3"
    with pytest.raises(Unreachable, match=cause) as refusal:
        run_check(service)

    async def work():
        worker = Worker(service.settings, Metrics())
        running = asyncio.create_task(worker.run())
        while "starting over" not in caplog.messages and not running.done():
            await asyncio.sleep(0.1)
        worker.stopping.set()
        await running

    asyncio.run(work())
    assert str(refusal.value) in [getattr(record, "cause", None) for record in caplog.records]
    assert not [name for name in service.admin(lambda client: client.list_topics()) if service.name in name]


def test_a_cluster_without_consumer_groups_is_named(awkward, tmp_path, monkeypatch):
    monkeypatch.setattr(coordinators, "PATIENCE", 0.5)
    monkeypatch.setattr(coordinators, "_open_transactional_id", lambda *_: asyncio.sleep(0))
    with pytest.raises(Unreachable, match=r"cannot run consumer groups.*offsets.topic.replication.factor=3"):
        run_check(Service(awkward.address, tmp_path))


def test_a_limit_on_the_length_of_transactions_is_named(service, monkeypatch):
    monkeypatch.setattr(coordinators, "TRANSACTION_TIMEOUT", 1000)  # Kafka's default limit is 900
    with pytest.raises(UserError, match=r"needs transaction.max.timeout.ms=1000000"):
        run_check(service)


def test_brokers_that_do_not_speak_our_transactions_are_named(service, monkeypatch):
    monkeypatch.setattr(InitProducerIdRequest_v0, "API_VERSION", 99)
    with pytest.raises(UserError, match="cannot run transactions: its brokers do not support them"):
        run_check(service)


def test_check_names_what_the_cluster_would_refuse_to_create(service):
    service.configure(kafka={"replication": 2})
    with pytest.raises(UserError, match=r"cannot create the topic.*replication factor"):
        run_check(service)
