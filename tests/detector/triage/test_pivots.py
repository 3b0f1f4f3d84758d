import json
import shlex
import subprocess
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from detector.triage.pivots import pivots
from tests.detector.triage.examples import NOON, incident, reason
from tests.support.needs import program

FLOWS = [  # uid, seconds from the incident's last flow, host, port
    ("before", -700, "10.0.0.5", 445),
    ("in-window", -600, "10.0.0.5", 445),
    ("last", 0.5, "10.0.0.5", 445),
    ("other-port", -5, "10.0.0.5", 80),
    ("other-host", -5, "10.0.0.50", 445),
    ("after", 60, "10.0.0.5", 445),
]


def run(command, folder, lines):
    program(command.split()[0])
    (folder / "conn.log").write_text("\n".join(lines) + "\n")
    done = subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True, check=True)
    return done.stdout.splitlines()


def test_the_zeek_filter_picks_the_incidents_flows(tmp_path):
    rows = [
        f"{NOON.timestamp() + at:.6f}\t{uid}\t{host}\t9\t192.0.2.7\t{port}" for uid, at, host, port in FLOWS
    ]
    found = run(pivots(incident())["Zeek"], tmp_path, ["#separator \\x09", *rows])
    assert [line.split("\t")[1] for line in found] == ["in-window", "last"]


@pytest.mark.parametrize(
    "spell", [float, lambda t: f"{datetime.fromtimestamp(t, UTC):%Y-%m-%dT%H:%M:%S.%fZ}"]
)
def test_the_json_filter_picks_them_however_time_is_spelled(tmp_path, spell):
    rows = [
        json.dumps({"ts": spell(NOON.timestamp() + at), "uid": uid, "id.orig_h": host, "id.resp_p": port})
        for uid, at, host, port in FLOWS
    ]
    found = run(pivots(incident())["Zeek JSON"], tmp_path, rows)
    assert [json.loads(line)["uid"] for line in found] == ["in-window", "last"]


def test_no_free_text_reaches_a_filter():
    filters = pivots(incident(host="fe80::1%';echo", reasons=[reason(proto="';echo")]))
    assert filters["Wireshark"] == (
        'ipv6.addr == fe80::1 && frame.time >= "2026-03-02T11:49:00Z" && frame.time <= "2026-03-02T13:00:01Z"'
    )
    assert "echo" not in "".join(filters.values())


def test_a_port_scan_is_not_narrowed_to_one_port():
    scan = incident(reasons=[reason(kind="port_scan", view="host", proto=None, port=None), reason()])
    assert "port" not in pivots(scan)["Wireshark"]


def test_a_trace_of_another_service_does_not_widen_the_filter():
    assert "tcp.port == 445" in pivots(incident(reasons=[reason(), reason(port=53, share=0.01)]))["Wireshark"]


def test_a_target_is_sought_as_the_responder_and_its_filter_stays_one_word():
    attack = replace(incident().reasons[0], filter="dst host 10.0.0.7'; reboot '")
    found = pivots(replace(incident(), host="10.0.0.7", role="target", reasons=[attack]))
    assert shlex.split(found["tcpdump"])[3:] == ["--", attack.filter]
    assert '$5 == "10.0.0.7"' in found["Zeek"] and '."id.resp_h" == "10.0.0.7"' in found["Zeek JSON"]


@pytest.mark.parametrize(("name", "found"), [(None, 1), ("cdn.example.com", 2)])
def test_a_link_is_narrowed_to_its_peer_unless_a_name_may_have_moved(tmp_path, name, found):
    filters = pivots(incident(reasons=[reason(kind="beacon", view="link", peer="192.0.2.7", peer_name=name)]))
    rows = [f"{NOON.timestamp()}\tC1\t10.0.0.5\t9\t{peer}\t445" for peer in ("192.0.2.7", "192.0.2.70")]
    assert len(run(filters["Zeek"], tmp_path, rows)) == found
    assert all(("192.0.2.7" in text) == (not name) for text in filters.values())
