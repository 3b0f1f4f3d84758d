"""The last flows of earlier runs, by which to know an export that begins before the last one ended."""

from collections import deque

import numpy as np
import polars as pl

from stream_features.formats.digests import DIGESTED, REMEMBERED, record_digests, repeats


class LastFlows:
    """Stored as 64-bit words: the latest start, and then a digest for each flow."""

    def __init__(self, stored: bytes) -> None:
        words = np.frombuffer(stored or bytes(8), "<u8")
        self._latest, self._earlier = int(words[0]), words[1:]
        self._last: deque[pl.DataFrame] = deque()
        self._count = 0

    def repeats(self, flows: pl.DataFrame) -> np.ndarray:
        return repeats(flows, flows["start"].to_numpy() <= self._latest, self._earlier)

    def note(self, flows: pl.DataFrame) -> None:
        if flows["about"].count():
            flows = flows.filter(flows["about"].is_null())
        if flows.height:
            self._last.append(flows[list(DIGESTED)])
            self._count += flows.height
            while self._count - self._last[0].height >= REMEMBERED:
                self._count -= self._last.popleft().height

    def stored(self) -> bytes:
        """Empty if nothing was noted."""
        if not self._last:
            return b""
        latest = max(self._latest, *(int(flows["start"].to_numpy().max()) for flows in self._last))
        digests = np.concatenate([self._earlier, *map(record_digests, self._last)])[-REMEMBERED:]
        return np.append(np.uint64(latest), digests).astype("<u8").tobytes()
