"""Alarms: the times that a detector called for an analyst. Every detector is judged by these alone."""

from collections.abc import Iterable

import polars as pl

from detector.records.incident import Incident, telling
from detector.study.simulator.columns import MINUTE, microseconds
from stream_features.flows import SECOND

GRACE = 10 * MINUTE * SECOND  # an alarm this soon after an attack's last flow still counts
_QUIET = 45 * MINUTE * SECOND  # about as long as an incident takes to close

SCHEMA = pl.Schema({"host": pl.String, "home": pl.Boolean, "opened": pl.Int64, "until": pl.Int64})
_REASONS = pl.Schema([*SCHEMA.items(), ("kind", pl.String), ("peer", pl.String), ("port", pl.UInt16)])
HOST = pl.concat_str("site", "host", separator="/", ignore_nulls=True).alias("host")


class Openings:
    """An alarm for each time that an incident opens or reopens, and when it first gave each reason."""

    def __init__(self) -> None:
        self._alarms: dict[tuple, tuple] = {}
        self._reasons: dict[tuple, tuple] = {}

    def note(self, incidents: Iterable[Incident]) -> None:
        for incident in incidents:
            if incident.status == "suppressed" or incident.role == "target":  # that accuses nobody
                continue
            opening, who = (incident.id, incident.opening), (incident.site, incident.host, incident.home)
            opened = microseconds(incident.reopened_at or incident.opened_at)
            until = max(opened, microseconds(incident.last_seen))
            for reason in incident.reasons:
                if reason.port is None and reason not in telling(incident.reasons):
                    continue  # so vague and slight a reason would fit an attack by chance
                what = reason.kind, reason.peer, reason.port
                earlier = self._reasons.get((opening, what))
                # A session that is logged at its start puts `last_seen` hours ahead of a flagged flow.
                flagged = incident.trail[-1].ts if reason.levels and incident.trail else None
                latest = max(opened, microseconds(flagged)) if flagged else until
                given = earlier[len(who)] if earlier else latest
                self._reasons[opening, what] = (*who, given, until, *what)
            self._alarms[opening] = (*who, opened, until)

    def alarms(self) -> pl.DataFrame:
        return _frame(self._alarms.values(), SCHEMA)

    def reasons(self) -> pl.DataFrame:
        return _frame(self._reasons.values(), _REASONS)


def _frame(rows: Iterable[tuple], schema: pl.Schema) -> pl.DataFrame:
    frame = pl.DataFrame(list(rows), {"site": pl.String, **schema}, orient="row")
    return frame.with_columns(HOST).drop("site").sort("opened", "host")


def alarms_above(evidence: pl.DataFrame, thresholds: dict[bool, float]) -> pl.DataFrame:
    """From flows with their host's `evidence`, and a threshold each for home and outside hosts."""
    threshold = pl.when("home").then(thresholds[True]).otherwise(thresholds[False])
    above = evidence.filter(pl.col("evidence") > threshold)
    return (
        above.group_by("host", "home", spell(_QUIET, "host"))
        .agg(opened=pl.col("start").min(), until=pl.col("start").max())
        .select(*SCHEMA)
        .sort("opened", "host")
    )


def threshold_passed_by(count: int, evidence: pl.DataFrame) -> float:
    """The lowest threshold that no more than `count` hosts pass."""
    peaks = evidence.group_by("host").agg(pl.col("evidence").max())["evidence"].sort(descending=True)
    return float(peaks[count]) if count < len(peaks) else 0.0


def spell(pause: int, key: str) -> pl.Expr:
    """Numbers the runs of a key's flows that no pause longer than `pause` breaks."""
    pauses = (pl.col("start").diff() > pause).fill_null(False)
    return pauses.cum_sum().over(key, order_by="start").alias("spell")
