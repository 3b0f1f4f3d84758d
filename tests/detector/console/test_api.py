import re
import sqlite3
import subprocess
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from detector.console.server import DATABASE
from detector.records.commands import Verdict
from tests.detector.console.running import rhowatch
from tests.detector.triage.examples import SMALL, incident, new_state, reason
from tests.support.broker import wait_until
from tests.support.needs import program

MANUAL = Path(__file__).parents[3] / "docs" / "console.md"


@pytest.fixture
def console(state, start_console):
    roll_up = incident(
        "scans", "198.51.100.1", reasons=[reason(kind="background_scan", measures=[])], trail=[]
    )
    new_state(state.path, [incident(), roll_up])
    console = start_console("--state", state.path)
    wait_until(lambda: len(console.incidents()) == 2, "the incidents")
    return console


def states(console):
    return [entry["state"] for entry in console.get("/api/v1/commands").json["commands"]]


def test_a_verdict_reaches_the_engine_with_the_reasons_and_can_be_undone(console, state):
    sent = console.post("/api/v1/incidents/a1/verdict", {"verdict": "expected", "author": "ops"})
    (command,) = state.commands()
    assert isinstance(command, Verdict) and command.id == sent.json["id"]
    assert (command.host, command.reasons, command.author) == ("10.0.0.5", incident().reasons, "ops")
    assert [found["id"] for found in console.incidents()] == ["scans"]
    assert console.post(f"/api/v1/commands/{command.id}/undo", {}).status == 202
    assert console.get("/api/v1/incidents/a1").json["verdict"] is None
    assert "already undone" in console.post(f"/api/v1/commands/{command.id}/undo", {}).json["error"]
    wait_until(lambda: states(console) == ["accepted", "undone"], "the trail")


def test_a_command_waits_visibly_while_a_run_holds_the_folder(console, state):
    with state.open(SMALL) as session:
        assert console.post("/api/v1/suppressions", {"port": 445, "expires": "7d"}).status == 202
        assert states(console) == ["sent"]
        state.commit(session)
    new_state(state.path)
    wait_until(lambda: states(console) == ["accepted"], "the next run to take it")
    assert 6 < (state.commands()[0].expires - datetime.now(UTC)) / timedelta(days=1) <= 7


def test_bad_requests_name_their_cause_and_send_nothing(console, state):
    rule = "/api/v1/suppressions"
    for path, fields, status, message in [
        (rule, {"comment": "everything"}, 400, "needs a host, peer, domain, site, port or reason"),
        (rule, {"host": "10.0.0.300"}, 400, "host: "),
        (rule, {"hosts": "10.0.0.1", "port": 22}, 400, "hosts: "),
        (rule, {"port": 70000}, 400, "port: "),
        (rule, {"port": True}, 400, "flat JSON object"),
        (rule, {"port": 1, "expires": "2020-01-01"}, 400, "already passed"),
        (rule, {"port": 1, "expires": "soon"}, 400, "expires: "),
        (rule, {"port": 1, "expires": "9999-12-31T23:59-12:00"}, 400, "expires: "),
        (rule, {"port": 1, "comment": "x" * 2001}, 400, "comment: "),
        (rule, {"port": 1, "comment": "x" * 100_000}, 413, "size"),
        (rule, [1], 400, "flat JSON object"),
        ("/api/v1/incidents/a1/verdict", {"verdict": "fine"}, 400, "verdict: "),
        ("/api/v1/incidents/a1/verdict", {"verdict": "threat", "opening": 2}, 409, "opening 1"),
        ("/api/v1/incidents/a1/verdict", {"verdict": "threat", "scope": "any_peer"}, 400, "scope: "),
        (
            "/api/v1/incidents/a1/verdict",
            {"verdict": "expected", "scope": "every_host"},
            400,
            "name its peers",
        ),
        (rule, {"incident": "zz"}, 404, "no incident"),
        ("/api/v1/incidents/scans/verdict", {"verdict": "expected"}, 400, "roll-up"),
        ("/api/v1/incidents/zz/verdict", {"verdict": "threat"}, 404, "no incident"),
        ("/api/v1/commands/config-1/undo", {}, 404, "configuration"),
    ]:
        answer = console.post(path, fields)
        assert (answer.status, message in answer.json["error"]) == (status, True), answer.text
    for query in ("status=new", "since=never", "limit=0", "offset=-1", "host=1"):
        assert console.get(f"/api/v1/incidents?{query}").json["error"].startswith(query.partition("=")[0])
        assert console.get(f"/?{query}").status == 400
    assert state.commands() == []


def test_a_roll_up_has_a_page_though_it_has_no_trail(console):
    assert "Heaviest hosts" in console.get("/incidents/scans").text


def test_the_export_follows_the_filter(console):
    lines = console.get("/api/v1/incidents.csv?q=10.0.0.0/8").text.splitlines()
    assert len(lines) == 2 and lines[1].startswith('"a1","10.0.0.5"')


def test_a_broken_source_is_reported_and_recovers(console, state):
    database = state.path / "state.db"
    database.rename(state.path / "aside")
    wait_until(lambda: console.get("/healthz").status == 503, "the fault to show")
    assert "Cannot read the state folder" in console.get("/").text and len(console.incidents()) == 2
    assert console.post("/api/v1/suppressions", {"port": 1}).status == 503
    assert states(console) == []
    (state.path / "aside").rename(database)
    wait_until(lambda: console.get("/healthz").status == 200, "recovery")


def test_a_fault_of_its_own_is_answered_like_any_error(console, state):
    wait_until(lambda: console.get("/api/v1/status").json["engine"], "all of the folder to be read")
    with closing(sqlite3.connect(state.path / DATABASE, timeout=60)) as database, database:
        database.execute("UPDATE records SET record = x'00'")
    answer = console.get("/api/v1/incidents/a1")
    assert answer.status == 500 and "its log says why" in answer.json["error"]
    assert "This page cannot be shown" in console.get("/").text


def test_a_taken_port_or_a_wrong_folder_gets_one_line(console, state, tmp_path):
    taken = rhowatch("console", "--state", state.path, "--port", console.port)
    assert taken.returncode == 2 and "already in use" in taken.stderr
    wrong = rhowatch("console", "--state", tmp_path / "typo")
    assert wrong.returncode == 2 and "not a state folder" in wrong.stderr and not (tmp_path / "typo").exists()


def test_the_manuals_requests_work(console, state):
    program("curl")
    commands = re.findall(r"^curl (?:.*\\\n)*.*", MANUAL.read_text(), re.MULTILINE)
    for command in commands:
        command = command.replace("http://127.0.0.1:8470", console.url).replace(
            "curl", "curl --noproxy '*' -f"
        )
        subprocess.run(command, shell=True, check=True, capture_output=True)
    assert len(commands) == 2 and len(state.commands()) == 1


def test_the_suppressions_page_warns_of_a_site_that_no_flow_has_had(console):
    wait_until(lambda: console.get("/api/v1/status").json["engine"], "all of the folder to be read")
    console.post("/api/v1/suppressions", {"port": 22})
    assert "No flow has had" not in console.get("/suppressions").text
    console.post("/api/v1/suppressions", {"port": 22, "site": "<oslo>"})
    assert "No flow has had the site &lt;oslo&gt;" in console.get("/suppressions").text
