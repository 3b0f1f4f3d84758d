"""Notices lookups that come after the flows which they should have named."""

import numpy as np

from stream_features.flows import A_LOOKUP, SECOND

IN_STEP = 900 * SECOND  # between a lookup's time and that of the flows around it


class Lateness:
    def __init__(self) -> None:
        self._late = 0

    def see(self, records: np.ndarray) -> None:
        late = np.flatnonzero(records["now"] - records["start"] > IN_STEP)
        self._late += int(np.count_nonzero(records["about"][late] == A_LOOKUP))

    def doubts(self) -> list[str]:
        text = (
            f"{self._late:,} of the DNS lookups came over {IN_STEP // SECOND // 60} minutes after the flows"
            " of their time, too late to name them; give the logs of the same hours together"
        )
        return [text] if self._late else []
