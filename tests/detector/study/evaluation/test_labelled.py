import polars as pl
import pytest

from detector.study.evaluation import alarms
from detector.study.evaluation.labelled import qualities
from detector.study.evaluation.run import Run

MINUTE = 60_000_000


def judge(flows, raised, minutes=range(720)):
    """Flows are (host, minute, label), alarms (host, opened, until). Hosts in capitals are outside."""
    home = pl.col("host") == pl.col("host").str.to_lowercase()
    flows = pl.DataFrame(flows, {"host": pl.String, "start": pl.Int64, "label": pl.String}, orient="row")
    flows = flows.with_columns(pl.col("start") * MINUTE, home=home, anomaly=False, score=0.0)
    raised = pl.DataFrame(raised, {"host": pl.String, "opened": pl.Int64, "until": pl.Int64}, orient="row")
    raised = raised.with_columns(pl.col("opened", "until") * MINUTE, home=home).select(*alarms.SCHEMA)
    hosts = flows.select("host", "home").unique()
    (quality,) = qualities(Run(flows, None, hosts, pl.Series(minutes) * MINUTE, raised, None, [], None))
    return quality


SWEEP = [("a", 100, "sweep"), ("a", 120, "sweep"), ("b", 5, None)]


@pytest.mark.parametrize(
    ("alarm", "delay", "false"),
    [
        (("a", 103, 125), 180, 0),
        (("a", 130, 130), 1800, 0),
        (("a", 50, 110), 0, 0),
        (("a", 131, 140), None, 1),
        (("a", 50, 99), None, 1),
        (("b", 103, 125), None, 1),
    ],
)
def test_an_alarm_is_true_only_on_the_attacker_at_the_time(alarm, delay, false):
    quality = judge(SWEEP, [alarm])
    assert (quality.episodes["delay"].item(), quality.false_alarms.height) == (delay, false)


def test_a_pause_or_another_label_makes_another_episode_and_another_host_does_not():
    flows = [("a", 0, "x"), ("B", 50, "x"), ("a", 111, "x"), ("c", 50, "y")]
    episodes = judge(flows, [("B", 51, 51)]).episodes
    assert episodes.select("label", "hosts", "hosts_found", "delay").rows() == [
        ("x", 2, 1, 51 * 60),
        ("y", 1, 0, None),
        ("x", 1, 0, None),
    ]


def test_the_false_rate_leaves_out_outside_hosts_and_time_without_traffic():
    raised = [("b", 10, 10), ("b", 200, 200), ("C", 10, 10)]
    quality = judge([*SWEEP, ("C", 10, None)], raised, [*range(360), *range(9000, 9361)])
    assert quality.false_alarms.height == 3
    assert quality.false_rate == pytest.approx(100 * 2 / (2 * 0.5))
