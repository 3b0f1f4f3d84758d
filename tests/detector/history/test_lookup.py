"""The history of a state folder equals a slow count over the flows, whatever happens to the runs."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from rhowatch import History, UserError
from stream_features.formats import write_records
from tests.support.history import assert_same_links, by_link, counted, flows_in
from tests.support.needs import sample
from tests.support.office_log import SWEEPER, cli, office_lines, write_log  # noqa: F401
from tests.support.traffic import office_flows, one_way_office

# Dies at a step of the commit, with parts so small that some are written and merged before that.
KILLED = """
import os, sys
from detector.cli import main
from detector.files.state import StateFolder
from detector.history import recorder, store
store.PART_ROWS = 2**int(sys.argv.pop(1))
setattr({owner}, "{step}", lambda *_, **__: os.kill(os.getpid(), 9))
main()
"""
STEPS = ("recorder.Recorder", "prepare"), ("StateFolder", "commit"), ("recorder.Recorder", "committed")


@pytest.fixture(autouse=True)
def small_engine(monkeypatch):
    monkeypatch.setenv("RHOWATCH_DETECTION__MEMORY_MB", "64")


def everything(state):
    return by_link(History(state).lookup("::/0").rows)


def kill(step, bits, *arguments):
    script = KILLED.format(owner=step[0], step=step[1])
    assert subprocess.run([sys.executable, "-c", script, *map(str, (bits, *arguments))]).returncode == -9


def test_runs_add_up_and_repeated_input_or_a_dry_run_adds_nothing(cli):  # noqa: F811
    lines = office_lines()
    log = write_log("flows.ndjson", lines[:9000])
    cli("detect", log, "--state", "state")
    write_log(log, lines)
    cli("detect", log, "--state", "state", "--dry-run")
    assert sum(link[0] for link in everything("state").values()) == 9000
    cli("detect", log, "--state", "state")
    cli("detect", log, write_log("copy.ndjson", lines), "--state", "state")
    expected = counted(flows_in(log))
    assert_same_links(everything("state"), expected)

    printed = cli("lookup", SWEEPER, "--state", "state", "--json").out.splitlines()
    own = {key: link for key, link in expected.items() if SWEEPER in (key[0], key[2])}
    assert_same_links(by_link(map(json.loads, printed)), own)
    table = cli("lookup", SWEEPER, "--state", "state", "--limit", 2).out.splitlines()
    assert table[0].startswith(f"{len(own):,} links of ") and f"and {len(own) - 2:,} more" in table[-1]

    empty = cli("lookup", "hxxp://Evil[.]example.com/a", "192.0.2.77/32", "--state", "state").out
    assert (
        "No traffic with evil.example.com or 192.0.2.77 in" in empty and "2026-03-03 09:00 to 2026" in empty
    )
    assert "No traffic" in cli("lookup", "192.0.2.77", "--state", "state", "--json").err
    assert "rhowatch lookup" in cli("incidents", "192.0.2.77", "--state", "state").err
    for word, cause in {"10.0.0.999": "no address", "iocs.txt": "No such file", "ab" * 16: "a hash"}.items():
        assert cause in cli("lookup", word, "--state", "state", status=2).err

    # A list to watch leaves private addresses out, and a list to look up must not.
    write_log(
        "list.csv", ["indicator,comment", f"{SWEEPER.replace('.', '[.]')},ours", "evil.com,", "not one,"]
    )
    assert_same_links(by_link(History("state").lookup("list.csv").rows), own)


def test_directions_and_copies_count_as_the_flows_that_they_make(cli):  # noqa: F811
    cli(
        "detect",
        write_log("a.ndjson", write_records(one_way_office(0.3))),
        "--state",
        "state",
        "--flush",
        "--events",
        "e.parquet",
    )
    events, rows = pl.read_parquet("e.parquet"), History("state").lookup("::/0").rows
    assert sum(row.flows for row in rows) == events.height > office_flows(0.3).height * 0.9
    assert sum(row.bytes_sent or 0 for row in rows) == events["bytes_sent"].sum()
    assert sum(row.bytes_received or 0 for row in rows) == events["bytes_received"].sum()


def test_old_days_go_but_a_wrong_date_ages_nothing_away(cli, monkeypatch):  # noqa: F811
    def days_after(name, first, last):
        times = (
            datetime(2026, 3, 1, tzinfo=UTC) + timedelta(hours=n / 4)
            for n in range(int(first * 96), int(last * 96))
        )
        lines = [
            json.dumps({"ts": t.isoformat(), "host": "10.0.0.1", "peer": f"45.9.{t.month}.{t.day}"})
            for t in times
        ]
        cli("detect", write_log(name, lines), "--state", "state")
        found = History("state").lookup("10.0.0.1")
        return f"{found.searched.since:%m-%d %H}", sorted(
            row.peer.removeprefix("45.9.") for row in found.rows
        )

    monkeypatch.setenv("RHOWATCH_HISTORY__DAYS", "4")
    assert days_after("1.ndjson", 0, 6) == ("03-02 00", ["3.2", "3.3", "3.4", "3.5", "3.6"])
    assert {"3.5", "3.6", "6.9"} <= set(days_after("2.ndjson", 100, 100.07)[1])


def test_a_folder_that_is_no_state_is_refused(tmp_path):
    with pytest.raises(UserError, match="is not a state folder"):
        History(tmp_path)


@pytest.mark.parametrize(
    "step", [STEPS[1], *(pytest.param(step, marks=pytest.mark.long) for step in STEPS[::2])]
)
def test_a_killed_run_counts_whole_or_not_at_all(cli, tmp_path, step):  # noqa: F811
    lines = office_lines()[:6000]
    first, second = write_log("1.ndjson", lines[:3000]), write_log("2.ndjson", lines[3000:])
    cli("detect", first, "--state", "state")
    kill(step, 10, "detect", second, "--state", "state")
    assert_same_links(everything("state"), counted(flows_in(first, *[second] * (step == STEPS[2]))))
    cli("detect", second, "--state", "state")
    assert_same_links(everything("state"), counted(flows_in(first, second)))


@pytest.mark.long
@pytest.mark.parametrize("capture", ["ctu13-scenario6.binetflow.gz", "motd-taidoor", "motd-numinon"])
def test_real_captures_across_kills_and_repeats(cli, capture):  # noqa: F811
    path = sample(f"data/{capture}")
    kill(STEPS[1], 16, "detect", path, "--state", "state", "--flush")
    assert not everything("state")
    kill(STEPS[2], 16, "detect", path, "--state", "state", "--flush")
    cli("detect", path, "--state", "state", "--flush")
    expected = counted(flows_in(path / "conn.log.gz" if path.is_dir() else path))
    assert_same_links(everything("state"), expected)
    print(f"{capture}: {len(expected):,} links, {sum(link[0] for link in expected.values()):,} flows")
