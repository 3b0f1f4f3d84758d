"""Names in the history, and new indicators checked against it."""

import json
from pathlib import Path

import polars as pl
import pytest

from rhowatch import History
from tests.support.office_log import cli, read_lines, write_log  # noqa: F401

HOST, OTHER, ASKER = "10.0.0.1", "10.0.0.2", "10.0.0.3"
BAD, SHARED, CALLER, SCANNER = "45.9.148.7", "151.101.1.9", "91.212.135.1", "91.212.135.2"


def record(minute, host, peer, **fields):
    return json.dumps({"ts": f"2026-03-03T09:{minute:02}:00Z", "host": host, "peer": peer, **fields})


def flow(minute, host, peer, port=443, size=1000):
    return record(minute, host, peer, proto="tcp", port=port, bytes_sent=size, bytes_received=size)


def lookup(minute, host, name, *answers):
    return record(minute, host, "10.0.0.53", about="lookup", peer_name=name, answers=answers, duration=86400)


LINES = [
    flow(0, HOST, BAD),
    flow(1, HOST, BAD),
    lookup(2, OTHER, "cdn.evil-site.com", SHARED),
    flow(2, OTHER, SHARED),
    lookup(3, HOST, "notevil-site.com", SHARED),
    flow(3, HOST, SHARED),
    lookup(4, ASKER, "a.evil-site.com"),
    lookup(5, ASKER, "b.evil-site.com"),
    flow(6, CALLER, HOST, 22, size=500_000),
    flow(7, SCANNER, HOST, 22, size=60),
    flow(8, "10.0.0.4", "8.8.8.8", 53),
    flow(30, "10.0.0.4", "93.184.216.34"),
]


@pytest.fixture
def detect(cli, monkeypatch):  # noqa: F811
    monkeypatch.setenv("RHOWATCH_DETECTION__MEMORY_MB", "64")
    log = write_log("flows.ndjson", LINES)

    def run(*arguments):
        cli("detect", log, "--state", "state", "--incidents", "found.ndjson", *arguments)
        return {incident["host"]: incident for incident in read_lines("found.ndjson")}

    assert not run()
    return run


def test_a_domain_finds_the_names_under_it_and_those_who_only_asked(detect):
    history = History("state")
    rows = {row.host: row for row in history.lookup("Evil-Site.com").rows}
    assert {host: (row.peer, row.peer_name, row.flows, row.lookups) for host, row in rows.items()} == {
        OTHER: (SHARED, "cdn.evil-site.com", 1, 0),
        ASKER: (None, "b.evil-site.com", 0, 2),
    }
    assert f"{rows[ASKER].last_seen:%d %H:%M}" == "03 09:05"  # not when its TTL ends
    assert history.lookup([SHARED, OTHER], {"evil-site.com"}).total == 3
    assert {row.peer_name for row in history.lookup(SHARED).rows} == {"cdn.evil-site.com", "notevil-site.com"}
    assert history.lookup(SHARED, OTHER, "evil-site.com").total == 3
    assert not history.lookup(ASKER).rows and not history.lookup("site.com").rows

    profile = history.profile(HOST)
    assert {row.peer for row in profile.called.rows} == {BAD, SHARED} and profile.callers.hosts == 2
    assert [(s.port, s.offered, s.others, s.flows) for s in profile.services] == [
        (443, False, 2, 3),
        (22, True, 2, 2),
    ]
    assert [(hour.flows, hour.bytes) for hour in profile.hours] == [(5, 1_006_120)]
    assert [row.peer for row in history.profile("10.0.0.4").new.rows] == ["93.184.216.34"]


def test_a_new_indicator_raises_an_incident_for_what_the_history_holds_once(detect):
    listed = write_log("list.txt", [BAD, "evil-site.com", "91.212.135.0/24", "8.8.8.8"])
    tried = detect("--indicators", listed, "--dry-run")
    found = detect("--indicators", listed)
    assert tried == found and set(found) == {HOST, OTHER, ASKER, CALLER}
    assert f"had called {BAD} on tcp/443 2 times, last at 2026-03-03 09:01 UTC" in found[HOST]["summary"]
    assert found[OTHER]["reasons"][0]["indicator"]["source"] == "list.txt"
    assert "had looked up b.evil-site.com 2 times" in found[ASKER]["summary"]

    write_log(listed, [BAD, "evil-site.com", "91.212.135.0/24", "93.184.216.34"])
    later = detect("--indicators", listed)
    assert later.pop("10.0.0.4") and later == found


def test_a_run_that_only_checks_new_indicators_keeps_the_last_runs_events(cli):  # noqa: F811
    run = ("detect", write_log("flows.ndjson", LINES), "--state", "state", "--events", "events.ndjson")
    cli(*run)
    events = read_lines("events.ndjson")
    cli(*run, "--incidents", "found.ndjson", "--indicators", write_log("list.txt", [BAD]))
    assert read_lines("found.ndjson") and read_lines("events.ndjson") == events != []


def lease(minute, address, mac, name):
    told = {"about": "lease", "mac": f"02:00:00:00:00:{mac:02x}", "peer_name": name, "duration": 28800}
    return record(minute, address, address, **told)


def test_a_past_contact_goes_to_the_machine_that_made_it(cli):  # noqa: F811
    lines = [lease(0, HOST, 1, "first"), flow(1, HOST, BAD), lease(2, OTHER, 1, "first")]
    lines += [
        lease(3, HOST, 2, "second"),
        flow(4, HOST, BAD),
        flow(5, HOST, BAD),
        lease(6, ASKER, 2, "second"),
    ]
    lines += [lease(7, HOST, 3, "clean"), flow(8, HOST, SHARED), flow(30, HOST, SHARED)]
    run = "detect", write_log("flows.ndjson", lines), "--state", "state", "--incidents", "found.ndjson"
    cli(*run)
    cli(*run, "--indicators", write_log("list.txt", [BAD]))
    found = {each["host"]: (each["asset"], each["flows"]) for each in read_lines("found.ndjson")}
    assert {host: (asset and asset["name"], flows) for host, (asset, flows) in found.items()} == {
        OTHER: ("first", 1),
        ASKER: ("second", 2),
    }
    assert [(row.host, row.flows) for row in History("state").lookup(BAD).rows] == [(HOST, 3)]


def test_totals_that_name_no_machine_are_searched_and_merged_with_those_that_do(detect, cli):  # noqa: F811
    for path in Path("state/history").glob("part-*[!s].parquet"):
        pl.read_parquet(path.read_bytes()).drop("machine").write_parquet(path)
    # The first run's part is too small to be merged with the older one, and the second's is not.
    for minute, peers in ((40, 1), (50, 20)):
        lines = [flow(minute, HOST, BAD), *(flow(minute, OTHER, f"45.9.1.{n}") for n in range(1, peers))]
        cli("detect", write_log(f"{minute}.ndjson", lines), "--state", "state")
        assert History("state").lookup(BAD).rows[0].flows == minute // 10 - 1
        assert History("state").lookup(BAD, SHARED).total == 3
    assert detect("--indicators", write_log("list.txt", [BAD]))[HOST]["flows"] == 4
