"""Numbers and times against the standard library."""

from datetime import UTC, datetime, timedelta, timezone
from decimal import ROUND_HALF_UP, Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_features.formats import times
from stream_features.formats.numbers import ABSENT, COUNT, EPOCH, INVALID, parse_numbers
from stream_features.formats.spans import PADDING, split_lines

TIMES = st.datetimes(datetime(1980, 1, 2), datetime(2079, 12, 30))


def cells(*texts):
    return split_lines("".join(f"{text}\n" for text in texts).encode() + PADDING)


def microseconds(time):
    return (time.replace(tzinfo=time.tzinfo or UTC) - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(
        microseconds=1
    )


@given(st.floats(0, 1e9))
def test_durations_are_not_off_by_a_microsecond(seconds):
    exact = int((Decimal(repr(abs(seconds))) * 10**6).to_integral_value(ROUND_HALF_UP))
    found = parse_numbers(cells(abs(seconds)), 6)[0]
    assert found == exact or (seconds < 1e-6 and found in (0, 1))


@given(st.integers(0, 10**15))
def test_a_count_is_the_same_however_it_is_dressed(count):
    grouped = f"{count:,}"
    spellings = [
        count,
        f"{count}.0",
        f"{Decimal(count):E}",
        *(grouped.replace(",", mark) for mark in ", '\xa0\u202f"),
    ]
    assert set(parse_numbers(cells(*spellings), COUNT)) == {count}
    assert set(parse_numbers(cells(f"{count},00", grouped.replace(",", ".")), COUNT, ",")) == {count}


@pytest.mark.parametrize(
    "text",
    ["-1", "1.5", "NaN", "1e999", "1e", "9" * 19, "9" * 400, "1,23", "1,2345", "1234,567", ".", "1 2", "0x1"],
)
def test_what_is_no_count_is_never_read_as_one(text):
    assert parse_numbers(cells(text, ""), COUNT).tolist() == [INVALID, ABSENT]


@given(st.text("0123456789", min_size=1, max_size=10), st.integers(0, 10), st.sampled_from("/:x\0\xb0ÿ"))
def test_digits_are_read_to_their_end_and_any_neighbour_of_theirs_spoils_them(digits, place, other):
    spoilt = digits[:place] + other + digits[place:]
    assert parse_numbers(cells(digits, "77", spoilt + "0"), COUNT).tolist() == [int(digits), 77, INVALID]


@given(TIMES)
def test_the_unit_of_an_epoch_time_is_never_mistaken(time):
    exact = microseconds(time)
    spellings = [
        Decimal(exact) / 10**6,
        Decimal(exact) / 1000,
        exact,
        exact * 1000 + 999,
        f"{Decimal(exact):e}",
    ]
    assert set(parse_numbers(cells(*spellings), EPOCH)) == {exact}


def test_a_time_that_a_spreadsheet_rounded_is_refused():
    assert parse_numbers(cells("1.70E+09", "1.7e9"), EPOCH).tolist() == [INVALID, 17 * 10**14]


@given(TIMES, st.integers(-23 * 60, 23 * 60))
def test_no_offset_is_lost(time, minutes):
    time = time.replace(tzinfo=timezone(timedelta(minutes=minutes)))
    spellings = [
        time.isoformat(),
        time.strftime("%Y-%m-%dT%H:%M:%S.%f%z"),
        time.strftime("%Y/%m/%d %T.%f000 %z"),
    ]
    values, flags = times.parse_dates(cells(*spellings), None, None)
    assert set(values) == {microseconds(time)} and set(flags) == {times.READ}


@given(TIMES)
@pytest.mark.parametrize(
    ("pattern", "order"),
    [
        ("%Y-%m-%d %H:%M:%S", None),
        ("%d/%m/%Y %I:%M:%S %p", "dmy"),
        ("%-m/%-d/%y %-I:%M:%S\u202f%p", "mdy"),
        ("%m/%d/%Y-%H:%M:%S", "mdy"),
        ("%d.%m.%Y %H:%M:%S", None),
        ("%d-%b-%Y %H:%M:%S", None),
        ("%B %-d, %Y @ %H:%M:%S.000", None),
        ("%a %b %e %H:%M:%S %Y", None),
    ],
)
def test_spellings_by_the_wall_clock_are_not_misread(pattern, order, time):
    values, flags = times.parse_dates(cells(time.strftime(pattern)), order, None)
    assert values[0] == microseconds(time.replace(microsecond=0))
    assert flags[0] & times.READ and flags[0] & times.NO_ZONE


@pytest.mark.parametrize(
    "text",
    [
        "2023-02-29 10:00", "2024-13-01 10:00", "2024-01-01 24:00", "2024-01-01 10:60", "2024-01-01 13:00 PM",
        "2024-01-01 10:00 CET", "24-01-05 10:00", "10:00:00.123", "01/02/2024 10:00", "01/19.10:00:00",
        "1 2 3 4", "2024-01-01 10:00 PMST", "2024-01-01T10:00:00+25:00",
    ],
)  # fmt: skip
def test_an_impossible_or_ambiguous_time_is_not_guessed(text):
    assert not times.parse_dates(cells(text), None, None)[1][0] & times.READ
