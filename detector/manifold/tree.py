"""The exact index's data: a k-d tree over the distinct points, WIDTH children to a node."""

from typing import NamedTuple

import numpy as np

from detector.manifold.lanes import WIDTH
from stream_features.kernels import allocating_kernel

_SPREAD_SAMPLE = 16
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Tree(NamedTuple):
    """Node 0 is the root. Unused lanes hold NaN, which no comparison passes."""

    points: np.ndarray
    """float32[leaves, d, WIDTH]"""
    copies: np.ndarray
    """int32[leaves, WIDTH]: how often each point occurs."""
    low: np.ndarray
    """float32[nodes, d, WIDTH]: one corner of each child's bounding box."""
    high: np.ndarray
    sizes: np.ndarray
    """int32[nodes, WIDTH]: the points under each child, copies included."""
    first_child: np.ndarray
    """int64[nodes]. Leaves are numbered on from the last node."""


def build_tree(points: np.ndarray) -> Tree:
    """From float32[n, d], with n > 0."""
    distinct, copies = merge_copies(points)
    order = spatial_order(distinct)
    leaves, copies = _in_lanes(distinct.take(order, axis=0), np.nan), _in_lanes(copies[order], 0)

    levels = [(leaves, leaves, copies)]
    while len(levels) == 1 or len(levels[0][0]) > 1:
        low, high, sizes = levels[0]
        boxes = np.fmin.reduce(low, axis=-1), np.fmax.reduce(high, axis=-1), sizes.sum(-1, dtype=np.int32)
        levels.insert(0, (_in_lanes(boxes[0], np.nan), _in_lanes(boxes[1], np.nan), _in_lanes(boxes[2], 0)))
    del levels[-1]

    counts = [len(low) for low, _, _ in levels]
    first_child = [
        end + WIDTH * np.arange(count) for end, count in zip(np.cumsum(counts), counts, strict=True)
    ]
    low, high, sizes = (_aligned(np.concatenate(part)) for part in zip(*levels, strict=True))
    return Tree(_aligned(leaves), _aligned(copies), low, high, sizes, np.concatenate(first_child))


def merge_copies(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of float32[n, d], in order of first appearance, and how often each occurs."""
    copies = np.zeros(len(points), np.int32)
    slots = np.full(2 << len(points).bit_length(), -1, np.int32)
    _count_copies(points.view(np.uint32), slots, copies)
    first = np.flatnonzero(copies)
    return points.take(first, axis=0), copies[first]


def spatial_order(points: np.ndarray) -> np.ndarray:
    """An order of the rows in which each aligned run of WIDTH, WIDTH², ... is a cell of a k-d tree."""
    keys = np.arange(len(points), dtype=np.int64)
    _split_cells(points, points.view(np.int32), keys, np.empty((64, 2), np.int64))
    return keys & 0xFFFFFFFF


def _in_lanes(rows: np.ndarray, padding: float) -> np.ndarray:
    """[n, ...] as [blocks, ..., WIDTH]."""
    padded = np.full((len(rows) + -len(rows) % WIDTH, *rows.shape[1:]), padding, rows.dtype)
    padded[: len(rows)] = rows
    return np.ascontiguousarray(padded.reshape(-1, WIDTH, *rows.shape[1:]).swapaxes(1, -1))


def _aligned(array: np.ndarray) -> np.ndarray:
    """A copy that starts on a cache line, so that no vector load straddles two."""
    space = np.empty(array.nbytes + 64, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, space, -space.ctypes.data % 64)
    copy[:] = array
    return copy


@allocating_kernel
def _count_copies(bits: np.ndarray, slots: np.ndarray, copies: np.ndarray) -> None:
    """Counts each row at its first appearance, through the open hash table `slots`."""
    rows, columns = bits.shape
    for row in range(rows):
        mixed = np.uint64(0)
        for column in range(columns):
            mixed = (mixed ^ (mixed >> np.uint64(29)) ^ np.uint64(bits[row, column])) * _MIXER
        slot = np.int64(mixed >> np.uint64(32))
        while True:
            slot = (slot + 1) & (len(slots) - 1)
            if slots[slot] < 0:
                slots[slot] = row
            differences = 0
            for column in range(columns):
                differences += bits[row, column] != bits[slots[slot], column]
            if differences == 0:
                copies[slots[slot]] += 1
                break


@allocating_kernel
def _split_cells(points: np.ndarray, bits: np.ndarray, keys: np.ndarray, pending: np.ndarray) -> None:
    """A key is a row's number under its coordinate, so keys never tie and one word moves both."""
    pending[0, 0], pending[0, 1] = 0, len(keys)
    depth = 1
    while depth:
        depth -= 1
        start, end = pending[depth, 0], pending[depth, 1]
        if end - start <= WIDTH:
            continue
        column = _widest_column(points, keys, start, end)
        for place in range(np.uint64(start), np.uint64(end)):
            row = np.uint32(keys[place])
            value = np.int64(bits[row, column])
            # Flipping a negative float's magnitude makes its bits sort as it does.
            keys[place] = (value ^ ((value >> 31) & 0x7FFFFFFF)) << 32 | np.int64(row)
        cell = WIDTH
        while cell * WIDTH < end - start:
            cell *= WIDTH
        middle = start + (end - start + cell - 1) // cell // 2 * cell
        _select(keys, start, middle, end)
        pending[depth, 1] = middle
        pending[depth + 1, 0], pending[depth + 1, 1] = middle, end
        depth += 2


@allocating_kernel
def _widest_column(points: np.ndarray, keys: np.ndarray, start: int, end: int) -> int:
    widest, most = 0, -1.0
    step = (end - start) // _SPREAD_SAMPLE
    for column in range(points.shape[1]):
        total = squares = 0.0
        for sample in range(_SPREAD_SAMPLE):
            value = np.float64(points[np.uint32(keys[start + sample * step]), column])
            total += value
            squares += value * value
        spread = squares - total * total / _SPREAD_SAMPLE
        if spread > most:
            widest, most = column, spread
    return widest


@allocating_kernel
def _select(keys: np.ndarray, start: int, middle: int, end: int) -> None:
    """Moves the least of keys[start:end] before `middle`: quickselect, with no branch on the data."""
    draw = np.uint64(end)
    while start < middle < end:
        draw = draw * _MIXER + np.uint64(1)
        chosen = start + (np.int64(draw >> np.uint64(33)) * (end - start) >> 31)
        pivot = keys[chosen]
        keys[chosen] = keys[end - 1]
        below = np.uint64(start)
        for place in range(np.uint64(start), np.uint64(end - 1)):
            key = keys[place]
            keys[place] = keys[below]
            keys[below] = key
            below += np.uint64(key < pivot)
        keys[end - 1] = keys[below]
        keys[below] = pivot
        landed = int(np.int64(below))
        if landed < middle:
            start = landed + 1
        else:
            end = landed
