"""How well incidents are joined into stories, and how fast the console is with a worm on 6,000 hosts.

Each trial lays a worm on 20 hosts, and one unrelated attack, over a simulated office of 100. The worm's
service, pace and spread vary. With RHOWATCH_SAMPLES, it also counts the stories in captures that hold none.
"""

import io
import os
import tempfile
import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.console import time_pages
from benchmarks.measure import Row, report
from detector.config import load_settings
from detector.console.server import DATABASE
from detector.engine import Engine
from detector.files.run import Outputs, detect_files
from detector.files.state import StateFolder
from detector.incidents.stories.telling import stories_of
from detector.study.simulator import (
    HOME,
    STANDARD_KINDS,
    Attack,
    Office,
    in_end_order,
    overlay,
    simulate,
    worm,
)
from detector.triage.sources import FolderSource
from detector.triage.store import Store
from detector.triage.terminal import Terminal
from stream_features.flows import SECOND
from stream_features.formats import flow_batch

START, LEARNING = datetime(2026, 3, 3, 9, tzinfo=UTC), 2  # hours
SETTINGS = load_settings(detection={"home": list(HOME)}).detection
UNJOINED: dict[str, dict[str, Any]] = {
    "forge-office": {},
    "ctu13-scenario6.binetflow.gz": {"detection": {"home": ["147.32.0.0/16"]}},
    "chinavis2016-backbone.csv.gz": {"detection": {"home": ["10.0.0.0/8"]}, "input": {"one_way": True}},
}


def rows(scale: float = 1.0) -> list[Row]:
    return [*trials(max(round(40 * scale), 1)), *captures(), *outbreak(max(round(6000 * scale), 20))]


def trials(count: int) -> list[Row]:
    learned, begin = Engine(SETTINGS), START + timedelta(hours=LEARNING)
    _process(learned, simulate(0, start=START, hours=LEARNING))
    learned.save(state := io.BytesIO())
    office, hours = list(simulate(0, start=begin, hours=3)), 3
    whole = first = apart = 0
    for seed in range(count):
        rng = np.random.default_rng(seed)
        stranger, *hosts = rng.choice(Office(0).workstations, 21, replace=False).tolist()
        model, spreading = (
            Attack.varied("sweep", stranger, begin, rng),
            timedelta(minutes=rng.uniform(10, 150)),
        )
        attacks = [
            replace(attack, service=model.service, pace=model.pace)
            for attack in worm(hosts, begin + timedelta(minutes=10), spreading)
        ]
        other = attacks[0]
        while other.service == model.service:  # a sweep of the worm's own service cannot be told from it
            moment = begin + timedelta(minutes=10) + spreading * rng.random()
            other = Attack.varied(rng.choice(STANDARD_KINDS), stranger, moment, rng)
        end = (begin + timedelta(hours=hours)).timestamp() * SECOND
        hostile = [attack.flows(seed).filter(pl.col("start") < end) for attack in (*attacks, other)]
        engine = Engine.load(io.BytesIO(state.getvalue()), SETTINGS)
        _process(engine, in_end_order(overlay(office, hostile)))
        stories = stories_of(engine.incidents())
        whole += len(stories) == 1 and set(stories[0].hosts) >= set(hosts)
        first += len(stories) == 1 and stories[0].first_host == hosts[0]
        apart += all(set(story.hosts) <= set(hosts) for story in stories)
    return [
        Row(f"worm on 20 hosts, {count} trials: {name}", 100 * good / count, "%", at_least=90)
        for name, good in (("one story", whole), ("right first host", first), ("nobody else in it", apart))
    ]


def captures() -> list[Row]:
    table = []
    for name, sections in UNJOINED.items() if (samples := os.environ.get("RHOWATCH_SAMPLES")) else ():
        settings = load_settings(**sections)
        found = detect_files(
            [Path(samples or "") / "data" / name], settings, Outputs(lambda *_: None)
        ).incidents
        table.append(
            Row(f"{name}: stories among {len(found)} incidents", len(stories_of(found)), "", at_most=0)
        )
    return table


def outbreak(count: int) -> list[Row]:
    """Each host sweeps 120 addresses in two minutes, and the worm takes them all in half an hour."""
    begin, rng = START + timedelta(hours=LEARNING), np.random.default_rng(0)
    hosts = pl.Series([str(IPv4Address("10.0.192.0") + number) for number in range(count)])
    number = np.repeat(np.arange(count), 120)
    seconds = 1800 * np.log1p(number) / np.log(count) + np.tile(np.arange(120), count)
    columns = {
        "start": ((begin.timestamp() + seconds) * SECOND).astype(np.int64),
        "host": hosts.gather(number),
        "peer": hosts.gather(rng.integers(count, size=len(number))).str.replace(
            "10.0.", "10.9.", literal=True
        ),
    }
    sweeps = flow_batch(pl.DataFrame(columns).with_columns(id=pl.lit(""), proto=6, port=445, bytes_sent=62))
    with tempfile.TemporaryDirectory() as name:
        folder = StateFolder(name)
        with folder.open(load_settings(detection={"home": ["10.0.0.0/8"]}).detection) as session:
            session.engine.be_brief()
            _process(session.engine, overlay(simulate(0, start=START, hours=LEARNING + 0.75), [sweeps]))
            folder.commit(session)
        stories = stories_of(folder.incidents())
        story, label = stories[0], f"worm on {count:,} hosts"
        pages = {
            "the queue": "/",
            "the story's page": f"/stories/{story.id}",
            "its incidents": f"/?q={story.id}",
        }
        with closing(Store(Path(name) / DATABASE)) as store:
            for incident in folder.incidents():
                store.add(incident)
        table = [
            Row(f"{label}: stories", len(stories), "", at_most=1),
            Row(f"{label}: hosts in the story", len(story.hosts), ""),
            Row(
                f"{label}: of them, with an incident outside it", _left_out(folder, set(hosts)), "", at_most=0
            ),
            *(
                Row(f"{label}: {page}", ms, "ms", at_most=200)
                for page, ms in time_pages(Path(name), count, None, pages)
            ),
        ]
        began = time.perf_counter()
        Terminal(FolderSource(Path(name))).judge(story.id, {"verdict": "threat"})
        return [*table, Row(f"{label}: `rhowatch verdict` on the story", time.perf_counter() - began, "s")]


def _left_out(folder: StateFolder, hosts: set[str]) -> int:
    return sum(incident.host in hosts and not incident.story for incident in folder.incidents())


def _process(engine: Engine, batches: Iterable[pl.DataFrame]) -> None:
    for flows in batches:
        engine.process(flows)


if __name__ == "__main__":
    report(rows, __doc__)
