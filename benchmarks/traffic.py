"""Traffic for the benchmarks, and `rhowatch detect` as a process that reads it."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks.measure import RHOWATCH, Usage, run_process
from detector.study.simulator import HOME, simulate
from stream_features.flows import SECOND
from stream_features.formats import ReadOptions, find_inputs, read_flows
from stream_features.formats.protocols import PROTOCOL_NAMES

CAPTURE = "data/ctu13-scenario6.binetflow.gz"
MORNING = datetime(2026, 3, 3, 9, tzinfo=UTC)
HOUR = 3600 * SECOND
COLUMNS = ("start", "host", "peer", "proto", "port", "src_port", "bytes_sent", "bytes_received", "duration")
BATCH = 250_000


@dataclass(frozen=True)
class Usual:
    """Ordinary traffic, cut after an hour, by when learning has ended."""

    name: str
    home: str
    learning: pl.DataFrame
    learned: pl.DataFrame

    def laps(self, flows: int, after: int = 0) -> Iterator[pl.DataFrame]:
        """That many flows, which follow the first `after`: the whole, over and over, each time later."""
        whole = pl.concat([self.learning, self.learned])
        first, last = whole.select(a=pl.min("start"), b=pl.max("start")).row(0)
        end = after + flows
        while after < end:
            lap, row = divmod(after, whole.height)
            part = whole.slice(row, end - after)
            yield part.with_columns(pl.col("start") + lap * (last - first + SECOND))
            after += part.height


def usual(scale: float) -> Usual:
    """CTU-13 scenario 6 (Stratosphere Laboratory) if it is at hand; a share of its hosts below scale 1."""
    capture = Path(os.environ.get("RHOWATCH_SAMPLES", "")) / CAPTURE
    if capture.exists():
        options = ReadOptions(timezone="Europe/Prague")
        flows = pl.concat(batch.flows for batch in read_flows(find_inputs([capture], options), options))
        flows = flows.filter(pl.col("host_lo").hash() % 1000 < 1000 * scale)
        flows = flows.filter(pl.col("proto").is_in([1, 6, 17]))  # what every sensor can write
        name, home = "CTU-13", "147.32.0.0/16"
    else:
        flows = pl.concat(simulate(0, max(10, round(600 * scale)), MORNING, hours=2.2))
        name, home = "simulated office", HOME[0]
    cut = flows["start"].search_sorted(flows["start"][0] + HOUR)
    return Usual(name, home, flows.select(COLUMNS)[:cut], flows.select(COLUMNS)[cut:])


def ipv4(numbers: np.ndarray) -> pl.Series:
    octets = [pl.Series((numbers >> shift) & 255).cast(pl.String) for shift in (24, 16, 8, 0)]
    return octets[0] + "." + octets[1] + "." + octets[2] + "." + octets[3]


def strangers(numbers: np.ndarray) -> pl.Series:
    """A different public address for each number below 2**26, scattered over 32.0.0.0/6."""
    return ipv4((32 << 24) + numbers * 40_503_001 % (1 << 26))


def probes(start: np.ndarray, host: pl.Series | str, peer: pl.Series | str, port: int) -> pl.DataFrame:
    """Unanswered TCP connection attempts."""
    return pl.DataFrame({"start": start.astype(np.int64), "host": host, "peer": peer}).with_columns(
        proto=pl.lit(6, pl.UInt8),
        port=pl.lit(port, pl.UInt16),
        src_port=(1024 + pl.col("start") % 60_000).cast(pl.UInt16),
        bytes_sent=pl.lit(60, pl.Int64),
        bytes_received=pl.lit(0, pl.Int64),
        duration=pl.lit(0, pl.Int64),
    )


def as_zeek(flows: pl.DataFrame) -> pl.DataFrame:
    """The columns of a conn.log, unread ones included, so that its lines have their real size."""
    sent, received = pl.col("bytes_sent").fill_null(0), pl.col("bytes_received").fill_null(0)
    columns = {
        "ts": pl.col("start") / SECOND,
        "uid": "C" + pl.struct("start", "host", "src_port").hash().cast(pl.String).str.head(17),
        "id.orig_h": pl.col("host"),
        "id.orig_p": pl.col("src_port").fill_null(0),
        "id.resp_h": pl.col("peer"),
        "id.resp_p": pl.col("port").fill_null(0),
        "proto": pl.col("proto").replace_strict(
            {number: PROTOCOL_NAMES[number] for number in (1, 6, 17)}, default="unknown_transport"
        ),
        "duration": pl.col("duration").fill_null(0) / SECOND,
        "orig_bytes": sent,
        "resp_bytes": received,
        "conn_state": pl.lit("SF"),
        "missed_bytes": pl.lit(0),
        "history": pl.lit("ShADadFf"),
        "orig_pkts": sent // 1000 + 1,
        "orig_ip_bytes": sent,
        "resp_pkts": received // 1000 + 1,
        "resp_ip_bytes": received,
    }
    return flows.select(**columns | ({"_system_name": pl.col("sensor")} if "sensor" in flows else {}))


def sliced(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    return (part for flows in batches for part in flows.iter_slices(BATCH))


def zeek_json(batches: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    return (as_zeek(part).write_ndjson().encode() for part in sliced(batches))


def write_zeek(batches: Iterable[pl.DataFrame], path: Path) -> Path:
    with path.open("wb") as file:
        file.writelines(zeek_json(batches))
    return path


def piped(content: Iterable[bytes], pipe: Path) -> Path:
    """A named pipe that gives this content, which so needs no disk."""

    def feed() -> None:
        with suppress(BrokenPipeError), pipe.open("wb") as file:  # a reader that fails says why
            file.writelines(content)

    os.mkfifo(pipe)
    threading.Thread(target=feed, daemon=True).start()
    return pipe


def detect(
    source: Path | Iterable[pl.DataFrame],
    *flags: object,
    events: Path | None = None,
    cores: int | None = None,
    env: dict[str, str] | None = None,
) -> Usage:
    """Writes Parquet events and incidents. Batches arrive through a pipe, as Zeek JSON.

    Events that are not asked for are still encoded, and then thrown away.
    """
    with TemporaryDirectory() as name:
        folder = Path(name)
        if not isinstance(source, Path):
            source = piped(zeek_json(source), folder / "conn.log")
        if events is None:
            (events := folder / "events.parquet").symlink_to(os.devnull)
        outputs = ("--events", events, "--incidents", folder / "incidents.ndjson")
        return run_process([*RHOWATCH, "detect", source, *outputs, *flags], cores=cores, env=env)
