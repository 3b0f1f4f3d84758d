"""The default profile's points lie on a grid, so most flows share a point with an earlier one.

Asking the index once for each distinct point gives the same exact answers at a fraction of the cost.
"""

import threading
from collections.abc import Callable

import numpy as np

from stream_features.kernels import brief_kernel, inline, kernel, mix
from stream_features.prefetch import later, prefetch
from stream_features.table import Table, clear, find, insert, keyed, new_table, put_all, room, used_rows

STEP = 0.05
_BELOW = 3  # steps: going quiet is no threat, so all below the ceiling is squashed into these
_ABOVE = 250
NORMAL_DIAMETER = 0.34  # no two points at or below their ceilings are further apart

_CELL = keyed(point=("f4", 5), rho="i4", reach="f4", group="u1", wanted="?")
_CELLS = 1 << 16

Ask = Callable[[int, bool, np.ndarray], tuple[np.ndarray, np.ndarray]]


@inline
def snap(excess: float) -> float:
    """A coordinate, from a level's excess over its ceiling."""
    steps = min(excess / STEP, _ABOVE) if excess > 0 else max(excess, -_BELOW)
    return (int(steps + _BELOW + 0.5) - _BELOW) * STEP


class Memo:
    """Remembers what `ask(view, home, points)` answers: their ρ and reach."""

    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self._cells = new_table(_CELL, _CELLS)
        self._used = self._cells.meta["used"]
        self._lock = threading.Lock()

    def anticipate(self, earlier: "Memo") -> None:
        """Asks at once for the points that another was asked for. No answer depends on it."""
        with earlier._lock, self._lock:
            cells = used_rows(earlier._cells)
            put_all(self._cells, cells.compress(cells["wanted"]))
            if len(new := used_rows(self._cells)[1:]):
                new["wanted"] = False
                self._answer(new)

    def measure(
        self, points: np.ndarray, home: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Of points[rows]."""
        shape = len(rows), points.shape[1]
        rho, reach, places = np.empty(shape, np.int32), np.empty(shape, np.float32), np.empty(shape, np.int32)
        first, cells = 0, self._cells
        with self._lock:
            while first < len(rows):
                known = int(self._used[0])
                end = first + _look_up(cells, points, home, rows[first:], places[first:])
                if self._used[0] > known:
                    self._answer(used_rows(cells)[known:])
                _read(cells.rows, places[first:end], rho[first:], reach[first:])
                if end < len(rows):
                    clear(cells)
                first = end
        return rho, reach

    def _answer(self, cells: np.ndarray) -> None:
        for group in np.flatnonzero(np.bincount(cells["group"])).tolist():
            among = np.flatnonzero(cells["group"] == group)
            answers = self._ask(group // 2, bool(group % 2), cells["point"][among])
            cells["rho"][among], cells["reach"][among] = answers


@kernel
def _look_up(cells: Table, points: np.ndarray, home: np.ndarray, rows: np.ndarray, places: np.ndarray) -> int:
    """Fills places[n, views], adding the cells that are new. Returns how many rows it took."""
    for index in range(len(rows)):
        if room(cells) < 2:
            return index
        row = rows[index]
        prefetch(points, later(rows, index, 12))
        for view in range(2):
            group = code = 2 * view + home[row]
            for axis in range(5):
                code = code << 8 | int(points[row, view, axis] * (1 / STEP) + _BELOW + 0.5)
            key = mix(code, 0)
            place = find(cells, key)
            if not place:
                place = insert(cells, key)
                cells.rows[place].group = group
                for axis in range(5):
                    cells.rows[place].point[axis] = points[row, view, axis]
            places[index, view] = place
    return len(rows)


@brief_kernel
def _read(cells: np.ndarray, places: np.ndarray, rho: np.ndarray, reach: np.ndarray) -> None:
    for index in range(len(places)):
        for view in range(2):
            cell = cells[places[index, view]]
            rho[index, view], reach[index, view], cell.wanted = cell.rho, cell.reach, True
