"""Each answer to a state folder loads its engine, here at the default size."""

import re
from itertools import cycle, islice
from pathlib import Path

import pytest
from playwright.sync_api import expect

from detector.files.state import StateFolder
from tests.detector.console.running import rhowatch
from tests.support.broker import wait_until
from tests.support.office_log import SCANNER, office_lines, write_log


def mebibytes(console, measure):
    status = Path(f"/proc/{console.process.pid}/status").read_text()
    return int(re.search(rf"{measure}:\s+(\d+) kB", status)[1]) / 1024


@pytest.mark.parametrize("answers", [4, pytest.param(200, marks=pytest.mark.long)])
def test_answers_leave_the_consoles_memory_flat(answers, tmp_path, start_console, page):
    state = StateFolder(tmp_path / "state")
    done = rhowatch("detect", write_log(tmp_path / "flows.ndjson", office_lines()), "--state", state.path)
    assert done.returncode == 0, done.stderr
    console, resident = start_console("--state", state.path), []
    incident = wait_until(lambda: console.incidents(f"q={SCANNER}+port_scan"), "the incident")[0]
    page.goto(f"{console.url}/incidents/{incident['id']}")
    for key in islice(cycle("aste"), answers):
        page.keyboard.press(key)
        page.keyboard.press("Enter")
        expect(page.locator("dialog[open]")).to_have_count(0)
        resident.append(mebibytes(console, "VmRSS"))
    assert len(state.commands()) == answers and not state.pending()
    print(f"MiB: {[round(size) for size in resident[::20]]}, at most {mebibytes(console, 'VmHWM'):.0f}")
    assert max(resident) - resident[answers // 4] < 20
    assert mebibytes(console, "VmHWM") < 400
