"""ε and p-values, from a histogram of reaches.

A point's reach is its distance to the MinPts-th nearest reference point, so ρ < MinPts exactly where the
reach exceeds ε. The histogram holds normal points that were measured before they joined the reference.
"""

import numpy as np

from stream_features.kernels import brief_kernel, inline

BINS = 512
_LEAST = 1e-4
_BINS_PER_LOG = 32.0
_UPPER_EDGES = _LEAST * np.exp((np.arange(BINS) + 1) / _BINS_PER_LOG)


@inline
def bin_of(reach: float) -> int:
    if not reach > _LEAST:  # as for most points, which have many copies
        return 0
    return int(min(np.log(reach / _LEAST) * _BINS_PER_LOG, BINS - 1))


def histogram(reaches: np.ndarray) -> np.ndarray:
    _add_up(reaches.astype(np.float32), counts := np.zeros(BINS))
    return counts


@brief_kernel
def _add_up(reaches: np.ndarray, counts: np.ndarray) -> None:
    for reach in reaches:
        counts[bin_of(reach)] += 1


def epsilon_for(counts: np.ndarray, flag_rate: float) -> float:
    """The least bin edge that at most `flag_rate` of the points exceed."""
    below = np.cumsum(counts)
    return float(_UPPER_EDGES[np.searchsorted(below, (1 - flag_rate) * below[-1])])


def p_values(counts: np.ndarray) -> np.ndarray:
    """By bin, the chance that a normal point has at least that reach. Ties and binning only ever raise it."""
    at_least = np.cumsum(counts[::-1])[::-1]
    return ((at_least + 1) / (at_least[0] + 1)).astype(np.float32)
