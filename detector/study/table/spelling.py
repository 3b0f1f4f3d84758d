"""Numbers as people and spreadsheets write them."""

import polars as pl

from stream_features.errors import UserError

_NO_VALUE = r"(?i)^(|[-–—?.]|n/?a|nan|null|none|nil|missing|#[a-z/0]+[!?]?)$"
_SAMPLE = 2000
_OTHER = {".": ",", ",": "."}


def tidy(cells: pl.Expr) -> pl.Expr:
    """Text with plain letters, digits and spaces, and none at its ends."""
    return cells.str.normalize("NFKC").str.strip_chars()


def says_nothing(cells: pl.Expr) -> pl.Expr:
    return tidy(cells).str.contains(_NO_VALUE).fill_null(True)


def spelt_plainly(cells: pl.Expr, decimal: str) -> pl.Expr:
    """Each number as Python would read it, given the decimal mark; null for anything else."""
    mark, group = f"[{decimal}]", f"[{_OTHER[decimal]} '’]"
    digits = rf"([0-9]+|[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+)({mark}[0-9]*)?|{mark}[0-9]+"
    text = (
        tidy(cells)
        .str.replace_all("−", "-")
        .str.replace_all(r" ?[$€£¥%] ?", "")
        .str.replace(r"^\((.+)\)$|^(.+)-$", "-${1}${2}")
    )
    plain = text.str.replace_all(group, "").str.replace(mark, ".")
    return pl.when(text.str.contains(rf"^[+-]?({digits})([eE][+-]?[0-9]+)?$")).then(plain)


def respell(table: pl.DataFrame, decimal: str | None, usual: str | None) -> pl.DataFrame:
    """Rewrites the numbers in each column of text that is mostly numbers. Other cells stay as they are.

    Without `decimal`, a column's mark is the one that reads more of its cells; failing that, the one that
    the other columns show. `usual` is the mark that the kind of file implies, if it implies one.
    """
    readings, shown = {}, set[str | None]()
    for cells in table.select(pl.col(pl.String)):
        if decimal != "," and usual == "." and cells.cast(pl.Float64, strict=False).count() == cells.count():
            shown.add("." if cells.str.contains(".", literal=True).any() else None)
            continue
        if _mostly_numbers(cells):
            readings[cells.name] = _both_readings(cells)

    def shown_by(both: pl.DataFrame) -> str | None:
        lead = both["."].count() - both[","].count()
        return None if lead == 0 else "." if lead > 0 else ","

    shown = (shown | {shown_by(both) for both in readings.values()}) - {None}
    for name, both in readings.items():
        mark = decimal or shown_by(both) or (next(iter(shown)) if len(shown) == 1 else None)
        doubtful = table[name].filter(both["."] != both[","])
        if mark is None and len(doubtful) and (usual is None or doubtful.str.contains(",").any()):
            raise UserError(
                f"in column {name!r}, {doubtful[0]!r} could hold a decimal mark or a thousands mark: "
                "give --decimal . or --decimal ,"
            )
        table = table.with_columns(both[mark or "."].fill_null(table[name]).alias(name))
    return table


def _both_readings(cells: pl.Series) -> pl.DataFrame:
    return cells.to_frame().select(**{mark: spelt_plainly(pl.first(), mark) for mark in _OTHER})


def _mostly_numbers(cells: pl.Series) -> bool:
    sample = (
        cells.drop_nulls()
        .gather_every(cells.count() // _SAMPLE + 1)
        .to_frame()
        .remove(says_nothing(pl.first()))
    )
    return 2 * max(reading.count() for reading in _both_readings(sample.to_series())) > len(sample)
