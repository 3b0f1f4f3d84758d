"""What an engine was given since its snapshot. Given the same again, it comes to the same state."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

import msgspec

from detector.records.commands import Command

if TYPE_CHECKING:
    import polars as pl

    from detector.engine import Engine
    from detector.signals.batch import Batch
    from detector.signals.indicators.matching import Indicators


class Entry(NamedTuple):
    kind: Literal["flows", "command", "minute", "counted"]
    content: bytes = b""


MINUTE = Entry("minute")  # passed without a record
COUNTED = Entry("counted")  # the history holds all before this
WATCHED = "watched"  # a mark: the indicators in force since the snapshot, which holds none


def of_indicators(indicators: Indicators) -> bytes:
    return indicators.frame.write_ipc_stream(None, compression="zstd").getvalue()


def of_flows(flows: pl.DataFrame) -> Entry:
    filled = flows.select(column.name for column in flows if column.null_count() < flows.height)
    return Entry("flows", filled.write_ipc_stream(None, compression="lz4").getvalue())


def of_command(command: Command) -> Entry:
    return Entry("command", msgspec.json.encode(command))


def replay(engine: Engine, entries: Sequence[Entry], watched: bytes | None) -> list[Batch]:
    """Returns the batches that the history lacks. All else that came of them was stored with the entries."""
    if watched:
        import polars as pl

        from detector.signals.indicators.matching import Indicators

        engine.watch(Indicators(pl.read_ipc_stream(io.BytesIO(watched))))
    uncounted: list[Batch] = []
    counted = max((at for at, entry in enumerate(entries) if entry == COUNTED), default=-1)
    for at, (kind, content) in enumerate(entries):
        if kind == "command":
            engine.apply(msgspec.json.decode(content, type=Command))
        elif kind != "counted":
            result = engine.process(_flows(content)) if kind == "flows" else engine.wait()
            uncounted += [result.batch] * (at > counted)
    return uncounted


def _flows(content: bytes) -> pl.DataFrame:
    """Columns go by name, so a later release reads them too."""
    import polars as pl

    from stream_features.flows import SCHEMA

    filled = pl.read_ipc_stream(io.BytesIO(content))
    lacking = (pl.lit(None, dtype).alias(name) for name, dtype in SCHEMA.items() if name not in filled)
    return filled.with_columns(lacking).select(SCHEMA.names()).rechunk()
