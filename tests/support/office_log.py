"""A small office's log, and the command run on it in this process."""

import functools
import json
import re
import signal
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

from detector.cli import main
from detector.study.simulator import Attack, Office, simulate
from stream_features.formats import write_records

START = datetime(2026, 3, 3, 9, tzinfo=UTC)
SWEEPER, SCANNER = Office(0, 20).workstations[:2]
COMMAND = (sys.executable, "-m", "rhowatch")


@functools.cache
def office_lines():
    """Three hours. The sweep's incident has closed by the end, and the scan's is open."""
    attacks = [
        Attack("sweep", SWEEPER, START + timedelta(minutes=70)),
        Attack("port_scan", SCANNER, START + timedelta(minutes=170)),
    ]
    return tuple(write_records(pl.concat(simulate(0, 20, START, hours=3, attacks=attacks))))


def write_log(path, lines):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(f"{line}\n" for line in lines))
    return Path(path)


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def of_host(incidents, host):
    """Its one incident. The office has others, such as the roll-up of background scanning."""
    (found,) = [each for each in incidents if each["host"] == host]
    return found


def examples(page, language):
    """The code blocks of a page, given by its path or its name in docs/."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Runs `rhowatch` in an empty folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["rhowatch", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capfd.readouterr()
        assert (ended.value.code or 0) == status, err
        return SimpleNamespace(out=out, err=err)

    handler = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, handler)
