"""Who else can read what is stored."""

import os
import stat
from pathlib import Path

import pytest

from detector.config.detection import DetectionSettings
from detector.config.feed import FeedSettings
from detector.files.notices import Notices
from detector.files.state import StateFolder
from detector.indicators import supply
from detector.records.commands import Suppress
from tests.support.office_log import office_lines, write_log

STATE = Path("state")


@pytest.fixture(params=[0o022, 0o077])
def umask(request):
    before = os.umask(request.param)
    yield
    os.umask(before)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode) & 0o777


@pytest.mark.parametrize(
    ("given", "folders", "files"),
    [(None, 0o700, 0o600), (0o755, 0o700, 0o600), (0o2750, 0o750, 0o640), (0o2770, 0o770, 0o660)],
)
def test_a_state_is_its_owners_unless_its_folder_lets_only_a_group_in(cli, umask, given, folders, files):
    if given:
        STATE.mkdir()
        STATE.chmod(given)
    cli("detect", write_log("flows.ndjson", office_lines()[:500]), "--state", STATE)
    StateFolder(STATE).beat()
    supply._save(STATE / "indicators", {"feed": b""}, ["feed"])
    with Notices(FeedSettings(), STATE):
        made = list(STATE.rglob("*"))
    assert {".db", ".snapshot", ".parquet", ".pulse"} <= {path.suffix for path in made}
    assert {path: mode_of(path) for path in made} == {
        path: folders if path.is_dir() else files for path in made
    }
    assert mode_of(STATE) == (given or 0o700) & 0o777


def test_a_folder_that_a_command_starts_is_closed_even_in_a_shared_one(tmp_path, umask):
    tmp_path.chmod(0o770)
    StateFolder(tmp_path / "state").send(Suppress(id="rule", port=22), DetectionSettings(memory_mb=64))
    assert (mode_of(tmp_path / "state"), mode_of(tmp_path / "state" / "state.db")) == (0o700, 0o600)
