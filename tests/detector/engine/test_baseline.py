import polars as pl
import pytest

from detector.engine import Engine, describe_export
from detector.records.commands import Rebase
from detector.study.simulator import simulate
from tests.support.engine import HOST, OTHER, START, Watch, at, backup, calm, merged, settings, sweep


def first_scored(flows):
    events = Engine(settings()).process(flows).events
    assert not events.filter(pl.col("rho").is_null())["anomaly"].any()
    assert events["rho"].is_not_null().is_sorted()
    return events.drop_nulls("rho")["ts"][0]


def test_learning_ends_within_45_minutes_on_100_hosts():
    assert first_scored(pl.concat(simulate(0, 100, START, hours=0.8))) <= at(45)


def test_learning_ends_on_a_network_of_one_host():
    assert first_scored(calm(0, 130, hosts=1)) <= at(120)


def test_progress_only_rises_and_is_whole_when_learning_ends():
    engine, seen = Engine(settings()), []
    for minute in range(0, 60, 5):
        engine.process(calm(minute, minute + 5))
        seen.append(engine.status().baseline)
    progress = [status.progress for status in seen]
    assert progress == sorted(progress) and seen[0].seconds_left > 0 and not seen[-1].learning
    assert all(status.learning == (status.progress < 1) == (status.epsilon is None) for status in seen)


def test_a_frozen_baseline_learns_nothing_and_still_raises_incidents():
    watch = Watch()
    watch.tell(Rebase(id="1", action="freeze"))
    before = watch.engine.status().baseline
    watch.run(110, sweep(70))
    after = watch.engine.status().baseline
    assert after.frozen and (after.version, after.references) == (before.version, before.references)
    assert watch.only().host == HOST
    watch.tell(Rebase(id="2", action="unfreeze"))
    watch.run(150)
    thawed = watch.engine.status().baseline
    assert not thawed.frozen and thawed.references[0].size > before.references[0].size


@pytest.mark.parametrize("frozen", [False, True])
def test_a_reset_forgets_habits_and_learns_again(frozen):
    watch = Watch()
    watch.engine = Engine(settings())
    watch.minute = 0
    watch.run(60, backup(10))
    if frozen:
        watch.tell(Rebase(id="1", action="freeze"))
    watch.tell(Rebase(id="2", action="reset"))
    status = watch.engine.status().baseline
    assert status.learning and not any(reference.size for reference in status.references)
    watch.run(130, backup(120))
    assert watch.only().host == HOST


@pytest.mark.parametrize("shards", [1, 5])
def test_an_import_scores_at_once_and_brings_the_habits(shards):
    source = Engine(settings())
    source.process(merged(calm(0, 60), backup(10)))
    exported, engine = source.export(), Engine(settings(shards=shards))
    assert describe_export(exported) == source.status().baseline
    engine.apply(Rebase(id="1", action="import", exported=exported))
    assert engine.status().baseline.references == source.status().baseline.references
    events = engine.process(merged(calm(9000, 9030), backup(9001), backup(9001, OTHER))).events
    assert events["rho"].null_count() == 0
    assert [incident.host for incident in engine.incidents()] == [OTHER]


def test_a_command_that_comes_twice_acts_once():
    watch, reset = Watch(), Rebase(id="1", action="reset")
    watch.tell(reset)
    watch.run(120)
    watch.restart()
    watch.tell(reset)
    assert not watch.engine.status().baseline.learning
