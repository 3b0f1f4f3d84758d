"""One answer for thousands of incidents is larger than a Kafka message."""

import asyncio
import json
import subprocess

import pytest
from msgspec.structs import replace

from detector.kafka.tools import link
from detector.records.commands import StoryVerdict, Verdict
from tests.detector.triage.examples import reason
from tests.support.broker import RHOWATCH, wait_until
from tests.support.engine import addresses
from tests.support.traffic import office_flows, records, with_worm


@pytest.mark.long
def test_a_verdict_on_a_story_acts_however_large_and_is_undone_as_one(service):
    def rhowatch(*arguments):
        return subprocess.check_output([*RHOWATCH, *arguments, "--config", service.config], text=True)

    def story():
        return json.loads(rhowatch("stories", "--json"))

    def told(verdict):
        latest = {record["id"]: record for record in service.read_json("incidents")}.values()
        return {record["host"] for record in latest if record["story"] and record["verdict"] == verdict}

    flows, infected = with_worm(office_flows())
    service.start_worker()
    service.send(records(flows))
    service.read("alerts", flows.height)
    assert told(None) == set(infected)

    (answer, *_) = rhowatch("verdict", story()["id"], "threat").split()
    assert story()["verdict"] == "threat"
    rhowatch("undo", answer)
    assert story()["verdict"] is None

    one = Verdict(
        id="", verdict="threat", incident="", host="", opening=1, reasons=[reason(levels=[1.0] * 5)]
    )
    own = zip(story()["incidents"], infected, strict=True)
    everyone = [*own, *((host, host) for host in addresses("10.8", range(6000)))]
    verdicts = [replace(one, incident=incident, host=host) for incident, host in everyone]
    command = StoryVerdict(id="all", verdict="threat", story=story()["id"], verdicts=verdicts)
    asyncio.run(link.send(service.settings, command))
    assert len(service.read("commands")) > 5

    def judged():
        changes = (json.loads(record.value)["incident"] for record in service.read("changes"))
        latest = {incident["id"]: incident for incident in changes}.values()
        return {incident["host"] for incident in latest if incident["verdict"] == "threat"}

    wait_until(lambda: '"state":"accepted"' in rhowatch("audit", "--json").splitlines()[0])
    wait_until(lambda: judged() == set(infected))
    assert story()["verdict"] == "threat"
