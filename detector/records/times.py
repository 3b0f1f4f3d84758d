"""Between the engine's microseconds and the records' datetimes."""

from datetime import UTC, datetime, timedelta

_ORIGIN = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def to_datetime(micros: int) -> datetime:
    return _ORIGIN + int(micros) * _MICROSECOND


def to_micros(moment: datetime) -> int:
    """A moment with no zone is in UTC."""
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _ORIGIN) // _MICROSECOND
