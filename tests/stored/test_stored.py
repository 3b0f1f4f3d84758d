"""What earlier releases stored must open, whole."""

import shutil
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

import rhowatch
from detector.files.state import StateFolder
from detector.triage.store import Store
from tests.stored.make import ENVIRONMENT, SETTINGS, lines
from tests.support.engine import HOST, OTHER, calm, sweep
from tests.support.office_log import cli, read_lines  # noqa: F401

pytestmark = pytest.mark.parametrize("version", ["v1", "v2"])
LATER = calm(65, 70, hosts=4), sweep(66, count=200), sweep(66, OTHER, count=200)


@pytest.fixture
def run(cli, version, monkeypatch):  # noqa: F811
    shutil.copytree(Path(__file__).with_name(version), ".", dirs_exist_ok=True)
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    Path("later.ndjson").write_text(lines(*LATER))
    return cli


def test_a_state_carries_on_with_its_windows_incidents_and_orders(run):
    run("detect", "later.ndjson", "--state", "state", "--incidents", "found.ndjson", "--events", "e.parquet")
    found = {incident["host"]: incident for incident in read_lines("found.ndjson")}
    assert (found[HOST]["status"], found[HOST]["verdict"], found[HOST]["opening"]) == ("open", "threat", 1)
    assert found[HOST]["flows"] > 300
    assert found[OTHER]["status"] == "suppressed"
    events = pl.read_parquet("e.parquet")
    assert events["rho"].null_count() == 0
    assert events.filter(host=HOST, port=445)["endpoints"][0] == 200


def test_an_open_incident_is_as_far_as_the_release_last_showed_it(run):
    folder = StateFolder("state")
    with folder.open(folder.detection(), lock=False) as session:
        (ours,), (shown,) = session.engine.incidents(), folder.incidents()
    saved = rhowatch.Detector.load("saved.detector", **SETTINGS).incidents()[0]
    for incident in (ours, saved):
        assert (incident.score, incident.last_seen, incident.flows) == (
            shown.score,
            shown.last_seen,
            shown.flows,
        )
        assert incident.reasons[0].levels == shown.reasons[0].levels
        assert incident.summary.split(";")[0].split(",")[0] == shown.summary.split(";")[0].split(",")[0]


def test_the_consoles_database_keeps_its_audit_trail(run):
    with closing(Store(Path("console.sqlite"))) as store:
        verdict, rule = (entry.command for entry in store.audit())
        assert (verdict.comment, rule.comment) == ("confirmed", "our scanner")
        assert store.incident(verdict.incident).host == HOST


def test_an_export_starts_a_state_warm(run):
    run("reference", "import", "exported.baseline", "--state", "new")
    run("detect", "later.ndjson", "--state", "new", "--incidents", "found.ndjson")
    assert {incident["host"] for incident in read_lines("found.ndjson")} == {HOST, OTHER}


def test_a_saved_detector_carries_on(run):
    detector = rhowatch.Detector.load("saved.detector", **SETTINGS)
    assert [incident.host for incident in detector.incidents()] == [HOST]
    assert detector.process(pl.read_ndjson("later.ndjson")).events["rho"].null_count() == 0


def test_the_history_holds_what_was_stored_and_what_came_later(run, version):
    run("detect", "later.ndjson", "--state", "state")
    swept = [row for row in rhowatch.History("state").lookup(HOST).rows if row.port == 445]
    assert sum(row.flows for row in swept) == {"v1": 200}.get(version, 400)  # version 1 kept none
