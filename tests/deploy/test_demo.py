"""The demo from end to end, with a real broker, Prometheus and Alertmanager."""

import gzip
import json
import urllib.request
from datetime import UTC, datetime

import polars as pl
import pytest

from detector.study.simulator import simulate
from stream_features.formats import write_records
from tests.support.broker import Service, wait_until
from tests.support.compose import Stack
from tests.support.feed import get
from tests.support.monitoring import NOT_IN_THE_DEMO, check_dashboards_fill, check_rules_name_real_metrics


class Topics(Service):
    """Reads the demo's topics, which have the default names."""

    def topic(self, kind):
        return kind


def test_an_attack_fires_and_resolves_and_the_dashboards_fill(tmp_path):
    with Stack(tmp_path) as stack:
        stack.start_kafka()
        stack.start("worker-1", "worker-2", "prometheus")
        stack.start("replay", "console")
        topics = Topics(stack.address("kafka", 29092), tmp_path)

        def incidents(status):
            latest = {record["id"]: record for record in topics.read_json("incidents")}
            return {id for id, record in latest.items() if record["status"] == status}

        def firing():
            alerts = json.loads(get(f"{stack.url('alertmanager')}/api/v2/alerts"))
            return {alert["labels"].get("incident") for alert in alerts}

        # Alertmanager is down for the whole life of one incident.
        closed = wait_until(lambda: incidents("open") and incidents("closed"), "incidents")
        wait_until(lambda: stack.query('rhowatch_deliveries_total{outcome="failed"} > 0'), "a failure")
        stack.start("alertmanager")
        unseen = closed | incidents("open")
        wait_until(lambda: unseen.difference_update(firing()) or not unseen, "every incident to fire")

        check_dashboards_fill(stack.query, NOT_IN_THE_DEMO)
        assert not stack.query('ALERTS{alertstate="firing"}')
        check_rules_name_real_metrics(stack.query, NOT_IN_THE_DEMO)

        token = stack.mounted("console", "/data/token").read_text().strip()
        page = f"{stack.url('console')}/api/v1/incidents/{min(closed)}"
        assert get(urllib.request.Request(page, headers={"Authorization": f"Bearer {token}"}))
        assert get(page) is None

        wait_until(lambda: not closed & firing(), "the closed incidents to resolve")
        wait_until(lambda: incidents("open") & firing(), "an open incident that still fires")
        assert [name for name, process in stack.processes.items() if process.poll() is not None] == []


@pytest.mark.long  # a second broker and two more workers
def test_one_variable_replays_a_capture_in_place_of_the_office(tmp_path):
    flows = pl.concat(simulate(1, 20, datetime(2026, 3, 2, 10, tzinfo=UTC), 0.1))
    capture = tmp_path / "my flows.json.gz"
    capture.write_bytes(gzip.compress("\n".join(write_records(flows)).encode()))
    with Stack(tmp_path, CAPTURE=str(capture)) as stack:
        stack.start_kafka()
        stack.start("worker-1", "worker-2", "prometheus")
        stack.start("replay")
        assert stack.processes["replay"].wait(120) == 0
        events = Topics(stack.address("kafka", 9092), tmp_path).read_json("alerts", count=flows.height)
        assert sorted(event["host"] for event in events) == sorted(flows["host"])
