from datetime import timedelta
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from detector.console.charts import FLAGGED, HEIGHT, WIDTH, density_chart, map_chart
from detector.incidents.record import TrailPoint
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
    for chart in (density_chart(incident(trail=trail)), map_chart(incident(trail=trail), None)):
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
    assert {"Peers", "Flows"} <= labels and "Regularity" not in labels
