"""A scored table as CSV or Parquet."""

import io
from pathlib import Path

import polars as pl

from stream_features.errors import UserError

_FORMULA = r"^\s*[=+@-]."


def is_parquet(path: Path) -> bool:
    """Else it is CSV. Any other kind is refused."""
    if path.suffix.lower() not in ("", ".csv", ".parquet"):
        raise UserError(f"--out writes .csv or .parquet, not {path.suffix}")
    return path.suffix.lower() == ".parquet"


def to_parquet(table: pl.DataFrame) -> bytes:
    file = io.BytesIO()
    table.with_columns(_typed(column) for column in table.select(pl.col(pl.String))).write_parquet(file)
    return file.getvalue()


def to_csv(table: pl.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gains a leading apostrophe."""
    try:
        table = table.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
        table = table.with_columns(_inert(column) for column in table.select(pl.col(pl.String)))
        table.columns = _inert(pl.Series(table.columns)).to_list()
        return table.write_csv().encode()
    except pl.exceptions.PolarsError as error:
        raise UserError(f"this table cannot be written as CSV, so name a .parquet file: {error}") from None


def _inert(text: pl.Series) -> pl.Series:
    formula = text.str.contains(_FORMULA) & text.cast(pl.Float64, strict=False).is_null()
    return ("'" + text).zip_with(formula.fill_null(False), text).alias(text.name)


def _typed(text: pl.Series) -> pl.Series:
    """Numbers, where every cell is one and none would lose a leading zero or a digit."""
    if text.count() and not text.str.contains(r"^[+-]?(0[0-9]|[0-9]{19,}$)").any():
        for kind in (pl.Int64, pl.Float64):
            if (numbers := text.cast(kind, strict=False)).count() == text.count():
                return numbers
    return text
