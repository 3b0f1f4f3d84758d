import numpy as np
import pytest
from scipy.spatial.distance import cdist

from detector.manifold.paper_rule import Scaler, paper_epsilon


def test_scaled_columns_have_zero_mean_and_unit_variance():
    points = np.random.default_rng(0).normal([1.7e9, 0, -4], [3, 1e-9, 1e6], (500, 3))
    scaled = Scaler.fit(points).transform(points)
    np.testing.assert_allclose([scaled.mean(axis=0), scaled.std(axis=0)], [[0] * 3, [1] * 3], atol=1e-5)


@pytest.mark.parametrize("constant", [0, 0.1, 1e300])
def test_rounding_noise_in_a_constant_column_is_not_blown_up(constant):
    scaler = Scaler.fit(np.full((1001, 1), constant))
    assert (scaler.mean.tolist(), scaler.scale.tolist()) == ([constant], [1])


def test_a_wild_value_stays_at_a_finite_distance():
    assert np.isfinite(Scaler.fit([[0.0], [1e-9]]).transform(np.array([[1e200]])) ** 2).all()


def test_no_points_change_nothing():
    assert Scaler.fit(np.empty((0, 2))).transform(np.array([[2, 3]])).tolist() == [[2, 3]]


def test_a_point_is_not_its_own_twentieth_neighbour():
    points = np.random.default_rng(0).normal(size=(700, 5))
    assert paper_epsilon(points) == pytest.approx(np.median(np.sort(cdist(points, points))[:, 20]))


def test_epsilon_comes_from_a_seeded_subset_and_does_not_shrink_with_more_points():
    points = np.random.default_rng(0).normal(size=(50_000, 5))
    assert paper_epsilon(points, 1) == paper_epsilon(points, 1) != paper_epsilon(points, 2)
    assert paper_epsilon(points, 1) == pytest.approx(paper_epsilon(points[:1000]), rel=0.05)


@pytest.mark.parametrize(("points", "epsilon"), [([], 0), ([7], 0), ([0, 1, 3], 3), ([2] * 99, 0)])
def test_few_or_identical_points_give_a_finite_epsilon(points, epsilon):
    assert paper_epsilon(np.reshape(points, (-1, 1))) == epsilon
