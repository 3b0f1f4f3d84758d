"""The last flows of earlier runs, by which to know an export that begins before the last one ended."""

import numpy as np
import polars as pl

from stream_features.flows import SCHEMA
from stream_features.formats.digests import DIGESTED, REMEMBERED, record_digests, repeats


class LastFlows:
    """Stored as 64-bit words: the latest start, and then a digest for each flow."""

    def __init__(self, stored: bytes) -> None:
        words = np.frombuffer(stored or bytes(8), "<u8")
        self._latest, self._earlier = int(words[0]), words[1:]
        self._last = SCHEMA.to_frame()[list(DIGESTED)]

    def repeats(self, flows: pl.DataFrame) -> np.ndarray:
        return repeats(flows, flows["start"].to_numpy() <= self._latest, self._earlier)

    def note(self, flows: pl.DataFrame) -> None:
        if flows["about"].count():
            flows = flows.filter(flows["about"].is_null())
        if flows.height:
            self._last = self._last.vstack(flows[list(DIGESTED)]).tail(REMEMBERED)

    def stored(self) -> bytes:
        """Empty if nothing was noted."""
        if self._last.is_empty():
            return b""
        latest = max(self._latest, int(self._last["start"].to_numpy().max()))
        digests = np.append(self._earlier, record_digests(self._last))[-REMEMBERED:]
        return np.append(np.uint64(latest), digests).astype("<u8").tobytes()
