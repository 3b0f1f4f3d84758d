"""Which columns are measured, and which rows are known to be normal."""

import difflib
import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import polars as pl

from detector.study.table.model import LARGEST
from detector.study.table.spelling import says_nothing, tidy
from stream_features.errors import UserError

RESULTS = ("rho", "anomaly", "distance_to_normal")

_NOT_MEASUREMENTS = re.compile(
    r"id|index|unnamed: 0|__index_level_0__|date|datetime|timestamp|label|class|target|anomaly|is_anomaly"
)


@dataclass(frozen=True)
class Measurements:
    names: list[str]
    values: np.ndarray
    """float64[rows, len(names)], NaN where a cell holds no number."""
    notes: list[str]


def find_column(cells: pl.DataFrame, name: str) -> str:
    """The table's spelling of a name, whatever its letter case."""
    if name in cells.columns:
        return name
    matches = [column for column in cells.columns if column.casefold() == name.strip().casefold()]
    if len(matches) != 1:
        likely = matches or difflib.get_close_matches(name, cells.columns) or cells.columns[:12]
        raise UserError(f"no column {name!r}; the table has {listed(likely)}")
    return matches[0]


def find_columns(cells: pl.DataFrame, lists: list[str]) -> list[str]:
    """From names, or lists of them with commas between."""
    names = (name for text in lists for name in ([text] if text in cells.columns else text.split(",")))
    return list(dict.fromkeys(find_column(cells, name) for name in names if name.strip()))


def measure(cells: pl.DataFrame, chosen: list[str], set_aside: list[str]) -> Measurements:
    """The chosen columns or, with none chosen, all that hold measurements."""
    kept, notes, left_out = {}, [], defaultdict(list)
    scored_before = set(RESULTS) <= set(cells.columns)
    for name in chosen or cells.columns:
        if name in set_aside:
            continue
        column = cells[name]
        values = _numbers(column)
        unread = _unread(column, values)
        fault = _fault(values, len(unread), chosen=bool(chosen))
        if chosen and fault:
            example = f", such as {column[unread[0]]!r:.40}" if len(unread) else ""
            raise UserError(f"column {name!r} cannot be measured: it is {fault}{example}")
        if not chosen and not fault:
            if _NOT_MEASUREMENTS.fullmatch(name.casefold()) or _numbers_the_rows(name, values):
                fault = "ids, dates or labels"
            elif scored_before and name in RESULTS:
                fault = "earlier results"
            elif values.min() == values.max():
                fault = "constant"
        if fault:
            left_out[fault].append(name)
            continue
        kept[name] = values.to_numpy()
        if len(unread):
            notes.append(
                f"Column {name!r} has {len(unread):,} cell(s) with no usable number, such as "
                f"{column[unread[0]]!r:.40} in row {unread[0] + 1:,}."
            )
    notes[:0] = (f"Left out as {fault}: {listed(names)}." for fault, names in left_out.items())
    if not kept:
        hint = " If spaces separate the columns, give --separator ' '." if cells.width == 1 else ""
        raise UserError(f"there is no column to measure. {' '.join(notes)}{hint}")
    return Measurements(list(kept), np.column_stack(list(kept.values())), notes)


def classes(column: pl.Series) -> pl.Series:
    """A column's values as text, with one spelling for `Normal` and `normal `, and for 1 and 1.0."""
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration):
        raise UserError(f"column {column.name!r} holds {column.dtype}, not labels")
    text = tidy(pl.first().cast(pl.String)).str.to_lowercase()
    plain = text.str.replace(r"^(-?[0-9]+)\.0*$|^([^0-9]+)\.$", "${1}${2}")
    return column.to_frame().select(plain.fill_null("")).to_series()


def rows_where(cells: pl.DataFrame, condition: str) -> tuple[str, np.ndarray]:
    """The column that `COLUMN=VALUE` names, and the rows where it holds."""
    name, equals, value = condition.partition("=")
    if not equals:
        raise UserError(f"--normal takes COLUMN=VALUE, such as label=0, not {condition!r}")
    name = find_column(cells, name)
    values = classes(cells[name])
    matching = (values == classes(pl.Series([value]))[0]).to_numpy()
    if not matching.any():
        raise UserError(f"no row has {condition}; the column holds {listed(values.unique().sort()[:8])}")
    return name, matching


def listed(names: list[str] | pl.Series) -> str:
    return ", ".join(repr(name) for name in names)


def _numbers(column: pl.Series) -> pl.Series:
    if not (column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.String)):
        return pl.Series([None], dtype=pl.Float64).new_from_index(0, len(column))
    values = column.cast(pl.Float64, strict=False)
    if column.dtype == pl.String and not values.count():
        truths = column.str.strip_chars().str.to_lowercase()
        values = truths.replace_strict({"true": 1.0, "false": 0.0}, default=None)
    return values.set(~(values.abs() <= LARGEST).fill_null(False), None)


def _unread(column: pl.Series, values: pl.Series) -> pl.Series:
    """The rows whose cell says something, but gave no number."""
    rows = (values.is_null() & column.is_not_null()).arg_true()
    if len(rows) and (column.dtype == pl.String or column.dtype.is_float()):
        said = column.gather(rows).cast(pl.String).to_frame().select(~says_nothing(pl.first()))
        return rows.filter(said.to_series())
    return rows


def _fault(values: pl.Series, unread: int, chosen: bool) -> str | None:
    if unread and unread >= values.count():
        return "text"
    if not values.count():
        return "empty"
    return "mostly empty" if 2 * values.count() < len(values) and not chosen else None


def _numbers_the_rows(name: str, values: pl.Series) -> bool:
    """A first column with no name that only counts up, as pandas and R write."""
    return name == "column_1" and values[0] in (0, 1) and bool((values.diff() == 1).all())
