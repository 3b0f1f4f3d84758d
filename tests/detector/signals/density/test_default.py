import numpy as np
import polars as pl
import pytest

from detector.config.detection import DetectionSettings
from detector.engine import Engine
from detector.manifold.build import build_index
from detector.signals.density import grid
from detector.signals.density.grid import Memo, snap
from tests.support.engine import (
    HOST,
    OTHER,
    Watch,
    backup,
    calm,
    made,
    merged,
    port_scan,
    settings,
    spread,
    sweep,
)


def test_a_calm_network_raises_nothing():
    engine = Engine(DetectionSettings())
    events = engine.process(calm(0, 180)).events.drop_nulls("rho")
    assert events["anomaly"].mean() <= 0.02 and engine.incidents() == []


def test_a_busy_server_is_normal_as_itself_and_no_other_host_may_act_like_it():
    engine = Engine(settings())
    engine.process(merged(calm(0, 100), backup(10), backup(80), backup(80, OTHER)))
    assert [incident.host for incident in engine.incidents()] == [OTHER]


def test_a_host_that_was_hostile_from_the_start_is_listed_for_review():
    engine = Engine(settings())
    engine.process(merged(calm(0, 60), sweep(0, count=6000, minutes=60)))
    (entry,) = engine.status().baseline.review
    assert entry.host == HOST and "tcp/445" in entry.text


def test_an_attack_that_goes_on_for_hours_does_not_become_normal():
    watch = Watch()
    events = watch.run(240, sweep(60, count=20_000, minutes=180))
    assert events["anomaly"][-1000:].all()
    assert watch.story(watch.only()) == ["open"]


def test_a_host_that_joins_later_and_acts_like_the_others_is_normal():
    watch = Watch()
    watch.engine.process(calm(60, 100, hosts=40))
    assert watch.incidents() == []


def test_a_loud_host_has_no_more_of_the_reference_than_its_minutes():
    engine = Engine(settings())
    engine.process(merged(calm(0, 60, hosts=10), made("loud", spread(0, 60, 30_000), "10.0.9.9", HOST, 5432)))
    assert 100 < engine.status().baseline.references[0].size <= 11 * 60


@pytest.mark.parametrize("attack", [sweep, port_scan, backup])
def test_an_attack_has_a_low_rho_and_p_value(attack):
    last = Watch().run(66, attack(61)).row(-1, named=True)
    assert last["rho"] == 0 and last["anomaly"] and last["distance"] > 0 and last["p_value"] < 0.05


def test_remembered_answers_equal_the_indexs_own_even_when_the_memo_overflows(monkeypatch):
    monkeypatch.setattr(grid, "_CELLS", 64)
    rng = np.random.default_rng(0)
    excess = rng.choice([-9, -1, 0, 0, 0, 0, 0, 0, 0, 0.04, 0.3, 6.4, 99], size=(1500, 2, 5))
    points, home = np.vectorize(snap)(excess).astype(np.float32), rng.random(1500) < 0.5
    indexes = {
        (view, zone): build_index(points[home == zone, view][:200]) for view in (0, 1) for zone in (0, 1)
    }

    def ask(view, zone, asked):
        return indexes[view, zone].count(asked, 0.33), indexes[view, zone].kth_distance(asked, 20)

    answers = Memo(ask).measure(points, home, np.arange(1500))
    for view, zone in indexes:
        for got, expected in zip(answers, ask(view, zone, points[home == zone, view]), strict=True):
            assert np.array_equal(got[home == zone, view], expected)


def test_labels_do_not_reach_the_engine():
    flows = sweep(61)
    assert Watch().run(65, flows).equals(Watch().run(65, flows.with_columns(label=pl.lit("benign"))))
