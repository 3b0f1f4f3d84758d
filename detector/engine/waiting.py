"""The router's waiting flows and machines, as stored: a snapshot, and a journal of the steps since."""

import io
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from detector.config.detection import DetectionSettings
from detector.engine import formats, storage
from detector.signals.naming.machines import CHANGE, Machines
from stream_features.pairing import Pairing, Step
from stream_features.pairing.tables import RECORD

# Of `memory_mb`; the shards have the rest.
MEMORY, MACHINES_MEMORY = 1 / 8, 1 / 64
_SLICE = 1 << 13  # rows


def budget(detection: DetectionSettings) -> int:
    return int((detection.memory_mb << 20) * MEMORY)


def machines_budget(detection: DetectionSettings) -> int:
    return int((detection.memory_mb << 20) * MACHINES_MEMORY)


def snapshot(pairing: Pairing, machines: Machines | None = None) -> bytes:
    parts = pairing.parts() | ({"machines": machines.table} if machines and machines.is_used else {})
    return _written("waiting", budget=pairing.budget, names=_packed_ipc(pairing.names), **parts)


def journal_entry(step: Step | np.ndarray) -> bytes:
    if isinstance(step, np.ndarray):
        return _written("journal", machines=step)
    return _written("journal", records=step.records, names=_ipc(step.names))


def restore(
    stored: bytes, journal: Iterable[bytes], detection: DetectionSettings, machines: Machines | None = None
) -> Pairing:
    """Fills `machines` too.

    The journal is repeated in tables of the size that they had, as what fitted decided what went out.
    """
    entries = list(journal)
    pairing = _opened(stored, None if entries else budget(detection), machines)
    for entry in entries:
        sections: dict[str, Any] = dict(formats.read(io.BytesIO(entry), "journal"))
        if machines and "machines" in sections:
            machines.repeat(sections["machines"].read(CHANGE))
        else:
            pairing.repeat(Step(sections["records"].read(RECORD).copy(), _names(sections)))
    return pairing if pairing.budget == budget(detection) else _opened(snapshot(pairing), budget(detection))


def _opened(stored: bytes, size: int | None, machines: Machines | None = None) -> Pairing:
    sections = dict(formats.read(io.BytesIO(stored), "waiting"))
    stored_size, names = storage.take(sections, "budget", int), _names(sections)
    pairing = Pairing(size or stored_size)
    storage.fill(pairing.parts(whole=True) | ({"machines": machines.table} if machines else {}), sections)
    pairing.names = names
    return pairing


def _written(kind: str, **sections: Any) -> bytes:
    file = io.BytesIO()
    storage.write(file, kind, sections.items())
    return file.getvalue()


def _ipc(names: pl.DataFrame) -> bytes:
    return names.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest()).getvalue()


def _packed_ipc(names: pl.DataFrame) -> bytes:
    """Compressed a slice at a time, as whole copies of a flood's names would double the memory."""
    file, oldest = io.BytesIO(), pl.CompatLevel.oldest()
    schema = names.clear().to_arrow(compat_level=oldest).schema
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_stream(file, schema, options=options) as writer:
        for part in names.iter_slices(_SLICE):
            writer.write_table(part.rechunk().to_arrow(compat_level=oldest))
    return file.getvalue()


def _names(sections: dict[str, Any]) -> pl.DataFrame:
    return pl.read_ipc_stream(io.BytesIO(storage.take(sections, "names", bytes)))
