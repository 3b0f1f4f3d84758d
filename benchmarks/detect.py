"""`rhowatch detect` beside River, on two cores against one, at start-up and with a million hosts."""

import os
import time
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from river.anomaly import HalfSpaceTrees

import rhowatch
from benchmarks.measure import RHOWATCH, Row, Usage, cpu_seconds, report, run_process, stolen_time
from benchmarks.traffic import BATCH, Usual, as_zeek, detect, probes, strangers, usual, write_zeek
from detector.files.state import StateFolder
from stream_features.flows import SECOND

FEATURES = ("rate", "entropy", "gap_variance", "endpoints", "z")
RATE = "flows/CPU-s"
LAPS = 10


def rows(scale: float = 1.0) -> list[Row]:
    traffic = usual(scale)
    repeats = 3 if scale >= 1 else 1
    with TemporaryDirectory() as name:
        folder = Path(name)
        return [
            *throughput(traffic, folder, repeats),
            *two_cores(traffic, folder, repeats),
            *start_up(traffic, folder, repeats),
            *many_hosts(traffic, folder, round(1_000_000 * scale)),
        ]


def throughput(traffic: Usual, folder: Path, repeats: int) -> Iterator[Row]:
    """After learning: what the whole capture costs beyond its first hour. No flow is seen twice."""
    events, home, count = folder / "events.parquet", ("--home", traffic.home), traffic.learned.height
    first_hour = write_zeek([traffic.learning], folder / "first.json")
    whole = write_zeek([traffic.learning, traffic.learned], folder / "whole.json")
    detect(whole, *home)  # compiles

    def race() -> tuple[float, float, float]:
        short, full = (detect(log, *home, events=events).cpu for log in (first_hour, whole))
        learned = pl.read_parquet(events).tail(count)
        if learned["rho"].null_count():
            raise RuntimeError("learning had not ended after the first hour")
        return count / max(full - short, 1e-3), _river_rate(learned.head(50_000)), full

    # In turns, as a machine's speed drifts. The race with the median ratio counts.
    races = sorted((race() for _ in range(2 * repeats + 1)), key=lambda rates: rates[0] / rates[1])
    ours, river, full = races[repeats]
    work = f"Zeek JSON to Parquet and incidents, {traffic.name}"
    yield Row(work, ours, RATE, "River HalfSpaceTrees", river, at_least=8)
    everything = traffic.learning.height + count
    yield Row(f"  all {everything:,} flows, start-up included", everything / full, RATE, "River", river)
    yield Row(
        "  the Python API, from a DataFrame",
        _library_rate(traffic, repeats),
        RATE,
        "the command",
        ours,
        at_least=0.33,
    )


def _river_rate(events: pl.DataFrame) -> float:
    """Its default forest, scoring and then learning from dicts that are already scaled to [0, 1]."""
    logs = events.select(pl.col(FEATURES).cast(pl.Float64).fill_null(0).arcsinh())
    points = logs.select(
        ((pl.all() - pl.all().min()) / (pl.all().max() - pl.all().min())).fill_nan(0)
    ).to_dicts()
    forest = HalfSpaceTrees(seed=0)
    forest.learn_one(points[0])  # builds the trees

    def score() -> None:
        for point in points:
            forest.score_one(point)
            forest.learn_one(point)

    return len(points) / cpu_seconds(score, 1)


def _library_rate(traffic: Usual, repeats: int) -> float:
    learning, learned, times = as_zeek(traffic.learning), as_zeek(traffic.learned), []
    for _ in range(repeats):
        detector = rhowatch.Detector(home=traffic.home)
        detector.process(learning)
        began = time.process_time()
        detector.process(learned)
        times.append(time.process_time() - began)
    return learned.height / min(times)


def two_cores(traffic: Usual, folder: Path, repeats: int) -> Iterator[Row]:
    """By the wall clock, start-up included: of several pairs of runs, the one with the median ratio."""
    count = LAPS * (traffic.learning.height + traffic.learned.height)
    log = write_zeek(traffic.laps(count), folder / "laps.json")

    def run(cores: int) -> Usage:
        return detect(log, "--home", traffic.home, events=folder / f"{cores}.parquet", cores=cores)

    os.sync()  # or writing the log out would take from the second core
    with stolen_time(stolen := []):
        pairs = [(run(1), run(2)) for _ in range(2 * repeats - 1)]
    pairs.sort(key=lambda pair: pair[0].wall / pair[1].wall)
    one, two = pairs[len(pairs) // 2]
    same_events = pl.read_parquet(folder / "1.parquet").equals(pl.read_parquet(folder / "2.parquet"))
    if not same_events or one.stdout.split("Wrote")[0] != two.stdout.split("Wrote")[0]:
        raise RuntimeError("one core and two gave different results")
    work = f"detect on two cores, {count:,} flows"
    yield Row(work, count / two.wall, "flows/s", "one core", count / one.wall, at_least=1.5)
    for name, (one, two) in (("worst", pairs[0]), ("best", pairs[-1])):
        yield Row(f"  the {name} pair", count / two.wall, "flows/s", "one core", count / one.wall)
    yield from stolen


def start_up(traffic: Usual, folder: Path, repeats: int) -> Iterator[Row]:
    help_time = min(run_process([*RHOWATCH, "--help"]).wall for _ in range(repeats))
    yield Row("rhowatch --help", help_time, "s", at_most=0.3)
    few = write_zeek([traffic.learning.head(100)], folder / "few.json")
    yield Row("detect on 100 flows", min(detect(few).wall for _ in range(repeats)), "s", at_most=2)
    # Long enough to score, so that every kernel is needed.
    log = write_zeek([pl.concat([traffic.learning, traffic.learned]).gather_every(5)], folder / "cold.json")
    cold = detect(log, "--home", traffic.home, env={"NUMBA_CACHE_DIR": str(folder / "no-kernels")})
    yield Row("first run, compiling every kernel", cold.wall, "s", at_most=40)


def many_hosts(traffic: Usual, folder: Path, hosts: int) -> Iterator[Row]:
    """After learning, each host opens three flows within one window. The run then saves its state."""
    begin, count = traffic.learning["start"][-1], 3 * hosts
    numbers = (np.arange(at, min(at + BATCH, count)) for at in range(0, count, BATCH))
    crowd = (
        probes(begin + n * 50 * SECOND // count, strangers(n % hosts), strangers(n), 443) for n in numbers
    )
    usage = detect(chain([traffic.learning], crowd), "--home", traffic.home, "--state", folder / "state")
    status = StateFolder(folder / "state").status()
    assert status
    yield Row(
        f"peak memory, {hosts:,} hosts of three flows, with snapshot", usage.peak_mib, "MiB", at_most=1280
    )
    yield Row("  hosts held", status.counters.hosts, "hosts", at_least=hosts)
    yield Row("  hosts evicted", status.counters.evicted, "hosts", at_most=0)


if __name__ == "__main__":
    report(rows, __doc__)
