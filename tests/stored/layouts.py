"""Every stored layout, as it is now. `python -m tests.stored.layouts` pins those that are new."""

import io
import json
from pathlib import Path

import msgspec
import numpy as np

from detector.config.detection import DetectionSettings
from detector.engine import Router, Shard, formats, log, network, router, shard, storage
from detector.incidents.ledger import Cases
from detector.kafka.service.checkpoint import RouterCheckpoint, ShardCheckpoint
from detector.records.commands import Logged
from detector.records.status import EngineStatus
from detector.signals.density.cohorts import CENSUS, COHORT
from detector.signals.density.profile import SAMPLE
from detector.signals.registry import SIGNALS
from stream_features.packing import FLOW
from stream_features.rows import Rows, dtype_of

PINNED = Path(__file__).with_name(f"layouts-v{storage.VERSION}.json")
VALUES = (
    *(
        storage.FixedSettings,
        router._Position,
        log._Wire,
        network.Summary,
        network.StoredNetwork,
        shard.Header,
        Cases,
        Logged,
    ),
    *(RouterCheckpoint, ShardCheckpoint, EngineStatus),
    *(kind for signal in SIGNALS for kind in (signal.Summary, signal.Known)),
)


def layouts():
    """The type of each field, by the name of its array or record."""
    found = {"FLOW": FLOW, "SAMPLE": SAMPLE, "CENSUS": CENSUS, "COHORT": COHORT}
    for profile in ("default", "paper"):
        detection, file = DetectionSettings(profile=profile, memory_mb=32, shards=1), io.BytesIO()
        storage.write(file, "shard", Shard(detection, 0).sections())
        for kind, state in (("shard", file.getvalue()), ("router", Router(detection).state())):
            for name, part in formats.read(io.BytesIO(state), kind):
                if isinstance(part, Rows) and not name.endswith((".meta", ".buckets")):
                    found[f"{kind} {name}"] = dtype_of(part.layout)
    described = {name: _fields(dtype) for name, dtype in found.items()}
    for kind in msgspec.inspect.multi_type_info(VALUES):
        _describe(kind, described)
    return dict(sorted(described.items()))


def _fields(dtype):
    parts = {name: dtype[name] for name in dtype.names} if dtype.names else {"": np.dtype(dtype)}
    return {name: part.base.str + "".join(f"[{n}]" for n in part.shape) for name, part in parts.items()}


def _describe(kind, described):
    """Its name, having added every record in it to `described`."""
    if isinstance(kind, msgspec.inspect.StructType):
        name = kind.cls.__name__
        places = [f"{place}:" * kind.array_like for place in range(len(kind.fields))]
        fields = {
            at + f.encode_name: _describe(f.type, described)
            for at, f in zip(places, kind.fields, strict=True)
        }
        assert described.setdefault(name, fields) == fields, f"two stored records are called {name}"
        return name
    inner = [getattr(kind, part) for part in ("item_type", "key_type", "value_type") if hasattr(kind, part)]
    inner += [*getattr(kind, "types", ()), *getattr(kind, "item_types", ())]
    name = type(kind).__name__.removesuffix("Type").lower()
    return f"{name}[{', '.join(_describe(part, described) for part in inner)}]" if inner else name


def pinned():
    return json.loads(PINNED.read_text()) if PINNED.exists() else {}


if __name__ == "__main__":
    old, new = pinned(), layouts()
    lines = (
        f"  {json.dumps(name)}: {json.dumps(new.get(name, {}) | old.get(name, {}))}" for name in new | old
    )
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
