"""Today's code against the first release, which had the density rule alone, and against one DuckDB query."""

import json
import os
import pickle
import subprocess
import sys
import tarfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from benchmarks.kafka import learned
from benchmarks.measure import Row, report, run_process
from benchmarks.service import own_broker
from benchmarks.traffic import Usual, as_zeek, detect, sliced, usual, write_zeek
from tests.test_install import FIRST_RELEASE, ROOT

COST = "CPU µs/flow"
RELEASE = "version 0.1.0"

Lap = Callable[[], float]  # one run, which gives its CPU µs a flow


def first_release() -> AbstractContextManager[object]:
    """Within it, the Python processes that start run the first release."""
    folder = ROOT / ".cache" / FIRST_RELEASE
    if not folder.exists():
        with (
            subprocess.Popen(["git", "archive", FIRST_RELEASE], cwd=ROOT, stdout=subprocess.PIPE) as git,
            tarfile.open(fileobj=git.stdout, mode="r|") as sources,
        ):
            sources.extractall(folder, filter="data")
    return patch.dict(os.environ, PYTHONPATH=str(folder), PYTHONSAFEPATH="1")


def rows(scale: float = 1.0) -> list[Row]:
    traffic, count, turns = usual(max(scale, 0.1)), round(1_000_000 * scale), 7 if scale >= 1 else 1
    with TemporaryDirectory() as name:
        return [
            *_files(traffic, count, turns, Path(name)),
            _library(traffic, count, turns, Path(name)),
            _kafka(traffic, count // 2, turns),
        ]


def _released(lap: Lap) -> Lap:
    def run() -> float:
        with first_release():
            return lap()

    return run


def _in_turns(turns: int, ours: Lap, theirs: Lap) -> tuple[float, float]:
    """A machine's speed drifts, so the turn with the median ratio counts."""
    pairs = sorted(((ours(), theirs()) for _ in range(turns)), key=lambda pair: pair[0] / pair[1])
    return pairs[turns // 2]


def _beyond_learning(cpu: Callable[[Path], float], first: Path, whole: Path, count: int) -> Lap:
    """What the flows after the first hour add to a run, once its kernels are compiled."""
    compiled = cache(partial(cpu, whole))

    def lap() -> float:
        compiled()
        return 1e6 * (cpu(whole) - cpu(first)) / count

    return lap


def _files(traffic: Usual, count: int, turns: int, folder: Path) -> Iterator[Row]:
    first = write_zeek([traffic.learning], folder / "first.json")
    whole = write_zeek(traffic.laps(traffic.learning.height + count), folder / "whole.json")

    def plain(log: Path) -> float:
        return detect(log, "--home", traffic.home).cpu

    def stateful(log: Path) -> float:
        with TemporaryDirectory() as state:
            return detect(log, "--home", traffic.home, "--state", state).cpu

    def query(log: Path) -> float:
        prefix = "".join(f"{octet}." for octet in traffic.home.split(".")[:2])
        return run_process([sys.executable, "-m", "benchmarks.link_query", log, prefix]).cpu

    def lap(cpu: Callable[[Path], float]) -> Lap:
        return _beyond_learning(cpu, first, whole, count)

    for work, cpu in (("Zeek JSON to events and incidents", plain), ("  with a state and history", stateful)):
        ours, theirs = _in_turns(turns, lap(cpu), _released(lap(cpu)))
        yield Row(work, ours, COST, RELEASE, theirs, at_most=1)
    ours, theirs = _in_turns(turns, lap(plain), lap(query))
    yield Row("  against ranking its links alone", ours, COST, "DuckDB", theirs)


def _library(traffic: Usual, count: int, turns: int, folder: Path) -> Row:
    first, whole = folder / "first.frames", folder / "whole.frames"
    for path, flows in ((first, traffic.learning.height), (whole, traffic.learning.height + count)):
        path.write_bytes(b"".join(pickle.dumps(as_zeek(part)) for part in sliced(traffic.laps(flows))))

    def cpu(frames: Path) -> float:
        script = ROOT / "benchmarks" / "library.py"  # today's, whichever version it imports
        return json.loads(run_process([sys.executable, "-P", script, frames, traffic.home]).stdout)["cpu"]

    now, then = (_beyond_learning(cpu, first, whole, count) for _ in range(2))
    ours, theirs = _in_turns(turns, now, _released(then))
    return Row("a DataFrame through the library", ours, COST, RELEASE, theirs, at_most=round(1 / 1.5, 2))


def _kafka(traffic: Usual, count: int, turns: int) -> Row:
    with own_broker() as broker, ExitStack() as services:

        def lap(version: AbstractContextManager[object]) -> Lap:
            with version:
                service, more = services.enter_context(learned(broker, traffic))
            service.backlog(more(count // 4))  # loads the kernels that only scoring needs
            return lambda: 1e6 / service.backlog(more(count)).per_cpu_second

        ours, theirs = _in_turns(turns, lap(nullcontext()), lap(first_release()))
    return Row("Kafka to Kafka, exactly once", ours, COST, RELEASE, theirs, at_most=1)


if __name__ == "__main__":
    report(rows, __doc__)
