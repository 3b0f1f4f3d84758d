"""Which end is the source, as a playbook blocks that one."""

import json
import re
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from detector.feed import encode
from detector.records.incident import Asset, Count, SampleFlow, Victim
from tests.support.feed import an_incident
from tests.support.standards import check_ecs, check_ocsf

HOST, PEER, NAME = "10.0.0.80", "203.0.113.9", "cdn.example.net"
SAMPLE = SampleFlow(
    id="1", ts=datetime(2026, 3, 3, tzinfo=UTC), peer=PEER, proto="tcp", port=443, src_port=5555
)
REASON = replace(an_incident().reasons[0], port=443, peer=None)
SHAPES = {
    "target": {"role": "target"},
    "named": {"reasons": [replace(REASON, peer=PEER, peer_name=NAME)], "story": "s1"},
    "victim": {"victim": Victim(address="10.0.0.9", asset=Asset(criticality="critical"))},
    "bare": {"samples": [], "top_peers": []},
}


def encoded(format, shape):
    peers = [Count(name=PEER, flows=9), Count(name="203.0.113.10", flows=1)]
    fields = {"host": HOST, "reasons": [REASON], "samples": [SAMPLE], "top_peers": peers} | SHAPES[shape]
    record = json.loads(encode(an_incident(**fields), format))
    (check_ecs if format == "ecs" else check_ocsf)(record)
    return record


def test_a_target_is_the_destination():
    record = encoded("ecs", "target")
    assert record["destination"] == {"address": HOST, "ip": HOST, "port": 443} and "source" not in record
    first, second = encoded("ocsf", "target")["evidences"]
    assert first["src_endpoint"] == {"ip": PEER, "port": 5555} and first["dst_endpoint"]["port"] == 443
    assert first["dst_endpoint"]["ip"] == second["dst_endpoint"]["ip"] == HOST


def test_an_attacked_asset_is_the_destination():
    record = encoded("ecs", "victim")
    assert (record["source"]["ip"], record["destination"]["ip"]) == (HOST, "10.0.0.9")


def test_the_name_and_the_story_are_carried():
    ecs, ocsf = encoded("ecs", "named"), encoded("ocsf", "named")
    assert ecs["destination"]["domain"] == ocsf["evidences"][0]["dst_endpoint"]["hostname"] == NAME
    assert ecs["tags"] == ocsf["metadata"]["labels"] == ["story:s1"]


@pytest.mark.parametrize("shape", SHAPES)
def test_each_observable_is_named_by_the_path_to_its_value(shape):
    record = encoded("ocsf", shape)
    for observable in record["observables"]:
        value = record
        for step in re.findall(r"\w+", observable["name"]):
            value = value[int(step) if step.isdigit() else step]
        assert value == observable["value"]
    peers = {peer["name"] for peer in record["unmapped"].get("top_peers", [])}
    assert {HOST, *peers} <= {observable["value"] for observable in record["observables"]}
