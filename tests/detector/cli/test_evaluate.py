import json
import re
import shlex
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

from detector.cli import app
from detector.study.simulator import KINDS, Attack, Office, simulate
from stream_features.errors import UserError
from stream_features.formats import write_records

DOCS = (Path(__file__).parents[3] / "docs/evaluate.md").read_text()
START = datetime(2026, 3, 5, 9, 30, tzinfo=UTC)
VICTIM = Office(0, 20).workstations[0]


def write(path, flows):
    path.write_text(write_records(flows).str.join("\n").item() + "\n")
    return path


def evaluate(*arguments):
    return CliRunner().invoke(app, ["evaluate", *map(str, arguments)], catch_exceptions=False)


def row(text, first):
    line = next(line for line in text.splitlines() if line.startswith(f"| {first} "))
    return [cell.strip() for cell in line.strip("|").split(" | ")]


@pytest.fixture(scope="module")
def flows():
    attacks = [Attack("sweep", VICTIM, START + timedelta(minutes=80)), Attack("upload", VICTIM, START)]
    return pl.concat(simulate(0, 20, START, 2, attacks))


@pytest.fixture(scope="module")
def log(flows, tmp_path_factory):
    return write(tmp_path_factory.mktemp("capture") / "flows.log", flows)


def test_an_attack_that_ends_while_learning_counts_as_missed(log):
    printed = evaluate(log).stdout
    assert row(printed, "rhowatch")[1] == "1 of 2 (50%)"
    assert float(row(printed, "rhowatch")[6]) > 0.95
    assert row(printed, "sweep")[1:4] == ["1,000", "1 of 1 (100%)", "0"]
    assert row(printed, "upload")[1:4] == ["5", "0 of 1 (0%)", "1"]


def test_without_labels_every_incident_is_false_and_the_user_is_told(log):
    printed = evaluate(log, "--benign", "Sweep", "--benign", "upload", "--baselines").stdout
    assert int(row(printed, "rhowatch")[3]) >= 1
    assert "--splice measures recall" in printed


def test_baselines_are_judged_on_labels_too(log):
    printed = evaluate(log, "--baselines").stdout
    assert row(printed, "fixed thresholds")[1] == "1 of 2 (50%)"


def test_details_on_standard_output_are_not_mixed_with_the_tables(log):
    result = evaluate(log, "--attack", "Port scan", "--seeds", 2, "--first-seed", 7, "--details", "-")
    trials = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(one["seed"], one["trial"]) for one in trials] == [(7, 0), (7, 1), (8, 0), (8, 1)]
    assert {one["kind"] for one in trials} == {"port_scan"}
    assert row(result.stderr, "port_scan")[1] == "4 of 4 (100%)"


def test_a_label_cannot_steer_the_terminal_or_break_the_table(flows, tmp_path):
    odd = flows.with_columns(pl.col("label").replace("sweep", "a|b\x1b[31m[bold]"))
    assert r"| a\|b\x1b[31m[bold] |" in evaluate(write(tmp_path / "odd.log", odd)).stdout


def test_unreadable_records_are_counted(log, tmp_path):
    (tmp_path / "torn.log").write_text(log.read_text() + '{"ts": "yesterday\n')
    assert "Note: 1 rejected" in evaluate(tmp_path / "torn.log").stdout


def test_details_never_overwrite_the_capture(log):
    with pytest.raises(UserError, match="would overwrite an input"):
        evaluate(log, "--details", log)


def test_a_capture_too_short_to_learn_from_gives_no_figures(flows, tmp_path):
    with pytest.raises(UserError, match="ended before learning"):
        evaluate(write(tmp_path / "short.log", flows.head(500)), "--details", tmp_path / "details.ndjson")
    assert [path.name for path in tmp_path.iterdir()] == ["short.log"]


@pytest.mark.parametrize("command", re.findall(r"`rhowatch evaluate (flows\.log[^`]*)`", DOCS))
def test_the_documented_commands_run(command, log, monkeypatch):
    monkeypatch.chdir(log.parent)
    write(Path("malware.log"), Attack("beacon", "192.168.1.5", START, peer="203.0.113.9").flows(0))
    fewer = ("--attack", "sweep") * ("--baselines" in command)
    printed = evaluate(*shlex.split(command), *fewer, "--seeds", 1).stdout
    assert row(printed, "controller" if "--recording" in command else "sweep")


@pytest.mark.parametrize(
    ("controller", "cause"),
    [((), "give both"), (("--controller", "evil"), "evil"), (("--controller", "::9"), "no flow to ::9")],
)
def test_a_recording_without_its_controller_is_refused(log, controller, cause):
    with pytest.raises(UserError, match=cause):
        evaluate(log, "--recording", log, *controller)


def test_the_documented_example_runs_and_every_kind_is_documented(capsys):
    exec(re.search(r"```python\n(.*?)```", DOCS, re.S)[1], {})
    assert capsys.readouterr().out.split()[1::2] == ["0", "0", "1000"]
    assert all(f"| `{kind}` |" in DOCS for kind in KINDS)
