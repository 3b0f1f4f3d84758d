"""What earlier releases left in Kafka must open, whole."""

import asyncio
from collections import Counter
from pathlib import Path

import pytest

from tests.stored import topics
from tests.stored.make import lines
from tests.stored.test_stored import LATER
from tests.support.engine import HOST, OTHER, calm, merged, sweep

SWEEPS = (66, HOST), (66, OTHER), (77, "10.0.0.3")


@pytest.mark.parametrize("version", ["v1"])
def test_a_service_carries_on_with_its_windows_incidents_and_orders(broker, tmp_path, version):
    stored = Path(topics.__file__).with_name(version) / "topics.msgpack"
    later = lines(*LATER).splitlines()
    with topics.stored_service(broker.address, tmp_path, version) as service:
        asyncio.run(topics.load(service.settings, stored.read_bytes()))
        service.start_worker()
        service.send(later)
        events = service.read_json("alerts", len(later))
        found = {change["incident"]["host"]: change["incident"] for change in service.read_json("changes")}
    assert len(events) == len(later) and all(event["rho"] is not None for event in events)
    assert next(e["endpoints"] for e in events if (e["host"], e["port"]) == (HOST, 445)) == 200
    assert (found[HOST]["status"], found[HOST]["verdict"], found[HOST]["opening"]) == ("open", "threat", 1)
    assert found[HOST]["flows"] > 300
    assert (found[OTHER]["status"], found[OTHER]["suppressed_by"]) == ("suppressed", "rule")


def test_flows_that_a_release_routed_and_never_scored_are_scored_once(broker, tmp_path):
    """Its scorers were held still while its router logged a rule, three sweeps and three epochs' ends."""
    stored = Path(topics.__file__).with_name("v1") / "topics-unscored.msgpack"
    unscored = merged(calm(65, 82, hosts=4), *(sweep(m, host, count=200) for m, host in SWEEPS))
    with topics.stored_service(broker.address, tmp_path, "v1-unscored") as service:
        asyncio.run(topics.load(service.settings, stored.read_bytes()))
        service.start_worker()
        events = service.read_json("alerts", unscored.height)
        found = {change["incident"]["host"]: change["incident"] for change in service.read_json("changes")}
    assert Counter(event["peer"] for event in events) == Counter(unscored["peer"])
    assert all(event["rho"] is not None for event in events)
    assert [(found[host]["status"], found[host]["verdict"]) for _, host in SWEEPS] == [
        ("open", "threat"),
        ("suppressed", None),
        ("open", None),
    ]
