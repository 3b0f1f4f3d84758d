"""From an incident to its host, its peer, another host and a verdict, and the hunt list's answers."""

import json
import shutil
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from detector.console.links import linked
from detector.files.state import StateFolder
from detector.records.incident import Listing
from tests.detector.console.running import rhowatch
from tests.detector.console.test_pages import assert_inert
from tests.detector.triage.examples import MARKUP, NOON, incident, new_state, reason
from tests.support.broker import wait_until
from tests.support.office_log import write_log

HOST, OTHER, PEER, LISTED = "10.0.0.1", "2001:db8::2", "45.9.148.7", "91.212.135.1"
NAME = "cdn.evil-site.com"


def record(minute, host, peer, **fields):
    fields = fields or {"proto": "tcp", "port": 8443, "bytes_sent": 900, "bytes_received": 300}
    fields["site"] = MARKUP
    return json.dumps(
        {"ts": (NOON + timedelta(minutes=minute)).isoformat(), "host": host, "peer": peer, **fields}
    )


@pytest.fixture(scope="module")
def detected(tmp_path_factory):
    """Two hosts call one peer for an hour, and then each meets an indicator."""
    folder, lines = tmp_path_factory.mktemp("detected"), []
    for minute in range(60):
        for host in (HOST, OTHER):
            lines += [record(minute, host, PEER, about="name", peer_name=NAME, proto="tcp", port=8443)]
            lines += [record(minute, host, PEER)]
    log = write_log(folder / "flows.ndjson", [*lines, record(60, HOST, LISTED), record(60, OTHER, LISTED)])
    (folder / "small.toml").write_text("detection = {shards = 1, memory_mb = 32}")
    home, listed = (
        ("--home", "10.0.0.0/8", "--home", "2001:db8::/32"),
        write_log(folder / "list.txt", [LISTED]),
    )
    done = rhowatch(
        "detect", log, *home, "--indicators", listed, "--state", "state", "--config", "small.toml", cwd=folder
    )
    assert done.returncode == 0, done.stderr
    return folder / "state"


@pytest.fixture
def console(detected, tmp_path, start_console):
    return start_console("--state", shutil.copytree(detected, tmp_path / "state"))


def test_from_an_incident_to_its_host_its_peer_another_host_and_a_verdict(console, page):
    page.goto(f"{console.url}/?q={HOST}")
    page.locator("tr:not(.story) .row-link").click()
    expect(page.locator(".reason .facts")).to_contain_text("Listed bylist.txt")
    page.locator("h1 a").click()
    expect(page).to_have_title(f"{HOST} · rhowatch")
    expect(page.locator("#new a")).to_have_text([HOST, LISTED])
    expect(page.locator(".chart .bars")).to_have_count(2)
    page.locator("#called").get_by_role("link", name=PEER).click()
    expect(page.locator("#callers h2")).to_contain_text("2 hosts")
    page.locator("#callers").get_by_role("link", name=NAME).first.click()
    expect(page.locator("h1")).to_have_text(NAME)
    expect(page.locator("#callers")).to_contain_text(MARKUP)
    assert_inert(page)
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.locator("#callers").get_by_role("link", name=OTHER).click()
    expect(page.locator("h1")).to_have_text(OTHER)
    page.locator("#incidents .row-link").click()
    expect(page.locator(".summary")).to_contain_text(OTHER)
    page.keyboard.press("t")
    page.keyboard.press("Enter")
    expect(page.locator("#heading")).to_contain_text("Real threat")

    page.get_by_role("link", name="Lookup").click()
    page.get_by_role("searchbox").fill("192.0.2.0/24, hxxp://nobody[.]com/a")
    page.keyboard.press("Enter")
    expect(page.locator(".empty")).to_contain_text("192.0.2.0/24 or nobody.com in the history")
    expect(page.locator(".empty")).to_contain_text("2026-03-02 12:00 to 2026-03-02 13:00 UTC")

    found = console.get("/api/v1/lookup?q=evil-site.com&limit=1").json
    assert (found["total"], len(found["rows"]), found["rows"][0]["flows"]) == (2, 1, 60)
    assert console.get(f"/api/v1/profile?q={PEER}").json["services"][0]["others"] == 2
    for query, cause in {
        "": "give an address",
        "q=10.0.0.999": "no address",
        "q=::1&limit=0": "limit",
    }.items():
        answer = console.get(f"/api/v1/lookup?{query}")
        assert answer.status == 400 and cause in answer.json["error"]
    assert console.get("/api/v1/lookup?q=list.txt").json["searched"]["terms"] == ["list.txt"]  # never a file


def test_a_link_of_the_hunt_list_is_answered_and_the_answer_undone(console, page, tmp_path):
    page.goto(f"{console.url}/hunt")
    rows = page.locator(".leads tbody tr")
    expect(rows).to_have_count(2, timeout=180_000)
    assert_inert(page)
    for key, left in (("e", 1), ("s", 0)):
        page.keyboard.press("j")
        page.keyboard.press(key)
        page.keyboard.press("Enter")
        expect(page.locator("dialog[open]")).to_have_count(0)
        expect(rows).to_have_count(left)
    expected, rule = StateFolder(tmp_path / "state").commands()
    assert (expected.reasons[0].peer, rule.port) == (PEER, 8443) and rule.host.split("/")[0] != expected.host

    page.get_by_role("link", name="Show the 2 expected or suppressed").click()
    rows.filter(has_text="Expected").get_by_role("button", name="Undo").click()
    page.keyboard.press("Enter")
    rows.get_by_role("button", name="Threat").click()
    page.keyboard.press("Enter")
    expect(rows.filter(has_text="Real threat")).to_have_count(1)
    answers = [lead["answer"]["command"]["type"] for lead in console.get("/api/v1/hunt").json["leads"]]
    assert sorted(answers) == ["suppress", "verdict"]
    assert f"the link from {expected.host}" in console.get("/audit").text


def test_a_hostile_name_or_listing_stays_text_on_its_way_to_its_page(console, page, tmp_path):
    listing = Listing(value=MARKUP, source=MARKUP, labels=[MARKUP])
    new_state(
        tmp_path / "state", [incident(reasons=[reason(text=MARKUP, peer_name=MARKUP, indicator=listing)])]
    )
    wait_until(lambda: console.get("/incidents/a1").status == 200)
    page.goto(f"{console.url}/incidents/a1")
    expect(page.locator(".reason").get_by_text(MARKUP, exact=True)).to_have_count(5)
    assert_inert(page)
    page.locator(".reason .facts").get_by_role("link", name=MARKUP).first.click()
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator("#incidents")).to_contain_text("10.0.0.5")
    assert_inert(page)


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("10.0.0.1 swept 10.7.0.0/21, then (2001:db8::1).", ["10.0.0.1", "10.7.0.0/21", "2001:db8::1"]),
        ("at 12:10:30 on tcp/22, version 1.2.3.4.5, 300.1.1.1 or fe80::", ["fe80::"]),
        ("called a.b.com and not x.a.b.com or a.b.com.net; a.b.com.", ["a.b.com", "a.b.com"]),
    ],
)
def test_a_sentence_links_its_addresses_and_names_and_nothing_else(text, terms):
    marked = linked(text, names=["a.b.com"])
    assert [part.partition("<")[0] for part in str(marked).split("<bdi>")[1:]] == terms
    assert marked.striptags() == text


def test_what_would_turn_a_name_around_is_spelled_out():
    assert linked("a\u202eb", names=["a\u202eb"]).striptags() == r"a\u202eb"
