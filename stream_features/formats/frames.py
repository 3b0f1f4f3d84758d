"""Typed tables, spelled so that frames and Parquet get the very checks that CSV does."""

import io
from collections.abc import Iterable, Iterator

import polars as pl

from stream_features.flows import SCHEMA, SECOND
from stream_features.formats.catalog import candidates
from stream_features.formats.options import ReadOptions
from stream_features.formats.tables import match_header

HEAD_ROWS = 512  # that show what a table is
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def as_text(frames: Iterable[pl.DataFrame], options: ReadOptions) -> Iterator[bytes]:
    """A header, and then one line for each row."""
    return (lines_of(spelled(frame, options), header=not number) for number, frame in enumerate(frames))


def lines_of(frame: pl.DataFrame, header: bool = True) -> bytes:
    text = io.BytesIO()
    frame.with_columns(pl.col(pl.String).str.replace_all("[\r\n]", " ")).write_csv(
        text, include_header=header, separator="\t", null_value="-", quote_style="non_numeric"
    )
    return text.getvalue()


def spelled(frame: pl.DataFrame, options: ReadOptions) -> pl.DataFrame:
    """With flat columns of numbers, times and text. Those that are not read are left blank."""
    while structs := [name for name, dtype in frame.schema.items() if dtype == pl.Struct]:
        frame = frame.unnest(structs, separator=".")
    if "host_hi" in frame.columns and frame.schema.get("duration") == SCHEMA["duration"]:
        frame = frame.with_columns(pl.col("duration") / SECOND)  # a flow batch
    layout = match_header(frame.columns, "\t", candidates(options))
    used = {
        number
        for each in (layout, layout.naming or layout)
        for some in each.columns.values()
        for number in some
    }
    per_second = PER_SECOND[options.duration_unit or layout.format.duration_unit]
    columns = []
    for number, (name, dtype) in enumerate(frame.schema.items()):
        column = pl.nth(number)
        if number not in used:
            column = pl.lit(0, pl.Int8)
        elif isinstance(dtype, pl.Datetime) and "%" in (options.time_format or ""):
            column = column.dt.to_string(options.time_format)
        elif isinstance(dtype, pl.Datetime) and dtype.time_zone:
            column = column.dt.epoch("us")
        elif dtype == pl.Duration:
            column = column.dt.total_microseconds() * (per_second / SECOND)
        elif dtype.is_float():
            column = column.fill_nan(None)  # as pandas marks a missing number
        elif dtype == pl.List(pl.String):
            column = column.list.join(",")
        elif dtype.is_nested() or dtype in (pl.Object, pl.Binary):
            column = pl.lit(f"<{dtype.base_type()}>")
        elif not (dtype.is_numeric() or dtype.is_temporal()):
            column = column.cast(pl.String)
        columns.append(column.alias(name))
    return frame.with_columns(columns)
