"""A link's last day, hour by hour."""

import numpy as np

from detector.records.incident import Chart
from detector.records.times import to_datetime
from detector.signals.links.tables import CHART_HOURS, HOUR
from stream_features.flows import SECOND


def hourly_chart(link: np.void, title: str, unit: str) -> Chart:
    """Of any row with `first`, `hour` and `hourly`."""
    last = int(link["hour"])
    first = min(max(int(link["first"]) // (HOUR * SECOND) - 1, last - CHART_HOURS + 1), last)
    values = link["hourly"][np.arange(first, last + 1) % CHART_HOURS].astype(float).tolist()
    start = to_datetime(first * HOUR * SECOND)
    return Chart(title=title, unit=unit, start=start, step=float(HOUR), values=values)


def held_chart(link: np.void) -> Chart:
    """Of the latest unbroken run of sessions."""
    since, until = link["held_since"] / SECOND, link["held_until"] / SECOND
    last = int(until // HOUR)
    hours = np.arange(max(int(since // HOUR) - 1, last - CHART_HOURS + 1), last + 1) * HOUR
    minutes = np.maximum(np.minimum(hours + HOUR, until) - np.maximum(hours, since), 0) // 60
    start = to_datetime(int(hours[0]) * SECOND)
    return Chart(
        title="Time held open, each hour",
        unit="minutes",
        start=start,
        step=float(HOUR),
        values=minutes.tolist(),
    )
