"""A frame's columns as cells, without the detour through lines of text."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from stream_features.formats.cells import OTHER, Cells
from stream_features.formats.decoded import Tally
from stream_features.formats.frames import lines_of
from stream_features.formats.interpret import interpret
from stream_features.formats.limits import MAX_FLOW_BYTES
from stream_features.formats.numbers import ABSENT
from stream_features.formats.options import ReadOptions
from stream_features.formats.recognise import recognise
from stream_features.formats.spans import PADDING
from stream_features.formats.streams import HEAD_BYTES, Unreadable
from stream_features.formats.tables import TableShape
from stream_features.formats.text import Batch

# Whole numbers in this range are good values, so no message will have to quote their text.
_MOST = {"port": 65535, "src_port": 65535, "missed": MAX_FLOW_BYTES} | {
    f"{unit}_{way}": MAX_FLOW_BYTES
    for unit in ("bytes", "packets", "payload")
    for way in ("sent", "received", "total")
}
_SAMPLE_ROWS = 300
_STAND_IN = b"0"  # the text of every cell that is there, but is never read as text


@dataclass
class _FrameCells(Cells):
    counts: dict[str, np.ndarray] = field(default_factory=dict)

    def take(self, rows: np.ndarray) -> Cells:
        counts = {name: values[rows] for name, values in self.counts.items()}
        return replace(self, spans=self.spans.take(rows, axis=2), counts=counts)

    def numbers(self, field: str, *how: Any, **more: Any) -> np.ndarray:
        return self.counts[field].copy() if field in self.counts else super().numbers(field, *how, **more)

    def _unescape(self, raw: bytes) -> str:
        return raw.decode()


def frame_layout(frame: pl.DataFrame, options: ReadOptions) -> TableShape:
    """Of a frame that `spelled` has made, as if its first rows were a file."""
    shape = recognise(lines_of(frame.head(_SAMPLE_ROWS))[:HEAD_BYTES], options)
    if not shape.layout or len(shape.layout.header) > frame.width:
        raise Unreadable("has no columns of a known format")
    return shape.layout


def frame_batches(
    frame: pl.DataFrame, layout: TableShape, rows: int, options: ReadOptions
) -> Iterator[Batch]:
    for first in range(0, frame.height, rows):
        part, tally = frame.slice(first, rows), Tally()
        _read(part, layout, records := np.arange(part.height), options, tally)
        yield Batch(tally, first + records)


def _read(
    frame: pl.DataFrame, layout: TableShape, records: np.ndarray, options: ReadOptions, tally: Tally
) -> None:
    def read_names(some: np.ndarray) -> None:
        assert layout.naming
        _read(frame[some], layout.naming, records[some], options, tally)

    interpret(
        _cells(frame, layout), records, layout.format, options, tally, read_names if layout.naming else None
    )


def _cells(frame: pl.DataFrame, layout: TableShape) -> Cells:
    slots, counts = layout.format.slots, {}
    spans, pieces = np.zeros((len(slots), 2, frame.height), np.int32), [_STAND_IN]
    spans[slots[OTHER], 1] = sum(map(len, layout.columns.values())) < frame.width
    for name, numbers in layout.columns.items():
        columns, span = [frame.to_series(number) for number in numbers], spans[slots[name]]
        if len(columns) == 1 and name in _MOST and _is_count(columns[0], _MOST[name]):
            counts[name] = columns[0].cast(pl.Int64).fill_null(ABSENT).to_numpy()
            span[1] = counts[name] >= 0
            continue
        for column in reversed(columns):  # the best has the last word
            text = column.str.strip_chars() if column.dtype == pl.String else column.cast(pl.String)
            _, offsets, content = text.to_arrow().buffers()
            ends = np.frombuffer(offsets, np.int64, frame.height + 1) + sum(map(len, pieces))
            given = (text != "-").fill_null(False).to_numpy() & (ends[1:] > ends[:-1])
            np.copyto(span, np.stack([ends[:-1], ends[1:]]), "unsafe", where=given)
            pieces.append(content)
    marks = layout.decimal_mark, layout.count_mark
    return _FrameCells(b"".join([*pieces, PADDING]), spans, slots, False, *marks, counts)


def _is_count(column: pl.Series, most: int) -> bool:
    return column.dtype.is_integer() and column.cast(pl.Float64).is_between(0, most).all()
