"""A frame's columns as cells, without the detour through lines of text."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
import polars as pl

from stream_features.arrow import text_and_ends
from stream_features.flows import SECOND, filled
from stream_features.formats.cells import OTHER, Cells
from stream_features.formats.decoded import Tally
from stream_features.formats.frames import HEAD_ROWS, PER_SECOND, lines_of
from stream_features.formats.interpret import interpret
from stream_features.formats.limits import LATEST, MAX_FLOW_BYTES
from stream_features.formats.numbers import ABSENT
from stream_features.formats.options import ReadOptions
from stream_features.formats.recognise import recognise
from stream_features.formats.scan_rows import filled_part
from stream_features.formats.spans import PADDING, blank_cells
from stream_features.formats.streams import HEAD_BYTES, Unreadable
from stream_features.formats.tables import TableShape
from stream_features.formats.text import Batch
from stream_features.kernels import kernel

_MOST = {"port": 65535, "src_port": 65535, "missed": MAX_FLOW_BYTES} | {
    f"{unit}_{way}": MAX_FLOW_BYTES
    for unit in ("bytes", "packets", "payload")
    for way in ("sent", "received", "total")
}
_SINCE_2001 = 10**9 * SECOND  # from then on a time's number of digits tells its unit
_STAND_IN = b"0"  # the text of every cell that is there, but is never read as text


@dataclass
class _FrameCells(Cells):
    typed: dict[str, np.ndarray] = field(default_factory=dict)  # the numbers that the text would give

    def take(self, rows: np.ndarray) -> Cells:
        typed = {name: values[rows] for name, values in self.typed.items() if name in self.slots}
        return replace(self, spans=self.spans.take(rows, axis=2), typed=typed)

    def decimals(self, field: str, scale: int) -> np.ndarray:
        return self.typed[field].copy() if field in self.typed else super().decimals(field, scale)

    def _unescape(self, raw: bytes) -> str:
        return raw.decode()


def frame_layout(frame: pl.DataFrame, options: ReadOptions) -> TableShape:
    """Of a frame that `spelled` has made, as if its first rows were a file."""
    shape = recognise(lines_of(frame.head(HEAD_ROWS))[:HEAD_BYTES], options)
    if not shape.layout or len(shape.layout.header) > frame.width:
        raise Unreadable("has no columns of a known format")
    return shape.layout


def has_spelled_times(frame: pl.DataFrame, layout: TableShape) -> bool:
    """Only those can be ambiguous."""
    numbers = (number for field in ("start", "end") for number in layout.columns.get(field, ()))
    return not all(frame.dtypes[number].is_numeric() for number in numbers)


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

    before, cells = len(tally.rejections), _cells(frame, layout, options)
    interpret(cells, records, layout.format, options, tally, read_names if layout.naming else None)
    layout.pardon_decorations(tally, before, records, lambda rows: lines_of(frame[rows], False).split(b"\n"))


def _cells(frame: pl.DataFrame, layout: TableShape, options: ReadOptions) -> Cells:
    slots, typed = layout.format.slots, {}
    spans, pieces = blank_cells(len(slots), frame.height), [memoryview(_STAND_IN)]
    spans[slots[OTHER], 1] = sum(map(len, layout.columns.values())) < frame.width
    for name, numbers in layout.columns.items():
        columns, span = [frame.to_series(number) for number in numbers], spans[slots[name]]
        if len(columns) == 1 and (values := _typed(name, columns[0], layout, options)) is not None:
            typed[name], span[1] = values, values >= 0
            continue
        for column in reversed(columns):  # the best has the last word
            text, ends = text_and_ends(column.cast(pl.String).rechunk().to_arrow())
            given = column.is_not_null().to_numpy(writable=True)
            _note_cells(text, ends, given, sum(map(len, pieces)), span)
            pieces.append(text.data)
    marks = layout.decimal_mark, layout.count_mark
    return _FrameCells(b"".join([*pieces, PADDING]), spans, slots, False, *marks, typed)


@kernel
def _note_cells(text: np.ndarray, ends: np.ndarray, given: np.ndarray, shift: int, span: np.ndarray) -> None:
    """Those that are filled, as they will lie once `text` stands `shift` bytes in."""
    for row in range(len(ends) - 1):
        first, last = filled_part(text, ends[row], ends[row + 1])
        if given[row] and last > first:
            span[0, row], span[1, row] = shift + first, shift + last


def _typed(name: str, column: pl.Series, layout: TableShape, options: ReadOptions) -> np.ndarray | None:
    """None unless all its values are plainly good, so that no message will have to quote their text."""
    if not (column.dtype.is_integer() or column.dtype == pl.Float64) or not column.count():
        return None
    least, most = cast(float, column.min()), cast(float, column.max())
    if least < 0:
        return None
    if name in _MOST:
        return filled(column, ABSENT) if column.dtype.is_integer() and most <= _MOST[name] else None
    if name == "start" and not options.time_format:
        units = [unit for unit in (SECOND, 1) if _SINCE_2001 <= least * unit <= most * unit <= LATEST]
    elif name == "duration":
        unit = SECOND // PER_SECOND[options.duration_unit or layout.format.duration_unit]
        units = [unit] if unit and most * unit < _SINCE_2001 else []
    else:
        return None
    if not units:
        return None
    exact = column.cast(pl.Float64).to_numpy() * units[0]
    values = np.rint(exact)
    # Near a half microsecond, a float and its shortest spelling may round apart.
    return None if (abs(exact - values) > 0.25).any() else np.fmax(values, ABSENT).astype(np.int64)
