import numpy as np
import polars as pl
import pytest

from benchmarks.controllers import HOUR, Caller, own_peers
from detector.study.evaluation.rita import DAY, Rita, beacon_score
from tests.support.links import DESKS, calls, office


def test_the_four_parts_of_a_beacon_score():
    all_day = np.arange(0, DAY, 60)
    assert beacon_score(all_day, np.full(len(all_day), 500), 0, DAY) == 1
    # Sizes of nothing are symmetric but not narrow.
    assert beacon_score(all_day, np.zeros(len(all_day)), 0, DAY) == 1 - 0.5 / 4
    # Five hours are too few for coverage, and their bars vary by more than their mean.
    assert beacon_score(all_day[:300], np.full(300, 500), 0, DAY) == 0.5
    # Nine hours in a row are three quarters of the twelve that count as consistent.
    assert beacon_score(all_day[:540], np.full(540, 500), 0, DAY) == pytest.approx((2 + 0.75) / 4)
    assert beacon_score(np.array([0, 0, 60, 120]), np.full(4, 500), 0, DAY) == 0


def test_a_threshold_lets_so_many_hosts_pass_and_finds_what_outscores_them():
    session = Caller(1e9, duration=6 * HOUR)
    flows = pl.concat([office(24), calls(Caller(jitter=0), 0, 0, 24), calls(session, 1, 0, 24)])
    rita, desks = Rita([flows], pl.Series(DESKS)), pl.Series(DESKS)
    assert rita.peaks()["peer"][:2].to_list() == [own_peers(0)[0], own_peers(1)[0]]
    # Six hours are worth 0.5, and a peer that is new 0.15 more.
    rita.allow(1, desks)
    assert rita.threshold == pytest.approx(0.65)
    attack = calls(session._replace(duration=12 * HOUR), 2, 4, 12)
    rita.threshold += 0.01
    assert rita.delay(attack, 12 * HOUR) == 7 * HOUR
    rita.allow(0, desks)
    assert rita.delay(attack, 10 * HOUR) is None
