import doctest

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.utils.estimator_checks import check_estimator

import rhowatch
from detector.manifold.paper_rule import Scaler, paper_epsilon
from detector.study.table import estimator
from detector.study.table.estimator import DensityDetector


def gaussian(rows, columns=5, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, columns))


@pytest.mark.parametrize(
    "detector",
    [
        DensityDetector(),
        DensityDetector(false_alarm_rate=0.1),
        pytest.param(DensityDetector(index="pynndescent"), marks=pytest.mark.long),
    ],
    ids=["paper's rule", "calibrated", "pynndescent"],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_no_scikit_learn_check_fails(detector):
    results = check_estimator(detector, on_fail=None)
    assert {
        result["check_name"]: result["exception"] for result in results if result["status"] == "failed"
    } == {}
    assert "check_outliers_train" in {
        result["check_name"] for result in results if result["status"] == "passed"
    }


@pytest.mark.parametrize("index", ["exact", pytest.param("pynndescent", marks=pytest.mark.long)])
def test_the_papers_table_3_is_reproduced_exactly(index):
    random = np.random.RandomState(42)
    rows = np.vstack([random.normal(0, 1, (400, 5)), random.normal(3, 0.7, (40, 5))])
    detector = rhowatch.DensityDetector(epsilon=1, min_pts=5, scale=False, index=index)
    flagged, rho = detector.fit_predict(rows) == -1, detector.density(rows)
    assert (flagged[:400].sum(), flagged[400:].sum()) == (248, 34)
    assert np.percentile(rho[:400], [50, 75, 100]).tolist() == [3, 6, 18]
    assert np.percentile(rho[400:], [50, 100]).tolist() == [2, 8]


tables = st.builds(
    lambda seed, rows, columns, decimals: gaussian(rows, columns, seed).round(decimals),
    st.integers(0, 2**32),
    st.integers(10, 300),
    st.integers(1, 8),
    st.sampled_from([0, 1, 9]),
)
radii, thresholds = st.floats(0, 3), st.integers(1, 10)


@given(tables, radii, radii)
def test_rho_never_falls_as_epsilon_grows(rows, epsilon, growth):
    queries = np.vstack([rows, rows * 1.5])
    narrow, wide = (
        DensityDetector(radius).fit(rows).density(queries) for radius in (epsilon, epsilon + growth)
    )
    assert (narrow <= wide).all()


@given(tables, radii, thresholds)
def test_no_flagged_point_touches_the_dense_region(rows, epsilon, min_pts):
    flagged = DensityDetector(epsilon, min_pts).fit_predict(rows) == -1
    assume(flagged.any() and not flagged.all())
    assert cdist(rows[flagged], rows[~flagged]).min() > 0


@given(tables, radii, thresholds, st.floats(0, 1))
def test_a_move_within_its_margin_never_changes_a_points_flag(rows, epsilon, min_pts, share):
    detector = DensityDetector(epsilon, min_pts, scale=False).fit(rows)
    margin = (np.abs(detector.decision_function(rows)) - 1e-5).clip(0)  # less float32's rounding
    direction = gaussian(*rows.shape, seed=1)
    moved = rows + direction / np.linalg.norm(direction, axis=1, keepdims=True) * (share * margin)[:, None]
    np.testing.assert_array_equal(detector.predict(moved), detector.predict(rows))


def test_the_margin_is_no_smaller_than_it_need_be():
    detector = DensityDetector(1, 2, scale=False).fit([[0], [0.5], [9]])
    assert detector.decision_function([[0.75]]).tolist() == [0.25]
    assert detector.predict([[1], [1.001]]).tolist() == [1, -1]


@given(tables, st.sampled_from([0, 0.1, 0.5, 1, 2]), st.integers(1, 400), st.booleans())
def test_the_flag_never_disagrees_with_rho(rows, epsilon, min_pts, scale):
    detector = DensityDetector(epsilon, min_pts, scale=scale).fit(rows)
    np.testing.assert_array_equal(detector.predict(rows) == -1, detector.density(rows) < min_pts)


@pytest.mark.parametrize(("rows", "min_pts"), [(3, 3), (440, 5), (4000, 20), (10_000, 50), (30_000, 50)])
def test_the_defaults_follow_the_paper(rows, min_pts):
    table = gaussian(rows) * [1, 10, 100, 0.1, 5]
    detector = DensityDetector().fit(table)
    assert detector.min_pts_ == min_pts
    assert detector.epsilon_ == pytest.approx(paper_epsilon(Scaler.fit(table).transform(table)), rel=1e-5)


@pytest.mark.parametrize("rate", [0.01, 0.1])
def test_new_normal_rows_are_flagged_at_the_rate_asked_for(rate):
    new = gaussian(5000, seed=99)
    fitted = (DensityDetector(false_alarm_rate=rate).fit(gaussian(499, seed=seed)) for seed in range(40))
    assert np.mean([detector.predict(new) == -1 for detector in fitted]) == pytest.approx(rate, rel=0.15)


def test_with_epsilon_given_the_rate_sets_the_highest_min_pts_that_keeps_to_it():
    detector = DensityDetector(epsilon=1.5, false_alarm_rate=0.05).fit(gaussian(5000))
    rho = detector.density(gaussian(50_000, seed=1))
    assert 0.04 < np.mean(rho < detector.min_pts_) < 0.06


@pytest.mark.long
def test_pynndescent_does_not_flag_everything_when_min_pts_is_past_its_usual_cap():
    rows = gaussian(1000, 30)
    exact, approximate = (
        DensityDetector(min_pts=100, false_alarm_rate=0.1, index=index).fit(rows).density(rows) < 100
        for index in ("exact", "pynndescent")
    )
    assert 0.05 < exact.mean() < 0.15
    assert (exact != approximate).mean() < 0.01


def test_large_unscaled_values_keep_their_last_digit():
    seconds = 1_700_000_000 + np.array([[0], [1], [2], [4], [9]])
    assert DensityDetector(1, 2, scale=False).fit(seconds).density(seconds).tolist() == [2, 3, 2, 1, 1]


def test_one_wild_row_does_not_round_the_others_together():
    rows = np.append(np.arange(100.0), 1e13)[:, None]
    assert DensityDetector(1.5 / rows.std()).fit(rows).density(rows)[1:-2].tolist() == [3] * 98


def test_a_new_value_in_a_constant_column_is_flagged():
    rows = np.column_stack([gaussian(500, 1), np.full(500, 0.1)])
    assert DensityDetector().fit(rows).predict([[0, 0.1], [0, 3]]).tolist() == [1, -1]


def test_swapped_columns_of_a_frame_are_refused():
    frame = pd.DataFrame(gaussian(50, 2), columns=["a", "b"])
    with pytest.raises(ValueError, match="feature names"):
        DensityDetector().fit(frame).density(frame[["b", "a"]])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"epsilon": -1}, "epsilon must"),
        ({"epsilon": np.nan}, "epsilon must"),
        ({"min_pts": 0}, "MinPts must"),
        ({"min_pts": 2.5}, "MinPts must"),
        ({"false_alarm_rate": 5}, "0.01 is 1%"),
        ({"index": "annoy"}, "exact or pynndescent"),
        ({"epsilon": 1, "min_pts": 5, "false_alarm_rate": 0.1}, "at most two"),
        ({"min_pts": 50, "false_alarm_rate": 0.1}, "more rows than MinPts"),
        ({"epsilon": 0.01, "false_alarm_rate": 0.1}, "have no neighbour"),
    ],
)
def test_an_impossible_setting_names_its_cause(settings, cause):
    with pytest.raises(ValueError, match=cause):
        DensityDetector(**settings).fit(gaussian(50))


def test_the_example_in_the_docstring_holds():
    assert doctest.testmod(estimator) == (0, 4)
