"""Decimal text to integers, exactly: no float stands between a timestamp and its microseconds."""

import numpy as np

from stream_features.formats.spans import Spans, int64
from stream_features.kernels import kernel
from stream_features.prefetch import look_ahead

# In place of a value. No field that we read may be negative.
ABSENT, INVALID = -1, -2
# As a scale: seconds, ms, µs or ns to µs. From 1980 to 2080 the number of digits tells which.
EPOCH = 100
# As a scale: a count, which may be written 12.0 but not 12.5.
COUNT = 101

_POWERS = 10 ** np.arange(19, dtype=np.int64)
_ZERO, _POINT, _COMMA, _PLUS, _MINUS, _SPACE, _APOSTROPHE, _E = b"0.,+- 'e"


def parse_numbers(cells: Spans, scale: int, decimal_mark: str = ".") -> np.ndarray:
    """Each cell times 10 ** scale, rounded. Digits may be grouped in threes by the other mark."""
    values = np.empty(cells.size, np.int64)
    _parse(cells.text, cells.begins, cells.ends, scale, ord(decimal_mark), values)
    return values


@kernel
def _parse(
    text: np.ndarray,
    begins: np.ndarray,
    ends: np.ndarray,
    scale: int,
    mark: int,
    values: np.ndarray,
) -> None:
    for row in range(len(begins)):
        look_ahead(text, begins, ends, row)
        at, end = int64(begins[row]), int64(ends[row])
        values[row] = ABSENT if at == end else INVALID
        mantissa = exponent = digits = 0
        group, fraction = -1, False
        # Nearly every number is plain digits with at most one mark, and needs none of the checks below.
        plain_end = min(end, at + 17)
        while at < plain_end:
            digit = int64(text[np.uint64(at)]) - _ZERO
            if np.uint64(digit) <= 9:
                mantissa, digits, exponent = mantissa * 10 + digit, digits + 1, exponent - fraction
            elif digit == mark - _ZERO and not fraction:
                fraction = True
            else:
                break
            at += 1
        while at < end:
            letter = int64(text[np.uint64(at)])
            if _ZERO <= letter <= _ZERO + 9:
                if mantissa < 10**17:
                    mantissa = mantissa * 10 + letter - _ZERO
                    exponent -= fraction
                else:
                    exponent += not fraction
                digits += 1
            elif letter > 127 and group == digits:
                pass  # the rest of a no-break space
            elif fraction or (group >= 0 and digits != group + 3):
                break
            elif letter == mark:
                fraction, group = True, -1
            elif letter in (_POINT, _COMMA, _SPACE, _APOSTROPHE, 0xC2, 0xE2) and mantissa:
                if group < 0 and digits > 3:
                    break
                group = digits
            else:
                break
            at += 1
        if not digits or (group >= 0 and digits != group + 3):
            continue
        if at < end:
            if text[at] | 32 != _E:
                continue
            # A spreadsheet's 1.70E+09 is a time to the nearest few months.
            if scale == EPOCH and text[at] != _E and text[at + 1] == _PLUS and digits <= 6:
                continue
            sign = -1 if text[at + 1] == _MINUS else 1
            at += 1 + (text[at + 1] in (_PLUS, _MINUS))
            first, power = at, 0
            while at < end and _ZERO <= text[at] <= _ZERO + 9 and power < 1000:
                power = power * 10 + text[at] - _ZERO
                at += 1
            if at != end or at == first:
                continue
            exponent += sign * power

        if scale == EPOCH:
            size = min(digits, 18)
            while size > 1 and mantissa < _POWERS[size - 1]:  # leading zeros
                size -= 1
            size += exponent
            exponent += 6 if size <= 11 else 3 if size <= 14 else 0 if size <= 17 else -3
        elif scale != COUNT:
            exponent += scale
        if exponent >= 0:
            if exponent <= 18 and mantissa < _POWERS[18 - exponent]:
                values[row] = mantissa * _POWERS[exponent]
        elif scale != COUNT:
            unit = _POWERS[min(-exponent, 18)]
            values[row] = (mantissa + fraction * (unit // 2)) // unit if exponent >= -18 else 0
        elif exponent >= -18 and mantissa % _POWERS[-exponent] == 0:
            values[row] = mantissa // _POWERS[-exponent]
