"""`detect --follow`: how soon an incident reaches chat, and what following costs. Linux only."""

import json
import os
import queue
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks.measure import RHOWATCH, Row, report
from benchmarks.traffic import COLUMNS, probes, usual, write_zeek, zeek_json
from detector.files.state import StateFolder
from stream_features.flows import SECOND

_PATIENCE = 600  # seconds
_IDLE = 10


@contextmanager
def _chat() -> Iterator[tuple[str, queue.Queue[tuple[float, str]]]]:
    """Stands in for Mattermost. Gives its URL, and each message with when it came."""
    messages: queue.Queue[tuple[float, str]] = queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            messages.put((time.perf_counter(), body["text"]))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"mmost://127.0.0.1:{server.server_port}/token", messages
        server.shutdown()


@contextmanager
def _following(folder: Path, home: str, url: str) -> Iterator[subprocess.Popen[str]]:
    """From when it has restored its state. It is killed at the end."""
    command = [
        *RHOWATCH,
        "detect",
        "--follow",
        "logs",
        "--state",
        "state",
        "--home",
        home,
        "--metrics",
        "off",
    ]
    env = os.environ | {"RHOWATCH_FEED__NOTIFY__CHAT__URL": url}
    with subprocess.Popen(command, cwd=folder, env=env, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        try:
            if not any('"following"' in line for line in process.stderr):
                raise RuntimeError("detect --follow did not start")
            threading.Thread(target=process.stderr.read, daemon=True).start()
            yield process
        finally:
            process.kill()


def _cpu(process: subprocess.Popen[str]) -> float:
    user, system = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _wait_for(flows: int, state: Path) -> None:
    deadline = time.monotonic() + _PATIENCE
    while not ((status := StateFolder(state).status()) and status.counters.flows >= flows):
        if time.monotonic() > deadline:
            raise RuntimeError("the backlog was not read")
        time.sleep(0.2)


def rows(scale: float = 1.0) -> list[Row]:
    traffic, delays = usual(scale), []
    flows = pl.concat([traffic.learning, traffic.learned])
    flows = flows.with_columns(pl.col("start") + time.time_ns() // 1000 - pl.max("start"))
    network = traffic.home.rpartition(".")[0].rpartition(".")[0]
    with TemporaryDirectory() as name, _chat() as (url, messages):
        folder = Path(name)
        (folder / "logs").mkdir()
        write_zeek([flows], folder / "backlog")
        with _following(folder, traffic.home, url) as process:
            before = _cpu(process)
            log = (folder / "backlog").rename(folder / "logs" / "conn.log")
            _wait_for(flows.height, folder / "state")
            backlog = _cpu(process) - before
            for trial in range(max(round(20 * scale), 3)):
                time.sleep(1 + trial % 5 / 10)
                host, starts = f"{network}.250.{trial + 1}", time.time_ns() // 1000 - SECOND + np.arange(500)
                scan = probes(starts, host, f"{network}.251.{trial + 1}", 0)
                scan = scan.with_columns(port=pl.int_range(1, 501, dtype=pl.UInt16)).select(COLUMNS)
                (lines,) = zeek_json([scan])
                if trial % 2:
                    log.rename(log.with_name(f"conn.{trial:02}.log"))
                with log.open("ab") as file:
                    file.write(lines)
                logged = time.perf_counter()
                while f"{host}\r" not in (message := messages.get(timeout=_PATIENCE))[1]:
                    pass
                delays.append(message[0] - logged)
            time.sleep(_IDLE)
            before = _cpu(process)
            time.sleep(_IDLE)
            idle = (_cpu(process) - before) / _IDLE
        began = time.perf_counter()
        with _following(folder, traffic.home, url):
            restart = time.perf_counter() - began
    return [
        Row(
            f"from a scan being logged to its notice in chat, slowest of {len(delays)}",
            max(delays),
            "s",
            at_most=5,
        ),
        Row("  the median", float(np.median(delays)), "s"),
        Row(
            f"a backlog of {flows.height:,} flows ({traffic.name})",
            flows.height / backlog,
            "flows a CPU-second",
        ),
        Row("while no flow comes", 100 * idle, "% of a core"),
        Row("from kill -9 to following again", restart, "s"),
    ]


if __name__ == "__main__":
    report(rows, __doc__)
