"""Sets of keys as sorted arrays. On hashes, NumPy's `unique` and `isin` take several times as long."""

import numpy as np


def distinct(keys: np.ndarray) -> np.ndarray:
    keys, is_first = np.sort(keys), np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
    return keys[is_first]


def places_in(ordered: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Of each key among sorted ones, or -1."""
    if not len(ordered):
        return np.full(len(keys), -1)
    places = ordered.searchsorted(keys)
    return np.where(ordered.take(places, mode="clip") == keys, places, -1)
