"""Builds an index of the kind that is asked for.

>>> index = build_index(np.array([[0, 0], [0, 0], [3, 4]]))
>>> index.count(np.array([[0, 0], [3, 3]]), epsilon=1).tolist()
[2, 1]
>>> index.kth_distance(np.array([[0, 0]]), k=3).tolist()
[5.0]
"""

from typing import Literal

import numpy as np

from detector.manifold.exact import ExactIndex
from detector.manifold.index import RHO_CAP, Index

IndexKind = Literal["exact", "pynndescent"]


def build_index(points: np.ndarray, kind: IndexKind = "exact", seed: int = 0, cap: int = RHO_CAP) -> Index:
    """An index of points[n, d]. Only pynndescent uses `seed`, and stops counting at `cap`."""
    if kind == "exact":
        return ExactIndex(points)
    if kind == "pynndescent":
        from detector.manifold.approximate import ApproximateIndex  # slow to import

        return ApproximateIndex(points, seed, cap)
    raise ValueError(f"the index is exact or pynndescent, not {kind!r}")
