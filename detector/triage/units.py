"""Numbers, times and spans as people read and type them."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Any

from rich.filesize import decimal

SPAN_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def parse_time(value: Any, ahead: bool = False) -> Any:
    """Reads a date, a time, or a span such as "30m", "12h", "7d" or "2w", back from now unless `ahead`."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if match := re.fullmatch(r"(\d{1,4}) ?([mhdw])", text.lower()):
        span = timedelta(**{SPAN_UNITS[match[2]]: int(match[1])})
        return datetime.now(UTC).replace(microsecond=0) + (span if ahead else -span)
    for kind in (date, datetime):
        with suppress(ValueError):
            return kind.fromisoformat(text.upper())
    raise ValueError(
        f"{text!r} is not a time. Write 2026-03-02, 2026-03-02 14:30, or a span such as 30m, 24h, 7d or 2w"
    )


def span(seconds: float) -> str:
    for unit, size, least in (("days", 86400, 2), ("h", 3600, 2), ("min", 60, 1)):
        if seconds >= size * least:
            return f"{round(seconds / size):,} {unit}"
    return f"{round(seconds)} s"


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}"


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 10 else f"{round(value, 1) + 0:g}"


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 or share == 0 else f"{share:.2%}"


def size(count: float) -> str:
    return f"{count:.0f} B" if count < 1000 else decimal(round(count)).replace(".0 ", " ")


def amount(value: float, unit: str) -> str:
    if unit == "bytes":
        return size(value)
    if unit == "regularity":
        return number(value)
    text = number(value)
    return f"{text} {unit.removesuffix('s') if text == '1' else unit}"
