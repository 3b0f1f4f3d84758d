"""A reservoir that merges exactly: of all points ever offered, it keeps those of lowest priority.

A priority is a hash, so the sample depends neither on the order of the offers nor on how they were split.
"""

from collections.abc import Sequence

import numpy as np

from stream_features.rows import joined

SIZE = 10_000


def keep_lowest(*parts: np.ndarray, size: int = SIZE) -> np.ndarray:
    """From arrays of records with a `priority` field, the `size` lowest, in order of priority."""
    offers = joined(parts)
    return offers.take(np.argsort(offers["priority"], kind="stable")[:size])


def lowest_in_zones(offers: np.ndarray, zones: Sequence[bool], among: np.ndarray | bool = True) -> np.ndarray:
    """The rows of each zone's SIZE lowest, zone by zone. Rows are far cheaper to move than records."""
    order = np.argsort(offers["priority"], kind="stable")
    return np.concatenate([order[((offers["home"] == home) & among)[order]][:SIZE] for home in zones])
