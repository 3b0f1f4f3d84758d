"""A signal is one file and one line in the list. All the rest comes with the engine."""

import json
import sys

import pytest

from tests.detector.console import running
from tests.stored.make import ENVIRONMENT, lines
from tests.support.broker import wait_until
from tests.support.engine import HOST, OTHER, STORE, calm, made

WITH_THE_TOY = """
from detector.cli import main
from detector.signals.registry import SIGNALS
from tests.support.toy_signal import Telnet
SIGNALS.append(Telnet)
main()
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("RHOWATCH_FEED__FORMAT", "ecs")

    def run(*arguments, text=None):
        done = running.rhowatch(*arguments, "--state", tmp_path / "state", input=text)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_it_joins_a_state_survives_restores_reaches_the_feed_and_the_console_and_is_muted_by_its_kind(
    run, tmp_path, monkeypatch
):
    def detect(first, last, *telnet):
        found = run("detect", "-", "--incidents", "-", text=lines(calm(first, last, hosts=4), *telnet))
        return {record["source"]["ip"]: record for record in map(json.loads, found.splitlines())}

    assert not detect(0, 10)
    monkeypatch.setattr(running, "RHOWATCH", (sys.executable, "-c", WITH_THE_TOY))
    assert not detect(10, 30, made("first", [11, 12], [HOST, OTHER], STORE, 23))
    alert = detect(30, 40, made("second", [31], HOST, STORE, 23))[HOST]
    assert alert["rhowatch"]["summary"] == f"{HOST} opened 2 telnet flows; 2 hosts use telnet"
    assert alert["message"] == "Telnet" and alert["threat"]["technique"]["id"] == ["T1021"]

    console = running.Console(None, "--state", tmp_path / "state")
    try:
        path = f"/incidents/{alert['rhowatch']['id']}"
        wait_until(lambda: console.get(path).status == 200, "the incident's page")
        assert "opened 2 telnet flows" in console.get(path).text.lower()
    finally:
        console.stop()

    run("suppress", "--reason", "telnet")
    later = detect(40, 50, made("third", [41, 42], [HOST, OTHER], STORE, 23))
    assert [later[host]["rhowatch"]["status"] for host in (HOST, OTHER)] == ["suppressed"] * 2
