"""Memory, speed and detection under floods, and over thirty simulated days."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks.measure import Row, Usage, report
from benchmarks.traffic import COLUMNS, MORNING, detect, probes, strangers
from detector.files.state import StateFolder
from detector.records.status import Counters
from detector.study.simulator import HOME, Attack, Office, simulate
from stream_features.eviction import ESTABLISHED
from stream_features.flows import SECOND

FEATURES = ("rate", "entropy", "gap_variance", "endpoints", "z")
MEMORY_MB = 256
BEGIN = MORNING + timedelta(minutes=70)
SECONDS = 600

Flood = Callable[[np.ndarray, np.ndarray], pl.DataFrame]  # from start times and serial numbers
SCANNER, SERVER = "10.0.250.250", "10.0.250.80"


def spoofed(start: np.ndarray, numbers: np.ndarray) -> pl.DataFrame:
    return probes(start, strangers(numbers), SERVER, 80)


def scan(start: np.ndarray, numbers: np.ndarray) -> pl.DataFrame:
    return probes(start, SCANNER, strangers(numbers), 445)


@dataclass(frozen=True)
class Trial:
    usage: Usage
    counters: Counters
    state_mib: float  # on disk
    office_events: pl.DataFrame
    raised: set[str]  # hosts with an incident

    def changed_features(self, calm: "Trial") -> float:
        """The share of established hosts' events whose features differ from a calm run's in the same view.

        `z` and the windows rest on the host's history, so they change if the host loses its state.
        """
        ours, theirs = self.office_events, calm.office_events
        comparable = ours["view"].eq_missing(theirs["view"]) & (ours["ts"] >= BEGIN)
        differ = pl.any_horizontal(ours[name].ne_missing(theirs[name]) for name in FEATURES)
        return pl.select(differ).to_series().filter(comparable).sum() / comparable.sum()


class Scene:
    """An office that has learned. A ten-minute flood begins, and halfway through a workstation sweeps."""

    def __init__(self, hosts: int, memory_mb: int) -> None:
        self.memory_mb = memory_mb
        self.attacker = Office(0, hosts).workstations[0]
        attack = Attack("sweep", self.attacker, BEGIN + timedelta(seconds=SECONDS / 2))
        self._office = pl.concat(simulate(0, hosts, MORNING, hours=1.5, attacks=[attack])).select(COLUMNS)
        before = self._office.filter(pl.col("start") < BEGIN.timestamp() * SECOND)
        self._established = before["host"].value_counts().filter(pl.col("count") >= ESTABLISHED)["host"]

    def run(self, flood: Flood = spoofed, flows: int = 0) -> Trial:
        return self.trial(self._flooded(flood, flows))

    def trial(self, batches: Iterator[pl.DataFrame], keep_events: bool = True) -> Trial:
        with TemporaryDirectory() as name:
            state, events = StateFolder(Path(name) / "state"), Path(name) / "events.parquet"
            usage = detect(
                batches,
                *(part for network in HOME for part in ("--home", network)),
                *("--state", state.path),
                events=events if keep_events else None,
                env={"RHOWATCH_DETECTION__MEMORY_MB": str(self.memory_mb)},
            )
            of_office = pl.col("host").is_in(self._established.implode())
            kept = pl.scan_parquet(events).filter(of_office).collect() if keep_events else pl.DataFrame()
            status = state.status()
            assert status
            stored = sum(file.stat().st_size for file in state.path.iterdir()) / 2**20
            return Trial(
                usage, status.counters, stored, kept, {incident.host for incident in state.incidents()}
            )

    def _flooded(self, flood: Flood, flows: int) -> Iterator[pl.DataFrame]:
        begin, rest = round(BEGIN.timestamp()) * SECOND, self._office
        for done in range(0, flows, 100_000):
            numbers = np.arange(done, min(done + 100_000, flows))
            hostile = flood(begin + numbers * SECONDS * SECOND // flows, numbers)
            due = rest["start"].search_sorted(hostile["start"][-1])
            yield pl.concat([rest[:due], hostile]).sort("start", maintain_order=True)
            rest = rest[due:]
        yield rest


def rows(scale: float = 1.0) -> list[Row]:
    """Memory is the peak beyond that of a run on ordinary traffic, which holds Python and the buffers."""
    hosts, flows, days = 100, round(10_000_000 * scale), max(30 * scale, 1)
    scene = Scene(hosts, MEMORY_MB if scale >= 1 else 32)
    calm = scene.run()
    idle = scene.trial(simulate(0, hosts, MORNING, hours=0.01), keep_events=False)
    normal = scene.trial(simulate(0, hosts, MORNING, hours=max(30 * scale, 6)), keep_events=False)

    def rate(trial: Trial) -> float:
        return trial.counters.flows / max(trial.usage.cpu - idle.usage.cpu, 1e-3)

    def bounds(name: str, trial: Trial, normal: Trial) -> Iterator[Row]:
        yield Row(name, rate(trial), "flows/CPU-s", "normal", rate(normal), at_least=0.5)
        extra = trial.usage.peak_mib - normal.usage.peak_mib
        yield Row(
            f"  memory beyond a normal run's {normal.usage.peak_mib:,.0f} MiB",
            extra,
            "MiB",
            at_most=scene.memory_mb,
        )
        yield Row(f"  hosts evicted, with {trial.counters.hosts:,} held", trial.counters.evicted, "hosts")

    table = []
    for name, flood in ((f"{flows:,} spoofed sources", spoofed), (f"one host scans {flows:,} peers", scan)):
        trial = scene.run(flood, flows)
        table += bounds(name, trial, normal)
        table.append(
            Row(
                "  established hosts' events that changed", 100 * trial.changed_features(calm), "%", at_most=0
            )
        )
        table.append(
            Row("  attacks found during the flood", scene.attacker in trial.raised, "of 1", at_least=1)
        )
        if flood is spoofed:
            table.append(Row("  raised on its target", SERVER in trial.raised, "of 1", at_least=1))
    month, tenth = (
        scene.trial(simulate(0, hosts // 5, MORNING, hours=24 * span), keep_events=False)
        for span in (days, days / 10)
    )
    table += bounds(f"{days:g} simulated days, beside the first tenth", month, tenth)
    return table


if __name__ == "__main__":
    report(rows, __doc__)
