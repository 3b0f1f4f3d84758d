"""The two questions that the density rule asks of a reference."""

from abc import ABC, abstractmethod

import numpy as np

RHO_CAP = 64
"""The most that the pynndescent index counts, unless told otherwise. It must not be below MinPts."""


class Index(ABC):
    """Immutable, and safe to share between threads. A query's answer never depends on its batch.

    Coordinates, distances and ε are float32. A query that holds NaN is near to nothing.
    """

    def __init__(self, points: np.ndarray) -> None:
        points = _rows(points)
        if not np.isfinite(points).all():
            raise ValueError("reference points must be finite")
        self.size, self.columns = points.shape
        if self.size:
            self._build(points)

    def count(self, queries: np.ndarray, epsilon: float) -> np.ndarray:
        """int32[m]: ρ, the number of points at distance `epsilon` or less from each of queries[m, d]."""
        queries = self._checked(queries)
        if not epsilon >= 0:
            raise ValueError(f"epsilon must be 0 or more, not {epsilon}")
        if not self.size:
            return np.zeros(len(queries), np.int32)
        return self._count(queries, np.float32(epsilon))

    def kth_distance(self, queries: np.ndarray, k: int) -> np.ndarray:
        """float32[m]: the least ε at which ρ reaches k, or inf where there are fewer than k points."""
        queries = self._checked(queries)
        if k < 1:
            raise ValueError(f"k must be 1 or more, not {k}")
        if self.size < k:
            return np.full(len(queries), np.inf, np.float32)
        return self._kth_distance(queries, int(k))

    def _checked(self, queries: np.ndarray) -> np.ndarray:
        queries = _rows(queries)
        if queries.shape[1] != self.columns:
            raise ValueError(f"queries have {queries.shape[1]} columns, and the reference has {self.columns}")
        return queries

    @abstractmethod
    def _build(self, points: np.ndarray) -> None: ...

    @abstractmethod
    def _count(self, queries: np.ndarray, epsilon: np.float32) -> np.ndarray: ...

    @abstractmethod
    def _kth_distance(self, queries: np.ndarray, k: int) -> np.ndarray: ...


def _rows(array: np.ndarray) -> np.ndarray:
    array = np.ascontiguousarray(array, np.float32)
    if array.ndim != 2 or not array.shape[1]:
        raise ValueError(f"expected rows of one or more columns, not an array of shape {array.shape}")
    # Numba would compile every kernel a second time for a read-only array.
    return array if array.flags.writeable else array.copy()
