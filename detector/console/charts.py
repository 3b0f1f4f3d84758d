"""An incident's charts, as SVG without scripts or styles. The style sheet recolours them by theme."""

import math
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Any, get_args
from xml.etree import ElementTree

import leather
from markupsafe import Markup

from detector.records.incident import Feature, Incident, Measure, TrailPoint
from detector.records.status import EngineStatus
from detector.triage.units import moment

WIDTH, HEIGHT = 414, 226  # of a plot with its ticks
HOST, FLAGGED, NORMAL = "#2563eb", "#dc2626", "#94a3b8"
FEATURES: tuple[Feature, ...] = get_args(Feature)
FEATURE_NAMES = {
    "rate": "Flows",
    "entropy": "Variety",
    "gap_variance": "Regularity",
    "endpoints": "Peers",
    "z": "Bytes sent",
}
TIME_STEPS = (5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200)
PAUSE = timedelta(minutes=15)  # no line is drawn across a longer one, if it is also a fifth of the trail

Place = tuple[float, float]


class Span(leather.Scale):
    """Maps exactly this range, through `warp`, to whole pixels, which keep a report small."""

    def __init__(self, low: float, high: float, warp: Callable[[float], float] = float) -> None:
        self.low, self.high, self._warp = low, high, warp

    def contains(self, value: float) -> bool:
        return self.low <= value <= self.high

    def project(self, value: float, start: float, end: float) -> int:
        low, high = self._warp(self.low), self._warp(self.high)
        return round(start + (end - start) * (self._warp(value) - low) / (high - low))


class Mark(leather.Shape):
    """One SVG element at a place. A `rect` fills the plot below that place."""

    def __init__(self, tag: str, kind: str, text: str = "") -> None:
        self._tag, self._kind, self._text = tag, kind, text

    def validate_series(self, series: Any) -> None:
        pass

    def legend_to_svg(self, series: Any, palette: Any) -> list[Any]:
        return []

    def to_svg(
        self, width: float, height: float, across: Span, up: Span, series: Any, palette: Any
    ) -> ElementTree.Element:
        (place,) = series.data()
        x, y = across.project(place.x, 0, width), up.project(place.y, height, 0)
        size = {"width": f"{width:g}", "height": f"{height - y:g}"} if self._tag == "rect" else {}
        element = ElementTree.Element(self._tag, {"class": self._kind, "x": str(x), "y": str(y), **size})
        element.text = self._text
        return element


def density_chart(incident: Incident) -> Markup:
    """ρ over time against MinPts."""
    min_pts = incident.min_pts
    top = 10 ** math.ceil(math.log10(max(4 * min_pts, *(point.rho for point in incident.trail))))
    chart, time = _over_time(incident.trail)
    chart.set_y_scale(Span(-0.2, top, math.log1p))
    chart.add_y_axis([0, *(10**power for power in range(1, len(str(top))))], lambda rho, *_: f"{rho:,}")
    _mark(chart, (time.low, min_pts), "rect", "sparse")
    threshold = [(time.low, min_pts), (time.high, min_pts)]
    chart.add_line(threshold, name="", stroke_color=FLAGGED, stroke_dasharray="4 4")
    _mark(chart, (time.high, min_pts), "text", "above end", f"Flagged below MinPts = {min_pts}")
    return _drawn(chart, incident, incident.trail, lambda p: (p.ts.timestamp(), p.rho), "Density over time")


def distance_chart(incident: Incident) -> Markup:
    """ρ stops at 0, so this shows whether things then got worse."""
    top = 1.1 * max(1, *(point.distance for point in incident.trail))
    chart, _ = _over_time(incident.trail)
    chart.set_y_scale(Span(-0.045 * top, top))
    chart.add_y_axis(_round_ticks(0, top), lambda distance, *_: f"{distance:g}")
    return _drawn(
        chart, incident, incident.trail, lambda p: (p.ts.timestamp(), p.distance), "Distance over time"
    )


def map_view(incident: Incident) -> str:
    """That of the leading reason, if the trail has a path in it."""
    views = [point.view for point in incident.trail]
    leading = [reason.view for reason in incident.reasons if views.count(reason.view) > 1]
    return leading[0] if leading else max(views, key=views.count)


def map_chart(incident: Incident, status: EngineStatus | None) -> Markup:
    """The host's path over the reference, along the two features that carry most of the distance."""
    view = map_view(incident)
    trail = [point for point in incident.trail if point.view == view]
    across, up = _telling_features(trail)
    normal = [
        (point[across], point[up])
        for reference in (status.baseline.references if status else [])
        if (reference.view, reference.home) == (view, incident.home)
        for point in reference.sample
    ]
    x = _around([*(point.point[across] for point in trail), *(place[0] for place in normal)])
    y = _around([*(point.point[up] for point in trail), *(place[1] for place in normal)])
    chart = leather.Chart()
    chart.set_x_scale(x)
    chart.set_y_scale(y)
    for add_axis, scale in ((chart.add_x_axis, x), (chart.add_y_axis, y)):
        add_axis(_round_ticks(scale.low, scale.high), lambda value, *_: f"{value:+g}" if value else "0")
    if normal:
        # One dot stands for all those that it would hide.
        cells = {(x.project(a, 0, WIDTH / 3), y.project(b, 0, HEIGHT / 3)): (a, b) for a, b in normal}
        chart.add_dots(list(cells.values()), name="", fill_color=NORMAL, radius=3)
    _mark(chart, (x.high, y.low), "text", "above end name", f"{FEATURE_NAMES[FEATURES[across]]} →")
    _mark(chart, (x.low, y.high), "text", "below start name", f"↑ {FEATURE_NAMES[FEATURES[up]]}")
    return _drawn(chart, incident, trail, lambda p: (p.point[across], p.point[up]), "Path on the reference")


def bar_lengths(measure: Measure) -> dict[str, float | None]:
    """The value and its ceilings as percentages of one bar."""
    marks = {"value": measure.value, "usual": measure.usual, "similar": measure.similar}
    longest = max(1.0, *(mark for mark in marks.values() if mark is not None))
    return {name: mark and round(100 * max(mark, 0) / longest, 1) for name, mark in marks.items()}


class Timeline:
    """One time axis for a list of incidents, to show which of them coincide."""

    def __init__(self, incidents: Sequence[Incident]) -> None:
        self._start = min(incident.first_seen for incident in incidents).timestamp()
        end = max(incident.last_seen for incident in incidents).timestamp()
        self._seconds = max(end - self._start, 60)
        pattern = "%H:%M" if self._start // 86400 == end // 86400 else "%d %b"
        self.ends = [_spelled(time, pattern) for time in (self._start, end)]

    def bar(self, incident: Incident) -> Place:
        """Its start and length, as percentages. The shortest still shows."""
        start, end = (
            97 * (time.timestamp() - self._start) / self._seconds
            for time in (incident.first_seen, incident.last_seen)
        )
        return round(start, 1), round(end - start + 3, 1)


def _over_time(trail: list[TrailPoint]) -> tuple[leather.Chart, Span]:
    times = [point.ts.timestamp() for point in trail]
    margin = max((max(times) - min(times)) * 0.04, 5)
    time = Span(min(times) - margin, max(times) + margin)
    least = (time.high - time.low) / 5
    step = next((step for step in TIME_STEPS if step >= least), 86400 * math.ceil(least / 86400))
    pattern = "%H:%M:%S" if step < 60 else "%H:%M" if step < 86400 else "%d %b"
    chart = leather.Chart()
    chart.set_x_scale(time)
    chart.add_x_axis(_multiples(time.low, time.high, step), lambda tick, *_: _spelled(tick, pattern))
    return chart, time


def _spelled(time: float, pattern: str) -> str:
    return f"{datetime.fromtimestamp(time, UTC):{pattern}}"


def _around(values: list[float]) -> Span:
    low, high = min(0, *values), max(1, *values)
    margin = (high - low) * 0.13
    return Span(low - margin, high + margin)


def _telling_features(trail: list[TrailPoint]) -> list[int]:
    def weight(feature: int) -> float:
        return max(abs(point.point[feature]) for point in trail)

    return sorted(range(len(FEATURES)), key=weight, reverse=True)[:2]


def _round_ticks(low: float, high: float) -> list[float]:
    least = (high - low) / 6
    power = 10 ** math.floor(math.log10(least))
    return _multiples(low, high, next(power * digit for digit in (1, 2, 5, 10) if power * digit >= least))


def _multiples(low: float, high: float, step: float) -> list[float]:
    return [step * count for count in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _mark(chart: leather.Chart, place: Place, tag: str, kind: str, text: str = "") -> None:
    chart.add_series(leather.Series([place]), Mark(tag, kind, text))


def _drawn(
    chart: leather.Chart,
    incident: Incident,
    trail: list[TrailPoint],
    place_of: Callable[[TrailPoint], Place],
    label: str,
) -> Markup:
    trail = sorted(trail, key=lambda point: point.ts)
    path: list[tuple[float | None, float | None]] = [place_of(trail[0])]
    pause = max(PAUSE, (trail[-1].ts - trail[0].ts) / 5)
    for before, point in pairwise(trail):
        path += [(None, None)] * (point.ts - before.ts > pause) + [place_of(point)]
    chart.add_line(path, name="", stroke_color=HOST, width=1.5)
    chart.add_dots(
        list(map(place_of, trail)),
        name="",
        fill_color=lambda dot: FLAGGED if trail[dot.i].rho < incident.min_pts else HOST,
        radius=3,
    )
    # Only the plot is kept. These sizes leave it WIDTH by HEIGHT, beside margins and one row of legend.
    plot = chart.to_svg_group(460, 290).find(".//g[@class='axis left']/..")
    for dot, point in zip(plot.findall(".//g[@class='series dots']")[-1], trail, strict=True):
        ElementTree.SubElement(dot, "title").text = f"{moment(point.ts)}, ρ = {point.rho}"
    view_box = f"-8 -10 {WIDTH + 26} {HEIGHT + 16}"
    svg = ElementTree.Element(
        "svg", {"class": "chart", "viewBox": view_box, "role": "img", "aria-label": label}
    )
    svg.append(plot)
    return Markup(ElementTree.tostring(svg, encoding="unicode"))
