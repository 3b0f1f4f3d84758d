"""`worker --check`, and topics that were made beforehand."""

import asyncio
import re

import pytest
from rich.console import Console

from detector.config import load_settings
from detector.kafka.service.group import deal
from detector.kafka.tools.check import check
from stream_features.errors import UserError
from tests.support.traffic import office_flows, records


def topics_of(service):
    return {name for name in service.admin(lambda client: client.list_topics()) if service.name in name}


def test_check_changes_nothing_and_the_topics_that_it_lists_are_enough(service):
    service.send(records(office_flows()[:50]))
    service.configure(kafka={"create_topics": False})
    missing = service.run("worker", "--check")
    assert missing.returncode == 2 and f"missing topics: {service.topic('alerts')}," in missing.stderr
    assert topics_of(service) == {service.topic("flows")}

    needs = missing.stdout.split("\n\n")[0]
    for kind, partitions, rest in re.findall(rf"^{service.name}\.(\w+) .*?  (\d+|any) (.*)", needs, re.M):
        service.create(
            kind, 2 if partitions == "any" else int(partitions), dict(re.findall(r"(\S+)=(\S+)", rest))
        )
    fit = service.run("worker", "--check")
    assert fit.returncode == 0 and "the earliest offsets (0), with 50 messages waiting" in fit.stdout
    worker = service.start_worker()
    assert {record.partition for record in service.read("alerts", 50)} == {0, 1}
    worker.stop()
    assert "its checkpoint (50), with 0 messages waiting" in service.run("worker", "--check").stdout


@pytest.mark.parametrize(
    ("kind", "partitions", "configs", "message"),
    [
        ("snapshots", 2, {}, "needs retention.ms=-1"),
        ("alerts", 1, {"max.message.bytes": "100000"}, "needs max.message.bytes=1000000"),
        ("alerts", 1, {"cleanup.policy": "compact"}, "needs cleanup.policy=delete"),
    ],
)
def test_a_topic_that_would_lose_data_is_refused(service, kind, partitions, configs, message):
    service.create(kind, partitions, configs)
    with pytest.raises(UserError, match=f"{service.topic(kind)} {message}"):
        asyncio.run(check(service.settings, Console(quiet=True)))


@pytest.mark.parametrize(
    ("kafka", "message"),
    [
        ({"brokers": "kafka"}, "HOST:PORT"),
        ({"brokers": "PLAINTEXT://kafka:9092"}, "HOST:PORT"),
        ({"inputs": ["alerts"]}, "alerts is named twice"),
        ({"sasl": {"password": "hidden"}}, "SASL needs a mechanism"),
    ],
)
def test_settings_that_cannot_work_are_refused(kafka, message):
    with pytest.raises(UserError, match=message) as refusal:
        load_settings(kafka=kafka)
    assert "hidden" not in str(refusal.value)


@pytest.mark.parametrize("workers", [1, 2, 3, 12])
def test_every_role_is_dealt_once_and_the_router_has_fewest_shards(workers):
    hands = deal(8, workers)
    assert sorted(role for hand in hands for role in hand) == list(range(9))
    assert len(hands[0]) - 1 == min(len(set(hand) - {0}) for hand in hands)
