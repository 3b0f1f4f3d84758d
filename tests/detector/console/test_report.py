from itertools import pairwise

import polars as pl
import pytest
from playwright.sync_api import expect

from detector.console.report import MOST_DETAILED, MOST_LISTED, write_report
from detector.files.run import Run
from detector.files.scoring import Account
from stream_features.errors import UserError
from tests.detector.console.running import rhowatch
from tests.detector.triage.examples import MARKUP, incident, marked_up
from tests.support.needs import sample
from tests.support.office_log import cli, office_lines, write_log  # noqa: F401


@pytest.fixture
def finished(state):
    return lambda *incidents: Run(Account(), list(incidents), state.status())


def test_the_report_works_offline_and_keeps_markup_as_text(tmp_path, finished, page):
    path, requests = tmp_path / "report.html", []
    write_report(path, finished(marked_up(severity="high"), incident("b2", "10.0.1.9")), MARKUP)
    page.context.set_offline(True)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    expect(page.locator("h1:visible")).to_have_text(MARKUP)
    for words, count in {"t1046": 2, "tcp/445 192.0.2.7": 2, "tcp/44": 0, "10.0.1.": 1}.items():
        page.get_by_role("searchbox").fill(words)
        expect(page.locator(".row-link:visible")).to_have_count(count)
    expect(page.locator(".row-link:visible")).to_have_text(["10.0.1.9"])
    page.get_by_label("Severity").select_option("High or worse")
    expect(page.locator("#no-match")).to_be_visible()
    page.get_by_role("searchbox").fill("")
    page.locator(".what:visible").click()
    expect(page.locator(".summary:visible")).to_have_text(MARKUP)
    expect(page.locator(".chart:visible")).to_have_count(3)
    page.keyboard.press("u")
    expect(page.get_by_role("searchbox")).to_be_visible()
    assert page.evaluate("window.ran") is None and page.locator("body img, body script").count() == 0
    assert requests == [path.as_uri()]


def test_a_flood_of_incidents_keeps_the_worst_and_says_what_is_left_out(tmp_path, finished):
    flood = [incident(f"i{n}") for n in range(2 * MOST_LISTED)]
    worst = incident("worst", "10.9.9.9", severity="critical", status="closed")
    write_report(tmp_path / "r.html", finished(*flood, worst), "Flood")
    text = (tmp_path / "r.html").read_text()
    assert text.count('id="incident-') == MOST_DETAILED and 'id="incident-worst"' in text
    assert "2,001 incidents" in text and "The top 1,000 are listed" in text
    assert len(text.encode()) < 5_000_000


def test_incidents_that_found_no_place_are_owned_up_to(tmp_path, finished):
    run = finished(incident())
    for unraised in (0, 1200):
        run.status.counters.left_out = unraised
        write_report(tmp_path / "r.html", run, "Flood")
        assert ("more could not be raised" in (tmp_path / "r.html").read_text()) == bool(unraised)


def test_a_report_counts_its_own_run_and_only_the_flows_that_were_scored(cli, tmp_path, page):  # noqa: F811
    lines = office_lines()
    cuts = [0, len(lines) // 10, len(lines) - 50, len(lines)]
    for number, (first, last) in enumerate(pairwise(cuts)):
        log = write_log(f"{number}.ndjson", lines[first:last])
        cli("detect", log, "--state", "runs", "--report", "r.html", "--events", "e.parquet")
        events = pl.read_parquet("e.parquet")
        page.goto((tmp_path / "r.html").as_uri())
        period = f"{events['ts'].min():%Y-%m-%d %H:%M:%S} to {events['ts'].max():%Y-%m-%d %H:%M:%S} UTC"
        expect(page.locator(".period")).to_contain_text(period)
        expect(page.locator(".period")).to_contain_text(
            f"{len(events):,} flows: {events['rho'].count():,} scored"
        )
        expect(page.locator(".tiles")).to_contain_text(f"{len(events):,}in this run")
        expect(page.locator("#incidents .card")).to_contain_text(
            ["Too short to learn from", "Ended", "of them raised before this run"][number]
        )


def test_nothing_is_cut_off_on_a4(tmp_path, finished, page):
    write_report(tmp_path / "r.html", finished(marked_up(), incident("b2")), "Printed")
    page.set_viewport_size({"width": round((210 - 24) / 25.4 * 96), "height": 1000})
    page.emulate_media(media="print")
    page.goto((tmp_path / "r.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.evaluate("all('.scroll, .card').every((box) => box.scrollWidth <= box.clientWidth + 1)")


def test_a_path_that_cannot_be_written_is_named(tmp_path, finished):
    with pytest.raises(UserError, match=r"cannot write the report .*nowhere"):
        write_report(tmp_path / "nowhere" / "r.html", finished(), "")


def test_the_report_of_ctu13_shows_the_bot_in_under_5_mb(tmp_path):
    capture, path = sample("data/ctu13-scenario6.binetflow.gz"), tmp_path / "r.html"
    done = rhowatch("detect", capture, "--home", "147.32.0.0/16", "--report", path)
    assert done.returncode == 0, done.stderr
    assert "147.32.84.165" in path.read_text() and path.stat().st_size < 5_000_000
