"""The paper's scaling, and its choice of ε and MinPts on real data."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from detector.manifold.build import build_index

MIN_PTS = 50
_SUBSET = 1000
_NEIGHBOUR = 20
_FARTHEST = 1e15  # in standard deviations; its square still fits a float32


@dataclass(frozen=True)
class Scaler:
    """Zero mean and unit variance. A constant column keeps its own unit, so a new value in it shows."""

    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, points: np.ndarray) -> Self:
        """From points[n, d]. With no points, it changes nothing."""
        points = np.asarray(points, np.float64)
        if not len(points):
            return cls(np.zeros(points.shape[1]), np.ones(points.shape[1]))
        # Measured from a member, a constant column has a variance of exactly 0.
        offsets = points - points[0]
        deviation = offsets.std(axis=0)
        return cls(points[0] + offsets.mean(axis=0), np.where(deviation > 0, deviation, 1.0))

    def transform(self, points: np.ndarray) -> np.ndarray:
        """float32[n, d]"""
        return ((points - self.mean) / self.scale).clip(-_FARTHEST, _FARTHEST).astype(np.float32)


def paper_epsilon(points: np.ndarray, seed: int = 0) -> float:
    """The median distance to the 20th nearest other point, in a random subset of 1,000 of points[n, d].

    With 20 points or fewer, the farthest stands in for the 20th. The result is 0 where most points have
    20 copies in the subset, and ρ then counts a point's copies.
    """
    if len(points) < 2:
        return 0.0
    if len(points) > _SUBSET:
        points = points[np.random.default_rng(seed).choice(len(points), _SUBSET, replace=False)]
    return float(np.median(build_index(points).kth_distance(points, min(_NEIGHBOUR + 1, len(points)))))
