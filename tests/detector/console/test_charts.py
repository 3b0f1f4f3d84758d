import re
from datetime import timedelta
from xml.etree import ElementTree

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from detector.console.charts import Timeline, density_chart, distance_chart, map_chart, reason_chart
from detector.console.views import environment
from detector.records.incident import Chart, TrailPoint
from tests.detector.triage.examples import NOON, incident

points = st.builds(
    TrailPoint,
    ts=st.integers(0, 10**8).map(lambda seconds: NOON + timedelta(seconds=seconds)),
    rho=st.integers(0, 10_000),
    distance=st.floats(0, 50),
    view=st.sampled_from(["host", "service"]),
    point=st.lists(st.floats(-1e4, 1e4), min_size=5, max_size=5),
)


def drawn(plot):
    return ElementTree.fromstring(environment.get_template("plot.html").module.draw(plot))


@given(st.lists(points, min_size=1, max_size=8))
def test_any_trail_stays_inside_its_chart_with_few_ticks(trail):
    case = incident(trail=trail)
    for chart in (density_chart(case), distance_chart(case), map_chart(case, None)):
        svg = drawn(chart)
        assert all(
            0 <= int(c.get("cx")) <= chart.width and 0 <= int(c.get("cy")) <= chart.height
            for c in svg.iter("circle")
        )
        assert all(1 <= len(svg.findall(f"g[@class='ticks {way}']/text")) <= 7 for way in ("across", "up"))


@given(
    st.lists(st.floats(0, 1e13), min_size=1, max_size=400),
    st.sampled_from([1, 300, 86400]),
    st.none() | st.floats(0, 1e13),
)
def test_every_value_of_a_reasons_chart_shows_inside_it(values, step, usual):
    plot = reason_chart(Chart(title="Sent", unit="bytes", start=NOON, step=step, values=values, usual=usual))
    path = "".join(each.get("d") for each in drawn(plot).findall("path[@class='bars']"))
    bars = [tuple(map(int, bar)) for bar in re.findall(r"M(\d+) \d+V(\d+)H(\d+)", path)]
    assert len(bars) == sum(value > 0 for value in values)
    assert all(left < right <= plot.width and top < plot.height for left, top, right in bars)


def test_flagged_points_lie_below_the_min_pts_line():
    svg = drawn(density_chart(incident()))
    line = int(svg.find("g[@class='threshold']/rect").get("y"))
    dots = svg.findall("circle[@class='flagged']")
    assert len(dots) == 3 and all(int(dot.get("cy")) > line for dot in dots)


def test_the_map_shows_the_features_that_moved():
    labels = set(drawn(map_chart(incident(), None)).itertext())
    assert {"Peers →", "↑ Flows"} <= labels


def test_no_line_suggests_that_a_host_was_flagged_while_it_was_quiet():
    first = incident().trail
    again = [replace(point, ts=point.ts + timedelta(days=7)) for point in first]
    svg = drawn(distance_chart(incident(trail=first + again)))
    assert len(svg.findall("polyline")) == 2


def test_the_timeline_keeps_every_incident_visible_and_in_order():
    early, late = incident(), incident(at=NOON + timedelta(days=30))
    timeline = Timeline([late, early])
    assert timeline.ends == ["02 Mar", "01 Apr"]
    assert (timeline.bar(early), timeline.bar(late)) == ((0, 3), (97, 3))
