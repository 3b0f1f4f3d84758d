"""How fast the console answers with 100,000 incidents stored, and how large the report of CTU-13 is.

The incidents are copies of those that simulated traffic raises, spread over hosts and 60 days. Each figure
is the slowest of 10 requests to a running console, after one to warm it. The report needs RHOWATCH_SAMPLES.
"""

import os
import random
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import timedelta
from http.client import HTTPConnection
from ipaddress import IPv4Address
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from benchmarks.measure import RHOWATCH, Row, report, run_process
from detector.config.detection import DetectionSettings
from detector.console.server import DATABASE
from detector.files.state import StateFolder
from detector.records.incident import Incident
from detector.study.simulator import demo_traffic
from detector.triage.search import SEVERITIES
from detector.triage.store import Store

CAPTURE = "data/ctu13-scenario6.binetflow.gz"
PAGES = {
    "queue": "/",
    "queue, by network": "/?q=10.0.7.0/24",
    "queue, by address": "/?q=10.0.7.7",
    "queue, by a word that none has": "/?q=nothing",
    "queue, by a word, severity and time": "/?q=tcp&severity=medium&since=2000-01-01&sort=newest",
    "queue, open ones": "/?status=open",
    "queue, a page half-way down": "/?offset={half}",
}


def rows(scale: float = 1.0) -> list[Row]:
    count = round(100_000 * scale)
    with tempfile.TemporaryDirectory() as folder:
        state = Path(folder) / "state"
        with closing(Store(state / DATABASE)) as store:
            for incident in _copies(_simulated_incidents(state), count):
                store.add(incident)
        measured = [
            Row(f"console, {count:,} incidents: {name}", slowest, "ms", at_most=200)
            for name, slowest in time_pages(state, count, "copy-0")
        ]
        if samples := os.environ.get("RHOWATCH_SAMPLES"):
            page = Path(folder) / "report.html"
            run_process(
                [*RHOWATCH, "detect", Path(samples) / CAPTURE, "--home", "147.32.0.0/16", "--report", page]
            )
            measured.append(Row("report of CTU-13 scenario 6", page.stat().st_size / 1e6, "MB", at_most=5))
    return measured


def _simulated_incidents(state: Path) -> list[Incident]:
    folder = StateFolder(state)
    with folder.open(DetectionSettings()) as session:
        changes = [change for flows in demo_traffic() for change in session.engine.process(flows).changes]
        folder.commit(session, [change.incident for change in changes])
    return [incident for incident in folder.incidents() if incident.trail]  # those with charts to draw


def _copies(originals: list[Incident], count: int) -> Iterator[Incident]:
    draw = random.Random(0)
    for number in range(count):
        original = originals[number % len(originals)]
        host = str(IPv4Address("10.0.0.0") + draw.randrange(20_000))
        age = timedelta(days=draw.uniform(0, 60))
        yield replace(
            original,
            id=f"copy-{number}",
            host=host,
            summary=original.summary.replace(original.host, host),
            status=draw.choices(["open", "closed", "suppressed"], [5, 90, 5])[0],
            severity=draw.choice(SEVERITIES),
            score=draw.uniform(1, 50),
            **{name: getattr(original, name) - age for name in ("first_seen", "opened_at", "last_seen")},
        )


def time_pages(
    state: Path, count: int, incident: str | None, pages: dict[str, str] = PAGES
) -> Iterator[tuple[str, float]]:
    pages = pages | ({"an incident's page": f"/incidents/{incident}"} if incident else {})
    command = [*RHOWATCH, "console", "--state", str(state), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as console:
        try:
            assert console.stdout
            connection = HTTPConnection(urlsplit(console.stdout.readline().split()[-1]).netloc)
            for name, path in pages.items():
                times = [milliseconds(connection, path.format(half=count // 2)) for _ in range(11)]
                yield name, max(times[1:])
        finally:
            console.terminate()


def milliseconds(connection: HTTPConnection, path: str) -> float:
    began = time.perf_counter()
    connection.request("GET", path)
    response = connection.getresponse()
    response.read()
    if response.status != 200:
        raise RuntimeError(f"{path} answered {response.status}")
    return 1000 * (time.perf_counter() - began)


if __name__ == "__main__":
    report(rows, __doc__)
