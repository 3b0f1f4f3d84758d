import json
from datetime import UTC, datetime

import jsonschema
import msgspec
import pytest
from msgspec.structs import replace

from detector.feed import alert, encode
from detector.records.incident import Count, Incident, SampleFlow, Technique
from detector.records.kinds import KINDS
from tests.support.feed import an_incident
from tests.support.standards import check_ecs, check_ocsf

NOW = datetime.now(UTC)
SUB = Technique(
    id="T1595.001",
    name="Scanning IP Blocks",
    tactic="Reconnaissance",
    url="https://attack.mitre.org/techniques/T1595/001/",
)
SHAPES = {
    "sweep": {},
    "closed": {"status": "closed", "revision": 3, "verdict": "threat"},
    "suppressed": {"status": "suppressed", "suppressed_by": "config-1"},
    "reopened": {"opening": 2, "revision": 4, "reopened_at": NOW},
    "bare": {"reasons": [], "techniques": [], "top_peers": [], "samples": [], "asset": None},
    "outside, IPv6": {"host": "2001:db8::7", "home": False, "techniques": [SUB], "site": 'a "b"\n'},
    "no ports": {
        "samples": [SampleFlow(id="1", ts=NOW, peer="::1")],
        "top_peers": [Count(name="::1", flows=1)],
    },
}


def encoded(format, **changes):
    line = encode(an_incident(**changes), format)
    assert b"\n" not in line
    return json.loads(line)


@pytest.mark.parametrize("shape", SHAPES)
def test_no_shape_of_incident_breaks_ecs(shape):
    check_ecs(encoded("ecs", **SHAPES[shape]))


@pytest.mark.parametrize("shape", SHAPES)
def test_no_shape_of_incident_breaks_ocsf(shape):
    check_ocsf(encoded("ocsf", **SHAPES[shape]))


@pytest.mark.parametrize("fault", [{"kind": "alarm"}, {"severity": "73"}, {"colour": 1}, {"type": "info"}])
def test_the_ecs_check_can_fail(fault):
    record = encoded("ecs")
    record["event"] |= fault
    with pytest.raises(AssertionError):
        check_ecs(record)


@pytest.mark.parametrize("fault", [{"class_uid": 2001}, {"time": "now"}, {"colour": 1}])
def test_the_ocsf_check_can_fail(fault):
    with pytest.raises(jsonschema.ValidationError):
        check_ocsf(encoded("ocsf") | fault)


def test_our_own_json_loses_nothing():
    incident = an_incident()
    assert msgspec.json.decode(encode(incident), type=Incident) == incident


@pytest.mark.parametrize(
    ("severity", "elastic", "ocsf"), [("low", 21, 2), ("medium", 47, 3), ("high", 73, 4), ("critical", 99, 5)]
)
def test_a_siem_does_not_misread_the_severity(severity, elastic, ocsf):
    record = encoded("ecs", severity=severity)
    assert (record["event"]["kind"], record["event"]["severity"]) == ("alert", elastic)
    assert record["message"] == "Network sweep"
    assert encoded("ocsf", severity=severity)["severity_id"] == ocsf


def test_a_suppressed_incident_raises_no_alert():
    assert encoded("ecs", status="suppressed")["event"]["kind"] == "event"
    assert encoded("ocsf", status="suppressed")["status"] == "Suppressed"


def test_a_reopening_is_a_new_alert_of_the_same_incident():
    life = [
        {},
        {"revision": 2, "severity": "high"},
        {"revision": 3, "status": "closed"},
        {"revision": 4, "opening": 2, "opening_revision": 4, "reopened_at": NOW},
    ]
    findings = [encoded("ocsf", **step) for step in life]
    assert [finding["type_uid"] for finding in findings] == [200401, 200402, 200403, 200401]
    assert [finding["finding_info"]["uid"] for finding in findings] == ["a1/1", "a1/1", "a1/1", "a1/2"]
    assert {finding["metadata"]["correlation_uid"] for finding in findings} == {"a1"}
    alerts = [encoded("ecs", **step) for step in life]
    assert [record["rhowatch"]["alert_id"] for record in alerts] == ["a1/1", "a1/1", "a1/1", "a1/2"]
    assert len({record["event"]["id"] for record in alerts}) == 4


def test_zero_and_false_are_not_dropped_as_gaps():
    reason = replace(an_incident().reasons[0], port=0)
    record = encoded("ecs", reasons=[reason], home=False)
    assert (record["destination"]["port"], record["rhowatch"]["home"]) == (0, False)


def test_no_kind_lacks_a_title_of_its_own():
    reason = an_incident().reasons[0]
    titles = {alert.title(an_incident(reasons=[replace(reason, kind=kind)])) for kind in KINDS}
    assert len(titles) == len(KINDS)
