"""What a name record and a one-way record cost beside a two-way flow, and the router's part of each."""

import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from benchmarks.measure import Row, report
from benchmarks.names import write_busy_logs
from benchmarks.traffic import Usual, detect, sliced, usual
from detector.config.detection import DetectionSettings
from detector.engine import Router
from stream_features.formats import ReadOptions, find_inputs, read_flows
from tests.support.sensors import SENSORS

COST = "CPU µs/record"
TWO_WAY, ONE_WAY = "zeek-json", "goflow2-v2"


def rows(scale: float = 1.0) -> list[Row]:
    count, turns = round(1_000_000 * scale), 3 if scale >= 1 else 1
    with TemporaryDirectory() as name:
        return [*_directions(usual(max(scale, 0.1)), count, turns, Path(name)), *_names(count, turns)]


def _least(turns: int, *arguments: object) -> float:
    """The first run may have to compile."""
    return min(detect(*arguments).cpu for _ in range(turns + 1))


def _directions(traffic: Usual, count: int, turns: int, folder: Path) -> Iterator[Row]:
    costs = {}
    for sensor in (TWO_WAY, ONE_WAY):
        few, log, write = folder / "few", folder / "log", SENSORS[sensor].write
        few.write_bytes(write(traffic.learning.head(100)))
        with log.open("wb") as file:
            file.writelines(map(write, sliced(traffic.laps(count))))
        batches = [batch.flows for batch in read_flows(find_inputs([log], ReadOptions()), ReadOptions())]
        records = sum(batch.height for batch in batches)
        whole, start_up = (_least(turns, path, "--home", traffic.home) for path in (log, few))
        costs[sensor] = 1e6 * (whole - start_up) / records
        routing = min(_routing(batches, traffic.home) for _ in range(turns + 1))
        yield Row(f"{sensor}: clocks, targets, pairing and packing", 1e6 * routing / records, COST, at_most=1)
    yield Row("a one-way record", costs[ONE_WAY], COST, "a two-way flow", costs[TWO_WAY], at_most=1)


def _routing(batches: list[pl.DataFrame], home: str) -> float:
    """This has to see every record in order, so only one core can do it."""
    router, began = Router(DetectionSettings(home=[home])), time.thread_time()
    for batch in batches:
        router.route(batch)
    return time.thread_time() - began


def _names(count: int, turns: int) -> Iterator[Row]:
    """With all that the flows and the signals then do with the names."""
    for sites, at_most in ((5000, 1), (count, 3)):
        with TemporaryDirectory() as few, TemporaryDirectory() as many:
            write_busy_logs(Path(few), 100, sites)
            write_busy_logs(Path(many), count, sites)
            alone, beside = (
                _least(turns, Path(many, log)) - _least(turns, Path(few, log)) for log in ("conn.json", "")
            )
        name, flow = 1e6 * (beside - alone) / (2 * count), 1e6 * alone / count
        yield Row(f"a DNS or TLS record, of {sites:,} names", name, COST, "its flow", flow, at_most=at_most)


if __name__ == "__main__":
    report(rows, __doc__)
