"""The same flows through the command, the library or Kafka, each in a process of its own."""

import pickle
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import polars as pl

from benchmarks.measure import run_process
from benchmarks.service import bench, messages
from benchmarks.traffic import as_zeek, detect, piped, sliced
from detector.files.state import StateFolder
from detector.records.status import Counters
from scripts.kafka_broker import Broker
from stream_features.formats import flow_batch
from tests.support.sensors import SENSORS

_AHEAD = 500_000  # flows that the sender may be ahead of a worker


@dataclass(frozen=True)
class Work:
    cpu: float  # seconds, start-up included
    peak_mib: float
    counters: Counters


Interface = Callable[[Iterable[pl.DataFrame], Sequence[str]], Work]  # takes flows and home networks


def command(
    batches: Iterable[pl.DataFrame], home: Sequence[str], sensor: str = "zeek-json", state: Path | None = None
) -> Work:
    """With a state, Parquet events and incidents. Logs arrive as `cat` would join them."""
    parts = map(flow_batch, sliced(batches)) if sensor == "rhowatch" else sliced(batches)
    logs = map(SENSORS[sensor].write, parts)
    with TemporaryDirectory() as name:
        source, state = Path(name) / "flows", state or Path(name) / "state"
        if sensor == "parquet":
            source.mkdir()
            for number, log in enumerate(logs):
                (source / f"{number:05}.parquet").write_bytes(log)
        else:
            piped(logs, source)
        usage = detect(source, "--state", state, *(f"--home={network}" for network in home))
        status = StateFolder(state).status()
    assert status
    return Work(usage.cpu, usage.peak_mib, status.counters)


def library(batches: Iterable[pl.DataFrame], home: Sequence[str]) -> Work:
    with TemporaryDirectory() as name:
        frames = piped((pickle.dumps(as_zeek(flows)) for flows in sliced(batches)), Path(name) / "frames")
        usage = run_process([sys.executable, "-m", "benchmarks.library", frames, *home])
    return Work(usage.cpu, usage.peak_mib, msgspec.json.decode(usage.stdout, type=Counters))


def kafka(broker: Broker, batches: Iterable[pl.DataFrame], home: Sequence[str]) -> Work:
    with bench(broker, home) as one:
        for flows in sliced(batches):
            one.send(messages([flows]))
            one.scored(one.sent - _AHEAD)
        counters = one.scored(one.sent)
        return Work(one.cpu_seconds(), one.peak_mib(), counters)
