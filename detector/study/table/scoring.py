"""The paper's method, run on a table."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from detector.study.table.columns import RESULTS, classes, find_column, find_columns, measure, rows_where
from detector.study.table.model import Model, Rule
from detector.study.table.reading import Table
from stream_features.errors import UserError


@dataclass(frozen=True)
class Choice:
    """The user's choice of columns and rows, as typed."""

    columns: list[str] = field(default_factory=list)
    ignore: list[str] = field(default_factory=list)
    normal: list[str] = field(default_factory=list)
    """COLUMN=VALUE. Rows that meet any of them are the reference; with none, every row is."""
    label: str | None = None


@dataclass(frozen=True)
class Scored:
    """The arrays cover the complete rows only."""

    cells: pl.DataFrame
    complete: np.ndarray
    """bool[rows of the table]: a number in every measured column."""
    columns: list[str]
    model: Model
    points: np.ndarray
    rho: np.ndarray
    flagged: np.ndarray
    distance: np.ndarray
    """To the nearest normal point, which is a reference point that is not flagged. NaN if none is."""
    labels: pl.Series | None
    notes: list[str]

    def with_results(self) -> pl.DataFrame:
        """Every row of the table, with its results. A column in their way is renamed, never replaced."""
        cells = self.cells
        for name in set(RESULTS) & set(cells.columns):
            spare = f"{name}_input"
            while spare in cells.columns:
                spare += "_input"
            cells = cells.rename({name: spare})
        arrays = (self.rho, self.flagged, self.distance)
        results = pl.DataFrame(dict(zip(RESULTS, arrays, strict=True)), nan_to_null=True)
        position = pl.Series(self.complete.cumsum() - 1).set(pl.Series(~self.complete), None)
        return cells.hstack(results.select(pl.all().gather(position)))


def score_table(table: Table, choice: Choice, rule: Rule) -> Scored:
    cells = table.cells
    known = [rows_where(cells, condition) for condition in choice.normal]
    label = find_column(cells, choice.label) if choice.label else known[0][0] if known else None
    set_aside = [*find_columns(cells, choice.ignore), *(name for name, _ in known), *filter(None, [label])]
    measured = measure(cells, find_columns(cells, choice.columns), set_aside)

    complete = ~np.isnan(measured.values).any(axis=1)
    rows = measured.values[complete]
    in_reference = np.any([rows for _, rows in known] or [complete], axis=0)[complete]
    gaps = _gaps(measured.names, measured.values)
    if not in_reference.any():
        raise UserError(f"no {'normal ' if known else ''}row has a number in every column; {gaps}")

    model = Model(rows[in_reference], rule)
    points = model.place(rows)
    rho = model.density(points)
    flagged = rho < model.min_pts
    normal = in_reference & ~flagged
    distance = np.zeros(len(points), np.float32)
    if not normal.any():
        distance[:] = np.nan
    elif not normal.all():
        distance[~normal] = model.index_of(points[normal]).kth_distance(points[~normal], 1)

    notes = [*table.notes, *measured.notes]
    if not complete.all():
        notes.append(f"{np.sum(~complete):,} row(s) lack a number and are not scored; {gaps}.")
    if taken := [name for name in RESULTS if name in cells.columns]:
        notes.append(f"In the output, the table's own {', '.join(taken)} gain(s) the ending _input.")
    labels = classes(cells[label]).filter(complete) if label else None
    notes += _doubts(model, normal)
    return Scored(cells, complete, measured.names, model, points, rho, flagged, distance, labels, notes)


def _gaps(names: list[str], values: np.ndarray) -> str:
    gaps = np.isnan(values).sum(axis=0)
    return f"column {names[gaps.argmax()]!r} has the most gaps ({gaps.max():,})"


def _doubts(model: Model, normal: np.ndarray) -> list[str]:
    """What should make a user distrust the flags."""
    rule, size = model.rule, model.index.size
    rounding = np.spacing(np.abs(model.reference).max(axis=1))
    doubts = {
        "No reference point is dense, so none is normal: raise epsilon or lower MinPts.": not normal.any(),
        "Epsilon is 0, so rho counts a row's exact copies. Give --epsilon for more.": model.epsilon == 0,
        f"{size:,} reference rows are too few to promise that false-alarm rate.": (
            (rule.false_alarm_rate or 1) * (size + 1) < 1
        ),
        "Epsilon is so small beside the values that rounding to 7 digits affects rho.": (
            model.epsilon > 0 and np.mean(rounding > model.epsilon / 100) > 0.01
        ),
        f"pynndescent stops counting at rho = {model.cap}.": rule.index == "pynndescent",
    }
    return [doubt for doubt, holds in doubts.items() if holds]
