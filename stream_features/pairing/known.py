"""The table of what is remembered of flows and their ends."""

import numpy as np

from stream_features.kernels import inner
from stream_features.pairing.tables import Store
from stream_features.table import find, insert, remove, room


@inner
def know(store: Store, key: np.uint64) -> int:
    """The key's row. When there is no room, the oldest key without a waiting flow is forgotten."""
    known, state = store.known, store.state[0]
    row = find(known, key)
    if row:
        return row
    while not room(known):
        state.forget = state.forget % (len(known.rows) - 1) + 1
        if not known.rows[state.forget].flow:
            remove(known, state.forget)
    return insert(known, key)
