"""An incident's charts, as SVG without scripts or styles. The style sheet recolours them by theme."""

import math
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import get_args
from xml.etree import ElementTree

import leather
from markupsafe import Markup

from detector.console.units import moment
from detector.incidents.record import Feature, Incident, Measure, TrailPoint
from detector.status import EngineStatus

WIDTH, HEIGHT = 620, 300
HOST, FLAGGED, NORMAL = "#2563eb", "#dc2626", "#94a3b8"
FEATURES: tuple[Feature, ...] = get_args(Feature)
FEATURE_NAMES = {
    "rate": "Flows",
    "entropy": "Variety",
    "gap_variance": "Regularity",
    "endpoints": "Peers",
    "z": "Bytes sent",
}
TIME_STEPS = (1, 5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200)


class Span(leather.Scale):
    """Maps exactly this range, through `warp`, to whole pixels, which keep a report small."""

    def __init__(self, low: float, high: float, warp: Callable[[float], float] = float) -> None:
        self._warp, self._low, self._high = warp, warp(low), warp(high)

    def contains(self, value: float) -> bool:
        return self._low <= self._warp(value) <= self._high

    def project(self, value: float, start: float, end: float) -> int:
        return round(start + (end - start) * (self._warp(value) - self._low) / (self._high - self._low))


def density_chart(incident: Incident) -> Markup | None:
    """ρ over time against MinPts."""
    trail = sorted(incident.trail, key=lambda point: point.ts)
    if not trail:
        return None
    points = [(point.ts.timestamp(), point.rho) for point in trail]
    margin = max((points[-1][0] - points[0][0]) * 0.03, 5)
    start, end = points[0][0] - margin, points[-1][0] + margin
    top = 10 ** math.ceil(math.log10(max(2 * incident.min_pts, *(point.rho for point in trail))))
    step = next(
        (step for step in TIME_STEPS if end - start <= 5 * step), 86400 * math.ceil((end - start) / 432000)
    )
    pattern = "%H:%M:%S" if step < 60 else "%H:%M" if step < 21600 else "%d %b %H:%M"

    chart = leather.Chart()
    chart.set_x_scale(Span(start, end))
    chart.set_y_scale(Span(-0.3, top, math.log1p))
    chart.add_x_axis(
        _multiples(start, end, step), lambda t, *_: f"{datetime.fromtimestamp(t, UTC):{pattern}}"
    )
    chart.add_y_axis([0, *(10**power for power in range(1, len(str(top))))], lambda rho, *_: f"{rho:,}")
    threshold = [(start, incident.min_pts), (end, incident.min_pts)]
    chart.add_line(
        threshold, name=f"MinPts = {incident.min_pts}", stroke_color=NORMAL, stroke_dasharray="5 4"
    )
    return _with_path(chart, points, trail, incident, "ρ", "Density over time")


def map_chart(incident: Incident, status: EngineStatus | None) -> Markup | None:
    """The host's path over the reference, along the two features that carry most of the distance."""
    if not incident.trail:
        return None
    view = max(incident.trail, key=lambda point: point.distance).view
    trail = sorted((point for point in incident.trail if point.view == view), key=lambda point: point.ts)
    across, up = _telling_features(trail)
    points = [(point.point[across], point.point[up]) for point in trail]
    references = status.baseline.references if status else []
    # Rounding merges the dots that would hide each other.
    normal = {
        (round(point[across] * 40) / 40, round(point[up] * 40) / 40)
        for reference in references
        if (reference.view, reference.home) == (view, incident.home)
        for point in reference.sample
    }

    chart = leather.Chart()
    for axis, (set_scale, add_axis, feature) in enumerate(
        [(chart.set_x_scale, chart.add_x_axis, across), (chart.set_y_scale, chart.add_y_axis, up)]
    ):
        values = [0, 1, *(point[axis] for point in [*points, *normal])]
        margin = (max(values) - min(values)) * 0.08
        low, high = min(values) - margin, max(values) + margin
        set_scale(Span(low, high))
        ticks = _multiples(low, high, math.ceil((high - low) / 7))
        add_axis(ticks, lambda value, *_: f"{value:+g}" if value else "0", FEATURE_NAMES[FEATURES[feature]])
    if normal:
        chart.add_dots(sorted(normal), name="Reference", fill_color=NORMAL, radius=3)
    return _with_path(chart, points, trail, incident, "This host", f"The path in the {view} view")


def bar_lengths(measure: Measure) -> dict[str, float | None]:
    """The value and its ceilings as percentages of one bar."""
    marks = {"value": measure.value, "usual": measure.usual, "similar": measure.similar}
    longest = max(1.0, *(mark for mark in marks.values() if mark is not None))
    return {name: mark and round(100 * max(mark, 0) / longest, 1) for name, mark in marks.items()}


def _telling_features(trail: list[TrailPoint]) -> list[int]:
    def weight(feature: int) -> float:
        return max(abs(point.point[feature]) for point in trail)

    return sorted(range(len(FEATURES)), key=weight, reverse=True)[:2]


def _multiples(low: float, high: float, step: int) -> list[int]:
    return list(range(math.ceil(low / step) * step, math.floor(high) + 1, step))


def _with_path(
    chart: leather.Chart,
    points: Sequence[tuple[float, float]],
    trail: list[TrailPoint],
    incident: Incident,
    name: str,
    label: str,
) -> Markup:
    chart.add_line(points, name=name, stroke_color=HOST, width=1.5)
    flagged = [
        (place, point) for place, point in zip(points, trail, strict=True) if point.rho < incident.min_pts
    ]
    if flagged:
        chart.add_dots([place for place, _ in flagged], name="Flagged", fill_color=FLAGGED, radius=3)
    svg = ElementTree.Element(
        "svg",
        {"class": "chart", "viewBox": f"8 14 {WIDTH - 16} {HEIGHT - 22}", "role": "img", "aria-label": label},
    )
    svg.append(chart.to_svg_group(WIDTH, HEIGHT))
    for dot, (_, point) in zip(svg.iterfind(f".//circle[@fill='{FLAGGED}']"), flagged, strict=True):
        ElementTree.SubElement(dot, "title").text = f"{moment(point.ts)}, ρ = {point.rho}"
    return Markup(ElementTree.tostring(svg, encoding="unicode"))
