"""The paper's tables, as text that the terminal and the report both show."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from rich.console import Console
from rich.table import Table

from detector.study.table.scoring import Scored

_MOST_CLASSES = 20
_MOST_COLUMNS = 60
_SPREAD = ["rows", "mean", "min", "25%", "median", "75%", "max"]


@dataclass(frozen=True)
class Sheet:
    title: str
    header: list[str]
    rows: list[list[str]]


def facts(scored: Scored) -> dict[str, str]:
    model, rule = scored.model, scored.model.rule
    calibrated = f"for a false-alarm rate of {rule.false_alarm_rate:g}" if rule.false_alarm_rate else None
    epsilon_from = "given" if rule.epsilon is not None else calibrated or "by the paper's rule"
    min_pts_from = "given" if rule.min_pts else (rule.epsilon is not None and calibrated) or "by default"
    columns = ", ".join(map(printable, scored.columns[:_MOST_COLUMNS]))
    if len(scored.columns) > _MOST_COLUMNS:
        columns += f" and {len(scored.columns) - _MOST_COLUMNS:,} more"
    return {
        "rows": f"{len(scored.rho):,} scored, against a reference of {model.index.size:,}",
        "columns": f"{columns} ({'scaled' if rule.scale else 'not scaled'})",
        "epsilon": f"{model.epsilon:.6g}, {epsilon_from}",
        "MinPts": f"{model.min_pts}, {min_pts_from}",
        "flagged": f"{scored.flagged.sum():,} ({scored.flagged.mean():.1%})",
    }


def sheets(scored: Scored) -> list[Sheet]:
    flagged, rho = scored.flagged, scored.rho
    groups = {"all": np.ones_like(flagged), "normal": ~flagged, "flagged": flagged}
    by_class = _classes(scored.labels) if scored.labels is not None else {}
    densities = [[name, *_spread(rho[rows])] for name, rows in (groups | by_class).items()]
    distances = scored.distance[flagged & ~np.isnan(scored.distance)]
    found = [
        Sheet("Density (rho)", ["", *_SPREAD], densities),
        Sheet("Distance to the nearest normal point", ["", *_SPREAD], [["flagged", *_spread(distances)]]),
    ]
    if by_class:
        counts = [
            [name, f"{np.sum(~flagged[rows]):,}", f"{flagged[rows].sum():,}", f"{flagged[rows].mean():.1%}"]
            for name, rows in by_class.items()
        ]
        found.insert(0, Sheet("Flags by class", ["", "normal", "flagged", "share"], counts))
    return found


def print_sheets(console: Console, found: list[Sheet]) -> None:
    for sheet in found:
        table = Table(*sheet.header, box=None)
        for column in table.columns[1:]:
            column.justify = "right"
        for row in sheet.rows:
            table.add_row(*row)
        console.print("", sheet.title, table, sep="\n")


def printable(text: str) -> str:
    return text if text.isprintable() else repr(text)


def _classes(labels: pl.Series) -> dict[str, np.ndarray]:
    """The largest classes, in order of name, and the rest as one."""
    counts = labels.alias("class").value_counts().sort("count", "class", descending=[True, False])
    shown = counts["class"][:_MOST_CLASSES].sort()
    found = {printable(f"{labels.name}={value}"): (labels == value).to_numpy() for value in shown}
    if len(counts) > len(shown):
        found[f"{len(counts) - len(shown):,} others"] = ~np.any(list(found.values()), axis=0)
    return found


def _spread(values: np.ndarray) -> list[str]:
    if not len(values):
        return ["0"] + ["-"] * (len(_SPREAD) - 1)
    figures = [len(values), values.mean(dtype=np.float64), *np.percentile(values, [0, 25, 50, 75, 100])]
    return [f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}" for figure in figures]
