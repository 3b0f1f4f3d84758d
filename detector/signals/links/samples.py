"""The latest flow of each suspect link, for an incident to show."""

import msgspec
import numpy as np

from detector.records.incident import SampleFlow
from stream_features.kernels import record

_ROOM = 370  # bytes; a flow whose ids are longer goes unsampled
_SLOT = record(link="u8", size="u2", packed=("u1", _ROOM))
_DECODER = msgspec.msgpack.Decoder(SampleFlow)


class Samples:
    """A link has one place, by its key, where another link's sample may replace its own."""

    def __init__(self, shards: int, slots: int) -> None:
        """`slots` is for all shards together."""
        self.slots = np.zeros(slots // shards, _SLOT)

    def put(self, key: int, sample: SampleFlow) -> None:
        if len(packed := msgspec.msgpack.encode(sample)) <= _ROOM:
            self.slots[key % len(self.slots)] = key, len(packed), np.frombuffer(packed.ljust(_ROOM), np.uint8)

    def of(self, key: int) -> list[SampleFlow]:
        slot = self.slots[key % len(self.slots)]
        return [_DECODER.decode(slot["packed"][: slot["size"]].tobytes())] if slot["link"] == key else []
