"""ε and p-values, from a histogram of reaches.

A point's reach is its distance to the MinPts-th nearest reference point, so ρ < MinPts exactly where the
reach exceeds ε. The histogram holds normal points that were measured before they joined the reference.
"""

import numpy as np

BINS = 512
_LEAST = 1e-4
_BINS_PER_LOG = 32.0
_UPPER_EDGES = _LEAST * np.exp((np.arange(BINS) + 1) / _BINS_PER_LOG)


def _bins(reaches: np.ndarray) -> np.ndarray:
    logs = np.log(np.maximum(reaches, _LEAST) / _LEAST)
    return np.minimum(logs * _BINS_PER_LOG, BINS - 1).astype(np.intp)


def histogram(reaches: np.ndarray) -> np.ndarray:
    return np.bincount(_bins(reaches), minlength=BINS).astype(np.float64)


def epsilon_for(counts: np.ndarray, flag_rate: float) -> float:
    """The least bin edge that at most `flag_rate` of the points exceed."""
    below = np.cumsum(counts)
    return float(_UPPER_EDGES[np.searchsorted(below, (1 - flag_rate) * below[-1])])


class PValues:
    """The chance that a normal point has at least a given reach. Ties and binning only ever raise it."""

    def __init__(self, counts: np.ndarray) -> None:
        at_least = np.cumsum(counts[::-1])[::-1]
        self._by_bin = ((at_least + 1) / (at_least[0] + 1)).astype(np.float32)

    def of(self, reaches: np.ndarray) -> np.ndarray:
        return self._by_bin[_bins(reaches)]
