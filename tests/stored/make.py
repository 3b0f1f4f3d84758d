"""Stores a small state as this release does: `python -m tests.stored.make tests/stored/NAME`.

Run it once for each new format version. What earlier versions stored is never made again.
"""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import polars as pl

import rhowatch
from detector.config import Settings
from detector.triage.actions import Triage
from detector.triage.sources import open_source
from detector.triage.store import Store
from stream_features.formats import write_records
from tests.support.engine import OTHER, calm, merged, sweep

SETTINGS = {"shards": 2, "memory_mb": 32}
ENVIRONMENT = {f"RHOWATCH_DETECTION__{name.upper()}": str(value) for name, value in SETTINGS.items()}


def lines(*parts):
    return "\n".join(write_records(merged(*parts))) + "\n"


def make(folder):
    def run(*arguments, text=None):
        command = [sys.executable, "-m", "rhowatch", *arguments, "--state", "state"]
        return subprocess.check_output(command, cwd=folder, env=ENVIRONMENT, input=text, text=True)

    folder.mkdir()
    flows = lines(calm(0, 65, hosts=4), sweep(61, count=200))
    run("detect", "-", text=flows)
    run("suppress", "--host", OTHER, "--author", "soc", "--comment", "our scanner")
    incident = json.loads(run("incidents", "--json").splitlines()[0])
    run("verdict", incident["id"], "threat", "--author", "soc", "--comment", "confirmed")
    store = Store(folder / "console.sqlite")
    asyncio.run(Triage(store, open_source(Settings(), folder / "state")).catch_up())
    store.commit()
    store.close()
    run("reference", "export", "exported.baseline")
    detector = rhowatch.Detector(**SETTINGS)
    detector.process(pl.read_ndjson(flows.encode()))
    detector.save(folder / "saved.detector")
    for lock in folder.glob("state/*.lock"):
        lock.unlink()


if __name__ == "__main__":
    make(Path(sys.argv[1]))
