import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_features.flows import SECOND
from stream_features.sensors import FAR_RUN, MOST_SENSORS, REJECTED, Sensors
from tests.support.records import ORIGIN
from tests.support.windows import timed

HOUR = 3600
DAY = 24 * HOUR
YEAR = 365 * DAY


def microseconds(seconds):
    return ORIGIN + (np.asarray(seconds) * SECOND).astype(np.int64)


def logged(seconds, names=None, arrived=None):
    columns = {} if arrived is None else dict(arrived=microseconds(arrived))
    columns |= {} if names is None else dict(sensor=pl.Series(names).cast(pl.String))
    return timed(microseconds(seconds), **columns)


def clocks(seconds, names=None, arrived=None, sensors=None):
    """The clock, `now` and the shifted start of each record, in seconds. A rejected record's clock is NaN."""
    stamps = (sensors or Sensors()).stamp(logged(seconds, names, arrived))
    clock = np.where(stamps["clock"] == REJECTED, np.nan, stamps["clock"] / SECOND)
    return clock, (stamps["now"] - ORIGIN) / SECOND, seconds + stamps["shift"] / SECOND


TIMES = st.integers(-3 * YEAR, 3 * YEAR) | st.integers(0, 1000) | st.integers(-2 * YEAR, 100 - 2 * YEAR)


@given(st.lists(st.tuples(TIMES, st.sampled_from([None, "a", "b"]), TIMES), min_size=20), st.integers(0, 20))
def test_the_clock_never_goes_back_and_does_not_depend_on_batches(rows, cut):
    records, sensors = logged(*map(list, zip(*rows, strict=True))), Sensors()
    whole = Sensors().stamp(records)
    assert (np.diff(whole["clock"][whole["clock"] != REJECTED]) >= 0).all()
    assert (np.concatenate([sensors.stamp(records[:cut]), sensors.stamp(records[cut:])]) == whole).all()


@pytest.mark.parametrize("place", [0, 1, 2, 4, 8, 9, 50])
@pytest.mark.parametrize("error", [-56 * YEAR, -HOUR, HOUR, 300 * DAY, 73 * YEAR])
def test_one_wrong_timestamp_moves_nothing_and_costs_no_other_flow(place, error):
    clock, now, _ = clocks(np.insert(np.arange(100), place, error))
    assert (clock[-1], now[-1]) == (pytest.approx(91, abs=1), 95)
    assert np.flatnonzero(np.isnan(clock)).tolist() == [place] * (abs(error) > YEAR and place >= 9)


def test_a_gap_of_a_week_is_followed_and_counts_as_an_hour():
    clock, now, _ = clocks([*range(100), *range(7 * DAY, 7 * DAY + 100)])
    assert (clock[-1], now[-1]) == (pytest.approx(HOUR + 190, abs=5), 7 * DAY + 95)


def test_a_gap_is_followed_when_all_sensors_come_back():
    seconds = np.array([*range(1000), *range(DAY, DAY + 1000)])
    clock, now, shifted = clocks(seconds, seconds % 3)
    assert (shifted == seconds).all() and now[-1] == pytest.approx(DAY + 1000, abs=10)
    assert clock[-1] < HOUR + 2000


@pytest.mark.parametrize("sensors", [1, 3])
def test_sparse_traffic_keeps_time(sensors):
    seconds = np.arange(309) * 1200
    clock, now, shifted = clocks(seconds, np.arange(309) % sensors)
    assert clock[-1] == pytest.approx(300 * 1200, rel=0.1) and now[-1] == seconds[-5]
    assert (shifted == seconds).all()


@pytest.mark.parametrize("years", [-3, 3])
def test_a_stream_that_really_moves_by_years_is_followed(years):
    clock, now, _ = clocks([*range(100), *range(years * YEAR, years * YEAR + 1000)])
    assert np.isnan(clock).sum() == FAR_RUN - 1
    assert now[-1] == pytest.approx(years * YEAR + 995, abs=5) and clock[-1] == pytest.approx(1090, abs=15)


def test_a_sensor_that_is_reset_never_takes_over_and_keeps_its_flows_though_it_has_no_name():
    seconds = np.arange(3000)
    wrong = (seconds > 20) & (seconds % 10 > 0)
    clock, now, shifted = clocks(seconds - 26 * YEAR * wrong)
    assert np.isnan(clock).sum() == FAR_RUN - 1 and now[-1] > 2900
    assert np.abs(shifted - seconds)[100:].max() < 60


def test_a_stream_that_began_with_a_reset_sensor_finds_the_right_year():
    seconds = np.arange(3000)
    wrong = (seconds < 20) | (seconds % 3 == 0)
    clock, now, _ = clocks(seconds - 26 * YEAR * wrong)
    assert now[-1] > 2900 and clock[-1] == pytest.approx(3000, abs=60)


def test_a_burst_from_the_future_stalls_the_clock_for_minutes_only():
    clock, now, _ = clocks([*range(100), *[100 * DAY] * 20, *range(100, 2000)])
    assert now[-1] == 1995
    assert clock[-1] - clock[-1001] == 1000


@pytest.mark.parametrize("error", [HOUR, -HOUR, 30 * DAY])
@pytest.mark.parametrize(("every", "burst"), [(10, 1), (10, 5), (100, 20), (1200, 20), (5000, 20)])
def test_a_nameless_sensor_with_a_wrong_time_does_not_make_the_clock_race(error, every, burst):
    number = np.arange(12 * HOUR)
    clock, *_ = clocks(number + error * (number % every >= every - burst))
    assert clock[-1] == pytest.approx(12 * HOUR, abs=1.1 * HOUR)


@pytest.mark.parametrize("error", [8 * HOUR, -8 * HOUR, -26 * YEAR])
@pytest.mark.parametrize("since", [0, 1000])
def test_one_wrong_sensor_of_three_is_put_right_though_it_has_most_records(error, since):
    seconds = np.arange(30_000) / 10
    names = np.maximum(np.arange(30_000) % 10 - 7, 0)
    sensors = Sensors()
    clock, now, shifted = clocks(seconds + error * (names == 0) * (seconds >= since), names, sensors=sensors)
    assert clock[-1] == pytest.approx(3000, abs=30) and now[-1] == pytest.approx(3000, abs=5)
    assert np.abs(shifted - seconds)[seconds > since + 300].max() < 5
    assert [state.offset for state in sensors.states()] == pytest.approx([error, 0, 0], abs=5)


@pytest.mark.parametrize("first", [0, 1])
def test_of_two_sensors_the_one_that_agrees_with_its_arrivals_is_right(first):
    seconds = np.arange(3000.0)
    names = (np.arange(3000) // 20 + first) % 2
    clock, now, shifted = clocks(seconds + 8 * HOUR * names, names, seconds + 15)
    assert clock[-1] == pytest.approx(3000, abs=60) and now[-1] == pytest.approx(3000, abs=30)
    assert np.abs(shifted - seconds)[400:].max() < 30


def test_a_backlog_keeps_its_times_and_leaves_the_clock_alone():
    live = np.arange(5 * HOUR, dtype=float)
    sent = np.concatenate([live, np.where(live < 4 * HOUR, 4 * HOUR + live / 100, live)])
    order = np.argsort(sent, kind="stable")
    seconds = np.tile(live, 2)[order]
    clock, _, shifted = clocks(seconds, order >= len(live), sent[order])
    assert (shifted == seconds).all() and clock[-1] == pytest.approx(5 * HOUR, abs=10)


def test_sensors_that_take_turns_with_an_hours_log_do_not_make_the_clock_race():
    seconds = np.concatenate([np.arange(HOUR) + hour * HOUR for hour in range(6) for _ in range(5)])
    clock, _, shifted = clocks(seconds, np.arange(len(seconds)) // HOUR % 5)
    assert (shifted == seconds).all() and clock[-1] == pytest.approx(6 * HOUR, abs=30)


def test_starts_that_scatter_give_way_to_the_time_of_arrival():
    seconds = np.arange(3000.0)
    clock, _, shifted = clocks(
        seconds + np.random.default_rng(1).uniform(-6, 6, 3000) * HOUR, arrived=seconds
    )
    assert np.abs(shifted - seconds)[10:].max() <= 300 and clock[-1] == pytest.approx(3000, abs=300)


def test_a_capture_that_is_played_to_a_collector_keeps_its_times():
    seconds = np.arange(20_000.0) - HOUR * (np.arange(20_000) % 20 == 19)
    clock, _, shifted = clocks(seconds, arrived=DAY + np.arange(20_000) / 1000)
    assert (shifted == seconds).all() and clock[-1] == pytest.approx(20_000, abs=30)


def test_a_dead_sensor_shows():
    seconds, sensors = np.arange(2 * HOUR), Sensors()
    clocks(seconds, np.where(seconds < HOUR, seconds % 2, 0), sensors=sensors)
    alive, dead = sensors.states()
    assert (alive.silent, alive.rate) == (0, pytest.approx(1, rel=0.05))
    assert (dead.silent, dead.rate, dead.latest) == (pytest.approx(HOUR, abs=5), 0, microseconds(HOUR - 1))


def test_sensors_past_the_limit_lose_no_record():
    sensors, count = Sensors(), 2 * MOST_SENSORS
    assert not np.isnan(clocks(np.arange(count), np.arange(count), sensors=sensors)[0]).any()
    assert sum(state.records for state in sensors.states()) == count


@pytest.mark.parametrize("ahead_first", [0, 1])
def test_a_few_minutes_ahead_of_its_arrivals_is_corrected_too(ahead_first):
    arrived = np.arange(0, 2 * HOUR, 2)
    ahead = (arrived // 2 + ahead_first) % 2
    _, _, shifted = clocks(arrived - 1 + 420 * ahead, ahead, arrived)
    assert np.abs(shifted - arrived)[-1000:].max() < 130
