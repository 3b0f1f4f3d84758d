"""One simulated day, written as every sensor would write it, through the whole engine."""

from datetime import datetime, timedelta
from functools import cache

import polars as pl
import pytest

from detector.config.detection import DetectionSettings
from detector.engine import Engine
from detector.study.simulator import HOME, Attack, Office, in_end_order, simulate
from tests.support.reading import joined, read_text
from tests.support.records import share_found
from tests.support.sensors import SENSORS

SEED, HOSTS = 5, 20
MIDNIGHT = datetime(2026, 3, 17)
HOURS = {"sweep": 10, "port_scan": 12, "brute_force": 14, "dns_tunnel": 16}
ATTACKS = [
    Attack(kind, host, MIDNIGHT + timedelta(hours=hour))
    for (kind, hour), host in zip(HOURS.items(), Office(SEED, HOSTS).workstations, strict=False)
]
FIELDS = ["start", "host", "peer", "proto", "port", "src_port", "bytes_sent"]
SCORES = ["ts", "host", "rate", "entropy", "gap_variance", "endpoints", "z", "rho", "anomaly"]


@cache
def day():
    return pl.concat(simulate(SEED, HOSTS, MIDNIGHT, 24, ATTACKS))


def score(flows):
    """The events' features and densities, and each incident's host and time of opening."""
    engine = Engine(DetectionSettings(home=list(HOME)))
    results = engine.process(flows), engine.flush()
    assert results[0].rejected.is_empty()
    incidents = [change.incident for result in results for change in result.changes]
    events = pl.concat(result.events.select(SCORES) for result in results)
    return events, {(incident.host, incident.opened_at) for incident in incidents}


@cache
def reference(tick):
    return score(day().with_columns(start=pl.col("start") // tick * tick))


def assert_same_attacks_and_no_more_false_incidents(incidents):
    attackers = {attack.host for attack in ATTACKS}
    found, usual = ({host for host, _ in each} for each in (incidents, reference(1)[1]))
    assert found & attackers == usual & attackers == attackers
    assert len(incidents) <= len(reference(1)[1])


@pytest.mark.parametrize("name", SENSORS)
def test_no_format_changes_features_or_incidents(tmp_path, name):
    sensor = SENSORS[name]
    # An exporter writes a flow when it ends, and pairing counts on that.
    logged = pl.concat(in_end_order([day()])) if sensor.one_way else day()
    decoded = read_text(tmp_path, sensor.write(logged))
    assert list(decoded.mappings) == [sensor.format] and decoded.rejected.is_empty()
    events, incidents = score(decoded.flows)
    expected = day().with_columns(start=pl.col("start") // sensor.tick * sensor.tick)
    if sensor.one_way:
        assert share_found(expected, joined(decoded).flows) > 0.995
    else:
        assert decoded.flows.select(FIELDS).equals(expected.select(FIELDS))
        assert events.equals(reference(sensor.tick)[0]) and incidents == reference(sensor.tick)[1]
    assert_same_attacks_and_no_more_false_incidents(incidents)


def test_logging_flows_as_they_end_hides_no_attack(tmp_path):
    logged = pl.concat(in_end_order([day()]))
    assert not logged["start"].is_sorted()
    _, incidents = score(read_text(tmp_path, SENSORS["zeek-json"].write(logged)).flows)
    assert_same_attacks_and_no_more_false_incidents(incidents)
