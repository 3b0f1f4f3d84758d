"""Indicators through `rhowatch detect` and the library."""

import json
from pathlib import Path

import polars as pl
import pytest

import rhowatch
from detector.config import load_settings
from detector.config.indicators import IndicatorFeed
from detector.indicators import watcher
from tests.support.broker import wait_until
from tests.support.feed_servers import site
from tests.support.office_log import cli, examples, read_lines, write_log  # noqa: F401


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(watcher, "FILES_EVERY", 0.01)
    monkeypatch.setattr(watcher, "SETTLES_IN", 0.02)


def flow(second, host, peer):
    return {"ts": f"2026-03-03T09:00:{second:02}Z", "host": host, "peer": peer, "proto": "tcp", "port": 443}


def test_detect_joins_files_and_feeds_and_goes_on_when_a_feed_is_down(cli):  # noqa: F811
    write_log("1.ndjson", [json.dumps(flow(1, "10.0.0.1", "192.0.2.1"))])
    write_log("2.ndjson", [json.dumps(flow(n, f"10.0.0.{n}", f"192.0.2.{n}")) for n in (2, 3)])
    write_log("partner.txt", ["192.0.2[.]1 # <b>[red]loader", "0.0.0.0/0"])
    options = (
        "--indicators",
        "partner.txt",
        "--config",
        "s.toml",
        "--state",
        "state",
        "--incidents",
        "i.ndjson",
    )
    with site() as server:
        server.pages["/list"] = "192.0.2.2"
        Path("s.toml").write_text(f'[indicators.feeds.cti]\nurl = "{server.url}/list"\ntoken = "hush"')
        said = cli("detect", "1.ndjson", *options, "--report", "r.html").out
    assert "wider than a /8" in said and "line 2" in said and "(<b>[red]loader)" in said
    assert "&lt;b&gt;[red]loader" in (page := Path("r.html").read_text()) and "<b>[red]" not in page

    assert "cti: cannot connect" in cli("detect", "2.ndjson", *options).out
    sources = {each["host"]: each["reasons"][0]["indicator"]["source"] for each in read_lines("i.ndjson")}
    assert sources == {"10.0.0.1": "partner.txt", "10.0.0.2": "cti"}
    assert not any(b"hush" in path.read_bytes() for path in Path("state").rglob("*") if path.is_file())
    assert "nowhere.txt" in cli("detect", "1.ndjson", "--indicators", "nowhere.txt", status=2).err


def test_the_library_reads_a_changed_list_again(tmp_path):
    path = write_log(tmp_path / "partner.txt", ["192.0.2.1"])
    frame = pl.DataFrame([flow(n, f"10.0.0.{n}", f"192.0.2.{n}") for n in (1, 2)])
    assert [incident.host for incident in rhowatch.detect(frame, indicators=path).incidents] == ["10.0.0.1"]

    detector = rhowatch.Detector(indicators=[path], memory_mb=32)
    assert [incident.host for incident in detector.process(frame).incidents] == ["10.0.0.1"]
    write_log(path, ["192.0.2.2"])
    wait_until(
        lambda: "10.0.0.2" in [each.host for each in detector.process(frame).incidents], "the new list"
    )


def test_the_docs_name_every_setting_and_their_example_loads(tmp_path):
    (example,) = examples("indicators.md", "toml")
    assert len(load_settings(write_log(tmp_path / "s.toml", [example])).indicators.feeds) == 3
    page = (Path(__file__).parents[3] / "docs/indicators.md").read_text()
    assert [name for name in IndicatorFeed.model_fields if f"`{name}`" not in page] == []


def test_a_new_domain_is_found_in_the_history_on_the_client_and_not_on_its_resolver(cli):  # noqa: F811
    lookup = {
        "about": "lookup",
        "peer_name": "evil.example",
        "proto": "udp",
        "port": 53,
        "answers": ["192.0.2.7"],
    }
    asked = flow(2, "10.0.0.1", "10.0.0.53") | lookup, flow(2, "10.0.0.53", "198.51.100.53") | lookup
    for part, (listed, rows) in enumerate([("other.example", asked), ("evil.example", ())]):
        log = write_log(
            f"{part}.ndjson", map(json.dumps, [flow(1 + 9 * part, "10.0.0.2", "192.0.2.1"), *rows])
        )
        write_log("list.txt", [listed])
        cli("detect", log, "--indicators", "list.txt", "--state", "state", "--incidents", "i.ndjson")
    assert [incident["host"] for incident in read_lines("i.ndjson")] == ["10.0.0.1"]
