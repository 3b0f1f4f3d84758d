import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

from detector.study.evaluation.ranking import roc_auc_and_precision


@given(st.lists(st.tuples(st.sampled_from([-2.0, 0.0, 0.5, 3.0]) | st.floats(-9, 9), st.booleans())))
def test_figures_equal_scikit_learns_ties_included(flows):
    scores, attack = map(np.array, zip(*flows, (0.0, True), (0.5, False), strict=True))
    expected = roc_auc_score(attack, scores), average_precision_score(attack, scores)
    assert roc_auc_and_precision(scores, attack) == pytest.approx(expected)


@pytest.mark.parametrize("attack", [[], [True, True], [False]])
def test_one_kind_of_flow_gives_no_figure(attack):
    assert roc_auc_and_precision(np.zeros(len(attack)), np.array(attack, bool)) is None
