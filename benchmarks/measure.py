"""What the benchmarks share: clocks, child processes, and the table of figures against targets."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from rich.console import Console
from rich.table import Table

RHOWATCH = (sys.executable, "-m", "rhowatch")

# Linux hands a process's peak memory down to what it starts, so a small process stands in between.
_LAUNCHER = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as figures:
    print(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss, file=figures)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Row:
    """One figure. The target bounds `ours / theirs` where there is a rival, and `ours` otherwise."""

    work: str
    ours: float
    unit: str
    rival: str = ""
    theirs: float | None = None
    at_least: float | None = None
    at_most: float | None = None

    @property
    def judged(self) -> float:
        return self.ours if self.theirs is None else self.ours / self.theirs

    @property
    def met(self) -> bool:
        high_enough = self.at_least is None or self.judged >= self.at_least
        return high_enough and (self.at_most is None or self.judged <= self.at_most)


@dataclass(frozen=True)
class Usage:
    wall: float  # seconds
    cpu: float  # seconds, all threads
    peak_mib: float
    stdout: str


def cpu_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The least CPU time, over all threads of this process, that `work` took."""
    times = []
    for _ in range(repeats):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


@contextmanager
def stolen_time(table: list[Row]) -> Iterator[None]:
    """Adds a row with what the hypervisor took meanwhile, which spoils any figure by the wall clock."""

    def stolen() -> float:
        return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")

    before, began = stolen(), time.perf_counter()
    yield
    cores = (stolen() - before) / (time.perf_counter() - began)
    table.append(Row("  taken by the hypervisor meanwhile", cores, "cores"))


def run_process(
    command: Sequence[object], *, cores: int | None = None, env: Mapping[str, str] | None = None
) -> Usage:
    """Runs a command to its end, on that many cores if given (Linux only)."""

    def pin() -> None:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])

    with tempfile.NamedTemporaryFile("r") as figures:
        done = subprocess.run(
            [sys.executable, "-S", "-c", _LAUNCHER, figures.name, *map(str, command)],
            env={**os.environ, **(env or {})},
            preexec_fn=pin if cores else None,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
        wall, cpu, peak = map(float, figures.read().split())
    return Usage(wall, cpu, peak / (2**20 if sys.platform == "darwin" else 2**10), done.stdout)


def report(rows: Callable[[float], list[Row]], description: str | None) -> None:
    """A benchmark's command line. Exits with 1 if a target is missed."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--scale", type=float, default=1.0, help="1 is full size; 0.01 is a smoke run")
    measured = rows(parser.parse_args().scale)
    print_rows(measured)
    sys.exit(0 if all(row.met for row in measured) else 1)


def print_rows(rows: Iterable[Row], file: TextIO = sys.stdout) -> None:
    table = Table("work", "rhowatch", "beside", "ratio", "target", "", box=None)
    for row in rows:
        compared = row.theirs is not None
        unit = "×" if compared else f" {row.unit}"
        bounds = (("≥", row.at_least), ("≤", row.at_most))
        target = ", ".join(f"{sign} {bound:g}{unit}" for sign, bound in bounds if bound is not None)
        table.add_row(
            row.work,
            f"{_figure(row.ours)} {row.unit}",
            "" if row.theirs is None else f"{row.rival}: {_figure(row.theirs)}",
            f"{row.judged:.2f}×" if compared else "",
            target,
            target and ("met" if row.met else "MISSED"),
        )
    Console(file=file, markup=False, width=None if file.isatty() else 180).print(table)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
