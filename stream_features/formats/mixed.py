"""Lines or messages of several kinds, each read in its own way, and accounted for in their order."""

import io
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa

from stream_features.formats.declaration import Format
from stream_features.formats.decoded import Tally, excerpt
from stream_features.formats.options import ReadOptions
from stream_features.formats.spans import PADDING, Spans, split_lines
from stream_features.formats.tables import TableShape, match_header

# Numbers the records that it finds from 0, in the tally, and returns the segment of each.
Reader = Callable[[Spans, ReadOptions, Tally], np.ndarray]

_AS_ASCII = bytes(range(128)) + b"?" * 128


def read_kinds(
    segments: Spans, kinds: Iterable[tuple[np.ndarray, Reader]], options: ReadOptions, tally: Tally
) -> np.ndarray:
    """As a `Reader`, given a mask of the segments for each reader."""
    chosen = [(np.flatnonzero(mask), read) for mask, read in kinds if mask.any()]
    if len(chosen) == 1:
        rows, read = chosen[0]
        return rows[read(segments.take(rows), options, tally)]
    tallies = [Tally() for _ in chosen]
    found = [
        rows[read(segments.take(rows), options, own)]
        for (rows, read), own in zip(chosen, tallies, strict=True)
    ]
    origins = np.concatenate([np.empty(0, np.int64), *found])
    order = origins.argsort(kind="stable")
    numbers = np.split(order.argsort(), np.cumsum([len(each) for each in found]))
    for own, renumbered in zip(tallies, numbers, strict=False):
        tally.absorb(own, renumbered)
    return origins[order]


def skipping(reason: str) -> Reader:
    def read(segments: Spans, _: ReadOptions, tally: Tally) -> np.ndarray:
        tally.skip(segments.size, reason)
        return np.arange(segments.size)

    return read


def rejecting(reason: str, detail: str) -> Reader:
    def read(segments: Spans, _: ReadOptions, tally: Tally) -> np.ndarray:
        tally.reject(np.arange(segments.size), reason, lambda row: f"{detail}: {excerpt(segments.raw(row))}")
        return np.arange(segments.size)

    return read


def read_rows(layout: TableShape, rows: Spans, options: ReadOptions, tally: Tally) -> np.ndarray:
    layout.read(rows, np.arange(rows.size), options, tally)
    return np.arange(rows.size)


def read_by_width(
    layouts: Sequence[TableShape], rows: Spans, options: ReadOptions, tally: Tally
) -> np.ndarray:
    """Rows without a header, each under the first layout that it fits."""
    unread, kinds = np.ones(rows.size, np.bool_), list[tuple[np.ndarray, Reader]]()
    for layout in layouts:
        if unread.any():
            _, widths, filled = layout.scan(rows)
            kinds.append((unread & layout.fits(widths) & (filled > 0), partial(read_rows, layout)))
            unread = unread & ~kinds[-1][0]
    kinds.append((unread, rejecting("malformed", "neither JSON nor a row of a known format")))
    return read_kinds(rows, kinds, options, tally)


def read_columns(
    format: Format, columns: pl.DataFrame, _: Spans, options: ReadOptions, tally: Tally
) -> np.ndarray:
    """A `Reader` for segments that have been taken apart already, into a row of plain words each."""
    text = io.BytesIO()
    columns.write_csv(text, include_header=False, separator="\t", null_value="-", quote_style="never")
    layout = match_header(columns.columns, "\t", [format])
    return read_rows(layout, split_lines(text.getvalue() + PADDING), options, tally)


def as_strings(segments: Spans) -> pl.Series:
    """For patterns to search. The segments are in order, and each byte past ASCII becomes one "?"."""
    data = segments.data if segments.data.isascii() else segments.data.translate(_AS_ASCII)
    offsets = np.column_stack([segments.begins, segments.ends]).astype(np.int64).ravel()
    with_gaps = pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))
    return pl.Series(with_gaps).gather_every(2)
