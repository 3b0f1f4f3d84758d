"""Dates and times as sensors, people and spreadsheets spell them. What is ambiguous is flagged."""

import numpy as np
import polars as pl

from stream_features.flows import SECOND
from stream_features.formats.limits import LATEST
from stream_features.formats.numbers import parse_numbers
from stream_features.formats.spans import Spans, int64
from stream_features.kernels import inline, kernel
from stream_features.prefetch import look_ahead

# What a spelling shows.
READ = 1
NO_ZONE = 2
NO_YEAR = 4
EITHER_ORDER = 8  # day and month could be swapped
DAY_FIRST, MONTH_FIRST = 16, 32
EITHER_HALF = 64  # an hour from 1 to 12 with no AM or PM, after a date whose year is last
KNOWN_HALF = 128

_DAY, _DAYS_BEFORE_1970 = 86_400, 25_569
_FIRST_DAY = 3652  # of 1980: no spreadsheet of flows is older
_WORDS = "jan feb mar apr may jun jul aug sep oct nov dec am pm z utc gmt t mon tue wed thu fri sat sun"
_CODES = np.array([int.from_bytes(word.encode()) for word in _WORDS.split()])
_AM, _PM, _LAST_UTC = 12, 13, 16
_MONTH_STARTS = np.array([0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365])
_ZERO, _COLON, _POINT, _COMMA, _PLUS, _MINUS, _SLASH, _SPACE, _AT, _BACKSLASH = b"0:.,+-/ @\\"


def parse_dates(
    cells: Spans, order: str | None, year: int | None, whole_milliseconds: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Microseconds since 1970 (by the wall clock where NO_ZONE) and flags. A time is good only if READ.

    With `whole_milliseconds`, ".12" is 12 ms, as nfdump 1.6 means it.
    """
    values, flags = np.zeros(cells.size, np.int64), np.zeros(cells.size, np.uint8)
    known_order = {"dmy": DAY_FIRST, "mdy": MONTH_FIRST, None: 0}[order]
    parts = np.empty(4, np.int64)
    _parse(
        cells.text, cells.begins, cells.ends, known_order, year or 0, whole_milliseconds, parts, values, flags
    )
    return values, flags


def parse_spelled(texts: pl.Series, time_format: str) -> tuple[np.ndarray, np.ndarray]:
    """As `parse_dates`, for a strptime format."""
    times = texts.str.to_datetime(time_format.replace(".%f", "%.f"), time_unit="us", strict=False)
    flags = READ | (0 if getattr(times.dtype, "time_zone", None) or "%s" in time_format else NO_ZONE)
    values = times.dt.epoch("us").fill_null(0).to_numpy(writable=True)
    return values, times.is_not_null().to_numpy() * np.uint8(flags)


def could_be_days(values: np.ndarray) -> np.ndarray:
    """Which of these, read as seconds, would be a time in range if they were a spreadsheet's days."""
    days = values - _DAYS_BEFORE_1970 * SECOND
    return (days >= _FIRST_DAY * SECOND) & (days <= LATEST // _DAY)


def from_days(cells: Spans, decimal_mark: str) -> np.ndarray:
    """Wall-clock microseconds for a spreadsheet's days, to the millisecond that it keeps."""
    days = parse_numbers(cells, 12, decimal_mark) - _DAYS_BEFORE_1970 * 10**12
    return np.rint(days * (_DAY / 10**9)).astype(np.int64) * 1000


def from_wall_clock(values: np.ndarray, timezone: str) -> tuple[np.ndarray, bool]:
    """UTC for wall-clock times (-1 in an hour that the zone skips), and whether any hour came twice."""
    wall = pl.Series(values).cast(pl.Datetime("us")).dt
    times = wall.replace_time_zone(timezone, ambiguous="null", non_existent="null")
    if unsure := times.null_count():
        times = wall.replace_time_zone(timezone, ambiguous="earliest", non_existent="null")
    return times.to_physical().fill_null(-1).to_numpy(), unsure > times.null_count()


@inline
def _digits(text: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """The number made of the first nine digits from `at`, and how many digits there are."""
    value = count = 0
    while at + count < end and _ZERO <= text[np.uint64(at + count)] <= _ZERO + 9:
        if count < 9:
            value = value * 10 + text[np.uint64(at + count)] - _ZERO
        count += 1
    return value, count


@inline
def _days(year: int, month: int, day: int) -> int:
    """Days since 1970, or a number below -10 ** 6 for a date that does not exist."""
    if not 1 <= month <= 12:
        return -(10**7)
    leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    if not 1 <= day <= _MONTH_STARTS[month] - _MONTH_STARTS[month - 1] + (leap and month == 2):
        return -(10**7)
    past = year - 1
    days = past * 365 + past // 4 - past // 100 + past // 400 - 719162
    return days + _MONTH_STARTS[month - 1] + (leap and month > 2) + day - 1


@kernel
def _parse(
    text: np.ndarray,
    begins: np.ndarray,
    ends: np.ndarray,
    known_order: int,
    known_year: int,
    whole_milliseconds: bool,
    parts: np.ndarray,
    values: np.ndarray,
    flags: np.ndarray,
) -> None:
    """`parts` takes the numbers of the date, in the order written."""
    for row in range(len(begins)):
        look_ahead(text, begins, ends, row)
        at, end = int64(begins[row]), int64(ends[row])
        count = month = clock = offset = joint = half = 0
        hour, shown, good, year_first = -1, NO_ZONE, True, False
        while at < end and good:
            letter = int64(text[np.uint64(at)])
            number, size = _digits(text, at, end)
            if size and hour < 0 and at + size < end and text[at + size] == _COLON:
                hour, at = number, at + size + 1
                minute, size = _digits(text, at, end)
                good, clock, at = size == 2 and minute < 60, minute * 60 * SECOND, at + size
                if at < end and text[at] == _COLON:
                    second, size = _digits(text, at + 1, end)
                    good, clock, at = (
                        good and size == 2 and second <= 60,
                        clock + second * SECOND,
                        at + size + 1,
                    )
                    if at < end and text[at] in (_POINT, _COMMA):
                        number, size = _digits(text, at + 1, end)
                        at += size + 1
                        for _ in range(max(size, 3) if whole_milliseconds else size, 9):
                            number *= 10
                        clock += number // 1000
            elif size:
                good = count < 3 and size <= 4 and size != 3
                if not count:
                    year_first, joint = size == 4, text[at + size]
                parts[count], count, at = number, count + 1, at + size
            elif hour >= 0 and letter in (_PLUS, _MINUS):
                number, size = _digits(text, at + 1, end)
                good, at = size in (1, 2, 4) and offset == 0, at + size + 1
                hours, minute = (number // 100, number % 100) if size == 4 else (number, 0)
                if at < end and text[at] == _COLON:
                    minute, size = _digits(text, at + 1, end)
                    at += size + 1
                good, shown = good and hours < 24 and minute < 60, 0
                offset = (hours * 60 + minute) * 60 * SECOND * (1 if letter == _PLUS else -1)
            elif 97 <= letter | 32 <= 122:
                code = word = 0
                while at < end and 97 <= text[at] | 32 <= 122:
                    code = code << 8 | text[at] | 32 if code < 1 << 16 else code
                    at += 1
                while word < len(_CODES) and _CODES[word] != code:
                    word += 1
                good = word < len(_CODES)
                if word < _AM:
                    month = word + 1
                elif word <= _PM:
                    half = word
                elif word <= _LAST_UTC:
                    shown = 0
            else:
                # Past ASCII are the narrow spaces that some locales put before AM.
                good = letter in (_SPACE, _MINUS, _SLASH, _POINT, _COMMA, _AT, _BACKSLASH) or letter > 127
                at += 1
        if not good or hour > (12 if half else 23) or not 2 <= count + (month > 0) <= 3:
            continue

        has_year = count + (month > 0) == 3
        if year_first:
            if not has_year:
                continue
            year, month, day = parts[0], month or parts[1], parts[count - 1]
        else:
            year, day = parts[count - 1] if has_year else known_year, parts[0]
            if has_year and year < 100:
                if not month and joint == _MINUS:
                    continue  # 24-01-05 may start or end with its year
                year += 2000 if year < 80 else 1900
            if hour < 0 and not has_year:
                continue
            if not month:
                month = parts[1]
                order = MONTH_FIRST if month > 12 else DAY_FIRST if day > 12 or joint == _POINT else 0
                shown |= order or EITHER_ORDER
                order = known_order or order or DAY_FIRST * (day == month)
                if not order:
                    flags[row] = shown
                    continue
                if order == MONTH_FIRST:
                    month, day = day, month
            shown |= EITHER_HALF if not half and 1 <= hour <= 12 else KNOWN_HALF
            if not year:
                flags[row] = shown | NO_YEAR
                continue
        days = _days(year, month, day)
        if days > -(10**6):
            hour = hour % 12 + 12 * (half == _PM) if half else max(hour, 0)
            values[row] = (days * 24 + hour) * 3600 * SECOND + clock - offset
            shown |= READ
        else:
            shown &= DAY_FIRST | MONTH_FIRST
        flags[row] = shown
