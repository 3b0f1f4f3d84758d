import json

import pytest
from playwright.sync_api import expect

from detector.console.report import write_report
from detector.files.run import Run
from detector.files.scoring import Account
from detector.files.state import StateFolder
from detector.records.ties import Part, Tie
from tests.detector.console.running import rhowatch
from tests.detector.triage.examples import MARKUP, NOON, incident, marked_up, new_state, reason
from tests.support.engine import HOST, calm, merged, settings, sweep
from tests.support.stories import INFECTED, worm

STORY = "s1-00000000000000a1"


@pytest.fixture
def outbreak(tmp_path):
    """The story is only foreseen, as the input ends at once."""
    folder = StateFolder(tmp_path / "outbreak")
    with folder.open(settings()) as session:
        session.engine.process(merged(calm(0, 67), *worm(61, INFECTED[:4], apart=1), sweep(62, HOST, 22)))
        folder.commit(session)
    return folder


def test_a_story_is_one_row_and_is_answered_and_undone_as_one(outbreak, start_console, page):
    console = start_console("--state", outbreak.path)
    page.goto(console.url)
    expect(page.locator("#queue .row-link")).to_have_text([HOST, "Story of 4 hosts"])
    assert len(console.incidents()) == 5
    page.get_by_text("Story of 4 hosts").click()
    expect(page.locator(".stages li")).to_contain_text([f"{INFECTED[0]} reached"])
    expect(page.locator(".graph .first")).to_contain_text(INFECTED[0])

    page.keyboard.press("e")
    page.keyboard.press("Enter")
    expect(page.locator("#decisions .tag")).to_have_text("Accepted")
    expect(page.locator("#heading .tag")).to_have_text(["Ended", "Expected"])
    assert [each.host for each in outbreak.incidents() if each.status == "open"] == [HOST]
    assert [each["host"] for each in console.incidents()] == [HOST]

    page.get_by_role("button", name="Undo").click()
    page.keyboard.press("Enter")
    expect(page.locator("#heading .tag")).to_have_text(["Open"])

    listed = rhowatch("stories", "--state", outbreak.path, "--json").stdout.splitlines()
    assert list(map(json.loads, listed)) == console.get("/api/v1/stories").json["stories"]
    assert json.loads(listed[0])["hosts"] == INFECTED[:4]


def test_a_storys_text_stays_text_in_the_console_and_the_report(tmp_path, start_console, page):
    tie = Tie(kind="reached", incident="00000000000000a1", host="10.0.0.5", what=MARKUP, at=NOON, since=NOON)
    calls = [reason(kind="beacon", text=MARKUP, peer="192.0.2.7", peer_name=MARKUP)]
    members = [
        marked_up(id="00000000000000a1", story=STORY, reasons=calls),
        incident("00000000000000a2", "10.0.0.6", story=STORY, part=Part(began={"sweep": NOON}, ties=[tie])),
    ]
    folder = new_state(tmp_path / "state", members)
    console = start_console("--state", folder.path)
    write_report(tmp_path / "r.html", Run(Account(), members, folder.status()), "A run")
    for url in (console.url, (tmp_path / "r.html").as_uri()):
        page.goto(url)
        page.get_by_text("Story of 2 hosts").first.click()
        expect(page.locator(".stages")).to_contain_text(MARKUP)
        assert page.evaluate("window.ran") is None and not page.locator("img").count()
    # The second incident once gave its name to a story of its own.
    page.goto(f"{console.url}/stories/s1-00000000000000a2")
    expect(page.locator(".facts")).to_contain_text(STORY)
    assert console.get("/stories/s1-0000000000000000").status == 404
