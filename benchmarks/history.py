"""How fast the history answers with 100 million flows in it, what it takes on disk, and what it costs.

The store is filled directly, with the totals that 30 days of 3,000 hosts would leave. There are 2.5 flows to
a total (CTU-13 has 3.2), and half of the peers have a name. They are drawn from a million by Zipf's law. The
figure for a host's page is the slowest of 10 hosts. The cost for each flow needs RHOWATCH_SAMPLES.
"""

import os
import subprocess
import tempfile
import time
from http.client import HTTPConnection
from ipaddress import IPv4Address
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import polars as pl

from benchmarks.console import CAPTURE, milliseconds
from benchmarks.measure import RHOWATCH, Row, report, run_process
from detector.config.detection import DetectionSettings
from detector.config.history import HistorySettings
from detector.engine import Engine
from detector.files.state import StateFolder
from detector.history.files import IN_STATE, Index
from detector.history.recorder import Recorder
from detector.history.store import PART_ROWS, Store
from detector.history.totals import DAY, HOST_IS_HOME, HOUR, SCHEMA, Totals
from stream_features.formats import ReadOptions, find_inputs, read_flows
from stream_features.networks import IPV4_MAPPED
from stream_features.services import service_code

HOSTS, PEERS, DAYS, FLOWS_A_TOTAL = 3000, 1_000_000, 30, 2.5
BEGIN, FIRST_HOST = 20_000 * DAY, int(IPv4Address("10.0.0.0"))
INDICATORS, HITS = 10_000, 100


def rows(scale: float = 1.0) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        state, listed = Path(folder) / "state", Path(folder) / "indicators.txt"
        flows, most = _fill(state, round(100e6 * scale / FLOWS_A_TOTAL))
        listed.write_text("\n".join(_indicators()))
        _, many, one = (  # the first compiles
            run_process([*RHOWATCH, "lookup", term, "--state", state, "--json"])
            for term in (listed, listed, "10.0.0.7")
        )
        pages = _time_pages(state)
        return [
            Row(
                f"history of {flows:,} flows: disk, at its most",
                most / 2**20,
                "MiB",
                at_most=HistorySettings().disk_mb,
            ),
            Row("  a host's page", pages["host"], "ms", at_most=300),
            Row("  a peer's page", pages["peer"], "ms"),
            Row("  a domain's page", pages["domain"], "ms"),
            Row("  the busiest peer's page", pages["busiest"], "ms"),
            Row("  `lookup` of a host", one.wall, "s"),
            Row(
                f"  `lookup` of {INDICATORS:,} indicators: {many.stdout.count(chr(10)):,} links",
                many.wall,
                "s",
                at_most=5,
            ),
            Row("  its memory", many.peak_mib, "MiB"),
            *_cost(Path(folder) / "cost"),
        ]


def _address(ranks: np.ndarray) -> np.ndarray:
    """Scattered over 64.0.0.0/3, which is public."""
    return (64 << 24) + ranks * 2654435761 % 2**29


def _name(rank: int) -> str:
    return f"www.site{rank}.com"


def _fill(state: Path, totals: int) -> tuple[int, int]:
    """The flows that it holds, and the most bytes that it ever took."""
    rng, settings, folder = np.random.default_rng(0), HistorySettings(), StateFolder(state)
    names = pl.Series([_name(rank) if rank % 2 else None for rank in range(PEERS)])
    flows = most = 0
    with folder.open(DetectionSettings(shards=1, memory_mb=32)) as session:
        store = Store(state / IN_STATE, settings, Index())
        for done in range(0, totals, PART_ROWS):
            count = min(PART_ROWS, totals - done)
            first = BEGIN + ((done + np.arange(count)) / totals * DAYS * DAY).astype(np.int64)
            ranks, each = (
                (PEERS ** rng.random(count)).astype(np.int64) - 1,
                rng.geometric(1 / FLOWS_A_TOTAL, count),
            )
            columns = {
                "host_lo": IPV4_MAPPED + FIRST_HOST + rng.integers(HOSTS, size=count),
                "peer_lo": IPV4_MAPPED + _address(ranks),
                "peer_name": names[ranks],
                "service": service_code(6, np.array([443, 443, 443, 80, 8443])[ranks % 5]),
                "first": first,
                "span": (rng.random(count) * np.where(each > 1, HOUR - first % HOUR, 5e6)).astype(np.int64),
                "flows": each,
                "sent": each * rng.lognormal(7, 2, count).astype(np.int64),
                "received": each * rng.lognormal(8, 2, count).astype(np.int64),
            }
            frame = pl.DataFrame(columns).with_columns(host_hi=0, peer_hi=0, site=None, home=HOST_IS_HOME)
            store.add(
                [
                    Totals(
                        frame.select(SCHEMA.names()).cast(SCHEMA),
                        int(first[0]),
                        int(first[-1]),
                        int(first[-1]) - BEGIN,
                    )
                ]
            )
            flows += int(each.sum())
            most = max(most, sum(file.stat().st_size for file in (state / IN_STATE).iterdir()))
        folder.commit(session, marks={IN_STATE: store.prepare()})
    return flows, most


def _indicators() -> list[str]:
    """Addresses, networks and domains, of which HITS are of peers."""
    rng, third = np.random.default_rng(1), (INDICATORS - HITS) // 3
    strangers = (128 << 24) + rng.integers(2**29, size=2 * third)
    hits = rng.integers(PEERS // 2, size=HITS) * 2 + 1
    return [
        *(str(IPv4Address(int(address))) for address in (*strangers[:third], *_address(hits[::2]))),
        *(f"{IPv4Address(int(address) >> 8 << 8)}/24" for address in strangers[third:]),
        *(f"stranger{number}.com" for number in range(third)),
        *(_name(rank).removeprefix("www.") for rank in hits[1::2]),
    ]


def _time_pages(state: Path) -> dict[str, float]:
    """Each request is for another page, as the console remembers its answers."""
    terms = {
        "host": [IPv4Address(FIRST_HOST + number) for number in range(1, 12)],
        "peer": [IPv4Address(int(address)) for address in _address(np.arange(1000, 1011))],
        "domain": [_name(rank) for rank in (1001, 1003, 1005)],
        "busiest": [IPv4Address(int(address)) for address in _address(np.array([1, 0]))],
    }
    command = [*RHOWATCH, "console", "--state", str(state), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as console:
        try:
            assert console.stdout
            connection = HTTPConnection(urlsplit(console.stdout.readline().split()[-1]).netloc)
            return {
                name: max([milliseconds(connection, f"/lookup?q={term}") for term in each][1:])
                for name, each in terms.items()
            }
        finally:
            console.terminate()


def _cost(state: Path) -> list[Row]:
    if not (samples := os.environ.get("RHOWATCH_SAMPLES")):
        return []
    options, engine = ReadOptions(), Engine(DetectionSettings(home=["147.32.0.0/16"]))
    read = read_flows(find_inputs([Path(samples) / CAPTURE], options), options)
    batches = [engine.process(decoded.flows).batch for decoded in read]
    micros, times = 1e6 / sum(len(batch.records) for batch in batches), []
    for _ in range(3):
        began, recorder = time.process_time(), Recorder(state, lambda _: None, HistorySettings(), 2048)
        for batch in batches:
            recorder.add(batch)
        counted = time.process_time()
        recorder.prepare()
        times.append((counted - began, time.process_time() - counted))
    counting, writing = np.min(times, axis=0) * micros
    size = sum(file.stat().st_size for file in (state / IN_STATE).iterdir())
    return [
        Row("CTU-13 scenario 6, for each flow: counting", counting, "µs of CPU"),
        Row("  sorting and writing", writing, "µs of CPU"),
        Row("  disk", size * micros / 1e6, "bytes"),
    ]


if __name__ == "__main__":
    report(rows, __doc__)
