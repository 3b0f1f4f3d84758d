"""What the console makes of a detector's signs of life, and of a service's topics on a real broker."""

import asyncio
import os
import time

import pytest
from aiokafka import AIOKafkaProducer
from msgspec import json
from msgspec.structs import replace

from detector.records.incident import Change
from scripts.kafka_broker import free_port
from tests.detector.triage.examples import incident
from tests.support.broker import broker, service, wait_until  # noqa: F401

TOPICS = ("commands", "changes", "status")


@pytest.fixture
def topics(service):  # noqa: F811
    for kind in TOPICS:
        service.create(kind)
    return service


def report(topics, status, seconds_ago=0, flows=0, **fields):
    async def write():
        record = json.encode(replace(status, counters=replace(status.counters, flows=flows), **fields))
        async with AIOKafkaProducer(bootstrap_servers=topics.address) as producer:
            at = round(1000 * (time.time() - seconds_ago))
            await producer.send_and_wait(topics.topic("status"), record, timestamp_ms=at)

    asyncio.run(write())


def states(console):
    return [entry["state"] for entry in console.get("/api/v1/commands").json["commands"]]


def warning_at(console, flows):
    def heard():
        answer = console.get("/api/v1/status").json
        return answer["engine"] and answer["engine"]["counters"]["flows"] == flows and answer

    return wait_until(heard, "the status")["warning"]


def test_a_dead_worker_and_an_idle_one_are_seen_by_a_console_that_just_started(topics, state, start_console):
    report(topics, state.status(), seconds_ago=3600, flows=7)
    console = start_console("--config", topics.config)
    assert warning_at(console, 7).startswith("No worker has reported for 60 min")
    report(topics, state.status(), flows=7)
    wait_until(lambda: "no flow has come through for 60 min" in warning_at(console, 7), "the idle worker")
    assert "pulse stalled" in console.get("/").text
    report(topics, state.status(), seconds_ago=3600, flows=8)  # from a worker whose clock is wrong
    assert warning_at(console, 8) is None


def test_a_run_that_followed_and_died_is_missed_until_another_has_run(state, start_console):
    state.beat()
    os.utime(state.path / "follow.pulse", (time.time() - 3600,) * 2)
    console = start_console("--state", state.path)

    def warning():
        return console.get("/api/v1/status").json["warning"] or ""

    wait_until(lambda: warning().startswith("The detector has not reported for 60 min"), "the silence")
    state.beat()
    wait_until(lambda: "no flow has come through for 60 min" in warning(), "the idle run")
    state.end_pulse()
    wait_until(lambda: not warning(), "the run that ends")


def test_answers_wait_for_a_worker_and_are_lost_with_their_topics(topics, state, start_console):
    topics.send([json.encode(Change(incident(revision=5), True))], "changes")
    console = start_console("--config", topics.config)
    wait_until(console.incidents, "the incident")
    console.post("/api/v1/suppressions", {"port": 22})
    console.post("/api/v1/incidents/a1/verdict", {"verdict": "expected"})
    report(topics, state.status(), commands_taken=1)
    wait_until(lambda: states(console) == ["sent", "accepted"], "the first to be taken")
    assert console.incidents() == []

    topics.admin(lambda client: client.delete_topics([topics.topic(kind) for kind in TOPICS]))
    for kind in TOPICS:
        topics.create(kind)
    wait_until(lambda: states(console) == ["lost", "lost"], "the loss to be noticed")
    assert console.get("/api/v1/suppressions").json["suppressions"] == []
    wait_until(lambda: console.incidents("status=closed"), "the incident that no worker will close")
    topics.send([json.encode(Change(incident(revision=1), True))], "changes")
    wait_until(lambda: console.incidents("status=open"), "the same incident, raised anew")


def test_an_answer_that_cannot_be_sent_says_that_nothing_was_saved(start_console):
    console = start_console("--brokers", f"127.0.0.1:{free_port()}")
    error = console.post("/api/v1/suppressions", {"port": 22}).json["error"]
    assert error.startswith("nothing was saved: ") and error.endswith("Connection refused")
    assert states(console) == []
