import json

import pytest

import rhowatch
from benchmarks.controllers import Caller, own_peers
from stream_features.formats import write_records
from tests.support.engine import merged
from tests.support.links import DESKS, calls, office
from tests.support.office_log import cli  # noqa: F401

HOST, PEER = DESKS[0], own_peers(0)[0]


@pytest.fixture
def short(cli, tmp_path):  # noqa: F811
    """Too short to learn from."""
    flows = merged(office(0.25), calls(Caller(20, ports=(8443,)), 0, 0, 0.25), calls(Caller(120), 1, 0, 0.25))
    (tmp_path / "flows.ndjson").write_text("\n".join(write_records(flows)) + "\n")
    return flows


def test_detect_and_hunt_list_the_links_of_a_capture_too_short_to_learn_from(cli, short):  # noqa: F811
    lead = (
        f"{HOST} has called {PEER} on tcp/8443 about every 20 s for 15 min; no other host uses that network"
    )
    printed = cli("detect", "flows.ndjson", "--state", "state").out
    assert "too short to learn from" in printed and lead in printed
    listed = cli("hunt", "--state", "state", "--limit", "1").out.splitlines()
    assert listed[1].endswith(lead) and "and more" in listed[2]

    first, second = map(json.loads, cli("hunt", "--state", "state", "--json").out.splitlines())
    own = short.filter(peer=PEER)
    assert (first["host"], first["peer"], first["proto"], first["port"]) == (HOST, PEER, "tcp", 8443)
    assert (first["flows"], first["bytes_sent"]) == (own.height, own["bytes_sent"].sum())
    assert first["score"] > second["score"] and first["peer_name"] is None


def test_the_library_gives_the_same_hunt(short):
    frame = short.select("host", "peer", "port", "proto", start=short["start"] / 1e6)
    assert [row.peer for row in rhowatch.detect(frame).hunt] == [PEER, own_peers(1)[0]]
