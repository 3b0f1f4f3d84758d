import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_features.features import Windows
from stream_features.flows import SECOND
from stream_features.sensors import Sensors
from stream_features.services import INSIDE
from stream_features.table import size
from tests.support.windows import (
    LENGTHS,
    assert_close,
    features_of,
    five,
    in_order,
    joined,
    oracle,
    records,
    stamped,
)

HOUR = 3600
YEAR = 365 * 24 * HOUR


def random_flows(seed, count, gap, lateness, kinds=5, tick=1e-6):
    """Three hosts' flows. One in three is logged up to `lateness` seconds after it began."""
    rng = np.random.default_rng(seed)
    seconds = rng.uniform(0, 2 * gap, count).cumsum()
    seconds[20:] -= (rng.uniform(0, lateness, count) * (rng.random(count) < 1 / 3))[20:]
    sizes = np.where(rng.random(count) < 0.1, -1, rng.uniform(0, 20, count))
    hosts, peers, services = (rng.integers(most, size=count) for most in (3, kinds, min(kinds, 4)))
    services = services % 3 + INSIDE * (services == 3)  # one service has both home and outside peers
    return records(np.round(seconds / tick) * tick, hosts, peers, services, sizes)


def test_features_worked_by_hand():
    flows = records([0, 10, 30, 60], peer=[1, 2, 2, 3], service=[7, 7, 8, 7], log_bytes=[2, 6, 4, 10])
    host, service = five(features_of(stamped(flows)))[-1]
    z = 6 / (8 / 3) ** 0.5
    # The first flow is exactly one window old, and so has left the host's.
    assert host == pytest.approx([3 / 60, 0.918296, 50, 2, z], rel=1e-5)
    assert service == pytest.approx([3 / 600, 1.584963, 800, 3, z], rel=1e-5)


@settings(max_examples=40)
@given(
    seed=st.integers(0, 2**32),
    gap=st.sampled_from([0.01, 0.5, 3, 12]),
    lateness=st.sampled_from([0, 5, 90, 1200]),
    kinds=st.sampled_from([1, 3, 200]),
    tick=st.sampled_from([1e-6, 1, 20]),  # coarse ones give ties, and flows on a window's edge
    cuts=st.lists(st.integers(0, 300)),
)
def test_features_equal_the_oracle_in_any_order_and_wherever_batches_are_cut(
    seed, gap, lateness, kinds, tick, cuts
):
    flows = random_flows(seed, 300, gap, lateness, kinds, tick)
    flows["now"] = np.maximum.accumulate(flows["start"])
    whole = features_of(flows)
    assert_close(whole, oracle(flows))
    assert np.array_equal(features_of(flows, cuts=cuts), whole)


@pytest.mark.parametrize("length", [1, 0.25 * HOUR, HOUR])
def test_the_shortest_and_longest_windows_equal_the_oracle(length):
    flows = random_flows(0, 200, length / 4, length, kinds=20)
    flows["now"] = np.maximum.accumulate(flows["start"])
    assert_close(features_of(flows, Windows([length], 1 << 20)), oracle(flows, [length]))


def test_nothing_drifts_in_ten_million_updates():
    windows, clock, count = Windows(LENGTHS, 8 << 20), Sensors(), 250_000
    part = random_flows(1, count, gap=0.25, lateness=30, kinds=50)
    span = round(0.25 * count * SECOND)
    for _ in range(40):
        part["start"] += span
        features = features_of(stamped(part, clock), windows)
    tail = part[-4000:]
    np.testing.assert_allclose(five(features[-20:])[..., :4], oracle(tail, first=3980)[..., :4], rtol=1e-5)
    sizes = part["log_bytes"][part["host"] == part["host"][-1]].astype(float)
    earlier = np.tile(sizes[sizes >= 0], 40)[:-1]
    assert features["z"][-1, 0] == pytest.approx((sizes[-1] - earlier.mean()) / earlier.std(), rel=1e-5)
    # Once the windows have emptied, any error left in their sums would show against exact zeros.
    last = stamped(records([0, 1, 2]), clock)
    last["start"] += 41 * span + HOUR * SECOND
    last["now"] = last["start"]
    assert five(features_of(last, windows))[-1, :, 1:4].tolist() == [[0, 0, 1]] * 2
    windows.tidy(int(clock.clock["clock"][0]) + HOUR * SECOND)
    assert size(windows.store.members) == size(windows.store.tallies) == 0


def test_a_flow_older_than_a_window_is_scored_without_entering_it():
    features = features_of(stamped(records([*range(100, 112), 20, 112], peer=range(14))))
    assert features["late"][-2].tolist() == [True, False]
    assert features["endpoints"][-2:].tolist() == [[12, 13], [13, 14]]


@pytest.mark.parametrize("error", [HOUR, 200 * 24 * HOUR])
def test_a_flow_from_the_future_changes_no_other_flows_features(error):
    flows = random_flows(2, 200, 1, 0)
    stray = records([100 + error], peer=99, log_bytes=30)
    features = features_of(stamped(joined(flows[:100], stray, flows[100:])))
    assert features["endpoints"][100].tolist() == [1, 1]
    assert_close(np.delete(features, 100, axis=0), oracle(flows))


@pytest.mark.parametrize("place", range(9))
@pytest.mark.parametrize("year", [1970, 2099])
def test_a_wrong_year_among_the_first_flows_blinds_no_host(place, year):
    flows = random_flows(3, 150, 1, 0)
    wrong = records([(year - 2026) * YEAR], log_bytes=-1)
    features = features_of(stamped(joined(flows[:place], wrong, flows[place:])))
    np.testing.assert_allclose(five(features[-60:])[..., :4], oracle(flows, first=90)[..., :4], rtol=1e-5)


@pytest.mark.parametrize("error", [HOUR, -HOUR])
def test_a_sensor_that_is_an_hour_off_gets_true_features_and_leaves_the_others_theirs(error):
    others = random_flows(4, 300, 1, 0)
    off = records(np.arange(20, 280, 7), host=9, peer=np.arange(38) % 5)
    flows = in_order(others, off)
    flows["start"][flows["host"] == off["host"][0]] += error * SECOND
    assert_close(features_of(stamped(flows)), oracle(flows))


def test_a_host_whose_sensor_is_put_right_is_watched_again_at_once():
    flows = in_order(random_flows(5, 300, 1, 0), records(np.arange(20, 280, 7), host=9, peer=range(38)))
    own = np.flatnonzero(flows["host"] == records([0], host=9)["host"])
    flows["start"][own[:20]] += HOUR * SECOND
    features = features_of(stamped(flows))
    np.testing.assert_allclose(five(features[own[20:]])[..., :4], oracle(flows[own[20:]])[..., :4], atol=1e-5)


@pytest.mark.parametrize("gap", [20 * 60, 7 * 24 * HOUR])
def test_sparse_bursts_are_counted_in_full(gap):
    seconds = (gap * np.arange(12)[:, None] + np.arange(3)).ravel()
    flows = records(seconds, peer=range(len(seconds)), log_bytes=-1)
    assert_close(features_of(stamped(flows)), oracle(flows))


def test_a_host_past_its_cap_keeps_a_true_rate():
    windows = Windows(LENGTHS, 1 << 20)
    features = features_of(stamped(records(np.arange(70_000) / 1000, peer=np.arange(70_000))), windows)
    assert features["endpoints"][-1].max() < 1000
    assert features["rate"][-1] == pytest.approx([1000, 1000], rel=1e-3)
    assert features["gap_variance"][-1] == pytest.approx([0, 0], abs=1e-12)
