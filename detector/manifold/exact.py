"""The exact index: every answer equals brute force in float32, to the last bit.

A query tests WIDTH boxes or WIDTH points at a time. A box is skipped if its nearest corner is outside
the ball, and counted whole if its farthest is inside. Corners go through the same rounded steps as
points, and rounding keeps order, so no margin is needed. Copies of a point cost nothing. Past ten or
so independent columns the boxes prune little, and a query becomes a vectorised scan.
"""

import numpy as np

from detector.manifold.index import Index
from detector.manifold.lanes import (
    WIDTH,
    fill,
    first_lane,
    load,
    masked_sum,
    maximum,
    minimum,
    smallest,
    store,
)
from detector.manifold.tree import Tree, build_tree, spatial_order
from stream_features.kernels import allocating_kernel, pasted

_ZERO = np.float32(0)
_INFINITY = np.float32(np.inf)
_MOST_LEVELS = 7  # WIDTH ** 7 is more points than an int32 counts
_CACHED_BYTES = 1 << 20


class ExactIndex(Index):
    def _build(self, points: np.ndarray) -> None:
        self._tree = build_tree(points)

    def _count(self, queries: np.ndarray, epsilon: np.float32) -> np.ndarray:
        rho = np.empty(len(queries), np.int32)
        pending = np.empty(_MOST_LEVELS * WIDTH, np.int64)
        _count(self._tree, queries, self._order(queries), epsilon, pending, rho)
        return rho

    def _kth_distance(self, queries: np.ndarray, k: int) -> np.ndarray:
        distances = np.empty(len(queries), np.float32)
        path = np.empty(_MOST_LEVELS, np.int64)
        gaps = np.empty((_MOST_LEVELS + 1, WIDTH), np.float32)
        best = np.zeros(2 * k + WIDTH, np.float32)
        _kth_distance(self._tree, queries, self._order(queries), k, path, gaps, best, distances)
        return distances

    def _order(self, queries: np.ndarray) -> np.ndarray:
        """Where the tree outgrows the processor's cache, neighbours are asked one after another."""
        large = self._tree.points.nbytes > _CACHED_BYTES
        return spatial_order(queries) if large else np.arange(len(queries), dtype=np.int64)


@pasted
def _to_points(points: np.ndarray, leaf: int, queries: np.ndarray, query: int) -> object:
    """Squared distances to a leaf's points."""
    total = fill(_ZERO)
    for column in range(points.shape[1]):
        step = load(points, (leaf, column, 0)) - fill(queries[query, column])
        total = total + step * step
    return total


@pasted
def _to_boxes(low: np.ndarray, high: np.ndarray, node: int, queries: np.ndarray, query: int) -> tuple:
    """Squared distances to the nearest and the farthest point of each of a node's boxes."""
    nearest = farthest = fill(_ZERO)
    for column in range(low.shape[1]):
        coordinate = fill(queries[query, column])
        below = load(low, (node, column, 0)) - coordinate
        above = coordinate - load(high, (node, column, 0))
        near, far = maximum(fill(_ZERO), maximum(below, above)), minimum(below, above)
        nearest, farthest = nearest + near * near, farthest + far * far
    return nearest, farthest


@allocating_kernel
def _squared_radius(epsilon: np.float32) -> np.float32:
    """The largest float32 whose rounded root is at most ε."""
    square = epsilon * epsilon
    while np.sqrt(square) > epsilon:
        square = np.nextafter(square, _ZERO)
    while square < _INFINITY and np.sqrt(np.nextafter(square, _INFINITY)) <= epsilon:
        square = np.nextafter(square, _INFINITY)
    return square


@allocating_kernel
def _count(
    tree: Tree,
    queries: np.ndarray,
    order: np.ndarray,
    epsilon: np.float32,
    pending: np.ndarray,
    rho: np.ndarray,
) -> None:
    points, copies, low, high, sizes, first_child = tree
    radius = fill(_squared_radius(epsilon))
    for turn in range(len(order)):
        query = order[turn]
        total = 0
        pending[0], waiting = 0, 1
        while waiting:
            waiting -= 1
            node = pending[waiting]
            nearest, farthest = _to_boxes(low, high, node, queries, query)
            inside = farthest <= radius
            total += masked_sum(sizes, (node, 0), inside)
            crossed = (nearest <= radius) & ~inside
            while crossed:
                child = first_child[node] + first_lane(crossed)
                crossed &= crossed - 1
                leaf = child - len(low)
                if leaf >= 0:
                    total += masked_sum(copies, (leaf, 0), _to_points(points, leaf, queries, query) <= radius)
                else:
                    pending[waiting] = child
                    waiting += 1
        rho[query] = total


@allocating_kernel
def _kth_distance(
    tree: Tree,
    queries: np.ndarray,
    order: np.ndarray,
    k: int,
    path: np.ndarray,
    gaps: np.ndarray,
    best: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Depth first, nearest box first.

    gaps[level] holds the squared distances to the boxes of node path[level] that are yet to be visited.
    best[k : 2 * k] holds the k least squared distances so far, in order, after k zeros.
    """
    points, copies, low, high, _, first_child = tree
    last_block = k + (k - 1) // WIDTH * WIDTH
    for turn in range(len(order)):
        query = order[turn]
        for block in range(k, 2 * k, WIDTH):
            store(best, (block,), fill(_INFINITY))
        bound = _INFINITY
        level = path[0] = 0
        store(gaps, (0, 0), _to_boxes(low, high, 0, queries, query)[0])
        while level >= 0:
            unvisited = load(gaps, (level, 0))
            gap = smallest(unvisited)
            if not gap < bound:
                level -= 1
                continue
            lane = first_lane(unvisited <= fill(gap))
            gaps[level, lane] = _INFINITY
            child = first_child[path[level]] + lane
            leaf = child - len(low)
            if leaf < 0:
                level += 1
                path[level] = child
                store(gaps, (level, 0), _to_boxes(low, high, child, queries, query)[0])
                continue
            squares = _to_points(points, leaf, queries, query)
            store(gaps, (_MOST_LEVELS, 0), squares)
            closer = squares < fill(bound)
            while closer:
                lane = first_lane(closer)
                closer &= closer - 1
                square = fill(gaps[_MOST_LEVELS, lane])
                shift = copies[leaf, lane] if copies[leaf, lane] < k else k
                # Insertion without a search: what is larger moves up, and the new value fills the gap.
                for block in range(last_block, k - 1, -WIDTH):
                    moved = maximum(load(best, (block - shift,)), square)
                    store(best, (block,), minimum(load(best, (block,)), moved))
            bound = best[2 * k - 1]
        distances[query] = np.sqrt(bound)
