"""All that was learned, as a file that another state or service can import."""

import io
from collections.abc import Sequence

from msgspec import Struct

from detector.config.detection import DetectionSettings
from detector.engine.network import Baseline, Knowledge
from detector.engine.storage import FixedSettings, Reader, Writer
from detector.records.status import BaselineStatus
from detector.signals.density import profile_for


class Export(Struct):
    layout: FixedSettings
    knowledge: Knowledge
    habits: bytes


def pack(baseline: Baseline, habits: Sequence[bytes]) -> bytes:
    """`habits` holds each shard's `habits()`."""
    file = io.BytesIO()
    Writer(file, "export").value(
        Export(FixedSettings.of(baseline.profile.detection), baseline.knowledge, b"".join(habits))
    )
    return file.getvalue()


def unpack(exported: bytes, detection: DetectionSettings | None = None) -> Export:
    """With `detection`, refuses one made under other windows. The number of shards may differ."""
    export = Reader(io.BytesIO(exported), "export").value(Export)
    if detection:
        export.layout.require(detection, ("profile", "window"))
    return export


def describe_export(exported: bytes) -> BaselineStatus:
    export = unpack(exported)
    detection = DetectionSettings.model_validate(
        {"profile": export.layout.profile, "window": export.layout.window}
    )
    return Baseline(export.knowledge, profile_for(detection)).status()
