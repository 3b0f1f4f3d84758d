"""Chromium, the console, a worker and a broker, all real."""

import json
from datetime import UTC, datetime, timedelta

import polars as pl
from playwright.sync_api import expect

from detector.study.simulator import Attack, Office, simulate
from stream_features.flows import SECOND
from stream_features.formats import write_records
from tests.support.broker import PATIENCE, broker, service, wait_until  # noqa: F401

START = datetime(2026, 3, 3, 9, tzinfo=UTC)
HOSTS = 30
HOST = Office(0, HOSTS).workstations[0]
SWEEPS = (70, 170, 270)  # minutes: far enough apart for an incident to close in between


def test_a_suppression_outlasts_a_worker_restart_until_it_is_undone(service, start_console, page):  # noqa: F811
    attacks = [Attack("sweep", HOST, START + timedelta(minutes=minute)) for minute in SWEEPS]
    flows = pl.concat(simulate(0, HOSTS, START, 5, attacks))
    minutes = (flows["start"] / SECOND - START.timestamp()) / 60
    service.configure(kafka={"session_timeout": 4})  # how long the killed worker keeps its shards
    worker = service.start_worker()
    console = start_console("--config", service.config)

    def replay(first, last):
        file = service.folder / f"from-{first}.ndjson"
        file.write_text(
            "\n".join(write_records(flows.filter(minutes.is_between(first, last, "left")))) + "\n"
        )
        done = service.run("replay", file, "--topic", service.topic("flows"))
        assert done.returncode == 0, done.stderr

        def scored():
            engine = console.get("/api/v1/status").json["engine"]
            return engine and engine["counters"]["flows"] == (minutes < last).sum()

        wait_until(scored, f"the flows up to minute {last}")

    def of_host(status):
        return console.incidents(f"q={HOST}+sweep&status={status}")

    def seen_after(minute, status):
        after = START + timedelta(minutes=minute)
        return [found for found in of_host(status) if datetime.fromisoformat(found["last_seen"]) > after]

    # An attack appears without a reload, and its page gives the reason.
    page.goto(console.url)
    page.evaluate("window.loadedOnce = true")
    row = page.locator("#queue tr", has_text=HOST)
    expect(row).to_have_count(0)
    replay(0, 80)
    expect(row).to_contain_text("Open", timeout=PATIENCE * 1000)
    assert page.evaluate("window.loadedOnce")
    row.locator("a").click()
    expect(page.locator(".reason").first).to_contain_text("Network sweep")
    expect(page.locator(".reason summary").last).to_contain_text("the same flows, among all the host's")
    expect(page.locator(".summary")).to_contain_text("tcp/445")

    # Suppressing applies to the open incident, and to the next attack after a crash.
    page.get_by_role("button", name="Suppress").click()
    page.locator("dialog[open] [name=comment]").fill("our scanner")
    page.keyboard.press("Enter")
    expect(page.locator("#heading")).to_contain_text("Suppressed")
    worker.kill()
    rule = console.post("/api/v1/suppressions", {"port": 1}).json["id"]
    assert json.loads(service.run("audit", "--json").stdout.splitlines()[0])["state"] == "sent"
    console.post(f"/api/v1/commands/{rule}/undo", {})
    service.start_worker()
    replay(80, 260)
    wait_until(lambda: seen_after(SWEEPS[1], "suppressed"), "the second attack, suppressed")
    assert of_host("active") == []

    # The command line sees the same trail.
    *_, entry = map(json.loads, service.run("audit", "--json").stdout.splitlines())
    assert (entry["state"], entry["command"]["comment"]) == ("accepted", "our scanner")

    # Undoing brings incidents back.
    page.goto(f"{console.url}/suppressions")
    page.get_by_role("button", name="Undo").click()
    page.keyboard.press("Enter")
    expect(page.locator(".empty")).to_contain_text("Nothing is suppressed")
    wait_until(lambda: console.get("/api/v1/commands").json["commands"][0]["state"] == "accepted", "the undo")
    page.goto(f"{console.url}/?status=open")
    replay(260, 280)
    expect(row).to_contain_text("Network sweep")
    (reopened,) = wait_until(lambda: seen_after(SWEEPS[2], "open"), "the third attack")

    # A verdict from the command line reaches the page.
    assert service.run("verdict", reopened["id"], "threat").returncode == 0
    expect(row).to_contain_text("Real threat")
