"""What the dashboards and the rules ask of Prometheus."""

import json
import re

from detector.metrics.held import FOLLOWING
from tests.support.broker import wait_until
from tests.support.compose import ROOT

# Each of the two ways to run is tested with a real Prometheus, and no metric is in both lists.
NOT_IN_THE_DEMO = (*FOLLOWING, "indicator")
ONLY_ON_KAFKA = ("lag_messages",)


def _asks_for(query, names):
    return any(f"rhowatch_{name}" in query for name in names)


def check_dashboards_fill(ask, lacking):
    boards = [json.loads(path.read_text()) for path in (ROOT / "deploy/grafana/dashboards").iterdir()]
    queries = [target["expr"] for board in boards for panel in board["panels"] for target in panel["targets"]]
    # Grafana makes the interval four scrapes long.
    empty = {
        query.replace("$job", "rhowatch").replace("$__rate_interval", "20s").replace("$__range", "15m")
        for query in queries
        if not _asks_for(query, lacking)
    }
    assert len(empty) > 35

    def fill():
        for query in list(empty):
            if any(series["value"][1] != "NaN" for series in ask(query)):
                empty.remove(query)
        return not empty

    try:
        wait_until(fill, "the dashboards")
    finally:
        print("without data:", empty)


def check_rules_name_real_metrics(ask, lacking):
    rules = (ROOT / "deploy/prometheus/rules.yml").read_text()
    selectors = {
        each for each in re.findall(r"rhowatch_\w+(?:\{.*?\})?", rules) if not _asks_for(each, lacking)
    }
    assert len(selectors) > 8
    assert [selector for selector in selectors if not ask(selector)] == []
