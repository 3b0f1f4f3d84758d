import asyncio
import json
from pathlib import Path

import polars as pl
import pytest

from detector.kafka.tools import link
from tests.support.broker import broker, service, wait_until  # noqa: F401
from tests.support.office_log import SCANNER, of_host, office_lines, read_lines, write_log

LINES = office_lines()
HALF = len(LINES) // 2
STATE = ("--state", "state")


@pytest.fixture
def learned(cli):
    cli("detect", write_log("first.log", LINES[:HALF]), *STATE)
    write_log("second.log", LINES[HALF:])


def baseline(cli, *where):
    return json.loads(cli("reference", "show", "--json", *(where or STATE)).out)["baseline"]


def test_an_import_is_not_relearned(cli, learned):
    cli("reference", "export", "warm", *STATE)
    cli("reference", "import", "warm", "--state", "new")
    assert "Learning: done" in cli("reference", "show", "--state", "new").out
    cli("detect", "second.log", "--state", "new", "--events", "e.parquet", "--incidents", "i.json")
    assert pl.read_parquet("e.parquet")["rho"].null_count() == 0
    assert of_host(read_lines("i.json"), SCANNER)["status"] == "open"


def test_a_frozen_reference_does_not_move_until_it_is_unfrozen(cli, learned):
    cli("reference", "freeze", *STATE)
    frozen = baseline(cli)
    assert frozen["frozen"]
    cli("detect", write_log("second.log", LINES[HALF : HALF * 3 // 2]), *STATE, "--events", "e.parquet")
    assert set(pl.read_parquet("e.parquet")["reference"]) == {frozen["version"]}
    cli("reference", "unfreeze", *STATE)
    cli("detect", write_log("second.log", LINES[HALF:]), *STATE)
    assert baseline(cli)["version"] > frozen["version"]


def test_a_reset_is_not_undone_by_what_was_learned_before(cli, learned):
    cli("reference", "reset", *STATE)
    assert baseline(cli)["learning"]
    cli("detect", "second.log", *STATE, "--events", "e.parquet")
    rho = pl.read_parquet("e.parquet")["rho"]
    assert rho.head(1000).count() == 0
    assert rho[-1] is not None


def test_a_bad_import_costs_nothing(cli, learned):
    before = baseline(cli)
    assert "cannot import first.log" in cli("reference", "import", "first.log", *STATE, status=2).err
    cli("detect", "first.log", "--state", "other", "--window", 30)
    cli("reference", "export", "narrow", "--state", "other")
    assert "window" in cli("reference", "import", "narrow", *STATE, status=2).err
    assert baseline(cli) == before


@pytest.mark.parametrize("command", [["show"], ["freeze"], ["reset"], ["export", "out"]])
def test_a_mistyped_or_missing_place_creates_nothing(cli, command):
    assert "there is no state in typo" in cli("reference", *command, "--state", "typo", status=2).err
    assert "--state" in cli("reference", *command, status=2).err
    assert not list(Path().iterdir())


def test_a_service_starts_warm_from_files_and_files_from_a_service(cli, learned, service):  # noqa: F811
    kafka = ("--config", service.config)
    cli("reference", "export", "warm", *STATE)
    service.start_worker()
    cli("reference", "import", "warm", *kafka)
    cli("reference", "freeze", *kafka)
    wait_until(lambda: (status := latest(service)) and status.baseline.frozen)
    assert "Learning: done" in cli("reference", "show", *kafka).out
    service.send([line.encode() for line in LINES[HALF : HALF + 500]])
    assert all(event["rho"] is not None for event in service.read_json("alerts", count=500))

    cli("reference", "export", "back", *kafka)
    cli("reference", "import", "back", "--state", "new")
    assert baseline(cli, "--state", "new")["epsilon"] == baseline(cli)["epsilon"]
    cli("reference", "reset", *kafka)
    wait_until(lambda: baseline(cli, *kafka)["learning"])


def latest(service):  # noqa: F811
    return asyncio.run(link.latest_status(service.settings))
