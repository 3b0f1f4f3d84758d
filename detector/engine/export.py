"""All that was learned, as a file that another state or service can import."""

import io
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from detector.config.detection import DetectionSettings
from detector.engine import formats, storage
from detector.engine.network import Network, StoredNetwork
from detector.engine.storage import FixedSettings, take
from detector.incidents.stories.notes import StoredStories
from detector.records.status import BaselineStatus
from stream_features.rows import Rows


class Export(NamedTuple):
    settings: FixedSettings
    network: StoredNetwork
    learned: dict[str, list[Rows]]  # by signal, from each shard


def pack(detection: DetectionSettings, network: Network, shards: Sequence[dict[str, Rows]]) -> bytes:
    """`shards` holds each one's `learned()`."""
    learned = {name: [shard[name] for shard in shards] for name in shards[0]}
    file, known = io.BytesIO(), replace(network.stored(), stories=StoredStories())  # those are no habits
    storage.write(file, "export", Export(FixedSettings.of(detection), known, learned)._asdict().items())
    return file.getvalue()


def unpack(exported: bytes, detection: DetectionSettings | None = None) -> Export:
    """With `detection`, refuses one that it cannot use. The number of shards may differ."""
    sections = dict(formats.read(io.BytesIO(exported), "export"))
    export = Export(
        take(sections, "settings", FixedSettings),
        take(sections, "network", StoredNetwork),
        take(sections, "learned", dict[str, list[Rows]]),
    )
    if detection:
        export.settings.require(detection, ("profile", "window"))
        Network.of(detection, export.network)
    return export


def describe_export(exported: bytes) -> BaselineStatus:
    export = unpack(exported)
    settings = {"profile": export.settings.profile, "window": export.settings.window}
    return Network.of(DetectionSettings.model_validate(settings), export.network).status()
