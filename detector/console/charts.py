"""What an incident's charts show."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import get_args

from detector.console.plot import (
    DAY,
    Axis,
    Dot,
    Place,
    Plot,
    linear_axis,
    logarithmic_axis,
    spell_time,
    time_axis,
)
from detector.records.history import Profile
from detector.records.incident import Chart, Feature, Incident, Measure, TrailPoint
from detector.records.status import EngineStatus
from detector.records.story import Story
from detector.triage.units import amount, moment, number, size

FEATURES: tuple[Feature, ...] = get_args(Feature)
FEATURE_NAMES = {
    "rate": "Flows",
    "entropy": "Variety",
    "gap_variance": "Regularity",
    "endpoints": "Peers",
    "z": "Bytes sent",
}
_ACTIVITY_STEPS, _MOST_BARS = (3600, 3 * 3600, 6 * 3600, DAY, 7 * DAY), 260
PAUSE = timedelta(minutes=15)  # no line is drawn across a longer one, if it is also a fifth of the trail


def density_chart(incident: Incident) -> Plot:
    """ρ over time against MinPts."""
    min_pts = incident.min_pts
    up = logarithmic_axis(max(4 * min_pts, *(point.rho for point in incident.trail)))
    threshold = min_pts, f"Flagged below MinPts = {min_pts}"
    plot = Plot("Density over time", _times(incident.trail), up, threshold=threshold)
    return _with_path(plot, incident.trail, min_pts, lambda point: (point.ts.timestamp(), point.rho))


def distance_chart(incident: Incident) -> Plot:
    """ρ stops at 0, so this shows whether things then got worse."""
    top = 1.1 * max(1, *(point.distance for point in incident.trail))
    plot = Plot("Distance over time", _times(incident.trail), linear_axis(-0.045 * top, top, "{:g}".format))
    return _with_path(plot, incident.trail, incident.min_pts, lambda p: (p.ts.timestamp(), p.distance))


def map_view(incident: Incident) -> str:
    """That of the leading reason, if the trail has a path in it."""
    views = [point.view for point in incident.trail]
    leading = [reason.view for reason in incident.reasons if views.count(reason.view) > 1]
    return leading[0] if leading else max(views, key=views.count)


def map_chart(incident: Incident, status: EngineStatus | None) -> Plot:
    """The host's path over the reference, along the two features that carry most of the distance."""
    view = map_view(incident)
    trail = [point for point in incident.trail if point.view == view]
    normal = [
        point
        for reference in (status.baseline.references if status else [])
        if (reference.view, reference.home) == (view, incident.home)
        for point in reference.sample
    ]
    points = [*normal, *(point.point for point in trail)]
    across, up = _telling_features(trail)
    plot = Plot("Path on the reference", _feature_axis(points, across), _feature_axis(points, up))
    plot.backdrop = [(point[across], point[up]) for point in normal]
    return _with_path(plot, trail, incident.min_pts, lambda point: (point.point[across], point.point[up]))


def reason_chart(chart: Chart) -> Plot:
    edges = [chart.start.timestamp() + count * chart.step for count in range(len(chart.values) + 1)]
    top = 1.15 * max(6, chart.usual or 0, *chart.values)  # from 6 on, the ticks are whole numbers
    up = linear_axis(0, top, size if chart.unit == "bytes" else number)
    plot = Plot(chart.title, time_axis(edges), up, width=520, height=130)
    plot.bars = [
        (*span, value) for span, value in zip(pairwise(edges), chart.values, strict=True) if value > 0
    ]
    if chart.usual is not None:
        plot.usual = chart.usual, f"Usual: {amount(chart.usual, chart.unit)}"
    return plot


def activity(profile: Profile, unit: str) -> Chart:
    """Over all of the history, so that a late start or an early end shows."""
    searched = profile.searched
    first = min(searched.since or profile.hours[0].start, profile.hours[0].start).timestamp()
    last = max(searched.until or profile.hours[-1].start, profile.hours[-1].start).timestamp()
    step = next((step for step in _ACTIVITY_STEPS if (last - first) / step < _MOST_BARS), 30 * DAY)
    start = first // step * step
    values = [0.0] * (int((last - start) // step) + 1)
    for hour in profile.hours:
        values[int((hour.start.timestamp() - start) // step)] += getattr(hour, unit)
    begins = datetime.fromtimestamp(start, UTC)
    return Chart(title=unit.capitalize(), unit=unit, start=begins, step=step, values=values)


def bar_lengths(measure: Measure) -> dict[str, float | None]:
    """The value and its ceilings as percentages of one bar."""
    marks = {"value": measure.value, "usual": measure.usual, "similar": measure.similar}
    longest = max(1.0, *(mark for mark in marks.values() if mark is not None))
    return {name: mark and round(100 * max(mark, 0) / longest, 1) for name, mark in marks.items()}


class Timeline:
    """One time axis for a list of incidents, to show which of them coincide."""

    def __init__(self, incidents: Sequence[Incident | Story]) -> None:
        self._start = min(map(_opening_start, incidents)).timestamp()
        end = max(incident.last_seen for incident in incidents).timestamp()
        self._seconds = max(end - self._start, 60)
        pattern = "%H:%M" if self._start // DAY == end // DAY else "%d %b"
        self.ends = [spell_time(time, pattern) for time in (self._start, end)]

    def bar(self, incident: Incident | Story) -> Place:
        """Its start and length, as percentages. The shortest still shows."""
        start, end = (
            97 * (time.timestamp() - self._start) / self._seconds
            for time in (_opening_start(incident), incident.last_seen)
        )
        return round(start, 1), round(end - start + 3, 1)


def _opening_start(incident: Incident | Story) -> datetime:
    return getattr(incident, "reopened_at", None) or incident.first_seen


def _times(trail: list[TrailPoint]) -> Axis:
    return time_axis([point.ts.timestamp() for point in trail])


def _feature_axis(points: list[list[float]], feature: int) -> Axis:
    values = [0, 1, *(point[feature] for point in points)]
    margin = (max(values) - min(values)) * 0.13
    name = FEATURE_NAMES[FEATURES[feature]]
    return linear_axis(min(values) - margin, max(values) + margin, lambda at: f"{at:+g}" if at else "0", name)


def _telling_features(trail: list[TrailPoint]) -> list[int]:
    def weight(feature: int) -> float:
        return max(abs(point.point[feature]) for point in trail)

    return sorted(range(len(FEATURES)), key=weight, reverse=True)[:2]


def _with_path(
    plot: Plot, trail: list[TrailPoint], min_pts: int, place_of: Callable[[TrailPoint], Place]
) -> Plot:
    trail = sorted(trail, key=lambda point: point.ts)
    pause = max(PAUSE, (trail[-1].ts - trail[0].ts) / 5)
    plot.lines = [[place_of(trail[0])]]
    for before, point in pairwise(trail):
        if point.ts - before.ts > pause:
            plot.lines.append([])
        plot.lines[-1].append(place_of(point))
    plot.dots = [Dot(place_of(p), f"{moment(p.ts)}, ρ = {p.rho}", p.rho < min_pts) for p in trail]
    return plot
