"""One pass of the engine over some traffic, with what an evaluation needs of it."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from detector.config.detection import DetectionSettings
from detector.engine import Engine
from detector.records.incident import Incident
from detector.records.status import BaselineStatus
from detector.signals.batch import Batch
from detector.signals.density.levels import fill_levels
from detector.study.evaluation.alarms import HOST, Openings
from detector.study.simulator.columns import HOUR, MINUTE
from stream_features.errors import UserError
from stream_features.flows import SECOND
from stream_features.packing import makes_event

EVERY_FLOW, NO_FLOW = pl.lit(True), pl.lit(False)
SCORED = pl.col("anomaly").is_not_null()


@dataclass(frozen=True)
class Run:
    flows: pl.DataFrame
    """Those kept: host, home, start, label, and once learning has ended, anomaly and score."""
    points: np.ndarray | None
    """float32[n, 2, views, 5], if asked for: their levels, then those measured from their ceilings."""
    hosts: pl.DataFrame
    """Of all flows: host, home, and the counts flows, scored, flagged and labelled."""
    minutes: pl.Series
    """The sorted starts of the minutes in which flows were scored."""
    alarms: pl.DataFrame
    reasons: pl.DataFrame
    """The same for each reason that an incident gave, with its kind, peer and port."""
    incidents: list[Incident]
    baseline: BaselineStatus

    @property
    def learned_at(self) -> int:
        return self.minutes[0]

    @property
    def days(self) -> float:
        """Of scored traffic. A pause of over an hour is taken for a sensor that was off."""
        steps = self.minutes.diff().fill_null(MINUTE * SECOND)
        return float(steps.filter(steps <= HOUR * SECOND).sum()) / (24 * HOUR * SECOND)

    @property
    def innocent(self) -> pl.DataFrame:
        """The hosts with no labelled flow."""
        return self.hosts.filter(labelled=0)

    def flag_rates(self) -> tuple[float, float]:
        """Among innocent hosts: of all their scored flows, and with each host weighted equally."""
        hosts = self.innocent.filter(pl.col("scored") > 0)
        flagged, scored = hosts["flagged"].to_numpy(), hosts["scored"].to_numpy()
        return (flagged.sum() / scored.sum(), (flagged / scored).mean()) if hosts.height else (0.0, 0.0)

    def falsely_accused(self, home: bool) -> list[str]:
        accused = self.alarms.filter(home=home).join(self.innocent, on="host", how="semi")
        return accused["host"].unique(maintain_order=True).to_list()


def score(
    batches: Iterable[pl.DataFrame],
    detection: DetectionSettings,
    *,
    keep: pl.Expr = EVERY_FLOW,
    points: bool = False,
) -> Run:
    """`keep` chooses among the rows of `Run.flows`, which are all that grows with the traffic."""
    observer = _Observer(keep, points)
    engine = Engine(detection, observe=observer)
    openings, incidents = Openings(), {}

    def note(changed: list[Incident]) -> None:
        openings.note(changed)
        incidents.update({incident.id: incident for incident in changed})

    for flows in batches:
        note([change.incident for change in engine.process(flows).changes])
    note(engine.incidents())
    if not observer.flows:
        raise UserError("there are no flows to evaluate on")
    if not observer.minutes:
        raise UserError("the capture ended before learning did, so no flow was scored")
    return Run(
        flows=pl.concat(observer.flows, rechunk=True),
        points=np.concatenate(observer.points) if points else None,
        hosts=pl.concat(observer.hosts).group_by("host", "home").sum().sort("host", "home"),
        minutes=pl.Series(sorted(observer.minutes), dtype=pl.Int64),
        alarms=openings.alarms(),
        reasons=openings.reasons(),
        incidents=list(incidents.values()),
        baseline=engine.status().baseline,
    )


class _Observer:
    def __init__(self, keep: pl.Expr, points: bool) -> None:
        self._keep, self._wants_points = keep, points
        self.flows: list[pl.DataFrame] = []
        self.points: list[np.ndarray] = []
        self.hosts: list[pl.DataFrame] = []
        self.minutes: set[int] = set()

    def __call__(self, flows: pl.DataFrame, batch: Batch, events: pl.DataFrame) -> None:
        scored = pl.col("rho").is_not_null()
        ended = np.flatnonzero(makes_event(batch.records))
        seen = flows.select(HOST, "start", "label", home=pl.Series(batch.home))[ended].hstack(
            events.select(anomaly=pl.when(scored).then("anomaly"), score=pl.when(scored).then(_SCORE))
        )
        self.hosts.append(
            seen.group_by("host", "home").agg(
                flows=pl.len(),
                scored=pl.col("anomaly").count(),
                flagged=pl.col("anomaly").sum(),
                labelled=pl.col("label").count(),
            )
        )
        # A long flow is scored long after its start.
        times = np.maximum(seen["start"].to_numpy(), batch.records["now"][ended])[
            seen.select(SCORED).to_series()
        ]
        self.minutes.update((np.unique(times // (MINUTE * SECOND)) * (MINUTE * SECOND)).tolist())
        kept = seen.with_columns(kept=self._keep)["kept"]
        self.flows.append(seen.filter(kept))
        if self._wants_points:
            rows = ended[kept.fill_null(False).to_numpy()]
            points = batch.points[rows]
            levels = np.empty_like(points)
            fill_levels(batch.features[rows], batch.records[rows], levels)
            self.points.append(np.stack([levels, points], axis=1))


# Both tell how far the MinPts-th neighbour lies. ρ would not do below the flag: it is then nearly the whole
# reference, and which few points it lacks is chance.
_SCORE = pl.when("anomaly").then("distance").otherwise(-pl.col("p_value")).cast(pl.Float32)
