"""Time and memory from 100 flows to ten million, through every interface and in every format.

`--scale 5` goes on to fifty million, and takes about an hour.
"""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import interfaces
from benchmarks.console import time_pages
from benchmarks.interfaces import Interface
from benchmarks.measure import Row, print_rows, report
from benchmarks.service import own_broker
from benchmarks.traffic import Usual, usual
from detector.files.state import StateFolder
from tests.support.sensors import SENSORS

COST = "CPU µs/flow"
USUAL = "zeek-json"


def rows(scale: float = 1.0) -> list[Row]:
    traffic, sizes = usual(scale), (100, round(1_000_000 * scale), round(10_000_000 * scale))
    table, costs = [], {}

    def measure(name: str, interface: Interface) -> None:
        *measured, linear, flat = _growth(name, interface, traffic, sizes)
        costs[name] = linear.ours
        table.extend(own := [*measured, linear, flat])
        print_rows(own, sys.stderr)  # the whole takes too long to wait for

    interfaces.command([traffic.learning, traffic.learned], [traffic.home])  # compiles
    with TemporaryDirectory() as folder:
        states = [Path(folder) / str(size) for size in sizes]
        unused = iter(states)
        measure(USUAL, lambda *given: interfaces.command(*given, state=next(unused)))
        table += (_console(state, size) for state, size in zip(states, sizes, strict=True))
    measure("library", interfaces.library)
    with own_broker() as broker:
        measure("Kafka", partial(interfaces.kafka, broker))
    for name in [name for name in SENSORS if name != USUAL]:
        measure(name, partial(interfaces.command, sensor=name))
        table.append(Row(f"{name}: against the usual", costs[name], COST, USUAL, costs[USUAL], at_most=3))
    return table


def _growth(name: str, interface: Interface, traffic: Usual, sizes: tuple[int, ...]) -> Iterator[Row]:
    """Start-up is the smallest run, and is taken off the others' time."""
    _, middle, large = sizes
    few, some, many = runs = [interface(traffic.laps(size), [traffic.home]) for size in sizes]
    for size, run in zip(sizes, runs, strict=True):
        yield Row(f"{name}: {size:,} flows", run.cpu, f"CPU-s, {run.peak_mib:,.0f} MiB")
    slack = 0.005 if name in SENSORS and SENSORS[name].one_way else 0  # a few flows are joined
    yield Row(
        f"{name}: events", many.counters.flows, "", "flows", large, at_least=1 - slack, at_most=1 + slack
    )
    first, last = 1e6 * (some.cpu - few.cpu) / middle, 1e6 * (many.cpu - few.cpu) / large
    yield Row(f"{name}: time at {large:,}", last, COST, f"at {middle:,}", first, at_most=1.5)
    yield Row(
        f"{name}: memory at {large:,}", many.peak_mib, "MiB", f"at {middle:,}", some.peak_mib, at_most=1.25
    )


def _console(state: Path, flows: int) -> Row:
    incidents = StateFolder(state).incidents()
    slowest = max(
        took for _, took in time_pages(state, len(incidents), incidents[0].id if incidents else None)
    )
    return Row(
        f"console, {flows:,} flows, {len(incidents):,} incidents: slowest page", slowest, "ms", at_most=200
    )


if __name__ == "__main__":
    report(rows, __doc__)
