from datetime import timedelta
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from detector.console.charts import (
    FLAGGED,
    HEIGHT,
    HOST,
    WIDTH,
    Timeline,
    density_chart,
    distance_chart,
    map_chart,
)
from detector.records.incident import TrailPoint
from tests.detector.console.examples import NOON, incident

points = st.builds(
    TrailPoint,
    ts=st.integers(0, 10**8).map(lambda seconds: NOON + timedelta(seconds=seconds)),
    rho=st.integers(0, 10_000),
    distance=st.floats(0, 50),
    view=st.sampled_from(["host", "service"]),
    point=st.lists(st.floats(-1e4, 1e4), min_size=5, max_size=5),
)


@pytest.mark.filterwarnings("error")
@given(st.lists(points, min_size=1, max_size=8))
def test_any_trail_stays_inside_its_chart_with_few_ticks(trail):
    case = incident(trail=trail)
    for chart in (density_chart(case), distance_chart(case), map_chart(case, None)):
        svg = ElementTree.fromstring(chart)
        assert all(
            0 <= int(c.get("cx")) < WIDTH and 0 <= int(c.get("cy")) < HEIGHT for c in svg.iter("circle")
        )
        assert 3 <= len(svg.findall(".//g[@class='tick']")) <= 16


def test_flagged_points_lie_below_the_min_pts_line():
    svg = ElementTree.fromstring(density_chart(incident()))
    line = int(svg.find(".//path[@stroke-dasharray]").get("d").split()[2])
    dots = svg.findall(f".//circle[@fill='{FLAGGED}']")
    assert len(dots) == 3 and all(int(dot.get("cy")) > line for dot in dots)


def test_the_map_shows_the_features_that_moved():
    labels = set(ElementTree.fromstring(map_chart(incident(), None)).itertext())
    assert {"Peers →", "↑ Flows"} <= labels


def test_no_line_suggests_that_a_host_was_flagged_while_it_was_quiet():
    first = incident().trail
    again = [replace(point, ts=point.ts + timedelta(days=7)) for point in first]
    svg = ElementTree.fromstring(distance_chart(incident(trail=first + again)))
    assert len(svg.findall(f".//path[@stroke='{HOST}']")) == 2


def test_the_timeline_keeps_every_incident_visible_and_in_order():
    early, late = incident(), incident(at=NOON + timedelta(days=30))
    timeline = Timeline([late, early])
    assert timeline.ends == ["02 Mar", "01 Apr"]
    assert (timeline.bar(early), timeline.bar(late)) == ((0, 3), (97, 3))
