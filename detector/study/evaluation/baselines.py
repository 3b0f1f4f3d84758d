"""Other detectors of outliers. Each is fitted to sample points, and scores higher what is stranger."""

from collections.abc import Callable
from typing import Any

import numpy as np

Scorer = Callable[[np.ndarray], np.ndarray]
Fit = Callable[[np.ndarray], Scorer]

_GRID = 32  # to spare the slow models, points are rounded to 1/32 and each distinct one is scored once


def isolation_forest(sample: np.ndarray) -> Scorer:
    from sklearn.ensemble import IsolationForest

    # Larger trees than the usual 256 points see more of the tail, where the alarms are.
    forest = IsolationForest(max_samples=min(len(sample), 4096), random_state=0).fit(sample)
    return _once_each(lambda points: -forest.score_samples(points))


def local_outlier_factor(sample: np.ndarray) -> Scorer:
    from sklearn.neighbors import LocalOutlierFactor

    # Copies of one point have no reach between them, which would make their neighbours' factor infinite.
    distinct, _ = _distinct(sample)
    if len(distinct) < 2:
        return fixed_thresholds(sample)
    model = LocalOutlierFactor(n_neighbors=min(20, len(distinct) - 1), novelty=True).fit(distinct)
    return _once_each(lambda points: -model.score_samples(points))


def half_space_trees(sample: np.ndarray) -> Scorer:
    from river.anomaly import HalfSpaceTrees

    # The trees cut up a box. One twice as wide as the sample leaves empty cells for what lies beyond.
    low, high = sample.min(axis=0), sample.max(axis=0)
    margin = np.maximum(high - low, 1) / 2
    limits: Any = dict(enumerate(zip((low - margin).tolist(), (high + margin).tolist(), strict=True)))
    window = sample[:2500].tolist()
    trees = HalfSpaceTrees(n_trees=10, height=10, window_size=len(window), limits=limits, seed=0)
    for point in window:
        trees.learn_one(dict(enumerate(point)))

    def scarcity(points: np.ndarray) -> np.ndarray:
        # River's score is one minus a mass, and so crowds against 1. Its logarithm tells the rare apart.
        mass = 1 - np.array([trees.score_one(dict(enumerate(point))) for point in points.tolist()])
        return -np.log(mass + 1e-12)

    return _once_each(scarcity)


def fixed_thresholds(sample: np.ndarray) -> Scorer:
    """One upper limit a feature, which 99% of the sample stays under. The score is the worst excess."""
    limits = np.quantile(sample, 0.99, axis=0)
    return lambda points: (points - limits).max(axis=1)


MODELS: dict[str, Fit] = {
    "Isolation Forest": isolation_forest,
    "LOF": local_outlier_factor,
    "HalfSpaceTrees": half_space_trees,
    "fixed thresholds": fixed_thresholds,
}


def _once_each(scorer: Scorer) -> Scorer:
    def score(points: np.ndarray) -> np.ndarray:
        distinct, which = _distinct(points)
        return scorer(distinct)[which]

    return score


def _distinct(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    cells = np.ascontiguousarray(np.rint(points * _GRID), np.int32)
    rows = cells.view(np.dtype((np.void, cells.itemsize * cells.shape[1]))).ravel()
    _, first, which = np.unique(rows, return_index=True, return_inverse=True)
    return cells[first] / _GRID, which
