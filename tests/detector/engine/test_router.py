"""Wrong times, gaps and bad commands, as the whole engine meets them."""

import polars as pl
import pytest
from msgspec.structs import replace

from detector.engine import Engine
from detector.records.commands import Rebase, Suppress, Verdict
from stream_features.errors import UserError
from stream_features.flows import SECOND
from tests.support.engine import (
    HOST,
    OTHER,
    Watch,
    addresses,
    at,
    calm,
    made,
    merged,
    saved,
    settings,
    spread,
    sweep,
)

YEAR = 365 * 24 * 60
WEEK = 7 * 24 * 60
HOUR = 3600 * SECOND


def hosts_raised(flows):
    engine = Engine(settings())
    assert engine.process(flows).rejected.is_empty()
    return [incident.host for incident in engine.incidents()]


def test_flows_years_from_the_clock_are_rejected_with_their_place_and_dates():
    flows = pl.concat([calm(60, 61), made("wrong", [-56 * YEAR, 73 * YEAR], HOST, OTHER, 22), calm(61, 62)])
    result = Watch().engine.process(flows)
    assert result.events.height == flows.height - 2
    assert flows["id"][result.rejected["index"]].to_list() == result.rejected["id"].to_list()
    assert result.rejected["reason"].to_list() == ["far_from_clock"] * 2
    assert "1970-03-17" in result.rejected["detail"][0] and "2026-03-03" in result.rejected["detail"][0]


@pytest.mark.parametrize("years", [-56, 73])
def test_a_wrong_year_in_a_hosts_first_flow_does_not_hide_its_attack(years):
    first = made("wrong", [years * YEAR], HOST, OTHER, 445)
    assert hosts_raised(pl.concat([first, merged(calm(0, 65), sweep(61))])) == [HOST]


@pytest.mark.parametrize("ahead", [60, 300 * 24 * 60])
def test_one_wrong_timestamp_changes_no_other_event_and_closes_nothing(ahead):
    plain, disturbed = Watch(), Watch()
    for watch in (plain, disturbed):
        watch.run(64, sweep(61))
    disturbed.engine.process(made("wrong", [64 + ahead], OTHER, HOST, 443))
    assert disturbed.run(70, sweep(66, OTHER)).equals(plain.run(70, sweep(66, OTHER)))
    assert disturbed.story(disturbed.incidents()[0]) == ["open"]


@pytest.mark.parametrize("error", [HOUR, -HOUR])
def test_with_a_sensor_an_hour_off_attacks_are_found_behind_both_and_nothing_else(error):
    flows = merged(calm(0, 110), sweep(90), sweep(100, OTHER))
    off = pl.col("host").is_in([HOST, "10.0.0.5", "10.0.0.6"])
    assert sorted(hosts_raised(flows.with_columns(pl.col("start") + off * error))) == [HOST, OTHER]


def test_after_a_weeks_gap_nothing_is_forgotten_and_attacks_are_found():
    watch = Watch()
    watch.run(65, sweep(61))
    watch.minute = WEEK
    watch.run(WEEK + 10, sweep(WEEK + 1, OTHER))
    status = watch.engine.status()
    assert (watch.only("closed").host, watch.only("open").host) == (HOST, OTHER)
    assert watch.only("open").first_seen > at(WEEK)
    assert not status.baseline.learning and status.baseline.epoch < 20 and status.counters.evicted == 0


def test_a_trickle_of_flows_is_learned_and_watched():
    assert hosts_raised(merged(calm(0, 1200, hosts=1, each_minute=0.1), sweep(1190))) == [HOST]


def test_a_flood_of_new_hosts_in_little_memory_does_not_hide_a_sweep():
    crowd = made("crowd", spread(60, 5, 60_000), addresses("100.64", range(60_000)), OTHER, 80, 500, 500)
    plain, flooded = Watch(memory_mb=32), Watch(memory_mb=32)
    expected = plain.run(65, sweep(62))
    events = flooded.run(65, sweep(62), crowd).filter(host=HOST)
    assert flooded.engine.status().counters.evicted > 30_000
    assert events["endpoints"].max() == expected["endpoints"].max()
    assert {(i.host, i.role) for i in flooded.incidents("open")} == {(HOST, "source"), (OTHER, "target")}


def test_a_command_that_cannot_be_carried_out_is_refused_and_changes_nothing():
    watch = Watch()
    watch.run(65, sweep(61))
    before, reason = saved(watch.engine), watch.only().reasons[0]
    verdict = Verdict(id="bad", verdict="expected", incident=watch.only().id, host=HOST)
    wrong = [
        {"levels": [1.0]},
        {"levels": [float("nan")] * 5},
        {"proto": "pigeon"},
        {"port": 2**40},
        {"port": -5},
    ]
    for command in [
        Suppress(id="bad"),
        Suppress(id="bad", host="printer"),
        Suppress(id="bad", peer="10.0.0.0/33"),
        Suppress(id="bad", port=70000),
        replace(verdict, host="printer"),
        *(replace(verdict, reasons=[replace(reason, **change)]) for change in wrong),
        Rebase(id="bad", action="import", exported=b"not an export, but long enough"),
        Rebase(id="bad", action="import", exported=Engine(settings(window=30)).export()),
    ]:
        with pytest.raises(UserError):
            watch.tell(command)
    assert saved(watch.engine) == before
