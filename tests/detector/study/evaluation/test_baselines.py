import numpy as np
import pytest

from detector.study.evaluation.baselines import MODELS


@pytest.mark.parametrize("name", MODELS)
def test_a_baseline_is_no_straw_man(name):
    rng = np.random.default_rng(0)
    sample, usual = rng.normal(0, 0.3, (2, 1500, 5)).astype(np.float32)
    sample[:700] = sample[0]  # as idle hosts give
    strange = usual[:100] + np.float32([3, 0, 0, 3, 0])
    score = MODELS[name](sample)
    assert np.median(score(strange)) > np.quantile(score(usual), 0.95)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("copies", [1, 50])
def test_a_sample_of_one_point_gives_finite_scores(name, copies):
    scores = MODELS[name](np.zeros((copies, 5), np.float32))(np.eye(5, dtype=np.float32))
    assert scores.shape == (5,)
    assert np.isfinite(scores).all()
