import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from detector.study.evaluation.alarms import alarms_above, threshold_passed_by

MINUTE = 60_000_000


def evidence(rows):
    schema = {"host": pl.String, "home": pl.Boolean, "start": pl.Int64, "evidence": pl.Float32}
    return pl.DataFrame(rows, schema, orient="row").with_columns(pl.col("start") * MINUTE)


@given(st.lists(st.tuples(st.sampled_from("abcdef"), st.integers(1, 9))), st.integers(0, 7))
def test_a_matched_threshold_is_the_lowest_that_keeps_to_the_count(flows, count):
    flows = evidence([(host, True, minute, level) for minute, (host, level) in enumerate(flows)])

    def accused(threshold):
        return alarms_above(flows, {True: threshold, False: 0})["host"].n_unique()

    threshold = threshold_passed_by(count, flows)
    assert accused(threshold) <= count
    assert threshold == 0 or accused(threshold - 0.5) > count


def test_only_a_long_pause_makes_a_second_alarm():
    flows = evidence([("a", True, minute, 2) for minute in (200, 0, 40, 80)] + [("b", False, 150, 2)])
    alarms = alarms_above(flows, {True: 1, False: 2})
    assert alarms.rows() == [("a", True, 0, 80 * MINUTE), ("a", True, 200 * MINUTE, 200 * MINUTE)]
