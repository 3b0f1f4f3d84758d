"""Indicators through a real broker."""

import json
import sys

import pytest

from tests.support.broker import wait_until
from tests.support.feed_servers import site
from tests.support.office_log import cli, read_lines, write_log  # noqa: F401

IMPATIENT = (
    "import detector.indicators.watcher as w; w.FILES_EVERY = w.SETTLES_IN = 0.05;"
    "from detector.cli import main; main()"
)


def traffic(part):
    """Each host reaches one peer, and some look up a name, which their resolver passes on."""
    rows = []
    for number in range(1, 5):
        start = {"ts": f"2026-03-03T09:{part * 6 + number:02}:00Z", "host": f"10.0.{part}.{number}"}
        lookup = start | {
            "proto": "udp",
            "port": 53,
            "about": "lookup",
            "peer_name": f"www.bad{number}.example",
        }
        rows += [
            start | {"peer": f"192.0.2.{number}", "proto": "tcp", "port": 443, "bytes_received": 900},
            lookup | {"host": f"10.1.{part}.{number}", "peer": "10.0.0.53"},
            lookup | {"host": "10.0.0.53", "peer": "198.51.100.53"},
            start | {"peer": "198.51.100.1", "proto": "tcp", "port": 443, "bytes_received": 900},
        ]
    return list(map(json.dumps, rows))


def essence(incidents):
    latest = {each["id"]: each for each in sorted(incidents, key=lambda each: each["revision"])}
    keys = "host", "status", "severity", "summary", "revision", "reasons"
    return {id_: [each[key] for key in keys] for id_, each in latest.items()}


@pytest.mark.parametrize("padding", [0, pytest.param(1_000_000, marks=pytest.mark.long)])
def test_files_and_kafka_agree_across_a_changed_list_a_kill_and_a_dead_feed(service, cli, padding):  # noqa: F811
    own = write_log(service.folder / "own.txt", ["192.0.2.1", "bad1.example"])
    others = "".join(f"{n * 2654435761 % 2**32:x}.pad.example\n" for n in range(padding))

    def both(part):
        service.send(traffic(part))
        service.read("alerts", 8 * (part + 1))
        log = write_log(f"{part}.ndjson", traffic(part))
        cli("detect", log, "--config", service.config, "--state", "state", "--incidents", "incidents.ndjson")

    with site() as server:
        server.pages["/list"] = others + "192.0.2.4"
        service.configure(
            kafka={"session_timeout": 2 + 8 * bool(padding)},
            history={"days": 0},  # on Kafka, past contacts are found in the background, and so later
            indicators={
                "files": [str(own)],
                "feeds": {"cti": {"url": f"{server.url}/list", "token": "hush"}},
            },
        )
        worker = service.start_worker(command=(sys.executable, "-c", IMPATIENT))
        both(0)
        write_log(own, ["192.0.2.2", "bad2.example", "bad9.example"])
        wait_until(lambda: worker.metric("indicators") == padding + 4, "the changed list")
        both(1)
        assert worker.metric("indicator_source_failing") == 0
    worker.kill()
    worker = service.start_worker()
    both(2)
    wait_until(lambda: worker.metric("indicator_source_failing") == 1, "the alert")

    found = essence(service.read_json("incidents", 9))
    assert found == essence(read_lines("incidents.ndjson"))
    assert sorted(host for host, *_ in found.values()) == [
        *("10.0.0.1", "10.0.0.4", "10.0.1.2", "10.0.1.4", "10.0.2.2", "10.0.2.4"),
        *("10.1.0.1", "10.1.1.2", "10.1.2.2"),
    ]
    assert "cannot connect" in worker.log() and not any("hush" in each.log() for each in service.workers)
