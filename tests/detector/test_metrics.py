import subprocess

import polars as pl
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry, Histogram

from detector.metrics import Metrics
from detector.metrics.held import FOLLOWING
from detector.records.incident import Change
from detector.records.status import BaselineStatus, Counters, ReferenceStatus
from detector.records.story import story_id
from tests.support.feed import an_incident
from tests.support.needs import program

LEARNING = BaselineStatus(
    epoch=1,
    version=0,
    age=0,
    learning=True,
    progress=0.2,
    seconds_left=None,
    provisional=True,
    frozen=False,
    epsilon=None,
    min_pts=20,
    target_flag_rate=0.01,
    flag_rate=None,
    references=[ReferenceStatus(view="host", home=True, size=7, sample=[])],
    review=[],
)


def events(rho):
    return pl.DataFrame({"rho": rho}, schema={"rho": pl.Int32}).with_columns(
        anomaly=pl.col("rho") < 20, peer_name=pl.when(pl.col("rho") > 99).then(pl.lit("a.example"))
    )


def samples(registry, prefix):
    found = [sample for family in registry.collect() for sample in family.samples]
    return [sample[:3] for sample in found if sample.name.startswith(prefix) and "created" not in sample.name]


@given(st.lists(st.lists(st.none() | st.integers(0, 30) | st.integers(0, 2**31 - 1))))
def test_batches_of_density_count_as_one_at_a_time(batches):
    metrics, slow = Metrics(), CollectorRegistry()
    bounds = [float(labels["le"]) for _, labels, _ in samples(metrics.registry, "rhowatch_rho_bucket")]
    oracle = Histogram("rhowatch_rho", "", buckets=bounds, registry=slow)
    for batch in batches:
        metrics.scored(events(batch))
        for rho in batch:
            if rho is not None:
                oracle.observe(rho)
    assert samples(metrics.registry, "rhowatch_rho") == samples(slow, "rhowatch_rho")


def test_flows_while_learning_and_quiet_changes_are_not_miscounted():
    metrics = Metrics()
    metrics.scored(events([None, 3, 500]), [Change(an_incident(), True), Change(an_incident(), False)])
    value = metrics.registry.get_sample_value
    assert [value(f"rhowatch_{name}_total") for name in ("events", "scored", "flagged", "named")] == [
        3,
        2,
        1,
        1,
    ]
    assert value("rhowatch_incident_changes_total", {"status": "open", "severity": "medium"}) == 1
    assert b"10.0.3.7" not in metrics.render()


def test_an_incident_and_a_story_count_once_however_often_they_change():
    metrics, story = Metrics(), story_id("a1", 1)
    life = [
        {},
        {"revision": 2, "story": story},
        {"revision": 3, "story": story, "severity": "high"},
        {"id": "b2", "role": "target", "story": story},
        {"revision": 4, "story": story, "status": "closed"},
        {"revision": 5, "opening": 2, "opening_revision": 5},
    ]
    metrics.changed(Change(an_incident(**change), True) for change in life)
    value = metrics.registry.get_sample_value
    opened = (
        value("rhowatch_incidents_opened_total", {"kind": "sweep", "role": r}) for r in ("source", "target")
    )
    assert [*opened, value("rhowatch_stories_total"), value("rhowatch_story_joins_total")] == [2, 1, 1, 2]


def test_a_shard_that_moves_away_leaves_no_series():
    metrics = Metrics()
    idle = samples(metrics.registry, "rhowatch")
    metrics.shard(3, Counters(hosts=5, unraised=2, open_incidents={"high": 1}))
    metrics.lag(3, 9)
    metrics.lag(None, 4)
    metrics.baseline(LEARNING)
    assert metrics.registry.get_sample_value("rhowatch_hosts", {"shard": "3"}) == 5
    assert metrics.registry.get_sample_value("rhowatch_unraised", {"shard": "3"}) == 2
    assert metrics.registry.get_sample_value("rhowatch_learning_progress") == 0.2
    metrics.release(3)
    metrics.release(None)
    assert samples(metrics.registry, "rhowatch") == idle


def test_promtool_finds_no_fault_in_the_metrics():
    metrics = Metrics()
    metrics.shard(0, Counters())
    metrics.baseline(LEARNING)
    metrics.latency("score", 0.1)
    metrics.following(**dict.fromkeys(FOLLOWING, 1))
    subprocess.run([program("promtool"), "check", "metrics"], input=metrics.render(), check=True)
