import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_features.features import Windows
from stream_features.flows import SECOND
from stream_features.table import size, used_rows
from tests.support.windows import LENGTHS, assert_close, features_of, in_order, oracle, records, stamped

HOUR = 3600 * SECOND


def regulars(seconds):
    number = np.arange(2 * seconds)
    return records(number / 2, host=number % 10, peer=number % 7, service=number % 2, log_bytes=number % 13)


def assert_consistent(store):
    """Every count in the store equals what its rows hold."""
    hosts, windows, members, tallies = map(used_rows, store[:4])
    live = windows["key"] != 0
    assert (np.bincount(members["window"], minlength=len(windows)) == windows["count"])[live].all()
    assert windows["count"][live].sum() == size(store.members) == hosts["held"][hosts["key"] != 0].sum()
    assert (hosts["key"][windows["host"][live]] != 0).all()
    tallied = windows[live & windows["tallied"]]
    assert (
        tallies["count"][tallies["key"] != 0].sum()
        == (tallied["count"] * (2.0 - tallied["view_number"])).sum()
    )


@pytest.mark.parametrize("flood", ["one-flow hosts", "ports", "peers"])
def test_a_flood_does_not_cost_established_hosts_their_state(flood):
    own, number = regulars(400), np.arange(40_000)
    varied = {
        "one-flow hosts": {"host": 100 + number},
        "ports": {"service": number},
        "peers": {"peer": number},
    }
    flows = stamped(in_order(own, records(100 + number / 200, **{"host": 99, **varied[flood]})))
    windows = Windows(LENGTHS, 1 << 20)
    features = features_of(flows, windows)
    assert_close(features[np.isin(flows["host"], own["host"])][-200:], oracle(own, first=len(own) - 200))
    assert (windows.evicted > 30_000) == (flood == "one-flow hosts")
    assert_consistent(windows.store)


@settings(max_examples=25)
@given(
    hosts=st.sampled_from([1, 30, 500, 10_000]),
    services=st.sampled_from([1, 20, 60_000]),
    gap=st.sampled_from([0, 0.01, 2]),
    cuts=st.lists(st.integers(0, 20_000), max_size=5),
)
def test_the_smallest_store_stays_whole_under_any_load_wherever_batches_are_cut(hosts, services, gap, cuts):
    rng, count = np.random.default_rng(0), 20_000
    seconds = np.arange(count) * gap - rng.exponential(50 * gap, count)
    flows = stamped(records(seconds, *(rng.integers(most, size=count) for most in (hosts, 5000, services))))
    windows = Windows(LENGTHS, 0)
    features = features_of(flows, windows)
    assert_consistent(windows.store)
    assert all(np.isfinite(features[name]).all() for name in ("rate", "entropy", "gap_variance"))
    assert np.array_equal(features_of(flows, Windows(LENGTHS, 0), cuts), features)


def test_passers_by_lapse_in_hours_and_established_hosts_in_a_week():
    windows = Windows(LENGTHS, 1 << 20)
    features_of(stamped(in_order(regulars(100), records(range(50), host=range(100, 150)))), windows)
    held = []
    for hours in (1, 3, 160, 170):
        windows.tidy(hours * HOUR)
        held.append(windows.hosts)
    assert (held, windows.evicted, size(windows.store.members)) == ([60, 10, 10, 0], 0, 0)


def test_the_store_keeps_to_its_budget():
    store = Windows(LENGTHS, 4 << 20).store
    assert 3 << 20 < sum(table.rows.nbytes + table.buckets.nbytes for table in store[:4]) <= 4 << 20
