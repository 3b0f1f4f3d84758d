import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_features.clock import CLOCK, FAR_RUN, REJECTED
from stream_features.flows import SECOND
from tests.support.windows import ORIGIN, records, stamped

HOUR = 3600
DAY = 24 * HOUR
YEAR = 365 * DAY


def clocks(seconds):
    """The clock and `now` after each flow, in seconds. The clock of a rejected flow is NaN."""
    flows = stamped(records(seconds))
    return np.where(flows["clock"] == REJECTED, np.nan, flows["clock"] / SECOND), (
        flows["now"] - ORIGIN
    ) / SECOND


@given(st.lists(st.integers(-3 * YEAR, 3 * YEAR) | st.integers(0, 1000), min_size=20), st.integers(0, 20))
def test_the_clock_never_goes_back_and_does_not_depend_on_batches(seconds, cut):
    flows, state = records(seconds), np.zeros(1, CLOCK)
    whole = stamped(flows)["clock"]
    assert (np.diff(whole[whole != REJECTED]) >= 0).all()
    assert [clock for part in np.split(flows, [cut]) for clock in stamped(part, state)["clock"]] == list(
        whole
    )


@pytest.mark.parametrize("place", [0, 1, 2, 4, 8, 9, 50])
@pytest.mark.parametrize("error", [-56 * YEAR, -HOUR, HOUR, 300 * DAY, 73 * YEAR])
def test_one_wrong_timestamp_moves_nothing_and_costs_no_other_flow(place, error):
    clock, now = clocks(np.insert(np.arange(100), place, error))
    assert (clock[-1], now[-1]) == (pytest.approx(91, abs=1), 95)
    assert np.flatnonzero(np.isnan(clock)).tolist() == [place] * (abs(error) > YEAR and place >= 9)


def test_a_gap_of_a_week_is_followed_and_counts_as_an_hour():
    clock, now = clocks([*range(100), *range(7 * DAY, 7 * DAY + 100)])
    assert (clock[-1], now[-1]) == (pytest.approx(HOUR + 190, abs=5), 7 * DAY + 95)


def test_sparse_traffic_keeps_time():
    assert clocks(np.arange(109) * 1200)[0][-1] == 100 * 1200


@pytest.mark.parametrize("years", [-3, 3])
def test_a_stream_that_really_moves_by_years_is_followed(years):
    clock, now = clocks([*range(100), *range(years * YEAR, years * YEAR + 1000)])
    assert np.isnan(clock).sum() == FAR_RUN - 1
    assert now[-1] == years * YEAR + 995


def test_a_sensor_with_a_wrong_year_never_takes_over_from_a_live_stream():
    seconds = np.arange(3000)
    wrong = (seconds > 20) & (seconds % 10 > 0)
    clock, now = clocks(seconds - 56 * YEAR * wrong)
    assert (np.isnan(clock) == wrong).all() and now[-1] > 2900


def test_a_burst_from_the_future_stalls_the_clock_for_minutes_only():
    clock, now = clocks([*range(100), *[100 * DAY] * 20, *range(100, 2000)])
    assert now[-1] == 1995
    assert clock[-1] - clock[-1001] == 1000


@pytest.mark.parametrize("error", [HOUR, -HOUR, 30 * DAY])
@pytest.mark.parametrize(("every", "burst"), [(10, 1), (10, 5), (100, 20), (1200, 20), (5000, 20)])
def test_a_second_sensor_with_a_wrong_time_does_not_make_the_clock_race(error, every, burst):
    number = np.arange(12 * HOUR)
    clock, _ = clocks(number + error * (number % every >= every - burst))
    assert clock[-1] == pytest.approx(12 * HOUR, abs=1.1 * HOUR)
