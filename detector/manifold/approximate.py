"""The approximate index: pynndescent's neighbour graph, for tables too wide for a tree.

It sees only a query's nearest neighbours, so ρ stops at `cap`. The graph proposes neighbours, and their
distances are then taken as the exact index takes them. So it can miss a neighbour but never invent one:
ρ is never above the true count, and whatever the exact index flags, this one flags too.
"""

import threading
from collections.abc import Iterator

import numpy as np
from pynndescent import NNDescent

from detector.manifold.index import RHO_CAP, Index
from detector.manifold.tree import merge_copies

_SEARCH_SLACK = 0.2  # how far past its worst neighbour a search still looks
_FEWEST_FOR_GRAPH = 128
_CELLS_AT_ONCE = 1 << 22
# A graph reuses one workspace for every query, and Numba's default thread pool takes one caller at a time.
_ONE_AT_A_TIME = threading.Lock()


class ApproximateIndex(Index):
    def __init__(self, points: np.ndarray, seed: int = 0, cap: int = RHO_CAP) -> None:
        self.cap = cap
        self._seed = seed % 2**32
        super().__init__(points)

    def _build(self, points: np.ndarray) -> None:
        # Copies would link only to each other, and cut the graph into islands.
        self._points, self._copies = merge_copies(points)
        self._graph = None
        if len(self._points) >= _FEWEST_FOR_GRAPH:
            with _ONE_AT_A_TIME:
                # One thread, so that a seed gives the same graph on any number of cores.
                self._graph = NNDescent(self._points.copy(), random_state=self._seed, n_jobs=1)
                self._graph.prepare()

    def _count(self, queries: np.ndarray, epsilon: np.float32) -> np.ndarray:
        rho = np.zeros(len(queries), np.int32)
        for rows, distances, copies in self._neighbours(queries, self.cap):
            rho[rows] = (copies * (distances <= epsilon)).sum(axis=1).clip(max=self.cap)
        return rho

    def _kth_distance(self, queries: np.ndarray, k: int) -> np.ndarray:
        kth = np.full(len(queries), np.inf, np.float32)
        for rows, distances, copies in self._neighbours(queries, max(k, self.cap)):
            order = distances.argsort(axis=1)
            reached = np.take_along_axis(copies, order, axis=1).cumsum(axis=1) >= k
            kth[rows] = np.where(reached, np.take_along_axis(distances, order, axis=1), np.inf).min(axis=1)
        return kth

    def _neighbours(self, queries: np.ndarray, k: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The finite queries' row numbers, piece by piece, with their neighbours' distances and copies."""
        finite = np.flatnonzero(np.isfinite(queries).all(axis=1))
        step = max(1, _CELLS_AT_ONCE // max(k, _FEWEST_FOR_GRAPH))
        for start in range(0, len(finite), step):
            rows = finite[start : start + step]
            found = self._search(queries[rows], k)
            squares = np.zeros(found.shape, np.float32)
            for column in range(self.columns):
                squares += (self._points[found, column] - queries[rows, column, None]) ** 2
            yield rows, np.sqrt(squares), np.where(found < 0, 0, self._copies[found])

    def _search(self, queries: np.ndarray, k: int) -> np.ndarray:
        """For each query, the numbers of k or more near points; -1 where the graph ran out."""
        if self._graph is None or len(self._points) <= k:
            return np.broadcast_to(np.arange(len(self._points)), (len(queries), len(self._points)))
        distinct, position = np.unique(queries, axis=0, return_inverse=True)
        found = np.empty((len(distinct), k), np.int32)
        with _ONE_AT_A_TIME:
            # pynndescent draws one random sequence for a whole call: in a batch, queries affect each other.
            for row, query in enumerate(distinct[:, None]):
                found[row] = self._graph.query(query, k=k, epsilon=_SEARCH_SLACK)[0]
        return found[position.ravel()]
