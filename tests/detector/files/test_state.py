import gzip
import shlex
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from detector.config import load_settings
from detector.files.state import StateFolder
from detector.records.commands import Rebase, Suppress, Verdict
from tests.support.needs import sample
from tests.support.office_log import COMMAND, SCANNER, examples, of_host, office_lines, read_lines, write_log

LINES = office_lines()
HALF = len(LINES) // 2
STATE = ("--state", "state")

# Runs the command, and dies as by kill -9 just after a call of the named function.
DIE_AFTER = """
import os, pkgutil, signal, sys
from detector.cli import main
owner, _, name = sys.argv.pop(1).rpartition(".")
owner = pkgutil.resolve_name(owner)
original = getattr(owner, name)
def fatal(*arguments, **options):
    original(*arguments, **options)
    os.kill(os.getpid(), signal.SIGKILL)
setattr(owner, name, fatal)
main()
"""
DEATHS = {
    2: "detector.files.scoring.Scoring.score",
    4: "detector.files.outputs.PendingOutput.publish",  # the events are in place, the incidents are not
    5: "detector.engine.Engine.save",
    7: "detector.files.state._without_content",  # inside the transaction
    8: "detector.files.state.StateFolder.commit",
}


def contents():
    files = (path for path in Path("state").rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path.name: path.read_bytes() for path in files}


def flows_learned():
    return StateFolder("state").status().counters.flows


def split_runs(cli, header, lines, flags, deaths):
    for part, rows in enumerate(np.array_split(np.array(lines, object), 10)):
        log = write_log(f"logs/{part}.log", [*header, *rows])
        arguments = [
            "detect",
            log,
            *flags,
            *STATE,
            "--events",
            f"{part}.parquet",
            "--incidents",
            f"{part}.json",
        ]
        if part in deaths:
            with StateFolder("state").open(load_settings().detection):  # leaves a command waiting
                StateFolder("state").send(Suppress(id=str(part), host="192.0.2.1"))
            died = subprocess.run([sys.executable, "-c", DIE_AFTER, deaths[part], *arguments])
            assert died.returncode == -signal.SIGKILL
        cli(*arguments)
    cli("detect", "logs", *flags, "--events", "all.parquet", "--incidents", "all.json")

    whole = pl.read_parquet("all.parquet")
    assert pl.read_parquet([f"{part}.parquet" for part in range(10)]).equals(whole)
    # The commands that were left waiting bring open incidents up to date, which adds to their trails.
    incidents, in_parts = (
        {
            each["id"]: each | {"trail": each["trail"][:1]}
            for name in names
            for each in read_lines(f"{name}.json")
        }
        for names in (["all"], range(10))
    )
    assert in_parts == incidents
    assert {each.id for each in StateFolder("state").incidents()} == set(incidents)
    assert flows_learned() == whole.height
    assert len(list(Path("state").glob("*.snapshot"))) == 1
    return whole, incidents


def test_ten_runs_killed_and_repeated_do_not_differ_from_one(cli):
    whole, incidents = split_runs(cli, [], LINES, [], DEATHS)
    assert whole.height == len(LINES)
    assert of_host(incidents.values(), SCANNER)


@pytest.mark.long
def test_ten_runs_on_a_real_capture_do_not_differ_from_one(cli):
    header, *lines = (
        gzip.decompress(sample("data/ctu13-scenario6.binetflow.gz").read_bytes()).decode().splitlines()
    )
    whole, _ = split_runs(cli, [header], lines, ["--home", "147.32.0.0/16"], DEATHS)
    assert whole["anomaly"].sum() > 0


def test_a_file_is_not_learned_twice_when_renamed_compressed_or_grown(cli):
    log = write_log("logs/conn.log", LINES[:HALF])
    with log.open("a") as file:
        file.write(LINES[HALF][:40])  # the sensor is in the middle of a line
    cli("detect", "logs", *STATE, "--events", "first.parquet")
    assert f"{HALF:,}  skipped: already processed" in cli("detect", "logs", *STATE).out

    Path("logs/rotated.gz").write_bytes(gzip.compress(log.read_bytes()))
    log.unlink()
    assert f"{HALF:,}  skipped: already processed" in cli("detect", "logs", *STATE).out
    assert flows_learned() == HALF

    cli("detect", write_log(log, LINES), *STATE, "--events", "second.parquet")
    cli("detect", log, "--events", "all.parquet")
    assert pl.read_parquet(["first.parquet", "second.parquet"]).equals(pl.read_parquet("all.parquet"))


def test_a_quiet_hour_in_a_processed_folder_is_no_failure(cli):
    assert "goes on in the next run" in cli("detect", write_log("logs/conn.log", LINES[:500]), *STATE).out
    assert "Passed over 1 file" in cli("detect", "logs", *STATE).out
    write_log("logs/quiet.log", [])
    assert "Nothing new" in cli("detect", "logs", *STATE).out
    write_log("logs/broken.log", [line.replace('"host":"', '"host":"x') for line in LINES[500:600]])
    assert "no flow" in cli("detect", "logs", *STATE, status=2).err


def test_a_dry_run_changes_nothing_and_a_new_sensitivity_needs_no_relearning(cli):
    first, second = write_log("1.log", LINES[:HALF]), write_log("2.log", LINES[HALF:])
    cli("detect", first, *STATE, "--dry-run")
    assert not Path("state").exists()
    cli("detect", first, *STATE)
    before, raised = contents(), {}
    for sensitivity in (0.5, 10):
        flags = ("--sensitivity", sensitivity, "--events", "e.parquet", "--incidents", "i.json")
        assert "dry run" in cli("detect", second, *STATE, "--dry-run", *flags).out
        assert pl.read_parquet("e.parquet")["rho"].null_count() == 0
        raised[sensitivity] = next(
            each["opened_at"] for each in read_lines("i.json") if each["host"] == SCANNER
        )
    assert raised[10] < raised[0.5]
    assert contents() == before


def test_a_forgotten_home_is_not_passed_over_in_silence(cli):
    cli("detect", write_log("1.log", LINES[:100]), *STATE, "--home", "10.0.0.0/16")
    summary = cli("detect", write_log("2.log", LINES[100:200]), *STATE).out
    assert "Home was 10.0.0.0/16 in the last run and is not set in this one" in summary


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def make_newer(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("engine-1.snapshot", flip_a_bit, ""),
        ("engine-1.snapshot", lambda path: path.write_bytes(path.read_bytes()[:-9]), ""),
        ("engine-1.snapshot", Path.unlink, "No such file"),
        ("state.db", lambda path: path.write_bytes(b"?" * 9000), "not a database"),
        ("state.db", lambda path: path.write_bytes(path.read_bytes()[:9000]), "malformed"),
        ("state.db", lambda path: path.write_bytes(b""), "missing or empty"),
        ("state.db", Path.unlink, "missing or empty"),
        ("state.db", make_newer, "a newer rhowatch"),
    ],
)
def test_damaged_or_newer_state_is_neither_used_nor_overwritten(cli, name, damage, cause):
    cli("detect", write_log("1.log", LINES[:500]), *STATE)
    damage(Path("state") / name)
    before = contents()
    for command in (["detect", write_log("2.log", LINES[500:600])], ["reference", "reset"]):
        (message,) = cli(*command, *STATE, status=2).err.splitlines()
        assert "cannot use the state in state" in message
        assert cause in message
        assert contents() == before


@pytest.mark.parametrize(
    ("setting", "word"), [("window = 30", "window"), ("shards = 3", "shard"), ('profile = "paper"', "")]
)
def test_state_made_under_other_settings_is_neither_used_nor_overwritten(cli, setting, word):
    cli("detect", write_log("1.log", LINES[:500]), *STATE)
    before, config = contents(), write_log("c.toml", ["[detection]", setting])
    message = cli("detect", write_log("2.log", LINES[500:600]), *STATE, "--config", config, status=2).err
    assert "cannot use the state" in message
    assert word in message
    assert contents() == before


def test_a_second_run_is_refused_and_a_command_waits_for_the_next(cli, tmp_path):
    cli("detect", write_log("1.log", LINES[:500]), *STATE)
    log = write_log("2.log", LINES[600:700])
    command = [*COMMAND, "detect", "-", *STATE, "--events", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as first:
        print(*LINES[500:520], sep="\n", file=first.stdin, flush=True)
        first.stdout.readline()
        assert "in use by another run" in cli("detect", log, *STATE, status=2).err
        assert "the next run will" in cli("reference", "freeze", *STATE).out
        cli("detect", log, *STATE, "--dry-run")
        first.communicate()
    assert not StateFolder("state").status().baseline.frozen
    cli("detect", log, *STATE)
    assert StateFolder("state").status().baseline.frozen
    assert flows_learned() == 620


def test_a_verdict_between_runs_shows_at_once_and_is_kept_once(cli, log):
    folder = StateFolder("state")
    assert (folder.incidents(), folder.status(), folder.commands()) == ([], None, [])
    cli("detect", log, *STATE)
    stamp, scan = folder.stamp(), next(each for each in folder.incidents() if each.host == SCANNER)
    verdict = Verdict(id="v", verdict="threat", incident=scan.id, host=SCANNER)
    folder.send(verdict)
    folder.send(verdict)
    assert {each.id: each.verdict for each in folder.incidents()}[scan.id] == "threat"
    assert folder.commands() == [verdict]
    assert folder.stamp() != stamp


def test_a_bad_waiting_command_does_not_stop_later_runs(cli):
    StateFolder("state").send(Rebase(id="r", action="import", exported=b"nonsense"))
    assert "command was refused" in cli("detect", write_log("1.log", LINES[:100]), *STATE).out
    assert not StateFolder("state").pending()


def test_the_manual_does_not_mislead(cli):
    write_log("logs/conn.log", LINES[:HALF])
    write_log("next.ndjson", LINES[HALF:])
    lines = [shlex.split(line) for block in examples("files.md", "sh") for line in block.splitlines()]
    outputs = [cli(*line[1:]).out for line in lines]
    assert pl.read_parquet("events.parquet").height == HALF
    assert "Learning: done" in outputs[-1]
