"""A reservoir that merges exactly: of all points ever offered, it keeps those of lowest priority.

A priority is a hash, so the sample depends neither on the order of the offers nor on how they were split.
"""

import numpy as np

SIZE = 10_000


def keep_lowest(*parts: np.ndarray, size: int = SIZE) -> np.ndarray:
    """From arrays of records with a `priority` field, the `size` lowest, in order of priority."""
    # Joining structured arrays field by field is many times slower than joining their bytes.
    offers = np.frombuffer(bytearray().join(part.tobytes() for part in parts), parts[0].dtype)
    return offers.take(np.argsort(offers["priority"], kind="stable")[:size])
