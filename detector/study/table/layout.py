"""Where a table lies in delimited text: its separator, its header and its first row."""

import csv
import io
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from statistics import median_low

import polars as pl

from detector.study.table.spelling import says_nothing, spelt_plainly
from stream_features.errors import UserError

_SEPARATORS = "\t;|,"  # the comma last: on a tie it is a decimal mark
_ROWS_LOOKED_AT = 200


@dataclass(frozen=True)
class Layout:
    separator: str
    width: int
    header: list[str] | None
    start: int
    """The offset in the text of the first row of data."""
    lines_above: int
    """Titles and the like, which are not part of the table."""


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    start: int
    end: int

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def find_layout(text: str, separator: str | None, has_header: bool | None) -> Layout:
    choices = {choice: _first_rows(text, choice) for choice in separator or _SEPARATORS}
    separator = max(choices, key=lambda choice: _regularity(choices[choice]))
    if not (every_row := choices[separator]):
        raise UserError("it is empty")
    width = _usual_width(every_row)
    rows = [row for row in every_row if len(row.cells) == width]
    header = None if has_header is False else _header(rows) or (rows[0] if has_header else None)
    above = [row for row in every_row if row.start < (header or rows[0]).start]
    if header is None and has_header is None and above and not above[-1].cells[0].startswith("#"):
        raise UserError(
            f"the line {separator.join(above[-1].cells)[:60]!r} has {len(above[-1].cells)} field(s), but the "
            f"rows below have {width}, split at {separator!r}: mend it, or give --separator or --no-header"
        )
    names, start = (header.cells, header.end) if header else (None, rows[0].start)
    return Layout(separator, width, names, start, len(above))


def _first_rows(text: str, separator: str) -> list[_Row]:
    lines = io.StringIO(text[: 1 << 22], newline="")
    rows, start = [], 0
    try:
        for cells in islice(csv.reader(iter(lines.readline, ""), delimiter=separator), _ROWS_LOOKED_AT):
            rows.append(_Row(cells, start, start := lines.tell()))
    except csv.Error:  # an endless field: the wrong separator, or a fault that reading the rows will name
        pass
    return [row for row in rows if row.filled]


def _usual_width(rows: list[_Row]) -> int:
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0] if rows else 0


def _regularity(rows: list[_Row]) -> int:
    width = _usual_width(rows)
    return sum(len(row.cells) == width for row in rows) if width > 1 else 0


def _header(rows: list[_Row]) -> _Row | None:
    """The fullest row above the first full row with a number in it."""
    cells = pl.DataFrame({"cell": [cell for row in rows for cell in row.cells]})
    cell = pl.col("cell")
    kinds = cells.select(
        number=pl.coalesce(spelt_plainly(cell, "."), spelt_plainly(cell, ",")).is_not_null(),
        empty=says_nothing(cell) | cell.cast(pl.Float64, strict=False).is_infinite().fill_null(False),
    )
    number, empty = (kind.to_numpy().reshape(len(rows), -1) for kind in kinds)
    full = median_low(row.filled for row in rows)
    first = next((n for n, row in enumerate(rows) if number[n].any() and row.filled >= full), len(rows))
    if named := [row for n, row in enumerate(rows[:first]) if not number[n].any() and 2 * row.filled >= full]:
        return max(named, key=lambda row: row.filled)
    # Some names may be numbers: pandas counts its columns from 0, and years make headings.
    names = [cell for cell in rows[0].cells if cell]
    counted = len(names) > 1 and names == [str(n) for n in range(len(names))]
    word_over_numbers = (~number[0] & ~empty[0] & (2 * number[1:].sum(axis=0) >= len(rows))).any()
    return rows[0] if counted or word_over_numbers else None
