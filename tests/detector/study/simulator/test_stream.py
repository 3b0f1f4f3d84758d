from datetime import UTC, datetime, timedelta, timezone
from ipaddress import ip_address, ip_network

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from detector.study.simulator import (
    HOME,
    Attack,
    Office,
    demo_attacks,
    demo_traffic,
    in_end_order,
    overlay,
    simulate,
)
from stream_features.errors import UserError
from stream_features.flows import SCHEMA

MONDAY = datetime(2026, 3, 2, tzinfo=UTC)
TIME = pl.col("start").cast(pl.Datetime("us", "UTC"))
SET_ASIDE = ("198.18.0.0/15", "2001:db8::/32", "224.0.0.0/4")


@pytest.fixture(scope="module")
def week():
    return pl.concat(simulate(3, 50, MONDAY, 7 * 24))


def test_flows_are_ordered_flow_batches_with_distinct_ids(week):
    assert week.schema == SCHEMA
    assert week["start"].is_sorted()
    assert week["id"].n_unique() == week.height
    assert week["label"].null_count() == week.height
    assert week.filter(pl.col("host") == pl.col("peer")).is_empty()


def test_no_address_belongs_to_anyone_real(week):
    networks = [ip_network(text) for text in (*HOME, *SET_ASIDE)]
    addresses = [ip_address(text) for text in pl.concat([week["host"], week["peer"]]).unique()]
    assert all(any(address in network for network in networks) for address in addresses)
    assert {address.version for address in addresses} == {4, 6}


def test_nights_and_weekends_are_quiet_but_not_dead(week):
    days = week.group_by(TIME.dt.weekday()).len().sort("start")["len"]
    assert 3000 < days[:5].mean() / 50 < 6000
    assert 0 < days[5:].max() < days[:5].min() / 2
    hours = dict(week.filter(TIME.dt.weekday() <= 5).group_by(TIME.dt.hour()).len().rows())
    assert 0 < hours[3] < hours[10] / 3


def test_laptops_come_and_go_and_are_never_in_at_night(week):
    laptops = week.filter(pl.col("host").str.contains(r"^10\.0\.(64|128)\."))
    assert laptops.filter(TIME.dt.hour().is_between(2, 4)).is_empty()
    days_in = laptops.group_by("host").agg(TIME.dt.weekday().n_unique())["start"]
    assert days_in.min() < 4 < days_in.max()


def test_backups_run_nightly_and_leave_the_site_weekly(week):
    assert week.filter(port=873).select(TIME.dt.weekday().n_unique()).item() == 7
    leaving = week.filter(pl.col("host").str.starts_with("10.0.0."), pl.col("bytes_sent") > 5e8, port=443)
    assert leaving.select(TIME.dt.weekday().unique()).item() == 7
    assert leaving["bytes_sent"].sum() > 2e10


def test_harmless_traffic_also_polls_rare_peers_holds_sessions_and_syncs_in_chunks(week):
    rare = week.filter(pl.col("peer").str.starts_with("198.19."))
    links = rare.group_by("host", "peer").agg(pl.len(), pl.max("duration"))
    assert links["len"].max() > 200
    assert rare.group_by("peer").agg(pl.col("host").n_unique())["host"].max() < 3
    assert week.filter(pl.col("duration") > 6 * 3600e6)["host"].n_unique() > 25
    chunks = week.filter(pl.col("bytes_sent").is_between(3e6, 5e6), port=443)
    assert chunks.group_by("host", "peer", TIME.dt.truncate("1h")).len()["len"].max() > 50


def test_benign_bytes_have_a_heavy_tail(week):
    sent = week.filter(pl.col("host").str.starts_with("10.0.16."), port=443)["bytes_sent"]
    assert sent.median() < 5e3
    assert sent.max() > 1e8


def test_stretches_of_one_office_fit_together(week):
    start = MONDAY + timedelta(hours=33, minutes=17)
    part = pl.concat(simulate(3, 50, start, 2.5))
    assert_frame_equal(part, week.filter(TIME.is_between(start, start + timedelta(hours=2.5), "left")))
    assert not part.equals(pl.concat(simulate(4, 50, start, 2.5)))


def test_the_office_keeps_the_hours_of_its_zone(week):
    east = pl.concat(simulate(3, 50, datetime(2026, 3, 2, 10, tzinfo=timezone(timedelta(hours=5.5))), 1))
    ours = week.filter(TIME.dt.weekday() == 1, TIME.dt.hour() == 10)
    assert_frame_equal(east.with_columns(pl.col("start") + 19_800_000_000), ours)


def test_an_attack_changes_no_other_flow_and_ends_with_the_traffic(week):
    attack = Attack("slow_sweep", Office(3, 50).workstations[0], MONDAY + timedelta(minutes=105))
    flows = pl.concat(simulate(3, 50, MONDAY, 2, [attack]))
    assert flows["start"].is_sorted()
    assert 160 < flows["label"].count() < 200
    assert_frame_equal(flows.filter(pl.col("label").is_null()), week.head(flows["label"].null_count()))


@pytest.mark.parametrize("hosts", [1, 2, 7, 13, 600])
def test_an_office_of_any_size_has_no_more_machines_than_asked_for(hosts):
    flows = pl.concat(simulate(1, hosts, MONDAY + timedelta(hours=10), 1))
    assert hosts / 2 <= flows.filter(pl.col("host").str.starts_with("10."))["host"].n_unique() <= hosts


@pytest.mark.parametrize("hosts", [0, 10**6])
def test_an_impossible_office_is_refused_at_once(hosts):
    with pytest.raises(UserError, match="1 to 20,000 hosts"):
        simulate(0, hosts)


def test_the_demo_is_a_working_morning_whenever_it_starts():
    night = datetime(2027, 1, 3, 2, 7, tzinfo=UTC)
    flows = pl.concat(demo_traffic(start=night))
    assert_frame_equal(flows.drop("start"), pl.concat(demo_traffic()).drop("start"))
    began = flows.filter(pl.col("label") != "syn_flood").group_by("label", "host").agg(TIME.min())
    assert set(began.rows()) == {(one.kind, one.host, one.start) for one in demo_attacks(start=night)}


def _cut(frame, size):
    return list(frame.iter_slices(size))


def _frame(starts, **columns):
    return pl.DataFrame({"start": pl.Series(starts, dtype=pl.Int64), **columns})


@given(st.lists(st.integers(0, 30), min_size=1), st.lists(st.integers(-5, 35), min_size=1), st.integers(1, 9))
def test_overlay_puts_each_flow_before_the_first_later_one(starts, extra, size):
    expected = [(start, False) for start in starts]
    for start in sorted(extra):
        later = (place for place, (other, _) in enumerate(expected) if other > start)
        expected.insert(next(later, len(expected)), (start, True))
    merged = overlay(_cut(_frame(starts, extra=False), size), [_frame(extra, extra=True)])
    assert pl.concat(merged).rows() == expected


@given(st.lists(st.tuples(st.integers(0, 50), st.none() | st.integers(0, 50)), min_size=1), st.integers(1, 9))
def test_end_order_is_a_sort_by_end_wherever_batches_are_cut(flows, size):
    flows.sort(key=lambda flow: flow[0])
    frame = pl.DataFrame(flows, {"start": pl.Int64, "duration": pl.Int64}, orient="row")
    expected = sorted(flows, key=lambda flow: flow[0] + (flow[1] or 0))
    assert pl.concat(in_end_order(_cut(frame, size))).rows() == expected
