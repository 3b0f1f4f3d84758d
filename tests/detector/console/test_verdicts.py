"""Answers given in Chromium, and what a real engine makes of them."""

import subprocess
import sys

import pytest
from playwright.sync_api import expect

from detector.files.state import StateFolder
from detector.records.incident import Chart
from detector.triage.actions import fingerprint
from tests.detector.triage.examples import MARKUP, NOON, incident, new_state, reason
from tests.support.broker import wait_until
from tests.support.engine import HOST, LEARNED, STORE, calm, made, merged, settings, spread


def detect(folder, first, last, *attacks):
    with folder.open(settings()) as session:
        changes = session.engine.process(merged(calm(first, last), *attacks)).changes
        folder.commit(session, [*(change.incident for change in changes), *session.engine.incidents()])


def upload(minute, size):
    return made(f"upload{minute}", spread(minute, 2, 10), HOST, STORE, 443, size, 5000)


def answer(page, key):
    page.keyboard.press(key)
    page.keyboard.press("Enter")
    expect(page.locator("dialog[open]")).to_have_count(0)


def test_expected_outlasts_an_acknowledgement_and_does_not_hide_a_larger_recurrence(
    tmp_path, start_console, page
):
    folder = StateFolder(tmp_path / "state")
    detect(folder, 0, LEARNED + 10, upload(LEARNED + 2, 2 * 10**8))
    console = start_console("--state", folder.path)
    page.goto(console.url)
    page.locator(".row-link").click()
    first_summary = page.locator(".summary").inner_text().removeprefix(f"{HOST} sent")
    answer(page, "e")
    expect(page.locator("#acknowledged")).to_contain_text("Expected still stands")
    answer(page, "a")
    expect(page.locator("#decisions .accepted")).to_have_count(2)
    assert console.incidents() == [] and folder.incidents()[0].verdict == "expected"

    detect(folder, LEARNED + 10, LEARNED + 130, upload(LEARNED + 120, 2 * 10**11))
    (again,) = wait_until(console.incidents, "the recurrence")
    assert (again["status"], again["verdict"], again["opening"]) == ("open", None, 2)
    expect(page.locator("#earlier")).to_contain_text(first_summary)
    expect(page.locator("#earlier .expected")).to_be_visible()
    answer(page, "t")
    expect(page.locator("#heading")).to_contain_text("Real threat")
    threat = folder.commands()[-1]
    assert threat.opening == 2 and folder.incidents()[0].verdict == "threat"
    assert any(reason.levels for reason in threat.reasons)


@pytest.fixture
def opened(state, start_console, page):
    def open_(first):
        new_state(state.path, [first])
        console = start_console("--state", state.path)
        wait_until(console.incidents, "the incident")
        page.goto(f"{console.url}/incidents/{first.id}")

    return open_


def test_a_dialog_does_not_answer_what_came_after_it_was_opened(state, opened, page):
    opened(incident())
    later = [
        incident(revision=2, reasons=[reason(), reason(kind="upload", port=443, major=True)]),
        incident(revision=3, opening=2),
    ]
    for key, changed in zip("ea", later, strict=True):
        page.keyboard.press(key)
        new_state(state.path, [changed])
        expect(page.locator(".reason")).to_have_count(len(changed.reasons))
        page.keyboard.press("Enter")
        expect(page.locator("dialog[open] .problem")).to_contain_text("Nothing was saved")
        page.keyboard.press("Escape")
        expect(page.locator("#acknowledged [name=opening]")).to_have_value(str(changed.opening))
    assert state.commands() == []


def test_a_new_peer_outdates_a_dialog_and_a_growing_network_does_not():
    def seen(*peers):
        return fingerprint(incident(reasons=[reason(peer_ranges=list(peers))]))

    assert seen("192.0.2.7") != seen("192.0.2.7", "192.0.2.8")
    assert seen("10.7.0.0/24") == seen("10.7.0.0/22")


def test_the_console_knows_every_signals_kinds():
    """Or it would refuse the very rule that it offers for them."""
    script = """
import detector.console.server
from detector.records.kinds import KINDS
known = set(KINDS)
import detector.signals.registry
print(*set(KINDS) - known, end="")
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == ""


def test_a_kind_that_the_console_has_never_heard_of_is_shown_and_answered(state, opened, page):
    chart = Chart(title=MARKUP, unit="flows", start=NOON, step=300, values=[3, 0, 4], usual=1)
    bare = reason(
        kind="new_thing", view="link", measures=[], peer="192.0.2.9", bytes_sent=10**10, chart=chart
    )
    opened(incident(reasons=[bare], trail=[], site="oslo"))
    for text in ("New thing", "192.0.2.9", "10 GB", MARKUP):
        expect(page.locator(".reason")).to_contain_text(text)
    expect(page.locator(".chart")).to_have_count(1)
    page.keyboard.press("s")
    offered = page.evaluate("Object.fromEntries(new FormData(document.querySelector('#suppress form')))")
    narrowest = {
        "host": "10.0.0.5",
        "peer": "192.0.2.9",
        "site": "oslo",
        "port": "445",
        "reason": "new_thing",
    }
    assert offered.items() >= narrowest.items()
    page.keyboard.press("Escape")
    page.keyboard.press("e")
    page.get_by_label("of every host at this site, with 192.0.2.9").check()
    page.keyboard.press("Enter")
    expect(page.locator("#decisions")).to_contain_text("Expected of every host at oslo with 192.0.2.9")
    assert state.commands()[0].scope == "every_host"
