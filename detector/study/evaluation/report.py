"""Figures as Markdown tables, which read well on a terminal too."""

from collections.abc import Iterable, Sequence

import polars as pl

from detector.study.evaluation.labelled import Quality
from detector.study.evaluation.rivals import OURS
from detector.study.evaluation.run import Run
from detector.study.evaluation.splice import at_best_tunings, recall
from detector.study.simulator.columns import moment_at
from stream_features.text import printable

_LABELS_SHOWN = 25


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [[_cell(value) for value in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells) + "\n"


def share(found: int, total: int) -> str:
    return f"{found:,} of {total:,} ({found / total:.0%})" if total else "0 of 0"


def span(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def describe_run(run: Run) -> str:
    flows, scored, labelled = (run.hosts[name].sum() for name in ("flows", "scored", "labelled"))
    home, (of_flows, of_hosts) = run.hosts["home"].sum(), run.flag_rates()
    return (
        f"{flows:,} flows, {labelled:,} of them labelled, from {home:,} home and "
        f"{run.hosts.height - home:,} outside hosts.\n"
        f"Learning ended at {moment_at(run.learned_at):%Y-%m-%d %H:%M} UTC; "
        f"{scored:,} flows were scored, over {span(run.days * 86400)}.\n"
        f"Hosts with no labelled flow: {of_flows:.2%} of their flows were flagged "
        f"({of_hosts:.2%} with hosts weighted equally), and {len(run.falsely_accused(True)):,} home and "
        f"{len(run.falsely_accused(False)):,} outside hosts got an incident.\n"
    )


def quality_table(qualities: Sequence[Quality]) -> str:
    header = (
        "detector",
        "episodes found",
        "median time to detect",
        "false incidents, home",
        "per 100 hosts a day",
        "false incidents, outside",
        "ROC-AUC",
        "average precision",
    )
    rows = (
        (
            quality.detector,
            share(quality.found, quality.episodes.height),
            span(quality.episodes.select(pl.col("delay").median()).item()),
            quality.false_alarms.filter(home=True).height,
            quality.false_rate,
            quality.false_alarms.filter(home=False).height,
            quality.auc,
            quality.average_precision,
        )
        for quality in qualities
    )
    return markdown(header, rows)


def label_table(quality: Quality) -> str:
    labels = (
        quality.episodes.group_by("label")
        .agg(
            pl.col("flows", "hosts", "hosts_found").sum(),
            episodes=pl.len(),
            found=pl.col("delay").count(),
            unscored=(~pl.col("scored")).sum(),
            median=pl.col("delay").median(),
        )
        .sort("flows", "label", descending=[True, False])
    )
    rows = (
        (label, flows, share(found, episodes), unscored, share(hosts_found, hosts), span(median))
        for label, flows, hosts, hosts_found, episodes, found, unscored, median in labels[
            :_LABELS_SHOWN
        ].rows()
    )
    header = "label", "flows", "episodes found", "over before learning ended", "hosts named", "median time"
    hidden = labels.height - _LABELS_SHOWN
    return markdown(header, rows) + (f"\nand {hidden:,} labels with fewer flows\n" if hidden > 0 else "")


def splice_table(trials: pl.DataFrame) -> str:
    rows = (
        (kind, share(found, count), span(median), span(longest))
        for _, kind, count, found, median, longest in recall(trials).filter(detector=OURS).rows()
    )
    return markdown(("attack", "found", "median time to detect", "longest"), rows)


def rivals_table(trials: pl.DataFrame) -> str:
    best = at_best_tunings(trials)
    kinds = best["kind"].unique(maintain_order=True)
    rows = (
        (
            own["detector"][0],
            *(f"{own.filter(kind=kind)['delay'].is_not_null().to_numpy().mean():.0%}" for kind in kinds),
            own["delay"].null_count(),
            own["tuning"][0] or None,
        )
        for own in best.partition_by("detector", maintain_order=True)
    )
    return markdown(("detector", *kinds, "missed", "best tuning"), rows)


def _cell(value: object) -> str:
    """Labels come from the capture, and must not steer the terminal or break the table."""
    if value is None:
        return "-"
    if isinstance(value, int | float):
        return f"{value:,.0f}" if isinstance(value, int) or value >= 1000 else f"{value:.3g}"
    return printable(str(value)).replace("|", r"\|")
