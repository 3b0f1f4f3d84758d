"""A reservoir that merges exactly: of all points ever offered, it keeps those of lowest priority.

A priority is a hash, so the sample depends neither on the order of the offers nor on how they were split.
"""

import numpy as np

from stream_features.rows import joined

SIZE = 10_000


def keep_lowest(*parts: np.ndarray, size: int = SIZE) -> np.ndarray:
    """From arrays of records with a `priority` field, the `size` lowest, in order of priority."""
    offers = joined(parts)
    return offers.take(np.argsort(offers["priority"], kind="stable")[:size])
