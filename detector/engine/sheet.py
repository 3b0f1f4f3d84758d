"""The arrays that a batch's flows fill in on their way through the engine."""

import numpy as np
import polars as pl

from detector.engine.network import Baseline
from detector.incidents.evidence import SCORE
from stream_features.features import FEATURES
from stream_features.kernels import kernel


class Sheet:
    """Row i of every array is flow i. Shards write disjoint rows, so threads can share one."""

    def __init__(self, flows: pl.DataFrame, records: np.ndarray, views: int) -> None:
        self.flows, self.records = flows, records
        self.features = np.empty((len(records), views), FEATURES)
        self.points = np.empty((len(records), views, 5), np.float32)
        self.reach = np.empty((len(records), views), np.float32)
        self.scores = np.zeros(len(records), SCORE)

    def score(self, rows: slice, baseline: Baseline) -> None:
        """Applies the rule ρ < MinPts to flows whose points are in place."""
        scores = self.scores[rows]
        if baseline.stage.learning:
            scores["rho"] = -1
        elif len(scores):
            reference = baseline.reference
            rho, self.reach[rows] = reference.measure(self.points[rows], self.records["home"][rows].copy())
            _choose(
                rho, self.reach[rows], np.float32(reference.learned.epsilon), baseline.profile.min_pts, scores
            )
            scores["p_value"] = baseline.p_values.of(scores["p_value"])
            scores["reference"] = baseline.knowledge.version


@kernel
def _choose(rho: np.ndarray, reach: np.ndarray, epsilon: float, min_pts: int, scores: np.ndarray) -> None:
    """Takes the view of lowest ρ, and leaves the greatest reach in `p_value`."""
    for row in range(len(scores)):
        lowest, farthest = 0, reach[row, 0]
        for view in range(1, rho.shape[1]):
            if (rho[row, view], -reach[row, view]) < (rho[row, lowest], -reach[row, lowest]):
                lowest = view
            farthest = max(farthest, reach[row, view])
        score = scores[row]
        score.view_number, score.rho, score.p_value = lowest, rho[row, lowest], farthest
        score.anomaly = score.rho < min_pts
        score.distance = max(farthest - epsilon, 0) if score.anomaly else 0
