"""A CSV or Parquet file as a table. CSV cells stay text, so that they can be written back unchanged."""

import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.csv

from detector.study.table.layout import Layout, find_layout
from detector.study.table.spelling import respell, tidy
from stream_features.errors import UserError

_TOTALS = r"(?i)^((grand )?totals?|sum):?$"


@dataclass(frozen=True)
class Dialect:
    """Whatever is None is worked out from the file."""

    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None

    def __post_init__(self) -> None:
        mark = self.separator
        if mark is not None and (len(mark) != 1 or mark in '"\r\n' or not mark.isascii()):
            raise UserError(f"the separator must be one ASCII character, not {mark!r}")
        if self.decimal not in (None, ".", ","):
            raise UserError(f"the decimal mark is . or , not {self.decimal!r}")


@dataclass(frozen=True)
class Table:
    cells: pl.DataFrame
    notes: list[str]


def read_table(path: Path, dialect: Dialect | None = None) -> Table:
    """Reads all of it into memory. `-` is standard input; .gz, .bz2 and .zst are unpacked."""
    dialect = dialect or Dialect()
    try:
        content = sys.stdin.buffer.read() if path == Path("-") else _unpacked(path)
        if content.startswith(b"PAR1"):
            table = Table(respell(pl.read_parquet(content), dialect.decimal, usual="."), [])
        else:
            table = _read_text(content.decode("utf-8-sig"), dialect)
        if table.cells.is_empty():
            raise UserError("it has no rows")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(f"cannot read {path}: line {line} is not UTF-8; save it as UTF-8 CSV") from None
    except (UserError, OSError, pa.ArrowException, pl.exceptions.PolarsError) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise UserError(f"cannot read {path}: {cause}") from None
    return table


def _unpacked(path: Path) -> bytes:
    codec = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}.get(path.suffix.lower())
    content = path.read_bytes()
    return pa.input_stream(pa.py_buffer(content), compression=codec).read() if codec else content


def _read_text(text: str, dialect: Dialect) -> Table:
    layout = find_layout(text, dialect.separator, dialect.header)
    notes = []
    if layout.lines_above:
        notes.append(f"Passed over {layout.lines_above} line(s) above the table.")
    if layout.header is None and dialect.header is None:
        notes.append("The first line was taken as a row. If it names the columns, give --header.")

    names = _distinct_names(layout.header or [""] * layout.width)
    cells = _rows(text[layout.start :], layout, names)
    stripped = {name: pl.col(name).str.strip_chars() for name in names}
    cells = cells.filter(pl.any_horizontal(cell != "" for cell in stripped.values()))
    if layout.header:  # files joined end to end repeat it
        same = (cell == name.strip() for cell, name in zip(stripped.values(), layout.header, strict=True))
        cells = cells.remove(pl.all_horizontal(same))
    if len(cells) > 1:
        marked = cells.select(pl.any_horizontal(cell.str.contains(_TOTALS) for cell in stripped.values()))
        if marked.to_series().arg_true().to_list() == [len(cells) - 1]:
            cells = cells.head(-1)
            notes.append("Passed over the last row, which holds totals.")

    cells = cells.select(pl.when(cell != "").then(pl.col(name)) for name, cell in stripped.items())
    if layout.header and not layout.header[-1].strip() and not cells[names[-1]].count():
        cells = cells.drop(names[-1])  # a separator ends each line
    usual = None if layout.separator == ";" else "."
    return Table(respell(cells, dialect.decimal, usual), notes)


def _rows(text: str, layout: Layout, names: list[str]) -> pl.DataFrame:
    if not text.strip():
        raise UserError("it has no rows")
    ragged = []

    def sort_out(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip().strip(layout.separator + "`") and not row.text.startswith("#"):
            ragged.append(row)
        return "error" if ragged else "skip"

    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(text.encode()),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 24),
            pyarrow.csv.ParseOptions(
                delimiter=layout.separator, newlines_in_values=True, invalid_row_handler=sort_out
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise
        row = ragged[0]
        raise UserError(
            f"row {row.number} has {row.actual_columns} field(s), not {layout.width}: {row.text[:60]!r}"
        ) from None
    cells = pl.DataFrame(table)
    if len(cells) and len(cells[-1, -1].splitlines()) > 1 and not text.rstrip().endswith('"'):
        raise UserError(f"a quote opens in row {len(cells)} and never closes")
    return cells


def _distinct_names(header: list[str]) -> list[str]:
    names: dict[str, None] = {}
    repeats = Counter[str]()
    for number, cell in enumerate(pl.select(tidy(pl.lit(pl.Series(header)))).to_series(), start=1):
        # polars would take a name such as * or ^a$ for a pattern.
        name = stem = cell.removeprefix("^") if cell not in ("", "*", "^") else f"column_{number}"
        while name in names:
            repeats[stem] += 1
            name = f"{stem}_{repeats[stem] + 1}"
        names[name] = None
    return list(names)
