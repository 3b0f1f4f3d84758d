"""How the flags change when ε and MinPts do."""

from dataclasses import dataclass

import numpy as np

from detector.manifold.build import build_index
from detector.study.table.model import Model
from detector.study.table.summary import Sheet

_EPSILON_FACTORS = (0.5, 0.8, 0.9, 1, 1.1, 1.25, 2)
_MIN_PTS_FACTORS = (0.25, 0.5, 1, 1.5, 2)
_MOST_POINTS = 20_000


@dataclass(frozen=True)
class Sweep:
    epsilons: list[float]
    min_pts: list[int]
    points: int
    flagged: np.ndarray
    """[min_pts, epsilons]: the share of points flagged."""
    jaccard: np.ndarray
    """Likewise: the overlap of the flagged set with that of the chosen setting."""

    def sheet(self) -> Sheet:
        rows = [
            [str(min_pts), *(f"{share:.1%} ({overlap:.2f})" for share, overlap in zip(*cells, strict=True))]
            for min_pts, *cells in zip(self.min_pts, self.flagged, self.jaccard, strict=True)
        ]
        title = f"Share flagged (Jaccard index with the chosen setting), on {self.points:,} rows"
        return Sheet(title, ["MinPts \\ epsilon", *(f"{epsilon:.3g}" for epsilon in self.epsilons)], rows)


def sweep(model: Model, points: np.ndarray) -> Sweep:
    """Around the model's own setting, on a sample of the points, against the whole reference."""
    points = points[sample(len(points), _MOST_POINTS, model.rule.seed)]
    epsilons = sorted({model.epsilon * factor for factor in _EPSILON_FACTORS})
    min_pts = sorted({max(1, round(model.min_pts * factor)) for factor in _MIN_PTS_FACTORS})
    # A capped ρ would flag everything at a MinPts above the cap.
    index = (
        model.index
        if model.rule.index == "exact" or min_pts[-1] <= model.cap
        else build_index(model.reference)
    )
    rho = np.array([index.count(points, epsilon) for epsilon in epsilons])
    flags = rho < np.array(min_pts)[:, None, None]
    chosen = flags[min_pts.index(model.min_pts), epsilons.index(model.epsilon)]
    return Sweep(epsilons, min_pts, len(points), flags.mean(axis=-1), jaccard(flags, chosen))


def jaccard(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of sets given as masks along the last axis. Two empty sets are the same set."""
    both, either = (first & second).sum(axis=-1), (first | second).sum(axis=-1)
    return np.where(either, both / np.maximum(either, 1), 1.0)


def sample(rows: int, most: int, seed: int) -> np.ndarray:
    """Up to `most` row numbers, in order."""
    return np.sort(np.random.default_rng(seed).choice(rows, min(rows, most), replace=False))
